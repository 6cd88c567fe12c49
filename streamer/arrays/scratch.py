"""Scratch arrays that each thread reuses, so that a small batch does not allocate an array for all accounts."""

import threading

import numpy as np
from numpy.typing import DTypeLike

from streamer.arrays.operations import ensure_capacity
from streamer.arrays.types import Array


class _ThreadScratch(threading.local):
    def __init__(self) -> None:
        self.arrays: dict[tuple[str, DTypeLike], Array] = {}


_scratch = _ThreadScratch()


def get_zeroed_scratch(name: str, length: int, dtype: DTypeLike) -> Array:
    """Return the current thread's array of this `name`, with `length` zeros. The caller must leave it all zero."""
    key = (name, dtype)
    _scratch.arrays[key] = ensure_capacity(_scratch.arrays.get(key, np.zeros(0, dtype)), length)
    return _scratch.arrays[key][:length]
