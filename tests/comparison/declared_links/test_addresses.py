"""Tests which mentions and URLs in a bio resolve to an account's handle."""

import pytest

from streamer.comparison.address_syntax import remove_addresses
from streamer.comparison.declared_links.addresses import (
    derive_own_addresses,
    extract_declared_addresses,
)
from streamer.comparison.declared_links.link_kinds import LinkKind


def has_link(bio, network, handle):
    declared_addresses = extract_declared_addresses({"bio": bio})
    return not set(declared_addresses).isdisjoint(derive_own_addresses(network, handle))


@pytest.mark.parametrize(
    ("bio", "network", "handle"),
    [
        ("I am @Ann@A.example, mostly", "mastodon", "@ann@a.example"),
        ("(https://a.example/@ann)", "mastodon", "ann@a.example"),
        ("https://a.example/users/ann/", "mastodon", "ann@a.example"),
        ("https://b.example/@ann@a.example", "mastodon", "ann@a.example"),
        ("@ann@a.example", "mastodon", "https://a.example/@ann"),
        ("@ann@a.example", "a.example", "ann"),
        ("🦋 ann.bsky.social", "bluesky", "ann.bsky.social"),
        ("🦋ann.bsky.social.", "bluesky", "@ann.bsky.social"),
        ("@ann.bsky.social", "bluesky", "ann.bsky.social"),
        ("青空はann.bsky.socialです", "bluesky", "ann.bsky.social"),
        ("移転先@ann@a.exampleです", "mastodon", "ann@a.example"),
        ("https://bsky.app/profile/ann.bsky.social", "bluesky", "ann.bsky.social"),
        ("https://x.com/Ann_Lee?s=21", "twitter", "ann_lee"),
        ("www.twitter.com/ann_lee", "x", "ann_lee"),
    ],
)
def test_link_with_the_full_handle_matches_the_account(bio, network, handle):
    assert has_link(bio, network, handle)


@pytest.mark.parametrize(
    ("bio", "network", "handle"),
    [
        ("@ann@a.example", "mastodon", "@ann@b.example"),
        ("https://a.example/@ann", "mastodon", "ann@b.example"),
        ("@ann@a.example", "mastodon", "ann"),
        ("@ann", "mastodon", "ann"),
        ("@joann@a.example", "mastodon", "ann@a.example"),
        ("@ann@a.example.org", "mastodon", "ann@a.example"),
        ("write to ann@a.example", "mastodon", "ann@a.example"),
        ("write to me@ann.example", "bluesky", "ann.example"),
        ("joann.bsky.social", "bluesky", "ann.bsky.social"),
        ("https://twitter.com/ann/status/1", "twitter", "ann"),
        ("https://twitter.com.a.example/ann", "twitter", "ann"),
        ("https://a.example/profile/ann.lee", "forum", "ann.lee"),
        ("I love node.js", "forum", "ann"),
    ],
)
def test_different_host_partial_handle_or_email_address_does_not_match(bio, network, handle):
    assert not has_link(bio, network, handle)


@pytest.mark.parametrize(
    ("profile", "expected_kind"),
    [
        ({"name": "Moss 🐘 @ivo@a.example"}, LinkKind.CLAIM),
        ({"location": "https://a.example/@ivo"}, LinkKind.CLAIM),
        ({"bio": "Find me at @ivo@a.example"}, LinkKind.MENTION),
        ({"bio": "Not affiliated with my employer. @ivo@a.example"}, LinkKind.MENTION),
        ({"bio": "Fan of @bo@b.example. Also @ivo@a.example"}, LinkKind.MENTION),
        ({"bio": "Not affiliated with @ivo@a.example"}, LinkKind.DISCLAIMED),
        ({"bio": "Not affiliated with Ivo", "links": ["https://a.example/@ivo"]}, LinkKind.DISCLAIMED),
        ({"name": "Ivo (parody)", "links": ["https://a.example/@ivo"]}, LinkKind.DISCLAIMED),
        ({"bio": "Editor at @ivo@a.example", "links": ["https://a.example/@ivo"]}, None),
        ({"bio": "Avatar by @ivo@a.example"}, None),
    ],
)
def test_field_and_context_give_the_link_kind(profile, expected_kind):
    assert extract_declared_addresses(profile).get("ivo@a.example") == expected_kind


@pytest.mark.parametrize(
    ("name", "expected_name", "expected_addresses"),
    [
        ("Moss @ivo@a.example", "Moss", ["ivo@a.example"]),
        ("Moss Ivo.bsky.social", "Moss", ["ivo.bsky.social"]),
        ("Tides.com", "Tides.com", ["tides.com"]),
        ("Prof.Dr.Ivo St.John", "Prof.Dr.Ivo St.John", []),
    ],
)
def test_address_in_a_name_is_a_link_and_not_name_text(name, expected_name, expected_addresses):
    assert remove_addresses(name).strip() == expected_name
    assert list(extract_declared_addresses({"name": name})) == expected_addresses
