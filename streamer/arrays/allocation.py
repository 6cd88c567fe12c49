"""Allocation of arrays whose unused end takes no memory."""

import mmap
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from streamer.arrays.types import Array

MIN_MAPPED_BYTES = 128 << 10
MIN_HUGE_PAGE_BYTES = 64 << 20
"""A huge page speeds up random access, and wastes 1 MB on average, so only a large array has them."""


def allocate_lazily(length: int, dtype: DTypeLike) -> Array:
    """Return an uninitialised array whose pages become resident only once they are written.

    `np.empty` does not ensure that: it can reuse resident pages of the heap.
    """
    byte_count = length * np.dtype(dtype).itemsize
    if byte_count < MIN_MAPPED_BYTES:
        return np.empty(length, dtype)
    mapping = mmap.mmap(-1, byte_count, access=mmap.ACCESS_COPY)
    if byte_count >= MIN_HUGE_PAGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # The kernel has no transparent huge pages.
            mapping.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapping, dtype)
