"""Explanations of pairs and descriptions of accounts."""

import math

import pytest

from tests.engine.harness import (
    CHAT_ACCOUNT,
    FORUM_ACCOUNT,
    OTHER_CHAT_ACCOUNT,
    EngineHarness,
    build_duplicates,
    build_follows,
    build_friend_labels,
    build_pair_with_all_evidence,
    build_posts,
    build_profiles,
)
from tests.events import build_follow, build_label, build_post, build_profile


def test_explanation_lists_shared_items_and_its_weights_sum_to_the_probability():
    harness = EngineHarness(*build_pair_with_all_evidence())
    explanation = harness.explain_pair()
    items = {evidence.kind: evidence.items for evidence in explanation.evidence}
    assert explanation.matched
    assert explanation.reason.startswith("They match")
    assert "xq_bonsai77" in items["name"][0].text + items["name"][1].text
    assert any("akadama" in item.text for item in items["interests"])
    friends = {tuple(card.account for card in item.accounts) for item in items["friends"] if item.accounts}
    assert friends == {(f"f{i}", f"f{i}") for i in range(8)}
    weights = harness.get_weights()
    reversed_weights = harness.get_weights(CHAT_ACCOUNT, FORUM_ACCOUNT)
    assert weights == reversed_weights == pytest.approx(harness.get_match().evidence, abs=2)
    log_odds = explanation.prior + sum(weights.values()) + explanation.competition
    assert 1 / (1 + math.exp(-log_odds)) == pytest.approx(explanation.probability, abs=0.005)


@pytest.mark.parametrize(
    ("events", "threshold", "expected_reason"),
    [
        (
            [*build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT), build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, False)],
            0.9,
            "different owners",
        ),
        (
            [*build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT), build_label(FORUM_ACCOUNT, OTHER_CHAT_ACCOUNT, True)],
            0.9,
            "another partner",
        ),
        (
            [*build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT), build_profile(CHAT_ACCOUNT, discoverable=False)],
            0.9,
            "not discoverable",
        ),
        ([*build_duplicates(FORUM_ACCOUNT), build_profile(CHAT_ACCOUNT)], 0.9, "too little in common"),
        (
            [*build_duplicates(FORUM_ACCOUNT, OTHER_CHAT_ACCOUNT), *build_profiles(CHAT_ACCOUNT)],
            0.9,
            "likelier candidate",
        ),
        (build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT), 1, "below the threshold of 1"),
        (build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT, OTHER_CHAT_ACCOUNT), 0.1, "a tie is never a match"),
    ],
)
def test_explanation_gives_the_reason_for_no_match(events, threshold, expected_reason):
    harness = EngineHarness(*events, threshold=threshold)
    for explanation in (
        harness.explain_pair(FORUM_ACCOUNT, CHAT_ACCOUNT),
        harness.explain_pair(CHAT_ACCOUNT, FORUM_ACCOUNT),
    ):
        assert not explanation.matched
        assert expected_reason in explanation.reason
    harness.apply_events()  # Explaining must leave the invariants of the tables intact.


def test_explanation_names_the_matched_competitor():
    harness = EngineHarness(*build_duplicates(FORUM_ACCOUNT, OTHER_CHAT_ACCOUNT), *build_profiles(CHAT_ACCOUNT))
    competitor = harness.explain_pair().rivals[0]
    assert (competitor.of, competitor.account.account, competitor.matched) == (FORUM_ACCOUNT, "u8", True)


def test_explanation_has_no_evidence_for_an_undiscoverable_or_unknown_account():
    harness = EngineHarness(
        *build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT, "forum/5"), build_profile(CHAT_ACCOUNT, discoverable=False)
    )
    assert (harness.explain_pair().evidence, harness.explain_pair().probability) == ([], 0)
    assert "same network" in harness.explain_pair(FORUM_ACCOUNT, "forum/5").reason
    assert harness.explain_pair(FORUM_ACCOUNT, "chat/nobody") is None


def test_explanation_omits_an_inactive_friend():
    harness = EngineHarness(*build_friend_labels(), *build_follows(FORUM_ACCOUNT, CHAT_ACCOUNT))
    harness.apply_events(build_profile("forum/f0", active=False))
    items = [item for evidence in harness.explain_pair().evidence for item in evidence.items]
    assert {card.account for item in items for card in item.accounts} == {f"f{i}" for i in range(1, 8)}


def test_description_has_words_active_neighbours_and_candidates():
    graph_events = [
        build_follow(FORUM_ACCOUNT, "5"),
        build_follow("forum/6", "41"),
        build_follow(FORUM_ACCOUNT, "7"),
        build_profile("forum/7", active=False),
    ]
    engine = EngineHarness(
        *build_profiles(FORUM_ACCOUNT, CHAT_ACCOUNT),
        *build_posts(FORUM_ACCOUNT, CHAT_ACCOUNT),
        *graph_events,
        build_post("forum/5", "p", "Hi"),
    ).engine
    description = engine.linker.describe(engine.key("Forum", "41"))
    assert "akadama" in description.words
    assert {card.account for card in description.neighbours} == {"5", "6"}
    assert (description.candidates[0].account.account, description.candidates[0].matched) == ("u3", True)


@pytest.mark.parametrize(
    ("events", "expected_cause", "expected_probability"),
    [
        ([build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True)], "confirmed", 1),
        ([build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, False)], "rejected", 0),
        ([build_label(FORUM_ACCOUNT, OTHER_CHAT_ACCOUNT, True)], "other_partner", 0),
        (
            [
                build_profile(FORUM_ACCOUNT, 1, handle="ann@forum.example", links=["https://chat.example/@lee"]),
                build_profile(CHAT_ACCOUNT, 1, handle="lee@chat.example", links=["https://forum.example/@ann"]),
            ],
            "declared",
            0.999,
        ),
        ([build_profile(CHAT_ACCOUNT, discoverable=False)], "undiscoverable", 0),
        ([build_profile(CHAT_ACCOUNT, 1, handle=None, name=None)], "not_candidate", 0),
        (build_duplicates(OTHER_CHAT_ACCOUNT), None, pytest.approx(0, abs=0.3)),
        ([], None, pytest.approx(1, abs=0.1)),
    ],
)
def test_weights_and_override_sum_to_the_probability(events, expected_cause, expected_probability):
    harness = EngineHarness(*build_duplicates(FORUM_ACCOUNT), *build_profiles(CHAT_ACCOUNT), *events)
    explanation = harness.explain_pair()
    override = explanation.override
    log_odds = explanation.prior + sum(harness.get_weights().values()) + explanation.competition
    log_odds += override.weight if override else 0
    assert (override and override.cause) == expected_cause
    assert explanation.probability == expected_probability
    assert 1 / (1 + math.exp(-log_odds)) == pytest.approx(explanation.probability, abs=1e-4 if override else 2e-3)


@pytest.mark.parametrize("same", [True, False])
def test_evidence_does_not_depend_on_the_label_of_the_pair(same):
    harness = EngineHarness()
    for question in harness.engine.linker.review(4):
        pair = [f"{card.network}/{card.account}" for card in (question.account, question.other)]
        weights = harness.get_weights(*pair)
        harness.apply_events(build_label(*pair, same))
        assert harness.get_weights(*pair) == pytest.approx(weights, abs=0.5)


def test_explanation_has_its_own_label_and_the_conflicting_ones():
    harness = EngineHarness(
        build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True, 0, author="ana", reason="same photo"),
        build_label(FORUM_ACCOUNT, OTHER_CHAT_ACCOUNT, True, 1, author="bo"),
        build_label(FORUM_ACCOUNT, "chat/rejected", False),
        build_label(FORUM_ACCOUNT, "photos/p1", True),
        with_background=False,
    )
    explanation = harness.explain_pair()
    label = explanation.label_record
    assert (label.author, label.reason, label.superseded) == ("ana", "same photo", True)
    [conflict] = explanation.conflicts
    assert (conflict.other.account, conflict.label.author, conflict.label.superseded) == ("u8", "bo", False)
