"""The character n-grams of the entities in entries.

They match across the spellings of one entity, such as "Ocean Grove", "#OceanGrove" and "@OceanGroveFire".
"""

import numpy as np

from streamer.arrays import Array, hash_int64, kernel, kernel_no_alloc
from streamer.arrays.types import AccountIndices
from streamer.comparison.index.term_counts import TermCounts, encode_occurrence
from streamer.comparison.text_ngrams.window_text import WindowText, read_window_text
from streamer.state.shard import Shard
from streamer.text.term_dictionary import KIND_BITS
from streamer.text.tokenizer import CAPITALISED, HASHTAG, HOST, KIND_MASK, LINK, PUNCTUATION, WORD
from streamer.text.utf8 import read_code_point

NGRAM_LENGTH = 5
"""The start and the end of an entity each count as a character."""
_SYMBOL_BITS = 12
_SYMBOL_MASK = (1 << _SYMBOL_BITS) - 1
_HISTORY_MASK = (1 << NGRAM_LENGTH * _SYMBOL_BITS) - 1
_EDGE_SYMBOL = 1
_SENTENCE_END_BYTES = tuple(b".!?")
_HYPHEN = ord("-")


def count_entity_ngrams(shard: Shard, account_indices: AccountIndices) -> TermCounts:
    """Return the n-grams of each account's entities. A link, or an entity too short for an n-gram, is one term.

    An entity is a hashtag, a mention, a host, or a name: a capitalised word that does not start a sentence, with the
    capitalised words and numbers that follow it. Spaces and hyphens between those are dropped.
    """
    text = read_window_text(shard, account_indices)
    may_be_entity = (text.tokens & KIND_MASK != WORD) | text.is_number
    occurrences = np.empty((text.strings.size[may_be_entity] + 1).sum(), np.int64)
    occurrence_count = _list_occurrences(text, occurrences)
    return TermCounts.from_occurrences(occurrences[:occurrence_count], len(account_indices))


@kernel
def _list_occurrences(text: WindowText, occurrences: Array) -> int:
    """Write the occurrences of all accounts' n-grams, and return their number."""
    entries = text.entries
    count = 0
    entry_start = 0
    for row in range(len(entries.size)):
        for entry_index in range(entries.size[row]):
            entry_end = entry_start + entries.data[entries.start[row] + entry_index]["tokens"]
            first_new_index = count
            start = entry_start
            while start < entry_end:
                end = _find_entity_end(text, start, entry_start, entry_end)
                if end > start:
                    count = _append_ngrams(text, start, end, occurrences, count)
                elif text.tokens[start] & KIND_MASK == LINK:
                    occurrences[count] = text.tokens[start] >> KIND_BITS
                    count += 1
                start = max(end, start + 1)
            for i in range(first_new_index, count):
                occurrences[i] = encode_occurrence(row, 0, hash_int64(occurrences[i]), entry_index)
            entry_start = entry_end
    return count


@kernel_no_alloc
def _find_entity_end(text: WindowText, start: int, entry_start: int, entry_end: int) -> int:
    """Return the index after the last token of the entity that begins at `start`, or `start` if none does."""
    kind = text.tokens[start] & KIND_MASK
    if HASHTAG <= kind <= HOST:
        return start + 1
    if kind != CAPITALISED or start == entry_start or text.first_bytes[start - 1] in _SENTENCE_END_BYTES:
        return start
    end = start + 1
    while end < entry_end:
        next_index = end + (text.first_bytes[end] == _HYPHEN and end + 1 < entry_end)
        next_kind = text.tokens[next_index] & KIND_MASK
        if next_kind != CAPITALISED and not (next_kind == WORD and text.is_number[next_index]):
            break
        end = next_index + 1
    return end


@kernel_no_alloc
def _append_ngrams(text: WindowText, start: int, end: int, ngrams: Array, count: int) -> int:
    """Append the n-grams of the entity with the tokens from `start` up to `end`. Returns the new `count`."""
    strings = text.strings
    history = _EDGE_SYMBOL
    length = 1
    for i in range(start, end):
        offset = strings.start[i]
        while text.tokens[i] & KIND_MASK != PUNCTUATION and offset < strings.start[i] + strings.size[i]:
            code_point, offset = read_code_point(strings.data, offset)
            history = (history << _SYMBOL_BITS | code_point & _SYMBOL_MASK) & _HISTORY_MASK
            length += 1
            ngrams[count] = history
            count += length >= NGRAM_LENGTH
    ngrams[count] = (history << _SYMBOL_BITS | _EDGE_SYMBOL) & _HISTORY_MASK
    return count + 1
