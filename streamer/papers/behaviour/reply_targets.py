"""The id and the target of each entry. Windows do not store them, and only the behaviour method needs them."""

from typing import NamedTuple

from streamer.columnar.byte_strings import list_strings
from streamer.columnar.event_scanner import FIELD_NAMES
from streamer.columnar.event_table import EventTable
from streamer.state.event_encoder import EventEncoder, list_entry_rows
from streamer.state.update_batch import UpdateBatch
from streamer.state.window import DELETE

EntryVersion = tuple[int, int, int]
"""The identity of an entry in a window: its author's key, the hash of its id, and its time."""


class EntryReference(NamedTuple):
    """The identifiers of an entry and of the entry that it reacts to. An absent field is an empty string."""

    network: str
    account: str
    id: str
    target: str
    target_account: str


class ReplyTargetEncoder(EventEncoder):
    """An `EventEncoder` that also records each entry's `EntryReference`."""

    def __init__(self, secret: bytes = b"") -> None:
        super().__init__(secret)
        self.entry_references: dict[EntryVersion, EntryReference] = {}

    def encode_events(self, table: EventTable) -> UpdateBatch:
        """Encode the events, and add their entries to `entry_references`."""
        batch = super().encode_events(table)
        has_content = batch.entries["kind"] != DELETE
        entries = batch.entries[has_content]
        author_keys = batch.author_keys[has_content]
        versions = zip(author_keys.tolist(), entries["id"].tolist(), entries["time"].tolist(), strict=True)
        rows = list_entry_rows(table)[has_content]
        columns = [table.get_strings(FIELD_NAMES.index(name)) for name in EntryReference._fields]
        strings = [map(bytes.decode, list_strings(column, rows)) for column in columns]
        references = map(EntryReference, *strings, strict=True)
        for version, reference in zip(versions, references, strict=True):
            # Of two events with one version, the maximum is kept, so that arrival order does not matter.
            self.entry_references[version] = max(reference, self.entry_references.get(version, reference))
        return batch
