"""Hashed counts of the n-grams in which writing style shows: of characters, of tokens and of an entry's shape."""

import numpy as np

from streamer.arrays import Array, kernel_no_alloc
from streamer.arrays.types import AccountIndices, CountArray, Indices
from streamer.comparison.text_ngrams.window_text import WindowText, read_window_text
from streamer.state.shard import Shard
from streamer.text.term_dictionary import KIND_BITS
from streamer.text.tokenizer import BOUNDARY, CAPITALISED, HOST, KIND_MASK, LINK, PUNCTUATION, WORD
from streamer.text.utf8 import read_code_point

BLOCK_COUNT = 3
CHARACTER_BLOCK, TOKEN_BLOCK, SHAPE_BLOCK = range(BLOCK_COUNT)
"""Each kind of n-gram is hashed to its own range of columns, a *block*."""
HALF_COUNT = 2
"""An account's entries are counted in two halves: those with an even index, and those with an odd one."""

# A history holds the latest four symbols of a sequence, the newest in the low bits.
_SYMBOL_BITS = 15
_SYMBOL_MASK = (1 << _SYMBOL_BITS) - 1
_HISTORY_MASK = (1 << 4 * _SYMBOL_BITS) - 1
_MIN_ORDERS = (2, 1, 1)
_MAX_ORDERS = (4, 2, 4)
"""By block, the lengths of the shortest and of the longest n-gram."""
_EDGE_SYMBOL = 1
"""It precedes and follows each entry."""
_SPACE_SYMBOL = ord(" ")
_CASE_FLAG = 1 << _SYMBOL_BITS - 1
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

# The symbols of a shape, besides the terms of punctuation. Any other token is _FIRST_KIND_SYMBOL plus its kind.
_NUMBER_SYMBOL = 2
_FIRST_KIND_SYMBOL = 3
_LENGTH_SYMBOL = 16
_LENGTH_BUCKETS_PER_DOUBLING = 1.5

type _Counter = tuple[CountArray, Array, int, Indices]
"""The counts by column, the latest entry by column, the current entry and the block bounds."""


def count_style_ngrams(
    shard: Shard, account_indices: AccountIndices, block_bounds: Indices
) -> tuple[CountArray, CountArray]:
    """Return the number of entries that have each column's n-grams, and the number of tokens that were read.

    The first array is indexed by account, half and column, and the second by account and half. Block `i` has the
    columns from `block_bounds[i]` up to `block_bounds[i + 1]`. Text that an entry quotes is skipped.
    """
    counts = np.zeros((len(account_indices), HALF_COUNT, block_bounds[-1]), np.uint16)
    token_counts = np.zeros((len(account_indices), HALF_COUNT), np.int64)
    last_entries = np.full(block_bounds[-1], -1, np.int32)
    _count_entries(read_window_text(shard, account_indices), block_bounds, last_entries, counts, token_counts)
    return counts, token_counts


@kernel_no_alloc
def _count_entries(
    text: WindowText, block_bounds: Indices, last_entries: Array, counts: CountArray, token_counts: CountArray
) -> None:
    """Fill `counts` and `token_counts`. `last_entries` has, by column, the latest entry that was counted in it."""
    entries = text.entries
    start = 0
    for row in range(len(entries.size)):
        for position in range(entries.size[row]):
            entry = entries.start[row] + position
            entry_end = start + entries.data[entry]["tokens"]
            end = start
            while end < entry_end and text.tokens[end] & KIND_MASK != BOUNDARY:
                end += 1
            if end > start:
                half = position % HALF_COUNT
                token_counts[row, half] += end - start
                counter = (counts[row, half], last_entries, entry, block_bounds)
                _count_characters(text, start, end, counter)
                _count_tokens(text, start, end, counter)
                _count_shape(text, start, end, counter)
            start = entry_end


@kernel_no_alloc
def _count_ngram(counter: _Counter, block: int, ngram: int) -> None:
    """Increment the column of `ngram` in `block`, unless the current entry has done so."""
    counts, last_entries, entry, block_bounds = counter
    ngram_hash = np.uint64(ngram) * _HASH_MULTIPLIER >> np.uint64(32)
    block_size = np.uint64(block_bounds[block + 1] - block_bounds[block])
    column = np.uint64(block_bounds[block]) + (ngram_hash * block_size >> np.uint64(32))
    counts[column] += last_entries[column] != entry
    last_entries[column] = entry


@kernel_no_alloc
def _append_symbol(counter: _Counter, block: int, history: int, symbol: int) -> int:
    """Count the n-grams that end with `symbol`, and return the new history."""
    history = (history << _SYMBOL_BITS | symbol & _SYMBOL_MASK) & _HISTORY_MASK
    for order in range(_MIN_ORDERS[block], _MAX_ORDERS[block] + 1):
        _count_ngram(counter, block, history & (1 << order * _SYMBOL_BITS) - 1)
    return history


@kernel_no_alloc
def _count_characters(text: WindowText, start: int, end: int, counter: _Counter) -> None:
    """Count the n-grams of the tokens' characters, with a space between tokens. A link contributes only its host."""
    strings = text.strings
    history = _EDGE_SYMBOL
    for i in range(start, end):
        kind = text.tokens[i] & KIND_MASK
        if kind == LINK:
            continue
        if i > start:
            history = _append_symbol(counter, CHARACTER_BLOCK, history, _SPACE_SYMBOL)
        offset = strings.start[i]
        case_flag = _CASE_FLAG if kind == CAPITALISED else 0
        while offset < strings.start[i] + strings.size[i]:
            code_point, offset = read_code_point(strings.data, offset)
            history = _append_symbol(counter, CHARACTER_BLOCK, history, code_point ^ case_flag)
            case_flag = 0
    _append_symbol(counter, CHARACTER_BLOCK, history, _EDGE_SYMBOL)


@kernel_no_alloc
def _count_tokens(text: WindowText, start: int, end: int, counter: _Counter) -> None:
    """Count the n-grams of tokens, which include punctuation and initial capitals."""
    history = _EDGE_SYMBOL
    for i in range(start, end):
        token = np.int64(text.tokens[i])
        if token & KIND_MASK != LINK:
            history = _append_symbol(counter, TOKEN_BLOCK, history, token ^ token >> _SYMBOL_BITS)
    _append_symbol(counter, TOKEN_BLOCK, history, _EDGE_SYMBOL)


@kernel_no_alloc
def _count_shape(text: WindowText, start: int, end: int, counter: _Counter) -> None:
    """Count the entry's length, and the n-grams of its shape.

    The shape has each punctuation mark, a symbol for each number, hashtag, mention and link, and one for each run of
    words, which has the case of the first word.
    """
    history = _EDGE_SYMBOL
    follows_word = False
    for i in range(start, end):
        token = np.int64(text.tokens[i])
        kind = token & KIND_MASK
        is_word = kind <= CAPITALISED and not text.is_number[i]
        symbol = _FIRST_KIND_SYMBOL + kind
        if kind == PUNCTUATION:
            symbol = token >> KIND_BITS
        elif kind == WORD and text.is_number[i]:
            symbol = _NUMBER_SYMBOL
        if kind != HOST and not (is_word and follows_word):
            history = _append_symbol(counter, SHAPE_BLOCK, history, symbol)
        follows_word = is_word
    _append_symbol(counter, SHAPE_BLOCK, history, _EDGE_SYMBOL)
    length_bucket = int(np.log2(end - start) * _LENGTH_BUCKETS_PER_DOUBLING)
    _count_ngram(counter, SHAPE_BLOCK, _LENGTH_SYMBOL + length_bucket)
