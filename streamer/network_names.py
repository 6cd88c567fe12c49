"""The canonical form of a network's name."""

import re
import unicodedata

_FORBIDDEN_CHARACTERS = re.compile(r"[/\x00-\x1f\x7f-\x9f]")


def normalize_network_name(name: str) -> str:
    """Return `name` trimmed and lower-cased. Raises ValueError if it cannot be part of a record key."""
    normalized = unicodedata.normalize("NFKC", name).strip().lower()
    if not normalized or _FORBIDDEN_CHARACTERS.search(normalized):
        raise ValueError("a network name cannot be blank or hold '/' or a control character")
    return normalized
