"""The comparator for two accounts on one network that follow the same accounts."""

import numpy as np

from streamer.arrays import Ragged, union_sorted
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.pair_codes import decode_pairs, encode_pairs
from streamer.arrays.types import AccountIndices, FeatureMatrix, LogOdds, Mask, NetworkMasks
from streamer.comparison.comparator import ChangedAccounts, Comparator
from streamer.comparison.graph.comparator import GraphComparator
from streamer.comparison.index.inverted_index import InvertedIndex
from streamer.comparison.index.sparse_vectors import WEIGHT_BY_CODE, WEIGHT_CODE_BITS, SparseVectorStore
from streamer.explanation import Item
from streamer.state.account_registry import AccountRegistry

MAX_WEIGHT = 5.0
"""Close friends follow the same accounts too, so this evidence is no duplicate by itself."""
_WEIGHT_PER_SHARED_TARGET = 0.5
_WEIGHT_PER_MARGIN = 6
_DISJOINT_WEIGHT = -1.0
"""The weight of two accounts that share no target, although each has _MIN_DISJOINT_TARGETS."""
_MIN_DISJOINT_TARGETS = 10
_TERM_BITS = 23
"""The bits of a target's key that a term keeps. The higher bits of a vector's element, which select a field, are 0."""
_INDEXED_TARGET_COUNT = 32
_MAX_DOCUMENT_FREQUENCY = 64
_COSINE, _SHARED_COUNT, _SMALLER_COUNT = range(3)


class FollowComparator(Comparator):
    """Compares the sets of accounts that two accounts follow or interact with.

    It replaces `GraphComparator`, whose common neighbours are anchor links between networks. See `Comparator` for the
    methods' contracts.
    """

    name = GraphComparator.name
    feature_names = ("cosine", "shared follows", "fewer follows")
    relative_feature_count = 1
    overlap_feature_count = 2
    has_mlp = False

    def __init__(self, registry: AccountRegistry) -> None:
        self._registry = registry
        self._vectors = SparseVectorStore(1)
        self._index = InvertedIndex(registry, _MAX_DOCUMENT_FREQUENCY)

    def update_accounts(self, account_indices: AccountIndices, features: dict[str, Ragged]) -> ChangedAccounts:
        """Store and index each account's targets, as a vector with equal weights."""
        target_keys = features["ties"].take(np.arange(len(account_indices)))
        target_elements = (target_keys.data & ((1 << _TERM_BITS) - 1)) << WEIGHT_CODE_BITS
        rows, elements = decode_pairs(union_sorted(encode_pairs(target_keys.get_row_indices(), target_elements)))
        vectors = Ragged.from_sizes(np.bincount(rows, minlength=len(account_indices)), elements.astype(np.uint32))
        is_changed = self._vectors.update_accounts(account_indices, vectors, len(self._registry))
        self._index.update_accounts(account_indices[is_changed], vectors.take(is_changed), _INDEXED_TARGET_COUNT)
        return ChangedAccounts(account_indices[is_changed])

    def has_evidence(self, account_indices: AccountIndices) -> Mask:
        """Return whether each account has a target."""
        return self._vectors.has_terms(account_indices)

    def find_candidates(
        self, account_indices: AccountIndices, eligible_network_masks: NetworkMasks, top_k: int
    ) -> CandidateLists:
        """Return the candidates with the most similar sets of targets."""
        return self._index.find_candidates(account_indices, eligible_network_masks, top_k)

    def compare_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        """Return the comparison vector of each pair, in the order of `feature_names`."""
        first_counts = (self._vectors.norms[first_indices, 0] / WEIGHT_BY_CODE[0]) ** 2
        second_counts = (self._vectors.norms[second_indices, 0] / WEIGHT_BY_CODE[0]) ** 2
        cosines = self._vectors.compute_cosines(first_indices, second_indices)[:, 0]
        shared_counts = np.rint(cosines * np.sqrt(first_counts * second_counts))
        return np.column_stack([cosines, shared_counts, np.rint(np.minimum(first_counts, second_counts))])

    def compute_weights(self, vectors: FeatureMatrix, log_population_sizes: LogOdds) -> LogOdds:
        """Return a weight that rises with the number of shared targets."""
        is_disjoint = (vectors[:, _SHARED_COUNT] == 0) & (vectors[:, _SMALLER_COUNT] >= _MIN_DISJOINT_TARGETS)
        weights = np.minimum(_WEIGHT_PER_SHARED_TARGET * vectors[:, _SHARED_COUNT], MAX_WEIGHT)
        return np.where(is_disjoint, _DISJOINT_WEIGHT, weights)

    def adjust_weights(
        self, match_weights: LogOdds, vectors: FeatureMatrix, baseline_margins: FeatureMatrix
    ) -> LogOdds:
        """Limit the weights by the margin over the cosine that accounts with different owners reach."""
        return np.minimum(match_weights, _WEIGHT_PER_MARGIN * np.maximum(baseline_margins[:, _COSINE], 0))

    def list_shared_items(self, first_index: int, second_index: int) -> list[Item]:
        """Return the number of shared targets."""
        shared_count = int(self.compare_pairs(np.array([first_index]), np.array([second_index]))[0, _SHARED_COUNT])
        return [Item(f"accounts that both follow or interact with: {shared_count}", 1)] if shared_count else []
