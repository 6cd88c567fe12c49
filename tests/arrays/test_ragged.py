"""Ragged arrays, with lists of lists as the reference implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.arrays import Ragged, RaggedBuffer
from tests.arrays.conversions import build_int_array, build_ragged, convert_to_lists
from tests.events import run_seeded_examples

NESTED_LISTS = st.lists(st.lists(st.integers(0, 999), max_size=6), max_size=8)


@run_seeded_examples(100)
@given(NESTED_LISTS, st.data())
def test_take_and_filter_agree_with_lists(lists, data):
    ragged = build_ragged(lists)
    indices = data.draw(st.lists(st.sampled_from(range(len(lists))))) if lists else []
    assert convert_to_lists(ragged.take(build_int_array(indices))) == [lists[i] for i in indices]
    assert convert_to_lists(ragged.take(ragged.size > 2)) == [row for row in lists if len(row) > 2]
    even_items = [[item for item in row if item % 2 == 0] for row in lists]
    assert convert_to_lists(ragged.filter_items(ragged.data % 2 == 0)) == even_items
    assert ragged.get_row_indices().tolist() == [i for i, row in enumerate(lists) for _ in row]


@pytest.mark.parametrize("seed", range(5))
def test_buffer_agrees_with_lists_across_relocation_and_compaction(seed):
    rng = np.random.default_rng(seed)
    buffer = RaggedBuffer(np.int64)
    reference = []
    for _ in range(400):
        new_row_count = rng.integers(2) + (not reference)
        reference += [[] for _ in range(new_row_count)]
        buffer.ensure_row_count(len(reference))

        method_name = rng.choice(["append", "append_items", "set_rows", "update_rows"])
        is_replacement = method_name in ("set_rows", "update_rows")
        rows = rng.integers(len(reference), size=8)
        if is_replacement:
            rows = np.unique(rows)
        if method_name == "append_items":
            lists = [rng.integers(2, size=1).tolist() for _ in rows]
            items = build_ragged(lists).data
        else:
            lists = [rng.integers(2, size=rng.choice([0, 1, 2, 40])).tolist() for _ in rows]
            items = build_ragged(lists)

        result = getattr(buffer, method_name)(rows, items)
        if method_name == "update_rows":
            assert result.tolist() == [reference[row] != values for row, values in zip(rows, lists, strict=True)]
        for row, values in zip(rows, lists, strict=True):
            reference[row] = values if is_replacement else reference[row] + values
        if rng.random() < 0.2:
            rows = np.unique(rows)
            counts = rng.integers(buffer.size[rows] + 1)
            buffer.remove_prefixes(rows, counts)
            for row, count in zip(rows, counts, strict=True):
                reference[row] = reference[row][count:]
        if rng.random() < 0.05:
            buffer.release_memory()
        assert convert_to_lists(buffer.view, len(reference)) == reference


def test_buffer_reuses_memory_when_rows_are_replaced_repeatedly():
    row_count = 100
    max_row_size = 1000
    rng = np.random.default_rng(0)
    buffer = RaggedBuffer(np.int64)
    buffer.ensure_row_count(row_count)
    rows = np.arange(row_count)
    for iteration in range(1000):
        sizes = np.where(rows == iteration % row_count, max_row_size, rng.integers(10, size=row_count))
        buffer.set_rows(rows, Ragged.from_sizes(sizes, np.zeros(sizes.sum(), np.int64)))
    assert len(buffer.data) < 4 * row_count * max_row_size
