"""Rebuild the shipped bitmaps of the words that are frequent in some language.

Usage: python scripts/build_common_words.py

It needs two packages that the product does not: pip install wordfreq stopwordsiso
"""

from collections.abc import Iterable

import numpy as np
import stopwordsiso
import wordfreq

from streamer.arrays import Array
from streamer.arrays.types import TermHashes
from streamer.comparison.index.term_counts import TERM_HASH_BITS
from streamer.text.common_words import BITMAP_HASH_BITS, COMMON_WORDS_PATH
from streamer.text.term_dictionary import KIND_BITS
from streamer.text.tokenizer import tokenize_texts

MIN_FUNCTION_WORD_FREQUENCY = 5e-4
MIN_COMMON_WORD_FREQUENCY = 1e-5
MIN_COMMON_CHARACTER_FREQUENCY = 1e-4
"""For UNSPACED_LANGUAGES, in which each character is a token and nearly all reach MIN_COMMON_WORD_FREQUENCY."""
UNSPACED_LANGUAGES = ("ja", "zh")
MAX_COMMON_NUMBER = 2100


def compute_term_frequencies(language: str) -> tuple[TermHashes, Array]:
    """Return the terms of one of wordfreq's languages, and their frequencies."""
    frequency_by_word = wordfreq.get_frequency_dict(language, "small")
    tokens, _ = tokenize_texts(list(frequency_by_word))
    terms, term_indices = np.unique(tokens.data >> KIND_BITS, return_inverse=True)
    return terms, np.bincount(term_indices, np.repeat(list(frequency_by_word.values()), tokens.size))


def hash_words(words: Iterable[str]) -> TermHashes:
    """Return the terms of `words`."""
    tokens, _ = tokenize_texts(list(words))
    return tokens.data >> KIND_BITS


def build_bitmap(term_arrays: list[TermHashes]) -> Array:
    """Return the bitmap that holds the terms of all arrays."""
    bits = np.zeros(1 << BITMAP_HASH_BITS, bool)
    bits[np.concatenate(term_arrays) >> (TERM_HASH_BITS - BITMAP_HASH_BITS)] = True
    return np.packbits(bits, bitorder="little")


def main() -> None:
    """Write the bitmaps. In a language that wordfreq lacks, the stop words are the function words."""
    languages = wordfreq.available_languages("small")
    function_terms = [hash_words(stopwordsiso.stopwords(set(stopwordsiso.langs()) - set(languages)))]
    common_terms = [
        hash_words(stopwordsiso.stopwords(stopwordsiso.langs())),
        hash_words(map(str, range(MAX_COMMON_NUMBER + 1))),
    ]
    for language in languages:
        terms, frequencies = compute_term_frequencies(language)
        min_frequency = MIN_COMMON_CHARACTER_FREQUENCY if language in UNSPACED_LANGUAGES else MIN_COMMON_WORD_FREQUENCY
        function_terms.append(terms[frequencies >= MIN_FUNCTION_WORD_FREQUENCY])
        common_terms.append(terms[frequencies >= min_frequency])
    np.savez_compressed(
        COMMON_WORDS_PATH, function_words=build_bitmap(function_terms), common_words=build_bitmap(common_terms)
    )


if __name__ == "__main__":
    main()
