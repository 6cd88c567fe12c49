"""Finds the whole text of an X archive's long posts.

tweets.js has only the start of a long post. note-tweet.js has the whole text under another id, so the two are joined
by time and text. A note without a tweet is not read, because that tweet may be deleted or private.
"""

import re
from collections import defaultdict
from datetime import datetime
from itertools import count
from typing import NamedTuple

import msgspec
from msgspec import Struct

from streamer import limits
from streamer.connectors.batches import WHOLE_FILE, InputFile
from streamer.connectors.parse_results import JSON_DECODE_ERRORS
from streamer.connectors.x.common import UrlEntity, expand_text

_SECONDS_PER_BUCKET = 60
_LEADING_MENTIONS_OR_PUNCTUATION = re.compile(r"^(?:@\w+\s+)+|\W+")


class _Url(Struct, gc=False, rename="camel"):
    short_url: str = ""
    expanded_url: str | None = None


class _Mention(Struct, gc=False, rename="camel"):
    screen_name: str = ""
    user_id: str = ""


class _Content(Struct, gc=False):
    text: str
    urls: list[_Url] = []
    mentions: list[_Mention] = []


class _Note(Struct, gc=False, rename="camel"):
    created_at: datetime
    core: _Content
    updated_at: datetime | None = None


class _Item(Struct, gc=False, rename="camel"):
    note_tweet: _Note


class LongPost(NamedTuple):
    """The whole text of a post, and the ids of the accounts that it mentions, by lower-cased handle."""

    text: str
    mention_ids: dict[str, str]


class LongPostIndex:
    """The notes in the note-tweet.js next to `file`. An unreadable one is reported as an error of `file`."""

    def __init__(self, file: InputFile) -> None:
        self._notes_by_bucket: defaultdict[int, list[tuple[float, _Content]]] = defaultdict(list)
        for part_number in count():
            name = f"note-tweet-part{part_number}.js" if part_number else "note-tweet.js"
            content = file.read_sibling(name, limits.MAX_UNSTREAMED_BYTES)
            if not content:
                break
            try:
                items = msgspec.json.decode(content.partition(b"=")[2].rstrip(b"; \r\n"), type=list[_Item])
            except JSON_DECODE_ERRORS as error:
                file.reject_record(WHOLE_FILE, f"{name} cannot be read, so long posts are truncated ({error})")
                continue
            for item in items:
                self._add_note(item.note_tweet)

    def find_post(self, tweet_text: str, tweet_time: datetime) -> LongPost | None:
        """Return the long post that starts with `tweet_text` and is nearest to `tweet_time`, within a minute or two."""
        if not self._notes_by_bucket:
            return None
        timestamp = tweet_time.timestamp()
        bucket = int(timestamp // _SECONDS_PER_BUCKET)
        notes = [note for offset in (-1, 0, 1) for note in self._notes_by_bucket.get(bucket + offset, ())]
        prefix = _normalize_text(tweet_text) if notes else ""
        for note_timestamp, content in sorted(notes, key=lambda note: abs(note[0] - timestamp)):
            may_be_truncated = "…" in tweet_text or abs(note_timestamp - timestamp) <= 1
            if prefix and may_be_truncated and _normalize_text(content.text).startswith(prefix):
                urls = [UrlEntity(url.short_url, url.expanded_url) for url in content.urls]
                mention_ids = {user.screen_name.lower(): user.user_id for user in content.mentions if user.user_id}
                return LongPost(expand_text(content.text, urls), mention_ids)
        return None

    def _add_note(self, note: _Note) -> None:
        for time in {note.created_at, note.updated_at or note.created_at}:
            timestamp = time.timestamp()
            self._notes_by_bucket[int(timestamp // _SECONDS_PER_BUCKET)].append((timestamp, note.core))


def _normalize_text(text: str) -> str:
    """Remove what a tweet and its note may differ in: links, the mentions that start a reply, and punctuation."""
    return _LEADING_MENTIONS_OR_PUNCTUATION.sub("", expand_text(text))
