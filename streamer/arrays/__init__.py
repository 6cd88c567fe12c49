"""Array-backed containers, array operations, and the Numba decorators that compile loops over them."""

from streamer.arrays.jit import kernel, kernel_no_alloc
from streamer.arrays.key_index import KeyIndex
from streamer.arrays.operations import (
    EMPTY_INDICES,
    argsort_stable,
    ensure_capacity,
    hash_int64,
    split_batches,
    union_sorted,
)
from streamer.arrays.parallel import map_parallel, map_prefetched
from streamer.arrays.ragged import Ragged, RaggedBuffer
from streamer.arrays.serialization import deserialize_arrays, serialize_arrays
from streamer.arrays.types import Array

__all__ = [
    "EMPTY_INDICES",
    "Array",
    "KeyIndex",
    "Ragged",
    "RaggedBuffer",
    "argsort_stable",
    "deserialize_arrays",
    "ensure_capacity",
    "hash_int64",
    "kernel",
    "kernel_no_alloc",
    "map_parallel",
    "map_prefetched",
    "serialize_arrays",
    "split_batches",
    "union_sorted",
]
