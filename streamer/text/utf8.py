"""UTF-8 decoding and encoding in kernels."""

import numpy as np

from streamer.arrays import Array, kernel_no_alloc

MAX_ASCII = 0x7F
MAX_CHARACTER_BYTES = 4


@kernel_no_alloc
def count_character_bytes(code_point: int) -> int:
    """Return the length of the encoding of `code_point`."""
    return 1 + (code_point > MAX_ASCII) + (code_point >= 0x800) + (code_point >= 0x10000)


@kernel_no_alloc
def read_code_point(data: Array, offset: int) -> tuple[int, int]:
    """Return the code point at `offset` and the offset of the next one. The encoding must be complete."""
    first_byte = np.int64(data[np.uint64(offset)])
    if first_byte <= MAX_ASCII:
        return first_byte, offset + 1
    length = 2 + (first_byte >= 0xE0) + (first_byte >= 0xF0)
    code_point = first_byte & MAX_ASCII >> length
    for index in range(offset + 1, offset + length):
        code_point = code_point << 6 | data[index] & 0x3F
    return code_point, offset + length


@kernel_no_alloc
def write_code_point(data: Array, offset: int, code_point: int) -> int:
    """Write the encoding of `code_point` at `offset`, and return the offset that follows it."""
    if code_point <= MAX_ASCII:
        data[np.uint64(offset)] = code_point
        return offset + 1
    length = count_character_bytes(code_point)
    for index in range(offset + length - 1, offset, -1):
        data[index] = 0x80 | code_point & 0x3F
        code_point >>= 6
    data[offset] = 0xF00 >> length & 0xFF | code_point  # The first byte starts with `length` set bits.
    return offset + length
