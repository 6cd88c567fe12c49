"""An account's group memberships."""

from typing import NamedTuple

from streamer.state.attributes import GROUP_PREFIX, decode_attributes

MAX_GROUPS = 100


class GroupMembership(NamedTuple):
    """A group, as an account's latest join event describes it."""

    id: str
    name: str
    description: str
    categories: list[str]


def decode_groups(encoded_attributes: bytes) -> list[GroupMembership]:
    """Return the MAX_GROUPS groups that an account joined last and has not left, oldest first."""
    if GROUP_PREFIX.encode() not in encoded_attributes:
        return []
    joins = sorted(
        (time, field, value)
        for field, (time, value) in decode_attributes(encoded_attributes).items()
        if field.startswith(GROUP_PREFIX) and value
    )
    return [GroupMembership(field.removeprefix(GROUP_PREFIX), *value) for _, field, value in joins[-MAX_GROUPS:]]
