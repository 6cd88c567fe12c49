"""Compiles, ahead of their first use, the kernels of a worker and of `link`."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba

import streamer
from streamer.arrays.jit import kernel

STAMP_FILE = "kernels.compiled"
"""In Numba's cache, the digest of the sources and the target for which `compile_kernels` last completed."""


def are_kernels_compiled() -> bool:
    """Return whether `compile_kernels` has completed for these sources, this Numba and this CPU."""
    stamp_path = _get_stamp_path()
    return stamp_path.exists() and stamp_path.read_text() == _compute_digest()


def compile_kernels() -> None:
    """Fill Numba's cache by running each workload in a process of its own.

    A kernel that several workloads need is compiled by the first to reach it, and loaded by the others.
    """
    from streamer.local.kernel_workloads import WORKLOADS

    digest = _compute_digest()
    process_count = min(len(WORKLOADS), os.process_cpu_count() or 1)
    with ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn")) as executor:
        for future in [executor.submit(workload) for workload in WORKLOADS]:
            future.result()
    _get_stamp_path().write_text(digest)


def _get_stamp_path() -> Path:
    """Return the path of STAMP_FILE, in the directory that Numba chooses for a kernel of this module."""
    dispatcher: Any = kernel(lambda: None)
    return Path(dispatcher.stats.cache_path, STAMP_FILE)


def _compute_digest() -> str:
    target = (
        sys.version_info[:2],
        numba.__version__,
        os.environ.get("NUMBA_CPU_NAME") or llvmlite.binding.get_host_cpu_name(),
        os.environ.get("NUMBA_CPU_FEATURES"),
    )
    digest = sha256(repr(target).encode())
    for path in sorted(Path(streamer.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
