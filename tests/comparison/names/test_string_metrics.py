"""Compares the string metric kernels with plain reference implementations."""

import math
from collections import Counter
from difflib import SequenceMatcher

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.arrays import Ragged
from streamer.comparison.names.string_metrics import (
    compute_common_substring_length,
    compute_length_ratio,
    compute_letter_cosine,
)
from tests.events import run_seeded_examples

NAMES = st.text("abz`{1é", max_size=12)


def count_letters(name):
    return Counter(character for character in name if "a" <= character <= "z")


@run_seeded_examples(300)
@given(NAMES, NAMES)
def test_string_metrics_equal_reference(first_name, second_name):
    code_points = Ragged.from_text([first_name, second_name])
    first = code_points.get_row(0)
    second = code_points.get_row(1)

    expected_length = SequenceMatcher(None, first_name, second_name).find_longest_match().size
    assert compute_common_substring_length(first, second) == expected_length

    min_length, max_length = sorted((len(first_name), len(second_name)))
    expected_ratio = min_length / max_length if min_length else math.nan
    assert compute_length_ratio(first, second) == pytest.approx(expected_ratio, nan_ok=True)

    first_counts = count_letters(first_name)
    second_counts = count_letters(second_name)
    dot_product = sum(first_counts[letter] * second_counts[letter] for letter in first_counts)
    norm_product = math.hypot(*first_counts.values()) * math.hypot(*second_counts.values())
    expected_cosine = dot_product / norm_product if norm_product else math.nan
    assert compute_letter_cosine(first, second) == pytest.approx(expected_cosine, nan_ok=True)
