"""The simulator's vocabulary: lists of real words, and a generator of pseudowords."""

import tomllib
from functools import cache
from importlib.resources import files

import msgspec
import numpy as np

from streamer.arrays import Array

_ONSETS = "b c d f g h j k l m n p r s t v w z br ch cl dr fl gr kr pl sh st th tr b d l m n r s t"
_VOWELS = "a e i o u a e i o a e ai ea ou y"
_CODAS = "n r s l m t k d ng st ck x nd rt"
_THIRD_SYLLABLE_PROBABILITY = 0.3
_CODA_PROBABILITY = 0.6


class WordLists(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of `words.toml`. Each list has its most frequent entry first."""

    common_words: list[str]
    fillers: list[str]
    punctuation_endings: list[str]
    emoji_endings: list[str]
    given_names: list[str]  # Each is a name and its short forms, separated by "/".
    surnames: list[str]
    cyrillic_given_names: list[str]
    cyrillic_surnames: list[str]
    han_surnames: list[str]
    han_given_characters: list[str]
    nouns: list[str]
    sectors: list[str]
    affixes: list[str]
    prefixes: list[str]
    countries: list[str]  # Each is a two-letter code and other spellings, separated by "/".
    products: list[str]
    roles: list[str]
    placeholder_handles: list[str]
    placeholder_names: list[str]
    spam_openings: list[str]  # These and the next two are templates, with the fields `product` and `url`.
    scam_openings: list[str]
    spam_closings: list[str]
    topics: dict[str, list[str]]


@cache
def load_word_lists() -> WordLists:
    document = tomllib.loads(files(__package__).joinpath("words.toml").read_text(encoding="utf-8"))
    for table in (document, document["topics"]):
        for name, value in table.items():
            if isinstance(value, str):
                table[name] = value.split()
    return msgspec.convert(document, WordLists)


def generate_pseudowords(rng: np.random.Generator, count: int) -> list[str]:
    """Return `count` pronounceable words of two or three syllables."""

    def sample_phonemes(phonemes: str) -> Array:
        return rng.choice(np.array(phonemes.split(), object), count)

    def sample_syllables() -> Array:
        return sample_phonemes(_ONSETS) + sample_phonemes(_VOWELS)

    words = sample_syllables() + sample_syllables()
    words += np.where(rng.random(count) < _THIRD_SYLLABLE_PROBABILITY, sample_syllables(), "")
    words += np.where(rng.random(count) < _CODA_PROBABILITY, sample_phonemes(_CODAS), "")
    return words.tolist()
