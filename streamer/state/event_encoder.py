"""The conversion of input records to an `UpdateBatch`."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from streamer.arrays import Array, Ragged, kernel
from streamer.arrays.ragged_operations import concatenate_ragged
from streamer.arrays.types import AccountKeys, Indices, Mask, Tokens
from streamer.columnar import event_scanner as fields
from streamer.columnar.byte_strings import join_strings, list_strings, select_strings
from streamer.columnar.event_scanner import EVENT_TYPES, get_type_mask
from streamer.columnar.event_table import EventTable, RecordBatch, split_items
from streamer.columnar.json_scanner import ITEM_TERMINATOR
from streamer.decoding import EventDecoder, Rejection
from streamer.events import (
    ID_SEPARATOR,
    Comment,
    Delete,
    Erase,
    Follow,
    Join,
    Label,
    Like,
    Post,
    Profile,
    Restore,
    Share,
    Unfollow,
)
from streamer.settings import AttributeSettings
from streamer.state.account_keys import AccountKeyCache, build_key_hasher
from streamer.state.attributes import AttributeUpdate, build_group_update, build_label_update, build_profile_updates
from streamer.state.custom_attributes import CustomAttributeEncoder
from streamer.state.erasures import ERASURE_DTYPE, NEVER, ErasureRows, ErasureTable
from streamer.state.follows import FOLLOW_DTYPE
from streamer.state.update_batch import EntryIdentifier, UpdateBatch
from streamer.state.window import COMMENT, DELETE, ENTRY_DTYPE, LIKE, MAX_MENTIONS, POST, SHARE
from streamer.text.term_dictionary import TermStrings
from streamer.text.tokenizer import SEPARATOR, tokenize_utf8

_KIND_BY_TYPE: dict[type, int] = {Post: POST, Share: SHARE, Like: LIKE, Comment: COMMENT, Delete: DELETE}
_SEPARATOR = SEPARATOR.encode()

# These arrays are indexed by an event's type index.
_ENTRY_KINDS = np.array([_KIND_BY_TYPE.get(event_type, 0) for event_type in EVENT_TYPES], np.uint8)
_IS_ENTRY = get_type_mask(tuple(_KIND_BY_TYPE))
_IS_FOLLOW = get_type_mask(Follow)
_IS_UNFOLLOW = get_type_mask(Unfollow)
_IS_ERASURE = get_type_mask((Erase, Restore))
_IS_UPDATE = get_type_mask(EVENT_TYPES) & ~_IS_ERASURE


class EventEncoder:
    """Validates, hashes and tokenizes records.

    It adds the erases and restores that it reads to `erasures`, and drops the updates by or about erased accounts.
    """

    def __init__(
        self,
        secret: bytes = b"",
        allowed_networks: Collection[str] = (),
        duplicate_networks: Collection[str] = (),
        attributes: Mapping[str, AttributeSettings] | None = None,
    ) -> None:
        self.decoder = EventDecoder(allowed_networks, duplicate_networks)
        self.erasures = ErasureTable()
        self._compute_key = build_key_hasher(secret)
        self._custom_encoder = CustomAttributeEncoder(secret, attributes or {})
        self._key_cache = AccountKeyCache(self._compute_key)

    def compute_account_key(self, network: str, account: str) -> int:
        """Return the key of an account."""
        return self._compute_key(f"{network}/{account}".encode())

    def find_erased_events(self, table: EventTable, erasures: ErasureTable) -> Mask:
        """Return whether each row is an event, other than an erase or a restore, that precedes its account's cutoff."""
        is_erased = np.zeros(len(table.times), bool)
        if len(erasures):
            rows = np.flatnonzero(_IS_UPDATE[table.type_indices])
            keys = self._key_cache.get_keys(_build_names(table, rows, fields.ACCOUNT))
            is_erased[rows] = table.times[rows] < erasures.get_cutoffs(keys)
        return is_erased

    def get_entry_keys(self, entries: Sequence[EntryIdentifier]) -> Array:
        """Return each entry's keyed hash. It is negative, so that it differs from every account's key."""
        keys = [~self._compute_key(f"/{network}/{id_hash}".encode()) for network, id_hash in entries]
        return np.array(keys, np.int64)

    def build_entry_erasures(self, entries: Sequence[EntryIdentifier]) -> ErasureRows:
        """Return the erasure rows that clear the reactions which quote `entries` without naming their author."""
        rows = np.full(len(entries), np.array((0, 0, NEVER), ERASURE_DTYPE))
        rows["key"] = self.get_entry_keys(entries)
        return rows

    def encode_records(
        self, records: Sequence[bytes | None], timestamps: Sequence[int] | None = None
    ) -> tuple[UpdateBatch, list[Rejection]]:
        """Return the updates of the valid `records`, and the rejections of the others.

        `timestamps` are as for `EventDecoder.decode`.
        """
        table = EventTable(self.decoder, RecordBatch.from_values(records, timestamps))
        updates = self.encode_events(table)
        if len(updates.erasures):
            self.erasures.add(updates.erasures)
        erased_entries = updates.find_erased_entries(self.erasures) if len(self.erasures) else []
        if erased_entries:
            entry_erasures = self.erasures.filter_new_rows(self.build_entry_erasures(erased_entries))
            self.erasures.add(entry_erasures)
            updates.erasures = np.concatenate([updates.erasures, entry_erasures])
        return updates.drop_erased(self.erasures), table.rejections

    def encode_events(self, table: EventTable) -> UpdateBatch:
        """Return the updates of all events in `table`, including those of erased accounts."""
        collector = _AccountCollector(self._key_cache)
        keys = np.zeros(len(table.times), np.int64)
        update_rows = np.flatnonzero(_IS_UPDATE[table.type_indices])
        keys[update_rows] = collector.add_names(_build_names(table, update_rows, fields.ACCOUNT))
        erasure_rows = np.flatnonzero(_IS_ERASURE[table.type_indices])
        if len(erasure_rows):  # An erase or a restore does not create the account that it names.
            keys[erasure_rows] = self._key_cache.get_keys(_build_names(table, erasure_rows, fields.ACCOUNT))

        entry_rows = list_entry_rows(table)
        entries, tokens, interaction_targets, term_strings = self._encode_entries(table, entry_rows, collector)
        follower_keys, follows = _encode_follows(table, keys, collector)
        attribute_updates, erasures = _encode_attributes_and_erasures(table, keys, collector, self._custom_encoder)
        distinct_keys, names = collector.get_distinct_accounts()
        return UpdateBatch(
            keys=distinct_keys,
            names=names,
            attribute_updates=attribute_updates,
            author_keys=keys[entry_rows],
            entries=entries,
            tokens=tokens,
            interaction_targets=interaction_targets,
            follower_keys=follower_keys,
            follows=follows,
            erasures=erasures,
            terms=term_strings.terms,
            strings=term_strings.strings,
        )

    def _encode_entries(
        self, table: EventTable, rows: Indices, collector: _AccountCollector
    ) -> tuple[Array, Tokens, AccountKeys, TermStrings]:
        """Return an ENTRY_DTYPE record for each of `rows`, their tokens and interaction targets, and the strings."""
        texts = _build_full_texts(table, rows)
        tokens, term_strings = tokenize_utf8(Ragged.from_bytes(texts))
        target_accounts = select_strings(table.get_strings(fields.TARGET_ACCOUNT), rows)
        mentions = select_strings(table.get_strings(fields.MENTIONS), rows)
        target_counts, target_starts, target_sizes = _list_interaction_targets(target_accounts, mentions)
        target_indices = np.repeat(np.arange(len(rows)), target_counts)
        networks = select_strings(table.get_strings(fields.NETWORK), rows[target_indices])
        target_ids = Ragged(target_starts, target_sizes, mentions.data)
        target_keys = collector.add_names(join_strings(networks, b"/", target_ids))

        entries = np.zeros(len(rows), ENTRY_DTYPE)
        entries["id"] = _hash_entry_ids(_build_entry_ids(table, rows))
        entries["time"] = table.times[rows]
        entries["kind"] = _ENTRY_KINDS[table.type_indices[rows]]
        entries["tokens"] = tokens.size
        entries["contacts"] = target_counts
        entries["reacts"] = target_accounts.size > 0
        # The digest covers the text, the kind and the interaction targets.
        digests = np.fromiter(map(xxh32_intdigest, texts), np.uint32, len(texts)) + entries["kind"]
        np.add.at(digests, target_indices, target_keys.astype(np.uint32))
        entries["digest"] = digests

        has_quotation = (table.get_strings(fields.TARGET).size > 0) & (table.get_strings(fields.TARGET_TEXT).size > 0)
        quoting_indices = np.flatnonzero(has_quotation[rows] & ~entries["reacts"])
        if len(quoting_indices):
            # The quoted entry's key replaces its author's as the first target, so that an erasure finds the quote.
            network_names = map(bytes.decode, list_strings(table.get_strings(fields.NETWORK), rows[quoting_indices]))
            id_hashes = _hash_entry_ids(list_strings(table.get_strings(fields.TARGET), rows[quoting_indices])).tolist()
            entry_keys = self.get_entry_keys(list(map(EntryIdentifier, network_names, id_hashes, strict=True)))
            first_targets = Ragged.from_sizes(target_counts, target_keys).start
            target_keys = np.insert(target_keys, first_targets[quoting_indices], entry_keys)
            entries["contacts"][quoting_indices] += 1
            entries["reacts"][quoting_indices] = True
        return entries, tokens.data, target_keys, term_strings


def list_entry_rows(table: EventTable) -> Indices:
    """Return the rows that yield the `entries` of `EventEncoder.encode_events`, in their order."""
    return np.flatnonzero(_IS_ENTRY[table.type_indices])


class _AccountCollector:
    """Computes account keys, and collects every account that a batch names."""

    def __init__(self, key_cache: AccountKeyCache) -> None:
        self._key_cache = key_cache
        self._name_arrays: list[Ragged] = []
        self._key_arrays: list[AccountKeys] = []

    def add_names(self, names: Ragged) -> AccountKeys:
        """Collect the contiguous `names`, and return their keys."""
        keys = self._key_cache.get_keys(names)
        self._name_arrays.append(names)
        self._key_arrays.append(keys)
        return keys

    def get_distinct_accounts(self) -> tuple[AccountKeys, Ragged]:
        """Return the distinct collected keys in ascending order, and the UTF-8 name of each."""
        keys = np.concatenate(self._key_arrays)
        order = np.argsort(keys)  # `np.unique` would use a stable sort, which is several times slower.
        sorted_keys = keys[order]
        is_first = np.ones(len(keys), bool)
        is_first[1:] = sorted_keys[1:] != sorted_keys[:-1]
        return sorted_keys[is_first], concatenate_ragged(self._name_arrays).take(order[is_first])


def _build_names(table: EventTable, rows: Indices, id_field: int) -> Ragged:
    """Return "network/account" for the account id that `id_field` holds in each of `rows`."""
    networks = select_strings(table.get_strings(fields.NETWORK), rows)
    return join_strings(networks, b"/", select_strings(table.get_strings(id_field), rows))


def _build_entry_ids(table: EventTable, rows: Indices) -> list[bytes]:
    """Return each entry's id. A reaction without one is identified by its type and its target."""
    ids = list_strings(table.get_strings(fields.ID), rows)
    indices = np.flatnonzero(table.get_strings(fields.ID).size[rows] == 0)
    if len(indices):
        targets = list_strings(table.get_strings(fields.TARGET), rows[indices])
        type_indices = table.type_indices[rows[indices]].tolist()
        for index, type_index, target in zip(indices.tolist(), type_indices, targets, strict=True):
            ids[index] = (EVENT_TYPES[type_index].__name__ + ID_SEPARATOR).encode() + target
    return ids


def _hash_entry_ids(ids: list[bytes]) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, ids), np.uint64, len(ids)).view(np.int64)


def _build_full_texts(table: EventTable, rows: Indices) -> list[bytes]:
    """Return the texts to tokenize. Tags and links come first, so that truncating a long text does not drop them."""
    texts = list_strings(table.get_strings(fields.TEXT), rows)
    columns = [table.get_strings(field) for field in (fields.TAGS, fields.LINKS, fields.TARGET_TEXT)]
    indices = np.flatnonzero(sum(column.size[rows] for column in columns))
    if not len(indices):
        return texts
    values = [list_strings(column, rows[indices]) for column in columns]
    for index, tags, links, target_text in zip(indices.tolist(), *values, strict=True):
        parts = [b"#" + tag.lstrip(b"#") for tag in split_items(tags)]
        parts += [link if b"://" in link else b"http://" + link for link in split_items(links)]
        parts.append(texts[index])
        if target_text:
            parts += [_SEPARATOR, target_text]
        texts[index] = b" ".join(parts)
    return texts


@kernel
def _list_interaction_targets(target_accounts: Ragged, mentions: Ragged) -> tuple[Array, Array, Array]:
    """Return each entry's number of targets, and the start and size of each target's id in the columns' shared data."""
    capacity = 0
    for size in mentions.size:
        capacity += 1 + min(size, MAX_MENTIONS)
    counts = np.empty(len(mentions.size), np.int64)
    starts = np.empty(capacity, np.int64)
    sizes = np.empty(capacity, np.int64)
    total_count = 0
    for row in range(len(counts)):
        previous_count = total_count
        if target_accounts.size[row]:
            starts[total_count] = target_accounts.start[row]
            sizes[total_count] = target_accounts.size[row]
            total_count += 1
        max_count = total_count + MAX_MENTIONS
        item_start = mentions.start[row]
        for offset in range(item_start, item_start + mentions.size[row]):
            if mentions.data[offset] == ITEM_TERMINATOR and total_count < max_count:
                starts[total_count] = item_start
                sizes[total_count] = offset - item_start
                total_count += 1
                item_start = offset + 1
        counts[row] = total_count - previous_count
    return counts, starts[:total_count], sizes[:total_count]


def _encode_follows(table: EventTable, keys: AccountKeys, collector: _AccountCollector) -> tuple[AccountKeys, Array]:
    """Return the follower keys and their FOLLOW_DTYPE records. A mutual event yields a record for each direction."""
    rows = np.flatnonzero(_IS_FOLLOW[table.type_indices])
    target_keys = collector.add_names(_build_names(table, rows, fields.TARGET))
    is_mutual = table.is_mutual[rows]
    record_rows = np.concatenate([rows, rows[is_mutual]])
    follows = np.zeros(len(record_rows), FOLLOW_DTYPE)
    follows["target"] = np.concatenate([target_keys, keys[rows[is_mutual]]])
    follows["time"] = table.times[record_rows]
    follows["ended"] = _IS_UNFOLLOW[table.type_indices[record_rows]]
    return np.concatenate([keys[rows], target_keys[is_mutual]]), follows


def _encode_attributes_and_erasures(
    table: EventTable, keys: AccountKeys, collector: _AccountCollector, custom_encoder: CustomAttributeEncoder
) -> tuple[list[AttributeUpdate], ErasureRows]:
    rows = list(table.other_events)
    events = table.other_events.values()
    labels = [event for event in events if isinstance(event, Label)]
    other_names = [f"{label.other_network}/{label.other_account}".encode() for label in labels]
    other_keys = iter(collector.add_names(Ragged.from_bytes(other_names)).tolist() if labels else ())
    updates: list[AttributeUpdate] = []
    erasures = []
    for event, key, time in zip(events, keys[rows].tolist(), table.times[rows].tolist(), strict=True):
        match event:
            case Profile():
                updates += build_profile_updates(key, time, event, custom_encoder)
            case Join():
                updates.append(build_group_update(key, time, event))
            case Label():
                updates.append(build_label_update(key, next(other_keys), time, event))
            case Erase():
                erasures.append((key, time, NEVER))
            case Restore():
                erasures.append((key, NEVER, time))
    return updates, np.array(erasures, ERASURE_DTYPE)
