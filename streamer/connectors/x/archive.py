"""Parses the archive that X exports for an account's owner.

Only the files named here are opened and only the fields named here are decoded, which excludes direct messages,
e-mail addresses and phone numbers.
"""

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import Struct

from streamer import limits
from streamer.connectors.batches import InputFile
from streamer.connectors.parse_results import ParseResults
from streamer.connectors.x.common import UrlEntity, build_tweet_event, expand_text, get_network
from streamer.connectors.x.long_posts import LongPostIndex
from streamer.errors import UsageError
from streamer.events import Event, Follow, Like, Profile

PREAMBLE = re.compile(rb"\s*window\.YTD\.(?P<part_name>\w+)\.part\d+\s*=")
"""The JavaScript assignment that precedes the JSON array in each file."""
_PUBLIC_FILE_NAME = re.compile(r"(account|profile|tweets?|following|follower|like)(-part\d+)?\.js")
_IDENTIFYING_FILE_NAMES = ("account.js", "tweets.js", "tweet.js", "direct-messages.js")
_ACCOUNT_ID = re.compile(rb'"accountId"\s*:\s*"(\d+)"')
_DELETED_ACCOUNT_ID = "-1"
_MONTH_NAMES = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH_NUMBERS = {name: f"{number:02}" for number, name in enumerate(_MONTH_NAMES, 1)}


def is_public_file(file_name: str) -> bool:
    """Return whether the archive's file `file_name` holds public data."""
    return bool(_PUBLIC_FILE_NAME.fullmatch(file_name))


def describe_unread_file(file_name: str) -> str:
    """Return the note for an archive's file that is not public, and so yields no events."""
    if file_name.replace("_", "-").startswith("note-tweet"):
        return "read only to complete the long posts of the tweets.js beside it"
    return "not opened: not a public part of an X archive"


def find_archive_directories(paths: Iterable[PurePath]) -> set[PurePath]:
    """Return the directories that belong to an X archive. A newer one has `data`, and a viewer's files in `assets`."""
    data_directories = {path.parent for path in paths if path.name in _IDENTIFYING_FILE_NAMES}
    asset_directories = {directory.parent / "assets" for directory in data_directories if directory.name == "data"}
    return data_directories | asset_directories


class _Account(Struct, gc=False, rename="camel"):
    account_id: str
    username: str | None = None
    account_display_name: str | None = None


class _Description(Struct, gc=False):
    bio: str = ""
    website: str = ""
    location: str = ""


class _Profile(Struct, gc=False):
    description: _Description


class _Like(Struct, gc=False, rename="camel"):
    tweet_id: str
    full_text: str = ""


class _Mention(Struct, gc=False):
    screen_name: str
    id_str: str


class _Entities(Struct, gc=False):
    user_mentions: list[_Mention] = []
    urls: list[UrlEntity] = []


class _Tweet(Struct, gc=False):
    id_str: str
    created_at: str
    full_text: str
    entities: _Entities = msgspec.field(default_factory=_Entities)
    in_reply_to_status_id_str: str | None = None
    in_reply_to_user_id_str: str | None = None


class XArchiveParser:
    """Converts one public file of an X archive into events. `part_name` is the name in its `PREAMBLE`.

    The constructor raises `UsageError` if the archive's owner is needed and unknown.
    """

    def __init__(self, file: InputFile, part_name: str) -> None:
        self._network = get_network(file.source)
        file.add_note(f"an X archive of {self._network}")
        formats: dict[str, tuple[type, Callable[[Any], Event]]] = {
            "account": (_Account, self._convert_account),
            "profile": (_Profile, self._convert_profile),
            "tweet": (_Tweet, self._convert_tweet),
            "following": (_Account, self._convert_followed_account),
            "follower": (_Account, self._convert_follower),
            "like": (_Like, self._convert_like),
        }
        self._item_name = part_name.removesuffix("s")
        item_class, self._convert_item = formats[self._item_name]
        self._owner_id = "" if self._item_name == "account" else _find_owner_id(file)
        self._long_posts = LongPostIndex(file) if self._item_name == "tweet" else None
        wrapper_class = msgspec.defstruct("Wrapper", [(self._item_name, item_class, None)])
        self._decode_wrapper = msgspec.json.Decoder(wrapper_class).decode
        self._decode_item: Callable[[bytes], Any] = msgspec.json.Decoder(item_class).decode

    def parse_record(self, record: bytes) -> ParseResults:
        """Parse one item. It is wrapped in an object with one member, except for the tweets of older archives."""
        item = getattr(self._decode_wrapper(record), self._item_name) or self._decode_item(record)
        return ([self._convert_item(item)],)

    def _convert_account(self, account: _Account) -> Profile:
        name = account.account_display_name
        return Profile(network=self._network, account=account.account_id, handle=account.username, name=name)

    def _convert_profile(self, profile: _Profile) -> Profile:
        description = profile.description
        link = expand_text(description.website)
        return Profile(
            network=self._network,
            account=self._owner_id,
            bio=expand_text(description.bio) or None,
            location=description.location or None,
            links=[link] if link else None,
        )

    def _convert_followed_account(self, followed: _Account) -> Follow:
        return Follow(network=self._network, account=self._owner_id, time=None, target=followed.account_id)

    def _convert_follower(self, follower: _Account) -> Follow:
        return Follow(network=self._network, account=follower.account_id, time=None, target=self._owner_id)

    def _convert_like(self, like: _Like) -> Like:
        text = expand_text(like.full_text) or None
        return Like(network=self._network, account=self._owner_id, target=like.tweet_id, target_text=text)

    def _convert_tweet(self, tweet: _Tweet) -> Event:
        fields: dict[str, Any] = {
            "network": self._network,
            "account": self._owner_id,
            "time": _parse_time(tweet.created_at),
            "id": tweet.id_str,
        }
        if tweet.in_reply_to_user_id_str:
            fields["target"] = tweet.in_reply_to_status_id_str
        mention_ids = {
            mention.screen_name.lower(): mention.id_str
            for mention in tweet.entities.user_mentions
            if mention.id_str != _DELETED_ACCOUNT_ID
        }
        long_post = self._long_posts.find_post(tweet.full_text, fields["time"]) if self._long_posts else None
        if long_post:
            mention_ids |= long_post.mention_ids
        text = long_post.text if long_post else expand_text(tweet.full_text, tweet.entities.urls)
        return build_tweet_event(fields, text, mention_ids, tweet.in_reply_to_user_id_str)


def _find_owner_id(file: InputFile) -> str:
    """Return the id in the account.js next to `file`, or else the value of `--account`."""
    match = _ACCOUNT_ID.search(file.read_sibling("account.js", limits.MAX_DOCUMENT_BYTES) or b"")
    if match:
        return match[1].decode()
    if file.source.account:
        return file.source.account
    raise UsageError(f"{file.name} does not say whose it is: keep account.js beside it, or give --account ID")


def _parse_time(text: str) -> datetime:
    """Parse "Sat Sep 10 01:52:13 +0000 2022" or ISO 8601. strptime is ten times slower, and depends on the locale."""
    try:
        _, month, day, time_of_day, offset, year = text.split()
        return datetime.fromisoformat(f"{year}-{_MONTH_NUMBERS[month]}-{day}T{time_of_day}{offset}")
    except ValueError, KeyError:
        return datetime.fromisoformat(text)
