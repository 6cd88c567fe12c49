"""The output records. Each table is a compacted topic: a record replaces the one before it with the same key."""

from typing import Literal, NamedTuple, Self

from msgspec import Struct

MAX_ROW_BYTES = 1_000_000
"""The maximum total size of a row's key and JSON value, which fits Kafka's default `max.message.bytes`.

Identities are truncated to it. The limits on ids and network names keep the other tables' rows below it.
"""


class Match(Struct, gc=False):
    """An account's only match on another network. `evidence` is each kind's weight, in log-odds.

    `corroborated` is whether evidence that cannot be copied from a public profile supports the pair: behaviour, an
    identifier, links declared on both sides, or a label.
    """

    network: str
    account: str
    other_network: str
    other_account: str
    probability: float
    evidence: dict[str, float]
    model: str
    version: int = 0
    time: str = ""
    corroborated: bool = False


class Candidate(Struct, gc=False):
    """An account that may have the same owner."""

    account: str
    probability: float


class Candidates(Struct, gc=False):
    """An account's best ten candidates on another network, best first."""

    network: str
    account: str
    other_network: str
    candidates: list[Candidate]
    version: int = 0


class Alike(Struct, gc=False):
    """An account with similar behaviour, with a similarity in [0, 1]."""

    network: str
    account: str
    similarity: float


class Similar(Struct, gc=False):
    """The ten accounts whose behaviour is most similar to this one's, best first."""

    network: str
    account: str
    similar: list[Alike]
    version: int = 0


class Member(Struct, frozen=True, order=True, gc=False):
    """An account of an identity."""

    network: str
    account: str


class Identity(Struct, gc=False, omit_defaults=True):
    """Accounts with one owner, at most one per network. `left_out` are the matches that would violate that rule.

    A row that would exceed Kafka's default message limit is truncated, and counts what each list omits.
    """

    id: str
    accounts: list[Member]
    left_out: list[tuple[Member, Member]]
    omitted_accounts: int = 0
    omitted_left_out: int = 0
    version: int = 0


class DuplicateGroup(Struct, gc=False):
    """Two or more accounts on one network with one owner. `probability` is that of the group's least certain merge."""

    id: str
    network: str
    accounts: list[str]
    probability: float
    version: int = 0


Value = Match | Candidates | Similar | Identity | DuplicateGroup
TABLES: dict[str, type[Value]] = {
    "matches": Match,
    "candidates": Candidates,
    "similar": Similar,
    "identities": Identity,
    "duplicates": DuplicateGroup,
}
REQUIRED_TABLES = tuple(table for table in TABLES if table != "duplicates")
"""The tables that have a topic in every deployment. The other one has a topic only with the setting `duplicates`."""

TombstoneReason = Literal["evidence", "competitor", "label", "model", "policy", "removed"]
"""Why a match was withdrawn. "removed" covers the erasure, deactivation and opt-out of either account alike."""
REASON_HEADER = "reason"
"""The Kafka header of a match tombstone that holds its TombstoneReason."""
MERGED_INTO_HEADER = "merged_into"
"""The Kafka header of a merged identity's tombstone that holds the id of the surviving identity."""
MOVED_HEADER = "moved"
"""The Kafka header of a tombstone that only clears the former partition of a key which still has a row."""

ChangeKind = Literal["new", "changed", "withdrawn"]


class HistoryEntry(Struct, gc=False):
    """A change to the match of a pair, at a Unix `time`. `evidence` is each kind's weight, in log-odds.

    A withdrawal has a `reason`, the last published probability and evidence, and the model that was live.
    """

    kind: ChangeKind
    network: str
    account: str
    other_network: str
    other_account: str
    time: float
    probability: float
    evidence: dict[str, float]
    corroborated: bool
    model: str
    reason: TombstoneReason | None


class Output(NamedTuple):
    """A change to one key of a table; a `value` of None removes the key. The publisher sets `version`."""

    table: str
    key: str
    value: Value | None

    @property
    def reason(self) -> TombstoneReason | None:
        """Why a match was withdrawn, or None for any other change. It is not an item of the tuple."""
        return None

    @property
    def merged_into(self) -> str | None:
        """The id of the identity that absorbed a removed one, or None. It is not an item of the tuple."""
        return None


class MatchTombstone(Output):
    """The removal of a key of `matches`. It unpacks and compares as `("matches", key, None)`."""

    _reason: TombstoneReason | None = None

    def __new__(cls, key: str, reason: TombstoneReason) -> Self:
        """Return the tombstone of `key`."""
        tombstone = super().__new__(cls, "matches", key, None)
        tombstone._reason = reason
        return tombstone

    def __getnewargs__(self) -> tuple[str, TombstoneReason | None]:
        return self.key, self._reason

    @property
    def reason(self) -> TombstoneReason | None:
        """Why the match was withdrawn."""
        return self._reason


class IdentityTombstone(Output):
    """The removal of a key of `identities`. It unpacks and compares as `("identities", key, None)`."""

    _merged_into: str | None = None

    def __new__(cls, key: str, merged_into: str | None) -> Self:
        """Return the tombstone of `key`."""
        tombstone = super().__new__(cls, "identities", key, None)
        tombstone._merged_into = merged_into
        return tombstone

    def __getnewargs__(self) -> tuple[str, str | None]:
        return self.key, self._merged_into

    @property
    def merged_into(self) -> str | None:
        """The id of the identity that absorbed this one, if any did."""
        return self._merged_into


def format_row_key(network: str, account: str, other_network: str) -> str:
    """Return the key of an account's row for `other_network` in `matches` and in `candidates`."""
    return f"{network}/{account}/{other_network}"


def split_row_key(key: str) -> tuple[str, str]:
    """Return the "network/account" and the other network of a key from `format_row_key`."""
    account_name, _, other_network = key.rpartition("/")
    return account_name, other_network


def format_match_key(match: Match) -> str:
    """Return the key of the row `match`."""
    return format_row_key(match.network, match.account, match.other_network)


def format_reverse_key(match: Match) -> str:
    """Return the key of the other row of the pair in `match`."""
    return format_row_key(match.other_network, match.other_account, match.network)
