"""The interface that every kind of evidence implements."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from streamer.arrays import EMPTY_INDICES, Array, Ragged
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, FeatureMatrix, LogOdds, Mask, NetworkMasks, Scores
from streamer.explanation import Item

WEIGHT_UNIT = 4
"""A feature that is itself a match weight is in these units, so that it is within the range of a stored feature."""


class ChangedAccounts(NamedTuple):
    """The accounts whose evidence changed in one comparator."""

    account_indices: AccountIndices
    changed_fractions: Scores | float = 1
    """For each account, the changed fraction of the terms or edges that generate its candidates."""


class Comparator(Protocol):
    """One kind of evidence: a blocking index that generates candidates, and the comparison features of a pair."""

    name: str
    relative_feature_count: int
    """The number of leading features that the scorer also normalises against the competing candidates."""
    overlap_feature_count: int
    """The number of leading features that measure overlap. They are at most 0 when nothing is shared."""
    rule_feature_count: int = 0
    """The number of trailing features that only rules read. They are not inputs of the MLP."""
    is_directional: bool = False
    """Whether swapping a pair's accounts can do more than swap features. The scorer orders them by their networks."""
    has_mlp: bool = True
    """Whether an MLP of the model gives the match weights. Otherwise `compute_weights` does."""
    has_parameters: bool = False
    """Whether it implements `estimate_parameters`."""
    can_corroborate: bool = False
    """Whether it implements `detect_corroboration`."""

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the columns that `compare_pairs` returns."""

    def update_accounts(self, account_indices: AccountIndices, features: dict[str, Ragged]) -> ChangedAccounts:
        """Store and index the accounts' extracted features. Each value of `features` has one row per account."""

    def has_evidence(self, account_indices: AccountIndices) -> Mask:
        """Return whether each account has any evidence of this kind."""

    def find_candidates(
        self, account_indices: AccountIndices, eligible_network_masks: NetworkMasks, top_k: int
    ) -> CandidateLists:
        """Return up to `top_k` candidates for each account on each network.

        `eligible_network_masks` is indexed by account. Each account of a pair must be eligible for the other's network.
        """

    def compare_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        """Return the comparison vector of each pair. Both accounts of a pair must have evidence.

        NaN in the first column means that the evidence is missing for this pair. The comparison is fastest when equal
        values of `first_indices` are consecutive.
        """

    def compute_weights(self, vectors: FeatureMatrix, log_population_sizes: LogOdds) -> LogOdds:
        """Return the match weights of quantised comparison vectors, if `has_mlp` is false. NaN is missing evidence."""
        raise TypeError(f"the comparator {self.name} has an MLP")

    def adjust_weights(
        self, match_weights: LogOdds, vectors: FeatureMatrix, baseline_margins: FeatureMatrix
    ) -> LogOdds:
        """Return the match weights, given the unadjusted ones and the quantised comparison vectors.

        This applies the rules that hold on any data, and that few labels could not teach. `baseline_margins` has, for
        each relative feature, twice its excess over that of the typical competitor.
        """
        return match_weights

    def detect_corroboration(self, first_indices: AccountIndices, second_indices: AccountIndices) -> Mask:
        """Return whether each pair, whose match weight is positive, shares something that an impostor cannot copy."""
        raise TypeError(f"the comparator {self.name} cannot corroborate")

    def estimate_parameters(
        self, eligible_network_masks: NetworkMasks, labels: Mapping[tuple[int, int], bool]
    ) -> dict[str, Array]:
        """Return a parameter group that fits the eligible pairs. `labels` says of some whether they are matches."""
        raise TypeError(f"the comparator {self.name} has no parameters to estimate")

    def load_parameters(self, parameters: dict[str, Array]) -> AccountIndices:
        """Use the model's replaced parameter group called `name`. Returns the accounts to compare again."""
        return EMPTY_INDICES

    def list_shared_items(self, first_index: int, second_index: int) -> list[Item]:
        """Return the names, words, links or neighbours that two accounts share, for an explanation."""


def get_rule_columns(comparator: Comparator) -> range:
    """Return the columns of the comparator's vectors that are not inputs of its MLP."""
    feature_count = len(comparator.feature_names)
    return range(feature_count - comparator.rule_feature_count, feature_count)
