"""Dictionary encoding is lossless, whether or not a token gets a code."""

import numpy as np
import pytest

from streamer.arrays import Ragged
from streamer.arrays.dictionary_encoding import DictionaryEncodedRows
from tests.arrays.conversions import convert_to_lists

ROW_COUNT = 40


@pytest.mark.parametrize("vocabulary_size", [50, 200_000])
def test_rows_round_trip_while_codes_are_exhausted_and_freed(vocabulary_size):
    rng = np.random.default_rng(0)
    encoded_rows = DictionaryEncodedRows()
    encoded_rows.ensure_row_count(ROW_COUNT)
    expected = [[] for _ in range(ROW_COUNT)]
    vocabulary = np.array([0, 2**32 - 1, *rng.integers(2**32, size=vocabulary_size)], np.uint32)
    boundary_tokens = vocabulary[:2]
    for _ in range(6):
        rows = rng.integers(ROW_COUNT, size=500)
        sizes = rng.integers(250, size=500)
        random_tokens = rng.choice(vocabulary, sizes.sum() - len(boundary_tokens))
        tokens = Ragged.from_sizes(sizes, np.concatenate([boundary_tokens, random_tokens]))
        encoded_rows.append(rows, tokens)
        for i, row in enumerate(rows):
            expected[row] += tokens.get_row(i).tolist()

        cleared_rows = rng.integers(ROW_COUNT, size=10)
        encoded_rows.clear(cleared_rows)
        for row in cleared_rows:
            expected[row] = []

        shortened_rows = np.unique(rows[:10])
        counts = rng.integers(encoded_rows.size[shortened_rows] + 1)
        encoded_rows.remove_prefixes(shortened_rows, counts)
        for row, count in zip(shortened_rows, counts, strict=True):
            del expected[row][:count]
        encoded_rows.release_memory()

        assert set(encoded_rows.free_unused_codes().tolist()) == {token for row in expected for token in row}
        assert convert_to_lists(encoded_rows.take(np.arange(ROW_COUNT))) == expected
