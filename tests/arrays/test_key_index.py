"""The hash table, with a dict as the reference implementation."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamer.arrays import KeyIndex
from tests.arrays.conversions import build_int_array
from tests.events import run_seeded_examples

KEY_LISTS = st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-3, 30), max_size=60)


@run_seeded_examples(100)
@given(st.lists(KEY_LISTS, max_size=6), KEY_LISTS)
def test_key_index_assigns_indices_in_insertion_order(batches, query_keys):
    key_index = KeyIndex()
    reference = {}
    for batch in batches:
        expected = [reference.setdefault(key, len(reference)) for key in batch]
        assert key_index.add(build_int_array(batch)).tolist() == expected
    assert key_index.keys.tolist() == list(reference)
    keys = [*query_keys, *reference]
    assert key_index.get(build_int_array(keys)).tolist() == [reference.get(key, -1) for key in keys]


def test_key_index_resizes_repeatedly_within_one_batch():
    keys = np.random.default_rng(0).permutation(100_000) << 32
    assert np.array_equal(KeyIndex().add(np.tile(keys, 2)), np.tile(np.arange(len(keys)), 2))
