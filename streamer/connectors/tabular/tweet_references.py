"""Turns the rows of a table of tweets into shares and comments, by the columns that X's export tools write.

The names are those of twarc-csv, of academictwitteR's tidy format and of the version 1.1 API.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from streamer.connectors.x.common import build_tweet_event, expand_text

REFERENCE_ALIASES = {
    "retweeted_id": ("referencedtweetsretweetedid", "retweetedstatusid", "retweetstatusid"),
    "retweeted_account": ("retweeteduserid", "retweetuserid"),
    "quoted_id": ("referencedtweetsquotedid", "quotedstatusid"),
    "quoted_account": ("quoteduserid",),
    "replied_id": ("referencedtweetsrepliedtoid", "inreplytostatusid", "replytostatusid"),
    "replied_account": ("inreplytouserid", "replytouserid"),
    "source_type": ("sourcetweettype",),
    "source_id": ("sourcetweetid",),
    "source_account": ("sourcetweetauthorid",),
    "source_text": ("sourcetweettext",),
}
"""The normalised column names of each part of a reference to another tweet."""
REFERENCE_ID_FIELDS = tuple(field for field in REFERENCE_ALIASES if field.endswith(("_id", "_account")))


def apply_references(post: Any, references: Mapping[str, str]) -> Any:
    """Return the event for the row `post`, whose non-blank cells of `REFERENCE_ALIASES` are `references`."""
    if not post.text and not references:
        return post
    # twarc-csv writes a line break as a backslash and an n.
    text = expand_text((post.text or "").replace("\\n", "\n"))
    row_fields = msgspec.structs.asdict(post)
    fields = {name: row_fields.get(name, msgspec.UNSET) for name in ("network", "account", "time", "id")}
    kind = next((kind for kind in ("retweeted", "replied", "quoted", "source") if f"{kind}_id" in references), None)
    if kind:
        target_parts = {"target": "id", "target_account": "account", "target_text": "text"}
        fields |= {
            name: references[f"{kind}_{part}"] for name, part in target_parts.items() if f"{kind}_{part}" in references
        }
    is_retweet = kind == "retweeted" or references.get("source_type") == "retweeted"
    reply_account = references.get("replied_account") or (post.account if kind == "replied" else None)
    event = build_tweet_event(fields, text, {}, reply_account, is_retweet)
    if event.text is not None:
        for name in ("tags", "links", "mentions"):
            setattr(event, name, row_fields.get(name) or None)
    return event
