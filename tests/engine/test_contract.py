"""The guarantees of the output tables."""

import math
from datetime import datetime

import msgspec
import pytest

from streamer.engine import Engine
from streamer.events import Profile
from streamer.settings import Settings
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
from tests.events import build_event, build_follow, build_label, build_post, build_profile


def is_in_tables(harness, account):
    _, _, account_id = account.partition("/")
    return f'"{account_id}"'.encode() in msgspec.json.encode(harness.tables)


def test_match_has_a_row_for_each_account_and_is_the_best_candidate():
    harness = EngineHarness(*build_pair_with_all_evidence())
    forum_row = harness.tables["matches"]["forum/41/chat"]
    chat_row = harness.tables["matches"]["chat/u3/forum"]
    assert forum_row.other_account == "u3"
    assert chat_row.other_account == "41"
    assert forum_row.model == harness.engine.model.id
    assert 0.9 <= forum_row.probability == chat_row.probability < 1
    assert datetime.fromisoformat(forum_row.time).tzinfo
    assert {kind for kind, weight in forum_row.evidence.items() if weight > 0} == {"name", "interests", "friends"}
    assert harness.get_best_candidate() == CHAT_ACCOUNT
    for row in harness.tables["candidates"].values():
        probabilities = [candidate.probability for candidate in row.candidates]
        assert 0 < len(probabilities) <= 10
        assert probabilities == sorted(probabilities, reverse=True)
    assert min(match.probability for match in harness.tables["matches"].values()) >= 0.9


def test_missing_evidence_is_omitted_and_does_not_penalise_a_pair():
    harness = EngineHarness(
        *build_profiles(FORUM_ACCOUNT, CHAT_ACCOUNT),
        *build_posts(FORUM_ACCOUNT),
        *build_friend_labels(),
        *build_follows(CHAT_ACCOUNT),
    )
    assert harness.get_match().evidence.keys() == harness.get_weights().keys() == {"name"}


def test_version_increases_with_every_change_across_a_removal_and_a_refit():
    harness = EngineHarness(with_background=False)
    versions = []
    for events in (
        build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT),
        [build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, False)],
        [build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True, 1)],
        build_duplicates("forum/5", OTHER_CHAT_ACCOUNT),
    ):
        harness.apply_events(*events)
        if match := harness.get_match():
            versions.append(match.version)
    assert len(versions) == 3
    assert versions == sorted({*versions})


def test_replaying_every_event_changes_nothing():
    events = [*build_pair_with_all_evidence(), build_event("erase", OTHER_CHAT_ACCOUNT)]
    engine = EngineHarness(*events).engine
    engine.add(events)
    assert engine.settle() == []


def test_account_ids_are_not_evidence():
    harness = EngineHarness(
        build_post("forum/xq_bonsai77", "p", "juniper"), build_post("chat/xq_bonsai77", "p", "diesel", 3.3), threshold=0
    )
    assert harness.get_partner("forum/xq_bonsai77") is None
    assert "chat/xq_bonsai77" not in harness.get_candidates("forum/xq_bonsai77")


def test_add_accepts_bytes_text_dicts_and_classes_and_rejects_only_the_invalid_records():
    engine = Engine()
    json_records = [msgspec.json.encode(build_profile("a/1")), '{"type":"profile","network":"a","account":2}']
    invalid_records = ["{", None, "\ud800", build_profile("a/5", name="\ud800"), build_profile("a/6", name=object())]
    rejections = engine.add([*json_records, build_profile("a/3"), *invalid_records, Profile(network="a", account="4")])
    assert [position for position, _ in rejections] == [3, 4, 5, 6, 7]
    assert sorted(engine.shard.get_names(engine.shard.get_all_indices())) == ["a/1", "a/2", "a/3", "a/4"]


EVIDENCE_AND_REMOVAL_EVENTS = {
    "rename": (
        build_profiles(FORUM_ACCOUNT, CHAT_ACCOUNT),
        build_profiles(CHAT_ACCOUNT, day=1, handle="dieselmike", name="Mikhail Brandt"),
    ),
    "cleared profile": (
        build_profiles(FORUM_ACCOUNT, CHAT_ACCOUNT),
        build_profiles(CHAT_ACCOUNT, day=1, handle=None, name=None),
    ),
    "delete": (
        build_posts(FORUM_ACCOUNT, CHAT_ACCOUNT),
        [build_event("delete", CHAT_ACCOUNT, 9, id=post["id"]) for post in build_posts(CHAT_ACCOUNT)],
    ),
    "moved window": (
        build_posts(FORUM_ACCOUNT, CHAT_ACCOUNT),
        build_posts(CHAT_ACCOUNT, day=200, texts=["diesel gasket torque wrench"]),
    ),
    "unfollow": (
        build_friend_labels() + build_follows(FORUM_ACCOUNT, CHAT_ACCOUNT),
        [follow | {"type": "unfollow"} for follow in build_follows(CHAT_ACCOUNT)],
    ),
    "friends' labels": (
        build_friend_labels() + build_follows(FORUM_ACCOUNT, CHAT_ACCOUNT),
        [label | {"same": None} for label in build_friend_labels()],
    ),
    "friends' erasure": (
        build_friend_labels() + build_follows(FORUM_ACCOUNT, CHAT_ACCOUNT),
        [build_event("erase", f"chat/f{i}") for i in range(8)],
    ),
    "label": (build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT), [build_label(CHAT_ACCOUNT, FORUM_ACCOUNT, False)]),
    "erase": (build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT), [build_event("erase", CHAT_ACCOUNT)]),
}


@pytest.mark.parametrize(
    ("evidence_events", "removal_events"), EVIDENCE_AND_REMOVAL_EVENTS.values(), ids=EVIDENCE_AND_REMOVAL_EVENTS
)
def test_match_is_withdrawn_when_its_evidence_is_removed(evidence_events, removal_events):
    harness = EngineHarness(*evidence_events)
    assert harness.get_partner() == CHAT_ACCOUNT
    harness.apply_events(*removal_events)
    assert harness.get_partner() is None
    assert harness.get_candidates().get(CHAT_ACCOUNT, 0) < 0.5
    assert not any(member.account == "41" for row in harness.tables["identities"].values() for member in row.accounts)


def test_confirmed_label_overrides_the_evidence_until_it_is_withdrawn():
    harness = EngineHarness(*build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT))
    harness.apply_events(build_label(OTHER_CHAT_ACCOUNT, FORUM_ACCOUNT, True))
    assert harness.get_partner() == OTHER_CHAT_ACCOUNT
    assert harness.get_match().probability == 1
    assert harness.get_candidates() == {OTHER_CHAT_ACCOUNT: 1}
    assert harness.get_partner(CHAT_ACCOUNT) is None
    assert FORUM_ACCOUNT not in harness.get_candidates(CHAT_ACCOUNT)
    harness.apply_events(build_label(FORUM_ACCOUNT, OTHER_CHAT_ACCOUNT, None, 1))
    assert harness.get_partner() == CHAT_ACCOUNT


def test_confirmed_account_is_still_a_candidate_on_a_third_network():
    harness = EngineHarness(
        *build_duplicates(FORUM_ACCOUNT, "photos/p"), build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True)
    )
    assert (harness.get_partner(), harness.get_partner(FORUM_ACCOUNT, "photos")) == (CHAT_ACCOUNT, "photos/p")


def test_rejected_pair_is_not_a_candidate_until_the_label_is_withdrawn():
    rejection = build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, False)
    harness = EngineHarness(*build_profiles(FORUM_ACCOUNT, CHAT_ACCOUNT), rejection, threshold=0)
    harness.apply_events(*build_posts(FORUM_ACCOUNT, CHAT_ACCOUNT))
    assert harness.get_partner() != CHAT_ACCOUNT
    assert CHAT_ACCOUNT not in harness.get_candidates()
    assert FORUM_ACCOUNT not in harness.get_candidates(CHAT_ACCOUNT)
    harness.apply_events(build_label(CHAT_ACCOUNT, FORUM_ACCOUNT, None, 1))
    assert harness.get_partner() == CHAT_ACCOUNT


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("labels", "expected_partner"),
    [
        (
            [
                build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True, 2),
                build_label(FORUM_ACCOUNT, OTHER_CHAT_ACCOUNT, True, 1),
            ],
            CHAT_ACCOUNT,
        ),
        (
            [build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True, 2), build_label(CHAT_ACCOUNT, FORUM_ACCOUNT, False, 1)],
            CHAT_ACCOUNT,
        ),
        (
            [build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True, 0), build_label(CHAT_ACCOUNT, FORUM_ACCOUNT, False, None)],
            CHAT_ACCOUNT,
        ),
        ([build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True), build_label(CHAT_ACCOUNT, FORUM_ACCOUNT, False)], None),
        ([build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True), build_label(CHAT_ACCOUNT, FORUM_ACCOUNT, None)], None),
    ],
)
def test_later_label_applies_and_at_equal_times_a_rejection_or_removal_does(labels, expected_partner, order):
    first_label, second_label = labels[::order]
    harness = EngineHarness(first_label, with_background=False)
    harness.apply_events(second_label)
    assert harness.get_partner() == expected_partner


@pytest.mark.parametrize(
    "labels", [[], [build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True)]], ids=["inferred", "confirmed"]
)
def test_inactive_account_is_in_no_output_until_it_is_active_again(labels):
    harness = EngineHarness(*build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT), *labels)
    assert is_in_tables(harness, CHAT_ACCOUNT)
    harness.apply_events(build_profile(CHAT_ACCOUNT, 1, active=False))
    assert not is_in_tables(harness, CHAT_ACCOUNT)
    assert harness.explain_pair() is None
    harness.apply_events(*build_posts(CHAT_ACCOUNT, day=9), build_profile(CHAT_ACCOUNT, 2, bio="Still here"))
    assert not is_in_tables(harness, CHAT_ACCOUNT)
    harness.apply_events(build_profile(CHAT_ACCOUNT, 3, active=True))
    assert harness.get_partner() == CHAT_ACCOUNT


def test_undiscoverable_account_is_matched_only_by_a_label_and_is_in_no_candidate_list():
    harness = EngineHarness(*build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT), threshold=0)
    harness.apply_events(build_profile(CHAT_ACCOUNT, 1, discoverable=False))
    assert not is_in_tables(harness, CHAT_ACCOUNT)
    harness.apply_events(build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True))
    assert harness.get_partner() == CHAT_ACCOUNT
    assert harness.get_candidates() == harness.get_candidates(CHAT_ACCOUNT) == {}
    harness.apply_events(
        build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, None, 1), build_profile(CHAT_ACCOUNT, 2, discoverable=None)
    )
    assert harness.get_partner() == harness.get_best_candidate() == CHAT_ACCOUNT


@pytest.mark.parametrize(
    "hiding_event",
    [
        build_profile(CHAT_ACCOUNT, 1, active=False),
        build_profile(CHAT_ACCOUNT, 1, discoverable=False),
        build_event("erase", CHAT_ACCOUNT),
    ],
    ids=str,
)
def test_hidden_account_is_removed_from_the_similar_table(hiding_event):
    engine = Engine(similar=True)
    engine.add(
        [
            *build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT, OTHER_CHAT_ACCOUNT),
            *(build_post(f"forum/n{i}", "p", f"diesel gasket g{i // 2}") for i in range(30)),
        ]
    )
    engine.settle()
    assert "u3" in {neighbour.account for neighbour in engine.tables["similar"][FORUM_ACCOUNT].similar}
    engine.add([hiding_event])
    engine.settle()
    assert b'"u3"' not in msgspec.json.encode(engine.tables["similar"])


def test_erased_account_ignores_references_to_it_and_is_empty_after_a_restore():
    label = build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True)
    harness = EngineHarness(*build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT), label)
    harness.apply_events(build_event("erase", CHAT_ACCOUNT, 20))
    references = [
        build_follow(OTHER_CHAT_ACCOUNT, "u3", 30),
        build_post(OTHER_CHAT_ACCOUNT, "p", "Hi", 30, mentions=["u3"]),
        build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True, 30),
    ]
    harness.apply_events(*references, *build_profiles(CHAT_ACCOUNT, day=30))
    assert not is_in_tables(harness, CHAT_ACCOUNT)
    assert harness.explain_pair() is None
    harness.apply_events(build_event("restore", CHAT_ACCOUNT, 40), *build_duplicates(CHAT_ACCOUNT))
    assert harness.get_partner() is None
    assert harness.explain_pair().other.name is None
    harness.apply_events(*build_profiles(CHAT_ACCOUNT, day=41))
    assert harness.get_match().probability < 1


@pytest.mark.parametrize("threshold", [0, 1])
def test_threshold_applies_to_inferred_matches_and_not_to_labels(threshold):
    harness = EngineHarness(
        *build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT),
        build_label("forum/5", OTHER_CHAT_ACCOUNT, True),
        threshold=threshold,
    )
    assert (harness.get_partner(), harness.get_partner(OTHER_CHAT_ACCOUNT)) == (
        None if threshold else CHAT_ACCOUNT,
        "forum/5",
    )
    assert CHAT_ACCOUNT in harness.get_candidates()


@pytest.mark.parametrize(
    "events",
    [
        [],
        build_duplicates(FORUM_ACCOUNT, "forum/5"),
        build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT),
        [*build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT), build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, True)],
        [*build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT), build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, False)],
        [*build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT), *build_friend_labels()],
        [
            *build_friend_labels(),
            *build_duplicates(*(f"{network}/f{i}" for network in ("forum", "chat") for i in range(10))),
        ],
        [
            *build_friend_labels(),
            *build_follows(FORUM_ACCOUNT, CHAT_ACCOUNT, "forum/f1", "chat/f1"),
            build_follow(FORUM_ACCOUNT, "41"),
        ],
    ],
    ids=[
        "nothing",
        "one network",
        "no labels",
        "one label",
        "one rejection",
        "labels without evidence",
        "identical accounts",
        "follows",
    ],
)
@pytest.mark.parametrize("method", ["fused", "declared"])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_outputs_are_finite_with_little_or_no_training_data(events, method):
    tables = EngineHarness(*events, with_background=False, method=method).engine.tables
    matches = tables["matches"].values()
    candidates = [candidate for row in tables["candidates"].values() for candidate in row.candidates]
    assert all(0 <= row.probability <= 1 for row in (*matches, *candidates))
    assert all(math.isfinite(weight) for match in matches for weight in match.evidence.values())
    confirmed_count = sum(bool(event.get("same")) for event in events)
    assert sum(match.probability == 1 for match in matches) == 2 * confirmed_count


def test_old_entries_are_evidence_with_an_unbounded_window():
    assert Settings().window == "120d"
    late_posts = build_posts(CHAT_ACCOUNT, day=200, texts=["diesel gasket torque wrench"])
    harness = EngineHarness(*build_posts(FORUM_ACCOUNT, CHAT_ACCOUNT), *late_posts, window="all")
    assert harness.get_weights()["interests"] > 0


def test_evidence_with_no_overlap_has_no_positive_weight():
    harness = EngineHarness(
        build_profile(FORUM_ACCOUNT, handle="pgrim", name="Perpetua Grimsdottir", bio="Bonsai"),
        build_profile(CHAT_ACCOUNT, handle="oq_kites", name="Oluwaseun Quarshie", bio="Kites"),
        *build_posts(FORUM_ACCOUNT),
        *build_posts(CHAT_ACCOUNT, day=200, texts=["diesel gasket torque wrench"]),
    )
    weights = harness.get_weights()
    assert weights.keys() == {"name", "profile", "interests"}
    assert max(weights.values()) <= 0
