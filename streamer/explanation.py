"""Human-readable descriptions of accounts and labels, and explanations of pairs."""

from typing import Literal

from msgspec import Struct

from streamer.outputs import DuplicateGroup

SAME_NETWORK_PAIR_ERROR = "a pair needs accounts on two different networks, or on one that `duplicates` names"

OverrideCause = Literal[
    "confirmed", "rejected", "declared", "other_partner", "undiscoverable", "not_candidate", "not_linked"
]


class Card(Struct):
    """An account and its profile."""

    network: str
    account: str
    handle: str | None = None
    name: str | None = None
    bio: str | None = None
    location: str | None = None
    links: list[str] | None = None
    active: bool = True
    discoverable: bool = True


class Item(Struct):
    """One item that contributes to a kind of evidence. `weight` orders the items of one kind, and has no unit."""

    text: str
    weight: float
    accounts: list[Card] = []  # For linked friends: one account's friend, then the other's.


class Evidence(Struct):
    """One kind of evidence. `weight` is in log-odds, and None when either account has none of this kind."""

    kind: str
    weight: float | None
    measures: dict[str, float]
    items: list[Item]


class Rival(Struct):
    """A competing candidate of the account `of` ("network/account")."""

    of: str
    account: Card
    probability: float
    matched: bool


class LabelRecord(Struct):
    """A label. `time` is a Unix time, or null if it is undated. `sampled` marks the label of a random match.

    A confirmation is `superseded` while a later one gives either account another partner on that network.
    """

    network: str
    account: str
    other_network: str
    other_account: str
    same: bool
    time: float | None
    author: str | None
    reason: str | None
    sampled: bool
    superseded: bool


class LabelQuery(Struct, kw_only=True):
    """The selection of a page of labels. An empty or null filter selects all, and `author` is any part of one."""

    network: str = ""
    account: str = ""
    author: str = ""
    same: bool | None = None
    cursor: str = ""
    limit: int = 20


class LabelPage(Struct):
    """A page of labels, newest first, of the `total` that a query selects. `next` is the following page's cursor."""

    items: list[LabelRecord]
    total: int
    next: str | None


class Override(Struct):
    """The rule that sets a pair's probability in place of its evidence, and the log-odds that this adds."""

    cause: OverrideCause
    weight: float


class Conflict(Struct):
    """An `account` of a pair, and the `other` partner that it has by a `label`, or else by declared links."""

    account: Card
    other: Card
    label: LabelRecord | None


class Explanation(Struct):
    """Why a pair matches, or why not.

    In log-odds, `prior`, the weights of the `evidence`, `competition` and the weight of any `override` add up to
    `probability`. `competition` is the effect of the competing candidates and of calibration. `threshold` is that of
    the two networks, and `corroborated` is as in a match. Confirming the pair would supersede its `conflicts`.
    """

    account: Card
    other: Card
    matched: bool
    reason: str
    probability: float
    threshold: float
    label: bool | None
    prior: float
    evidence: list[Evidence]
    competition: float
    rivals: list[Rival]
    model: str
    corroborated: bool = False
    override: Override | None = None
    label_record: LabelRecord | None = None
    conflicts: list[Conflict] = []


class Description(Struct):
    """A summary of an account. `neighbours` are at most 50 of `neighbour_count`."""

    account: Card
    words: list[str]
    neighbour_count: int
    neighbours: list[Card]
    candidates: list[Rival]
    duplicates: DuplicateGroup | None = None


class Question(Struct):
    """A pair to label: one that is informative for training, or a `sampled` random match that measures precision."""

    account: Card
    other: Card
    probability: float
    sampled: bool = False


class Period(Struct):
    """A summary of an account's entries from `start` until `end`: Unix times, or null for its undated entries.

    `topics` are shares that add up to 1, or empty if the model has no topics. `words` are sorted by frequency.
    """

    start: int | None
    end: int | None
    entries: int
    topics: dict[str, float]
    words: list[str]
