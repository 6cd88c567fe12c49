"""The terms under which the account search indexes an account. They are lower-case ASCII, and are found by prefix.

| Source | Terms | Example |
|---|---|---|
| Id, handle | Its letters and digits | "xqbonsai77" |
| Name | Each rotation of its words | "ann lee", "lee ann" |
| Handle | INFIX_MARK, a suffix at an odd offset, a space and the preceding character | "~onsai77 b" |

The preceding character locates a part that starts at an even offset, so half of the suffixes suffice.
"""

import re

from anyascii import anyascii

INFIX_MARK = "~"
MIN_INFIX_LENGTH = 3
MAX_TERM_LENGTH = 64
MAX_NAME_ROTATIONS = 12

_WORD_PATTERN = re.compile(r"[A-Z]+[a-z0-9]*|[a-z0-9]+")


def split_words(text: str) -> list[str]:
    """Return the lower-case ASCII words of `text`. A capital after a small letter or a digit starts a word."""
    ascii_text = text if text.isascii() else anyascii(text)
    return [word.lower() for word in _WORD_PATTERN.findall(ascii_text)]


def build_id_term(identifier: str) -> str:
    """Return the term of an id or a handle, which may be empty."""
    return "".join(split_words(identifier))[:MAX_TERM_LENGTH]


def build_terms(account_id: str, handle: str | None, name: str | None) -> set[str]:
    """Return all terms of an account. They include `build_id_term(account_id)`."""
    terms = {build_id_term(account_id)}
    if handle:
        term = build_id_term(handle)
        terms.add(term)
        offsets = range(1, len(term) - MIN_INFIX_LENGTH + 2, 2)
        terms.update([f"{INFIX_MARK}{term[offset:]} {term[offset - 1]}" for offset in offsets])
    words = split_words(name or "")
    for start in range(min(len(words), MAX_NAME_ROTATIONS)):
        terms.add(" ".join(words[start:] + words[:start])[:MAX_TERM_LENGTH])
    return terms
