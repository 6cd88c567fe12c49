"""The terms of an account's names that a translation table relates: words, word bigrams and character trigrams."""

import numpy as np

from streamer.arrays import Array, Ragged, hash_int64, kernel
from streamer.comparison.index.term_counts import TermCounts, encode_occurrence
from streamer.comparison.names.comparator import read_normalized_names
from streamer.comparison.names.ngrams import NAMES_PER_ACCOUNT
from streamer.state.attributes import ProfileAttributes

TERM_MASK = (1 << 25) - 1
"""A term, a flag and a weight code fit in the 32-bit element of a sparse vector."""
_SPACE = ord(" ")
_FIRST_LETTER = ord("a")
_TRIGRAM_MASK = (1 << 24) - 1
_MAX_TERMS_PER_CHARACTER = 2


def extract_translation_terms(profiles: list[ProfileAttributes]) -> Ragged:
    """Return the distinct terms of each profile's normalised handle and display name, in ascending order.

    Normalisation transliterates, so a Chinese character is a word, and its simplified and traditional forms are equal.
    """
    names = [f"{name} ".encode() for profile in profiles for name in read_normalized_names(profile)]
    return TermCounts.from_occurrences(_extract_occurrences(Ragged.from_bytes(names)), len(profiles)).terms


@kernel
def _extract_occurrences(names: Ragged) -> Array:
    """Return the term occurrences of `names`, in which a space follows every word.

    A trigram includes the spaces around its word. A number has no trigrams.
    """
    occurrences = np.empty(_MAX_TERMS_PER_CHARACTER * len(names.data), np.int64)
    count = 0
    for row in range(len(names.size)):
        account_row = row // NAMES_PER_ACCOUNT
        trigram = _SPACE
        word_hash = 0
        previous_word_hash = 0
        for i in range(names.start[row], names.start[row] + names.size[row]):
            middle_character = trigram & 0xFF
            trigram = (trigram << 8 | names.data[i]) & _TRIGRAM_MASK
            if middle_character >= _FIRST_LETTER:
                occurrences[count] = encode_occurrence(account_row, 0, hash_int64(trigram) & TERM_MASK, 0)
                count += 1
            if names.data[i] != _SPACE:
                word_hash = hash_int64(word_hash + names.data[i])
            elif word_hash:
                occurrences[count] = encode_occurrence(account_row, 0, word_hash & TERM_MASK, 0)
                count += 1
                if previous_word_hash:
                    bigram_hash = hash_int64(previous_word_hash ^ word_hash >> 1)
                    occurrences[count] = encode_occurrence(account_row, 0, bigram_hash & TERM_MASK, 0)
                    count += 1
                previous_word_hash = word_hash
                word_hash = 0
    return occurrences[:count]
