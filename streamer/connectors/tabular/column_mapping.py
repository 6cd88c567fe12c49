"""Infers a table's event type, and maps its columns to event fields."""

import re
from collections.abc import Iterable, Sequence
from typing import NoReturn

from streamer.connectors.batches import InputFile
from streamer.connectors.jetstream.messages import DEFAULT_NETWORK as BLUESKY_NETWORK
from streamer.connectors.tabular.cell_parsers import MISSING_VALUE_MARKERS, is_attribute_object, is_boolean
from streamer.connectors.tabular.column_aliases import (
    ATTRIBUTE_PREFIX,
    AUTHOR_ALIASES,
    EDGE_ALIASES,
    EVENT_TYPES,
    FALLBACK_ACCOUNT_ALIASES,
    FIELD_ALIASES,
    FIELDS_BY_EVENT_TYPE,
    NAME_PART_ALIASES,
    normalize_column_name,
    parse_network_name,
)
from streamer.connectors.tabular.tweet_references import REFERENCE_ALIASES
from streamer.errors import UsageError

_PROFILE_FIELDS = ("handle", "name", "bio", "location", "links", "active", "discoverable")
_ENTRY_TYPES = ("post", "share", "like", "comment")
_REQUIRED_FIELD_BY_TYPE = {
    "follow": "target",
    "unfollow": "target",
    "join": "group",
    "leave": "group",
    "delete": "id",
    "label": "other_account",
    "post": "text",
}
_HANDLE_ALIASES = FIELD_ALIASES["handle"] + AUTHOR_ALIASES["author_handle"]
_MAX_TIME_OF_DAY_LENGTH = 15
_SEPARATED_USER_NAME = re.compile(r"user[\W_]name", re.IGNORECASE)
_PROFILE_ONLY_NAMES = ("displayname", "fullname", "realname", "bio", "biography")
"""Column names that cannot describe an entry, as `name` and `location` can."""

type SampleRows = Sequence[Sequence[str]]


class ColumnMapping:
    """The mapping from a table's columns to event fields, inferred from its header and first rows.

    The constructor raises `UsageError` if the table lacks a required column.
    """

    def __init__(self, header: Sequence[str], sample_rows: SampleRows, file: InputFile) -> None:
        source = file.source
        self._file = file
        self._sample_rows = sample_rows
        self._user_name_indices: list[int] = []
        self._header = [name.strip() for name in header]
        self._unmapped_names = dict(enumerate(map(normalize_column_name, header)))
        self.columns: dict[str, list[int]] = {}
        """The column indices of each field. The cells of several columns are joined with spaces.

        Besides the events' fields, there are those of `AUTHOR_ALIASES` and `REFERENCE_ALIASES`, Bluesky's `labels`,
        and the members of `attributes`.
        """
        self.constants: dict[str, object] = dict(source.default_fields)
        """The values of fields that have no column, or whose cell is blank."""

        self._map_explicit_columns()
        self._map_recognized_columns()
        has_mixed_types = "type" in self.columns and not source.type
        self.event_type = None if has_mixed_types else self._infer_event_type()
        if self.event_type:
            self._apply_event_type(self.event_type)
        else:
            self._merge_author_columns()
        if source.undirected:
            self.constants["mutual"] = True
        if self._user_name_indices:
            self.columns.setdefault("account", self._user_name_indices)
        if "account" in self.columns:
            self.constants.pop("account", None)
        elif "account" not in self.constants:
            alternative = "" if self.event_type == "profile" else " or, if all rows have the same, give --account ID"
            self._raise_usage_error(
                f"no column names the account: say which does with --column THEIRS=account{alternative}"
            )
        if "network" not in self.columns and "network" not in self.constants:
            self._raise_usage_error("no column names the network: put --network NAME before the file")
        file.add_note(self._format_summary())

    @property
    def used_indices(self) -> set[int]:
        """The indices of the mapped columns."""
        return {index for indices in self.columns.values() for index in indices}

    @property
    def attribute_fields(self) -> list[str]:
        """The mapped fields that are one member of `attributes`."""
        return [field for field in self.columns if field.startswith(ATTRIBUTE_PREFIX)]

    def _map_explicit_columns(self) -> None:
        """Map the columns that `--column` names."""
        for column, field in self._file.source.columns.items():
            index = self._find_explicit_column(column)
            if index is None:
                continue
            # A handle or a name that serves as the account id is still evidence, so it is mapped to both fields.
            is_handle_or_name = self._unmapped_names.get(index) in _HANDLE_ALIASES + FIELD_ALIASES["name"]
            if not (field == "account" and is_handle_or_name):
                self._unmapped_names.pop(index, None)
            self._file.statistics.matched_columns.add(column)
            if field:
                self.columns.setdefault(field, []).append(index)

    def _find_explicit_column(self, column: str) -> int | None:
        """Return the index of the first column named `column`, or else of the one with that 1-based number."""
        if column.strip() in self._header:
            return self._header.index(column.strip())
        for index, name in enumerate(self._header):
            if normalize_column_name(name) == normalize_column_name(column):
                return index
        return next((index for index in range(len(self._header)) if str(index + 1) == column), None)

    def _map_recognized_columns(self) -> None:
        """Map the remaining columns by their names."""
        self._detect_display_names()
        names = list(self._unmapped_names.values())
        for source_name, target_names in EDGE_ALIASES.items():
            if source_name in names and self._map_field("target", target_names):
                self._map_field("account", [source_name])
        self._map_date_with_time()
        self._map_name_parts()
        for field, aliases in (AUTHOR_ALIASES | FIELD_ALIASES).items():
            self._map_field(field, aliases)
        if "network" not in self.constants:
            self._map_field("network", ["platform"])
        if "type" in self.columns:
            self._check_type_column()
        self._check_other_id_column()
        if self._is_inferred_from("attributes", ("attributes",)):
            cells = self._list_sample_cells(self.columns["attributes"][0])
            if not cells or not all(map(is_attribute_object, cells)):
                del self.columns["attributes"]

    def _detect_display_names(self) -> None:
        """Treat `user_name` as the user's name if another column has the handle, or if its values are not handles."""
        for index, name in self._unmapped_names.items():
            if not _SEPARATED_USER_NAME.fullmatch(self._header[index]):
                continue
            other_names = {name for other_index, name in self._unmapped_names.items() if other_index != index}
            cells = self._list_sample_cells(index)
            has_spaces = 2 * sum(" " in cell for cell in cells) > len(cells)
            if has_spaces or "handle" in self.columns or not other_names.isdisjoint(_HANDLE_ALIASES):
                self._unmapped_names[index] = "authorname"
                self._user_name_indices = [index]

    def _map_date_with_time(self) -> None:
        """Map `time` to two columns, if one has the date and the other the time of day."""
        indices = {name: index for index, name in self._unmapped_names.items()}
        if "date" in indices and "time" in indices:
            time_cells = self._list_sample_cells(indices["time"])
            if all(":" in cell and len(cell) <= _MAX_TIME_OF_DAY_LENGTH for cell in time_cells):
                self._map_columns("time", [indices["date"], indices["time"]])

    def _map_name_parts(self) -> None:
        """Map `name` to the columns of a first, a middle and a last name, unless a `name` column has all of it."""
        if "name" in self.columns:
            return
        first, middle, last = (self._find_column(aliases) for aliases in NAME_PART_ALIASES)
        name = self._find_column(["name"])
        if name is not None:
            if last is None or first is not None:
                return
            if any(row[last].strip() and row[last].strip().lower() in row[name].lower() for row in self._sample_rows):
                return
            first = name
        elif None in (first, last) and self._find_column(FIELD_ALIASES["name"]) is not None:
            return
        if first is not None or last is not None:
            self._map_columns("name", [index for index in (first, middle, last) if index is not None])

    def _check_type_column(self) -> None:
        """Remap or ignore a `type` column that holds something other than event types."""
        values = {cell.lower() for cell in self._list_sample_cells(self.columns["type"][0])}
        if values & {"directed", "undirected"}:
            self.columns.setdefault("mutual", self.columns.pop("type"))
        elif self._sample_rows and values.isdisjoint(EVENT_TYPES) and "network" not in self.columns:
            del self.columns["type"]

    def _check_other_id_column(self) -> None:
        """Ignore `other_id` in a table of profiles, where it is an id in some other system."""
        if not self._is_inferred_from("other_account", ("otherid", "id2")) or self._file.source.type == "label":
            return
        has_booleans = "same" in self.columns and all(map(is_boolean, self._list_sample_cells(self.columns["same"][0])))
        has_names = "same" in self.columns and not has_booleans and self._is_inferred_from("same", ("label",))
        has_other_network = "other_network" in self.columns or "other_network" in self.constants
        has_profile_fields = not self.columns.keys().isdisjoint((*_PROFILE_FIELDS, *AUTHOR_ALIASES))
        if has_names or (has_profile_fields and not has_booleans and not has_other_network):
            del self.columns["other_account"]

    def _infer_event_type(self) -> str:
        explicit_type = self._file.source.type
        has_pairs = "other_account" in self.columns or self._map_network_columns(explicit_type == "label")
        fields = self.columns.keys()
        # `--type` also applies to later files, so a table of pairs that cannot be of that type overrides it.
        if explicit_type and (not has_pairs or _REQUIRED_FIELD_BY_TYPE.get(explicit_type, "handle") in fields):
            return explicit_type
        if has_pairs:
            return "label"
        if "target" in fields:
            return "comment" if "text" in fields else "follow"
        if "text" in fields:
            return "post"
        if "group" in fields and fields.isdisjoint(("handle", "bio", "location", "author_bio")):
            return "join"
        return "profile"

    def _map_network_columns(self, allow_unknown_networks: bool) -> bool:
        """Map the two columns of a table of pairs that are named after networks. Return whether there are two."""
        networks = {
            index: parse_network_name(self._header[index]) for index, name in self._unmapped_names.items() if name
        }
        indices = [index for index, network in networks.items() if network in self._file.statistics.networks]
        if len(indices) != 2 and allow_unknown_networks:
            indices = list(networks)
        if len(indices) != 2 or not self.columns.keys().isdisjoint(("account", "handle", "text", "target")):
            return False
        for prefix, index in zip(("", "other_"), indices, strict=True):
            self.columns[f"{prefix}account"] = [index]
            self.constants[f"{prefix}network"] = networks[index]
        return True

    def _apply_event_type(self, event_type: str) -> None:
        """Remap the columns whose meaning depends on `event_type`, and check that it has those that it requires.

        A `type` column overrides `event_type` row by row. Without one, columns that it has no field for are dropped.
        """
        self.constants["type"] = event_type
        if event_type in _ENTRY_TYPES and "type" not in self.columns:
            self._remap_entry_columns(event_type)
        else:
            self._merge_author_columns()
        if event_type == "profile":
            self._remap_profile_columns()
        self._map_fallback("account", "handle")
        if event_type == "label":
            self._map_fallback("account", "id")
            self._map_fallback("other_account", "target")
        row_types = {event_type}
        if "type" in self.columns:
            row_types = {row[self.columns["type"][0]].strip().lower() or event_type for row in self._sample_rows}
            if event_type in _ENTRY_TYPES:
                self._map_fallback("author_handle", "handle")
        else:
            allowed_fields = {*FIELDS_BY_EVENT_TYPE[event_type], *AUTHOR_ALIASES, *REFERENCE_ALIASES, "labels"}
            allowed_fields.update(self.attribute_fields)
            self.columns = {field: indices for field, indices in self.columns.items() if field in allowed_fields}

        missing_column_message = self._describe_missing_columns(event_type)
        if missing_column_message and row_types == {event_type}:
            self._raise_usage_error(missing_column_message)
        elif missing_column_message:
            self.event_type = None  # The rows of other types are still valid.
        elif event_type == "label" and "same" not in self.columns:
            self.constants["same"] = True

    def _merge_author_columns(self) -> None:
        """Map the columns of `AUTHOR_ALIASES` to the fields of a profile, for rows that are not only entries."""
        for author_field in AUTHOR_ALIASES:
            field = author_field.removeprefix("author_")
            indices = self.columns.pop(author_field, None)
            if indices and field in _PROFILE_FIELDS:
                self.columns.setdefault(field, indices)
            elif indices:
                self._unmapped_names[indices[0]] = field

    def _remap_entry_columns(self, event_type: str) -> None:
        """Map the columns that describe an entry's author, and those by which a tweet refers to another."""
        columns = self.columns
        explicit_fields = self._file.source.columns.values()
        has_handle = "handle" in columns or "author_handle" in columns
        for field in ("handle", "name", "bio", "location"):
            if field in explicit_fields and field in columns:
                columns[f"author_{field}"] = columns[field]
            elif (
                field == "handle"
                or (field == "name" and has_handle)
                or self._is_inferred_from(field, (*_PROFILE_ONLY_NAMES, *NAME_PART_ALIASES[0]))
            ):
                self._map_fallback(f"author_{field}", field)
        self._map_fallback("account", "author_handle")
        if event_type == "post":
            for field, aliases in REFERENCE_ALIASES.items():
                self._map_field(field, aliases)

    def _remap_profile_columns(self) -> None:
        """In a table of profiles, `id` is the account, `user` its handle, `label` its name, `description` its bio."""
        columns = self.columns
        is_account_a_handle = "id" in columns and self._is_inferred_from("account", ("user", "author", "member"))
        if is_account_a_handle and "handle" not in columns:
            columns["handle"] = columns.pop("account")
        if self._is_inferred_from("same", ("label",)):
            columns.setdefault("name", columns.pop("same"))
        self._map_fallback("account", "id")
        self._map_fallback("account", "handle")
        self._map_field("account", FALLBACK_ACCOUNT_ALIASES)
        self._map_fallback("bio", "description")
        self._map_field("author_protected", ["protected"])
        account_ids = self._list_sample_cells(columns["account"][0]) if "account" in columns else []
        if any(account_id.startswith(("did:plc:", "did:web:")) for account_id in account_ids):
            self.constants.setdefault("network", BLUESKY_NETWORK)
            if not self._map_field("labels", ["labels", "selflabels"]) and "discoverable" not in columns:
                self._file.add_note("no `labels` column, so it does not say whether these Bluesky accounts opted out")

    def _describe_missing_columns(self, event_type: str) -> str | None:
        """Return the error message for a column that `event_type` requires and the table lacks, or None."""
        profile_fields = (*_PROFILE_FIELDS, "labels", "attributes", *self.attribute_fields)
        if event_type == "profile" and self.columns.keys().isdisjoint(profile_fields):
            return "no column is usable: say what one holds with --column THEIRS=OURS, such as --column nom=name"
        required_field = _REQUIRED_FIELD_BY_TYPE.get(event_type)
        if required_field and required_field not in self.columns:
            return (
                f"a {event_type} needs `{required_field}`: "
                f"say which column holds it with --column THEIRS={required_field}"
            )
        if event_type == "label":
            networks = [self.constants.get(field) for field in self._list_constant_network_fields()]
            if None in networks or len(set(networks)) < len(networks):
                return "known pairs need both networks: put --network A --other-network B before the file"
        return None

    def _list_constant_network_fields(self) -> list[str]:
        """Return the event type's network fields that have no column."""
        fields = ("network", "other_network") if self.event_type == "label" else ("network",)
        return [field for field in fields if field not in self.columns]

    def _map_field(self, field: str, aliases: Iterable[str]) -> bool:
        """Map `field`, if it has no column, to the first alias among the unmapped columns. Return whether it did."""
        index = None if field in self.columns else self._find_column(aliases)
        if index is not None:
            self._map_columns(field, [index])
        return index is not None

    def _find_column(self, aliases: Iterable[str]) -> int | None:
        """Return the index of the unmapped column that has the first of `aliases` to occur.

        Raises `UsageError` if two such columns have different values.
        """
        for alias in aliases:
            indices = [index for index, name in self._unmapped_names.items() if name == alias]
            for index in indices[1:]:
                cell_pairs = [(row[indices[0]].strip(), row[index].strip()) for row in self._sample_rows]
                if any(first != other and other not in MISSING_VALUE_MARKERS for first, other in cell_pairs):
                    self._raise_usage_error(
                        f"two columns are named {alias!r} and differ: ignore one by its number, "
                        f"with --column {indices[0] + 1}= or --column {index + 1}="
                    )
            if indices:
                return indices[0]
        return None

    def _list_sample_cells(self, index: int) -> list[str]:
        """Return the values in the first rows of the column at `index`."""
        cells = (row[index].strip() for row in self._sample_rows)
        return [cell for cell in cells if cell not in MISSING_VALUE_MARKERS]

    def _map_columns(self, field: str, indices: list[int]) -> None:
        """Map `field`, if it has no column, to the unmapped columns at `indices`."""
        if field not in self.columns:
            self.columns[field] = indices
            for index in indices:
                del self._unmapped_names[index]

    def _map_fallback(self, field: str, fallback_field: str) -> None:
        """Map `field`, if it has no column, to the columns of `fallback_field`."""
        if fallback_field in self.columns:
            self.columns.setdefault(field, self.columns[fallback_field])

    def _is_inferred_from(self, field: str, aliases: tuple[str, ...]) -> bool:
        """Return whether `field` was mapped by one of `aliases`, and not by `--column`."""
        if field not in self.columns or field in self._file.source.columns.values():
            return False
        return normalize_column_name(self._header[self.columns[field][0]]) in aliases

    def _format_summary(self) -> str:
        """Describe the event type, the networks, the columns that were renamed and those that are ignored."""
        summary = f"{self.event_type or 'event'}s"
        networks = [str(self.constants[field]) for field in self._list_constant_network_fields()]
        if networks:
            summary += f" of {' and '.join(networks)}"
        for field, indices in self.columns.items():
            names = [self._header[index] for index in indices]
            if normalize_column_name(names[0]) != normalize_column_name(field):
                summary += f", {field} from {' + '.join(names)}"
        used_indices = self.used_indices
        ignored_names = [name for index, name in enumerate(self._header) if name and index not in used_indices]
        if ignored_names:
            summary += f"; ignored columns: {', '.join(ignored_names)}"
        return summary

    def _raise_usage_error(self, cause: str) -> NoReturn:
        column_names = ", ".join(map(ascii, self._header))
        raise UsageError(f"{self._file.name}: {cause}. Its columns are {column_names[:300]}")
