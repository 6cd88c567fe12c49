"""The column names that are recognised as event fields."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import chain
from typing import get_args

from streamer.connectors.batches import InputFile
from streamer.events import Event

FIELDS_BY_EVENT_TYPE: dict[str, tuple[str, ...]] = {
    event_class.__struct_config__.tag: event_class.__struct_fields__ for event_class in get_args(Event)
}
EVENT_TYPES = tuple(FIELDS_BY_EVENT_TYPE)
EVENT_FIELDS = ("type", *dict.fromkeys(chain.from_iterable(FIELDS_BY_EVENT_TYPE.values())))

_SYNONYMS = {
    "type": "eventtype",
    "network": "network1 networka sourcenetwork",
    "account": "accountid userid uid authorid profileid memberid did account1 accounta id1 user author member",
    "time": "timestamp createdat datetime postedat published updatedat created date",
    "handle": "username screenname login acct userhandle userlogin nick nickname",
    "name": "displayname fullname realname groupname",
    "bio": "biography about aboutme",
    "location": "city town",
    "links": "link urls url website homepage",
    "text": "fulltext content body message tweet post comment caption",
    "tags": "hashtags",
    "id": "postid tweetid statusid messageid commentid uniqueid recid recordid",
    "target": "targetid followee followeeid followed followedid followingid friendid accountaddress",
    "group": "groupid",
    "other_network": "network2 networkb targetnetwork",
    "other_account": "otheraccountid otherid account2 accountb id2",
    "same": "match ismatch sameperson label",
}
FIELD_ALIASES = {field: [field.replace("_", ""), *_SYNONYMS.get(field, "").split()] for field in EVENT_FIELDS}
"""The normalised column names of each event field, in order of precedence."""
ATTRIBUTE_PREFIX = "attributes."
"""A column that is mapped to this and a name is one member of `attributes`."""

NESTED_ACCOUNT_NAMES = ("author", "user", "account")
"""The names of a nested object that describes the row's account. Its members become `author.id` and so on."""
_AUTHOR_SYNONYMS = {
    "handle": "username screenname handle login acct",
    "name": "displayname fullname name",
    "bio": "description bio",
    "location": "location",
    "links": "url website",
    "protected": "protected",
}
AUTHOR_ALIASES = {
    f"author_{field}": [
        prefix + name for prefix in NESTED_ACCOUNT_NAMES for name in names.split() if prefix + name != "username"
    ]
    for field, names in _AUTHOR_SYNONYMS.items()
}
"""The column names that describe the row's account, even if the row is one of its entries."""

NAME_PART_ALIASES = (
    ("firstname", "givenname", "givennames", "forename", "fname"),
    ("middlename",),
    ("lastname", "surname", "familyname", "lname"),
)
FALLBACK_ACCOUNT_ALIASES = ("customerid", "personid", "contactid", "nodeid", "uuid", "guid")
"""The column names that are the account only in a table of profiles that has no other id or handle."""

EDGE_ALIASES = {
    "source": ("target", "destination"),
    "sourceid": ("targetid",),
    "src": ("dst", "dest"),
    "from": ("to",),
    "fromid": ("toid",),
    "fromnodeid": ("tonodeid",),
    "node1": ("node2",),
    "user1": ("user2",),
    "u": ("v",),
    "follower": ("following", "follows", "followee", "followed", "target"),
    "followerid": ("followingid", "followeeid", "followedid"),
    "account": ("follows", "friend"),
    "user": ("follows", "friend"),
}
"""Maps the name of an edge list's source column to the names of its target column.

They are recognised only as a pair, because `source` and `following` have other meanings.
"""

KNOWN_COLUMN_NAMES = {
    *chain.from_iterable(FIELD_ALIASES.values()),
    *EDGE_ALIASES,
    *chain.from_iterable(EDGE_ALIASES.values()),
    *chain.from_iterable(AUTHOR_ALIASES.values()),
    *chain.from_iterable(NAME_PART_ALIASES),
    *FALLBACK_ACCOUNT_ALIASES,
    "platform",
}

_ID_SUFFIX = re.compile(r"[ _.-]?(?:user|account)?[ _.-]?(?:id|account|handle|username|user)$", re.IGNORECASE)
_MAX_COLUMN_NAME_LENGTH = 100


def normalize_column_name(name: str) -> str:
    """Return `name` case-folded, without spaces or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def score_header(row: Sequence[str], file: InputFile) -> int:
    """Return the number of distinct column names and network names that are recognised in `row`."""
    explicit_names = {normalize_column_name(name) for name in file.source.columns if not name.isdigit()}
    column_names = set(map(normalize_column_name, row)) & (KNOWN_COLUMN_NAMES | explicit_names)
    network_names = set(map(parse_network_name, row)) & file.statistics.networks
    return len(column_names) + len(network_names)


def parse_network_name(column_name: str) -> str:
    """Return the network that a column would be named after: `forum` for `forum_id`."""
    return _ID_SUFFIX.sub("", column_name.strip()[:_MAX_COLUMN_NAME_LENGTH]).lower()
