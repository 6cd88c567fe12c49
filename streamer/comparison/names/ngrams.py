"""Name normalisation, character n-grams, and the surprisal of each character under an n-gram model of all names."""

import re
import unicodedata

import numpy as np
from anyascii import anyascii

from streamer.arrays import Array, Ragged, hash_int64, kernel
from streamer.arrays.types import Mask, TermHashes
from streamer.comparison.index.document_frequencies import (
    DOCUMENT_FREQUENCY_BY_CODE,
    MAX_ACCOUNTS_PER_OWNER,
    DocumentFrequencies,
)
from streamer.comparison.index.term_counts import TermCounts, encode_occurrence, encode_term
from streamer.comparison.names.world_frequencies import has_generic_stem

MAX_NAME_LENGTH = 62
"""The alignment of two names uses one bit of an int64 for each character."""
NAMES_PER_ACCOUNT = 2
"""The handle, and then the display name."""
MAX_NGRAM_LENGTH = 4
"""An n-gram is a term of field n - 1."""
FULL_NAME_FIELD = MAX_NGRAM_LENGTH
_STEM_FIELD = FULL_NAME_FIELD + 1
"""The stem of a name that has digits is its letters."""
_MIN_SERIAL_STEM_FREQUENCY = 20
_MAX_SERIAL_NUMBER_LENGTH = 8
"""A longer name that consists of digits may be a phone number."""
_FIRST_LETTER = ord("a")
CHARACTER_DTYPE = np.dtype([("letter", "u1"), ("opens", "?"), ("bits", "u1")])
"""One character of a name. Workers exchange these field names.

`letter` is its ASCII code, `opens` marks the start of a word, and `bits` is its surprisal given the preceding
characters, in units of 1 / SURPRISAL_UNITS_PER_BIT.
"""
SURPRISAL_UNITS_PER_BIT = 8
_MAX_SURPRISAL = 127.0
_BACKOFF_WEIGHT = 6
"""The pseudo-count with which the estimate from a shorter n-gram is interpolated into that from a longer one."""
_FNV_PRIME = 1099511628211

_HANDLE_AFFIXES = re.compile(
    r"^.*/@?|^@|@.*|(?<=.)(?:\.[\w-]+)?\.(?:com|org|net|social|app|dev|io|me|xyz|blog|gy|example)$", re.I
)
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")


def normalize_name(name: str, is_handle: bool = False) -> str:
    """Return `name` as lower-case ASCII words without symbols. A handle also loses its URL prefix and its host."""
    if is_handle:
        name = extract_username(name)
    if not name.isascii():
        name = anyascii(_NON_ALPHANUMERIC.sub(" ", _normalize_unicode(name)))
    words = _WORD.findall(name.replace("'", ""))
    return " ".join(words).lower()[:MAX_NAME_LENGTH].rstrip()


def extract_username(handle: str) -> str:
    """Return `handle` without its URL prefix and its host."""
    handle = handle.strip()
    if "/" not in handle:  # The frequent forms need no regular expression, which is much slower.
        username, separator, _ = handle.removeprefix("@").partition("@")
        if separator or "." not in username:
            return username
        if username.endswith(".bsky.social"):
            return username.removesuffix(".bsky.social")
    return _HANDLE_AFFIXES.sub("", handle.rstrip("/"))


def _normalize_unicode(name: str) -> str:
    """Apply NFKC, and transliterate combining marks, such as Devanagari vowel signs, so that they split no word."""
    return "".join(
        anyascii(character) if unicodedata.category(character) in ("Mn", "Mc") else character
        for character in unicodedata.normalize("NFKC", name)
    )


class NameEncoder:
    """The n-grams and characters of a batch of normalised names, of which each account has NAMES_PER_ACCOUNT."""

    def __init__(self, names: list[str]) -> None:
        names_with_spaces = Ragged.from_bytes([name.encode() for name in names])
        is_character = names_with_spaces.data != ord(" ")
        is_word_start = np.concatenate([[True], ~is_character])
        is_word_start[names_with_spaces.start] = True
        self.names = names_with_spaces.filter_items(is_character)
        self._is_word_start = is_word_start[:-1][is_character]
        self._ngram_terms, self._full_name_terms, self._stem_terms, self._occurrences = _extract_ngrams(self.names)

    def count_terms(self) -> TermCounts:
        """Return each account's n-grams, full names and stems."""
        return TermCounts.from_occurrences(self._occurrences, len(self.names.size) // NAMES_PER_ACCOUNT)

    def encode_characters(self, document_frequencies: DocumentFrequencies) -> Ragged:
        """Return a row of CHARACTER_DTYPE for each account: its handle, a zero separator, and its display name."""
        frequencies = DOCUMENT_FREQUENCY_BY_CODE[document_frequencies.get_codes(self._ngram_terms.ravel())]
        # The owner's accounts are left out, so that a name is not less rare because all of them use it.
        frequencies = np.maximum(frequencies - MAX_ACCOUNTS_PER_OWNER, 0).reshape(self._ngram_terms.shape)
        characters = np.zeros(len(self._is_word_start), CHARACTER_DTYPE)
        characters["letter"] = self.names.data
        characters["opens"] = self._is_word_start
        characters["bits"] = _compute_surprisals(self.names, frequencies, document_frequencies.document_count)

        sizes = self.names.size.reshape(-1, NAMES_PER_ACCOUNT).sum(axis=1) + 1
        display_name_starts = self.names.start[1::NAMES_PER_ACCOUNT]
        return Ragged.from_sizes(sizes, np.insert(characters, display_name_starts, np.zeros(1, CHARACTER_DTYPE)))

    def compute_log_name_frequencies(self, document_frequencies: DocumentFrequencies) -> Array:
        """Return, for each name, the logarithm of the number of owners with exactly that name, at least 0."""
        frequencies = DOCUMENT_FREQUENCY_BY_CODE[document_frequencies.get_codes(self._full_name_terms)]
        return np.log(np.maximum(frequencies / MAX_ACCOUNTS_PER_OWNER, 1)).astype(np.float32)

    def detect_serial_names(self, document_frequencies: DocumentFrequencies) -> Mask:
        """Return whether each name is a number with a stem that is generic or frequent, as in `user10234`."""
        frequencies = DOCUMENT_FREQUENCY_BY_CODE[document_frequencies.get_codes(self._stem_terms)]
        has_common_stem = has_generic_stem(self.names) | (frequencies >= _MIN_SERIAL_STEM_FREQUENCY)
        is_number = self._stem_terms == encode_term(_STEM_FIELD, hash_int64(0))
        is_short = self.names.size <= _MAX_SERIAL_NUMBER_LENGTH
        return (self._stem_terms != 0) & np.where(is_number, is_short, has_common_stem)


@kernel
def _extract_ngrams(names: Ragged) -> tuple[TermHashes, TermHashes, TermHashes, Array]:
    """Return the n-gram terms by last character and field, the full names' terms, the stems' terms and all occurrences.

    The stem term of a name with no digit is 0.
    """
    ngram_terms = np.empty((len(names.data), MAX_NGRAM_LENGTH), np.uint32)
    full_name_terms = np.empty(len(names.size), np.uint32)
    stem_terms = np.zeros(len(names.size), np.uint32)
    occurrences = np.empty(ngram_terms.size + 2 * len(full_name_terms) + 1, np.int64)
    count = 0
    for row in range(len(full_name_terms)):
        account_row = row // NAMES_PER_ACCOUNT
        recent_bytes = 0
        rolling_hash = 0
        stem_hash = 0
        has_digit = False
        for i in range(names.start[row], names.start[row] + names.size[row]):
            recent_bytes = recent_bytes << 8 | names.data[i]
            rolling_hash = rolling_hash * _FNV_PRIME + names.data[i]
            if names.data[i] < _FIRST_LETTER:
                has_digit = True
            else:
                stem_hash = stem_hash * _FNV_PRIME + names.data[i]
            for field in range(MAX_NGRAM_LENGTH):
                ngram_mask = (256 << 8 * field) - 1
                ngram_hash = hash_int64(recent_bytes & ngram_mask)
                ngram_terms[i, field] = encode_term(field, ngram_hash)
                occurrences[count] = encode_occurrence(account_row, field, ngram_hash, 0)
                count += 1
        name_hash = hash_int64(rolling_hash)
        full_name_terms[row] = encode_term(FULL_NAME_FIELD, name_hash)
        occurrences[count] = encode_occurrence(account_row, FULL_NAME_FIELD, name_hash, 0)
        count += names.size[row] > 0
        if has_digit:
            stem_terms[row] = encode_term(_STEM_FIELD, hash_int64(stem_hash))
            occurrences[count] = encode_occurrence(account_row, _STEM_FIELD, hash_int64(stem_hash), 0)
            count += 1
    return ngram_terms, full_name_terms, stem_terms, occurrences[:count]


@kernel
def _compute_surprisals(names: Ragged, frequencies: Array, document_count: float) -> Array:
    """Return each character's surprisal under an interpolated n-gram model.

    `frequencies` holds the document frequency of each n-gram, by last character and field.
    """
    surprisals = np.empty(len(names.data), np.uint8)
    for row in range(len(names.size)):
        for i in range(names.start[row], names.start[row] + names.size[row]):
            probability = (frequencies[i, 0] + 2) / (9 * document_count + 40)  # The smoothed unigram estimate.
            for field in range(1, MAX_NGRAM_LENGTH):
                context_frequency = frequencies[i - 1, field - 1] if i > names.start[row] else document_count
                denominator = max(context_frequency, frequencies[i, field]) + _BACKOFF_WEIGHT
                probability = (frequencies[i, field] + _BACKOFF_WEIGHT * probability) / denominator
            surprisals[i] = min(-SURPRISAL_UNITS_PER_BIT * np.log2(probability), _MAX_SURPRISAL)
    return surprisals
