"""The stored form of a profile's `attributes`. Each is a last-write-wins field whose value is a list of strings."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from hashlib import blake2b, md5, sha1, sha256, sha512
from typing import Any

from streamer import limits
from streamer.events import AttributeValue
from streamer.settings import AttributeSettings

CUSTOM_PREFIX = "attribute/"
"""Followed by the attribute's name. The field with no name has the time of the latest `"attributes": null`."""
HASH_MARKER = "\x1f"
"""The first character of a hashed identifier. It counts as white space, so no other value has it."""

type CustomAttributes = dict[str, list[str]]
"""By name, the distinct values of an attribute in ascending order."""

_HASH_BYTES = 12
_PLACEHOLDERS = frozenset(
    ("", "-", "?", "n/a", "nan", "none", "null", "undefined", "unknown", "00000000-0000-0000-0000-000000000000")
) | {function(b"", usedforsecurity=False).hexdigest() for function in (md5, sha1, sha256, sha512)}
"""In lower case, the values that stand for a missing one."""
_PHONE_NUMBER = re.compile(r"\+?[\d ().-]{7,}")
_NON_DIGITS = re.compile(r"\D")


class CustomAttributeEncoder:
    """Converts the `attributes` of an event to fields. It hashes declared identifiers, and omits ignored attributes."""

    def __init__(self, secret: bytes, declarations: Mapping[str, AttributeSettings]) -> None:
        self._types = {name: declaration.type for name, declaration in declarations.items()}
        self._initial_hash_state = blake2b(key=blake2b(secret).digest(), digest_size=_HASH_BYTES, person=b"identifier")

    def encode_fields(self, attributes: dict[str, AttributeValue] | None) -> Iterator[tuple[str, list[str] | None]]:
        """Yield the field and the stored value of each attribute. A value of None clears the field."""
        if attributes is None:
            yield CUSTOM_PREFIX, None
            return
        for name, value in attributes.items():
            attribute_type = self._types.get(name)
            if attribute_type == "ignore":
                continue
            texts = _list_texts(value)
            if attribute_type == "identifier":
                texts = sorted({self._hash_identifier(name, text) for text in texts})
            yield CUSTOM_PREFIX + name, texts or None

    def _hash_identifier(self, name: str, text: str) -> str:
        state = self._initial_hash_state.copy()
        state.update(f"{name}\0{normalize_identifier(text)}".encode())
        return HASH_MARKER + state.hexdigest()


def normalize_identifier(text: str) -> str:
    """Return `text` in NFKC and without case. Of a phone number only the digits remain, without a prefix of 00."""
    text = unicodedata.normalize("NFKC", text).casefold()
    if _PHONE_NUMBER.fullmatch(text) and not _is_ip_address(text):
        return _NON_DIGITS.sub("", text).removeprefix("00")
    return text


def select_custom_attributes(fields: dict[str, tuple[int, Any]]) -> CustomAttributes:
    """Return the attributes that have a value among an account's decoded `fields`."""
    return {
        field.removeprefix(CUSTOM_PREFIX): value
        for field, (_, value) in fields.items()
        if value and field.startswith(CUSTOM_PREFIX)
    }


def prune_custom_attributes(fields: dict[str, tuple[int, Any]]) -> None:
    """Remove from `fields` the attributes that `"attributes": null` cleared, and the oldest beyond MAX_ATTRIBUTES.

    A removed field could not win against those that remain, so the result does not depend on the order of updates.
    """
    if CUSTOM_PREFIX not in fields and len(fields) <= limits.MAX_ATTRIBUTES:
        return
    clear_time = fields[CUSTOM_PREFIX][0] if CUSTOM_PREFIX in fields else None
    custom_fields = [field for field in fields if field.startswith(CUSTOM_PREFIX) and field != CUSTOM_PREFIX]
    custom_fields.sort(key=lambda field: (fields[field][0], field), reverse=True)
    for rank, field in enumerate(custom_fields):
        if rank >= limits.MAX_ATTRIBUTES or (clear_time is not None and fields[field][0] <= clear_time):
            del fields[field]


def _is_ip_address(text: str) -> bool:
    return text.count(".") == 3 and text.replace(".", "").isdecimal()


def _list_texts(value: AttributeValue) -> list[str]:
    """Return the distinct values as strings in ascending order, with single spaces and without placeholders."""
    if type(value) is str:  # The usual case is the fastest.
        text = " ".join(value.split())
        return [] if text.lower() in _PLACEHOLDERS else [text]
    if isinstance(value, list):
        return sorted({text for item in value for text in _list_texts(item)})
    if value is None:
        return []
    return [str(int(value) if isinstance(value, float) and value.is_integer() else value)]
