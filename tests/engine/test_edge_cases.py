"""Inputs on which account linkers commonly fail."""

from itertools import permutations

import msgspec
import pytest

from streamer.outputs import Member
from streamer.simulation import Shape, World
from tests.engine.harness import (
    CHAT_ACCOUNT,
    FORUM_ACCOUNT,
    OTHER_CHAT_ACCOUNT,
    EngineHarness,
    build_duplicates,
    build_follows,
    build_friend_labels,
    build_posts,
    build_profiles,
)
from tests.events import build_event, build_follow, build_label, build_post, build_profile


@pytest.mark.parametrize("with_background", [False, True])
@pytest.mark.parametrize("names", [("🌸", "🔥"), (None, None), ("", ""), (" ", "..."), ("🌸", "🌸")])
def test_accounts_with_no_evidence_never_match(names, with_background):
    profiles = (
        build_profile(account, name=name, handle=name)
        for account, name in zip((FORUM_ACCOUNT, CHAT_ACCOUNT), names, strict=True)
    )
    harness = EngineHarness(*profiles, with_background=with_background, threshold=0)
    assert harness.get_partner() is None
    assert harness.get_candidates() == {}


@pytest.mark.parametrize("handle", ["annlee.bsky.social", "@Ann.Lee@example.social", "https://a.example/@ANN-LEE/"])
def test_handle_comparison_ignores_host_case_and_separators(handle):
    harness = EngineHarness(build_profile(FORUM_ACCOUNT, handle="ann_lee"), build_profile(CHAT_ACCOUNT, handle=handle))
    (name_evidence,) = (evidence for evidence in harness.explain_pair().evidence if evidence.kind == "name")
    assert "100% alike" in name_evidence.items[0].text
    assert name_evidence.weight > 0
    assert harness.get_best_candidate() == CHAT_ACCOUNT


@pytest.mark.parametrize(
    "names",
    [
        ("José Núñez", "Jose Nunez"),
        ("Иван Петров", "Ivan Petrov"),
        ("山田太郎", "山田太郎"),
        ("ＡＮＮ ＬＥＥ", "ann lee"),
    ],
    ids=ascii,
)
def test_names_match_across_accents_and_scripts(names):
    harness = EngineHarness(build_profile(FORUM_ACCOUNT, name=names[0]), build_profile(CHAT_ACCOUNT, name=names[1]))
    assert harness.get_weights()["name"] > 2
    assert harness.get_best_candidate() == CHAT_ACCOUNT


@pytest.mark.parametrize(
    ("forum_text", "chat_text"),
    [("今日は盆栽の植え替えをしました", "盆栽の植え替えは春がいい"), ("วันนี้เปลี่ยนกระถางบอนไซ", "ชอบเปลี่ยนกระถางบอนไซมาก")],
    ids=["Japanese", "Thai"],
)
def test_posts_in_a_script_without_spaces_are_evidence(forum_text, chat_text):
    harness = EngineHarness(
        *build_posts(FORUM_ACCOUNT, texts=[forum_text]), *build_posts(CHAT_ACCOUNT, day=30, texts=[chat_text])
    )
    assert harness.get_weights()["interests"] > 2
    assert harness.get_best_candidate() == CHAT_ACCOUNT


@pytest.mark.parametrize("order", [*permutations((FORUM_ACCOUNT, CHAT_ACCOUNT, OTHER_CHAT_ACCOUNT))])
def test_tied_candidates_are_both_listed_and_neither_is_matched(order):
    harness = EngineHarness(*build_friend_labels(), threshold=0)
    for account in order:
        harness.apply_events(*build_duplicates(account), *build_follows(account))
    assert set(list(harness.get_candidates())[:2]) == {CHAT_ACCOUNT, OTHER_CHAT_ACCOUNT}
    assert harness.get_partner() is None


def test_match_moves_from_a_profile_clone_to_the_account_with_more_evidence():
    def build_full_profiles(*accounts):
        bios = [build_profile(account, bio="Bonsai grower and luthier in Umeå") for account in accounts]
        return build_profiles(*accounts) + bios

    harness = EngineHarness(
        *build_friend_labels(),
        *build_full_profiles(FORUM_ACCOUNT, OTHER_CHAT_ACCOUNT),
        *build_posts(FORUM_ACCOUNT),
        *build_follows(FORUM_ACCOUNT),
    )
    assert harness.get_partner() == OTHER_CHAT_ACCOUNT
    harness.apply_events(*build_full_profiles(CHAT_ACCOUNT), *build_posts(CHAT_ACCOUNT), *build_follows(CHAT_ACCOUNT))
    assert harness.get_partner() == CHAT_ACCOUNT
    assert harness.get_partner(OTHER_CHAT_ACCOUNT) is None


@pytest.mark.parametrize("count", [2, 30, 25_000])
def test_common_name_alone_gives_no_match_and_a_bounded_number_of_pairs(count):
    profiles = (
        build_profile(f"{network}/{i}", name="John Smith") for network in ("forum", "chat") for i in range(count)
    )
    harness = EngineHarness(*profiles, with_background=False)
    graph = harness.engine.linker.method.matcher.graph
    assert not harness.engine.tables["matches"]
    assert len(graph.get_all_pairs()) <= 50 * count


def test_following_one_hub_gives_no_match_and_a_bounded_number_of_pairs():
    follows = (build_follow(f"{network}/{i}", "hub") for network in ("forum", "chat") for i in range(20_000))
    harness = EngineHarness(*follows, build_label("forum/hub", "chat/hub", True), with_background=False)
    graph = harness.engine.linker.method.matcher.graph
    assert harness.tables["matches"].keys() == {"forum/hub/chat", "chat/hub/forum"}
    assert len(graph.get_all_pairs()) <= 50 * 20_000


def test_identity_has_one_account_per_network_and_no_rejected_pair():
    chain = [build_label("a/1", "b/1", True), build_label("b/1", "c/1", True), *build_duplicates("c/1", "a/2")]
    harness = EngineHarness(*chain)
    (identity,) = (row for row in harness.tables["identities"].values() if row.accounts[0].network == "a")
    assert identity.accounts == [Member("a", "1"), Member("b", "1"), Member("c", "1")]
    assert identity.left_out == [(Member("a", "2"), Member("c", "1"))]
    harness.apply_events(build_label("a/1", "c/1", False))
    for row in harness.tables["identities"].values():
        assert not {Member("a", "1"), Member("c", "1")} <= {*row.accounts}


def test_matches_are_equal_whether_networks_arrive_interleaved_or_in_sequence():
    dataset = World(Shape(accounts=120, events=9000, networks=2, vocabulary=2000, start=1_600_000_000, days=1100))
    records = dataset.labels() + dataset.records()
    forum_records = [record for record in records if b'"network":"forum"' in record]
    other_records = [record for record in records if b'"network":"forum"' not in record]
    interleaved = EngineHarness(*records, with_background=False)
    sequential = EngineHarness(*forum_records, with_background=False)
    sequential.apply_events(*other_records)

    def get_partners(harness):
        return {key: row.other_account for key, row in harness.tables["matches"].items()}

    assert get_partners(interleaved) == get_partners(sequential)
    assert len(get_partners(interleaved)) > 2 * len(dataset.labels())


def test_erasing_two_accounts_with_one_name_removes_both_and_is_idempotent():
    harness = EngineHarness(*build_duplicates(FORUM_ACCOUNT, "forum/5", CHAT_ACCOUNT), with_background=False)
    harness.apply_events(build_event("erase", FORUM_ACCOUNT), build_event("erase", "forum/5"))
    harness.apply_events(build_event("erase", FORUM_ACCOUNT))
    assert not any(harness.tables.values())
    shard = harness.engine.shard
    assert [name for name in shard.get_names(shard.get_all_indices()) if name] == [CHAT_ACCOUNT]


def test_unusual_account_ids_stay_distinct_and_unchanged():
    account_ids = [2**53, str(2**53 + 1), "a/b", "a", "a/chat", "did:plc:x/", "A", " a", "a\0", "é", "e\u0301"]
    labels = [
        build_label("forum/-", "chat/-", True) | {"account": account_id, "other_account": account_id}
        for account_id in account_ids
    ]
    harness = EngineHarness(*labels, with_background=False)
    partners = [harness.get_partner(f"forum/{account_id}") for account_id in account_ids]
    assert partners == [f"chat/{account_id}" for account_id in account_ids]
    rows = msgspec.json.decode(msgspec.json.encode(harness.tables["identities"])).values()
    assert sorted(row["accounts"][0]["account"] for row in rows) == sorted(map(str, account_ids))


def test_accounts_are_linked_at_the_network_and_field_length_limits():
    long_fields = {
        "handle": "x1" * 1024,
        "name": "Ab " * 680,
        "bio": "a.example " * 10_000,
        "links": ["b.example/a"] * 1000,
    }
    accounts = [f"n{i}/{'i' * 2048}" for i in range(64)]
    posts = [build_post(account, "p", "many words " * 9000, mentions=["m"] * 1000) for account in accounts[-2:]]
    harness = EngineHarness(
        *(build_profile(account, **long_fields) for account in accounts[-2:]),
        *posts,
        *build_profiles(*accounts[:-2]),
        with_background=False,
    )
    assert [*harness.get_candidates(accounts[62], "n63")] == [accounts[63]]
    harness.apply_events(build_label(accounts[0], accounts[63], True))
    assert harness.get_partner(accounts[0], "n63") == accounts[63]
