"""The command-line flags that apply to individual input files."""

import pytest

FILES = {"a.csv": "id,name\n1,Ann", "b.csv": "id,name\n2,Bob", "x.json": '{"data":[{"id":"3","username":"cy"}]}'}


@pytest.mark.parametrize(
    ("command_line", "expected_networks"),
    [
        ("--network forum a.csv --network Chat b.csv", "forum chat"),
        ("--network=forum a.csv b.csv", "forum forum"),
        ("a.csv --network forum b.csv --network chat", "forum chat"),
        ("a.csv b.csv --network forum --network chat", "forum chat"),
        ("a.csv b.csv --network forum", "forum forum"),
        ("--network forum a.csv x.json", "forum twitter"),
        ("--network forum a.csv --network x x.json", "forum x"),
    ],
)
def test_a_flag_applies_to_the_adjacent_files(read_input, command_line, expected_networks):
    result = read_input(*command_line.split(), files=FILES)
    assert [event["network"] for event in result.events] == expected_networks.split()


@pytest.mark.parametrize(
    ("command_line", "expected_error"),
    [
        ("a.csv", "put --network NAME before the file"),
        ("--network forum --network chat a.csv b.csv x.json", "given twice for one file"),
        ("--network forum a.csv b.csv --network chat", "both before the first file and after the last"),
        ("--network a/b a.csv", "cannot be blank or hold '/'"),
        ("--encoding klingon a.csv", "unknown encoding"),
        ("--encoding zip a.csv", "not a text encoding"),
        ("--network forum a.csv missing.csv", "cannot read 'missing.csv': no such file"),
    ],
)
def test_an_invalid_flag_is_a_usage_error_before_any_file_is_read(read_input, command_line, expected_error):
    result = read_input(*command_line.split(), files=FILES)
    assert (result.exit_code, result.events) == (2, [])
    assert expected_error in result.stderr
