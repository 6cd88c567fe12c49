"""A typed client of a running deployment: publish events, and subscribe to the tables. Those need only Kafka."""

import logging
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from streamer.decoding import Rejection
from streamer.errors import StreamerError
from streamer.events import Event
from streamer.group_subscription import GroupSubscription
from streamer.network_names import normalize_network_name
from streamer.outputs import (
    TABLES,
    Candidates,
    ChangeKind,
    DuplicateGroup,
    HistoryEntry,
    Identity,
    Match,
    Similar,
    TombstoneReason,
    Value,
)
from streamer.resolution import Resolution
from streamer.runtime.common.errors import translate_errors
from streamer.runtime.kafka.event_producer import EventProducer, InputRecord
from streamer.runtime.kafka.event_router import EventRouter
from streamer.runtime.kafka.group_reader import GroupReader
from streamer.runtime.kafka.table_records import decode_table_record
from streamer.runtime.kafka.topic_reader import TopicReader
from streamer.runtime.kafka.topics import get_consumer_group
from streamer.settings import Settings, load_settings

if TYPE_CHECKING:
    from streamer.runtime.admin.deployment import Deployment

REPUBLISH_TIMEOUT_SECONDS = 30
"""How long a subscription keeps rows that a recreated topic lacks, while the workers publish the table again."""
_PUBLISH_BATCH_SIZE = 2000
_log = logging.getLogger(__name__)


class RejectedEvents(StreamerError):
    """Some events were invalid. All the others were published."""

    def __init__(self, rejections: list[Rejection]) -> None:
        index, reason = rejections[0]
        super().__init__(f"{len(rejections):,} rejected, the first at position {index}: {reason}")
        self.rejections = rejections


@dataclass(frozen=True)
class Change[Row: (Match, Candidates, Similar, Identity, DuplicateGroup)]:
    """A change to one key. For a withdrawal, `value` is what was withdrawn. Only "changed" has a `previous`.

    `reason` is why a match was withdrawn, and `merged_into` is the id of the identity that absorbed a withdrawn one.
    Both are None for any other change, and if the tombstone was not read.
    """

    kind: ChangeKind
    key: str
    version: int
    value: Row
    previous: Row | None = None
    reason: TombstoneReason | None = None
    merged_into: str | None = None


class Subscription[Row: (Match, Candidates, Similar, Identity, DuplicateGroup)]:
    """The changes of one output table, each delivered once and in order per key.

    `table` holds the current rows, as far as the topic has been read. If `include_current_rows`, the rows that exist
    when the subscription opens are delivered first, as new.
    """

    def __init__(self, reader: TopicReader, row_type: type[Row], include_current_rows: bool) -> None:
        self.table: dict[str, Row] = {}
        self._reader = reader
        self._decoder: msgspec.json.Decoder[Row] = msgspec.json.Decoder(row_type)
        self._versions: dict[str, int] = {}
        self._pending_changes: deque[Change[Row]] = deque()
        self._unconfirmed_keys: set[str] = set()
        self._confirmation_deadline = 0.0
        # Distinguishing a new row from a changed one needs the current table, so the backlog is always read.
        for record in reader.read_backlog():
            self._apply_record(record)
        if include_current_rows:
            self._pending_changes.extend(Change("new", key, row.version, row) for key, row in self.table.items())

    def poll(self, timeout: float = 1) -> list[Change[Row]]:
        """Return the next changes, after waiting at most `timeout` seconds. The list may be empty."""
        self._fetch_changes(timeout)
        changes = list(self._pending_changes)
        self._pending_changes.clear()
        return changes

    def __iter__(self) -> Iterator[Change[Row]]:
        """Yield every following change, indefinitely."""
        while True:
            self._fetch_changes(timeout_seconds=1)
            if self._pending_changes:
                yield self._pending_changes.popleft()

    def close(self) -> None:
        """Close the connection to Kafka."""
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _fetch_changes(self, timeout_seconds: float) -> None:
        """If no change is pending, poll the topic for more."""
        if self._pending_changes:
            return
        try:
            self._resynchronize_table()
        except StreamerError as error:
            _log.warning("Cannot read the topic again yet: %s", error)
        self._enqueue_changes(self._reader.poll_records(0 if self._pending_changes else timeout_seconds))

    def _resynchronize_table(self) -> None:
        """If a tombstone may have been missed, read the topic again and withdraw the rows that it lacks."""
        if self._reader.has_missed_records():
            if self._reader.is_topic_recreated():
                self._confirmation_deadline = time.monotonic() + REPUBLISH_TIMEOUT_SECONDS
            self._reader.rewind_topic()
            self._unconfirmed_keys = set(self.table)
        if not self._unconfirmed_keys or time.monotonic() < self._confirmation_deadline:
            return
        self._enqueue_changes(self._reader.read_backlog())
        if self._reader.has_missed_records():
            return
        for key in sorted(self._unconfirmed_keys):
            self._pending_changes.append(Change("withdrawn", key, self._versions[key] + 1, self.table.pop(key)))
        self._unconfirmed_keys.clear()

    def _enqueue_changes(self, records: Iterable[Any]) -> None:
        for record in records:
            change = self._apply_record(record)
            if change:
                self._pending_changes.append(change)

    def _apply_record(self, record: Any) -> Change[Row] | None:
        """Apply a Kafka record to `table` and return the change. A stale, duplicate or malformed record makes none."""
        content = decode_table_record(record, self._decoder)
        if not content:
            return None
        key, version, row, reason, merged_into, _ = content
        known_version = self._versions.get(key, -1)
        if version > known_version or (version == known_version and row is not None):
            self._unconfirmed_keys.discard(key)
        if version <= known_version:
            return None
        self._versions[key] = version
        previous_row = self.table.pop(key, None)
        if row is None:
            if previous_row is None:
                return None
            return Change("withdrawn", key, version, previous_row, reason=reason, merged_into=merged_into)
        self.table[key] = row
        return Change("new" if previous_row is None else "changed", key, version, row, previous_row)


class Client:
    """Publishes events to a deployment, and subscribes to its output tables.

    `overrides` are settings. They take precedence over `settings` or, if that is None, over the `STREAMER_*` variables
    and the file that STREAMER_CONFIG names.
    """

    def __init__(self, settings: Settings | None = None, **overrides: Any) -> None:
        if settings:
            self.settings = load_settings(msgspec.structs.asdict(settings) | overrides)
        else:
            config_path = os.environ.get("STREAMER_CONFIG")
            self.settings = load_settings(overrides, Path(config_path) if config_path else None)
        self._connections = ExitStack()

    def publish(self, events: Iterable[Event | Mapping[str, Any] | bytes]) -> None:
        """Send `events`, and return once Kafka has acknowledged all. An event with no time gets the current time.

        Raises RejectedEvents, after publishing the rest, if any is invalid.
        """
        if isinstance(events, (Mapping, bytes, str, msgspec.Struct)):
            raise TypeError("publish takes several events: put a single one in a list")
        rejections = []
        batch_start = 0
        for batch in batched(events, _PUBLISH_BATCH_SIZE, strict=False):
            for index, reason in self._publish_batch([_encode_event(event) for event in batch]):
                rejections.append(Rejection(batch_start + index, reason))
            batch_start += len(batch)
        if rejections:
            raise RejectedEvents(rejections)

    def matches(self, whole: bool = False) -> Subscription[Match]:
        """Subscribe to changes of the matches. With `whole`, every current row comes first, as new."""
        return Subscription(self._open_reader("matches"), Match, whole)

    def candidates(self, whole: bool = False) -> Subscription[Candidates]:
        """Subscribe to changes of the candidate lists. `whole` is as for `matches`."""
        return Subscription(self._open_reader("candidates"), Candidates, whole)

    def similar(self, whole: bool = False) -> Subscription[Similar]:
        """Subscribe to changes of the lists of similar accounts. `whole` is as for `matches`."""
        return Subscription(self._open_reader("similar"), Similar, whole)

    def identities(self, whole: bool = False) -> Subscription[Identity]:
        """Subscribe to changes of the identities. `whole` is as for `matches`."""
        return Subscription(self._open_reader("identities"), Identity, whole)

    def duplicates(self, whole: bool = False) -> Subscription[DuplicateGroup]:
        """Subscribe to changes of the groups of duplicates. `whole` is as for `matches`."""
        return Subscription(self._open_reader("duplicates"), DuplicateGroup, whole)

    def join_group[Row: Value](self, group: str, row_type: type[Row]) -> GroupSubscription[Row]:
        """Subscribe to the table of `row_type`, such as Match, as a member of the consumer group `group`."""
        table_names = [name for name, table_type in TABLES.items() if table_type is row_type]
        if not table_names:
            type_names = ", ".join(table_type.__name__ for table_type in TABLES.values())
            raise TypeError(f"`row_type` must be one of {type_names} from streamer.outputs, not {row_type!r}")
        if group in ("", get_consumer_group(self.settings)):
            raise ValueError(f"`group` is {group!r}, but must be a name other than that of the workers' group")
        reader = GroupReader(self.settings, table_names[0], group)
        return self._connections.enter_context(GroupSubscription(reader, row_type))

    def resolve(self, events: Iterable[Event | Mapping[str, Any] | bytes]) -> Resolution:
        """Return the accounts that look like the one that `events` describe. It stores nothing, and needs Redis."""
        return self._deployment.resolve_account(map(_encode_event, events))

    def read_history(self, network: str, account: str) -> list[HistoryEntry]:
        """Return the changes to an account's matches within `history_retention`, newest first. It needs Redis."""
        return self._deployment.read_history(f"{normalize_network_name(network)}/{account}")

    def close(self) -> None:
        """Close the producer and every subscription of this client."""
        self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _publish_batch(self, encoded_events: list[bytes]) -> list[Rejection]:
        """Send the valid events, and return the rejections of the others."""
        records_by_partition, rejections = self._router.route_records(encoded_events)
        input_records = [
            InputRecord(topic, partition, key, value)
            for (topic, partition), records in records_by_partition.items()
            for key, value, _ in records
        ]
        with translate_errors(self.settings):
            self._producer.send_records(input_records)
        return rejections

    def _open_reader(self, table_name: str) -> TopicReader:
        return self._connections.enter_context(closing(TopicReader(self.settings, table_name)))

    @cached_property
    def _deployment(self) -> Deployment:
        from streamer.runtime.admin.deployment import Deployment  # It imports Numba, which is slow.

        return self._connections.enter_context(Deployment(self.settings))

    @cached_property
    def _router(self) -> EventRouter:
        return EventRouter(self.settings, keep_entries_undated=False)

    @cached_property
    def _producer(self) -> EventProducer:
        return self._connections.enter_context(closing(EventProducer(self.settings)))


def _encode_event(event: Event | Mapping[str, Any] | bytes) -> bytes:
    if isinstance(event, bytes):
        return event
    if isinstance(event, Mapping):
        return msgspec.json.encode(dict(event))
    return msgspec.json.encode(event)
