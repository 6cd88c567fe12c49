"""Transitive evidence among three networks, through the engine."""

import pytest

from tests.engine.harness import CHAT_ACCOUNT, FORUM_ACCOUNT, EngineHarness, build_profiles
from tests.engine.test_partitioned_linker import IDLE_RESOLVER, THREE_TASKS, train_deployment
from tests.events import build_event, build_label, build_profile

WIKI_ACCOUNT = "wiki/7"


def build_chain():
    """Return events in which only a label with FORUM_ACCOUNT, whose name CHAT_ACCOUNT has, relates WIKI_ACCOUNT."""
    return [
        *build_profiles(FORUM_ACCOUNT, CHAT_ACCOUNT),
        build_profile(WIKI_ACCOUNT, handle="zzmurk"),
        build_label(FORUM_ACCOUNT, WIKI_ACCOUNT, True),
    ]


def test_other_name_of_an_identity_finds_its_next_account():
    harness = EngineHarness(*build_chain())
    match = harness.get_match(WIKI_ACCOUNT, "chat")
    assert harness.get_partner(WIKI_ACCOUNT, "chat") == CHAT_ACCOUNT
    assert match.probability <= harness.get_match().probability
    assert not match.corroborated
    assert "transitive" not in harness.get_match().evidence
    explanation = harness.explain_pair(WIKI_ACCOUNT, CHAT_ACCOUNT)
    [evidence] = [evidence for evidence in explanation.evidence if evidence.kind == "transitive"]
    assert evidence.weight == pytest.approx(match.evidence["transitive"], abs=0.01)
    assert [item.text for item in evidence.items] == [f"both match {FORUM_ACCOUNT}"]


def test_two_labels_imply_the_third_pair():
    labels = [build_label(FORUM_ACCOUNT, account, True) for account in (CHAT_ACCOUNT, WIKI_ACCOUNT)]
    assert EngineHarness(*labels).get_partner(WIKI_ACCOUNT, "chat") == CHAT_ACCOUNT
    assert EngineHarness(*labels, without=("transitive",)).get_partner(WIKI_ACCOUNT, "chat") is None


@pytest.mark.parametrize(
    "event",
    [
        build_label(FORUM_ACCOUNT, WIKI_ACCOUNT, None, 1),
        build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, False, 1),
        build_label(WIKI_ACCOUNT, CHAT_ACCOUNT, False, 1),
        build_profile(CHAT_ACCOUNT, 1, handle="plover", name="Dmitri Wex"),
        build_profile(FORUM_ACCOUNT, 1, discoverable=False),
        build_event("erase", FORUM_ACCOUNT, 1),
    ],
    ids=["label withdrawn", "link rejected", "pair rejected", "renamed", "undiscoverable", "erased"],
)
def test_withdrawing_the_cause_withdraws_the_match(event):
    harness = EngineHarness(*build_chain())
    assert harness.get_partner(WIKI_ACCOUNT, "chat") == CHAT_ACCOUNT
    harness.apply_events(event)
    assert CHAT_ACCOUNT not in harness.get_candidates(WIKI_ACCOUNT, "chat")
    assert harness.get_partner(WIKI_ACCOUNT, "chat") is None


def test_uncertain_pairs_do_not_raise_each_other():
    accounts = (FORUM_ACCOUNT, CHAT_ACCOUNT, WIKI_ACCOUNT)
    events = [build_profile(account, name="John Smith") for account in accounts]
    label = build_label(FORUM_ACCOUNT, WIKI_ACCOUNT, True)
    expected = EngineHarness(*events, without=("transitive",)).explain_pair().probability
    assert 0.2 < expected < 0.9
    assert EngineHarness(*events).explain_pair().probability == pytest.approx(expected, abs=0.01)

    # With the label, each of the other two pairs is on the path of the other.
    harness = EngineHarness(*events, label)
    highest = max(
        EngineHarness(*events, label, without=("transitive",)).explain_pair(account, CHAT_ACCOUNT).probability
        for account in (FORUM_ACCOUNT, WIKI_ACCOUNT)
    )
    assert harness.explain_pair().probability < highest + 0.04


def test_pairs_on_each_others_paths_fall_when_their_direct_evidence_does():
    harness = EngineHarness(*build_chain())
    harness.apply_events(build_profile(CHAT_ACCOUNT, 1, handle="plover", name="Dmitri Wex"))
    assert harness.explain_pair(FORUM_ACCOUNT, CHAT_ACCOUNT).probability < 0.01
    assert harness.explain_pair(WIKI_ACCOUNT, CHAT_ACCOUNT).probability < 0.01


def test_two_networks_have_no_links():
    harness = EngineHarness(*build_profiles(FORUM_ACCOUNT, CHAT_ACCOUNT))
    method = harness.engine.linker.method
    assert method.evidence_kinds.index("transitive") not in method.scorer.active_kinds


@pytest.mark.parametrize("shard_owners", [THREE_TASKS, IDLE_RESOLVER])
def test_several_tasks_add_and_withdraw_transitive_matches(shard_owners):
    owners = range(12)
    labels = [build_label(f"forum/{i}", f"{network}/{i}", True) for i in owners for network in ("chat", "wiki")]
    implied_partners = {(f"wiki/{i}/chat", str(i)) for i in owners}
    with train_deployment(shard_owners, labels) as deployment:
        assert implied_partners <= deployment.get_partners()
        deployment.send_events([build_label(f"forum/{i}", f"chat/{i}", None, 1) for i in owners])
        deployment.settle()
        assert implied_partners.isdisjoint(deployment.get_partners())
