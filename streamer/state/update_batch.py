"""A columnar batch of state updates: what the event encoder produces, changelogs store and shards apply."""

from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamer.arrays import EMPTY_INDICES, Array, KeyIndex, Ragged, deserialize_arrays, serialize_arrays
from streamer.arrays.types import AccountKeys, CountArray, Indices, TermHashes, Tokens
from streamer.state.attributes import AttributeUpdate
from streamer.state.erasures import FOREVER, NEVER, ErasureRows, ErasureTable
from streamer.state.follows import FOLLOW_DTYPE
from streamer.state.network_counts import decode_network
from streamer.state.window import DELETED, ENTRY_DTYPE
from streamer.text.term_dictionary import TermStrings


class EntryIdentifier(NamedTuple):
    """An entry as a reaction's `target` names it, without its author. `id_hash` is the "id" of ENTRY_DTYPE."""

    network: str
    id_hash: int


class UpdateBatch(Struct):
    """Updates to accounts, which are identified by key. Applying batches is commutative and idempotent.

    The fields are serialized by position.
    """

    keys: AccountKeys  # Distinct.
    names: Ragged  # "network/account" for each of `keys`.
    attribute_updates: list[AttributeUpdate]
    author_keys: AccountKeys
    entries: Array  # An ENTRY_DTYPE record for each of `author_keys`.
    tokens: Tokens  # Those of all `entries`, concatenated.
    interaction_targets: AccountKeys  # Those of all `entries`, concatenated.
    follower_keys: AccountKeys
    follows: Array  # A FOLLOW_DTYPE record for each of `follower_keys`.
    erasures: ErasureRows
    terms: TermHashes
    strings: Ragged  # The string of each of `terms`.

    @staticmethod
    def from_erasures(erasures: ErasureRows) -> UpdateBatch:
        """Return a batch that holds only `erasures`."""
        return UpdateBatch(
            keys=EMPTY_INDICES,
            names=Ragged.empty(0, np.uint8),
            attribute_updates=[],
            author_keys=EMPTY_INDICES,
            entries=np.zeros(0, ENTRY_DTYPE),
            tokens=np.zeros(0, np.uint32),
            interaction_targets=EMPTY_INDICES,
            follower_keys=EMPTY_INDICES,
            follows=np.zeros(0, FOLLOW_DTYPE),
            erasures=erasures,
            terms=np.zeros(0, np.uint32),
            strings=Ragged.empty(0, np.uint8),
        )

    def __len__(self) -> int:
        return len(self.attribute_updates) + len(self.entries) + len(self.follows) + len(self.erasures)

    @property
    def term_strings(self) -> TermStrings:
        """The strings of the terms in `tokens`."""
        return TermStrings(self.terms, self.strings)

    def encode(self) -> bytes:
        """Serialize this batch."""
        return serialize_arrays(self)

    @staticmethod
    def decode(data: bytes) -> UpdateBatch:
        """Deserialize the result of `encode`."""
        keys, names, attribute_rows, *other_fields = deserialize_arrays(data)
        return UpdateBatch(keys, names, list(starmap(AttributeUpdate, attribute_rows)), *other_fields)

    def split_by_shard(self, shard_count: int) -> dict[int, UpdateBatch]:
        """Return the non-empty batch of each shard.

        Erasures go to every shard, because any account may follow an erased one.
        """
        if shard_count == 1:
            return {0: self}
        attribute_keys = np.array([update.key for update in self.attribute_updates], np.int64)
        name_order, name_bounds = _group_by_shard(self.keys, shard_count)
        attribute_order, attribute_bounds = _group_by_shard(attribute_keys, shard_count)
        entry_order, entry_bounds = _group_by_shard(self.author_keys, shard_count)
        follow_order, follow_bounds = _group_by_shard(self.follower_keys, shard_count)
        grouped = self._take_rows(name_order, attribute_order, entry_order, follow_order)
        token_bounds = _get_item_bounds(grouped.entries["tokens"], entry_bounds)
        target_bounds = _get_item_bounds(grouped.entries["contacts"], entry_bounds)
        (terms, strings), term_bounds = self.term_strings.select_by_group(grouped.tokens, token_bounds)

        bounds = [name_bounds, attribute_bounds, entry_bounds, follow_bounds, token_bounds, target_bounds, term_bounds]
        batches = {}
        for shard_number, (starts, ends) in enumerate(pairwise(np.transpose(bounds).tolist())):
            if starts == ends and not len(self.erasures):
                continue
            names, attributes, entries, follows, tokens, targets, term_rows = map(slice, starts, ends, strict=True)
            batches[shard_number] = UpdateBatch(
                keys=grouped.keys[names],
                names=_slice_rows(grouped.names, names),
                attribute_updates=grouped.attribute_updates[attributes],
                author_keys=grouped.author_keys[entries],
                entries=grouped.entries[entries],
                tokens=grouped.tokens[tokens],
                interaction_targets=grouped.interaction_targets[targets],
                follower_keys=grouped.follower_keys[follows],
                follows=grouped.follows[follows],
                erasures=self.erasures,
                terms=terms[term_rows],
                strings=_slice_rows(strings, term_rows),
            )
        return batches

    def drop_erased(self, erasures: ErasureTable) -> UpdateBatch:
        """Return this batch without the updates by or about erased accounts.

        A reaction to such an account loses its content, and a mention of one is removed.
        """
        if not len(erasures):
            return self
        get_cutoffs = erasures.get_cutoffs
        attribute_rows = [(update.time, update.key, update.referenced_key) for update in self.attribute_updates]
        attribute_times, attribute_keys, referenced_keys = np.array(attribute_rows, np.int64).reshape(-1, 3).T
        account_columns = [self.keys, self.author_keys, self.follower_keys, attribute_keys]
        reference_columns = [self.interaction_targets, self.follows["target"], referenced_keys]
        if (get_cutoffs(np.concatenate(account_columns + reference_columns)) == NEVER).all():
            return self
        attribute_cutoffs = np.maximum(get_cutoffs(attribute_keys), get_cutoffs(referenced_keys))
        follow_cutoffs = np.maximum(get_cutoffs(self.follower_keys), get_cutoffs(self.follows["target"]))
        batch = self._drop_erased_targets(erasures)._take_rows(
            name_rows=np.flatnonzero(get_cutoffs(self.keys) != FOREVER),
            attribute_rows=np.flatnonzero(attribute_times >= attribute_cutoffs),
            entry_rows=np.flatnonzero(self.entries["time"] >= get_cutoffs(self.author_keys)),
            follow_rows=np.flatnonzero(self.follows["time"] >= follow_cutoffs),
        )
        (batch.terms, batch.strings), _ = self.term_strings.select_by_group(
            batch.tokens, np.array([0, len(batch.tokens)])
        )
        return batch

    def find_erased_entries(self, erasures: ErasureTable, *, before_erase_only: bool = False) -> list[EntryIdentifier]:
        """Return the entries that `drop_erased` removes because their author was erased.

        With `before_erase_only`, entries that are dated after their author's erase are not returned.
        """
        is_erased = self.entries["time"] < erasures.get_cutoffs(self.author_keys)
        if before_erase_only and is_erased.any():
            is_erased &= self.entries["time"] <= erasures.get_rows(self.author_keys)["erased"]
        if not is_erased.any():
            return []
        name_indices = KeyIndex(self.keys).get(self.author_keys[is_erased]).tolist()
        networks = [decode_network(self.names, index) for index in name_indices]
        return list(map(EntryIdentifier, networks, self.entries["id"][is_erased].tolist(), strict=True))

    def _drop_erased_targets(self, erasures: ErasureTable) -> UpdateBatch:
        """Return this batch without erased interaction targets. An entry that reacts to one becomes DELETED."""
        entries = self.entries.copy()
        targets = Ragged.from_sizes(entries["contacts"], self.interaction_targets)
        is_target_allowed = np.repeat(entries["time"], targets.size) >= erasures.get_cutoffs(targets.data)
        is_reaction = entries["reacts"]
        is_cleared = np.zeros(len(entries), bool)
        is_cleared[is_reaction] = ~is_target_allowed[targets.start[is_reaction]]

        targets = targets.filter_items(is_target_allowed & ~np.repeat(is_cleared, targets.size))
        tokens = self.tokens[~np.repeat(is_cleared, entries["tokens"])]
        entries["contacts"] = targets.size
        entries["kind"][is_cleared] = DELETED
        entries["tokens"][is_cleared] = 0
        entries["reacts"][is_cleared] = False
        return replace(self, entries=entries, tokens=tokens, interaction_targets=targets.data)

    def _take_rows(
        self, name_rows: Indices, attribute_rows: Indices, entry_rows: Indices, follow_rows: Indices
    ) -> UpdateBatch:
        """Return the given rows, with all erasures and all term strings."""
        targets = Ragged.from_sizes(self.entries["contacts"], self.interaction_targets)
        return replace(
            self,
            keys=self.keys[name_rows],
            names=self.names.take(name_rows),
            attribute_updates=[self.attribute_updates[row] for row in attribute_rows.tolist()],
            author_keys=self.author_keys[entry_rows],
            entries=self.entries.take(entry_rows),
            tokens=Ragged.from_sizes(self.entries["tokens"], self.tokens).take(entry_rows).data,
            interaction_targets=targets.take(entry_rows).data,
            follower_keys=self.follower_keys[follow_rows],
            follows=self.follows.take(follow_rows),
        )


def _group_by_shard(keys: AccountKeys, shard_count: int) -> tuple[Indices, Indices]:
    """Return the stable order of `keys` by shard, and the `shard_count + 1` boundaries of the shards in that order."""
    shard_numbers = (keys % shard_count).astype(np.uint16)  # NumPy sorts 16-bit integers in linear time.
    order = shard_numbers.argsort(kind="stable")
    return order, shard_numbers[order].searchsorted(np.arange(shard_count + 1, dtype=np.uint16))


def _get_item_bounds(sizes: CountArray, row_bounds: Indices) -> Indices:
    """Return the number of items that precede each of `row_bounds`, in contiguous rows of `sizes`."""
    item_counts = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(dtype=np.int64, out=item_counts[1:])
    return item_counts[row_bounds]


def _slice_rows(array: Ragged, rows: slice) -> Ragged:
    """Return consecutive `rows` of the contiguous `array`, as a contiguous array that shares its data."""
    starts = array.start[rows]
    sizes = array.size[rows]
    if not len(starts):
        return Ragged(starts, sizes, array.data[:0])
    return Ragged(starts - starts[0], sizes, array.data[starts[0] : starts[-1] + sizes[-1]])
