"""Periodic garbage collection, and the return of freed memory to the operating system."""

import ctypes
import gc
import itertools
import threading
import time

COLLECTION_INTERVAL_SECONDS = 5
FULL_COLLECTION_PERIOD = 120
"""One collection in this many includes the oldest generation."""

# glibc retains the memory that a burst of large arrays has freed. Other allocators release it automatically, and lack
# these functions.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda pad: None)
_mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda option, value: None)
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_MAX_MMAP_THRESHOLD_BYTES = 32 << 20
_TRIM_THRESHOLD_BYTES = 512 << 20
_MIN_RELEASED_BYTES = 2 << 20


def configure_allocator() -> None:
    """Make `malloc` reuse freed memory until the next periodic collection, and then be able to release all of it.

    Otherwise each batch's arrays are unmapped and cause page faults again. All threads share one arena, since glibc
    never trims the top of a per-thread arena. Call it before starting threads.
    """
    _mallopt(_M_ARENA_MAX, 1)
    _mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD_BYTES)
    _mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)


def minimize_peak_memory() -> None:
    """Make `malloc` release each large array as soon as it is freed. It suits a job that repeats few allocations."""
    _mallopt(_M_MMAP_THRESHOLD, _MIN_RELEASED_BYTES)
    _mallopt(_M_TRIM_THRESHOLD, _MIN_RELEASED_BYTES)


def start_periodic_collection() -> None:
    """Replace allocation-triggered garbage collection, which repeatedly scans a batch's objects, with a timer.

    Call it after the imports, since the objects that exist by then are exempt from collection.
    """
    gc.disable()
    gc.freeze()
    threading.Thread(target=_collect_periodically, daemon=True).start()


def release_memory() -> None:
    """Run a full collection and trim the heap. Call it after dropping a large object."""
    gc.collect()
    _malloc_trim(0)


def _collect_periodically() -> None:
    for collection_number in itertools.count(1):
        time.sleep(COLLECTION_INTERVAL_SECONDS)
        is_full_collection = collection_number % FULL_COLLECTION_PERIOD == 0
        gc.collect(generation=2 if is_full_collection else 1)
        _malloc_trim(0)
