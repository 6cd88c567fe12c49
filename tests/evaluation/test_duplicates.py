"""The pairwise metrics of duplicates, and the commands that simulate, find, explain and score them."""

import csv
import json

import pytest
from click.testing import CliRunner

from streamer.cli import main
from streamer.evaluation.duplicates import list_duplicate_networks, score_duplicates
from streamer.evaluation.ground_truth import AccountRef
from streamer.outputs import DuplicateGroup


def run_command(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments)])
    assert result.exit_code == 0, result.output
    return result.output


def test_pairwise_metrics():
    owners = {"1": "a", "2": "a", "3": "a", "4": "b", "5": "b"}
    entities = {AccountRef("forum", account): owner for account, owner in owners.items()}
    entities[AccountRef("chat", "1")] = "a"
    groups = [DuplicateGroup("x", "forum", ["1", "2", "4"], 1), DuplicateGroup("y", "forum", ["8", "9"], 1)]
    metrics = score_duplicates([*groups, DuplicateGroup("z", "chat", ["1", "2"], 1)], entities, "forum")
    assert list_duplicate_networks(entities) == ["forum"]
    assert (metrics.groups, metrics.pairs) == (2, 4)
    assert (metrics.precision, metrics.recall, metrics.f1) == pytest.approx((1 / 4, 1 / 4, 1 / 4))


def test_simulated_duplicates_are_found_explained_and_scored(tmp_path):
    data_directory = tmp_path / "data"
    run_command("simulate", "--accounts=300", "--events=9000", "--set=duplicates=true", "--out", data_directory)
    summary = run_command("link", data_directory, "--duplicates=forum", "--format=csv", "--out", tmp_path)
    groups = [json.loads(line) for line in (tmp_path / "duplicates.jsonl").read_text().splitlines()]
    assert f"{len(groups)} groups of duplicates on forum" in summary
    assert list(groups[0]) == ["id", "network", "accounts", "probability", "version"]
    rows = list(csv.DictReader((tmp_path / "duplicates.csv").read_text().splitlines()))
    assert [row["account"] for row in rows] == [account for group in groups for account in group["accounts"]]

    names = [f"forum/{account}" for account in groups[0]["accounts"][:2]]
    assert "They are duplicates" in run_command("explain", *names, data_directory, "--duplicates=forum")

    run_command("evaluate", data_directory, "--method=fused", "--no-variants", "--out", tmp_path)
    metrics = json.loads((tmp_path / "evaluation.json").read_text())["duplicates"]["forum"]
    assert metrics["groups"] == len(groups)
    assert metrics["precision"] > 0.8
