"""The events that one mapping makes of the changes to a table's rows."""

from streamer.decoding import SECOND
from streamer.events import ID_SEPARATOR
from streamer.mappings.debezium import UNAVAILABLE_VALUE, RowChange
from streamer.mappings.deletions import DeletionLog
from streamer.mappings.event_builder import ENTRY_TYPES, EventBuilder, EventFields
from streamer.mappings.expressions import Row

_INVERSE_TYPES = {"profile": "erase", "follow": "unfollow", "join": "leave", "label": "label"}
_INVERSE_TYPES |= dict.fromkeys(ENTRY_TYPES, "delete")
_PLACEHOLDER_ID = "0"
_REPLICA_IDENTITY_ADVICE = "have the database log whole rows (PostgreSQL: ALTER TABLE ... REPLICA IDENTITY FULL)"


class RowEventBuilder:
    """Builds the event of a live row or the inverse event of a deleted one, and dates them in the order of changes."""

    def __init__(self, builder: EventBuilder) -> None:
        self._builder = builder
        self._event_type = builder.mapping.type
        self._is_entry = self._event_type in ENTRY_TYPES
        self._is_invertible = self._event_type in _INVERSE_TYPES
        self._inverse_field_names = [*builder.identity_names, "mutual", "time"]
        # A follow, join or label that is dated by its change supersedes any earlier delete by itself.
        has_own_time = self._is_entry or "time" in builder.expressions
        self.logs_deletions = self._event_type == "profile" or (self._is_invertible and has_own_time)

    def build_live_event(self, change: RowChange) -> EventFields | None:
        """Return the event of a created or updated row, or None if `when` excludes it."""
        if not self._builder.matches_row(change.row):
            return None
        event = self._builder.build_event(change.row)
        if change.operation == "update":
            unavailable_names = [name for name, value in event.items() if _is_unavailable(value)]
            if unavailable_names and self._is_entry:  # An entry replaces the stored one whole.
                return None
            for name in unavailable_names:
                del event[name]
            if attributes := event.get("attributes"):
                event["attributes"] = {name: value for name, value in attributes.items() if not _is_unavailable(value)}
        return event

    def find_deleted_fields(self, row: Row, key: Row) -> EventFields | None:
        """Return the fields that identify a deleted row's event, or None if the mapping does not apply to the row.

        `row` may have only its primary key, which is `key`, and nulls or defaults in the other columns.
        Raises ValueError if that does not identify the event.
        """
        builder = self._builder
        if not self._is_invertible:
            return None
        row = key | row
        fields = builder.read_fields(row, self._inverse_field_names)
        key_fields = builder.read_fields(key, builder.identity_names)
        non_key_names = [name for name in builder.identity_names if name not in key_fields]
        missing_names = [name for name in non_key_names if name not in fields]
        if key and all(fields.get(name) == _PLACEHOLDER_ID for name in non_key_names) and self._is_blank(row, key):
            missing_names = non_key_names
        if missing_names:
            subject = builder.describe_field(missing_names[0])
            raise ValueError(f"{subject} has no value in the deleted row: {_REPLICA_IDENTITY_ADVICE}")
        if builder.condition is None:
            return fields
        if key:
            is_condition_decidable = bool(non_key_names) or builder.condition.columns <= key.keys()
        else:
            is_condition_decidable = all(row.get(column) for column in builder.condition.columns)
        return fields if not is_condition_decidable or builder.matches_row(row) else None

    def find_replaced_fields(self, change: RowChange) -> EventFields | None:
        """Return the fields that identify a row's previous event, if an update changed them, as a new `target` does."""
        if not change.previous_row or not self._is_invertible:
            return None
        builder = self._builder
        previous_fields = builder.read_fields(change.previous_row, self._inverse_field_names)
        fields = builder.read_fields(change.row, builder.identity_names)
        changed_names = [name for name in builder.identity_names if previous_fields.get(name) != fields.get(name)]
        is_complete = all(name in previous_fields for name in builder.identity_names)
        is_replaced = is_complete and any(previous_fields[name] != _PLACEHOLDER_ID for name in changed_names)
        return previous_fields if is_replaced and builder.matches_row(change.previous_row) else None

    def get_row_name(self, fields: EventFields) -> str:
        """Return the name under which the row of `fields` is in a DeletionLog."""
        identity = [fields[name] for name in self._builder.identity_names if name != "network"]
        return ID_SEPARATOR.join((self._event_type, fields["network"], *identity))

    def date_live_event(
        self, event: EventFields, change: RowChange, change_time: int, deletions: DeletionLog
    ) -> list[EventFields]:
        """Date `event` so that it supersedes the row's earlier changes. Returns it, after a restore if it needs one."""
        row_time = event.get("time")
        delete_time = deletions.get_time(self.get_row_name(event)) if self.logs_deletions else None
        if row_time is None and self._is_entry and change.time is None and delete_time is None:
            event["time"] = None  # A saved record that has no time must not move its account's window.
        elif row_time is None:
            event["time"] = change_time
        elif change.operation == "update" and self._is_entry:
            # An edit must stay near its entry's time, so it is later by only a microsecond for each second.
            event["time"] += 1 + max(0, change_time - row_time) // SECOND
        elif change.operation == "update":
            event["time"] = max(row_time, change_time)

        if delete_time is None or delete_time >= change_time:
            return [event]
        if event["time"] <= delete_time:
            event["time"] = change_time
        if self._event_type != "profile":
            return [event]
        # Being dated just after the delete, the restore lifts no erase that an operator has sent since.
        restore = {"type": "restore", "network": event["network"], "account": event["account"]}
        return [restore | {"time": delete_time + 1}, event]

    def build_inverse_event(self, fields: EventFields, change_time: int, deletions: DeletionLog) -> EventFields:
        """Return the event that undoes the one of `fields`, and record the delete in `deletions`."""
        if self.logs_deletions:
            self._log_deletion(fields, change_time, deletions)
        event = fields | {"type": _INVERSE_TYPES[self._event_type], "time": change_time}
        if self._event_type != "profile":
            event["time"] = max(change_time, fields.get("time", change_time))
        if self._event_type == "label":
            event["same"] = None
        elif self._is_entry and "id" not in event:
            event["id"] = f"{self._event_type.capitalize()}{ID_SEPARATOR}{event.pop('target')}"
        return event

    def _log_deletion(self, fields: EventFields, change_time: int, deletions: DeletionLog) -> None:
        row_name = self.get_row_name(fields)
        previous_time = deletions.get_time(row_name) or 0
        if change_time <= previous_time:
            return
        if self._event_type == "profile":
            erase_time = deletions.get_erase_time(fields["network"], fields["account"])
            if erase_time is not None and previous_time < erase_time < change_time:
                return  # An operator erased the account first, so creating the row again must not restore it.
        deletions.set_time(row_name, change_time)

    def _is_blank(self, row: Row, key: Row) -> bool:
        """Return whether every mapped column outside `key` is null, zero or empty, as in a row that was not logged."""
        expressions = [expression for name, expression in self._builder.expressions.items() if name != "time"]
        return not any(row.get(column) for expression in expressions for column in expression.columns - key.keys())


def _is_unavailable(value: object) -> bool:
    return value in (UNAVAILABLE_VALUE, [UNAVAILABLE_VALUE])
