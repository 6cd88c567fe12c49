"""One entry of the setting `mappings`, validated and compiled."""

from difflib import get_close_matches
from types import NoneType
from typing import Any

from msgspec import UNSET, UnsetType, inspect

from streamer.events import Event
from streamer.mappings.conversions import (
    Converter,
    convert_debezium_time,
    convert_text,
    convert_time,
    list_alternatives,
    select_converter,
)
from streamer.mappings.expressions import Evaluator, Expression, Row, compile_expression, is_truthy
from streamer.settings import TopicMapping

type EventFields = dict[str, Any]
"""An event before it is encoded. Its `time`, if it has one, is in microseconds."""

REACTION_TYPES = ("share", "like", "comment")
ENTRY_TYPES = ("post", *REACTION_TYPES)
_UNCONVERTED_TEXT_TYPES = frozenset((str, NoneType, UnsetType))


type _CompiledField = tuple[str, str | None, Evaluator, Converter]
"""A field's name, the column if its expression is only that, its evaluator and its converter."""


class EventBuilder:
    """Builds the event of a row. The constructor raises ValueError if `mapping` has a wrong field or expression."""

    def __init__(self, mapping: TopicMapping) -> None:
        self.mapping = mapping
        self.expressions = {name: _compile_setting(name, text) for name, text in mapping.fields.items()}
        self.condition = _compile_setting("when", mapping.when) if mapping.when else None
        self._constant_fields = {"type": mapping.type} | ({"network": mapping.network} if mapping.network else {})

        event_fields = _get_event_fields(mapping.type)
        self._fields: list[_CompiledField] = []
        for name, expression in self.expressions.items():
            convert = select_converter(_get_field_type(mapping.type, event_fields, name))
            if name == "time":
                convert = convert_debezium_time if mapping.envelope == "debezium" else convert_time
            column = expression.path[0] if len(expression.path) == 1 else None
            self._fields.append((name, column, expression.evaluate, convert))
        self._dotted_names = [name for name in self.expressions if "." in name]
        for name in self._dotted_names:
            if name.partition(".")[0] in self.expressions:
                raise ValueError(f"`fields` has both `{name}` and the whole of `{name.partition('.')[0]}`")
        self.identity_names = self._list_identity_names(event_fields)
        """The mapped fields that tell the row's event from others of its type. None of them may be null."""

    def matches_row(self, row: Row) -> bool:
        """Return whether `row` passes the mapping's `when`."""
        if self.condition is None:
            return True
        try:
            result = self.condition.evaluate(row)
        except ValueError as error:
            raise ValueError(f"`when` of the {self.mapping.type} mapping: {error}") from None
        return result is True or (result is not False and is_truthy(result))

    def build_event(self, row: Row) -> EventFields:
        """Return the event of `row`. Raises ValueError if a value has the wrong type or the identity is incomplete."""
        event: EventFields = self._constant_fields.copy()
        try:
            for name, column, evaluate, convert in self._fields:
                value = row.get(column, UNSET) if column else evaluate(row)
                if value is None or (type(value) is str and convert is convert_text):
                    event[name] = value
                elif value is not UNSET:
                    event[name] = convert(value)
        except ValueError as error:
            raise ValueError(f"{self.describe_field(name)}: {error}") from None
        for name in self.identity_names:
            if not event.get(name):
                raise ValueError(f"{self.describe_field(name)} has no value in the record")
        for dotted_name in self._dotted_names:
            if dotted_name in event:
                name, _, member_name = dotted_name.partition(".")
                event.setdefault(name, {})[member_name] = event.pop(dotted_name)
        return event

    def build_columns(self, rows: list[Row]) -> dict[str, list[Any]]:
        """Return the fields of the events of `rows`, by name, with UNSET for an absent value.

        This is faster than `build_event`, but raises ValueError for all rows if one is invalid.
        """
        columns: dict[str, list[Any]] = {name: [value] * len(rows) for name, value in self._constant_fields.items()}
        for name, column, evaluate, convert in self._fields:
            values = [row.get(column, UNSET) for row in rows] if column else list(map(evaluate, rows))
            if convert is not convert_text or not _UNCONVERTED_TEXT_TYPES.issuperset(map(type, values)):
                values = [value if value is None or value is UNSET else convert(value) for value in values]
            if name in self.identity_names and not all(values):
                raise ValueError(f"{self.describe_field(name)} has no value in a record")
            columns[name] = values
        member_columns = {name: columns.pop(name) for name in self._dotted_names}
        for dotted_name, values in member_columns.items():
            name, _, member_name = dotted_name.partition(".")
            objects = columns.setdefault(name, [UNSET] * len(rows))
            for index, value in enumerate(values):
                if value is not UNSET:
                    objects[index] = (objects[index] or {}) | {member_name: value}
        return columns

    def read_fields(self, row: Row, names: list[str]) -> EventFields:
        """Return the constant fields, and those of `names` that have a valid value in `row`, which may be partial."""
        fields: EventFields = self._constant_fields.copy()
        for name, _, evaluate, convert in self._fields:
            if name not in names:
                continue
            try:
                value = evaluate(row)
                if value not in (UNSET, None, ""):
                    fields[name] = convert(value)
            except ValueError:
                continue
        return fields

    def describe_field(self, name: str) -> str:
        """Return the field `name` and its expression, as the subject of an error message."""
        return f'`{name} = "{self.expressions[name].text}"` of the {self.mapping.type} mapping'

    def _list_identity_names(self, event_fields: dict[str, inspect.Field]) -> list[str]:
        mapping = self.mapping
        if bool(mapping.network) == ("network" in mapping.fields):
            raise ValueError("give either `network`, or an expression for `network` in `fields`")
        required_names = [name for name, field in event_fields.items() if field.required and name != "network"]
        for name in required_names:
            if name not in mapping.fields:
                raise ValueError(f"`fields` lacks `{name}`, which a {mapping.type} requires")
        if mapping.type in REACTION_TYPES:
            if "id" not in mapping.fields and "target" not in mapping.fields:
                raise ValueError(f"`fields` lacks `id` or `target`, one of which a {mapping.type} requires")
            required_names.append("id" if "id" in mapping.fields else "target")
        return [name for name in ("network", *required_names) if name in mapping.fields and name != "same"]


def _compile_setting(name: str, text: str) -> Expression:
    try:
        return compile_expression(text)
    except ValueError as error:
        raise ValueError(f"`{name}`: {error}") from None


def _get_event_fields(event_type: str) -> dict[str, inspect.Field]:
    """Return the fields of `event_type`, by name, as the event's class defines them."""
    union: Any = inspect.type_info(Event)
    fields_by_type = {member.tag: member.fields for member in union.types}
    if event_type not in fields_by_type:
        raise ValueError(f"`type` is {event_type!r}, not one of {', '.join(fields_by_type)}")
    return {field.name: field for field in fields_by_type[event_type]}


def _get_field_type(event_type: str, event_fields: dict[str, inspect.Field], dotted_name: str) -> inspect.Type:
    """Return the type of a field or, for a name such as "field.member", of the members of a field that is an object."""
    name, dot, member_name = dotted_name.partition(".")
    if name not in event_fields:
        similar_names = get_close_matches(name, event_fields, 1)
        hint = f"did you mean `{similar_names[0]}`?" if similar_names else f"it has {', '.join(event_fields)}"
        raise ValueError(f"`{dotted_name}` is not a field of a {event_type}: {hint}")
    field_type = event_fields[name].type
    if not dot:
        return field_type
    for alternative in list_alternatives(field_type):
        if isinstance(alternative, inspect.DictType) and member_name:
            return alternative.value_type
    raise ValueError(f"`{dotted_name}` is not a field of a {event_type}: `{name}` is not an object")
