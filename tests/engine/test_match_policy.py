"""`corroborated`, `require_corroboration`, `network_pairs` and the reasons of match tombstones, in the library."""

import copy
import pickle

import msgspec
import pytest

from streamer.engine import Engine
from streamer.outputs import Match, MatchTombstone
from streamer.settings import Settings
from tests.engine.harness import (
    CHAT_ACCOUNT,
    FORUM_ACCOUNT,
    OTHER_CHAT_ACCOUNT,
    EngineHarness,
    build_follows,
    build_friend_labels,
    build_posts,
    build_profiles,
)
from tests.events import build_event, build_label, build_profile

PAIR = (FORUM_ACCOUNT, CHAT_ACCOUNT)
MATCH_KEYS = ("forum/41/chat", "chat/u3/forum")
METHODS = ["fused", "declared", "names-interests", "friends"]
FORUM_LINK = build_profile(FORUM_ACCOUNT, 1, handle="ann@forum.example", links=["https://chat.example/@lee"])
CHAT_LINK = build_profile(CHAT_ACCOUNT, 1, handle="lee@chat.example", links=["https://forum.example/@ann"])


def settle_reasons(engine, *events):
    """Add `events`, and return the reason of each match tombstone by key."""
    assert engine.add(events) == []
    return {output.key: output.reason for output in engine.settle() if output.table == "matches" and not output.value}


def get_pair_reasons(engine, *events):
    reasons = settle_reasons(engine, *events)
    return [reasons.get(key) for key in MATCH_KEYS]


def build_network_pairs(**fields):
    return [{"networks": ["forum", "chat"], **fields}]


def test_a_copied_profile_is_not_corroborated_until_behaviour_supports_it():
    harness = EngineHarness(*build_profiles(*PAIR), *build_posts(FORUM_ACCOUNT))
    assert harness.get_match().corroborated is False
    assert harness.explain_pair().corroborated is False
    harness.apply_events(*build_posts(CHAT_ACCOUNT), *build_friend_labels(), *build_follows(*PAIR))
    assert harness.get_match().corroborated is True
    assert harness.explain_pair().corroborated is True


def test_a_declared_link_corroborates_only_if_both_sides_declare_it():
    harness = EngineHarness(*build_profiles(*PAIR), FORUM_LINK, CHAT_LINK | {"links": []})
    assert "declared" in harness.get_match().evidence
    assert not harness.get_match().corroborated
    assert harness.apply_events(CHAT_LINK | {"time": CHAT_LINK["time"] + 1}).get_match().corroborated


def test_require_corroboration_withholds_the_match_and_identity_but_not_the_candidates():
    harness = EngineHarness(*build_profiles(*PAIR), require_corroboration=True)

    def has_identity():
        return any(member.account == "u3" for row in harness.tables["identities"].values() for member in row.accounts)

    assert harness.get_candidates()[CHAT_ACCOUNT] > 0.9
    assert not harness.get_match()
    assert not has_identity()
    assert "require_corroboration" in harness.explain_pair().reason

    harness.apply_events(*build_friend_labels(), *build_follows(*PAIR))
    assert harness.get_partner() == CHAT_ACCOUNT
    assert has_identity()
    assert all(match.corroborated for match in harness.tables["matches"].values())

    unfollows = [follow | {"type": "unfollow", "time": follow["time"] + 1} for follow in build_follows(*PAIR)]
    assert get_pair_reasons(harness.engine, *unfollows) == ["policy", "policy"]


@pytest.mark.parametrize("method", METHODS)
def test_a_disabled_pair_has_no_rows_but_joins_an_identity_through_a_third_network(method):
    settings = {"method": method, "require_corroboration": True, "network_pairs": build_network_pairs(enabled=False)}
    harness = EngineHarness(*build_profiles(FORUM_ACCOUNT), with_background=False, **settings)
    harness.apply_events(*build_profiles(CHAT_ACCOUNT, "blog/1"), FORUM_LINK, CHAT_LINK, build_label(*PAIR, True))
    harness.apply_events(*(build_label(account, "blog/1", True) for account in PAIR))
    for table in ("matches", "candidates"):
        assert set(harness.tables[table]) == {"forum/41/blog", "chat/u3/blog", "blog/1/forum", "blog/1/chat"}
    assert all(match.corroborated for match in harness.tables["matches"].values())
    assert [len(identity.accounts) for identity in harness.tables["identities"].values()] == [3]
    assert "network_pairs" in harness.explain_pair().reason

    harness.apply_events(build_label(*PAIR, False, day=1))
    assert [len(identity.accounts) for identity in harness.tables["identities"].values()] == [2]


@pytest.mark.parametrize(("threshold", "pair_threshold", "is_matched"), [(0.5, 1, False), (1, 0.5, True)])
def test_a_pair_threshold_replaces_the_global_one_for_its_networks_only(threshold, pair_threshold, is_matched):
    network_pairs = build_network_pairs(threshold=pair_threshold)
    harness = EngineHarness(*build_profiles(*PAIR, "blog/1"), threshold=threshold, network_pairs=network_pairs)
    assert bool(harness.get_match()) == is_matched
    assert bool(harness.get_match(network="blog")) != is_matched
    assert harness.explain_pair().threshold == pair_threshold
    assert is_matched or "below the threshold of 1" in harness.explain_pair().reason
    assert harness.engine.linker.get_threshold("chat", "forum") == pair_threshold
    assert bool(harness.apply_events(FORUM_LINK, CHAT_LINK).get_match()) == is_matched


WITHDRAWALS = {
    "rename": ([build_profile(CHAT_ACCOUNT, 2, handle="tromboneguy", name="Pedro Wu")], "evidence"),
    "tie": (build_profiles(OTHER_CHAT_ACCOUNT), "competitor"),
    "rejection": ([build_label(*PAIR, False)], "label"),
    "erasure": ([build_event("erase", CHAT_ACCOUNT, 2)], "removed"),
    "deactivation": ([build_profile(CHAT_ACCOUNT, 2, active=False)], "removed"),
    "opt-out": ([build_profile(CHAT_ACCOUNT, 2, discoverable=False)], "removed"),
}


@pytest.mark.parametrize("is_rebuilt", [False, True])
@pytest.mark.parametrize("withdrawal", WITHDRAWALS)
def test_both_tombstones_of_a_match_have_its_reason(withdrawal, is_rebuilt):
    events, expected_reason = WITHDRAWALS[withdrawal]
    engine = EngineHarness(*build_profiles(*PAIR), build_profile("blog/1")).engine
    if is_rebuilt:  # The engine replaces its linker when a network loses its last account.
        events = [*events, build_event("erase", "blog/1", 2)]
    previous_linker = engine.linker
    assert get_pair_reasons(engine, *events) == [expected_reason] * 2
    assert (engine.linker is not previous_linker) == is_rebuilt


@pytest.mark.parametrize("method", METHODS)
def test_a_label_that_is_overridden_or_retracted_gives_the_reason_label(method):
    engine = Engine(Settings(method=method))
    assert settle_reasons(engine, build_label(*PAIR, True)) == {}
    assert settle_reasons(engine, build_label(FORUM_ACCOUNT, OTHER_CHAT_ACCOUNT, True, 1)) == {"chat/u3/forum": "label"}
    retractions = [build_label(FORUM_ACCOUNT, account, None, 2) for account in (CHAT_ACCOUNT, OTHER_CHAT_ACCOUNT)]
    assert settle_reasons(engine, *retractions) == {"forum/41/chat": "label", "chat/u8/forum": "label"}


def test_a_match_that_a_refitted_model_lacks_has_the_reason_model():
    engine = Engine()
    settle_reasons(engine, *build_profiles(*PAIR), FORUM_LINK, CHAT_LINK)
    previous_model_id = engine.model.id
    rename = build_profile(CHAT_ACCOUNT, 2, handle="tromboneguy", name="Pedro Wu", links=[])
    assert get_pair_reasons(engine, rename, *build_posts("forum/7", "chat/7")) == ["model", "model"]
    assert engine.model.id != previous_model_id


def test_a_tombstone_is_a_tuple_of_three_items_and_keeps_its_reason_when_copied():
    tombstone = MatchTombstone("forum/41/chat", "label")
    assert tuple(tombstone) == tombstone == ("matches", "forum/41/chat", None)
    assert msgspec.json.encode(tombstone) == b'["matches","forum/41/chat",null]'
    assert copy.deepcopy(tombstone).reason == pickle.loads(pickle.dumps(tombstone)).reason == "label"


def test_a_match_without_corroborated_is_constructed_and_decoded():
    match = Match("forum", "41", "chat", "u3", 0.97, {}, "m", 7, "2026-03-01T09:00:00Z")
    fields = msgspec.to_builtins(match)
    assert fields.pop("corroborated") is False
    assert msgspec.convert(fields, Match) == match
    assert match.version == 7
