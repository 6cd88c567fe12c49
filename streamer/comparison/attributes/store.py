"""The accounts' attribute tokens, and for each term the list of accounts that have it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, KeyIndex, Ragged, RaggedBuffer, ensure_capacity, kernel_no_alloc, union_sorted
from streamer.arrays.types import AccountIndices, CountArray, Indices, Mask
from streamer.comparison.attributes.extraction import CONTEXT_MARKER, NAMES_COLUMN, TERMINATOR, VALUES_COLUMN
from streamer.comparison.attributes.tokens import (
    CODE,
    DATE,
    EXACT_ONLY,
    HASHED,
    IDENTIFIER,
    REPEATED,
    WORD,
    hash_field_name,
    tokenize_columns,
)
from streamer.settings import AttributeSettings

_CONTEXT_FIELD_NAMES = ("name", "given name", "family name", "handle", "location")
NAME_FIELD, GIVEN_NAME_FIELD, FAMILY_NAME_FIELD = range(3)
"""Names are stored under the first. Two names of several words are compared as the other two."""
CONTEXT_FIELD_COUNT = len(_CONTEXT_FIELD_NAMES)
"""The fields with a lower index are context fields, and the others are attributes."""

ITEM_DTYPE = np.dtype(
    [
        ("field", np.int32),
        ("term", np.int32),
        ("position", np.int32),  # In the term's posting list.
        ("start", np.int32),  # In the account's text.
        ("length", np.int16),
        ("flags", np.int16),
    ]
)
"""A stored token. An account's items are ordered by field, and a value precedes its words."""

MAX_TERM_DRIFT = 1.25
"""The holders of a term count as changed once their number has changed by this factor."""
MAX_FIELD_DRIFT = 1.5
"""The same for the holders of a field."""

_IDENTIFIER_NAME = re.compile(
    r"(e-?mail|phone|mobile|msisdn|device|cookie|ssn|passport|imei|idfa|gaid|[gu]uid|token|hash|sha-?\d+|md5)"
    r"[\W_]?(s|ids?|address|number|\d)?$",
    re.IGNORECASE,
)
_FLAGS_BY_TYPE = {"identifier": IDENTIFIER | EXACT_ONLY, "category": EXACT_ONLY, "text": 0, "date": DATE, "ignore": 0}
_FIELD_DTYPE = np.dtype(
    [
        ("holder_count", np.int64),
        ("reported_count", np.int64),  # The `holder_count` when its holders last counted as changed.
        ("declared_flags", np.int16),  # They replace the inferred flags, unless they are _UNDECLARED.
        ("has_identifier_name", bool),
        ("is_hashed", bool),
        ("is_ignored", bool),
    ]
)
_UNDECLARED = -1
_SALT_MULTIPLIER = 0x2545F4914F6CDD1D


class StoreView(NamedTuple):
    """The arrays of an `AttributeStore` that kernels read."""

    items: Ragged  # By account.
    texts: Ragged  # By account.
    postings: Ragged  # By term, the accounts that have it.


class AttributeStore:
    """Stores tokens by account, with fields and terms as dense indices. A term is a value or a word of one field."""

    def __init__(self, declarations: Mapping[str, AttributeSettings]) -> None:
        self.field_names: list[str] = []
        self.has_attributes = np.zeros(0, bool)  # By account.
        self._declarations = declarations
        self._field_index = KeyIndex()
        self._fields = np.zeros(0, _FIELD_DTYPE)
        self._term_index = KeyIndex()
        self._names = RaggedBuffer(np.uint8)
        self._texts = RaggedBuffer(np.uint8)
        self._items = RaggedBuffer(ITEM_DTYPE)
        self._postings = RaggedBuffer(np.int32)
        self._reported_counts = np.zeros(0, np.int32)  # By term, its count when its holders last counted as changed.

    @property
    def view(self) -> StoreView:
        """A view that is valid until the next update."""
        return StoreView(self._items.view, self._texts.view, self._postings.view)

    @property
    def field_hashes(self) -> Array:
        """By field, the hash of its name."""
        return self._field_index.keys

    def find_fields(self, field_hashes: Array) -> Indices:
        """Return the field that has each of `field_hashes`, or -1."""
        return self._field_index.get(field_hashes)

    def get_holder_counts(self) -> CountArray:
        """Return the number of accounts that have each field."""
        counts = self._fields["holder_count"][: len(self.field_names)].copy()
        counts[[GIVEN_NAME_FIELD, FAMILY_NAME_FIELD]] = counts[NAME_FIELD]
        return counts

    def update_accounts(
        self, account_indices: AccountIndices, names: Ragged, values: Ragged, account_count: int
    ) -> AccountIndices:
        """Replace these accounts' columns. Returns the accounts that changed, or of whose terms the frequency did."""
        if not self.field_names:
            self._register_context_fields()
        self.has_attributes = ensure_capacity(self.has_attributes, account_count)
        for buffer in (self._names, self._texts, self._items):
            buffer.ensure_row_count(account_count)
        is_changed = self._names.update_rows(account_indices, names) | self._texts.update_rows(account_indices, values)
        account_indices = account_indices[is_changed]
        if not len(account_indices):
            return account_indices
        old_items = self._items.view.take(account_indices)
        _remove_postings(self.view, account_indices)
        new_items = self._build_items(names.take(is_changed), values.take(is_changed))
        self._add_postings(account_indices, new_items)
        self._items.set_rows(account_indices, new_items)
        self.has_attributes[account_indices] = new_items.size > 0
        np.subtract.at(self._fields["holder_count"], _list_fields(old_items), 1)
        np.add.at(self._fields["holder_count"], _list_fields(new_items), 1)
        terms = union_sorted(old_items.data["term"], new_items.data["term"])
        return union_sorted(account_indices, self._pop_drifted_accounts(terms))

    def _register_context_fields(self) -> None:
        self._field_index.add(_hash_context_fields())
        for name in _CONTEXT_FIELD_NAMES:
            self._append_field(name, "text")

    def _append_field(self, name: str, attribute_type: str | None) -> None:
        self._fields = ensure_capacity(self._fields, len(self.field_names) + 1)
        field = self._fields[len(self.field_names)]
        field["declared_flags"] = _FLAGS_BY_TYPE[attribute_type] if attribute_type else _UNDECLARED
        field["has_identifier_name"] = bool(_IDENTIFIER_NAME.search(name))
        field["is_hashed"] = attribute_type == "identifier"
        field["is_ignored"] = attribute_type == "ignore"
        self.field_names.append(name)

    def _register_fields(self, tokens: Array, names: Ragged) -> Indices:
        """Return the field of each token."""
        fields = self._field_index.add(tokens["field_hash"])
        new_tokens = np.flatnonzero(fields >= len(self.field_names))
        _, first_occurrences = np.unique(fields[new_tokens], return_index=True)
        for token in tokens[new_tokens[first_occurrences]]:
            name = names.get_row(token["row"])[token["name_start"] :].tobytes().decode().partition(TERMINATOR)[0]
            declaration = self._declarations.get(name)
            self._append_field(name, declaration.type if declaration else None)
        return fields

    def _build_items(self, names: Ragged, values: Ragged) -> Ragged:
        """Return the items of each row, with the declared types applied. A row with only context fields has none."""
        tokens = tokenize_columns(names, values)
        fields = self._register_fields(tokens, names)
        properties = self._fields.take(fields)
        flags = tokens["flags"].copy()
        # A value that was stored before its declaration changed cannot be compared with those stored since.
        is_kept = (properties["is_hashed"] == (flags & HASHED > 0)) & ~properties["is_ignored"]
        flags[properties["has_identifier_name"] & (flags & CODE > 0)] |= IDENTIFIER
        is_declared = properties["declared_flags"] != _UNDECLARED
        flags = np.where(is_declared, flags & WORD | properties["declared_flags"], flags)
        is_kept &= (flags & WORD == 0) | (flags & (IDENTIFIER | EXACT_ONLY) == 0)
        rows = tokens["row"].astype(np.int64)
        flags[_detect_repeats(_combine_hashes(tokens["text_hash"], rows), fields, flags, is_kept)] |= REPEATED
        has_attributes = np.zeros(len(names.size), bool)
        has_attributes[rows[is_kept & (fields >= CONTEXT_FIELD_COUNT)]] = True
        order = np.flatnonzero(is_kept & has_attributes[rows])
        order = order[np.argsort((rows << 32 | fields)[order], kind="stable")]

        items = np.zeros(len(order), ITEM_DTYPE)
        items["field"] = fields[order]
        items["term"] = self._term_index.add(_combine_hashes(tokens["text_hash"][order], tokens["field_hash"][order]))
        items["start"] = tokens["start"][order]
        items["length"] = tokens["length"][order]
        items["flags"] = flags[order]
        return Ragged.from_sizes(np.bincount(rows[order], minlength=len(names.size)), items)

    def _add_postings(self, account_indices: AccountIndices, items: Ragged) -> None:
        """Append the accounts to the posting lists of their `items`, and set each item's position."""
        self._postings.ensure_row_count(len(self._term_index))
        self._reported_counts = ensure_capacity(self._reported_counts, len(self._term_index))
        terms = items.data["term"].astype(np.int64)
        order = np.argsort(terms, kind="stable")
        distinct_terms, counts = np.unique(terms, return_counts=True)
        postings = Ragged.from_sizes(counts, np.repeat(account_indices, items.size)[order].astype(np.int32))
        offsets = np.repeat(self._postings.size[distinct_terms] - postings.start, counts)
        items.data["position"][order] = offsets + np.arange(len(order))
        self._postings.append(distinct_terms, postings)

    def _pop_drifted_accounts(self, terms: Indices) -> AccountIndices:
        """Return the holders of those `terms` whose counts have drifted, or all accounts if a field's count has."""
        counts = self._postings.size[terms]
        terms = terms[_has_drifted(counts, self._reported_counts[terms], MAX_TERM_DRIFT)]
        self._reported_counts[terms] = self._postings.size[terms]
        fields = self._fields[: len(self.field_names)]
        is_drifted = _has_drifted(fields["holder_count"], fields["reported_count"], MAX_FIELD_DRIFT)
        if not is_drifted.any():
            return self._postings.view.take(terms).data
        fields["reported_count"][is_drifted] = fields["holder_count"][is_drifted]
        is_holder = np.zeros(len(self.has_attributes), bool)
        _mark_field_holders(self._items.view, is_drifted, is_holder)
        return np.concatenate([self._postings.view.take(terms).data, np.flatnonzero(is_holder)])


def list_field_hashes(columns: dict[str, Ragged]) -> Array:
    """Return, with repeats, the hashes of the fields that occur in extracted `columns` and of the context fields."""
    tokens = tokenize_columns(columns[NAMES_COLUMN], columns[VALUES_COLUMN])
    return np.concatenate([_hash_context_fields(), tokens["field_hash"]])


def _hash_context_fields() -> Array:
    return np.array([hash_field_name(CONTEXT_MARKER + name) for name in _CONTEXT_FIELD_NAMES])


def _combine_hashes(hashes: Array, salts: Array) -> Array:
    return hashes + salts * _SALT_MULTIPLIER


def _detect_repeats(keys: Array, fields: Indices, flags: Array, is_kept: Mask) -> Mask:
    """Return whether each token is of an attribute, and has the key of a context field or of an earlier attribute."""
    is_attribute = fields >= CONTEXT_FIELD_COUNT
    is_value = is_kept & is_attribute & (flags & WORD == 0)
    sources = np.concatenate([np.flatnonzero(~is_attribute), np.flatnonzero(is_value)])
    key_index = KeyIndex()
    source_indices = key_index.add(keys[sources])
    first_fields = fields[sources[np.diff(np.maximum.accumulate(source_indices), prepend=-1) > 0]]
    indices = key_index.get(keys)
    is_repeat = is_attribute & (indices >= 0)
    is_repeat[is_repeat] = first_fields[indices[is_repeat]] != fields[is_repeat]
    return is_repeat


def _has_drifted(counts: CountArray, reported_counts: CountArray, factor: float) -> Array:
    is_large = np.maximum(counts, reported_counts) >= factor * np.minimum(counts, reported_counts)
    return is_large & (counts != reported_counts)


def _list_fields(items: Ragged) -> Indices:
    """Return the distinct fields of each row of the contiguous `items`, concatenated."""
    fields = items.data["field"]
    return fields[np.diff(items.get_row_indices() << 32 | fields, prepend=-1) != 0]


@kernel_no_alloc
def _mark_field_holders(items: Ragged, is_selected_field: Array, is_holder: Array) -> None:
    for account in range(len(is_holder)):
        for i in range(items.start[account], items.start[account] + items.size[account]):
            is_holder[account] |= is_selected_field[items.data[i]["field"]]


@kernel_no_alloc
def _remove_postings(store: StoreView, account_indices: AccountIndices) -> None:
    """Remove the postings of these accounts' items. The last posting of a list takes the position of a removed one."""
    items = store.items
    postings = store.postings
    for account in account_indices:
        for i in range(items.start[account], items.start[account] + items.size[account]):
            term = items.data[i]["term"]
            position = items.data[i]["position"]
            items.data[i]["position"] = -1
            postings.size[term] -= 1
            moved_account = postings.data[postings.start[term] + postings.size[term]]
            postings.data[postings.start[term] + position] = moved_account
            for j in range(items.start[moved_account], items.start[moved_account] + items.size[moved_account]):
                if items.data[j]["term"] == term and items.data[j]["position"] == postings.size[term]:
                    items.data[j]["position"] = position
