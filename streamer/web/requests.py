"""The request types of the API. The names of those that are POST bodies are OpenAPI component names.

Account ids are in the query string and never in the path, where `/` and `..` would be normalised.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct

from streamer.events import Id, Name
from streamer.network_names import normalize_network_name

MAX_ROWS = 500
Limit = Annotated[int, Meta(ge=1, le=MAX_ROWS, description="The approximate number of items to return.")]


class EmptyRequest(Struct, kw_only=True, forbid_unknown_fields=True):
    """A request with no parameters."""


class LimitRequest(EmptyRequest, kw_only=True):
    """A request for a limited number of items."""

    limit: Limit = 20


class PageRequest(LimitRequest, kw_only=True):
    """A request for one page of items."""

    cursor: Annotated[str, Meta(description="The `next` of the previous page.")] = ""


class SearchRequest(PageRequest, kw_only=True):
    """A request for one page of search results."""

    q: Annotated[Name, Meta(description="Words of a name, a part of a handle, the start of an id, or network/account.")]


class FilteredPageRequest(PageRequest, kw_only=True):
    """A request for one page of the items that have an account on `network`, if that is given."""

    network: str = ""

    def __post_init__(self) -> None:
        if self.network:
            self.network = normalize_network_name(self.network)


class IdentitiesRequest(FilteredPageRequest, kw_only=True):
    """A request for one page of identities."""

    q: Annotated[Name, Meta(description="Select the identities of the accounts that this search finds.")] = ""
    left_out: Annotated[bool, Meta(description="Select the identities from which a match was left out.")] = False


class LabelsRequest(FilteredPageRequest, kw_only=True):
    """A request for one page of labels."""

    cursor: Annotated[
        str, Meta(pattern=r"^(-?[0-9]{1,19}:[0-9]{1,19})?$", description="The `next` of the previous page.")
    ] = ""
    account: Annotated[str, Meta(description="The id of either account.")] = ""
    author: Annotated[Name, Meta(description="Any part of the author, in any case.")] = ""
    same: bool | None = None


class IdentityRequest(EmptyRequest, kw_only=True):
    """A request for one identity."""

    id: Id


class SchemaRequest(EmptyRequest, kw_only=True):
    """A request for the schema of one topic."""

    topic: Annotated[str, Meta(description="The name without the prefix, such as `matches`.")]


class OneAccount(EmptyRequest, kw_only=True):
    """An account. A JSON integer stands for its decimal string."""

    network: Id
    account: Id | int

    def __post_init__(self) -> None:
        self.network = normalize_network_name(self.network)
        self.account = str(self.account)

    @property
    def name(self) -> str:
        """The account as "network/account"."""
        return f"{self.network}/{self.account}"


class HistoryRequest(OneAccount, kw_only=True):
    """A request for one page of an account's history or, with the other account, of a pair's."""

    other_network: str = ""
    other_account: str = ""
    limit: Limit = 20
    cursor: Annotated[str, Meta(pattern=r"^(\d+\.\d+)?$", description="The `next` of the previous page.")] = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.other_network:
            self.other_network = normalize_network_name(self.other_network)


class TwoAccounts(OneAccount, kw_only=True):
    """Two accounts."""

    other_network: Id
    other_account: Id | int

    def __post_init__(self) -> None:
        super().__post_init__()
        self.other_network = normalize_network_name(self.other_network)
        self.other_account = str(self.other_account)

    @property
    def other_name(self) -> str:
        """The other account as "network/account"."""
        return f"{self.other_network}/{self.other_account}"


class AccountEvents(Struct):
    """The events of one account, which need not exist."""

    events: list[dict[str, Any]]


class Verdict(TwoAccounts, kw_only=True):
    """A label: whether two accounts have the same owner. Null withdraws the label."""

    same: bool | None
    author: Name | None = None
    reason: Name | None = None
    sampled: Annotated[bool, Meta(description="The `sampled` of the pair in the review queue.")] = False
