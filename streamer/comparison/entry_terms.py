"""The terms of accounts' entries: words, bigrams, entities and time buckets."""

import numpy as np

from streamer.arrays import Array, Ragged, hash_int64, kernel, kernel_no_alloc
from streamer.arrays.types import CountArray, TermHashes, Timestamps
from streamer.comparison.index.term_counts import (
    ENTRY_BITS,
    TERM_HASH_BITS,
    TermCounts,
    append_term_counts,
    encode_occurrence,
)
from streamer.comparison.text_fields import BIGRAM_FIELD, ENTITY_FIELD, FIELD_COUNT, TIME_BUCKET_FIELD, WORD_FIELD
from streamer.decoding import SECOND, UNDATED
from streamer.state.window import Windows
from streamer.text.term_dictionary import KIND_BITS
from streamer.text.tokenizer import BOUNDARY, CAPITALISED, KIND_MASK, LINK, PUNCTUATION, WORD

TIME_BUCKET_DURATION = 600 * SECOND
_ENTRY_MASK = (1 << ENTRY_BITS) - 1
_FILTER_SIZE = 1 << 12
_FILTER_MASK = _FILTER_SIZE - 1


def count_window_terms(windows: Windows) -> TermCounts:
    """Return all terms of each window."""
    return count_recent_terms(windows, np.full(len(windows.entries.size), UNDATED))


def count_recent_terms(windows: Windows, min_times: Timestamps) -> TermCounts:
    """Return the terms of each window's entries from its `min_times` on, with their frequencies in the whole window.

    The result can hold a few other terms of the window too.
    """
    sizes = np.zeros(len(min_times), np.int64)
    terms = np.empty(3 * len(windows.tokens.data) + len(windows.entries.data), np.uint32)
    frequencies = np.empty(len(terms), np.uint16)
    max_occurrence_count = int((windows.tokens.size + windows.entries.size).max(initial=0)) + 1
    term_count = _count_terms(
        windows.entries, windows.tokens, min_times, max_occurrence_count, sizes, terms, frequencies
    )
    return TermCounts(Ragged.from_sizes(sizes, terms[:term_count]), frequencies[:term_count])


@kernel
def _count_terms(
    entries: Ragged,
    tokens: Ragged,
    min_times: Timestamps,
    max_occurrence_count: int,
    sizes: CountArray,
    terms: TermHashes,
    frequencies: CountArray,
) -> int:
    """Fill `sizes`, `terms` and `frequencies`, and return the number of terms.

    `max_occurrence_count` exceeds the occurrences of any window in any field.
    """
    occurrences = np.empty((FIELD_COUNT, max_occurrence_count), np.int64)
    occurrence_counts = np.empty(FIELD_COUNT, np.int64)
    sorted_occurrences = np.empty(max_occurrence_count, np.int64)
    bucket_offsets = np.empty(2 * max_occurrence_count, np.uint32)
    hash_filter = np.empty(_FILTER_SIZE, np.bool_)
    term_count = 0
    for row in range(len(sizes)):
        row_entries = entries.data[entries.start[row] : entries.start[row] + entries.size[row]]
        row_tokens = tokens.data[tokens.start[row] : tokens.start[row] + tokens.size[row]]
        old_count = _filter_recent_words(row_entries, row_tokens, min_times[row], hash_filter)
        _list_occurrences(row_entries, row_tokens, hash_filter, occurrences, occurrence_counts)
        row_start = term_count
        for field in range(FIELD_COUNT):
            count = occurrence_counts[field]
            if old_count:
                count = _keep_recent_terms(occurrences[field], count, old_count, hash_filter)
            _sort_occurrences(occurrences[field], count, bucket_offsets, sorted_occurrences)
            term_count = append_term_counts(sorted_occurrences[:count], terms, frequencies, term_count)
        sizes[row] = term_count - row_start
    return term_count


@kernel_no_alloc
def _filter_recent_words(entries: Array, tokens: Array, min_time: int, hash_filter: Array) -> int:
    """Make `hash_filter` pass the words of the entries from `min_time` on. Returns the number of earlier entries."""
    old_count = 0
    old_token_count = 0
    while old_count < len(entries) and entries[old_count]["time"] < min_time:
        old_token_count += entries[old_count]["tokens"]
        old_count += 1
    for i in range(_FILTER_SIZE):
        hash_filter[i] = old_count == 0
    if old_count:
        for token in tokens[old_token_count:]:
            hash_filter[token >> KIND_BITS & _FILTER_MASK] = True
    return old_count


@kernel_no_alloc
def _list_occurrences(entries: Array, tokens: Array, word_filter: Array, occurrences: Array, counts: Array) -> None:
    """Write each field's occurrences in entry order, and its count. A term's last word must pass `word_filter`.

    To avoid branches, a token is written as a word, an entity and a bigram, and only the counts of those that apply
    advance. An entity is a token of a kind after WORD up to LINK, except for a capitalised word that starts its entry.
    """
    words = occurrences[WORD_FIELD]
    bigrams = occurrences[BIGRAM_FIELD]
    entities = occurrences[ENTITY_FIELD]
    word_count = bigram_count = entity_count = bucket_count = 0
    token_start = 0
    for entry_index in range(len(entries)):
        entry = entries[entry_index]
        if entry["tokens"] and entry["time"] != UNDATED:
            bucket_hash = hash_int64(entry["time"] // TIME_BUCKET_DURATION)
            occurrence = encode_occurrence(0, TIME_BUCKET_FIELD, bucket_hash, entry_index)
            occurrences[TIME_BUCKET_FIELD, bucket_count] = occurrence
            bucket_count += 1
        previous_hash = 0
        for i in range(token_start, token_start + entry["tokens"]):
            token = np.int64(tokens[np.uint64(i)])
            kind = token & KIND_MASK
            word_hash = token >> KIND_BITS
            if word_filter[word_hash & _FILTER_MASK]:
                words[np.uint64(word_count)] = encode_occurrence(0, WORD_FIELD, word_hash, entry_index)
                word_count += kind < PUNCTUATION
                entities[np.uint64(entity_count)] = encode_occurrence(0, ENTITY_FIELD, word_hash, entry_index)
                entity_count += (kind > WORD) & (kind <= LINK) & ((kind != CAPITALISED) | (i > token_start))
                bigram_hash = hash_int64(previous_hash << TERM_HASH_BITS | word_hash)
                bigrams[np.uint64(bigram_count)] = encode_occurrence(0, BIGRAM_FIELD, bigram_hash, entry_index)
                bigram_count += (kind != LINK) & (kind != BOUNDARY)
            previous_hash = word_hash if kind != LINK else previous_hash
        token_start += entry["tokens"]
    counts[WORD_FIELD] = word_count
    counts[BIGRAM_FIELD] = bigram_count
    counts[ENTITY_FIELD] = entity_count
    counts[TIME_BUCKET_FIELD] = bucket_count


@kernel_no_alloc
def _keep_recent_terms(occurrences: Array, count: int, old_count: int, hash_filter: Array) -> int:
    """Remove most occurrences of the terms that only the first `old_count` entries have. Returns the new `count`.

    It keeps either all occurrences of a term or none.
    """
    for i in range(_FILTER_SIZE):
        hash_filter[i] = False
    i = count - 1
    while i >= 0 and occurrences[i] & _ENTRY_MASK >= old_count:
        hash_filter[occurrences[i] >> ENTRY_BITS & _FILTER_MASK] = True
        i -= 1
    kept_count = 0
    for occurrence in occurrences[:count]:
        occurrences[np.uint64(kept_count)] = occurrence
        kept_count += hash_filter[occurrence >> ENTRY_BITS & _FILTER_MASK]
    return kept_count


@kernel_no_alloc
def _sort_occurrences(occurrences: Array, count: int, bucket_offsets: Array, result: Array) -> None:
    """Write the first `count` occurrences, which have one field, to `result` in ascending order.

    Hashes are uniform, so a counting sort by their high bits leaves little to the insertion sort that follows. This is
    several times as fast as a comparison sort.
    """
    bucket_count = 1
    shift = TERM_HASH_BITS + ENTRY_BITS
    while bucket_count < count:
        bucket_count *= 2
        shift -= 1
    mask = bucket_count - 1
    for bucket in range(bucket_count):
        bucket_offsets[bucket] = 0
    for i in range(count):
        bucket_offsets[np.uint64(occurrences[i] >> shift & mask)] += 1
    offset = 0
    for bucket in range(bucket_count):
        size = bucket_offsets[bucket]
        bucket_offsets[bucket] = offset
        offset += size
    for i in range(count):
        occurrence = occurrences[i]
        bucket_index = np.uint64(occurrence >> shift & mask)
        position = bucket_offsets[bucket_index]
        bucket_offsets[bucket_index] = position + 1
        result[position] = occurrence

    for i in range(1, count):
        occurrence = result[np.uint64(i)]
        j = i
        while j > 0 and result[np.uint64(j - 1)] > occurrence:
            result[np.uint64(j)] = result[np.uint64(j - 1)]
            j -= 1
        result[np.uint64(j)] = occurrence
