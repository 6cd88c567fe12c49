"""The normalisation of handles and profile URLs to addresses: `ann@host`, or a domain such as `ann.bsky.social`."""

import re
from urllib.parse import unquote

from streamer.comparison.address_syntax import HOST, MENTION_OR_URL, USER, is_unambiguous
from streamer.comparison.declared_links.link_kinds import LinkKind, classify_context, has_disclaimer
from streamer.state.attributes import ProfileAttributes

MAX_DECLARED_LINKS = 16
_KIND_BY_TEXT_FIELD = (("name", LinkKind.CLAIM), ("location", LinkKind.CLAIM), ("bio", LinkKind.MENTION))

_DID_PATH = re.compile(r"/profile/(?P<did>did:[\w.:%-]+)/?(?:[?#].*)?")
_PROFILE_PATH = re.compile(
    rf"/(?:(?:profile|users?|u|in|people)/)?@?(?P<user>{USER})(?:@(?P<user_host>{HOST}))?/?(?:[?#].*)?"
)
_NUMERIC_ACTOR_PATH = re.compile(r"/ap/users/\d+/?")
_ACTOR_URL = re.compile(rf"https?://(?P<host>{HOST})(?P<path>/.*)")
_UNSPACED_SCRIPTS = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
"""Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean text can adjoin an address without a space."""
_SITE_ALIASES = {"x": "twitter", "fb": "facebook"}
_SITE_TOP_LEVEL_DOMAINS = ("com", "net", "org", "app", "example")
"""A network may be named after its site, but only under the top-level domains that large sites use."""


def derive_own_addresses(network: str, handle: str, account_id: str = "") -> list[str]:
    """Return the addresses by which other profiles can link to an account. A bare handle's host is its network."""
    addresses = _derive_handle_addresses(network, handle.strip().lower().removeprefix("@"), account_id.lower())
    return [*addresses, account_id.lower()] if account_id.startswith("did:") else addresses


def extract_declared_addresses(profile: ProfileAttributes) -> dict[str, LinkKind]:
    """Return the first MAX_DECLARED_LINKS distinct addresses in a profile's links, name, location and bio."""
    kinds = {
        address: LinkKind.CLAIM
        for link in profile.get("links", ())
        if "." in link
        for address in _parse_addresses(link.lower())
    }
    kinds_from_context = {}
    for field, field_kind in _KIND_BY_TEXT_FIELD:
        if "." not in profile.get(field, ""):
            continue
        text = _UNSPACED_SCRIPTS.sub(" ", profile[field]).lower()
        for match in MENTION_OR_URL.finditer(text):
            if field == "bio" or is_unambiguous(match):
                context_kind = classify_context(text, match.start())
                for address in _parse_match(match):
                    kinds.setdefault(address, field_kind)
                    if context_kind is not None:
                        kinds_from_context[address] = context_kind
    if not kinds:
        return kinds
    if has_disclaimer(profile):
        kinds = dict.fromkeys(kinds, LinkKind.DISCLAIMED)
    links = [(address, kind) for address, kind in (kinds | kinds_from_context).items() if kind]
    return dict(links[:MAX_DECLARED_LINKS])


def _derive_handle_addresses(network: str, handle: str, account_id: str) -> list[str]:
    if not handle:
        return []
    if "/" in handle:
        return _parse_addresses(handle)
    if "@" in handle:
        return list(dict.fromkeys([handle, *_derive_web_addresses(handle, account_id)]))
    addresses = [f"{handle}@{_SITE_ALIASES.get(network, network)}"]
    if "." in handle:
        addresses.append(handle)
    return addresses


def _derive_web_addresses(handle: str, account_id: str) -> list[str]:
    """Return a fediverse account's addresses on its web domain, which is in its id and may differ from its handle's."""
    username = handle.partition("@")[0]
    if url := _ACTOR_URL.fullmatch(account_id):
        numeric_addresses = _parse_addresses(account_id) if _NUMERIC_ACTOR_PATH.fullmatch(url["path"]) else []
        return [f"{username}@{url['host']}", *numeric_addresses]
    return [account_id] if account_id.startswith(f"{username}@") else []


def _parse_addresses(text: str) -> list[str]:
    """Return the addresses of the mentions and URLs in lower-case `text`."""
    return [address for match in MENTION_OR_URL.finditer(text) for address in _parse_match(match)]


def _parse_match(match: re.Match[str]) -> list[str]:
    if match["user"]:
        return [f"{match['user']}@{match['user_host']}"]
    return _parse_url(match["host"], (match["path"] or "").rstrip(".,;:!"))


def _parse_url(host: str, path: str) -> list[str]:
    """Return the addresses of the account that a URL points to, or none if it is not a domain or a profile page."""
    if path in ("", "/"):
        return [host]
    if _NUMERIC_ACTOR_PATH.fullmatch(path):
        return [host + path.removesuffix("/")]
    if did_match := _DID_PATH.fullmatch(unquote(path)):
        return [did_match["did"]]
    match = _PROFILE_PATH.fullmatch(path)
    if not match:
        return []
    user = unquote(match["user"])
    if match["user_host"]:
        return [f"{user}@{match['user_host']}"]
    if host == "bsky.app":
        return [user]
    addresses = [f"{user}@{host}"]
    site, _, domain_suffix = host.partition(".")
    if domain_suffix in _SITE_TOP_LEVEL_DOMAINS:
        addresses.append(f"{user}@{_SITE_ALIASES.get(site, site)}")
    return addresses
