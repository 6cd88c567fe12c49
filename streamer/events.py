"""The input events."""

from datetime import datetime
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from streamer import limits

Id = Annotated[str, Meta(min_length=1, max_length=limits.MAX_ID_LENGTH)]
Name = Annotated[str, Meta(max_length=limits.MAX_NAME_LENGTH)]
Text = Annotated[str, Meta(max_length=limits.MAX_TEXT_LENGTH)]
Ids = Annotated[list[Id], Meta(max_length=limits.MAX_LIST_LENGTH)]
Texts = Annotated[list[Text], Meta(max_length=limits.MAX_LIST_LENGTH)]
AttributeName = Annotated[str, Meta(max_length=limits.MAX_ATTRIBUTE_NAME_LENGTH, pattern=r"^[^\x00-\x1f]+$")]
AttributeItem = Annotated[str, Meta(max_length=limits.MAX_ATTRIBUTE_LENGTH)] | int | float
AttributeValue = AttributeItem | Annotated[list[AttributeItem], Meta(max_length=limits.MAX_ATTRIBUTE_VALUES)] | None
Attributes = Annotated[dict[AttributeName, AttributeValue], Meta(max_length=limits.MAX_ATTRIBUTES)]

INPUT_TOPICS = {
    "profiles": ("profile", "erase", "restore"),
    "posts": ("post", "share", "like", "comment", "delete"),
    "follows": ("follow", "unfollow", "join", "leave"),
    "labels": ("label",),
}
"""The event types that are sent to each default input topic."""
ID_FIELDS = ("account", "id", "target", "target_account", "group", "other_account")
"""Fields in which, as in `mentions`, a JSON integer is read as its decimal string."""
ID_SEPARATOR = "\x1e"
"""The id of a reaction that has none is its class name, this character and its `target`."""
DEFAULT_OPT_OUT_TIME = 0
"""The `time` that makes `discoverable: false` a default, which any other event overrules, even an undated one."""


class Base(Struct, tag_field="type", tag=str.lower, kw_only=True, omit_defaults=True, gc=False):
    """The fields of every event. `time` is RFC 3339 or a Unix time; null means undated."""

    network: Id
    account: Id
    time: datetime | float | UnsetType | None = UNSET


class Profile(Base):
    """An absent field keeps its value; null clears it. The same holds for each member of `attributes`."""

    handle: Name | UnsetType | None = UNSET
    name: Name | UnsetType | None = UNSET
    bio: Text | UnsetType | None = UNSET
    location: Name | UnsetType | None = UNSET
    links: Texts | UnsetType | None = UNSET
    active: bool | UnsetType | None = UNSET
    discoverable: bool | UnsetType | None = UNSET
    attributes: Attributes | UnsetType | None = UNSET


class Erase(Base):
    """Delete the account's data, and ignore events by it or about it."""


class Restore(Base):
    """Revoke an earlier-dated erase."""


class Entry(Base):
    """A post, or a reaction to an entry."""

    text: Text | None = None
    tags: Texts | None = None
    links: Texts | None = None
    mentions: Ids | None = None


class Post(Entry, kw_only=True):
    """An account's own entry."""

    id: Id


class Reaction(Entry):
    """An entry about another. Without an `id`, its type and target identify it."""

    id: Id | None = None
    target: Id | None = None
    target_account: Id | None = None
    target_text: Text | None = None


class Share(Reaction):
    """A repost of another account's entry."""


class Like(Reaction):
    """A like of another account's entry."""


class Comment(Reaction):
    """A reply to another account's entry."""


class Delete(Base):
    """Deletes a post, share, like or comment."""

    id: Id


class Follow(Base):
    """`target` is an account of the same network; `mutual` applies the event in both directions."""

    target: Id
    mutual: bool | None = False


class Unfollow(Follow):
    """Ends a follow."""


class Join(Base):
    """Membership of a group."""

    group: Id
    name: Name | None = None
    description: Text | None = None
    categories: Texts | None = None


class Leave(Join):
    """Ends a membership."""


class Label(Base):
    """States whether two accounts have the same owner; null removes the label.

    `sampled` marks the label of a match that was drawn at random. Such labels measure the precision of the matches.
    """

    other_network: Id
    other_account: Id
    same: bool | None
    author: Name | None = None
    reason: Name | None = None
    sampled: bool | None = False


Event = Profile | Erase | Restore | Post | Share | Like | Comment | Delete | Follow | Unfollow | Join | Leave | Label
