"""Compares the three forms of top-k selection with Python's stable sort."""

import numpy as np
import pytest

from streamer.arrays.top_k import find_top_k_threshold, insert_top_k, select_top_k

ROW_COUNT = 60
MAX_SCORE = 7

pytestmark = pytest.mark.parametrize("k", [1, 4, 100])


@pytest.fixture
def scores():
    return np.random.default_rng(0).integers(MAX_SCORE + 1, size=ROW_COUNT)


@pytest.mark.parametrize("tie_breakers", [None, np.arange(ROW_COUNT)[::-1]], ids=["row order", "reverse order"])
def test_select_top_k_equals_sorting_each_group(scores, tie_breakers, k):
    groups = np.arange(ROW_COUNT) % 3
    all_rows = range(ROW_COUNT) if tie_breakers is None else np.argsort(tie_breakers).tolist()
    expected = []
    for group in range(3):
        rows = [row for row in all_rows if groups[row] == group]
        expected += sorted(rows, key=lambda row: -scores[row])[:k]
    assert select_top_k(groups, scores, k, tie_breakers).tolist() == expected


def test_insert_top_k_equals_stable_sorting(scores, k):
    top_scores = np.full(k, -1)
    top_items = np.full(k, -1)
    for row, score in enumerate(scores.tolist()):
        insert_top_k(top_scores, top_items, score, row)
    expected = sorted(range(ROW_COUNT), key=lambda row: -scores[row])[:k]
    assert top_items[top_scores >= 0].tolist() == expected


def test_threshold_selects_the_highest_scores(scores, k):
    threshold, tied_count = find_top_k_threshold(np.bincount(scores, minlength=MAX_SCORE + 1), k)
    selected = [*scores[scores > threshold], *scores[scores == threshold][:tied_count]]
    assert sorted(selected) == sorted(scores)[-k:]
