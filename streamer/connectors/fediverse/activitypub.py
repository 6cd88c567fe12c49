"""Parses ActivityPub actors, activities and collections, which are also the contents of a Mastodon archive."""

import re
import time
from collections.abc import Set
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct

from streamer import limits
from streamer.connectors.batches import InputFile
from streamer.connectors.fediverse.common import (
    build_profile_fields,
    get_account,
    get_network,
    parse_account_id,
    parse_author_id,
    parse_hostname,
    strip_html,
)
from streamer.connectors.fediverse.index import FediverseIndex
from streamer.connectors.fediverse.profiles import Actor, ProfileBuilder
from streamer.connectors.parse_results import (
    JSON_DECODE_ERRORS,
    NOT_PUBLIC,
    ParseResult,
    ParseResults,
    PlatformRecord,
    RejectedRecord,
    SkippedRecord,
    parse_each,
)
from streamer.events import Comment, Delete, Erase, Follow, Join, Leave, Like, Post, Profile, Share, Unfollow

_PUBLIC_AUDIENCES = frozenset(("https://www.w3.org/ns/activitystreams#Public", "as:Public", "Public"))
_ACTOR_TYPES = ("Person", "Service", "Organization", "Application", "Group")
_CONTENT_TYPES = ("Note", "Article", "Question", "Page", "Image", "Video", "Audio", "Event")
_IDENTIFYING_KEYS = ("@context", "actor", "attributedTo", "preferredUsername", "orderedItems")
_UPDATE_TIME = re.compile(r"#updates/([1-9]\d{9})(?:\d{3})?$")
"""A Unix time in seconds or milliseconds. Some servers put a counter there instead, which has another length."""
_UNSUPPORTED_TYPE = SkippedRecord("an ActivityPub type that says nothing of names, posts or follows")
_UNKNOWN_HANDLE_NOTE = (
    "erased an actor whose name is not in the input. If an earlier command named it as name@server, in a follow list, "
    "a mention or a label, erase that id too"
)


class _TagOrAttachment(Struct, gc=False):
    type: str = ""
    href: str | None = None
    value: str | None = None


class _Object(PlatformRecord, rename="camel"):
    """Any ActivityPub object. A reference to another object is either that object or its id."""

    type: str = ""
    id: str | None = None
    actor: str | _Object | None = None
    attributed_to: str | _Object | list[str | _Object] | None = None
    object: str | _Object | None = None
    target: str | _Object | None = None
    in_reply_to: str | _Object | None = None
    quote: str | _Object | None = None
    quote_uri: str | None = None
    quote_url: str | None = None
    to: str | list[str] | None = None
    cc: str | list[str] | None = None
    published: datetime | None = None
    updated: datetime | None = None
    name: str | None = None
    summary: str | None = None
    content: str | None = None
    tag: _TagOrAttachment | list[_TagOrAttachment] | None = None
    attachment: _TagOrAttachment | list[_TagOrAttachment] | None = None
    preferred_username: str | None = None
    webfinger: str | None = None
    moved_to: str | None = None
    also_known_as: str | list[str] | None = None
    discoverable: bool | None = None
    indexable: bool | None = None
    suspended: bool | None = None
    ordered_items: list[Raw] | None = None
    items: list[Raw] | None = None


class _Record(_Object):
    """A top-level object, which must have a `type`."""

    def __post_init__(self) -> None:
        if not self.type[:1].isupper():
            raise ValueError("an ActivityPub object needs a `type`")


_decode_record = msgspec.json.Decoder(_Record).decode


def find_archive_owner(file: InputFile) -> str | None:
    """Return the id of the account in the actor.json next to `file`, or else the value of `--account`."""
    try:
        actor = _decode_record(file.read_sibling("actor.json", limits.MAX_DOCUMENT_BYTES) or b"")
    except JSON_DECODE_ERRORS:
        return get_account(file.source)
    return parse_account_id(actor.id or "") or get_account(file.source)


class ActivityPubParser:
    """Converts the ActivityPub objects of one file into events.

    An activity changes only the profile and the entries of its own actor.
    """

    def __init__(self, file: InputFile, index: FediverseIndex) -> None:
        self._file = file
        self._network = get_network(file.source)
        self._index = index
        self._profile_builder = ProfileBuilder(self._network, index)
        self.description = f"ActivityPub objects of {self._network}"

    def matches_keys(self, keys: Set[str]) -> bool:
        """Return whether a JSON object with `keys` is in this format."""
        return "type" in keys and "account" not in keys and not keys.isdisjoint(_IDENTIFYING_KEYS)

    def parse_record(self, raw_record: bytes) -> ParseResults:
        """Parse an object, or each item of a collection."""
        record = _decode_record(raw_record)
        items = record.ordered_items or record.items
        if items is None:
            return (self._convert_object(record),)
        return parse_each(self._parse_collection_item, map(bytes, items))

    def parse_bare_uri(self, raw_uri: bytes) -> ParseResult:
        """Parse a collection item that is a JSON string. In an archive's likes.json, it is a liked status."""
        if self._file.base_name == "bookmarks.json":
            return NOT_PUBLIC
        if self._file.base_name != "likes.json":
            return SkippedRecord("a bare ActivityPub address")
        owner = self._archive_owner
        if not owner:
            return RejectedRecord(
                "a like names no account: keep actor.json beside it, or say whose it is with --account ID"
            )
        target = msgspec.json.decode(raw_uri, type=str)
        return [Like(network=self._network, account=owner, target=target, target_account=parse_author_id(target))]

    @cached_property
    def _archive_owner(self) -> str | None:
        return find_archive_owner(self._file)

    def _parse_collection_item(self, raw_item: bytes) -> ParseResult:
        if raw_item.startswith(b'"'):
            return self.parse_bare_uri(raw_item)
        return self._convert_object(_decode_record(raw_item))

    def _convert_object(self, record: _Object) -> ParseResult:
        if record.type in _ACTOR_TYPES:
            return self._convert_actor(record, record.updated)
        if record.type in _CONTENT_TYPES:
            authors = _to_list(record.attributed_to)
            return self._convert_content(record, record, _get_id(authors[0]) if authors else "")
        return self._convert_activity(record)

    def _convert_activity(self, activity: _Object) -> ParseResult:
        actor_uri = _get_id(activity.actor)
        inner = activity.object
        if activity.type in ("Create", "Update") and isinstance(inner, _Object) and inner.type in _CONTENT_TYPES:
            return self._convert_content(inner, activity, actor_uri)

        account = parse_account_id(actor_uri)
        object_uri = _get_id(inner)
        is_about_actor = parse_account_id(object_uri) == account
        fields: dict[str, Any] = {"network": self._network, "account": account}
        # Mastodon dates none of these activities. An undated removal gets the current time, so it wins over what it
        # removes. An undated follow or join gets a null `time`: the time of sending would overrule a newer removal.
        removal_time = activity.published or time.time()
        match activity.type, inner:
            case "Update", _Object() if inner.type in _ACTOR_TYPES and is_about_actor:
                return self._convert_actor(inner, _parse_update_time(activity) or inner.updated or activity.published)
            case "Announce" | "Like", _:
                return self._convert_reaction(activity, account)
            case "Follow", _:
                return [Follow(**fields, time=activity.published, target=parse_account_id(object_uri))]
            case "Undo", _Object(type="Follow"):
                return [Unfollow(**fields, time=removal_time, target=parse_account_id(_get_id(inner.object)))]
            case "Join", _:
                return [Join(**fields, time=activity.published, group=object_uri)]
            case "Leave", _:
                return [Leave(**fields, time=removal_time, group=object_uri)]
            case "Move", _ if is_about_actor:
                return [Profile(**fields, time=activity.published or UNSET, links=[_get_id(activity.target)])]
            case "Delete", _ if is_about_actor:
                if account == actor_uri and not self._index.list_aliases(self._network, actor_uri):
                    self._file.add_note(_UNKNOWN_HANDLE_NOTE)
                return [Erase(**fields, time=removal_time)]
            case ("Delete", _) | ("Undo", str() | _Object(type="Like" | "Announce")):
                return [Delete(**fields, time=removal_time, id=object_uri)]
        return _UNSUPPORTED_TYPE

    def _convert_reaction(self, activity: _Object, account: str) -> ParseResult:
        """Convert an `Announce` or a `Like`."""
        is_share = activity.type == "Announce"
        if is_share and not _is_public(activity):
            return NOT_PUBLIC
        target_text = None
        if isinstance(activity.object, _Object):
            if _is_public(activity.object):
                target_text = _extract_text(activity.object)
            elif not is_share and (activity.to or activity.cc):
                return NOT_PUBLIC
        target = _get_id(activity.object)
        event_class = Share if is_share else Like
        event = event_class(
            network=self._network,
            account=account,
            time=activity.published or UNSET,
            id=activity.id,
            target=target,
            target_account=parse_author_id(target),
            target_text=target_text,
        )
        return [event]

    def _convert_content(self, content: _Object, activity: _Object, actor_uri: str) -> ParseResult:
        """Convert a `Note` or another content object. A quote is a share, and a reply to oneself is a post."""
        if not _is_public(content if content.to or content.cc else activity):
            return NOT_PUBLIC
        account = parse_account_id(actor_uri)
        mentions = [parse_account_id(tag.href) for tag in _to_list(content.tag) if tag.type == "Mention" and tag.href]
        fields: dict[str, Any] = {
            "network": self._network,
            "account": account,
            "time": content.updated or content.published or activity.published or UNSET,
            "id": content.id,
            "text": _extract_text(content),
            "mentions": mentions or None,
        }
        target = _get_id(content.in_reply_to)
        target_account = parse_author_id(target) if target else None
        if not target or target_account == account:
            quoted_uri = _get_id(content.quote) or content.quote_uri or content.quote_url
            if quoted_uri:
                return [Share(**fields, target=quoted_uri, target_account=parse_author_id(quoted_uri))]
            return [Post(**fields)]
        return [Comment(**fields, target=target, target_account=target_account or next(iter(mentions), None))]

    def _convert_actor(self, actor: _Object, profile_time: datetime | None) -> ParseResult:
        metadata_values = [attachment.value or attachment.href for attachment in _to_list(actor.attachment)]
        fields = build_profile_fields(
            actor.name,
            actor.summary,
            metadata_values=filter(None, metadata_values),
            other_urls=[*_to_list(actor.moved_to), *_to_list(actor.also_known_as)],
            is_opted_out=actor.discoverable is False or actor.indexable is False,
        )
        fields["active"] = not actor.suspended
        uri = actor.id or ""
        account = parse_account_id(uri)
        username = actor.preferred_username
        web_domain = parse_hostname(uri)
        handle_domain = _parse_handle_domain(actor, web_domain)
        aliases = (account, f"{username}@{web_domain}".lower()) if username else (account,)
        return self._profile_builder.build_profile(
            Actor(account, web_domain, username, handle_domain, aliases, fields), profile_time
        )


class ActivityPubIndexer(ActivityPubParser):
    """Fills the index as `ActivityPubParser` does, and ignores the objects that cannot describe an actor."""

    def _convert_object(self, record: _Object) -> ParseResult:
        if record.type in _ACTOR_TYPES or record.type == "Update":
            return super()._convert_object(record)
        return []


def _parse_update_time(update: _Object) -> datetime | None:
    """Return the time in an `Update`'s id, `ACTOR#updates/UNIX_TIME`, unless it is in the future by over a day."""
    match = _UPDATE_TIME.search(update.id or "")
    if not match or int(match[1]) > time.time() + timedelta(days=1).total_seconds():
        return None
    return datetime.fromtimestamp(int(match[1]), UTC)


def _parse_handle_domain(actor: _Object, web_domain: str) -> str | None:
    """Return the domain in `webfinger`, if `web_domain` is in it. Any other may belong to another server."""
    domain = (actor.webfinger or "").rpartition("@")[2].lower()
    return domain if domain and f".{web_domain}".endswith(f".{domain}") else None


def _get_id(reference: str | _Object | None) -> str:
    return (reference.id if isinstance(reference, _Object) else reference) or ""


def _to_list(value: Any) -> list[Any]:
    """Return the values of a property that may be absent, a single value or a list."""
    if type(value) is list:
        return value
    return [value] if value else []


def _is_public(record: _Object) -> bool:
    return not _PUBLIC_AUDIENCES.isdisjoint(_to_list(record.to) + _to_list(record.cc))


def _extract_text(content: _Object) -> str | None:
    return strip_html(" ".join(filter(None, (content.name, content.summary, content.content))))
