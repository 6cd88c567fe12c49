"""Workbooks, as people lay them out and save them."""

import gzip
from datetime import datetime

import pytest

from streamer import limits
from tests.connectors.archives import build_zip
from tests.connectors.workbooks import build_ods, build_xls, build_xlsb, build_xlsx

MEMBERS = [["id", "name"], [7, "Ines Kroll"], ["012", "Mei Tan"]]
MEMBER_EVENTS = [("7", "Ines Kroll"), ("012", "Mei Tan")]
NINE_O_CLOCK = 1772355600


def read_workbook(read_input, content, *flags):
    return read_input("--network", "forum", *flags, "t.xlsx", files={"t.xlsx": content})


@pytest.mark.parametrize("build", [build_xlsx, build_xls, build_xlsb, build_ods])
def test_every_format_gives_the_events_of_the_clean_csv(read_input, build):
    rows = [
        [],
        ["", "Posts of March"],
        [],
        ["", "Author", "Date", "Text"],
        ["", 12, datetime(2026, 3, 1, 9), "Glazed a bowl"],
        [],
        ["", "007", datetime(2026, 3, 2), 42],
    ]
    clean_text = "author,date,text\n12,2026-03-01T09:00:00,Glazed a bowl\n007,2026-03-02T00:00:00,42"
    expected = read_input("--network", "forum", "t.csv", files={"t.csv": clean_text})
    result = read_workbook(read_input, build({"Posts": rows}))
    assert (result.events, result.exit_code) == (expected.events, 0)
    assert result.events[0]["time"] == NINE_O_CLOCK


@pytest.mark.parametrize(("is_1904", "serial_number"), [(False, 46082.375), (True, 44620.375)])
def test_dates_and_serial_numbers_follow_the_workbooks_epoch(read_input, is_1904, serial_number):
    rows = [["account", "time", "text"], [1, datetime(2026, 3, 1, 9), "Formatted"], [1, serial_number, "Plain"]]
    content = build_xlsx({"Posts": rows}, date_1904=is_1904)
    assert "row 3: the time" in read_workbook(read_input, content).stderr
    assert read_workbook(read_input, content, "--dates", "excel").select_fields("time") == [(NINE_O_CLOCK,)] * 2


def test_a_cell_that_has_lost_its_value_rejects_only_its_row(read_input):
    def edit_sheet(workbook, sheet):
        sheet.write_formula("B6", "=1/0", None, "#DIV/0!")
        sheet.write_formula("B7", '=UPPER("x")')
        sheet.write_formula("B8", "=NA()", None, "#N/A")
        sheet.write_formula("A9", "=4*2", None, 8)
        sheet.write_formula("C9", "=1/0", None, "#DIV/0!")

    rows = [
        ["id", "handle", "score"],
        [999_999_999_999_999, "exact"],
        [1_234_567_890_123_456, "rounded"],
        ["1234567890123456789", "text"],
        [4, datetime(2026, 3, 1)],
        *([5], [6], [7]),
        [None, "computed"],
    ]
    result = read_workbook(read_input, build_xlsx({"Members": rows}, edit_sheet))
    assert result.select_fields("account", "handle") == [
        ("999999999999999", "exact"),
        ("1234567890123456789", "text"),
        ("7", None),
        ("8", "computed"),
    ]
    assert "row 3: `account` is 1.23456789012346E+15: it was stored as a number and lost digits" in result.stderr
    assert "row 5: `handle` was converted to the date 2026-03-01" in result.stderr
    assert "row 6: `handle` is the spreadsheet error #DIV/0!" in result.stderr
    assert "row 7: `handle` is a formula without a saved result" in result.stderr
    assert result.exit_code == 3


def test_an_id_keeps_the_zeros_that_its_format_shows(read_input):
    def edit_sheet(workbook, sheet):
        sheet.write_number("A2", 7, workbook.add_format({"num_format": "0000"}))

    result = read_workbook(read_input, build_xlsx({"Members": MEMBERS}, edit_sheet))
    assert result.select_fields("account") == [("0007",), ("012",)]


def test_merged_cells_apply_to_each_row_and_headings_are_not_rows(read_input):
    def edit_sheet(workbook, sheet):
        sheet.merge_range("A1:A2", "account")
        sheet.merge_range("B1:B2", "target")
        sheet.merge_range("A3:B3", "Potters")
        sheet.merge_range("A4:A5", "ines")

    rows = [[], [], [], [None, "mei"], [None, "raj"], ["mei", "raj"]]
    result = read_workbook(read_input, build_xlsx({"Follows": rows}, edit_sheet))
    assert result.select_fields("account", "target") == [("ines", "mei"), ("ines", "raj"), ("mei", "raj")]
    assert result.exit_code == 0


def test_each_visible_table_is_read_and_the_other_sheets_are_listed(read_input):
    sheets = {
        "Notes": [["Exported by the club"], ["Date", "March"]],
        "Members": MEMBERS,
        "Follows": [["source", "target"], [7, "012"]],
        "Blank": [],
        "Former": [["id", "name"], [9, "Raj Oduya"]],
    }
    content = build_xlsx(sheets, lambda workbook, _: workbook.get_worksheet_by_name("Former").hide())
    result = read_workbook(read_input, content)
    assert result.select_fields("type", "account") == [("profile", "7"), ("profile", "012"), ("follow", "7")]
    assert "t.xlsx[Notes]: not read" in result.stderr
    assert "t.xlsx[Former]: not read: a hidden sheet" in result.stderr
    assert read_workbook(read_input, content, "--sheet", "former").select_fields("account") == [("9",)]
    assert "no column" in read_workbook(read_input, content, "--sheet", "Notes").stderr
    assert "Its sheets are 'Notes', 'Members'" in read_workbook(read_input, content, "--sheet", "Users").stderr


def test_sheets_of_different_networks_are_not_merged(read_input):
    content = build_xlsx({"Forum members": MEMBERS, "Chat members": MEMBERS})
    for result in (read_input(files={"t.xlsx": content}), read_workbook(read_input, content)):
        assert (result.events, result.exit_code) == ([], 2)
        assert "--network A --sheet S FILE --network B --sheet T FILE" in result.stderr
    result = read_input(
        *("--network", "forum", "--sheet", "Forum members", "t.xlsx"),
        *("--network", "chat", "--sheet", "Chat members", "t.xlsx"),
    )
    assert result.select_fields("network") == [("forum",)] * 2 + [("chat",)] * 2


def test_a_sheet_of_pairs_may_name_the_networks_of_another_sheet(read_input):
    accounts = [["network", "id", "name"], ["forum", 7, "Ines"], ["chat", 8, "Ines"]]
    result = read_input(files={"t.xlsx": build_xlsx({"Accounts": accounts, "Pairs": [["forum", "chat"], [7, 8]]})})
    assert result.select_fields("type", "account", "other_account")[-1] == ("label", "7", "8")


def test_a_second_table_on_a_sheet_is_not_read_with_the_columns_of_the_first(read_input):
    result = read_workbook(read_input, build_xlsx({"Club": [*MEMBERS, [], ["Follows"], ["source", "target"], [7, 8]]}))
    assert result.exit_code == 2
    assert "row 6: a table with other columns starts here" in result.stderr


@pytest.mark.parametrize("build", [build_xlsx, build_xls])
@pytest.mark.parametrize("container", ["directory", "zip", "gzip", "stdin"])
def test_a_workbook_is_read_from_any_container(read_input, build, container):
    content = build({"Members": MEMBERS})
    files = {
        "directory": {"in/t.xlsx": content, "in/~$t.xlsx": b"\x04lock"},
        "zip": {"in": build_zip({"t.xlsx": content})},
        "gzip": {"in": gzip.compress(content)},
        "stdin": {},
    }[container]
    result = read_input(
        "--network", "forum", "--encoding", "cp1252", "in" if files else "-", files=files, stdin=content
    )
    assert (result.select_fields("account", "name"), result.exit_code) == (MEMBER_EVENTS, 0)


def test_a_protected_or_damaged_workbook_is_reported(read_input):
    content = build_xls({"Members": MEMBERS})
    # The record after the first, which is 20 bytes long, becomes FILEPASS.
    offset = content.index(b"\x09\x08\x10\x00") + 20
    protected = content[:offset] + b"\x2f\x00\x02\x00\x01\x00" + content[offset + 6 :]
    assert "protected by a password" in read_workbook(read_input, protected).stderr
    assert "cannot be read as a workbook" in read_workbook(read_input, content[:600]).stderr
    assert (
        "not a whole zip file or workbook" in read_workbook(read_input, build_xlsx({"Members": MEMBERS})[:600]).stderr
    )
    assert "HTML or XML" in read_workbook(read_input, "<html><table><tr><td>id</td></tr></table></html>").stderr


def test_a_workbook_past_a_limit_is_refused(read_input, monkeypatch):
    sparse = build_xlsx({"Members": MEMBERS}, lambda _, sheet: sheet.write("XFD1048576", "x"))
    assert "Cell limit exceeded" in read_workbook(read_input, sparse).stderr
    expanding = build_zip({"[Content_Types].xml": "", "xl/workbook.xml": " " * 10_000_000})
    assert "MAX_EXPANSION" in read_workbook(read_input, expanding).stderr
    monkeypatch.setattr(limits, "MAX_UNSTREAMED_BYTES", 1000)
    assert "MAX_UNSTREAMED_BYTES" in read_workbook(read_input, build_xlsx({"Members": MEMBERS})).stderr
