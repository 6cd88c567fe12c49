"""Converts the rows of an output table into an Arrow table, whose schema follows from the table's value class."""

from collections.abc import Iterable

import msgspec
import pyarrow as pa
from msgspec import inspect

from streamer.outputs import Value

_SCALAR_TYPES = {
    inspect.StrType: pa.string(),
    inspect.FloatType: pa.float64(),
    inspect.IntType: pa.int64(),
    inspect.BoolType: pa.bool_(),
}


def build_arrow_table(value_class: type[Value], rows: Iterable[Value]) -> pa.Table:
    """Return a row for each of `rows`, with a column for each field of `value_class`."""
    rows = list(rows)
    columns = {}
    for field in msgspec.structs.fields(value_class):
        values = msgspec.to_builtins([getattr(row, field.name) for row in rows])
        columns[field.name] = pa.array(values, _convert_type(inspect.type_info(field.type)))
    return pa.table(columns)


def _convert_type(type_info: inspect.Type) -> pa.DataType:
    match type_info:
        case inspect.StructType():
            return pa.struct({field.name: _convert_type(field.type) for field in type_info.fields})
        case inspect.ListType():
            return pa.list_(_convert_type(type_info.item_type))
        case inspect.TupleType():
            return pa.list_(_convert_type(type_info.item_types[0]))
        case inspect.DictType():
            return pa.map_(_convert_type(type_info.key_type), _convert_type(type_info.value_type))
    return _SCALAR_TYPES[type(type_info)]
