"""Finds mentions and URLs in text."""

import re

HOST = r"(?:[\w-]{1,63}\.){1,8}[\w-]{2,63}"
USER = r"[\w.%-]{1,128}"
MENTION_OR_URL = re.compile(
    rf"""(?<![\w@./-])(?:
        @(?P<user>{USER})@(?P<user_host>{HOST})
      | (?:https?://|at://|@)?(?:www\.|mobile\.|m\.)?(?P<host>{HOST})(?![\w@-])(?P<path>/[^\s<>"')]*)?
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_UNAMBIGUOUS_DOMAIN = re.compile(
    r"(?:@|\w+://|www\.).*|.*\.(?:com|org|net|social|app|dev|io|me|xyz|blog|example)", re.I
)
"""In a display name or a location, other dotted words are text, as in `St.Louis` or `ann.lee`."""


def remove_addresses(name: str) -> str:
    """Return a display name without its mentions and URLs. A site's name, such as `Booking.com`, stays."""
    if "." not in name:
        return name

    def replace_match(match: re.Match[str]) -> str:
        is_site_name = match[0] == match["host"] and match[0].count(".") == 1
        return " " if is_unambiguous(match) and not is_site_name else match[0]

    return MENTION_OR_URL.sub(replace_match, name)


def is_unambiguous(match: re.Match[str]) -> bool:
    """Return whether a match of MENTION_OR_URL is an address even in a display name."""
    return _UNAMBIGUOUS_DOMAIN.fullmatch(match[0].removesuffix(match["path"] or "")) is not None
