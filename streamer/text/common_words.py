"""The words that are frequent in some language, however rare that language is in the data."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamer.arrays import Array

COMMON_WORDS_PATH = Path(__file__).with_name("common_words.npz")
"""`scripts/build_common_words.py` builds it. See CREDITS.md for its sources."""
BITMAP_HASH_BITS = 23
"""A bitmap is indexed by this many high bits of a word's hash. About 3% of other words collide with a common one."""


class WordBitmaps(NamedTuple):
    """Sets of words of all languages. Each is a bitmap, as bytes in little-endian bit order."""

    function_words: Array  # The few hundred most frequent words of each language, which every writer of it uses.
    common_words: Array  # Those and the next several thousand.


@cache
def load_word_bitmaps() -> WordBitmaps:
    """Return the shipped bitmaps."""
    with np.load(COMMON_WORDS_PATH) as arrays:
        return WordBitmaps(**arrays)
