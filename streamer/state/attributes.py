"""An account's last-write-wins attributes, which never expire: profile fields, labels and group memberships.

The members of a profile's own `attributes` are called custom attributes.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from streamer.decoding import OVERRIDING_TIME, UNDATED
from streamer.events import DEFAULT_OPT_OUT_TIME, Join, Label, Leave, Profile
from streamer.state.custom_attributes import CUSTOM_PREFIX, CustomAttributeEncoder, prune_custom_attributes

LABEL_PREFIX = "label/"
"""Followed by the other account's key."""
GROUP_PREFIX = "group/"
"""Followed by the group's id."""
PROFILE_FIELDS = ("handle", "name", "bio", "location", "links", "active", "discoverable")
_ENCODED_CUSTOM_PREFIX = CUSTOM_PREFIX.encode()
_OPT_OUT_TIMES = {UNDATED: OVERRIDING_TIME, DEFAULT_OPT_OUT_TIME: UNDATED - 1}
"""The stored time of an opt-out or a deactivation: an undated one overrules every update, and a default one none."""

Attributes = dict[str, tuple[int, Any]]
"""By field, the time and value of the latest update. It is stored as MessagePack."""

ProfileAttributes = dict[str, Any]
"""The PROFILE_FIELDS that have a value."""

decode_attributes = msgspec.msgpack.Decoder(Attributes).decode
EMPTY_ATTRIBUTES = msgspec.msgpack.encode({})


class AttributeUpdate(msgspec.Struct, array_like=True, gc=False):
    """A write to one field of one account. A `value` of None removes the field."""

    key: int
    field: str
    time: int
    value: Any

    @property
    def referenced_key(self) -> int:
        """The key of the other account of a label, or else that of the account itself."""
        return int(self.field.removeprefix(LABEL_PREFIX)) if self.field.startswith(LABEL_PREFIX) else self.key


class StoredLabel(NamedTuple):
    """A label that has not been withdrawn. Its attribute's value is the fields after `time`, or `is_same` alone."""

    time: int
    is_same: bool
    author: str = ""
    reason: str = ""
    is_sampled: bool = False


def has_high_priority_field(update: AttributeUpdate) -> bool:
    """Return whether `update` writes a profile field or a label, which must take effect at once."""
    return not update.field.startswith(GROUP_PREFIX)


def build_profile_updates(
    key: int, time: int, event: Profile, custom_encoder: CustomAttributeEncoder
) -> Iterator[AttributeUpdate]:
    """Yield an update for each field that `event` sets."""
    for field in PROFILE_FIELDS:
        value = getattr(event, field)
        if value is not msgspec.UNSET:
            # Only `active` and `discoverable` are boolean.
            yield AttributeUpdate(key, field, _OPT_OUT_TIMES.get(time, time) if value is False else time, value)
    if event.attributes is not msgspec.UNSET:
        for field, value in custom_encoder.encode_fields(event.attributes):
            yield AttributeUpdate(key, field, time, value)


def build_group_update(key: int, time: int, event: Join) -> AttributeUpdate:
    """Return the update for a join or a leave. A membership's value is the group's name, description and categories."""
    value = None if isinstance(event, Leave) else [event.name or "", event.description or "", event.categories or []]
    return AttributeUpdate(key, GROUP_PREFIX + event.group, time, value)


def build_label_update(key: int, other_key: int, time: int, event: Label) -> AttributeUpdate:
    """Return the update for a label. The pair is unordered, so the account with the smaller key stores it."""
    value: Any = event.same
    if value is not None and (event.author or event.reason or event.sampled):
        value = [value, event.author or "", event.reason or "", bool(event.sampled)]
    return AttributeUpdate(min(key, other_key), f"{LABEL_PREFIX}{max(key, other_key)}", time, value)


def decode_profile(encoded_attributes: bytes, include_groups: bool = False) -> ProfileAttributes:
    """Return the profile fields that have a value. With `include_groups`, "groups" lists the group names."""
    attributes = decode_attributes(encoded_attributes)
    profile = {
        field: value for field, (_, value) in attributes.items() if value is not None and field in PROFILE_FIELDS
    }
    if include_groups and len(attributes) > len(profile):
        groups = [value for field, (_, value) in attributes.items() if value and field.startswith(GROUP_PREFIX)]
        profile["groups"] = [name for name, _, _ in groups]
    return profile


def decode_labels(encoded_attributes: bytes) -> dict[int, StoredLabel]:
    """Return the labels that have not been withdrawn, by the other account's key."""
    if LABEL_PREFIX.encode() not in encoded_attributes:
        return {}
    return {
        int(field.removeprefix(LABEL_PREFIX)): _build_label(time, value)
        for field, (time, value) in decode_attributes(encoded_attributes).items()
        if field.startswith(LABEL_PREFIX) and value is not None
    }


def has_custom_attributes(encoded_attributes: bytes) -> bool:
    """Return whether an account may have custom attributes. This is faster than decoding, and seldom wrongly true."""
    return _ENCODED_CUSTOM_PREFIX in encoded_attributes


def is_description(encoded_attributes: bytes) -> bool:
    """Return whether a profile field, a group or a custom attribute has a value."""
    for field, (_, value) in decode_attributes(encoded_attributes).items():
        if value and not field.startswith(LABEL_PREFIX):
            return True
    return False


def count_custom_attributes(encoded_attributes: bytes) -> int:
    """Return the approximate number of custom attributes, including cleared ones."""
    return encoded_attributes.count(_ENCODED_CUSTOM_PREFIX)


def keep_profile_and_labels(encoded_attributes: bytes) -> bytes:
    """Return `encoded_attributes` without the group memberships and the custom attributes."""
    if GROUP_PREFIX.encode() not in encoded_attributes and not has_custom_attributes(encoded_attributes):
        return encoded_attributes
    attributes = decode_attributes(encoded_attributes)
    prefixes = (GROUP_PREFIX, CUSTOM_PREFIX)
    return msgspec.msgpack.encode(
        {field: value for field, value in attributes.items() if not field.startswith(prefixes)}
    )


def merge_attributes(encoded_attributes: bytes, updates: Iterable[AttributeUpdate]) -> bytes:
    """Return `encoded_attributes` with `updates` applied.

    The later write wins. At equal times False wins, then a removal, then the greater value.
    """
    attributes = decode_attributes(encoded_attributes)
    for update in updates:
        previous = attributes.get(update.field)
        get_precedence = _get_label_precedence if update.field.startswith(LABEL_PREFIX) else _get_precedence
        if previous is None or get_precedence(update.time, update.value) > get_precedence(*previous):
            attributes[update.field] = (update.time, update.value)
    prune_custom_attributes(attributes)
    # The result is long-lived, and msgspec's bytes keep their spare capacity, so it is copied.
    return bytes(memoryview(msgspec.msgpack.encode(attributes, order="deterministic")))


def _build_label(time: int, value: Any) -> StoredLabel:
    return StoredLabel(time, *value) if isinstance(value, list) else StoredLabel(time, value)


def _get_label_precedence(time: int, value: Any) -> tuple[int, bool, bool, Any]:
    label = None if value is None else _build_label(time, value)
    return time, label is not None and not label.is_same, label is None, label


def _get_precedence(time: int, value: Any) -> tuple[int, bool, bool, Any]:
    return time, value is False, value is None, value
