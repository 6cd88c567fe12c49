"""Reads the CSV files that list accounts: true pairs, pairs to score, entities and similarity triplets."""

from pathlib import Path
from typing import NamedTuple

from streamer.connectors.batches import InputFile, ReadStatistics, Source
from streamer.connectors.files import csv_reader
from streamer.connectors.files.streams import decode_stream
from streamer.connectors.tabular.cell_parsers import parse_id
from streamer.connectors.tabular.column_aliases import normalize_column_name
from streamer.errors import UsageError
from streamer.network_names import normalize_network_name

_PAIR_COLUMNS = ("network", "account", "other_network", "other_account")
_ENTITY_COLUMNS = ("network", "account", "entity")
_TRIPLET_COLUMNS = ("network", "account", "closer", "farther")


class AccountRef(NamedTuple):
    """An account's network name and its id on that network."""

    network: str
    id: str

    def __str__(self) -> str:
        return f"{self.network}/{self.id}"


class Triplet(NamedTuple):
    """A judgement that `account` is more similar to `closer` than to `farther`."""

    account: AccountRef
    closer: AccountRef
    farther: AccountRef


def read_pairs(path: Path) -> list[tuple[AccountRef, AccountRef]]:
    return [
        (AccountRef(network, account), AccountRef(other_network, other_account))
        for network, account, other_network, other_account in _read_columns(path, _PAIR_COLUMNS)
    ]


def read_entities(path: Path) -> dict[AccountRef, str]:
    """Return the owner of each account in the file at `path`."""
    return {AccountRef(network, account): entity for network, account, entity in _read_columns(path, _ENTITY_COLUMNS)}


def read_triplets(path: Path) -> list[Triplet]:
    return [
        Triplet(AccountRef(network, account), AccountRef(network, closer), AccountRef(network, farther))
        for network, account, closer, farther in _read_columns(path, _TRIPLET_COLUMNS)
    ]


def _read_columns(path: Path, columns: tuple[str, ...]) -> list[list[str]]:
    """Return the values of `columns` in each row of the file at `path`.

    Raises `UsageError` for the first invalid row, because metrics on incomplete ground truth would mislead.
    """
    file = InputFile(str(path), Source(path), ReadStatistics())
    parsed_rows = []
    with path.open("rb") as stream:
        try:
            header, batches = csv_reader.parse_table(*decode_stream(stream, file), file)
        except UsageError:
            header = []
            batches = iter(())
        column_indices = _find_columns(path, header, columns)
        for line_numbers, rows in batches:
            for line_number, row in zip(line_numbers, rows, strict=True):
                cells = [row[index] if index < len(row) else "" for index in column_indices]
                try:
                    parsed_rows.append(list(map(_parse_cell, columns, cells, strict=True)))
                except ValueError as error:
                    file.reject_record(line_number, str(error))
    if file.errors:
        line_number, cause = min(file.errors)
        raise UsageError(f"{path}:{line_number}: {cause}")
    return parsed_rows


def _find_columns(path: Path, header: list[str], columns: tuple[str, ...]) -> list[int]:
    """Return the index in `header` of each of `columns`."""
    normalized_header = [normalize_column_name(name) for name in header]
    for column in columns:
        if normalize_column_name(column) not in normalized_header:
            raise UsageError(f"{path} has no column {column!r}: its header must name {', '.join(columns)}")
    return [normalized_header.index(normalize_column_name(column)) for column in columns]


def _parse_cell(column: str, cell: str) -> str:
    """Return the network name or account id in `cell`. Raises `ValueError` if it is invalid."""
    text = cell.strip()
    if not text:
        raise ValueError(f"{column!r} is empty")
    try:
        text.encode()  # Fails on the surrogates that represent undecodable bytes.
        return normalize_network_name(text) if column.endswith("network") else parse_id(text)
    except UnicodeError:
        raise ValueError("the row is not UTF-8 text: save the file as CSV UTF-8") from None
    except ValueError as error:
        raise ValueError(f"{column!r} {error}") from None
