"""Operations on contiguous ragged arrays."""

from collections.abc import Sequence

import numpy as np

from streamer.arrays.ragged import Ragged
from streamer.arrays.types import Array, Indices

_ITEM_BITS = 32
_ITEM_MASK = (1 << _ITEM_BITS) - 1


def concatenate_ragged(arrays: Sequence[Ragged]) -> Ragged:
    """Return the rows of all `arrays`, in order."""
    sizes = np.concatenate([array.size for array in arrays])
    return Ragged.from_sizes(sizes, np.concatenate([array.data for array in arrays]))


def count_distinct_items(rows: Ragged) -> tuple[Ragged, Array]:
    """Return each row's distinct 32-bit items in ascending order, and the number of times that each occurs in it."""
    row_item_pairs, counts = np.unique(rows.get_row_indices() << _ITEM_BITS | rows.data, return_counts=True)
    sizes = np.bincount(row_item_pairs >> _ITEM_BITS, minlength=len(rows.size))
    return Ragged.from_sizes(sizes, row_item_pairs & _ITEM_MASK), counts


def concatenate_ranges(starts: Indices, sizes: Indices) -> Indices:
    """Return the `sizes[i]` consecutive integers from each `starts[i]`, as one array."""
    return np.arange(sizes.sum()) + np.repeat(starts - np.cumsum(sizes) + sizes, sizes)
