"""The tokenizer. A token has 32 bits: a hash of the case-folded string, and the token's kind in the low three bits."""

import re
import sys
import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np

from streamer.arrays import Array, Ragged, hash_int64, kernel, kernel_no_alloc
from streamer.text.term_dictionary import KIND_BITS, TermStrings, find_first_occurrences
from streamer.text.utf8 import MAX_ASCII, MAX_CHARACTER_BYTES, read_code_point, write_code_point

# The kinds of token.
WORD, CAPITALISED, HASHTAG, MENTION, HOST, LINK, PUNCTUATION, BOUNDARY = range(8)
KIND_MASK = (1 << KIND_BITS) - 1
SEPARATOR = "\x1e"
"""Yields a BOUNDARY token. It separates an entry's own text from the text that the entry reacts to."""
MAX_TOKENS = 255
MAX_TERM_LENGTH = 48

# The character classes. An _UNSPACED character belongs to a script that has no spaces between words.
# The first three continue a word, and the last two are symbols.
_LOWER, _UPPER, _IGNORED, _SPACE, _UNSPACED, _SYMBOL, _SLASH = range(1, 8)
_UNSPACED_SCRIPTS = re.compile("CJK|HIRAGANA|KATAKANA|THAI|LAO|KHMER|MYANMAR|TIBETAN")
_ASCII_QUOTES = {"’": "'", "‘": "'", "“": '"', "”": '"'}

# A character descriptor is the folded code point shifted left by _CLASS_BITS, plus the class. A folded code point of 0
# drops the character.
_CLASS_BITS = 3
_CLASS_MASK = (1 << _CLASS_BITS) - 1
_UNCLASSIFIED = 0

_MAX_URL_PREFIX_LENGTH = 8
_URL_PREFIXES = np.array(
    [list(map(ord, prefix.ljust(_MAX_URL_PREFIX_LENGTH, "\0"))) for prefix in ("https://", "http://", "www.")],
    np.int64,
)
_URL_STARTS = tuple(sorted({int(first << 32 | second) for first, second in _URL_PREFIXES[:, :2]}))
"""The first two code points of each prefix, as one integer."""

_SEPARATOR_CODE_POINT = ord(SEPARATOR)
_HASH_SIGN = ord("#")
_AT_SIGN = ord("@")
_MIN_LEADING_BYTE = 0xC0
"""The first byte of a character outside ASCII is at least this, and no other byte is."""

_FNV_PRIME = 1099511628211
# The columns of the `spans` array.
_SPAN_START, _SPAN_END = range(2)


def tokenize_texts(texts: Sequence[str]) -> tuple[Ragged, TermStrings]:
    """Return the first MAX_TOKENS tokens of each text, and the strings of their terms.

    Case and accents are folded. In a script without spaces each character is a word, so that phrases match on the
    characters that they share. A URL yields a HOST token and then a LINK token.
    """
    return tokenize_utf8(Ragged.from_bytes([text.encode() for text in texts]))


def tokenize_utf8(texts: Ragged) -> tuple[Ragged, TermStrings]:
    """Like `tokenize_texts`, for contiguous rows of valid UTF-8."""
    table = _get_descriptor_table()
    offset = 0
    while (offset := _find_unclassified(texts.data, offset, table)) < len(texts.data):
        character = texts.data[offset : offset + MAX_CHARACTER_BYTES].tobytes().decode(errors="ignore")[0]
        table[ord(character)] = _describe_character(character)
    capacity = int(np.minimum(texts.size, MAX_TOKENS).sum())
    sizes = np.zeros(len(texts.size), np.int64)
    tokens = np.empty(capacity, np.uint32)
    spans = np.empty((capacity, 2), np.uint32)
    token_count = _scan_texts(texts, table, sizes, tokens, spans)
    tokens = tokens[:token_count]
    first_indices = find_first_occurrences(tokens)
    strings = Ragged.from_sizes(*_fold_tokens(texts.data, table, spans, first_indices))
    return Ragged.from_sizes(sizes, tokens), TermStrings(tokens[first_indices] >> KIND_BITS, strings)


@cache
def _get_descriptor_table() -> Array:
    """Return the descriptor of each code point. Those outside ASCII are _UNCLASSIFIED until they are first seen."""
    table = np.zeros(sys.maxunicode + 1, np.uint32)
    table[: MAX_ASCII + 1] = [_describe_character(chr(code_point)) for code_point in range(MAX_ASCII + 1)]
    return table


def _describe_character(character: str) -> int:
    character_class, folded = _classify_character(character)
    return folded << _CLASS_BITS | character_class


def _classify_character(character: str) -> tuple[int, int]:
    """Return the class of `character` and its folded code point."""
    category = unicodedata.category(character)
    base, *marks = list(unicodedata.normalize("NFKD", character))
    if not all(map(_is_combining_accent, marks)):
        base = character
    folded = ord(_ASCII_QUOTES.get(base, base).casefold()[0])
    if character == SEPARATOR:
        return _SYMBOL, folded
    is_variation_selector = "\ufe00" <= character <= "\ufe0f"
    if _is_combining_accent(character) or is_variation_selector or category == "Cf":
        return _IGNORED, 0
    if category[0] in "LNM" or character == "_":
        if _UNSPACED_SCRIPTS.match(unicodedata.name(character, "")):
            return _UNSPACED, folded
        return (_UPPER if base.isupper() else _LOWER), folded
    if category[0] in "ZC":
        return _SPACE, 0
    return (_SLASH if character == "/" else _SYMBOL), folded


def _is_combining_accent(character: str) -> bool:
    return "\u0300" <= character <= "\u036f"


@kernel_no_alloc
def _find_unclassified(data: Array, start: int, table: Array) -> int:
    """Return the offset of the first unclassified character from `start`, or the length of `data`."""
    for offset in range(start, len(data)):
        if data[np.uint64(offset)] >= _MIN_LEADING_BYTE and table[read_code_point(data, offset)[0]] == _UNCLASSIFIED:
            return offset
    return len(data)


@kernel_no_alloc
def _read_character(data: Array, offset: int, end: int, table: Array) -> tuple[int, int, int]:
    """Return the class and the folded code point of the character at `offset`, and the offset of the next one.

    At `end` it returns a space.
    """
    if offset >= end:
        return _SPACE, 0, offset
    code_point, next_offset = read_code_point(data, offset)
    descriptor = np.int64(table[np.uint64(code_point)])
    return descriptor & _CLASS_MASK, descriptor >> _CLASS_BITS, next_offset


@kernel_no_alloc
def _update_hash(state: int, folded: int) -> int:
    return state * _FNV_PRIME + folded if folded else state


@kernel_no_alloc
def _skip_url_prefixes(data: Array, offset: int, end: int, table: Array) -> int:
    """Return the offset that follows any scheme and "www." at `offset`."""
    for prefix in range(len(_URL_PREFIXES)):
        prefix_end = offset
        is_match = True
        for index in range(_MAX_URL_PREFIX_LENGTH):
            if is_match and _URL_PREFIXES[prefix, index]:
                _, folded, prefix_end = _read_character(data, prefix_end, end, table)
                is_match = folded == _URL_PREFIXES[prefix, index]
        if is_match:
            offset = prefix_end
    return offset


@kernel_no_alloc
def _write_token(tokens: Array, spans: Array, index: int, state: int, kind: int, start: int, end: int) -> None:
    tokens[index] = (hash_int64(state) & 0xFFFFFFFF & ~KIND_MASK) | kind
    spans[index, _SPAN_START] = start
    spans[index, _SPAN_END] = end


@kernel_no_alloc
def _scan_texts(texts: Ragged, table: Array, sizes: Array, tokens: Array, spans: Array) -> int:
    """Write the `tokens` of all `texts`, their `spans`, and each text's token count. Returns the total count."""
    data = texts.data
    token_count = 0
    for row in range(len(sizes)):
        offset = texts.start[row]
        end = texts.start[row] + texts.size[row]
        first_token = token_count
        while offset < end and token_count - first_token < MAX_TOKENS:
            start = offset
            first_class, first_folded, offset = _read_character(data, offset, end, table)
            if _IGNORED <= first_class <= _SPACE:
                continue

            # These three describe the character at `offset`, which is not yet part of the token.
            next_class, next_folded, next_end = _read_character(data, offset, end, table)
            state = first_folded
            is_word = first_class <= _UPPER
            kind = CAPITALISED if first_class == _UPPER else WORD
            if first_class >= _SYMBOL:
                kind = BOUNDARY if first_folded == _SEPARATOR_CODE_POINT else PUNCTUATION
                if first_folded in (_HASH_SIGN, _AT_SIGN) and next_class <= _UPPER:
                    kind = HASHTAG if first_folded == _HASH_SIGN else MENTION
                    start = offset
                    state = 0
                    is_word = True
            elif first_folded << 32 | next_folded in _URL_STARTS:
                host_start = _skip_url_prefixes(data, start, end, table)
                if start < host_start < end and token_count - first_token + 1 < MAX_TOKENS:
                    start = host_start
                    offset = host_start
                    state = 0
                    kind = HOST
                    is_word = False
                    while kind == HOST or next_class != _SPACE:
                        next_class, next_folded, next_end = _read_character(data, offset, end, table)
                        if kind == HOST and next_class in (_SPACE, _SLASH):
                            _write_token(tokens, spans, token_count, state, kind, start, offset)
                            token_count += 1
                            kind = LINK
                        if next_class != _SPACE:
                            state = _update_hash(state, next_folded)
                            offset = next_end

            while is_word and next_class <= _IGNORED:
                state = _update_hash(state, next_folded)
                offset = next_end
                next_class, next_folded, next_end = _read_character(data, offset, end, table)
            _write_token(tokens, spans, token_count, state, kind, start, offset)
            token_count += 1
            if next_class == _SPACE:
                offset = next_end
        sizes[row] = token_count - first_token
    return token_count


@kernel
def _fold_tokens(data: Array, table: Array, spans: Array, token_indices: Array) -> tuple[Array, Array]:
    """Return the sizes and the concatenated UTF-8 of the folded first MAX_TERM_LENGTH characters of these tokens."""
    max_character_count = 0
    for index in token_indices:
        max_character_count += min(np.int64(spans[index, _SPAN_END] - spans[index, _SPAN_START]), MAX_TERM_LENGTH)
    output = np.empty(MAX_CHARACTER_BYTES * max_character_count, np.uint8)
    sizes = np.empty(len(token_indices), np.int64)
    length = 0
    for row, index in enumerate(token_indices):
        previous_length = length
        offset = np.int64(spans[index, _SPAN_START])
        end = np.int64(spans[index, _SPAN_END])
        character_count = 0
        while offset < end and character_count < MAX_TERM_LENGTH:
            _, folded, offset = _read_character(data, offset, end, table)
            character_count += 1
            if folded:
                length = write_code_point(output, length, folded)
        sizes[row] = length - previous_length
    return sizes, output[:length]
