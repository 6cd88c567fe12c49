"""The interface of a comparator that another package adds, as an entry point of the group `streamer.comparators`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

MAX_WEIGHT = 30
"""A match weight is clipped to this magnitude."""
MAX_FEATURE_BYTES = 4096
"""The limit on one account's features, as MessagePack."""
MAX_BLOCKING_KEYS = 16
"""Further keys of an account are ignored."""


class Account(NamedTuple):
    """What a plugin reads of an account."""

    network: str
    profile: dict[str, Any]  # The profile fields that have a value, and under "groups" the names of its groups.
    attributes: dict[str, list[str]]  # The values of a declared identifier are keyed hashes.


class ComparatorPlugin[Features](ABC):
    """A kind of evidence, named by its entry point. The class is instantiated without arguments.

    Its methods run in several threads and processes, so each result must depend only on the arguments.
    """

    can_corroborate: ClassVar[bool] = False
    """Whether a positive weight corroborates a match. Set it only for evidence that an impostor cannot copy."""

    @abstractmethod
    def extract_features(self, account: Account) -> Features | None:
        """Return what the other methods need, or None if the account has no such evidence.

        It may consist of strings, bytes, numbers, lists and dicts.
        """

    @abstractmethod
    def compute_weight(self, first: Features, second: Features) -> float | None:
        """Return the pair's match weight in log-odds, which must be symmetric, or None if there is no evidence."""

    def list_blocking_keys(self, features: Features) -> Iterable[str]:
        """Return the keys by which accounts become each other's candidates. Without any, only other kinds find them."""
        return ()

    def list_shared_items(self, first: Features, second: Features) -> Iterable[str]:
        """Return the lines that an explanation shows for the pair."""
        return ()
