"""The comparator for names whose parts correspond by a learned translation table."""

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, Ragged, RaggedBuffer, ensure_capacity, split_batches
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, FeatureMatrix, LogOdds, Mask, NetworkMasks
from streamer.comparison.comparator import WEIGHT_UNIT, ChangedAccounts, Comparator
from streamer.comparison.index.inverted_index import InvertedIndex
from streamer.comparison.names.ngrams import NAMES_PER_ACCOUNT
from streamer.comparison.names.weight_bounds import TYPICAL_EQUAL_NAME_WEIGHT, compute_weight_limits
from streamer.comparison.network_statistics import NetworkStatistics
from streamer.comparison.translation.table import TranslationTable
from streamer.comparison.translation.terms import extract_translation_terms
from streamer.comparison.translation.vectors import (
    SHARED_COSINE,
    TRANSLATED_COSINE,
    TRANSLATED_FLAG,
    VECTOR_FEATURE_NAMES,
    compare_vectors,
)
from streamer.explanation import Item
from streamer.state.account_registry import AccountRegistry
from streamer.state.evidence_level import EvidenceLevel
from streamer.state.shard import ACCOUNT_BATCH_SIZE

FEATURE_SCALE = 6
MIN_TRANSLATED_COSINE = 0.03
"""A pair with a lower cosine lacks this kind of evidence."""
_MAX_DOCUMENT_FREQUENCY = 96
_INDEXED_TERM_COUNT = 48
_MIN_WEIGHT_LIMIT = 1
_WEIGHT_LIMIT_COLUMN = -1
"""This feature is the weight limit in units of WEIGHT_UNIT, or 0 if there is none."""


class TranslationComparator(Comparator):
    """Compares each account's translated name with the other's own. See `Comparator` for the methods' contracts.

    It reads the names from the registry, so that without a table it stores no vectors and does no work.
    """

    name = "translation"
    feature_names = (*VECTOR_FEATURE_NAMES, "common name limit")
    rule_feature_count = 1
    relative_feature_count = 2
    overlap_feature_count = 1

    def __init__(
        self, registry: AccountRegistry, network_statistics: NetworkStatistics, parameters: dict[str, Array]
    ) -> None:
        """`parameters` is the result of `fit_translation_table`, or empty."""
        self._registry = registry
        self._network_statistics = network_statistics
        self._table = TranslationTable(parameters) if parameters else None
        self._vectors = RaggedBuffer(np.uint32)
        self._index = InvertedIndex(registry, _MAX_DOCUMENT_FREQUENCY)
        self._max_log_odds = np.zeros(0, np.float32)  # By account, the log-odds that its more common name can reach.

    def load_parameters(self, parameters: dict[str, Array]) -> AccountIndices:
        """Translate every account's names by a new table, and return the accounts whose vector changed."""
        self._table = TranslationTable(parameters)
        return self._translate_names(self._table, np.arange(len(self._registry)))

    def update_accounts(self, account_indices: AccountIndices, features: dict[str, Ragged]) -> ChangedAccounts:
        """Translate and index the accounts' names, if there is a table."""
        self._max_log_odds = ensure_capacity(self._max_log_odds, len(self._registry))
        max_log_odds = features["name_max_log_odds"].data.reshape(-1, NAMES_PER_ACCOUNT)
        self._max_log_odds[account_indices] = max_log_odds.min(axis=1)
        return ChangedAccounts(self._translate_names(self._table, account_indices) if self._table else EMPTY_INDICES)

    def has_evidence(self, account_indices: AccountIndices) -> Mask:
        """Return whether there is a table, and each account has a name."""
        if not self._table:
            return np.zeros(len(account_indices), bool)
        return self._vectors.size[account_indices] > 0

    def find_candidates(
        self, account_indices: AccountIndices, eligible_network_masks: NetworkMasks, top_k: int
    ) -> CandidateLists:
        """Return the candidates whose own terms best match each account's translations, and the reverse."""
        return self._index.find_candidates(account_indices, eligible_network_masks, top_k, TRANSLATED_FLAG)

    def compare_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        """Return the comparison vector of each pair, in the order of `feature_names`."""
        features = compare_vectors(self._vectors.view, first_indices, second_indices)
        limits = self._compute_weight_limits(first_indices, second_indices, features[:, SHARED_COSINE])
        features[features[:, TRANSLATED_COSINE] < MIN_TRANSLATED_COSINE, 0] = np.nan
        return np.column_stack([FEATURE_SCALE * features, limits / WEIGHT_UNIT]).astype(np.float32)

    def adjust_weights(
        self, match_weights: LogOdds, vectors: FeatureMatrix, baseline_margins: FeatureMatrix
    ) -> LogOdds:
        """Limit the weight of common names."""
        limits = WEIGHT_UNIT * vectors[:, _WEIGHT_LIMIT_COLUMN]
        return np.where(limits > 0, np.minimum(match_weights, limits), match_weights)

    def list_shared_items(self, first_index: int, second_index: int) -> list[Item]:
        """Return one item with the two names and their translated cosine."""
        features = compare_vectors(self._vectors.view, np.array([first_index]), np.array([second_index]))
        cosine = float(features[0, TRANSLATED_COSINE])
        profiles = map(self._registry.get_profile, (first_index, second_index))
        first_name, second_name = (profile.get("name") or profile.get("handle") for profile in profiles)
        text = f"“{first_name}” and “{second_name}”: {cosine:.0%} alike by the parts that correspond in other matches"
        return [Item(text, round(cosine, 2))]

    def _translate_names(self, table: TranslationTable, account_indices: AccountIndices) -> AccountIndices:
        """Store and index the accounts' vectors, and return the accounts whose vector changed."""
        self._vectors.ensure_row_count(len(self._registry))
        changed_batches = [EMPTY_INDICES]
        for batch in split_batches(account_indices, ACCOUNT_BATCH_SIZE):
            profiles = [self._registry.get_profile(index) for index in batch.tolist()]
            vectors = table.build_vectors(extract_translation_terms(profiles))
            is_changed = self._vectors.update_rows(batch, vectors)
            self._index.update_accounts(batch[is_changed], vectors.take(is_changed), _INDEXED_TERM_COUNT)
            changed_batches.append(batch[is_changed])
        return np.concatenate(changed_batches)

    def _compute_weight_limits(
        self, first_indices: AccountIndices, second_indices: AccountIndices, shared_cosines: Array
    ) -> LogOdds:
        """Return what a common name's limit leaves after the weight of the terms that are shared, or 0 for no limit.

        So "Bob Smith" is no better a match for "Robert Smith" than "Robert Smith" is.
        """
        networks = self._registry.network_indices
        log_sizes = self._network_statistics.log_population_sizes[EvidenceLevel.DESCRIBED]
        priors = -log_sizes[networks[first_indices], networks[second_indices]]
        max_log_odds = np.minimum(self._max_log_odds[first_indices], self._max_log_odds[second_indices])
        limits = compute_weight_limits(max_log_odds, priors)
        remainders = np.maximum(limits - TYPICAL_EQUAL_NAME_WEIGHT * shared_cosines, _MIN_WEIGHT_LIMIT)
        return np.where(limits > 0, remainders, 0)
