"""Writes workbooks for tests. A workbook is given as the rows of each sheet, by sheet name."""

import io
import struct
from datetime import datetime

import xlsxwriter
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow
from odf.text import P

from tests.connectors.archives import build_zip


def build_xlsx(sheets, edit=None, **options):
    """`edit` is called with the workbook and its first worksheet."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yy hh:mm", **options}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
        if edit:
            edit(workbook, workbook.worksheets()[0])
    return buffer.getvalue()


def build_xls(sheets):
    workbook = xlwt.Workbook()
    date_style = xlwt.easyxf(num_format_str="dd/mm/yy hh:mm")
    for name, rows in sheets.items():
        sheet = workbook.add_sheet(name)
        for row_index, row in enumerate(rows):
            for index, value in enumerate(row):
                sheet.write(row_index, index, value, date_style if isinstance(value, datetime) else xlwt.XFStyle())
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def build_ods(sheets):
    document = OpenDocumentSpreadsheet()
    for name, rows in sheets.items():
        table = Table(name=name)
        for row in rows:
            table_row = TableRow()
            for value in row or [""]:
                table_row.addElement(_build_ods_cell(value))
            table.addElement(table_row)
        document.spreadsheet.addElement(table)
    buffer = io.BytesIO()
    document.write(buffer)
    return buffer.getvalue()


def _build_ods_cell(value):
    if isinstance(value, datetime):
        return TableCell(valuetype="date", datevalue=value.isoformat())
    if not isinstance(value, str):
        return TableCell(valuetype="float", value=value)
    if not value:
        return TableCell()
    cell = TableCell(valuetype="string")
    cell.addElement(P(text=value))
    return cell


def build_xlsb(sheets):
    """Write the records of [MS-XLSB] that one sheet needs, since no library writes the format. Dates become text."""
    ((name, rows),) = sheets.items()
    sheet = _pack_record(148, struct.pack("<4I", 0, len(rows) - 1, 0, max(map(len, rows)) - 1)) + _pack_record(145)
    for row_index, row in enumerate(rows):
        sheet += _pack_record(0, struct.pack("<I13x", row_index))
        for index, value in enumerate(row):
            cell = struct.pack("<I4x", index)
            if isinstance(value, int):
                sheet += _pack_record(5, cell + struct.pack("<d", value))
            elif value:
                sheet += _pack_record(6, cell + _pack_string(str(value)))
    sheet_entry = _pack_record(156, struct.pack("<2I", 0, 1) + _pack_string("rId1") + _pack_string(name))
    relationship = '<Relationship Id="rId1" Type="{}" Target="{}"/>'.format
    type_prefix = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/"
    workbook_relationship = relationship(f"{type_prefix}officeDocument", "xl/workbook.bin")
    sheet_relationship = relationship(f"{type_prefix}worksheet", "worksheets/sheet1.bin")
    return build_zip(
        {
            "[Content_Types].xml": "<Types/>",
            "_rels/.rels": f"<Relationships>{workbook_relationship}</Relationships>",
            "xl/_rels/workbook.bin.rels": f"<Relationships>{sheet_relationship}</Relationships>",
            "xl/workbook.bin": sheet_entry + _pack_record(144) + _pack_record(157) + _pack_record(132),
            "xl/worksheets/sheet1.bin": sheet + _pack_record(146) + _pack_record(130),
        }
    )


def _pack_record(record_type, body=b""):
    type_bytes = [record_type] if record_type < 128 else [record_type & 127 | 128, record_type >> 7]
    return bytes([*type_bytes, len(body)]) + body


def _pack_string(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")
