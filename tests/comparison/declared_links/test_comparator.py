"""Tests how declared links create matches and evidence in the engine."""

import pytest

from tests.engine.harness import CHAT_ACCOUNT, FORUM_ACCOUNT, EngineHarness, build_duplicates
from tests.events import build_event, build_label, build_profile

SECOND_CHAT_ACCOUNT = "chat/u8"
HANDLE_EVENTS = [
    build_profile(FORUM_ACCOUNT, handle="ann@a.example"),
    build_profile(CHAT_ACCOUNT, handle="quill.bsky.social"),
]
FORUM_TO_CHAT_LINK = build_profile(FORUM_ACCOUNT, links=["https://bsky.app/profile/quill.bsky.social"])
CHAT_TO_FORUM_LINK = build_profile(CHAT_ACCOUNT, bio="Also @ann@a.example.")

parametrize_methods = pytest.mark.parametrize("method", ["fused", "declared"])


@pytest.mark.parametrize(
    ("account", "bio", "expected_match"),
    [
        ("ann@social.a.example", "@ann@a.example", True),
        ("ann@social.a.example", "https://social.a.example/@ann", True),
        ("https://social.a.example/ap/users/77", "https://social.a.example/@ann", True),
        ("https://social.a.example/ap/users/77", "https://social.a.example/ap/users/77", True),
        ("https://social.a.example/ap/users/77", "https://social.a.example/ap/users/78", False),
        ("bob@social.a.example", "https://social.a.example/@bob", False),
    ],
)
def test_link_may_use_the_web_domain_of_a_fediverse_account_id(account, bio, expected_match):
    name = f"forum/{account}"
    harness = EngineHarness(
        build_profile(name, handle="ann@a.example", bio="quill.bsky.social"),
        build_profile(CHAT_ACCOUNT, handle="quill.bsky.social", bio=bio),
        with_background=False,
        method="declared",
    )
    assert (harness.get_partner(name) == CHAT_ACCOUNT) == expected_match


@parametrize_methods
@pytest.mark.parametrize(
    "invalidating_event",
    [
        build_profile(CHAT_ACCOUNT, 1, bio=None),
        build_profile(CHAT_ACCOUNT, 1, handle="quill2.bsky.social"),
        build_profile(CHAT_ACCOUNT, 1, active=False),
        build_event("erase", CHAT_ACCOUNT),
        build_label(FORUM_ACCOUNT, CHAT_ACCOUNT, False),
        build_label(FORUM_ACCOUNT, SECOND_CHAT_ACCOUNT, True),
    ],
    ids=["bio", "handle", "inactive", "erased", "rejected", "confirmed elsewhere"],
)
def test_mutual_links_match_until_a_link_is_removed_or_a_label_overrides_them(method, invalidating_event):
    harness = EngineHarness(*HANDLE_EVENTS, FORUM_TO_CHAT_LINK, with_background=False, method=method)
    assert harness.get_partner() is None

    harness.apply_events(CHAT_TO_FORUM_LINK)
    assert harness.get_partner() == CHAT_ACCOUNT
    assert 0.99 < harness.get_match().probability < 1
    assert list(harness.get_match().evidence) == ["declared"]
    assert "declares a link" in harness.explain_pair().reason

    harness.apply_events(invalidating_event)
    assert harness.get_partner() != CHAT_ACCOUNT


@parametrize_methods
def test_mutual_links_match_an_undiscoverable_account_without_listing_it_as_a_candidate(method):
    opt_out = build_profile(CHAT_ACCOUNT, discoverable=False)
    harness = EngineHarness(
        *HANDLE_EVENTS, FORUM_TO_CHAT_LINK, opt_out, with_background=False, method=method, threshold=0
    )
    assert harness.get_partner() is None

    harness.apply_events(CHAT_TO_FORUM_LINK)
    assert harness.get_partner() == CHAT_ACCOUNT
    assert harness.get_candidates() == {}
    assert harness.get_candidates(CHAT_ACCOUNT) == {}


@parametrize_methods
def test_mutual_links_with_two_accounts_on_one_network_give_no_match(method):
    harness = EngineHarness(
        *HANDLE_EVENTS, FORUM_TO_CHAT_LINK, CHAT_TO_FORUM_LINK, with_background=False, method=method
    )
    harness.apply_events(
        build_profile(FORUM_ACCOUNT, bio="or pen.bsky.social"),
        build_profile(SECOND_CHAT_ACCOUNT, handle="pen.bsky.social", bio="@ann@a.example"),
    )
    assert harness.get_partner() is None

    harness.apply_events(build_profile(CHAT_ACCOUNT, 1, bio=None))
    assert harness.get_partner() == SECOND_CHAT_ACCOUNT


def test_one_way_link_is_evidence_unless_its_host_differs():
    harness = EngineHarness(*HANDLE_EVENTS, CHAT_TO_FORUM_LINK)
    assert harness.get_weights()["declared"] > 0
    assert CHAT_ACCOUNT in harness.get_candidates()

    harness.apply_events(build_profile(FORUM_ACCOUNT, 1, handle="ann@b.example"))
    assert "declared" not in harness.get_weights()


def test_declared_method_infers_no_matches():
    harness = EngineHarness(
        *build_duplicates(FORUM_ACCOUNT, CHAT_ACCOUNT),
        build_label("forum/5", SECOND_CHAT_ACCOUNT, True),
        with_background=False,
        method="declared",
        threshold=0,
    )
    expected_keys = {"forum/5/chat", "chat/u8/forum"}
    assert harness.tables["matches"].keys() == expected_keys
    assert harness.tables["candidates"].keys() == expected_keys


def test_link_to_a_did_and_address_in_a_name_match():
    harness = EngineHarness(
        build_profile(FORUM_ACCOUNT, handle="ann@a.example", links=["https://bsky.app/profile/did:plc:k7qx2"]),
        build_profile("chat/did:plc:k7qx2", name="Quill @ann@a.example"),
        with_background=False,
        method="declared",
    )
    assert harness.get_partner() == "chat/did:plc:k7qx2"


MUTUAL_MENTIONS = [
    build_profile(FORUM_ACCOUNT, handle="ivobrandvold@a.example", name="Ivo Brandvold", bio="♥ saltmarsh.bsky.social"),
    build_profile(CHAT_ACCOUNT, handle="saltmarsh.bsky.social", name="Saltmarsh Zine", bio="@ivobrandvold@a.example"),
]
SAME_NAME_PROFILES = [
    build_profile(SECOND_CHAT_ACCOUNT, handle="ivob.bsky.social", name="Ivo Brandvold"),
    build_profile("forum/zine", handle="saltmarsh@a.example", name="Saltmarsh Zine"),
]


@pytest.mark.parametrize(("method", "expected_partner"), [("fused", SECOND_CHAT_ACCOUNT), ("declared", None)])
def test_mutual_mentions_do_not_displace_same_name_accounts(method, expected_partner):
    harness = EngineHarness(*MUTUAL_MENTIONS, *SAME_NAME_PROFILES, with_background=method == "fused", method=method)
    assert harness.get_partner() == expected_partner


@parametrize_methods
def test_mutual_mentions_follow_the_arrival_and_erasure_of_same_name_accounts(method):
    harness = EngineHarness(*MUTUAL_MENTIONS, with_background=method == "fused", method=method)
    assert harness.get_partner() == CHAT_ACCOUNT
    assert harness.apply_events(*SAME_NAME_PROFILES).get_partner() != CHAT_ACCOUNT
    assert harness.apply_events(build_event("erase", "forum/zine")).get_partner() == CHAT_ACCOUNT


@parametrize_methods
def test_mutual_claims_hold_against_same_name_accounts(method):
    claims = [
        build_profile(FORUM_ACCOUNT, links=["saltmarsh.bsky.social"]),
        build_profile(CHAT_ACCOUNT, links=["https://a.example/@ivobrandvold"]),
    ]
    harness = EngineHarness(*MUTUAL_MENTIONS, *claims, *SAME_NAME_PROFILES, with_background=False, method=method)
    assert harness.get_partner() == CHAT_ACCOUNT


@parametrize_methods
def test_mutual_mentions_hold_against_one_copied_name(method):
    harness = EngineHarness(*MUTUAL_MENTIONS, SAME_NAME_PROFILES[0], with_background=False, method=method)
    assert harness.get_partner() == CHAT_ACCOUNT


@pytest.mark.parametrize("has_own_account", [False, True])
def test_fan_page_does_not_match_its_subject(has_own_account):
    harness = EngineHarness(
        build_profile(FORUM_ACCOUNT, handle="ivobrandvold@a.example", name="Ivo Brandvold"),
        build_profile(
            CHAT_ACCOUNT,
            handle="ivobrandvoldfans.bsky.social",
            name="Ivo Brandvold Fans",
            bio="Not affiliated with Ivo",
            links=["https://a.example/@ivobrandvold"],
        ),
        *SAME_NAME_PROFILES[:has_own_account],
    )
    assert harness.get_partner() == (SECOND_CHAT_ACCOUNT if has_own_account else None)
