"""MessagePack serialization of values that contain arrays."""

from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from streamer.arrays.ragged import Ragged
from streamer.arrays.types import Array

# MessagePack extension type codes.
_ARRAY_TYPE_CODE = 1
_RAGGED_TYPE_CODE = 2

_decode_array_fields = msgspec.msgpack.Decoder(tuple[msgspec.Raw, list[int], bytearray]).decode


def serialize_arrays(value: Any) -> bytes:
    """Encode lists, tuples, dicts and Structs of plain values, arrays and contiguous `Ragged` arrays."""
    return msgspec.msgpack.encode(_convert_to_extensions(value))


def deserialize_arrays(data: bytes | memoryview) -> Any:
    """Decode the result of `serialize_arrays`. Each tuple and Struct becomes the list of its fields."""
    return msgspec.msgpack.decode(data, ext_hook=_decode_extension)


def _convert_to_extensions(value: Any) -> Any:
    """Return `value` with every array replaced by a MessagePack extension value."""
    if isinstance(value, np.ndarray):
        fields = (_encode_dtype(value.dtype), value.shape, value.ravel().view(np.uint8).data)
        return msgspec.msgpack.Ext(_ARRAY_TYPE_CODE, msgspec.msgpack.encode(fields))
    if isinstance(value, Ragged):
        sizes = value.size.astype(np.min_scalar_type(value.size.max(initial=0)))
        return msgspec.msgpack.Ext(_RAGGED_TYPE_CODE, serialize_arrays([sizes, value.data]))
    if isinstance(value, msgspec.Struct):
        return [_convert_to_extensions(field) for field in msgspec.structs.astuple(value)]
    if isinstance(value, tuple):
        return [_convert_to_extensions(item) for item in value]
    if isinstance(value, dict):
        return {name: _convert_to_extensions(item) for name, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return [_convert_to_extensions(item) for item in value]
    return value


@cache
def _encode_dtype(dtype: np.dtype) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(dtype_to_descr(dtype)))


@cache
def _decode_dtype(description: bytes) -> np.dtype:
    return descr_to_dtype(msgspec.msgpack.decode(description))


def _decode_extension(type_code: int, data: memoryview) -> Array | Ragged:
    if type_code == _RAGGED_TYPE_CODE:
        sizes, items = msgspec.msgpack.decode(data, ext_hook=_decode_extension)
        return Ragged.from_sizes(sizes, items)
    description, shape, buffer = _decode_array_fields(data)
    array = np.frombuffer(buffer, _decode_dtype(bytes(description)))
    return array if len(shape) == 1 else array.reshape(shape)
