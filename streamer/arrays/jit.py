"""Decorators that compile a function with Numba."""

from collections.abc import Callable
from typing import Any, cast

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import is_jitted

from streamer.arrays.compile_lock import add_compile_lock

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_NO_ALLOC_OPTIONS: dict[str, Any] = _OPTIONS | {"_nrt": False}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, and cache the machine code on disk.

    Kernels copy arrays with loops, because slice assignment is slow to compile. They call `sum(array)`, because a
    kernel with `array.sum()` imports SciPy when it is loaded.
    """
    return _create_dispatcher(function, _OPTIONS)


def kernel_no_alloc[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that allocates no array.

    Numba then omits reference counting, which dominates the run time of a small function.
    """
    return _create_dispatcher(function, _NO_ALLOC_OPTIONS)


class _MachineCodeCache(FunctionCache):
    """Numba's disk cache, except that a hit does not load the compiler, which takes 0.4 s and 60 MB in each process."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def _create_dispatcher[Function: Callable[..., Any]](function: Function, options: dict[str, Any]) -> Function:
    dispatcher: Any = njit(**options)(function)
    dispatcher._cache = _MachineCodeCache(function)
    if is_jitted(dispatcher):  # With NUMBA_DISABLE_JIT it is a plain function.
        add_compile_lock(dispatcher)
    return cast(Function, dispatcher)
