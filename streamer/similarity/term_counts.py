"""Counts of an account's behaviour terms: its words, hashtags, hosts, interaction targets and groups."""

import numpy as np
from xxhash import xxh32_intdigest

from streamer.arrays import Array, Ragged, kernel, kernel_no_alloc
from streamer.arrays.types import AccountIndices, CountArray
from streamer.state.groups import decode_groups
from streamer.state.shard import Shard
from streamer.state.window import Windows
from streamer.text.term_dictionary import KIND_BITS
from streamer.text.tokenizer import CAPITALISED, KIND_MASK, MENTION, PUNCTUATION, tokenize_texts

MAX_RECENT_ENTRIES = 300
_MIN_BUCKET_COUNT = 1024
_MAX_TERMS_PER_ENTRY = 512  # An entry has at most 255 tokens and 255 interaction targets.


def count_behaviour_terms(
    shard: Shard, account_indices: AccountIndices, networks: list[str]
) -> tuple[Ragged, CountArray]:
    """Return each account's distinct terms, and for each term the number of the account's recent entries that use it.

    An account's groups count as one more entry. Its terms are their ids and their words, which also match across
    networks. `networks` holds the network of each account.
    """
    group_ids, group_tokens = _encode_groups(shard, account_indices, networks)
    windows = shard.get_windows(account_indices)
    capacities = windows.tokens.size + windows.interaction_targets.size + group_ids.size + group_tokens.size
    sizes = np.zeros(len(account_indices), np.int64)
    terms, counts = np.empty((2, capacities.sum() + 1), np.uint32)
    term_count = _count_terms(windows, group_tokens, group_ids, capacities, sizes, terms, counts)
    return Ragged.from_sizes(sizes, terms[:term_count]), counts[:term_count]


def _encode_groups(shard: Shard, account_indices: AccountIndices, networks: list[str]) -> tuple[Ragged, Ragged]:
    """Return the hashed ids of each account's groups, and the tokens of their names and categories."""
    group_counts = []
    id_hashes = []
    texts = []
    for account_index, network in zip(account_indices.tolist(), networks, strict=True):
        groups = decode_groups(shard.attributes[account_index])
        group_counts.append(len(groups))
        id_hashes += [xxh32_intdigest(f"{network}/{group.id}".encode()) for group in groups]
        texts.append(" ".join(" ".join([group.name, *group.categories]) for group in groups))
    tokens, _ = tokenize_texts(texts)
    return Ragged.from_sizes(np.array(group_counts), np.array(id_hashes, np.int64)), tokens


@kernel
def _count_terms(
    windows: Windows,
    group_tokens: Ragged,
    group_ids: Ragged,
    capacities: Array,
    sizes: Array,
    terms: Array,
    counts: Array,
) -> int:
    """Write all accounts' `terms` and `counts` contiguously, and each account's number of terms. Returns the total.

    `capacities` bounds the number of each account's terms.
    """
    entries, tokens, targets = windows
    entry_terms = np.empty(_MAX_TERMS_PER_ENTRY, np.uint32)
    term_count = 0
    for row in range(len(sizes)):
        row_start = term_count
        entry_count = entries.size[row]
        mask = _MIN_BUCKET_COUNT - 1
        while mask < 2 * capacities[row]:
            mask = 2 * mask + 1
        # A bucket holds a term plus 1, the number of entries that use it, and the last of those plus 1.
        bucket_keys = np.zeros(mask + 1, np.uint32)
        bucket_counts = np.zeros(mask + 1, np.uint16)
        bucket_entries = np.zeros(mask + 1, np.uint16)
        token_offset = tokens.start[row]
        target_offset = targets.start[row]
        for entry_index in range(entry_count + 1):
            length = 0
            if entry_index < entry_count:
                entry = entries.data[entries.start[row] + entry_index]
                if entry_index >= entry_count - MAX_RECENT_ENTRIES:
                    length = _append_word_terms(tokens.data, token_offset, entry["tokens"], entry_terms, 0)
                    length = _append_id_terms(targets.data, target_offset, entry["contacts"], entry_terms, length)
                token_offset += entry["tokens"]
                target_offset += entry["contacts"]
            else:
                length = _append_word_terms(
                    group_tokens.data, group_tokens.start[row], group_tokens.size[row], entry_terms, 0
                )
                length = _append_id_terms(
                    group_ids.data, group_ids.start[row], group_ids.size[row], entry_terms, length
                )

            for i in range(length):
                key = np.int64(entry_terms[i]) + 1
                bucket = key >> KIND_BITS & mask
                # Whether a term is new is unpredictable, so only a collision takes a branch.
                while min(bucket_keys[np.uint64(bucket)], bucket_keys[np.uint64(bucket)] ^ key):
                    bucket = (bucket + 1) & mask
                index = np.uint64(bucket)
                terms[np.uint64(term_count)] = bucket  # Replaced by the term below.
                term_count += bucket_keys[index] == 0
                bucket_keys[index] = key
                bucket_counts[index] += bucket_entries[index] != entry_index + 1
                bucket_entries[index] = entry_index + 1
        for i in range(np.uint64(row_start), np.uint64(term_count)):
            counts[i] = bucket_counts[terms[i]]
            terms[i] = bucket_keys[terms[i]] - 1
        sizes[row] = term_count - row_start
    return term_count


@kernel_no_alloc
def _append_word_terms(tokens: Array, start: int, token_count: int, terms: Array, term_count: int) -> int:
    """Append a range of `tokens` to `terms`, in lower case and without punctuation. Returns the new `term_count`."""
    for offset in range(start, start + token_count):
        token = tokens[np.uint64(offset)]
        kind = token & KIND_MASK
        terms[np.uint64(term_count)] = token - (kind == CAPITALISED)  # WORD is CAPITALISED - 1.
        term_count += kind < PUNCTUATION
    return term_count


@kernel_no_alloc
def _append_id_terms(keys: Array, start: int, key_count: int, terms: Array, term_count: int) -> int:
    """Append a range of `keys` to `terms`, as MENTION tokens. Returns the new `term_count`."""
    for offset in range(start, start + key_count):
        terms[term_count] = (keys[offset] & 0xFFFFFFFF & ~KIND_MASK) | MENTION
        term_count += 1
    return term_count
