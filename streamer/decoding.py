"""Decoding and validation of input records.

`columnar.event_scanner` accepts a subset of the valid records without this decoder. A new rule must shrink that subset.
"""

import re
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import accumulate
from typing import NamedTuple

import msgspec

from streamer import limits
from streamer.events import ID_FIELDS, Delete, Erase, Event, Label, Profile, Reaction, Restore
from streamer.network_names import normalize_network_name

# Times are microseconds since 1970.
MILLISECOND = 1000
SECOND = 1_000_000
DAY = 86_400 * SECOND
UNDATED = -(2**62)
"""The time of an event that has none. It sorts before every real time."""
OVERRIDING_TIME = 2**62
"""The time of an undated erase, opt-out, deactivation or delete. It sorts after every real time."""
MAX_TIME_LEAD = DAY
"""An event that is dated further ahead than this is rejected."""
MAX_OPT_IN_LEAD = 60 * SECOND
"""An opt-in that is dated further ahead than this takes effect when it was sent, so that a later opt-out wins."""

# A Unix time is in seconds if its magnitude is below the first of these, and otherwise in milliseconds.
MAX_UNIX_SECONDS = 1e11
MAX_UNIX_MILLISECONDS = 1e15
_MAX_REASON_LENGTH = 200
SAME_NETWORK_LABEL_ERROR = "a label needs accounts on two different networks, or on one that `duplicates` names"

_TYPES_WITH_EFFECTIVE_TIME = frozenset((Erase, Restore, Delete, Profile))
_NAME_FIELDS = ("handle", "name", "location", "author", "reason")
_decode_event = msgspec.json.Decoder(Event).decode
_JSON_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_NON_BRACKETS = re.compile(rb"[^\[\]{}]+")
_LENGTH_ERROR = re.compile(r"Expected `(str|array|object).*` of length <= (\d+) - at (`key` in )?`\$\.(\w+)")
_ATTRIBUTE_LIMIT_BY_TYPE = {"object": "MAX_ATTRIBUTES", "array": "MAX_ATTRIBUTE_VALUES", "str": "MAX_ATTRIBUTE_LENGTH"}


class Rejection(NamedTuple):
    """A rejected record: its index in the batch, and the reason."""

    position: int
    reason: str


@dataclass
class DecodedEvents:
    """The accepted events of a batch, in order and each with its time, and the rejections of the other records."""

    events: list[Event] = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)


def get_current_time() -> int:
    """Return the wall-clock time in microseconds since 1970."""
    return time.time_ns() // 1000


class EventDecoder:
    """Decodes and validates records. It tracks the networks that it has seen, to enforce `MAX_NETWORKS`."""

    def __init__(self, allowed_networks: Collection[str] = (), duplicate_networks: Collection[str] | None = ()) -> None:
        """If `allowed_networks` is not empty, events of other networks are rejected.

        A label within one network is valid on `duplicate_networks`, or on every network if that is None.
        """
        self.duplicate_networks = duplicate_networks
        self._allowed_networks = frozenset(allowed_networks)
        self.networks: set[str] = set()

    def reset_networks(self, networks: Iterable[str]) -> None:
        """Replace the set of networks that count towards `MAX_NETWORKS`."""
        self.networks = set(networks)
        if self._allowed_networks:  # A known name skips validation, so a name that is not allowed must not be known.
            self.networks &= self._allowed_networks

    def decode(self, records: Sequence[bytes | None], timestamps: Sequence[int] | None = None) -> DecodedEvents:
        """Decode a batch of JSON records.

        `timestamps` are Kafka's, in milliseconds, and date the records that have no `time` field.
        """
        batch = DecodedEvents()
        max_time = get_current_time() + MAX_TIME_LEAD
        # This loop may run for every event, so it is inlined and its attribute lookups are hoisted.
        known_networks = self.networks
        append_event = batch.events.append
        append_time = batch.times.append
        for position, record in enumerate(records):
            try:
                if record is None:
                    raise ValueError("the record has no value")
                if len(record) > 2 * limits.MAX_NESTING:  # Valid JSON takes two bytes for each level of nesting.
                    _validate_size_and_nesting(record)
                try:
                    event = _decode_event(record)
                except msgspec.ValidationError:
                    event = _decode_with_integer_ids(record)

                time_field = event.time
                if type(time_field) is datetime:
                    aware_time = time_field if time_field.tzinfo else time_field.replace(tzinfo=UTC)
                    event_time = round(aware_time.timestamp() * SECOND)
                elif type(time_field) is float:
                    event_time = _convert_unix_time(time_field)
                elif time_field is None or timestamps is None or timestamps[position] < 0:
                    event_time = UNDATED
                else:
                    event_time = timestamps[position] * MILLISECOND
                if event_time > max_time and type(event) is not Erase:
                    raise ValueError("`time` is more than a day ahead")
                if type(event) in _TYPES_WITH_EFFECTIVE_TIME:
                    event_time = _get_effective_time(event, event_time, timestamps[position] if timestamps else -1)

                if event.network not in known_networks or isinstance(event, (Label, Reaction)):
                    self._validate_event(event)
            except (ValueError, msgspec.DecodeError) as error:
                batch.rejections.append(Rejection(position, _format_reason(error)))
            else:
                append_event(event)
                append_time(event_time)
        return batch

    def _validate_event(self, event: Event) -> None:
        """Normalize the network names of `event`, and check the rules that its type cannot express."""
        event.network = normalize_network_name(event.network)
        event_networks = {event.network}
        if isinstance(event, Label):
            event.other_network = normalize_network_name(event.other_network)
            if event.other_network == event.network:
                self._validate_duplicate_label(event)
            event_networks.add(event.other_network)
        elif isinstance(event, Reaction) and event.id is None and event.target is None:
            raise ValueError("a share, like or comment needs `id` or `target`")
        if not event_networks <= self.networks and not isinstance(event, (Erase, Restore)):
            self._register_networks(event_networks)

    def _validate_duplicate_label(self, label: Label) -> None:
        if self.duplicate_networks is not None and label.network not in self.duplicate_networks:
            raise ValueError(SAME_NETWORK_LABEL_ERROR)
        if label.account == label.other_account:
            raise ValueError("a label needs two different accounts, but `account` equals `other_account`")

    def _register_networks(self, networks: set[str]) -> None:
        if self._allowed_networks and not networks <= self._allowed_networks:
            network = min(networks - self._allowed_networks)
            raise ValueError(f"the network {network!r:.100} is not in the setting `networks`")
        if len(self.networks | networks) > limits.MAX_NETWORKS:
            raise ValueError(limits.format_limit_error("MAX_NETWORKS", "the number of networks"))
        self.networks |= networks


def _get_effective_time(event: Event, event_time: int, timestamp_milliseconds: int) -> int:
    """Return the time that orders an erase, restore, delete or profile. A negative timestamp means none.

    An erase or restore takes effect when it is sent at the latest, so that the operator's last command wins.
    """
    has_timestamp = timestamp_milliseconds >= 0
    # The last microsecond of the timestamp's millisecond.
    sending_time = (timestamp_milliseconds + 1) * MILLISECOND - 1 if has_timestamp else get_current_time()
    match event:
        case Erase() if event_time == UNDATED:
            return sending_time if has_timestamp else OVERRIDING_TIME
        case Delete() if event_time == UNDATED:
            return OVERRIDING_TIME
        case Erase() | Restore():
            return min(event_time, sending_time)
        case Profile() if has_timestamp and event_time > sending_time + MAX_OPT_IN_LEAD:
            is_opt_in = not {True, None}.isdisjoint((event.active, event.discoverable))
            return sending_time if is_opt_in else event_time
    return event_time


def _convert_unix_time(unix_time: float) -> int:
    if not -MAX_UNIX_SECONDS < unix_time < MAX_UNIX_MILLISECONDS:
        raise ValueError("`time` is out of range: a Unix time is in seconds or milliseconds")
    return round(unix_time * (SECOND if unix_time < MAX_UNIX_SECONDS else MILLISECOND))


def _validate_size_and_nesting(record: bytes) -> None:
    if len(record) > limits.MAX_RECORD_BYTES:
        raise ValueError(limits.format_limit_error("MAX_RECORD_BYTES", "the record's size"))
    if record.count(b"[") + record.count(b"{") > limits.MAX_NESTING:
        brackets = _NON_BRACKETS.sub(b"", _JSON_STRING.sub(b"", record))
        depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
        if any(depth > limits.MAX_NESTING for depth in depths):
            raise ValueError(limits.format_limit_error("MAX_NESTING", "the record's nesting"))


def _decode_with_integer_ids(record: bytes) -> Event:
    """Decode a record, converting each id that is a JSON integer to its decimal string."""
    fields = msgspec.json.decode(record)
    if isinstance(fields, dict):
        fields |= {name: str(fields[name]) for name in ID_FIELDS if type(fields.get(name)) is int}
        if isinstance(fields.get("mentions"), list):
            fields["mentions"] = [str(mention) if type(mention) is int else mention for mention in fields["mentions"]]
    return msgspec.convert(fields, Event)


def _format_reason(error: Exception) -> str:
    """Return the reason for a rejection. msgspec's length errors are rewritten to name the limit."""
    length_error = _LENGTH_ERROR.match(str(error))
    if not length_error:
        return str(error)[:_MAX_REASON_LENGTH]
    json_type, max_length, is_key, field_name = length_error.groups()
    if field_name == "attributes":
        limit_name = "MAX_ATTRIBUTE_NAME_LENGTH" if is_key else _ATTRIBUTE_LIMIT_BY_TYPE[json_type]
    elif json_type == "array":
        limit_name = "MAX_LIST_LENGTH"
    elif int(max_length) == limits.MAX_TEXT_LENGTH:
        limit_name = "MAX_TEXT_LENGTH"
    elif field_name in _NAME_FIELDS:
        limit_name = "MAX_NAME_LENGTH"
    else:
        limit_name = "MAX_ID_LENGTH"
    return limits.format_limit_error(limit_name, f"`{field_name}`")
