"""What X's archives and API share: shortened links, and the conversion of a tweet into an event."""

import html
import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from streamer.connectors.batches import Source
from streamer.events import Comment, Post, Share

_DEFAULT_NETWORK = "twitter"
_RETWEET_PREFIX = re.compile(r"RT @(?P<handle>\w+): ?")
_SHORT_LINK = re.compile(r"https?://t\.co/\w+")


class UrlEntity(Struct, gc=False):
    """A t.co link and its destination."""

    url: str = ""
    expanded_url: str | None = None


def get_network(source: Source) -> str:
    """Return the network of the X records in `source`."""
    return source.platform_network or _DEFAULT_NETWORK


def expand_text(text: str, urls: Iterable[UrlEntity] | None = None) -> str:
    """Unescape HTML entities, and replace each t.co link with its destination, or remove it if that is unknown."""
    if "&" in text:
        text = html.unescape(text)
    if "//t.co/" not in text:
        return text
    destinations = {entity.url: entity.expanded_url for entity in urls or ()}
    return _SHORT_LINK.sub(lambda match: destinations.get(match[0]) or "", text).strip()


def build_tweet_event(
    fields: dict[str, Any], text: str, mention_ids: dict[str, str], reply_account: str | None, is_retweet: bool = False
) -> Post | Share | Comment:
    """Return the event for a tweet with `fields`, which this function may modify.

    `mention_ids` maps lower-cased handles to account ids, and `reply_account` is the id of the account replied to.
    Without `is_retweet`, a retweet is recognised by its text. A reply to the author's own tweet is a post.
    """
    retweet = _RETWEET_PREFIX.match(text) if text.startswith("RT @") else None
    if retweet:
        fields.setdefault("target_account", mention_ids.get(retweet["handle"].lower()))
        fields.setdefault("target_text", text[retweet.end() :])
        return Share(**fields)
    if is_retweet:
        fields.setdefault("target_text", text)
        return Share(**fields)
    event: Post | Share | Comment
    if reply_account and reply_account != fields["account"]:
        fields["target_account"] = reply_account
        event = Comment(**fields)
    elif "target" in fields and not reply_account:
        event = Share(**fields)
    else:
        event = Post(network=fields["network"], account=fields["account"], time=fields["time"], id=fields["id"])
    event.text = text
    event.mentions = list(mention_ids.values()) if mention_ids else None
    return event
