"""The limits on the numbers of accounts and of candidate pairs."""

import pytest

from streamer import limits
from streamer.engine import Engine
from streamer.errors import StreamerError
from tests.events import build_follow, build_label, build_profile, encode_json_records

ACCOUNT_LIMIT = 4
EVENTS_AT_LIMIT = [build_label("forum/1", "chat/1", True), build_profile("forum/2"), build_profile("forum/3")]


@pytest.fixture(autouse=True)
def _lower_account_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ACCOUNTS", ACCOUNT_LIMIT, raising=False)


@pytest.mark.parametrize(
    "extra_event", [build_profile("forum/4"), build_follow("forum/1", "4"), build_label("forum/2", "chat/2", False)]
)
def test_settle_raises_at_one_account_over_the_limit(extra_event):
    engine = Engine()
    engine.add(EVENTS_AT_LIMIT)
    engine.settle()
    assert set(engine.tables["matches"]) == {"forum/1/chat", "chat/1/forum"}
    engine.add([extra_event])
    with pytest.raises(StreamerError, match=r"MAX_ACCOUNTS \(4\)"):
        engine.settle()


def test_link_command_reports_the_exceeded_limit(cli, tmp_path):
    events_path = tmp_path / "events.jsonl"
    events_path.write_bytes(b"\n".join(encode_json_records([*EVENTS_AT_LIMIT, build_profile("forum/4")])))
    result = cli(None, "link", events_path, "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert "MAX_ACCOUNTS" in result.output


def test_settle_raises_at_too_many_candidate_pairs(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CANDIDATE_PAIRS", 1, raising=False)
    engine = Engine()
    engine.add(build_profile(name, handle="quillwort") for name in ("forum/1", "forum/2", "chat/1", "chat/2"))
    with pytest.raises(StreamerError, match="MAX_CANDIDATE_PAIRS"):
        engine.settle()
