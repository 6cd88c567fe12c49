"""`streamer explain`, on files."""

import json

import pytest

from tests.sample_events import SAMPLE_EVENTS, build_person_events


@pytest.fixture
def run_explain(cli, tmp_path):
    """A function that runs the command on the sample events, and on a person with a special id and name."""
    person_events = build_person_events("a/b", "u4", "Eve \x1b[2J\nAdams", "eve_adams", "kites bridle spar ripstop")
    events_path = tmp_path / "events.jsonl"
    events_path.write_text("".join(f"{json.dumps(event)}\n" for event in [*SAMPLE_EVENTS, *person_events]))
    return lambda *arguments: cli(None, "explain", *arguments, events_path)


def test_explanation_of_a_match_lists_the_shared_items(run_explain):
    result = run_explain("Forum/41", "chat/u3")
    assert result.exit_code == 0
    for expected_text in ("Matched", "bonsai", "ann_lee", "forum/77 (Raj Mehta, @raj_mehta) = chat/u9"):
        assert expected_text in result.stdout


def test_explanation_of_a_non_match_has_the_reason(run_explain):
    explanation = json.loads(run_explain("forum/41", "chat/u9", "--json").stdout)
    assert not explanation["matched"]
    assert "another partner" in explanation["reason"]


def test_an_id_may_contain_a_slash_and_control_characters_are_escaped(run_explain):
    assert r"forum/a/b (Eve \x1b[2J\nAdams, @eve_adams)" in run_explain("forum/a/b", "chat/u4").stdout


@pytest.mark.parametrize(
    ("account", "other_account", "expected_exit_code", "expected_message"),
    [
        ("41", "chat/u3", 2, "NETWORK/ACCOUNT"),
        ("chat/u9", "chat/u3", 2, "two different networks"),
        ("forum/41", "chat/nobody", 1, "nothing is known of chat/nobody:"),
    ],
)
def test_invalid_or_unknown_account_is_an_error(
    run_explain, account, other_account, expected_exit_code, expected_message
):
    result = run_explain(account, other_account)
    assert result.exit_code == expected_exit_code
    assert expected_message in result.stderr
