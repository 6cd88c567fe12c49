"""Ragged arrays: many short rows of different lengths, stored in one flat array."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from streamer.arrays.allocation import allocate_lazily
from streamer.arrays.jit import kernel_no_alloc
from streamer.arrays.operations import ensure_capacity
from streamer.arrays.types import Array, Mask

_MAX_GAP_DIVISOR = 16
"""A buffer is compacted once its gaps exceed its length divided by this."""
_BULK_MAX_GAP_DIVISOR = 3
"""It applies before an append that is large for the number of rows, which would soon leave the same gaps again."""
_INITIAL_BUFFER_LENGTH = 64

_CLASSES_PER_DOUBLING = 8
_CLASS_COUNT = 32 * _CLASSES_PER_DOUBLING
_FREE_LIST_LENGTH = 16
"""A size class's free list is a count, followed by the starts of that many gaps. Further gaps are not reused."""

# The rows of the `moves` array of `_allocate_rows`.
_MOVE_SOURCE, _MOVE_TARGET, _MOVE_SIZE = range(3)


class Ragged(NamedTuple):
    """A ragged array whose row `i` is `data[start[i] : start[i] + size[i]]`. It can be passed to kernels.

    It is *contiguous* if its rows are in order and fill `data` without gaps.
    """

    start: Array
    size: Array
    data: Array

    @staticmethod
    def from_sizes(sizes: Array, data: Array) -> Ragged:
        """Return the contiguous ragged array that splits `data` into rows of `sizes`."""
        sizes = np.array(sizes, np.int64)
        return Ragged(sizes.cumsum() - sizes, sizes, data)

    @staticmethod
    def from_bytes(rows: Sequence[bytes]) -> Ragged:
        """Return a row of uint8 for each byte string."""
        data = np.frombuffer(bytearray().join(rows), np.uint8)
        return Ragged.from_sizes(np.fromiter(map(len, rows), np.int64), data)

    @staticmethod
    def from_text(rows: Sequence[str]) -> Ragged:
        """Return a row of code points for each string."""
        code_points = np.frombuffer(bytearray("".join(rows), "utf-32-le"), np.uint32)
        return Ragged.from_sizes(np.fromiter(map(len, rows), np.int64), code_points)

    @staticmethod
    def empty(row_count: int, dtype: DTypeLike) -> Ragged:
        """Return `row_count` empty rows."""
        return Ragged.from_sizes(np.zeros(row_count), np.zeros(0, dtype))

    def get_row(self, index: int) -> Array:
        """Return a view of one row."""
        return self.data[self.start[index] : self.start[index] + self.size[index]]

    def take(self, rows: Array) -> Ragged:
        """Return a contiguous copy of `rows`, which are indices or a mask."""
        sizes = self.size[rows]
        result = Ragged.from_sizes(sizes, np.empty(sizes.sum(), self.data.dtype))
        source = _view_as_bytes(self.data)
        target = _view_as_bytes(result.data)
        _copy_ranges(source, self.start[rows], target, result.start, sizes, self.data.itemsize)
        return result

    def get_row_indices(self) -> Array:
        """Return the row index of each item of `data`. The array must be contiguous."""
        return np.repeat(np.arange(len(self.size)), self.size)

    def filter_items(self, is_kept: Mask) -> Ragged:
        """Return the same rows with only the items that `is_kept` selects. The array must be contiguous."""
        sizes = np.bincount(self.get_row_indices()[is_kept], minlength=len(self.size))
        return Ragged.from_sizes(sizes, self.data[is_kept])


class RaggedBuffer:
    """A mutable ragged array.

    A row's first capacity is its size. A row that outgrows its capacity gets that of the next size class, and moves to
    a gap of that class that another row left, or else to the end of `data`. The buffer is compacted once its gaps
    exceed a share of it.
    """

    def __init__(self, dtype: DTypeLike) -> None:
        self.start = np.zeros(0, np.int64)
        self.size = np.zeros(0, np.int64)
        self.data = np.empty(_INITIAL_BUFFER_LENGTH, dtype)
        self._capacity = np.zeros(0, np.uint32)
        self._allocated_length = 0  # The length of the prefix of `data` that rows and gaps occupy.
        self._resident_length = 0  # The greatest `_allocated_length` that `data` has had.
        self._gap_length = 0
        self._free_lists = np.zeros((_CLASS_COUNT, _FREE_LIST_LENGTH), np.int64)

    @property
    def view(self) -> Ragged:
        """A view that is valid until items are next added. Kernels may overwrite or truncate rows through it."""
        return Ragged(self.start, self.size, self.data)

    def ensure_row_count(self, row_count: int) -> None:
        """Add empty rows until there are at least `row_count`."""
        self.start = ensure_capacity(self.start, row_count)
        self.size = ensure_capacity(self.size, row_count)
        self._capacity = ensure_capacity(self._capacity, row_count)

    def set_rows(self, rows: Array, items: Ragged) -> None:
        """Replace the distinct `rows` with the rows of `items`."""
        self.size[rows] = 0
        self.append(rows, items)

    def update_rows(self, rows: Array, items: Ragged) -> Array:
        """Replace the distinct `rows` with the rows of `items`, and return a mask of those that changed."""
        new_items = _view_as_bytes(np.ascontiguousarray(items.data, self.data.dtype))
        is_changed = self.size[rows] != items.size
        _compare_ranges(
            _view_as_bytes(self.data),
            self.start[rows],
            new_items,
            items.start,
            items.size,
            self.data.itemsize,
            is_changed,
        )
        self.set_rows(rows[is_changed], Ragged(items.start[is_changed], items.size[is_changed], items.data))
        return is_changed

    def append_items(self, rows: Array, items: Array) -> None:
        """Append one of `items` to each of `rows`, which may repeat."""
        self.append(rows, Ragged(np.arange(len(rows)), np.ones(len(rows), np.int64), items))

    def append(self, rows: Array, items: Ragged) -> None:
        """Append a row of `items` to each of `rows`, which may repeat."""
        rows = np.ascontiguousarray(rows, np.int64)
        is_bulk = _MAX_GAP_DIVISOR * len(rows) > len(self.size)
        if (_BULK_MAX_GAP_DIVISOR if is_bulk else _MAX_GAP_DIVISOR) * self._gap_length > self._allocated_length:
            self._compact()
        moves = np.empty((3, len(rows)), np.int64)
        write_offsets = np.empty(len(rows), np.int64)
        move_count, allocated_length, new_gap_length = _allocate_rows(
            self.start,
            self.size,
            self._capacity,
            self._free_lists,
            self._allocated_length,
            rows,
            items.size,
            moves,
            write_offsets,
        )
        if allocated_length > len(self.data):
            self._resize_data(2 * allocated_length)
        self._allocated_length = allocated_length
        self._resident_length = max(self._resident_length, allocated_length)
        self._gap_length += new_gap_length

        buffer = _view_as_bytes(self.data)
        item_size = self.data.itemsize
        sources = moves[_MOVE_SOURCE, :move_count]
        targets = moves[_MOVE_TARGET, :move_count]
        _copy_ranges(buffer, sources, buffer, targets, moves[_MOVE_SIZE, :move_count], item_size)
        new_items = _view_as_bytes(np.ascontiguousarray(items.data, self.data.dtype))
        _copy_ranges(new_items, items.start, buffer, write_offsets, items.size, item_size)

    @contextmanager
    def borrow_rows(self, rows: Array, items: Ragged) -> Iterator[None]:
        """Within this context, the distinct `rows` have `items`. Afterwards they take no space.

        They must never have had items of their own, and no other row may grow meanwhile.
        """
        self.append(rows, items)
        try:
            yield
        finally:
            self._allocated_length -= int(items.size.sum())
            self.start[rows] = 0
            self.size[rows] = 0
            self._capacity[rows] = 0

    def remove_prefixes(self, rows: Array, counts: Array) -> None:
        """Remove the first `counts` items of the distinct `rows`."""
        self.start[rows] += counts
        self.size[rows] -= counts
        self._capacity[rows] = self._capacity[rows] - counts
        self._gap_length += int(counts.sum())

    def release_memory(self) -> None:
        """Return the memory of the gaps, and of what earlier compactions freed, if that is a considerable share."""
        used_length = self._allocated_length - self._gap_length
        if _MAX_GAP_DIVISOR * (self._resident_length - used_length) > used_length:
            self._compact()
            self._resize_data(2 * self._allocated_length + _INITIAL_BUFFER_LENGTH)

    def _resize_data(self, length: int) -> None:
        resized = allocate_lazily(length, self.data.dtype)
        byte_count = self._allocated_length * self.data.itemsize
        _view_as_bytes(resized)[:byte_count] = _view_as_bytes(self.data)[:byte_count]
        self.data = resized
        self._resident_length = self._allocated_length

    def _compact(self) -> None:
        """Move all rows to the front of `data`, removing the gaps and trimming excess capacity."""
        rows = np.argsort(self.start)
        sizes = self.size[rows]
        capacities = np.minimum(self._capacity[rows], sizes + sizes // _CLASSES_PER_DOUBLING)
        new_starts = np.cumsum(capacities) - capacities
        buffer = _view_as_bytes(self.data)
        _copy_ranges(buffer, self.start[rows], buffer, new_starts, sizes, self.data.itemsize)
        self.start[rows] = new_starts
        self._capacity[rows] = capacities
        self._allocated_length = int(capacities.sum())
        self._gap_length = 0
        self._free_lists[:, 0] = 0


def _view_as_bytes(array: Array) -> Array:
    return array.view(np.uint8)


@kernel_no_alloc
def _find_size_class(size: int) -> tuple[int, int]:
    """Return the smallest size class whose capacity is at least `size`, and that capacity."""
    shift = 0
    while size > 2 * _CLASSES_PER_DOUBLING << shift:
        shift += 1
    step_count = (size + (1 << shift) - 1) >> shift
    return shift * _CLASSES_PER_DOUBLING + step_count, step_count << shift


@kernel_no_alloc
def _allocate_rows(
    starts: Array,
    sizes: Array,
    capacities: Array,
    free_lists: Array,
    allocated_length: int,
    rows: Array,
    added_sizes: Array,
    moves: Array,
    write_offsets: Array,
) -> tuple[int, int, int]:
    """Grow each of `rows` by its `added_sizes`, and write the offsets of the new items to `write_offsets`.

    The rows that must first be relocated are written to `moves`, in the order in which to copy them. Returns their
    number, the new `allocated_length`, and the change in the total length of the gaps.
    """
    move_count = 0
    gap_length = 0
    for i in range(len(rows)):
        sizes[rows[i]] += added_sizes[i]
    for i in range(len(rows)):
        row = rows[i]
        if sizes[row] > capacities[row]:
            old_start = starts[row]
            old_capacity = np.int64(capacities[row])
            size_class, capacity = _find_size_class(sizes[row])
            if old_capacity and free_lists[size_class, 0]:
                starts[row] = free_lists[size_class, free_lists[size_class, 0]]
                free_lists[size_class, 0] -= 1
                gap_length -= capacity
            else:
                capacity = capacity if old_capacity else sizes[row]
                starts[row] = allocated_length
                allocated_length += capacity
            capacities[row] = capacity
            if not old_capacity:
                continue

            moves[_MOVE_SOURCE, move_count] = old_start
            moves[_MOVE_TARGET, move_count] = starts[row]
            moves[_MOVE_SIZE, move_count] = row  # Replaced below, once the row has its old size again.
            move_count += 1
            gap_length += old_capacity
            gap_class = _find_size_class(old_capacity + 1)[0] - 1
            if free_lists[gap_class, 0] < _FREE_LIST_LENGTH - 1:
                free_lists[gap_class, 0] += 1
                free_lists[gap_class, free_lists[gap_class, 0]] = old_start
    for i in range(len(rows)):
        sizes[rows[i]] -= added_sizes[i]
    for i in range(move_count):
        moves[_MOVE_SIZE, i] = sizes[moves[_MOVE_SIZE, i]]
    for i in range(len(rows)):
        write_offsets[i] = starts[rows[i]] + sizes[rows[i]]
        sizes[rows[i]] += added_sizes[i]
    return move_count, allocated_length, gap_length


@intrinsic
def _memmove(_: Any, target_address: Any, source_address: Any, byte_count: Any) -> Any:
    """C's memmove, which Numba does not expose. A loop over bytes is several times slower."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        source = builder.inttoptr(arguments[1], cgutils.voidptr_t)
        cgutils.raw_memmove(builder, target, source, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate_code


@kernel_no_alloc
def _copy_ranges(
    source: Array, source_offsets: Array, target: Array, target_offsets: Array, sizes: Array, item_size: int
) -> None:
    """Copy ranges between byte arrays, which may overlap. Offsets and sizes count items of `item_size` bytes."""
    source_base = np.int64(source.ctypes.data)
    target_base = np.int64(target.ctypes.data)
    for i in range(len(sizes)):
        source_address = source_base + source_offsets[i] * item_size
        target_address = target_base + target_offsets[i] * item_size
        _memmove(target_address, source_address, sizes[i] * item_size)  # type: ignore[call-arg]


@kernel_no_alloc
def _compare_ranges(
    first: Array,
    first_offsets: Array,
    second: Array,
    second_offsets: Array,
    sizes: Array,
    item_size: int,
    is_different: Mask,
) -> None:
    """Set `is_different` for each range in which two byte arrays differ. It reads no range for which that is set."""
    for i in range(len(sizes)):
        if not is_different[i]:
            first_start = np.uint64(first_offsets[i] * item_size)
            second_start = np.uint64(second_offsets[i] * item_size)
            difference = np.uint8(0)
            for j in range(np.uint64(sizes[i] * item_size)):
                difference |= first[first_start + j] ^ second[second_start + j]
            is_different[i] = difference != 0
