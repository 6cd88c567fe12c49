"""Dictionary encoding of token rows.

Tokens are most of an account's state, and a few distinct tokens make up most uses. A 16-bit code for each of those
roughly halves the memory.
"""

import numpy as np

from streamer.arrays.jit import kernel, kernel_no_alloc
from streamer.arrays.ragged import Ragged, RaggedBuffer
from streamer.arrays.types import Array, Indices, Tokens

_CODE_COUNT = 1 << 16
_MAX_PROBES = 4
_ESCAPE_CODE = 0


class DictionaryEncodedRows:
    """A mutable ragged array of 32-bit tokens, stored as 16-bit codes.

    A token gets the first free code near its hash. Frequent tokens tend to arrive early, so they all get one. Any
    other token is stored whole in an overflow row, and is represented by the escape code.
    """

    def __init__(self) -> None:
        self._codes = RaggedBuffer(np.uint16)
        self._overflow_tokens = RaggedBuffer(np.uint32)
        # By code, its token, or 0 if the code is free. This is not a `KeyIndex`: the bucket itself is the code,
        # probing is bounded because the table may be full, and codes are freed without rehashing the others.
        self._dictionary = np.zeros(_CODE_COUNT, np.uint32)

    @property
    def size(self) -> Array:
        """The number of tokens in each row."""
        return self._codes.size

    def ensure_row_count(self, row_count: int) -> None:
        """Add empty rows until there are at least `row_count`."""
        self._codes.ensure_row_count(row_count)
        self._overflow_tokens.ensure_row_count(row_count)

    def clear(self, rows: Indices) -> None:
        """Remove all tokens from `rows`."""
        self._codes.size[rows] = 0
        self._overflow_tokens.size[rows] = 0

    def append(self, rows: Indices, tokens: Ragged) -> None:
        """Append a row of `tokens`, which must be contiguous, to each of `rows`."""
        codes, overflow_sizes, overflow_tokens = _encode_tokens(self._dictionary, tokens)
        self._codes.append(rows, Ragged(tokens.start, tokens.size, codes))
        if len(overflow_tokens):
            self._overflow_tokens.append(rows, Ragged.from_sizes(overflow_sizes, overflow_tokens))

    def remove_prefixes(self, rows: Indices, counts: Array) -> None:
        """Remove the first `counts` tokens of the distinct `rows`."""
        prefixes = Ragged(self._codes.start[rows], counts, self._codes.data).take(np.arange(len(rows)))
        self._overflow_tokens.remove_prefixes(rows, prefixes.filter_items(prefixes.data == _ESCAPE_CODE).size)
        self._codes.remove_prefixes(rows, counts)

    def release_memory(self) -> None:
        """See `RaggedBuffer.release_memory`."""
        self._codes.release_memory()
        self._overflow_tokens.release_memory()

    def take(self, rows: Indices) -> Ragged:
        """Return a contiguous copy of the tokens of `rows`."""
        sizes = self.size[rows]
        tokens = Ragged.from_sizes(sizes, np.empty(sizes.sum(), np.uint32))
        _decode_tokens(self._dictionary, self._codes.view, self._overflow_tokens.view, rows, tokens.data)
        return tokens

    def free_unused_codes(self) -> Tokens:
        """Free the codes that no row uses. Returns every stored token, possibly with duplicates."""
        is_used = np.zeros(_CODE_COUNT, bool)
        _mark_used_codes(self._codes.view, is_used)
        self._dictionary[~is_used] = 0
        overflow_tokens = self._overflow_tokens.view.take(np.arange(len(self.size))).data
        return np.concatenate([self._dictionary[self._dictionary > 0], overflow_tokens])


@kernel
def _encode_tokens(dictionary: Array, tokens: Ragged) -> tuple[Array, Array, Array]:
    """Return the codes, the number of overflow tokens in each row, and all overflow tokens in order."""
    codes = np.empty(len(tokens.data), np.uint16)
    overflow_tokens = np.empty(len(tokens.data), np.uint32)
    overflow_sizes = np.zeros(len(tokens.size), np.int64)
    overflow_count = 0
    for row in range(len(overflow_sizes)):
        for i in range(tokens.start[row], tokens.start[row] + tokens.size[row]):
            token = tokens.data[i]
            codes[i] = _ESCAPE_CODE
            for probe in range(_MAX_PROBES if token else 0):  # Token 0 marks a free code, so it cannot have one.
                code = ((token >> 16 ^ token) + probe) % _CODE_COUNT
                if code != _ESCAPE_CODE and (dictionary[code] == token or dictionary[code] == 0):
                    dictionary[code] = token
                    codes[i] = code
                    break
            if codes[i] == _ESCAPE_CODE:
                overflow_tokens[overflow_count] = token
                overflow_sizes[row] += 1
                overflow_count += 1
    return codes, overflow_sizes, overflow_tokens[:overflow_count]


@kernel_no_alloc
def _decode_tokens(dictionary: Array, codes: Ragged, overflow_tokens: Ragged, rows: Array, tokens: Array) -> None:
    """Write the tokens of `rows` to `tokens`, contiguously."""
    token_count = 0
    for row in rows:
        overflow_offset = overflow_tokens.start[row]
        row_codes = codes.data[codes.start[row] : codes.start[row] + codes.size[row]]
        row_tokens = tokens[token_count : token_count + len(row_codes)]
        token_count += len(row_codes)
        for i in range(len(row_codes)):  # It has no branch, so that its memory reads overlap.
            row_tokens[i] = dictionary[row_codes[i]]
        i = 0
        for token in overflow_tokens.data[overflow_offset : overflow_offset + overflow_tokens.size[row]]:
            while row_codes[np.uint64(i)] != _ESCAPE_CODE:
                i += 1
            row_tokens[i] = token
            i += 1


@kernel_no_alloc
def _mark_used_codes(codes: Ragged, is_used: Array) -> None:
    for row in range(len(codes.size)):
        for code in codes.data[codes.start[row] : codes.start[row] + codes.size[row]]:
            is_used[code] = True
