"""Matches at low overlap, and among accounts that have nothing to do with them."""

import json
import random

import pytest

from streamer.simulation import Shape, World
from tests.training.test_trainer import infer_matches

PROFILES_ONLY = {"accounts": 900, "events": 900, "networks": 2, "posts": 0, "follows": 0, "declared": 0}
DATASET = World(Shape(**PROFILES_ONLY, seed=9003))


@pytest.fixture(scope="module")
def expected_matches():
    matches = infer_matches(DATASET.records())
    assert len(matches) > 200
    return matches


@pytest.mark.parametrize("id_count", [9000, 1500], ids=["one edge each", "several edges each"])
@pytest.mark.parametrize("fields", [("account", "target"), ("target", "account")], ids=["followed", "followers"])
def test_ten_bare_ids_for_each_account_neither_remove_nor_add_matches(expected_matches, id_count, fields):
    account_field, bare_field = fields
    accounts = sorted({(event["network"], event["account"]) for event in map(json.loads, DATASET.records())})
    follows = [
        {"type": "follow", "network": network, account_field: account, bare_field: f"bare{number * 7919 % id_count}"}
        for number, (network, account) in enumerate(accounts * 10)
    ]
    matches = infer_matches(DATASET.records() + follows)
    assert len(matches & expected_matches) >= 0.95 * len(expected_matches)
    assert len(matches - expected_matches) <= 0.02 * len(expected_matches)


def test_one_account_with_new_kinds_of_evidence_changes_under_one_percent_of_matches():
    """Pooled over seeds, as one pair at the threshold is already 0.8% of one data set's matches."""
    match_count = 0
    changed_count = 0
    for seed, network in enumerate(["forum", "forum", "chat", "chat", "other"]):
        dataset = World(Shape(**PROFILES_ONLY, seed=seed))
        author = {"network": network, "account": "newcomer"}
        events = [
            {"type": "profile", "name": "Quirin Zabala", "bio": "Restores harmoniums", **author},
            *({"type": "post", "id": f"p{number}", "text": f"Reed {number} is tuned", **author} for number in range(5)),
            *({"type": "follow", "target": target, **author} for _, target, _, _ in dataset.pairs()[:4]),
        ]
        matches = infer_matches(dataset.records())
        match_count += len(matches)
        changed_count += len(matches ^ infer_matches(dataset.records() + events))
    assert changed_count < 0.01 * match_count


def generate_handles(count):
    rng = random.Random(0)
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    return sorted({"".join(rng.choices(syllables, k=5)) for _ in range(count)})


@pytest.mark.parametrize("pair_count", [20, 200], ids=["1% overlap", "10% overlap"])
@pytest.mark.parametrize("has_labels", [False, True], ids=["no labels", "labels"])
def test_low_overlap_keeps_the_matches_of_equal_handles(pair_count, has_labels):
    handles = generate_handles(4000)
    random.Random(1).shuffle(handles)
    shared_handles = handles[:pair_count]
    handles_by_network = {"forum": handles[:2000], "chat": shared_handles + handles[2000 + pair_count :]}
    events = [
        {"type": "profile", "network": network, "account": handle, "handle": handle}
        for network, network_handles in handles_by_network.items()
        for handle in network_handles
    ]
    labelled_handles = shared_handles[: pair_count // 5] if has_labels else []
    events += [
        {
            "type": "label",
            "network": "forum",
            "account": handle,
            "other_network": "chat",
            "other_account": handle,
            "same": True,
        }
        for handle in labelled_handles
    ]

    matches = {(match[1], match[3]) for match in infer_matches(events)}
    expected_matches = {(handle, handle) for handle in shared_handles[len(labelled_handles) :]}
    assert len(matches & expected_matches) >= 0.95 * len(expected_matches)
    assert len(matches - expected_matches) <= 0.05 * len(expected_matches)


def test_equal_names_are_not_decisive_where_different_owners_often_share_one():
    dataset = World(Shape(accounts=6000, events=6000, networks=2, posts=0, follows=0, paired=0.1, seed=9006))
    matches = {match for match in infer_matches(dataset.records()) if match[0] == "forum"}
    assert len(matches & set(dataset.pairs())) >= max(0.85 * len(matches), 30)
