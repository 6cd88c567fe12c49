"""Data parallelism on thread pools. Kernels and most NumPy functions release the GIL."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from streamer.arrays.operations import split_batches
from streamer.arrays.types import Array

THREAD_COUNT = min(os.process_cpu_count() or 1, 4)


class _ThreadState(threading.local):
    """The current thread's pool, and the CPU time that the pool has spent on its behalf.

    A pool's threads inherit the priority of the thread that starts them, so background work has a pool of its own.
    """

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(THREAD_COUNT, "arrays")
        self.delegated_seconds = 0.0


_thread_state = _ThreadState()


def get_cpu_seconds() -> float:
    """Return the CPU time of the current thread, including the chunks that `map_parallel` ran for it in the pool."""
    return time.thread_time() + _thread_state.delegated_seconds


def map_parallel[Result: Any](
    function: Callable[..., Result], *columns: Array, min_chunk_size: int = 2000, max_chunk_size: int | None = None
) -> Result:
    """Compute `function(*columns)` in chunks, and concatenate the results.

    Each thread gets at least `min_chunk_size` rows, and each call at most `max_chunk_size`. `function` returns an array
    or a named tuple of arrays. The chunks run concurrently, so each call needs its own scratch arrays.
    """
    if max_chunk_size:
        function = partial(_map_chunks, function, max_chunk_size)
    row_count = len(columns[0])
    thread_count = min(THREAD_COUNT, row_count // min_chunk_size)
    if thread_count < 2:
        return function(*columns)
    first_chunk, *other_chunks = _split_columns(columns, math.ceil(row_count / thread_count))
    futures = [_thread_state.pool.submit(_call_timed, function, chunk) for chunk in other_chunks]
    results = [function(*first_chunk)]
    for future in futures:
        result, cpu_seconds = future.result()
        results.append(result)
        _thread_state.delegated_seconds += cpu_seconds
    return _concatenate_results(results)


def map_prefetched[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Apply `function` to `items` lazily and in order, computing up to THREAD_COUNT results in advance."""
    return _thread_state.pool.map(function, items, buffersize=THREAD_COUNT)


def _split_columns(columns: tuple[Array, ...], chunk_size: int) -> Iterator[tuple[Array, ...]]:
    return zip(*(split_batches(column, chunk_size) for column in columns), strict=True)


def _map_chunks[Result: Any](function: Callable[..., Result], chunk_size: int, *columns: Array) -> Result:
    if len(columns[0]) <= chunk_size:
        return function(*columns)
    return _concatenate_results([function(*chunk) for chunk in _split_columns(columns, chunk_size)])


def _concatenate_results[Result: Any](results: list[Result]) -> Result:
    if isinstance(results[0], tuple):
        return type(results[0])(*map(np.concatenate, zip(*results, strict=True)))
    return np.concatenate(results)  # type: ignore[return-value]


def _call_timed[Result](function: Callable[..., Result], columns: tuple[Array, ...]) -> tuple[Result, float]:
    start_time = time.thread_time()
    result = function(*columns)
    return result, time.thread_time() - start_time
