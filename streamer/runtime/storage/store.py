"""The connection to a deployment's Redis, and the atomic commit of transactions."""

from collections.abc import Iterable
from typing import Any

from streamer.errors import StreamerError
from streamer.runtime.common.errors import FormatChangedError, translate_errors
from streamer.runtime.common.partition import Partition
from streamer.runtime.storage.client import connect_redis
from streamer.runtime.storage.keys import FORMAT_FIELD, STATE_FORMAT, RedisKeys, StoredOffset
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import Settings, mask_url

_MAX_UNPACKED_ARGUMENTS = 1_000_000  # Redis 6.2 closes the connection on a command of over 1024 * 1024 arguments.
_PACK_BYTES = 1 << 20

# ARGV[1] is the number of preconditions. The rest is a sequence of commands, each preceded by its length. The
# preconditions come first, each followed by its expected reply.
# If ARGV[1] is "packed", the other arguments hold all of the above as length-prefixed strings.
# The result is {0, the last command's reply}, or {the 1-based number of the failed precondition, its reply}.
_COMMIT_SCRIPT = """
local ARGV = ARGV
if ARGV[1] == 'packed' then
    local unpacked = {}
    local count = 0
    for index = 2, #ARGV do
        local pack = ARGV[index]
        local offset = 1
        while offset <= #pack do
            count = count + 1
            unpacked[count], offset = struct.unpack('<I4c0', pack, offset)
        end
    end
    ARGV = unpacked
end
local precondition_count = tonumber(ARGV[1])
local checked_count = 0
local index = 2
local reply = false
while index <= #ARGV do
    local last_index = index + tonumber(ARGV[index])
    reply = redis.call(unpack(ARGV, index + 1, last_index))
    index = last_index + 1
    if checked_count < precondition_count then
        checked_count = checked_count + 1
        local actual_reply = tostring(reply or '')
        if actual_reply ~= ARGV[index] then return {checked_count, actual_reply} end
        index = index + 1
    end
end
return {0, reply}
"""


class StateStore:
    """A thread-safe connection to a deployment's state. Opening it fails if the state has an unknown format."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.keys = RedisKeys(settings.prefix)
        self.redis: Any = connect_redis(settings)
        self.description = f"Redis at {mask_url(settings.redis)}"
        self._run_commit_script = self.redis.register_script(_COMMIT_SCRIPT)
        with translate_errors(settings):
            self._format = self._read_format()

    def commit(self, transaction: Transaction, *, allow_when_full: bool = True, expected_format: object = None) -> Any:
        """Execute `transaction` atomically, and return the reply to its last command.

        With `allow_when_full`, it succeeds even if Redis has reached `maxmemory`. Only new input is committed without
        it, so that the other stages can drain their queues.

        Raises a StateConflictError, and writes nothing, if a precondition fails or if the stored format is not
        `expected_format`, which defaults to the format that was last read.
        """
        required_format = self._format if expected_format is None else expected_format
        transaction.add_precondition(
            required_format, "HGET", self.keys.metadata, FORMAT_FIELD, error_type=FormatChangedError
        )
        arguments = self._build_script_arguments(transaction, allow_when_full)
        failed_precondition_number, reply = self._run_commit_script(args=arguments)
        if failed_precondition_number or expected_format is not None:
            self._format = self._read_format()
        if failed_precondition_number:
            precondition = transaction.preconditions[failed_precondition_number - 1]
            raise precondition.build_error(reply.decode(errors="replace"))
        return reply

    def has_state(self) -> bool:
        """Return whether the deployment's state exists: it has been created, and not lost since."""
        return FORMAT_FIELD in self.read_metadata()

    def read_metadata(self) -> dict[str, str]:
        """Return all fields of the metadata hash."""
        values = self.redis.hgetall(self.keys.metadata)
        return {field.decode(): value.decode() for field, value in values.items()}

    def read_input_offsets(self) -> dict[Partition, StoredOffset]:
        """Return the stored offset of each known input partition."""
        values = self.redis.hgetall(self.keys.input_offsets)
        return {Partition.from_field(field): StoredOffset.from_value(value) for field, value in values.items()}

    def get_server_time(self) -> float:
        """Return the Unix time by Redis's clock, which all workers share."""
        seconds, microseconds = self.redis.time()
        return seconds + microseconds / 1e6

    def get_channel_name(self, channel: str) -> str:
        """Return the full name of a Pub/Sub channel. Unlike keys, channels are shared by a server's databases."""
        database = self.redis.get_connection_kwargs().get("db", 0)
        return f"{self.keys.prefix}{database}:{channel}"

    def close(self) -> None:
        """Close the connections to Redis."""
        self.redis.close()

    def _build_script_arguments(self, transaction: Transaction, allow_when_full: bool) -> list[Any]:
        arguments: list[Any] = [len(transaction.preconditions)]
        for command, expected_reply, _ in transaction.preconditions:
            arguments += [len(command), *command, expected_reply]
        if allow_when_full:
            # Lua does not roll back, so a full Redis rejects only a script's first write, and only one that adds data.
            no_op_write = ("DEL", self.keys.unused)
            arguments += [len(no_op_write), *no_op_write]
        arguments += transaction.commands
        if len(arguments) <= _MAX_UNPACKED_ARGUMENTS:
            return arguments
        encoded_arguments = map(self.redis.get_encoder().encode, arguments)
        return ["packed", *_pack_arguments(encoded_arguments)]

    def _read_format(self) -> int:
        """Return the stored format, or STATE_FORMAT if there is no state. CLI commands support every released one."""
        stored_value = self.redis.hget(self.keys.metadata, FORMAT_FIELD)
        stored_format = stored_value.decode() if stored_value else str(STATE_FORMAT)
        known_formats = [str(version) for version in range(1, STATE_FORMAT + 1)]
        if stored_format not in known_formats:
            raise StreamerError(
                f"{self.description} holds state of format {stored_format} under {self.keys.prefix}*, and this release "
                f"supports formats up to {STATE_FORMAT}. The state was not modified: run the release that wrote it, "
                "or a later one"
            )
        return int(stored_format)


def _pack_arguments(arguments: Iterable[bytes]) -> list[bytearray]:
    """Concatenate `arguments`, each after its length, into packs that exceed _PACK_BYTES by at most one argument."""
    packs = [bytearray()]
    for argument in arguments:
        if len(packs[-1]) >= _PACK_BYTES:
            packs.append(bytearray())
        packs[-1] += len(argument).to_bytes(4, "little")
        packs[-1] += argument
    return packs
