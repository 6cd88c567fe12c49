"""MessagePack serialization of arrays."""

import numpy as np
import pytest

from streamer.arrays import deserialize_arrays, serialize_arrays
from tests.arrays.conversions import build_ragged, convert_to_lists


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((0, 3), np.float32),
        np.arange(12).reshape(3, 4).T,
        np.array([(1, 2**62, True)], [("a", "u1"), ("b", "i8"), ("c", "?")]),
    ],
)
def test_round_trip_gives_equal_and_writable_arrays(array):
    lists = [[], [7] * 300, [2**40]]
    plain_values = ["é", None, b"\0"]
    data = serialize_arrays({"array": array, "ragged": build_ragged(lists), "plain": plain_values})
    decoded = deserialize_arrays(data)
    assert decoded["array"].dtype == array.dtype
    assert decoded["array"].flags.writeable
    assert np.array_equal(decoded["array"], array)
    assert convert_to_lists(decoded["ragged"]) == lists
    assert decoded["plain"] == plain_values
