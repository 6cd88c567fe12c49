"""Parses Bluesky's Jetstream messages, in both versions of the wire format."""

from collections.abc import Set
from datetime import datetime
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, field

from streamer.connectors.jetstream.follow_index import FollowRecordIndex
from streamer.connectors.parse_results import ParseResult, ParseResults, PlatformRecord, SkippedRecord
from streamer.events import (
    DEFAULT_OPT_OUT_TIME,
    Comment,
    Delete,
    Entry,
    Erase,
    Follow,
    Like,
    Post,
    Profile,
    Reaction,
    Restore,
    Share,
    Unfollow,
)

_POST_COLLECTION = "app.bsky.feed.post"
_LIKE_COLLECTION = "app.bsky.feed.like"
_REPOST_COLLECTION = "app.bsky.feed.repost"
_FOLLOW_COLLECTION = "app.bsky.graph.follow"
_PROFILE_COLLECTION = "app.bsky.actor.profile"
COLLECTIONS = (_POST_COLLECTION, _LIKE_COLLECTION, _REPOST_COLLECTION, _FOLLOW_COLLECTION, _PROFILE_COLLECTION)
"""The collections that are converted into events."""

DEFAULT_NETWORK = "bluesky"
OPT_OUT_LABEL = "!no-unauthenticated"
"""The label by which an account asks not to be shown to people who are not signed in."""
_MICROSECONDS_PER_SECOND = 1e6
_MAX_REMEMBERED_ACCOUNTS = 1_000_000


class _Commit(Struct, gc=False):
    operation: str = ""
    collection: str = ""
    rkey: str = ""
    record: Raw = Raw(b"{}")


class _Identity(Struct, gc=False):
    handle: str | None = None


class _AccountStatus(Struct, gc=False):
    active: bool
    status: str | None = None


class _Payload(_Commit):
    """The body of a version 2 message, which has the fields of a commit at its top level."""

    did: str = ""
    seq: int | None = None
    time: datetime | None = None
    witnessed_at: datetime | None = field(name="witnessedAt", default=None)
    identity: _Identity | None = None
    account: _AccountStatus | None = None
    name: str | None = None


class JetstreamMessage(PlatformRecord):
    """One message. Version 1 has `did` and `time_us`. Version 2 has `$type`, and `payload` or `error`."""

    did: str = ""
    time_us: int | None = None
    commit: _Commit | None = None
    identity: _Identity | None = None
    account: _AccountStatus | None = None
    frame_type: str | None = field(name="$type", default=None)
    payload: _Payload | None = None
    error: str | None = None

    def __post_init__(self) -> None:
        if self.frame_type is None and self.time_us is None:
            raise ValueError("a Jetstream message needs `time_us` or `$type`")

    def get_witnessed_time(self) -> int | None:
        """Return the time at which the server saw the event, in microseconds, or None for a notice."""
        if not self.payload:
            return self.time_us
        time = self.payload.witnessed_at or self.payload.time
        return round(time.timestamp() * _MICROSECONDS_PER_SECOND) if time else None


class _Reference(Struct, gc=False):
    uri: str = ""


class _Reply(Struct, gc=False):
    parent: _Reference


class _FacetFeature(Struct, gc=False):
    did: str | None = None
    uri: str | None = None
    tag: str | None = None


class _Facet(Struct, gc=False):
    features: list[_FacetFeature] = []


class _Embed(Struct, gc=False):
    """An attachment. `record` is a quoted post or, if there is also `media`, another embed that holds one."""

    external: _Reference | None = None
    record: _Embed | None = None
    media: _Embed | None = None
    uri: str = ""


class _Entry(Struct, gc=False, rename="camel"):
    """A post, a like or a repost."""

    created_at: str = ""
    text: str | None = None
    subject: _Reference | None = None
    reply: _Reply | None = None
    embed: _Embed | None = None
    facets: list[_Facet] | None = None
    tags: list[str] | None = None


class _Follow(Struct, gc=False):
    subject: str


class _Labels(Struct, gc=False):
    values: list[dict[str, Any]] = []


class _Profile(Struct, gc=False, rename="camel"):
    display_name: str | None = None
    description: str | None = None
    website: str | None = None
    labels: _Labels | None = None


decode_message = msgspec.json.Decoder(JetstreamMessage).decode
_decode_entry = msgspec.json.Decoder(_Entry).decode
_decode_follow = msgspec.json.Decoder(_Follow).decode
_decode_profile = msgspec.json.Decoder(_Profile).decode


class JetstreamParser:
    """Converts Jetstream messages into events. An account's id is its DID, and an entry's id is its at:// URI.

    An opt-out is in the profile record, which the feed delivers only when it changes. Every account that a message
    names therefore gets a default opt-out, which its profile record or a seed overrules.
    """

    def __init__(self, follow_index: FollowRecordIndex, network: str | None = None) -> None:
        self._follow_index = follow_index
        self._network = network or DEFAULT_NETWORK
        self._defaulted_accounts: set[str] = set()
        self.description = (
            f"Jetstream messages of {self._network}. An account is discoverable only once its profile record, "
            "or a seed with its labels, has been read"
        )

    def matches_keys(self, keys: Set[str]) -> bool:
        """Return whether a JSON object with `keys` is in this format."""
        is_version_1 = "did" in keys and "time_us" in keys
        is_version_2 = "$type" in keys and ("payload" in keys or "error" in keys)
        return is_version_1 or is_version_2

    def parse_record(self, record: bytes) -> ParseResults:
        """Decode and convert one message."""
        return (self.convert_message(decode_message(record)),)

    def convert_message(self, message: JetstreamMessage) -> ParseResult:
        """Convert a commit, an identity event or an account event."""
        result = self._convert_body(message)
        if type(result) is not list or type(result[0]) is Erase:
            return result
        event = result[0]
        accounts = [event.account]
        if type(event) is Follow:
            accounts.append(event.target)
        elif isinstance(event, Entry):
            accounts += event.mentions or ()
            if isinstance(event, Reaction) and event.target_account:
                accounts.append(event.target_account)
        elif type(event) is Profile and event.discoverable is not UNSET:
            return result
        if not self._defaulted_accounts.issuperset(accounts):
            result += self._build_default_opt_outs(accounts)
        return result

    def _build_default_opt_outs(self, accounts: list[str]) -> list[Profile]:
        """Return an event for each of `accounts` that has not had one recently. Repeating one changes nothing."""
        if len(self._defaulted_accounts) > _MAX_REMEMBERED_ACCOUNTS:
            self._defaulted_accounts.clear()
        new_accounts = [account for account in dict.fromkeys(accounts) if account not in self._defaulted_accounts]
        self._defaulted_accounts.update(new_accounts)
        return [
            Profile(network=self._network, account=account, time=DEFAULT_OPT_OUT_TIME, discoverable=False)
            for account in new_accounts
        ]

    def _convert_body(self, message: JetstreamMessage) -> ParseResult:
        body: JetstreamMessage | _Payload = message.payload or message
        commit: _Commit | None
        if isinstance(body, _Payload):
            commit = body if body.operation else None
            time_us = round(body.time.timestamp() * _MICROSECONDS_PER_SECOND) if body.time else None
        else:
            commit = message.commit
            time_us = message.time_us
        if time_us is None or not (commit or body.identity or body.account):
            return SkippedRecord("a notice about the Jetstream connection or a repository")
        if commit:
            return self._convert_commit(commit, body.did, time_us)
        if body.account:
            return self._convert_account_status(body.account, body.did, time_us)
        time = time_us / _MICROSECONDS_PER_SECOND
        if not body.identity or not body.identity.handle:
            return SkippedRecord("a Bluesky identity event without a handle")
        handle = None if body.identity.handle == "handle.invalid" else body.identity.handle
        return [Profile(network=self._network, account=body.did, time=time, handle=handle)]

    def _convert_account_status(self, status: _AccountStatus, did: str, time_us: int) -> ParseResult:
        """A deleted account may become active again, such as on another host, and is then restored."""
        fields: dict[str, Any] = {"network": self._network, "account": did}
        time = time_us / _MICROSECONDS_PER_SECOND
        is_deleted = not status.active and status.status == "deleted"
        events: list[Any] = [
            Erase(**fields, time=time) if is_deleted else Profile(**fields, time=time, active=status.active)
        ]
        if is_deleted or status.active:
            deletion_time_us = self._follow_index.record_account_status(did, time_us, status.active)
            if deletion_time_us is not None:
                # Dated just after the deletion, the restore cannot revoke an erase that an operator sent since.
                restore_time = (deletion_time_us + 1) / _MICROSECONDS_PER_SECOND
                events.append(Restore(**fields, time=restore_time))
                events.append(Profile(**fields, time=restore_time, discoverable=False))
        return events

    def _convert_commit(self, commit: _Commit, did: str, time_us: int) -> ParseResult:
        collection = commit.collection
        if collection not in COLLECTIONS:
            return SkippedRecord("a Bluesky collection other than posts, likes, reposts, follows and profiles")
        time = time_us / _MICROSECONDS_PER_SECOND
        record_uri = f"at://{did}/{collection}/{commit.rkey}"
        if collection == _FOLLOW_COLLECTION:
            return self._convert_follow(commit, did, time_us, record_uri)
        if collection == _PROFILE_COLLECTION:
            return [self._convert_profile(commit, did, time)]
        if commit.operation == "delete":
            return [Delete(network=self._network, account=did, time=time, id=record_uri)]
        entry = _decode_entry(commit.record)
        if commit.operation == "create":
            time = _parse_creation_time(entry.created_at, time)
        fields: dict[str, Any] = {"network": self._network, "account": did, "time": time, "id": record_uri}
        if collection == _POST_COLLECTION:
            return [_convert_post(entry, fields)]
        target = entry.subject.uri if entry.subject else ""
        event_class = Like if collection == _LIKE_COLLECTION else Share
        return [event_class(**fields, target=target or None, target_account=_parse_author_did(target))]

    def _convert_follow(self, commit: _Commit, did: str, time_us: int, record_uri: str) -> ParseResult:
        time = time_us / _MICROSECONDS_PER_SECOND
        if commit.operation == "delete":
            target = self._follow_index.record_deletion(record_uri, time_us)
            if not target:
                return SkippedRecord("the end of a Bluesky follow whose start was not seen")
            return [Unfollow(network=self._network, account=did, time=time, target=target)]
        target = _decode_follow(commit.record).subject
        deletion_time_us = self._follow_index.record_creation(record_uri, target)
        if deletion_time_us:
            deletion_time = deletion_time_us / _MICROSECONDS_PER_SECOND
            return [Unfollow(network=self._network, account=did, time=deletion_time, target=target)]
        return [Follow(network=self._network, account=did, time=time, target=target)]

    def _convert_profile(self, commit: _Commit, did: str, time: float) -> Profile:
        """Deleting the profile record clears its fields, and does not change `discoverable`."""
        if commit.operation == "delete":
            return Profile(network=self._network, account=did, time=time, name=None, bio=None, links=None)
        profile = _decode_profile(commit.record)
        labels = profile.labels.values if profile.labels else []
        return Profile(
            network=self._network,
            account=did,
            time=time,
            name=profile.display_name or None,
            bio=profile.description or None,
            links=[profile.website] if profile.website else None,
            discoverable=not any(label.get("val") == OPT_OUT_LABEL for label in labels),
        )


def _convert_post(entry: _Entry, fields: dict[str, Any]) -> Post | Comment | Share:
    """Return a comment for a reply, a share for a quote, and otherwise a post. Adds to `fields`."""
    links = []
    if entry.facets:
        features = [feature for facet in entry.facets for feature in facet.features]
        links = [feature.uri for feature in features if feature.uri]
        fields["mentions"] = [feature.did for feature in features if feature.did] or None
    quoted_uri = ""
    embed = entry.embed
    if embed:
        link_preview = (embed.media or embed).external
        if link_preview and link_preview.uri not in links:
            links.append(link_preview.uri)
        if embed.record:
            quoted_uri = (embed.record.record or embed.record).uri
    fields["text"] = entry.text
    fields["tags"] = entry.tags
    fields["links"] = links or None
    target = entry.reply.parent.uri if entry.reply else quoted_uri
    if not target:
        return Post(**fields)
    event_class = Comment if entry.reply else Share
    return event_class(**fields, target=target, target_account=_parse_author_did(target))


def _parse_author_did(record_uri: str) -> str | None:
    if not record_uri.startswith("at://did:"):
        return None
    did, _, _ = record_uri.removeprefix("at://").partition("/")
    return did


def _parse_creation_time(created_at: str, received_time: float) -> float:
    """Return `created_at` as a Unix time, or `received_time` if it is later than that or invalid.

    `createdAt` gives the original time of an imported post, but the author's client may set it to anything.
    """
    try:
        creation_time = datetime.fromisoformat(created_at)
    except ValueError:
        return received_time
    if not creation_time.tzinfo or creation_time.year <= 1970:
        return received_time
    return min(creation_time.timestamp(), received_time)
