"""Opens a workbook (.xlsx, .xlsm, .xlsb, .xls or .ods), and selects the sheets to read."""

import os
import re
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from streamer import limits
from streamer.connectors.batches import EventBatch, InputFile
from streamer.connectors.files.zip_archive import WORKBOOK_SUFFIXES_BY_MEMBER
from streamer.connectors.tabular.dates import EXCEL_1904_EPOCH, EXCEL_EPOCH, DateParser
from streamer.connectors.workbooks.sheet_rows import SheetRows
from streamer.connectors.workbooks.sheet_table import SheetTable
from streamer.connectors.workbooks.xlsx_details import XlsxDetails
from streamer.errors import StreamerError, UsageError

_BASE_EXPANSION_BYTES = 2 << 20
"""The size to which a workbook of any size may expand."""
_ENCRYPTED_STREAM_NAME = "EncryptedPackage".encode("utf-16-le")
_DAMAGE_ERRORS = (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, KeyError, OSError, EOFError)
_SHEET_ADVICE = "Give each sheet its own flags, as in --network A --sheet S FILE --network B --sheet T FILE"


def read_workbook(stream: IO[bytes], file: InputFile, archive: zipfile.ZipFile | None) -> Iterator[EventBatch]:
    """Yield the events of the tables in a workbook. `archive` is the same file, if it is a zip archive.

    Raises `StreamerError`, before it yields any event, if the file cannot be read or a table cannot be mapped.
    """
    file_bytes = stream.seek(0, os.SEEK_END)
    _check_size(file, file_bytes, sum(info.file_size for info in archive.infolist()) if archive else file_bytes)
    try:
        sheets, uses_1904_dates = _load_sheets(stream, file, archive)
    except PasswordError:
        raise UsageError(f"{file.name} is protected by a password: save a copy without one") from None
    except _DAMAGE_ERRORS as error:
        raise StreamerError(f"{file.name} cannot be read as a workbook ({error})") from None

    tables = _map_tables(sheets, file)
    if not file.source.sheets:
        _check_networks(tables, file)
    epoch = EXCEL_1904_EPOCH if uses_1904_dates else EXCEL_EPOCH
    for table in tables.values():
        yield from table.read_batches(DateParser(file.source.dates, epoch))


def _load_sheets(
    stream: IO[bytes], file: InputFile, archive: zipfile.ZipFile | None
) -> tuple[dict[str, SheetTable], bool]:
    """Return the selected sheets by name, and whether the workbook is known to count days from 1904."""
    stream.seek(0)
    content = stream.read()
    if archive:
        suffix = next(suffix for name, suffix in WORKBOOK_SUFFIXES_BY_MEMBER.items() if name in archive.namelist())
    else:
        suffix = ".xlsx" if _ENCRYPTED_STREAM_NAME in content else ".xls"
    sheets = {}
    # calamine takes the format from a path's suffix. Given a stream, it tries each format and discards their errors.
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"workbook{suffix}")
        path.write_bytes(content)
        with CalamineWorkbook.from_path(path) as workbook:
            details = XlsxDetails(archive) if archive and suffix == ".xlsx" else None
            for name in _select_sheets(workbook, file):
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=suffix != ".ods")
                rows = SheetRows(sheet, details.read_sheet(name) if details else None)
                label = f"{file.name}[{name}]" if len(workbook.sheet_names) > 1 else file.name
                sheets[name] = SheetTable(rows, InputFile(label, file.source, file.statistics, position_unit="row"))
    return sheets, bool(details and details.uses_1904_dates)


def _check_size(file: InputFile, file_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > _BASE_EXPANSION_BYTES + limits.MAX_EXPANSION * file_bytes:
        cause = limits.format_limit_error("MAX_EXPANSION", "the workbook's expansion")
    elif unpacked_bytes > limits.MAX_UNSTREAMED_BYTES:
        cause = limits.format_limit_error("MAX_UNSTREAMED_BYTES", "the workbook's unpacked size")
    else:
        return
    raise UsageError(f"{file.name}: {cause}: save its sheets as CSV")


def _select_sheets(workbook: CalamineWorkbook, file: InputFile) -> list[str]:
    """Return the names of the worksheets that `--sheet` gives, or else of the visible ones."""
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if not file.source.sheets:
        for sheet in worksheets:
            if sheet.visible != SheetVisibleEnum.Visible:
                note = "not read: a hidden sheet. Name it with --sheet to read it"
                file.statistics.files_by_note[note].append(f"{file.name}[{sheet.name}]")
        return [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
    names = {sheet.name.strip().casefold(): sheet.name for sheet in worksheets}
    try:
        return [names[name.strip().casefold()] for name in file.source.sheets]
    except KeyError as error:
        raise UsageError(
            f"{file.name} has no sheet {error}. Its sheets are {', '.join(map(repr, names.values()))}"
        ) from None


def _map_tables(sheets: dict[str, SheetTable], file: InputFile) -> dict[str, SheetTable]:
    """Map the columns of each sheet, and return the sheets that have a table. The others are notes or summaries."""
    tables = {}
    errors = {}
    nonempty_sheets = {name: sheet for name, sheet in sheets.items() if not sheet.is_empty}
    for name, sheet in nonempty_sheets.items():
        try:
            sheet.map_columns()
        except UsageError as error:
            if len(nonempty_sheets) == 1 or file.source.sheets:
                raise
            if sheet.header_score > 1:
                raise UsageError(f"{error}. To leave it out, name the others with --sheet. {_SHEET_ADVICE}") from None
            errors[sheet.file.name] = error
        else:
            tables[name] = sheet
    if errors and not tables:
        raise next(iter(errors.values()))
    for sheet_label in errors:
        file.statistics.files_by_note["not read: no column is recognised. --sheet says why"].append(sheet_label)
    if not nonempty_sheets:
        file.add_note("empty")
    return tables


def _check_networks(tables: dict[str, SheetTable], file: InputFile) -> None:
    """Raise `UsageError` if tables of one type would all get `--network`, although one is named after a network."""
    names_by_type = defaultdict(list)
    for name, table in tables.items():
        if "network" not in table.mapping.columns and table.mapping.event_type != "label":
            names_by_type[table.mapping.event_type].append(name)
    for names in names_by_type.values():
        named_networks = {frozenset(re.findall(r"[^\W_]+", name.lower())) & file.statistics.networks for name in names}
        if len(named_networks) > 1:
            raise UsageError(
                f"{file.name}: the sheets {', '.join(map(repr, names))} may be of different networks. {_SHEET_ADVICE}"
            )
