"""Conditional Redis transactions, which `StateStore.commit` executes."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from streamer.runtime.common.errors import PreconditionFailedError, StateConflictError

_MAX_COMMAND_ARGUMENTS = 4000  # Lua's `unpack` fails near 8,000. It is even, so that no pair of arguments is split.


class Precondition(NamedTuple):
    """A read command, the reply that it must give, and the type of the exception for any other reply."""

    command: tuple[Any, ...]
    expected_reply: str
    error_type: type[StateConflictError]

    def build_error(self, actual_reply: str) -> StateConflictError:
        """Return the exception that reports `actual_reply`."""
        command_text = " ".join(map(str, self.command))
        return self.error_type(f"`{command_text}` returned {actual_reply!r}, expected {self.expected_reply!r}")


class Transaction:
    """Redis commands that are executed atomically, and only if every precondition holds."""

    def __init__(self) -> None:
        self.preconditions: list[Precondition] = []
        self.commands: list[Any] = []
        """A flat list, in which each command is preceded by its length."""

    def add_precondition(
        self, expected_reply: object, *command: Any, error_type: type[StateConflictError] = PreconditionFailedError
    ) -> None:
        """Make the commit raise `error_type` unless `command` returns `expected_reply`. A nil reply equals ""."""
        self.preconditions.append(Precondition(command, str(expected_reply), error_type))

    def add_command(self, *command: Any) -> None:
        """Append a command, given as its name and its arguments."""
        self.commands.append(len(command))
        self.commands.extend(command)

    def add_variadic_command(self, command_name: str, key: str, arguments: Sequence[Any]) -> None:
        """Append a command that takes any number of `arguments` or pairs of them. With none, nothing is appended."""
        for start in range(0, len(arguments), _MAX_COMMAND_ARGUMENTS):
            self.add_command(command_name, key, *arguments[start : start + _MAX_COMMAND_ARGUMENTS])

    def set_hash_fields(self, key: str, items: Iterable[tuple[Any, Any]]) -> None:
        """Append an HSET of the (field, value) pairs in `items`."""
        self.add_variadic_command("HSET", key, list(chain.from_iterable(items)))
