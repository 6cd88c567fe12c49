"""Converts a search text to prefixes of the terms of `search_terms.py`, and to conditions on the terms found there."""

import math
import re
import string
from collections.abc import Callable
from typing import NamedTuple

from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA

from streamer.text.search_terms import INFIX_MARK, MAX_TERM_LENGTH, MIN_INFIX_LENGTH, split_words

MIN_FUZZY_LENGTH = 4
"""A shorter text has no near spellings."""
_FUZZY_PREFIX_LENGTH = 7
"""Near spellings are looked up by this many characters of the text or of its longest word, with at most one edit."""
_MAX_FUZZY_TERMS = 300
"""Only this many terms, selected by a cheaper measure, are compared word by word."""
_MIN_LENGTH_FOR_ONE_EDIT = 3
_MIN_LENGTH_FOR_TWO_EDITS = 8
_INCOMPLETE_WORD_COST = 0.5
_EDIT_CHARACTERS = string.ascii_lowercase + " "


class TermFilter(NamedTuple):
    """The terms that start with one of `prefixes`, which are sorted and disjoint, and that satisfy `condition`."""

    prefixes: tuple[str, ...]
    condition: Callable[[str], object] = bool

    def accepts_term(self, term: str) -> bool:
        """Return whether `term` is one of these terms."""
        return term.startswith(self.prefixes) and bool(self.condition(term))


class SearchQuery:
    """A search text, whose case, accents and punctuation are ignored."""

    def __init__(self, text: str) -> None:
        self._words = " ".join(split_words(text))[:MAX_TERM_LENGTH].split()
        self._joined_words = "".join(self._words)
        self._longest_word = max(self._words, key=len, default="")
        self._numbers = re.findall(r"\d+", " ".join(self._words))

    def build_filters(self) -> list[TermFilter]:
        """Return the filters of the terms that match exactly, best first."""
        words = self._words
        joined = self._joined_words
        if not words:
            return []
        spaced_prefixes = {f"{joined[:length]} {joined[length]}" for length in range(1, len(joined))}
        filters = [
            TermFilter(_sort_prefixes({" ".join(words), " ".join(reversed(words)), joined})),
            TermFilter(_sort_prefixes(spaced_prefixes), lambda term: term.replace(" ", "").startswith(joined)),
        ]
        if len(words) > 1:
            word_starts = re.compile("".join(rf"(?=.*\b{word})" for word in words))
            filters.append(TermFilter((self._longest_word,), word_starts.match))
        if len(joined) >= MIN_INFIX_LENGTH:
            filters.append(TermFilter((INFIX_MARK + joined,)))
            filters.append(TermFilter((INFIX_MARK + joined[1:],), lambda term: term[-1] == joined[0]))
        return filters

    def build_fuzzy_prefixes(self) -> tuple[str, ...]:
        """Return the prefixes of the terms that may be near spellings."""
        starts = {text[:_FUZZY_PREFIX_LENGTH] for text in (self._longest_word, self._joined_words)}
        return _sort_prefixes(
            {edit for start in starts if len(start) >= MIN_FUZZY_LENGTH for edit in _list_edits(start)}
        )

    def rank_near_spellings(self, terms: list[str]) -> list[int]:
        """Return the indices of those `terms` that are near spellings of the text, nearest first."""
        start = self._words.index(self._longest_word)
        text = " ".join(self._words[start:] + self._words[:start])
        term_starts = [term[: len(text)] for term in terms]
        selected = process.extract(text, term_starts, scorer=fuzz.ratio, limit=_MAX_FUZZY_TERMS)
        costs = {index: self._compute_fuzzy_cost(terms[index]) for _, _, index in selected}
        return sorted((index for index, cost in costs.items() if cost < math.inf), key=costs.__getitem__)

    def _compute_fuzzy_cost(self, term: str) -> float:
        """Return about the number of edits between the text and `term`, or infinity if that is no near spelling.

        Another number is another account, so numbers must be equal.
        """
        if not all(number in term for number in self._numbers):
            return math.inf
        term_words = term.split()
        word_cost = sum(min(_compute_word_cost(word, other) for other in term_words) for word in self._words)
        return min(word_cost, _compute_word_cost(self._joined_words, "".join(term_words)))


def _list_edits(prefix: str) -> list[str]:
    """Return the starts of the strings that are within one deletion, transposition, insertion or substitution."""
    edits = [prefix[:-1]]
    for index in range(len(prefix) - 1):
        head = prefix[:index]
        tail = prefix[index:]
        edits += [head + tail[1:], head + tail[1] + tail[0] + tail[2:]]
        edits += [head + character + rest for character in _EDIT_CHARACTERS for rest in (tail, tail[1:])]
    return edits


def _sort_prefixes(prefixes: set[str]) -> tuple[str, ...]:
    """Return `prefixes` in order, without those that start with another."""
    disjoint_prefixes: list[str] = []
    for prefix in sorted(prefixes):
        if not disjoint_prefixes or not prefix.startswith(disjoint_prefixes[-1]):
            disjoint_prefixes.append(prefix)
    return tuple(disjoint_prefixes)


def _compute_word_cost(word: str, term_word: str) -> float:
    """Return the edit distance from `word` to `term_word` or to its start, or infinity if `word` allows fewer edits."""
    max_distance = (len(word) >= _MIN_LENGTH_FOR_ONE_EDIT) + (len(word) >= _MIN_LENGTH_FOR_TWO_EDITS)
    distance = OSA.distance(word, term_word)
    if distance <= max_distance:
        return distance
    distance = OSA.distance(word, term_word[: len(word)])
    return distance + _INCOMPLETE_WORD_COST if distance <= max_distance else math.inf
