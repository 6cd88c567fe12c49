"""A lock on each kernel's compilation, shared by all processes that use the same Numba cache.

A process that needs a kernel that another is compiling waits, and then loads it from the cache. The lock also keeps two
processes from updating a kernel's cache index at once, which can map a signature to the code of another.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from numba.core.compiler_lock import global_compiler_lock

LOCK_TIMEOUT_SECONDS = 60
"""After this long a kernel is compiled without the lock, as its holder may be suspended."""
_POLL_INTERVAL_SECONDS = 0.02


def add_compile_lock(dispatcher: Any) -> None:
    """Make a Numba `dispatcher` hold its lock while it loads or compiles a signature."""
    compile_signature = dispatcher.compile
    module_name = dispatcher.py_func.__module__.rpartition(".")[2]
    lock_path = Path(dispatcher.stats.cache_path, f"{module_name}.{dispatcher.py_func.__name__}.lock")

    def compile_with_lock(signature: object) -> object:
        # With Numba's own lock first, a process takes file locks only from caller to callee, so there is no cycle.
        with global_compiler_lock, _lock_file(lock_path):
            return compile_signature(signature)

    dispatcher.compile = compile_with_lock


@contextmanager
def _lock_file(path: Path) -> Iterator[None]:
    """Hold a lock on `path`, unless that times out or the file system refuses it."""
    with ExitStack() as cleanup:
        with suppress(OSError):
            lock_file = cleanup.enter_context(path.open("ab"))
            deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
            while not _try_lock(lock_file) and time.monotonic() < deadline:
                time.sleep(_POLL_INTERVAL_SECONDS)
        yield


def _try_lock(lock_file: IO[bytes]) -> bool:
    """Return whether the lock was acquired. It belongs to the process, so a recursive kernel does not block itself."""
    try:
        fcntl.lockf(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError, PermissionError:
        return False
    return True
