"""`streamer similar`."""

import json
from collections import defaultdict

import pytest
from click.testing import CliRunner

from streamer.cli import main
from streamer.engine import batch_similarity
from tests.events import encode_json_records
from tests.similarity.datasets import generate_population, generate_posts

parametrize_method = pytest.mark.parametrize("method", ["fused", "behaviour"])


def run_similar(directory, events, *arguments):
    """Run the command on `events`, and return the output rows and standard error."""
    events_path = directory / "events.jsonl"
    events_path.write_bytes(b"\n".join(encode_json_records(events)))
    result = CliRunner().invoke(main, ["similar", str(events_path), "--out", str(directory), *map(str, arguments)])
    assert result.exit_code == 0, result.output
    rows = [json.loads(line) for line in (directory / "similar.jsonl").read_text().splitlines()]
    return rows, result.stderr


@pytest.mark.parametrize(
    ("method", "max_exhaustive_accounts"),
    [("fused", 0), ("behaviour", 0), ("behaviour", batch_similarity.MAX_EXHAUSTIVE_ACCOUNTS)],
)
def test_each_account_gets_ten_neighbours_and_none_is_undiscoverable_or_erased(
    tmp_path, monkeypatch, method, max_exhaustive_accounts
):
    monkeypatch.setattr(batch_similarity, "MAX_EXHAUSTIVE_ACCOUNTS", max_exhaustive_accounts)
    excluded_events = [
        *generate_posts("chat", "undiscoverable", "garden"),
        *generate_posts("chat", "erased", "garden"),
        {"type": "profile", "network": "chat", "account": "undiscoverable", "discoverable": False},
        {"type": "erase", "network": "chat", "account": "erased"},
    ]
    rows, _ = run_similar(tmp_path, generate_population() + excluded_events, "--method", method)

    scores_by_account = defaultdict(list)
    for row in rows:
        assert row["account"][:-1] == row["other_account"][:-1]  # An id is a topic and a digit.
        scores_by_account[row["network"], row["account"]].append(row["similarity"])
    assert len(scores_by_account) == 36
    for scores in scores_by_account.values():
        assert len(scores) == 10
        assert scores == sorted(scores, reverse=True)
        assert 0 < scores[-1] <= scores[0] <= 1


@parametrize_method
def test_requested_pairs_are_scored_symmetrically_and_unknown_ones_are_reported(tmp_path, method):
    csv_lines = [
        "network,account,other_network,other_account",
        "forum,garden0,chat,garden1",
        "forum,garden0,chat,baking1",
        "forum,garden0,chat,no_posts",
        "forum,garden0,chat,unknown",
        "chat,garden1,forum,garden0",
    ]
    pairs_path = tmp_path / "pairs.csv"
    pairs_path.write_text("\n".join(csv_lines))
    events = [*generate_population(), {"type": "profile", "network": "chat", "account": "no_posts"}]
    rows, stderr = run_similar(tmp_path, events, "--method", method, "--pairs", pairs_path)
    same_topic_score, other_topic_score, no_posts_score, reversed_score = (row["similarity"] for row in rows)
    assert reversed_score == same_topic_score > other_topic_score > no_posts_score == 0
    assert "Left out 1 pair" in stderr


@parametrize_method
@pytest.mark.parametrize(
    "events",
    [[], generate_posts("n", "a", "garden"), [{"type": "follow", "network": "n", "account": "a", "target": "b"}]],
)
def test_input_with_no_comparable_accounts_gives_an_empty_file_and_the_reason(tmp_path, method, events):
    rows, stderr = run_similar(tmp_path, events, "--method", method)
    assert rows == []
    assert "No two accounts" in stderr
