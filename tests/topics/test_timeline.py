"""The timeline of an account's entries."""

import json

from streamer.engine import Engine
from streamer.topics.timeline import MAX_PERIODS, build_timeline
from tests.events import SECONDS_PER_DAY

MARCH = 1_772_400_000
APRIL = 1_775_400_000


def build_timeline_from_posts(posts):
    """Return the timeline of an account whose `posts` are pairs of a Unix time and a text."""
    engine = Engine()
    account = {"network": "forum", "account": "41"}
    engine.add([account | {"type": "profile"}])
    engine.add(
        json.dumps(account | {"type": "post", "id": entry_id, "time": time, "text": text})
        for entry_id, (time, text) in enumerate(posts)
    )
    return build_timeline(engine.shard, 0, engine.model)


def test_each_period_has_its_own_words_and_empty_periods_are_omitted():
    posts = [(APRIL, "kites"), (MARCH, "the bonsai"), (MARCH + 1, "repotted bonsai"), (None, "undated")]
    periods = build_timeline_from_posts(posts)
    assert [(period.entries, period.words) for period in periods] == [
        (1, ["undated"]),
        (2, ["bonsai", "repotted"]),
        (1, ["kites"]),
    ]
    assert periods[0].start is None
    assert periods[1].start <= MARCH < periods[1].end <= periods[2].start <= APRIL < periods[2].end


def test_period_count_is_bounded_for_a_long_history():
    periods = build_timeline_from_posts([(MARCH + day * SECONDS_PER_DAY, "word") for day in range(110)])
    assert MAX_PERIODS // 2 <= len(periods) <= MAX_PERIODS
    assert sum(period.entries for period in periods) == 110


def test_account_without_entries_has_no_periods():
    assert build_timeline_from_posts([]) == []
