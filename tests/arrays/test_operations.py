"""The general array operations."""

import numpy as np
import pytest

from streamer.arrays import argsort_stable, ensure_capacity, split_batches, union_sorted
from tests.arrays.conversions import build_int_array


@pytest.mark.parametrize(("length", "upper_bound"), [(0, 1), (50, 20), (5000, 300), (5000, 10**9)])
def test_union_argsort_and_batching_agree_with_builtins(length, upper_bound):
    values = np.random.default_rng(length).integers(upper_bound, size=length)
    assert union_sorted(values[::2], values[1::2].astype(np.int32)).tolist() == sorted(set(values.tolist()))
    assert argsort_stable(values).tolist() == sorted(range(length), key=values.tolist().__getitem__)
    assert [item for batch in split_batches(values, 7) for item in batch] == list(values)


def test_ensure_capacity_pads_with_fill_and_copies_only_when_too_short():
    array = build_int_array([[1, 2]])
    assert ensure_capacity(array, 1) is array
    assert ensure_capacity(array, 3, -1)[:3].tolist() == [[1, 2], [-1, -1], [-1, -1]]
