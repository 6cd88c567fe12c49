"""Tests which names are enough for a match."""

import pytest

from tests.engine.harness import CHAT_ACCOUNT, FORUM_ACCOUNT, EngineHarness, build_posts, build_profiles
from tests.events import build_profile

SYLLABLES = ["ka", "zo", "ruv", "mei", "tal", "osh", "bri", "nux", "fel", "dwa", "qui", "yen"]
RARE_HANDLES = [first + second + third for first in SYLLABLES for second in SYLLABLES for third in SYLLABLES][::7]


def build_pair(**fields):
    return [build_profile(account, **fields) for account in (FORUM_ACCOUNT, CHAT_ACCOUNT)]


def count_matches(*events):
    return len(EngineHarness(*events, with_background=False).tables.get("matches", {})) // 2


def test_equal_rare_handles_match_when_few_accounts_have_a_partner():
    others = [build_profile(f"{('forum', 'chat')[i % 2]}/o{i}", handle=f"{i**5 % 997**3:x}z") for i in range(99, 699)]
    harness = EngineHarness(*others, *build_pair(handle="vintrelquay"), with_background=False)
    assert harness.get_partner() == CHAT_ACCOUNT


@pytest.mark.parametrize("network_count", [2, 7, 20])
def test_equal_names_match_on_any_number_of_networks(network_count):
    handles = RARE_HANDLES[::8]
    events = [build_profile(f"net{i}/{handle}", handle=handle) for handle in handles for i in range(network_count)]
    assert count_matches(*events) == len(handles) * network_count * (network_count - 1) // 2


@pytest.mark.parametrize("with_background", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        {"name": "David Brown"},
        {"name": "José Martínez"},
        {"name": "张伟"},
        {"name": "Thomas Schmidt", "handle": "thomas_schmidt"},
        {"handle": "photography"},
        {"handle": "guest4711"},
    ],
    ids=str,
)
def test_common_name_is_evidence_but_no_match(fields, with_background):
    harness = EngineHarness(*build_pair(**fields), with_background=with_background)
    assert harness.get_partner() is None
    assert harness.get_weights()["name"] > 1


def test_common_name_is_no_match_between_small_networks_beside_large_ones():
    events = [build_profile(f"{network}/1", name="David Brown") for network in ("wiki", "shop")]
    large_networks = [build_profile(f"{network}/{name}", handle=name) for network in "ab" for name in RARE_HANDLES]
    assert EngineHarness(*events, *large_networks, with_background=False).get_partner("wiki/1", "shop") is None


def test_generic_subdomain_is_no_match():
    harness = EngineHarness(
        build_profile(FORUM_ACCOUNT, handle="editorial"), build_profile(CHAT_ACCOUNT, handle="editorial.tides.org")
    )
    assert harness.get_partner() is None


@pytest.mark.parametrize("stem", ["user", "zorvak_"])
def test_serial_numbers_are_no_match(stem):
    events = [
        build_profile(f"{network}/{i}", handle=f"{stem}{i}") for network in ("forum", "chat") for i in range(7000, 7300)
    ]
    assert count_matches(*events) == 0


def test_lone_pair_with_a_rare_name_matches():
    assert count_matches(*build_pair(name="Ilse Quarrington")) == 1


def test_common_name_matches_with_a_rare_handle_or_with_posts():
    pair = (FORUM_ACCOUNT, CHAT_ACCOUNT)
    assert count_matches(*build_profiles(*pair, handle="qz7ash", name="Christopher Williams")) == 1
    assert EngineHarness(*build_pair(name="David Brown"), *build_posts(*pair)).get_partner() == CHAT_ACCOUNT
