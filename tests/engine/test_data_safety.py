"""Erasures and network names in the library."""

import time
from itertools import permutations

import pytest

from streamer.engine import Engine
from streamer.limits import MAX_NETWORKS
from streamer.settings import Settings
from streamer.simulation import Shape, World
from streamer.state.shard import SEGMENT_COUNT
from tests.engine.model_traces import CLUB_ACCOUNTS, build_club_events, find_club_traces
from tests.events import build_event, build_label, build_post, build_profile

YEAR_2207 = "2207-01-01T00:00:00Z"


def create_engine(**settings):
    return Engine(Settings(method="declared", **settings))


def encode_segments(engine):
    return b"".join(engine.shard.build_segment(number).encode() for number in range(SEGMENT_COUNT))


def get_account_names(engine):
    return set(engine.shard.get_names(engine.shard.get_all_indices())) - {""}


QUOTE_EVENTS = [
    build_post("forum/author", "p1", "zebrawood"),
    build_event("share", "forum/fan", id="s1", target="p1", target_text="zebrawood", mentions=["friend"]),
    build_event("erase", "forum/author", 1),
]


@pytest.mark.parametrize(
    "batches", [[QUOTE_EVENTS], *([[event] for event in order] for order in permutations(QUOTE_EVENTS))]
)
def test_erase_clears_a_quote_that_references_only_the_entry(batches):
    engine = create_engine()
    engine.add(
        [
            build_event("like", "forum/fan", target="p2", target_text="rosewood"),
            build_event("like", "chat/fan", target="p1", target_text="boxwood"),
        ]
    )
    for batch in batches:
        assert not engine.add(batch)
    segments = encode_segments(engine)
    assert b"zebrawood" not in segments
    assert b"rosewood" in segments
    assert b"boxwood" in segments


def test_quoted_entry_is_not_an_interaction_target():
    engine = create_engine()
    engine.add(QUOTE_EVENTS[1:2])
    fan_index = engine.shard.key_index.get([engine.key("forum", "fan")])
    windows = engine.shard.get_windows(fan_index)
    assert windows.interaction_targets.data.tolist() == [engine.key("forum", "friend")]
    assert engine.shard.get_interaction_targets(fan_index).data.tolist() == [engine.key("forum", "friend")]
    assert windows.entries.data[["contacts", "reacts"]].tolist() == [(1, False)]


def test_restore_overrides_a_future_dated_erase():
    engine = create_engine()
    engine.add([build_event("erase", "forum/ann", time=YEAR_2207)])
    engine.add([build_event("restore", "forum/ann", time=time.time() + 0.001)])
    engine.add([build_profile("forum/ann", name="Ann", time=time.time() + 1)])
    assert get_account_names(engine) == {"forum/ann"}


def test_erase_overrides_a_future_dated_restore():
    engine = create_engine()
    engine.add([build_event("restore", "forum/ann", time=time.time() + 3600), build_profile("forum/ann", name="Ann")])
    engine.add([build_event("erase", "forum/ann", time=time.time() + 0.001)])
    assert get_account_names(engine) == set()


def test_network_name_is_freed_with_its_last_account():
    engine = create_engine()
    junk_profiles = [build_profile(f"junk{number}/1", name="Junk") for number in range(70)]
    assert len(engine.add(junk_profiles)) == 70 - MAX_NETWORKS
    engine.settle()
    engine.add([build_event("erase", f"junk{number}/1") for number in range(70)])
    engine.add(junk_profiles)
    assert not engine.add([build_label("forum/1", "chat/1", True)])
    engine.settle()
    assert engine.tables["matches"].keys() == {"forum/1/chat", "chat/1/forum"}


def test_allow_list_rejects_other_networks_but_not_their_erases():
    engine = create_engine(networks=["Forum", "chat"])
    events = [
        build_label("forum/1", "chat/1", True),
        build_label("forum/1", "junk/1", True),
        build_event("erase", "junk/1"),
    ]
    assert engine.add(events) == [(1, "the network 'junk' is not in the setting `networks`")]


def test_erase_scrubs_the_model_without_a_refit():
    engine = Engine()
    engine.add(World(Shape(accounts=200, events=6000)).records() + build_club_events())
    engine.settle()
    model_id = engine.model.id
    assert find_club_traces(engine.model)
    engine.add([build_event("erase", account) for account in CLUB_ACCOUNTS])
    engine.settle()
    assert engine.model.id == model_id
    assert not find_club_traces(engine.model)
