"""Parses responses of X's API v2: pages of tweets or users, and single tweets or users.

The API has two spellings, such as `referenced_tweets` and `referenced_posts`. twarc flattens a page into one tweet
per line, with the users and tweets of `includes` in place.
"""

from collections.abc import Iterable, Iterator, Set
from datetime import datetime
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, field

from streamer.connectors.batches import InputFile
from streamer.connectors.parse_results import (
    NOT_PUBLIC,
    ParseResult,
    ParseResults,
    RejectedRecord,
    SkippedRecord,
    parse_each,
)
from streamer.connectors.x.common import UrlEntity, build_tweet_event, expand_text, get_network
from streamer.events import Follow, Like, Profile

_PAGE_KEYS = frozenset(("data", "includes", "meta", "errors", "matching_rules", "__twarc"))
_DISTINCTIVE_KEYS = frozenset(
    (
        *("referenced_tweets", "note_tweet", "edit_history_tweet_ids"),
        *("referenced_posts", "note_post", "edit_history_post_ids"),
        *("public_metrics", "__twarc"),
    )
)
"""Keys that a table's row is unlikely to have."""
_DIRECT_MESSAGE = SkippedRecord("a direct message")
_API_ERROR = SkippedRecord("an error that the X API reported")


class _Entities(Struct, gc=False):
    """The links and mentions of a tweet. A user's links are nested under `url` and `description`."""

    urls: list[UrlEntity] | None = None
    mentions: list[_Item] | None = None
    url: _Entities | None = None
    description: _Entities | None = None


class _Item(Struct, gc=False):
    """A tweet (which has `text`), a user, a reference to either, or another object such as a list or a message."""

    id: str = ""
    type: str | None = None
    text: str | None = None
    author_id: str | None = None
    created_at: datetime | None = None
    in_reply_to_user_id: str | None = None
    referenced_tweets: list[_Item] | None = None
    referenced_posts: list[_Item] | None = None
    entities: _Entities | None = None
    note_tweet: _Item | None = None
    note_post: _Item | None = None
    event_type: str | None = None
    dm_conversation_id: str | None = None
    username: str | None = None
    name: str | None = None
    description: str | None = None
    location: str | None = None
    url: str | None = None
    protected: bool | None = None
    author: _Item | str | None = None
    in_reply_to_user: _Item | None = None
    pinned_tweet: _Item | None = None

    def get_references(self) -> list[_Item]:
        """Return the tweets that this one retweets, quotes or replies to."""
        return self.referenced_tweets or self.referenced_posts or []

    def get_full_tweet(self) -> _Item:
        """Return the object that has the whole text, which for a long tweet is its note."""
        return self.note_tweet or self.note_post or self

    def get_mentions(self) -> list[_Item]:
        """Return the users that the whole text mentions."""
        entities = self.get_full_tweet().entities or self.entities
        return (entities and entities.mentions) or []


class _Includes(Struct, gc=False):
    users: list[_Item] = []
    tweets: list[_Item] = []
    posts: list[_Item] = []


class _Page(Struct, gc=False):
    data: Raw = Raw()
    includes: _Includes = field(default_factory=_Includes)
    errors: list[Raw] = []
    meta: Raw = Raw()


class _IncludesIndex:
    """The users and tweets that accompany the items of a page, with lookup tables."""

    def __init__(self, includes: Iterable[_Item]) -> None:
        self.tweets_by_id: dict[str, _Item] = {}
        self.users_by_id: dict[str, _Item] = {}
        for item in includes:
            (self.users_by_id if item.text is None else self.tweets_by_id)[item.id] = item
        users = self.users_by_id.values()
        self.user_ids_by_handle = {(user.username or "").lower(): user.id for user in users}
        self.protected_user_ids = {user.id for user in users if user.protected}

    def find_author_id(self, tweet: _Item) -> str | None:
        """Return the id of the tweet's author, if the page has it."""
        if tweet.author_id:
            return tweet.author_id
        if isinstance(tweet.author, _Item) and tweet.author.id:
            return tweet.author.id
        return self.user_ids_by_handle.get(tweet.username.lower()) if tweet.username else None


_decode_page = msgspec.json.Decoder(_Page).decode
_decode_item = msgspec.json.Decoder(_Item).decode
_decode_array = msgspec.json.Decoder(list[Raw]).decode


class XApiParser:
    """Converts the X API responses of one file into events.

    A response does not name its request, so `--account` and `--type` mark it as an account's follows or likes.
    """

    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._source = file.source
        self._network = get_network(file.source)
        self.description = f"X API responses of {self._network}"

    def matches_keys(self, keys: Set[str]) -> bool:
        """Return whether a JSON object with `keys` is a page, a tweet or a user, rather than the row of a table."""
        source = self._source
        if "type" in keys or "account" in keys:
            return False
        if keys and keys <= _PAGE_KEYS:
            return True
        if source.columns or "id" not in keys:
            return False
        is_distinctive = not keys.isdisjoint(_DISTINCTIVE_KEYS)
        if not is_distinctive and "username" in keys and (source.network or source.type):
            is_followed_user = source.type == "follow" and bool(source.account) and "target" not in keys
            return is_followed_user and "name" in keys
        is_tweet = "text" in keys and (is_distinctive or "author_id" in keys)
        return is_tweet or {"username", "name"} <= keys

    def parse_record(self, record: bytes) -> ParseResults:
        """Parse a page, or a tweet or a user outside a page."""
        page = _decode_page(record)
        data = bytes(page.data)
        if not data and not page.errors and not len(page.meta):
            return self._parse_bare_item(_decode_item(record))
        data = data or b"[]"
        raw_items = _decode_array(data) if data.startswith(b"[") else [Raw(data)]
        includes = _IncludesIndex(page.includes.users + page.includes.tweets + page.includes.posts)
        results = list(parse_each(lambda raw_item: self._convert_item(includes, _decode_item(raw_item)), raw_items))
        if raw_items and all(result is _DIRECT_MESSAGE for result in results):
            return results
        return results + self._convert_includes(includes) + [_API_ERROR] * len(page.errors)

    def _parse_bare_item(self, item: _Item) -> ParseResults:
        """Parse a tweet or a user. What is nested in it belongs to the same record."""
        includes = _IncludesIndex(_find_nested_items(item))
        result = self._convert_item(includes, item)
        if result is _DIRECT_MESSAGE:
            return (result,)
        nested_events = [
            event for events in self._convert_includes(includes) if type(events) is list for event in events
        ]
        return (result + nested_events,) if type(result) is list else (result, nested_events)

    def _convert_includes(self, includes: _IncludesIndex) -> list[ParseResult]:
        results: list[ParseResult] = [[self._convert_user(user)] for user in includes.users_by_id.values()]
        tweets = includes.tweets_by_id.values()
        return results + [self._convert_tweet(includes, tweet, includes.find_author_id(tweet)) for tweet in tweets]

    def _convert_item(self, includes: _IncludesIndex, item: _Item) -> ParseResult:
        event_type = self._source.type
        account = self._source.account
        if item.event_type or item.dm_conversation_id:
            return _DIRECT_MESSAGE
        if item.text is None:
            if not item.username or item.author_id:
                return SkippedRecord("an X object that is neither a tweet nor a user")
            profile = self._convert_user(item)
            if event_type == "follow" and account:
                return [profile, Follow(network=self._network, account=account, time=None, target=item.id)]
            self._file.add_note("read as profiles. If an account follows these users, say --type follow --account ID")
            return [profile]
        if event_type == "like" and account:
            return self._convert_liked_tweet(includes, item, account)
        author_id = includes.find_author_id(item) or account
        if not author_id:
            return RejectedRecord(
                "the tweet names no author: ask the API for author_id, or say whose it is with --account ID"
            )
        return self._convert_tweet(includes, item, author_id)

    def _convert_liked_tweet(self, includes: _IncludesIndex, tweet: _Item, account: str) -> ParseResult:
        author_id = includes.find_author_id(tweet)
        if author_id in includes.protected_user_ids:
            return NOT_PUBLIC
        like = Like(
            network=self._network,
            account=account,
            time=tweet.created_at,
            target=tweet.id,
            target_account=author_id,
            target_text=_extract_text(tweet),
        )
        return [like]

    def _convert_tweet(self, includes: _IncludesIndex, tweet: _Item, author_id: str | None) -> ParseResult:
        if not author_id:
            return SkippedRecord("an included tweet that names no author")
        if author_id in includes.protected_user_ids:
            return NOT_PUBLIC
        fields: dict[str, Any] = {
            "network": self._network,
            "account": author_id,
            "time": tweet.created_at or UNSET,
            "id": tweet.id,
        }
        reply_account = tweet.in_reply_to_user_id
        is_retweet = False
        if references := tweet.get_references():
            # A tweet that both replies and quotes is a reply.
            reference = max(references, key=lambda reference: reference.type == "replied_to")
            is_retweet = reference.type in ("retweeted", "reposted")
            original = includes.tweets_by_id.get(reference.id)
            original_author_id = includes.find_author_id(original) if original else None
            if reference.type == "replied_to":
                reply_account = reply_account or original_author_id or author_id
            fields["target"] = reference.id
            if original and original_author_id not in includes.protected_user_ids:
                fields["target_account"] = original_author_id
                fields["target_text"] = _extract_text(original)
        mention_ids = {}
        for mention in tweet.get_mentions():
            handle = (mention.username or "").lower()
            user_id = mention.id or includes.user_ids_by_handle.get(handle)
            if user_id:
                mention_ids[handle] = user_id
        event = build_tweet_event(fields, _extract_text(tweet), mention_ids, reply_account, is_retweet)
        if tweet.username and author_id not in includes.users_by_id:
            return [event, Profile(network=self._network, account=author_id, handle=tweet.username)]
        return [event]

    def _convert_user(self, user: _Item) -> Profile:
        """Return a profile event. Fields that were not requested are absent, so they keep their values.

        A response has no date and may be older than an opt-out, so it never sets `discoverable` to true.
        """
        profile = Profile(
            network=self._network, account=user.id, handle=user.username or UNSET, name=user.name or UNSET
        )
        entity_groups = (user.entities.url, user.entities.description) if user.entities else ()
        urls = [url for entities in entity_groups if entities for url in entities.urls or ()]
        if user.description is not None:
            profile.bio = expand_text(user.description, urls) or None
        if user.location:
            profile.location = user.location
        link = expand_text(user.url or "", urls)
        if link:
            profile.links = [link]
        if user.protected:
            profile.discoverable = False
        return profile


def _find_nested_items(item: _Item) -> Iterator[_Item]:
    """Yield the users and tweets that twarc has put into `item`. Those that it could not find have only an id."""
    users = [item.author, item.in_reply_to_user, *item.get_mentions()]
    for user in users:
        is_author = user is item.author
        if isinstance(user, _Item) and user.id and (is_author or user.name is not None):
            yield user
    for tweet in [*item.get_references(), item.pinned_tweet]:
        if tweet and tweet.text is not None:
            yield tweet
            yield from _find_nested_items(tweet)


def _extract_text(tweet: _Item) -> str:
    full_tweet = tweet.get_full_tweet()
    entities = full_tweet.entities or tweet.entities
    return expand_text(full_tweet.text or "", entities.urls if entities else None)
