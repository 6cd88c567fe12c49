"""Accounts that copy another's profile."""

import random

import pytest

from tests.engine.harness import (
    CHAT_ACCOUNT,
    FORUM_ACCOUNT,
    EngineHarness,
    build_follows,
    build_friend_labels,
)
from tests.events import build_event, build_post, build_profile

CLONE = "chat/clone"
PROFILE = {"handle": "xq_bonsai77", "name": "Annika Lindqvist-Oyelaran", "bio": "Shohin grower in Omiya"}
HOBBY_WORDS = "bonsai juniper repotting akadama wiring shohin maple nebari jin yamadori pine moss kusamono shari"
SCAM_WORDS = "send bitcoin to my wallet and get double back today claim your prize now limited offer invest profit"


def build_random_posts(account, words, count=15):
    """Return `count` undated posts of random words. The account's name is the seed."""
    rng = random.Random(account)
    return [build_post(account, str(i), " ".join(rng.choices(words.split(), k=10)), None) for i in range(count)]


def build_owner():
    return [build_profile(FORUM_ACCOUNT, **PROFILE), *build_random_posts(FORUM_ACCOUNT, HOBBY_WORDS)]


@pytest.mark.parametrize(
    "scam_posts",
    [build_random_posts(CLONE, SCAM_WORDS), [build_post(CLONE, str(i), SCAM_WORDS, i) for i in range(12)]],
    ids=["varied", "repeated"],
)
def test_scam_posts_withdraw_the_match_of_a_clone_until_they_are_deleted(scam_posts):
    harness = EngineHarness(*build_owner(), build_profile(CLONE, **PROFILE))
    assert harness.get_partner() == CLONE
    assert not harness.get_match().corroborated

    harness.apply_events(*scam_posts)
    explanation = harness.explain_pair(FORUM_ACCOUNT, CLONE)
    weights = harness.get_weights(FORUM_ACCOUNT, CLONE)
    assert harness.get_partner() is None
    assert explanation.probability < 0.5
    assert weights["interests"] < 0 < weights["name"]
    assert explanation.prior + sum(weights.values()) < 0

    harness.apply_events(*(build_event("delete", CLONE, 20, id=post["id"]) for post in scam_posts))
    assert harness.get_partner() == CLONE


def test_a_few_unrelated_posts_do_not_withdraw_a_match():
    partner_posts = build_random_posts(CHAT_ACCOUNT, "diesel gasket torque wrench piston", count=3)
    harness = EngineHarness(*build_owner(), build_profile(CHAT_ACCOUNT, **PROFILE), *partner_posts)
    assert harness.get_partner() == CHAT_ACCOUNT


def test_unrelated_posts_do_not_withdraw_a_match_that_friends_corroborate():
    harness = EngineHarness(
        *build_owner(),
        build_profile(CHAT_ACCOUNT, **PROFILE),
        *build_random_posts(CHAT_ACCOUNT, "diesel gasket torque wrench piston clutch axle"),
        *build_friend_labels(),
        *build_follows(FORUM_ACCOUNT, CHAT_ACCOUNT),
    )
    assert harness.get_partner() == CHAT_ACCOUNT


@pytest.mark.parametrize("is_clone_first", [False, True])
@pytest.mark.parametrize("clone_count", [1, 3])
@pytest.mark.parametrize("links", [[], ["https://forum.example/@xq_bonsai77"]], ids=["no link", "link"])
def test_clones_do_not_dissolve_a_corroborated_match(is_clone_first, clone_count, links):
    pair_events = [
        *build_owner(),
        build_profile(FORUM_ACCOUNT, 1, **PROFILE | {"handle": "xq_bonsai77@forum.example"}),
        build_profile(CHAT_ACCOUNT, handle="annika_lo", name="Annika Lindqvist"),
        *build_random_posts(CHAT_ACCOUNT, HOBBY_WORDS),
    ]
    clones = [build_profile(f"{CLONE}{i}", links=links, **PROFILE) for i in range(clone_count)]
    expected_match = EngineHarness(*pair_events).get_match()
    first_events, second_events = (clones, pair_events) if is_clone_first else (pair_events, clones)
    harness = EngineHarness(*first_events).apply_events(*second_events)
    assert harness.get_partner() == CHAT_ACCOUNT
    assert harness.get_match().corroborated
    assert harness.get_weights() == pytest.approx(expected_match.evidence, abs=0.5)
    explanation = harness.explain_pair(FORUM_ACCOUNT, f"{CLONE}0")
    assert explanation.probability < 0.01
    assert ("declared" in harness.get_weights(FORUM_ACCOUNT, f"{CLONE}0")) == bool(links)


def test_the_cap_on_a_competitor_is_lifted_when_the_corroborated_partner_is_erased():
    harness = EngineHarness(
        *build_owner(), *build_random_posts(CHAT_ACCOUNT, HOBBY_WORDS), build_profile(CLONE, **PROFILE)
    )
    assert harness.get_partner() == CHAT_ACCOUNT
    harness.apply_events(build_event("erase", CHAT_ACCOUNT, 1))
    expected_probability = EngineHarness(*build_owner(), build_profile(CLONE, **PROFILE)).get_match().probability
    assert harness.get_partner() == CLONE
    assert harness.get_match().probability == pytest.approx(expected_probability, abs=0.001)
