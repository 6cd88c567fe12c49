"""What Mastodon's API and ActivityPub share: account addresses, HTML text and profile fields."""

import html
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from streamer.connectors.batches import Source

_DEFAULT_NETWORK = "mastodon"

_ACTOR_URL = re.compile(
    r"https?://(?P<host>[^/?#]+)/(?:users/|u/|profile/|accounts/|@)"
    r"(?P<username>[^/@?#]+)(?:@(?P<domain>[^/?#]+))?(?P<path>/[^?#]*)?"
)
_NUMERIC_ACTOR_STATUS = re.compile(r"(https?://[^/?#]+/ap/users/\d+)/statuses/")
_HTML_TAG = re.compile(r"<[^<>]*>")
_QUOTE_FALLBACK = re.compile(r'<(p|span) class="quote-inline">.{0,2000}?</a></\1>')
"""The link to a quoted status, which a server adds for clients that cannot show quotes."""
_ANCHOR_HREF = re.compile(r'<a\s[^<>]*?href="(https?://[^"<>]+)"')
_BARE_URL = re.compile(r"^https?://\S+$")
_EMOJI_SHORTCODE = re.compile(r"(?<![^\s:]):[a-zA-Z0-9_]{2,}:")
_OPT_OUT_HASHTAG = re.compile(r"#no(?:bots?|index|search|archive)\b", re.IGNORECASE)


def get_network(source: Source) -> str:
    """Return the network of the fediverse records in `source`."""
    return source.platform_network or _DEFAULT_NETWORK


def get_account(source: Source) -> str | None:
    """Return the id of the account that `--account` gives as an id, as `@name@server` or as a profile URL."""
    account = source.account
    if account and "://" not in account and "@" in account[1:]:
        return account.removeprefix("@").lower()
    return account and parse_account_id(account)


@lru_cache(1 << 14)
def parse_account_id(url: str) -> str:
    """Return `name@server` for the common forms of an actor's id or profile URL, so that both name one account.

    Any other `url` is returned unchanged.
    """
    match = _ACTOR_URL.fullmatch(url)
    return _format_address(match) if match and match["path"] in (None, "/") else url


def parse_hostname(url: str) -> str:
    """Return the lower-cased host of `url`, or "" if it has none."""
    # urlsplit is slow, but caches its results, so it gets only the part that the accounts of a server share.
    return urlsplit("/".join(url.split("/", 3)[:3])).hostname or ""


def parse_author_id(status_url: str) -> str | None:
    """Return the id of the account in a status's URL, or None if the server does not include it."""
    match = _ACTOR_URL.match(status_url)
    return _format_address(match) if match else parse_numeric_actor(status_url)


def parse_numeric_actor(status_uri: str) -> str | None:
    """Return the actor's address in a status URI of the form `https://HOST/ap/users/NUMBER/statuses/ID`."""
    match = _NUMERIC_ACTOR_STATUS.match(status_uri) if "/ap/users/" in status_uri else None
    return match[1] if match else None


def _format_address(match: re.Match[str]) -> str:
    return f"{match['username']}@{match['domain'] or match['host']}".lower()


def strip_html(markup: str | None) -> str | None:
    """Return the plain text of `markup`, or None if it is blank."""
    if not markup:
        return None
    if "quote-inline" in markup:
        markup = _QUOTE_FALLBACK.sub("", markup)
    spaced_markup = markup.replace("</p>", " ").replace("<br", " <br")
    return html.unescape(_HTML_TAG.sub("", spaced_markup)).strip() or None


def build_profile_fields(
    name: str | None,
    bio_html: str | None,
    metadata_values: Iterable[str],
    other_urls: Iterable[str],
    is_opted_out: bool,
) -> dict[str, Any]:
    """Return the `name`, `bio`, `links` and `discoverable` of a profile event.

    `metadata_values` are the values in the profile's table of custom fields. `other_urls` are the addresses that the
    account moved to or from.
    """
    bio = strip_html(bio_html)
    links = list(other_urls)
    for value in metadata_values:
        links += map(html.unescape, _ANCHOR_HREF.findall(value) or _BARE_URL.findall(value))
    return {
        "name": " ".join(_EMOJI_SHORTCODE.sub("", name or "").split()) or None,
        "bio": bio,
        "links": list(dict.fromkeys(links)) or None,
        "discoverable": not (is_opted_out or _OPT_OUT_HASHTAG.search(bio or "")),
    }
