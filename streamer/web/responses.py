"""The response types of the API. Their class names are OpenAPI component names, and so are public."""

from typing import Annotated

from msgspec import Meta, Struct

from streamer.explanation import Description, LabelRecord, Period, Question
from streamer.outputs import Alike, DuplicateGroup, HistoryEntry, Identity, Match
from streamer.runtime.admin.status import Histogram, Status
from streamer.runtime.ingest.rejection_log import Rejection, RejectionCause
from streamer.runtime.storage.account_search import Card
from streamer.runtime.storage.match_changes import MatchChange

AccountSummaries = Annotated[
    dict[str, Card], Meta(description='The accounts that the response refers to, by "network/account".')
]
NextCursor = Annotated[str | None, Meta(description="The `cursor` of the next page, or null after the last.")]


class Accounts(Struct):
    """A page of accounts."""

    items: list[Card]
    next: NextCursor


class Matches(Struct):
    """A page of matches, one for each pair, in no order."""

    items: list[Match]
    cards: AccountSummaries
    next: NextCursor


class Identities(Struct):
    """A page of identities, in no order. `total` counts all identities, whatever the filters."""

    items: list[Identity]
    cards: AccountSummaries
    next: NextCursor
    total: int


class Duplicates(Struct):
    """A page of groups of duplicates, in no order, of `total` groups."""

    items: list[DuplicateGroup]
    cards: AccountSummaries
    next: NextCursor
    total: int


class Labels(Struct):
    """A page of labels, newest first, of the `total` that the filters select."""

    items: list[LabelRecord]
    cards: AccountSummaries
    next: NextCursor
    total: int


class Changes(Struct):
    """The latest changes to matches, newest first."""

    items: list[MatchChange]
    cards: AccountSummaries


class History(Struct):
    """A page of the changes to an account's matches, newest first."""

    items: list[HistoryEntry]
    cards: AccountSummaries
    next: NextCursor


class Account(Description, kw_only=True):
    """An account, its interests (`words`), neighbours and candidates, and its rows in the tables."""

    matches: list[Match]
    similar: list[Alike]
    identity: Identity | None
    cards: AccountSummaries


class Interests(Struct):
    """An account's interests over time, oldest first."""

    items: list[Period]


class Questions(Struct):
    """Pairs to label, the most informative first. Every fifth is a random match."""

    items: list[Question]


class Accepted(Struct):
    """The confirmation that Kafka has the event. It takes effect once a worker has read it."""

    accepted: bool = True


class Sample(Struct):
    """The deployment at one Unix time. `events` (per second) and `latency` (mean seconds) are since the last sample."""

    time: float
    events: float
    latency: float
    lag: int
    matches: int


class Overview(Struct):
    """The status of the deployment. `history` and `latency` cover the last five minutes."""

    status: Status
    history: list[Sample]
    latency: Histogram
    rejections: list[Rejection]
    rejection_causes: list[RejectionCause]
