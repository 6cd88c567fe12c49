"""The fast path of decoding, which recognises the entries and follows that are certainly valid.

It rejects nothing: `EventDecoder` decides on every other record. The field rules are derived from the event classes.
"""

from datetime import datetime
from typing import Any, NamedTuple, get_args

import numpy as np
from msgspec import inspect

from streamer import limits
from streamer.arrays import Array, Ragged, kernel_no_alloc
from streamer.arrays.types import Mask, Timestamps
from streamer.columnar import json_scanner
from streamer.columnar.byte_strings import find_string
from streamer.columnar.json_scanner import ABSENT, DECIMAL, INTEGER, NULL, STRING, MemberColumns
from streamer.columnar.time_parser import UNRECOGNISED, parse_rfc3339, parse_unix_time
from streamer.decoding import MAX_TIME_LEAD, MILLISECOND, UNDATED, get_current_time
from streamer.events import ID_FIELDS, Delete, Entry, Event, Follow, Reaction

EVENT_TYPES: tuple[Any, ...] = get_args(Event)
COLUMNAR_TYPES = (Entry, Delete, Follow)
"""The base classes of the events whose fields are all in FIELD_NAMES."""
FIELD_NAMES = (
    *("network", "account", "id", "text", "tags", "links", "mentions", "target", "target_account", "target_text"),
    *("mutual", "time", "type"),
)
NETWORK, ACCOUNT, ID, TEXT, TAGS, LINKS, MENTIONS, TARGET, TARGET_ACCOUNT, TARGET_TEXT, MUTUAL, TIME, TYPE = range(13)
NO_EVENT = -1
"""The type index of a record that was not recognised, or was rejected."""


class _FieldRules(NamedTuple):
    """The values that the fast path accepts. The arrays are indexed by event type and then by field."""

    kind_masks: Array  # A bit for each accepted kind of value.
    max_sizes: Array  # In bytes, or 0 for a field that the type ignores.


def get_type_mask(base_classes: type | tuple[type, ...]) -> Mask:
    """Return, by type index, whether the type is a subclass of `base_classes`. The item at NO_EVENT is False."""
    return np.array([*(issubclass(event_type, base_classes) for event_type in EVENT_TYPES), False])


def scan_events(records: Ragged, timestamps: Timestamps) -> tuple[MemberColumns, Array, Timestamps]:
    """Return the fields, the index in EVENT_TYPES and the time of each record. Network names are not checked."""
    fields, is_recognised = json_scanner.scan_objects(records, _FIELD_NAMES)
    is_recognised &= records.size <= limits.MAX_RECORD_BYTES
    type_indices = np.full(len(is_recognised), NO_EVENT, np.int8)
    times = np.zeros(len(is_recognised), np.int64)
    _check_events(fields, is_recognised, timestamps, _TYPE_TAGS, _FIELD_RULES, type_indices, times)

    is_unidentified = _IS_REACTION[type_indices] & (fields.sizes[ID] + fields.sizes[TARGET] == 0)
    is_undated_delete = _IS_DELETE[type_indices] & (times == UNDATED)
    type_indices[is_unidentified | is_undated_delete | (times > get_current_time() + MAX_TIME_LEAD)] = NO_EVENT
    return fields, type_indices, times


def _describe_values(annotation: inspect.Type) -> tuple[list[int], int]:
    """Return the kinds of value that `annotation` accepts, and a size in bytes up to which it accepts them all."""
    match annotation:
        case inspect.UnionType(types=alternatives):
            descriptions = [_describe_values(alternative) for alternative in alternatives]
            return [kind for kinds, _ in descriptions for kind in kinds], min(size for _, size in descriptions)
        case inspect.StrType(min_length=None | 1 as min_length, max_length=int(max_length), pattern=None):
            return [STRING] if min_length else [STRING, json_scanner.EMPTY_STRING], max_length
        case inspect.ListType(item_type=inspect.StrType() as item_type, min_length=None, max_length=int(max_length)):
            return [json_scanner.STRING_LIST], min(max_length, _describe_values(item_type)[1])
    kinds_by_annotation = [
        (inspect.NoneType(), [NULL]),
        (inspect.BoolType(), [json_scanner.FALSE, json_scanner.TRUE]),
        (inspect.FloatType(), [INTEGER, DECIMAL]),
        (inspect.type_info(datetime), [STRING]),
    ]
    return next((kinds for other, kinds in kinds_by_annotation if other == annotation), []), limits.MAX_RECORD_BYTES


def _derive_field_rules() -> _FieldRules:
    shape = (len(EVENT_TYPES), len(FIELD_NAMES))
    rules = _FieldRules(kind_masks=np.zeros(shape, np.int64), max_sizes=np.zeros(shape, np.int64))
    for type_index in np.flatnonzero(get_type_mask(COLUMNAR_TYPES)).tolist():
        rules.kind_masks[type_index] = -1
        struct_type: Any = inspect.type_info(EVENT_TYPES[type_index])
        for field in struct_type.fields:
            kinds, max_size = _describe_values(field.type)
            if field.name in ID_FIELDS:
                kinds.append(INTEGER)
            if not field.required:
                kinds.append(ABSENT)
            rules.kind_masks[type_index, FIELD_NAMES.index(field.name)] = sum(1 << kind for kind in set(kinds))
            rules.max_sizes[type_index, FIELD_NAMES.index(field.name)] = max_size
    return rules


@kernel_no_alloc
def _check_events(
    fields: MemberColumns,
    is_recognised: Array,
    timestamps: Array,
    type_tags: Ragged,
    rules: _FieldRules,
    type_indices: Array,
    times: Array,
) -> None:
    """Write the type index and the time of each object that satisfies `rules`, and clear the fields that it ignores."""
    for row in range(len(times)):
        if not is_recognised[row] or fields.kinds[TYPE, row] != STRING:
            continue
        type_index = find_string(type_tags, fields.data, fields.starts[TYPE, row], fields.sizes[TYPE, row])
        if type_index < 0:
            continue
        is_valid = True
        for field in range(TYPE):
            if not rules.max_sizes[type_index, field]:
                fields.sizes[field, row] = 0
            is_valid &= (rules.kind_masks[type_index, field] >> fields.kinds[field, row]) & 1 == 1
            is_valid &= fields.sizes[field, row] <= rules.max_sizes[type_index, field]
        if not is_valid:
            continue

        time_kind = fields.kinds[TIME, row]
        time_start = fields.starts[TIME, row]
        if time_kind == STRING:
            times[row] = parse_rfc3339(fields.data, time_start, time_start + fields.sizes[TIME, row])
        elif time_kind == ABSENT and timestamps[row] >= 0:
            times[row] = min(timestamps[row], UNRECOGNISED // MILLISECOND) * MILLISECOND
        elif time_kind <= NULL:
            times[row] = UNDATED
        else:
            times[row] = parse_unix_time(fields.data, time_start, time_start + fields.sizes[TIME, row])
        if times[row] != UNRECOGNISED:
            type_indices[row] = type_index


_FIELD_NAMES = Ragged.from_bytes([name.encode() for name in FIELD_NAMES])
_TYPE_TAGS = Ragged.from_bytes([event_type.__struct_config__.tag.encode() for event_type in EVENT_TYPES])
_FIELD_RULES = _derive_field_rules()
_IS_REACTION = get_type_mask(Reaction)
_IS_DELETE = get_type_mask(Delete)
