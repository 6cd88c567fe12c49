"""Software prefetching, for kernels that read rows of large arrays in an order that the CPU cannot predict."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamer.arrays.jit import kernel_no_alloc
from streamer.arrays.ragged import Ragged
from streamer.arrays.types import Array

PREFETCH_DISTANCE = 4
"""A loop prefetches for the iteration this far ahead, and twice as far for what it needs to find that address."""

_CACHE_LINE_BYTES = 64
_MAX_PREFETCHED_BYTES = 512

# The other arguments of `llvm.prefetch`: for a read, into all cache levels, and as data.
_PREFETCH_OPTIONS = (0, 3, 1)


@intrinsic
def _prefetch_row(_: Any, array_type: Any, index_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(array_type)(context, builder, arguments[0])
        index = context.cast(builder, arguments[1], index_type, types.intp)
        stride = builder.extract_value(array.strides, 0)
        first_byte = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [builder.mul(index, stride)])
        last_byte = builder.gep(first_byte, [builder.sub(stride, stride.type(1))])
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * len(_PREFETCH_OPTIONS)])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for address in (first_byte, last_byte) if array_type.ndim > 1 else (first_byte,):
            builder.call(function, [address, *map(cgutils.int32_t, _PREFETCH_OPTIONS)])

    return types.void(array_type, index_type), generate_code


prefetch_row = cast(Callable[[Array, int], None], _prefetch_row)
"""In a kernel, start to load both ends of `array[index]` into the CPU cache. An index out of bounds has no effect."""


@kernel_no_alloc
def prefetch_row_start(ragged: Ragged, row: int) -> None:
    """Prefetch up to _MAX_PREFETCHED_BYTES of a row of `ragged`. The CPU itself prefetches the rest of a longer one."""
    start = ragged.start[row]
    end = start + min(ragged.size[row], _MAX_PREFETCHED_BYTES // ragged.data.itemsize)
    for index in range(start, end, _CACHE_LINE_BYTES // ragged.data.itemsize):
        prefetch_row(ragged.data, index)
    prefetch_row(ragged.data, end - 1)


@kernel_no_alloc
def prefetch_ragged_row(ragged: Ragged, rows: Array, position: int) -> None:
    """Prefetch for a loop over `rows` of `ragged` that is at `position`."""
    later_row = rows[min(position + 2 * PREFETCH_DISTANCE, len(rows) - 1)]
    prefetch_row(ragged.start, later_row)
    prefetch_row(ragged.size, later_row)
    prefetch_row_start(ragged, rows[min(position + PREFETCH_DISTANCE, len(rows) - 1)])
