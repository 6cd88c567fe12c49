"""Parses the statuses and accounts of Mastodon's REST API, and the messages of its streaming API."""

import time
from collections.abc import Set
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_128_digest

from streamer.connectors.batches import InputFile
from streamer.connectors.fediverse.common import (
    build_profile_fields,
    get_account,
    get_network,
    parse_account_id,
    parse_hostname,
    parse_numeric_actor,
    strip_html,
)
from streamer.connectors.fediverse.index import FediverseIndex
from streamer.connectors.fediverse.profiles import Actor, ProfileBuilder
from streamer.connectors.parse_results import NOT_PUBLIC, ParseResult, ParseResults, PlatformRecord, SkippedRecord
from streamer.events import Comment, Delete, Follow, Post, Profile, Share

_PUBLIC_VISIBILITIES = ("public", "unlisted")
_MAX_CACHED_AUTHORS = 1 << 15
_MESSAGE_WITHOUT_STATUS = SkippedRecord("a streamed Mastodon message that holds no status")
_DELETE_OF_UNKNOWN_STATUS = SkippedRecord(
    "a streamed Mastodon delete of a status that is not in the input: give both in one command"
)


class _ProfileField(Struct, gc=False):
    value: str = ""


class _AccountReference(Struct, gc=False):
    url: str
    id: str | int = ""


class _Account(_AccountReference, kw_only=True):
    acct: str
    uri: str | None = None
    display_name: str | None = None
    note: str | None = None
    fields: list[_ProfileField] | None = None
    moved: _AccountReference | None = None
    discoverable: bool | None = None
    indexable: bool | None = None
    noindex: bool | None = None
    suspended: bool | None = None


class _Quote(Struct, gc=False):
    quoted_status: _Record | None = None
    """None unless the quoted author has accepted the quote."""


class _Record(PlatformRecord):
    """A status, an account (which has `acct`) or a streamed message (which has `event`)."""

    id: str | int | None = None
    uri: str | None = None
    visibility: str | None = None
    account: Raw = Raw()
    created_at: datetime | None = None
    edited_at: datetime | None = None
    content: str | None = None
    spoiler_text: str | None = None
    reblog: _Record | None = None
    quote: _Quote | bool | None = None
    in_reply_to_account_id: str | int | None = None
    mentions: tuple[_AccountReference, ...] = ()
    acct: str | None = None
    event: str | None = None
    payload: str | int | None = None

    def __post_init__(self) -> None:
        if not (self.acct or self.event or (self.uri and len(self.account))):
            raise ValueError("a Mastodon status needs `uri` and `account`")


class _Author(Struct, gc=False):
    """The account in a status."""

    local_id: str | int
    actor: Actor
    profile: Profile | None = None
    """Its profile event, if that is a single one of which only the time depends on the status."""
    is_indexed: bool = False


_decode_record = msgspec.json.Decoder(_Record).decode
_decode_account = msgspec.json.Decoder(_Account).decode


class MastodonParser:
    """Converts the Mastodon records of one file into events.

    The API's ids are local to one server, so an account's id is its actor's address, and an entry's id is its URI.
    """

    def __init__(self, file: InputFile, index: FediverseIndex) -> None:
        self._source = file.source
        self._file_name = file.name
        self._network = get_network(file.source)
        self._index = index
        self._profile_builder = ProfileBuilder(self._network, index)
        self._authors_by_digest: dict[bytes, _Author] = {}
        # A pipe is indexed as it is read, and any other file in advance.
        self._is_indexed = index.has_statuses(file.name)
        self.description = f"Mastodon API records of {self._network}"

    def matches_keys(self, keys: Set[str]) -> bool:
        """Return whether a JSON object with `keys` is in this format."""
        return {"acct", "url"} <= keys or {"uri", "account"} <= keys or {"event", "payload"} <= keys

    def parse_record(self, raw_record: bytes) -> ParseResults:
        """Parse a status, an account or a streamed message."""
        record = _decode_record(raw_record)
        if record.event == "delete" and record.payload:
            return (self._convert_delete(str(record.payload)),)
        if record.event:
            if record.event not in ("update", "status.update") or not record.payload:
                return (_MESSAGE_WITHOUT_STATUS,)
            record = _decode_record(str(record.payload))
        if record.acct:
            return (self._convert_account(raw_record),)
        return self._convert_status(record)

    def _convert_account(self, raw_account: bytes) -> ParseResult:
        actor = _parse_account(raw_account).actor
        events: list[Any] = self._profile_builder.build_profile(actor, None)
        follower = get_account(self._source)
        if self._source.type == "follow" and follower:
            events.append(Follow(network=self._network, account=follower, time=None, target=actor.account))
        return events

    def _convert_delete(self, local_id: str) -> ParseResult:
        status = self._index.find_status(self._network, local_id, self._file_name)
        if not status:
            return _DELETE_OF_UNKNOWN_STATUS
        account, uri = status
        return [Delete(network=self._network, account=account, time=time.time(), id=uri)]

    def _convert_status(self, status: _Record) -> ParseResults:
        reblog = status.reblog
        if status.visibility in _PUBLIC_VISIBILITIES and (not reblog or reblog.visibility in _PUBLIC_VISIBILITIES):
            return (self._convert_public_status(status),)
        # An opt-out is part of the public profile, whatever the visibility of the status that carries it.
        opt_outs = []
        for part in [status, reblog] if reblog else [status]:
            opt_outs += self._profile_builder.build_opt_out(self._get_author(part).actor)
        return (NOT_PUBLIC, opt_outs)

    def _get_author(self, status: _Record) -> _Author:
        """Every status repeats its account, which is parsed only once."""
        digest = xxh3_128_digest(status.account)
        author = self._authors_by_digest.get(digest)
        if author is None:
            if len(self._authors_by_digest) == _MAX_CACHED_AUTHORS:
                self._authors_by_digest.clear()
            author = _parse_account(status.account, parse_numeric_actor(status.uri or ""))
            self._authors_by_digest[digest] = author
        return author

    def _build_author_events(self, author: _Author, status_time: datetime | None) -> list[Any]:
        if author.profile:
            return [msgspec.structs.replace(author.profile, time=status_time)]
        events = self._profile_builder.build_embedded_profile(author.actor, status_time)
        if len(events) == 1:
            author.profile = events[0]
        return events

    def _index_status(self, status: _Record, author: _Author) -> None:
        if status.id is not None and status.uri and not self._is_indexed:
            self._index.add_status(self._network, str(status.id), self._file_name, author.actor.account, status.uri)

    def _convert_public_status(self, status: _Record) -> ParseResult:
        author = self._get_author(status)
        self._index_status(status, author)
        status_time = status.edited_at or status.created_at
        events = self._build_author_events(author, status_time)
        is_reply = status.in_reply_to_account_id not in (None, author.local_id) and not status.reblog
        original = None if is_reply else _get_original(status)
        entry_class: type = Share if original else Post
        if is_reply:
            entry_class = Comment
        entry: Any = entry_class(
            network=self._network, account=author.actor.account, time=status_time, id=status.uri or ""
        )
        if not status.reblog:
            entry.text = _extract_text(status)
        if status.mentions and not status.reblog:
            mentions = {mention.id: parse_account_id(mention.url) for mention in status.mentions}
            entry.mentions = list(mentions.values())
            if is_reply:
                entry.target_account = mentions.get(status.in_reply_to_account_id or "")
        if original:
            original_author = self._get_author(original)
            events += self._build_author_events(original_author, status.created_at)
            entry.target = original.uri
            entry.target_account = original_author.actor.account
            entry.target_text = _extract_text(original)
        events.append(entry)
        return events


class MastodonIndexer(MastodonParser):
    """Fills the index as `MastodonParser` does, without the cost of building the events of statuses."""

    def _convert_delete(self, local_id: str) -> ParseResult:
        return []

    def _convert_public_status(self, status: _Record) -> ParseResult:
        author = self._get_author(status)
        self._index_status(status, author)
        self._index_author(author)
        if original := _get_original(status):
            self._index_author(self._get_author(original))
        return []

    def _index_author(self, author: _Author) -> None:
        if not author.is_indexed:
            self._profile_builder.index_actor(author.actor)
            author.is_indexed = True


def _get_original(status: _Record) -> _Record | None:
    """Return the status that `status` boosts, or else the public one that it quotes."""
    if status.reblog or not isinstance(status.quote, _Quote):
        return status.reblog
    quoted_status = status.quote.quoted_status
    return quoted_status if quoted_status and quoted_status.visibility in _PUBLIC_VISIBILITIES else None


def _extract_text(status: _Record) -> str | None:
    return strip_html(f"{status.spoiler_text} {status.content}" if status.spoiler_text else status.content)


def _parse_account(raw_account: bytes | Raw, default_uri: str | None = None) -> _Author:
    """Return the account's id on the responding server, and its actor.

    `default_uri` is the actor's address if the record has no `uri`, which servers before Mastodon 4.2 omit.
    """
    account = _decode_account(raw_account)
    fields = build_profile_fields(
        account.display_name,
        account.note,
        metadata_values=[field.value for field in account.fields or ()],
        other_urls=[account.moved.url] if account.moved else [],
        is_opted_out=account.discoverable is False or account.indexable is False or bool(account.noindex),
    )
    fields["active"] = not account.suspended
    if fields["discoverable"] and account.discoverable is None:
        # The responding server does not know the setting, so this is no opt-in.
        del fields["discoverable"]
    uri = account.uri if account.uri and account.uri.startswith(("https://", "http://")) else default_uri
    account_id = parse_account_id(uri or account.url)
    aliases = (account_id, parse_account_id(account.url)) if uri else ()
    username, _, domain = account.acct.partition("@")
    web_domain = parse_hostname(account.url)
    return _Author(account.id, Actor(account_id, web_domain, username, domain or None, aliases, fields))
