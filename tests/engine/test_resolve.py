import copy

import pytest

from streamer import limits
from streamer.engine import Engine
from streamer.errors import UsageError
from streamer.settings import NetworkPair, Settings
from tests.engine.harness import CHAT_ACCOUNT, FORUM_ACCOUNT, EngineHarness, build_posts, build_profiles
from tests.events import build_event, build_follow, build_label, build_profile

NEW_ACCOUNT = "forum/new"


def describe_owner(account_name):
    return [*build_profiles(account_name), *build_posts(account_name)]


def resolve_names(harness, events):
    return [f"{row['network']}/{row['account']}" for row in harness.engine.resolve(events)["candidates"]]


@pytest.fixture
def harness():
    return EngineHarness(*describe_owner(CHAT_ACCOUNT))


def test_the_best_candidate_has_about_the_evidence_that_adding_the_account_gives(harness):
    best, *others = harness.engine.resolve(describe_owner(NEW_ACCOUNT))["candidates"]
    assert (best["network"], best["account"]) == ("chat", "u3")
    assert best["probability"] > 0.99
    probabilities = [row["probability"] for row in others]
    assert probabilities == sorted(probabilities, reverse=True)
    assert 0 < len(others) < 10
    assert probabilities[0] < 0.01
    match = harness.apply_events(*describe_owner(NEW_ACCOUNT)).get_match(NEW_ACCOUNT)
    assert best["evidence"] == pytest.approx(match.evidence, abs=1.5)


def test_a_query_changes_no_later_result():
    friends = [build_label(f"forum/f{index}", f"chat/f{index}", True) for index in range(8)]
    events = [*describe_owner(CHAT_ACCOUNT), *friends, *(build_follow(CHAT_ACCOUNT, f"f{i}") for i in range(8))]
    query = [*describe_owner(NEW_ACCOUNT), *(build_follow(NEW_ACCOUNT, f"f{i}") for i in range(20))]
    queried, unqueried = EngineHarness(*events), EngineHarness(*events)
    tables = copy.deepcopy(queried.engine.tables)
    first_result = queried.engine.resolve(query)
    assert first_result["candidates"][0]["evidence"]["friends"] > 2
    assert queried.engine.resolve(query) == first_result
    assert queried.engine.settle() == []
    assert queried.engine.tables == tables
    assert len(queried.engine.shard) == len(unqueried.engine.shard)
    assert len(queried.engine.linker.registry) == len(unqueried.engine.linker.registry) + 1  # The scratch row.

    later_events = [*describe_owner(FORUM_ACCOUNT), *(build_follow(FORUM_ACCOUNT, f"f{i}") for i in range(8))]
    match = queried.apply_events(*later_events).get_match()
    assert match.evidence == unqueried.apply_events(*later_events).get_match().evidence
    assert queried.get_candidates(CHAT_ACCOUNT) == unqueried.get_candidates(CHAT_ACCOUNT)


@pytest.mark.parametrize(
    "event",
    [
        build_profile(CHAT_ACCOUNT, 50, discoverable=False),
        build_profile(CHAT_ACCOUNT, 50, active=False),
        build_event("erase", CHAT_ACCOUNT, 50),
    ],
)
def test_a_hidden_account_never_appears(harness, event):
    assert CHAT_ACCOUNT in resolve_names(harness, describe_owner(NEW_ACCOUNT))
    assert CHAT_ACCOUNT not in resolve_names(harness.apply_events(event), describe_owner(NEW_ACCOUNT))


@pytest.mark.parametrize("account_name", [NEW_ACCOUNT, FORUM_ACCOUNT])
def test_an_account_that_has_a_partner_is_found(harness, account_name):
    harness.apply_events(*describe_owner(FORUM_ACCOUNT), build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True))
    names = resolve_names(harness, describe_owner(account_name))
    assert names[0] == CHAT_ACCOUNT
    assert all(name.startswith("chat/") for name in names)


def test_an_unknown_network_searches_all_networks_and_is_not_added(harness):
    harness.apply_events(*describe_owner(FORUM_ACCOUNT))
    assert set(resolve_names(harness, describe_owner("signup/1"))[:2]) == {CHAT_ACCOUNT, FORUM_ACCOUNT}
    assert sorted(harness.engine.linker.registry.networks) == ["chat", "forum"]


def test_the_settings_decide_which_networks_are_searched():
    events = [*describe_owner(CHAT_ACCOUNT), *describe_owner(FORUM_ACCOUNT)]
    network_pairs = (NetworkPair(networks=("forum", "chat"), enabled=False),)
    harness = EngineHarness(*events, duplicates=("forum",), network_pairs=network_pairs)
    names = resolve_names(harness, describe_owner(NEW_ACCOUNT))
    assert names[0] == FORUM_ACCOUNT
    assert CHAT_ACCOUNT not in names
    assert FORUM_ACCOUNT not in resolve_names(harness, describe_owner(FORUM_ACCOUNT))


def test_without_accounts_or_evidence_there_is_no_candidate(harness):
    assert Engine().resolve(describe_owner(NEW_ACCOUNT)) == {"candidates": []}
    assert harness.engine.resolve([build_profile(NEW_ACCOUNT)]) == {"candidates": []}


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([], "they are of 0"),
        (build_profiles(NEW_ACCOUNT, FORUM_ACCOUNT), "they are of 2"),
        ([build_profile(NEW_ACCOUNT), {"type": "post"}], r"events\[1\] is not valid: .*network"),
        ([object()], r"events\[0\] is not valid: it cannot be written as JSON"),
        ([build_label(NEW_ACCOUNT, CHAT_ACCOUNT, True)], r"events\[0\] has the type label"),
        ([build_event("erase", CHAT_ACCOUNT)], r"events\[0\] has the type erase"),
        ([build_profile(NEW_ACCOUNT)] * (limits.MAX_RESOLVE_EVENTS + 1), "MAX_RESOLVE_EVENTS"),
    ],
)
def test_invalid_queries_name_their_cause(events, message):
    with pytest.raises(UsageError, match=message):
        Engine().resolve(events)


def test_another_method_is_refused():
    with pytest.raises(UsageError, match="needs the method fused"):
        Engine(Settings(method="declared")).resolve(describe_owner(NEW_ACCOUNT))
