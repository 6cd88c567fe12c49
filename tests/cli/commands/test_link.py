"""`streamer link`."""

import csv
import json
import os
import pty
import subprocess
import sys

import pytest

from streamer.simulation import Shape, World

DISPLAY_NAMES = ["Ingrid Vasquez-Oyelaran", "Tobias Quennell", "Marisol Etxeberria", "=1+1 \x1b[2JKwabena Szczepanik"]
CSV_ARGUMENTS = "--network forum forum.csv --network chat chat.csv"


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def read_match_probabilities(output_directory):
    """Return the probability of each match, by its two account ids."""
    matches = read_json_lines(output_directory / "matches.jsonl")
    return {(match["account"], match["other_account"]): match["probability"] for match in matches}


def write_csv(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *rows])


@pytest.fixture
def run_link(cli, tmp_path, monkeypatch):
    """A function that runs the command in `tmp_path`, which has the profiles of four people in two CSV files."""
    monkeypatch.chdir(tmp_path)
    for file_name, first_id in (("forum.csv", 2**53), ("chat.csv", 2**53 + 1)):
        rows = [
            (account_id, name.split()[-1].lower(), name, "x@a.example")
            for account_id, name in enumerate(DISPLAY_NAMES, first_id)
        ]
        write_csv(tmp_path / file_name, "id,username,display_name,email", rows)
    return lambda arguments, stdin=None: cli(None, "link", "--out", "out", *arguments.split(), text=stdin)


def test_links_two_csv_files_of_profiles(run_link, tmp_path):
    result = run_link(f"{CSV_ARGUMENTS} --format csv --threshold 0.5")
    assert result.exit_code == 0
    assert "\x1b" not in result.output
    expected_pairs = {(str(2**53 + index + 1), str(2**53 + index)) for index in range(4)}
    assert read_match_probabilities(tmp_path / "out").keys() == expected_pairs
    for text in ("ignored columns: email", "8 accounts on 2 networks: chat 4, forum 4", "4 matches", "report.html"):
        assert text in result.stderr
    assert "'=1+1 \\x1b[2JKwabena" in (tmp_path / "out/matches.csv").read_text()
    assert len(read_json_lines(tmp_path / "out/identities.jsonl")) == 4


def test_links_two_edge_lists_with_known_pairs(run_link, tmp_path):
    graph_only_parameters = {
        "profiles": 0,
        "posts": 0,
        "churn": 0,
        "paired": 1,
        "edge_overlap": 1,
        "engagement_spread": 0,
        "labelled": 0.4,
    }
    world = World(
        Shape(accounts=200, events=2000, networks=2, vocabulary=1000, density_ratio=1, **graph_only_parameters)
    )
    events = [json.loads(record) for record in world.records()]
    for network in ("forum", "chat"):
        edges = [(event["account"], event["target"]) for event in events if event["network"] == network]
        write_csv(tmp_path / f"{network}.csv", "source,target", edges)
    held_out_pairs = {(chat_id, forum_id) for _, forum_id, _, chat_id in world.truth()}
    known_pairs = {(chat_id, forum_id) for _, forum_id, _, chat_id in world.pairs()} - held_out_pairs
    write_csv(tmp_path / "known.csv", "chat,forum", known_pairs)

    assert run_link(f"--undirected {CSV_ARGUMENTS} known.csv --threshold 0.5").exit_code == 0

    probabilities = read_match_probabilities(tmp_path / "out")
    assert {probabilities[pair] for pair in known_pairs} == {1}
    assert len(held_out_pairs & probabilities.keys()) > len(held_out_pairs) / 2


def test_known_pairs_that_name_no_account_are_a_usage_error(run_link, tmp_path):
    write_csv(tmp_path / "known.csv", "forum,chat", [(2**53, "quennell")])
    result = run_link(f"{CSV_ARGUMENTS} known.csv")
    assert result.exit_code == 2
    assert "name no account in the data" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_reason"), [("-", "holds no accounts"), ("--network a chat.csv", "only one network")]
)
def test_input_that_cannot_match_gives_empty_files_and_the_reason(run_link, tmp_path, arguments, expected_reason):
    result = run_link(arguments, stdin="")
    assert result.exit_code == 0
    assert expected_reason in result.stderr
    assert read_json_lines(tmp_path / "out/matches.jsonl") == []
    assert read_json_lines(tmp_path / "out/candidates.jsonl") == []


def test_invalid_records_are_reported_escaped_and_the_rest_are_linked(run_link, tmp_path):
    invalid_records = b'null\n{"type":"\\u001b[2J"}\n{"type":"post"\n\xff\n'
    result = run_link(f"- {CSV_ARGUMENTS} --threshold 0.5", stdin=invalid_records)
    assert result.exit_code == 3
    assert len(read_match_probabilities(tmp_path / "out")) == 4
    for line_number in (1, 2, 3, 4):
        assert f"<stdin>:{line_number}: " in result.stderr
    assert "\x1b" not in result.output


@pytest.mark.parametrize(("threshold", "expected_exit_code"), [("0", 0), ("1", 0), ("1.5", 2), ("nan", 2)])
def test_threshold_must_be_a_probability(run_link, threshold, expected_exit_code):
    assert run_link(f"{CSV_ARGUMENTS} --threshold {threshold}").exit_code == expected_exit_code


def test_an_input_is_never_overwritten_and_an_unwritable_directory_fails(run_link):
    run_link(CSV_ARGUMENTS)
    assert run_link("out/matches.jsonl").exit_code == 2
    result = run_link(f"{CSV_ARGUMENTS} --out chat.csv/out")
    assert result.exit_code == 1
    assert "cannot write" in result.stderr


def test_progress_bar_is_drawn_on_a_terminal(run_link):
    run_link(CSV_ARGUMENTS)
    parent_descriptor, child_descriptor = pty.openpty()
    command = [sys.executable, "-m", "streamer", "link", "--out", "out", *CSV_ARGUMENTS.split()]
    with (
        subprocess.Popen(command, stderr=child_descriptor, env=os.environ | {"TERM": "xterm"}) as process,
        os.fdopen(parent_descriptor, "rb", 0) as terminal,
    ):
        os.close(child_descriptor)
        output = b""
        while b"Wrote" not in output:
            output += terminal.read(4096)
    assert process.returncode == 0
    assert b"Reading" in output


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        ("--require-corroboration", "turn off --require-corroboration"),
        ('--network-pairs [{"networks":["Forum","chat"],"enabled":false}]', "0 matches"),
    ],
)
def test_a_policy_flag_excludes_matches(run_link, tmp_path, flags, expected_text):
    result = run_link(f"{CSV_ARGUMENTS} --threshold 0.5 {flags}")
    assert expected_text in result.output
    assert read_match_probabilities(tmp_path / "out") == {}
