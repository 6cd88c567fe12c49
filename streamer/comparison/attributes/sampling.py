"""Samples the pairs of accounts from which the parameters are estimated.

The samples depend on the accounts' names, and not on their order of arrival.
"""

from collections.abc import Callable, Mapping

import numpy as np
from xxhash import xxh3_64_intdigest

from streamer.arrays import Array, split_batches
from streamer.arrays.types import AccountIndices, Indices, Mask, NetworkMasks
from streamer.comparison.attributes.agreement import EQUAL
from streamer.comparison.attributes.estimation import PairSamples
from streamer.comparison.attributes.search import search_candidates
from streamer.comparison.attributes.store import FAMILY_NAME_FIELD, NAME_FIELD, AttributeStore
from streamer.comparison.attributes.tokens import WORD
from streamer.comparison.attributes.weights import Observations, WeightTables, compute_pair_weights
from streamer.state.account_registry import AccountRegistry

TOP_K = 6
SAME_NETWORK_TOP_K = 24
"""An account has one match on another network, and may have many duplicates on its own."""
QUERY_BATCH_SIZE = 1000
MAX_QUERY_COUNT = 50_000
TARGET_MATCH_COUNT = 3000
"""Batches of queries are searched until they have about this many likely matches."""
MIN_CANDIDATE_WEIGHT = 2.0
"""A candidate is no match, whatever is learned, if its default weight is below this with and without its attributes."""
MAX_RANDOM_PAIRS = 60_000
RANDOM_PAIRS_PER_ACCOUNT = 10
MAX_BLOCKED_PAIRS_PER_FIELD = 1500
MAX_LABELS = 5000


class PairSampler:
    """Samples among the pairs that `eligible_network_masks` allow. Arrays of pairs have a row of accounts per side."""

    def __init__(self, store: AttributeStore, registry: AccountRegistry, eligible_network_masks: NetworkMasks) -> None:
        self._store = store
        self._registry = registry
        self._masks = eligible_network_masks
        accounts = np.flatnonzero(store.has_attributes)
        accounts = accounts[eligible_network_masks[accounts] != 0]
        hashes = np.array(
            [xxh3_64_intdigest(registry.get_name(index).encode()) for index in accounts.tolist()], np.uint64
        )
        self._accounts = accounts[np.argsort(hashes)]
        is_own_network_eligible = eligible_network_masks[accounts] >> registry.network_indices[accounts] & 1
        self._is_within_network = bool(is_own_network_eligible.any())
        self._items = store.view.items.take(self._accounts)

    def sample_pairs(
        self,
        labels: Mapping[tuple[int, int], bool],
        observe: Callable[[AccountIndices, AccountIndices], Observations],
        defaults: WeightTables,
    ) -> PairSamples:
        """Return the samples. `observe` compares pairs, and `defaults` decide which candidates are worth keeping."""
        candidates, population_size = self._sample_candidates(observe, defaults)
        labelled_pairs, label_values = self._select_labels(labels)
        label_by_pair = {pair: float(is_same) for (i, j), is_same in labels.items() for pair in ((i, j), (j, i))}
        is_labelled = np.isin(candidates[0], labelled_pairs) & np.isin(candidates[1], labelled_pairs)
        candidate_labels = np.full(candidates.shape[1], np.nan)
        for column in np.flatnonzero(is_labelled).tolist():
            candidate_labels[column] = label_by_pair.get(tuple(candidates[:, column].tolist()), np.nan)
        blocked_pairs, blocking_fields, max_coincidence_rates = self._sample_blocked_pairs()
        blocked = observe(*blocked_pairs)
        stored_fields = np.where(blocked.fields.data <= FAMILY_NAME_FIELD, NAME_FIELD, blocked.fields.data)
        return PairSamples(
            candidates=observe(*np.hstack([candidates, labelled_pairs])),
            population_size=population_size,
            labels=np.concatenate([candidate_labels, label_values]),
            is_counted=np.arange(len(candidate_labels) + len(label_values)) < len(candidate_labels),
            random=observe(*self._sample_random_pairs()),
            blocked=blocked,
            is_blocking=(stored_fields == blocking_fields[blocked.pairs]) & (blocked.levels == EQUAL),
            max_coincidence_rates=max_coincidence_rates,
            is_within_network=self._is_within_network,
        )

    def _select_labels(self, labels: Mapping[tuple[int, int], bool]) -> tuple[AccountIndices, Array]:
        """Return up to MAX_LABELS of the labelled pairs that are eligible and have attributes, and their labels."""
        pairs = np.array(list(labels), np.int64).reshape(-1, 2).T
        values = np.array(list(labels.values()), np.float64)
        ranks = np.full(len(self._registry), -1)
        ranks[self._accounts] = np.arange(len(self._accounts))
        min_ranks = ranks[pairs].min(axis=0)
        columns = np.flatnonzero((min_ranks >= 0) & self._are_eligible(pairs))
        columns = columns[np.argsort(min_ranks[columns], kind="stable")][:MAX_LABELS]
        return pairs[:, columns], values[columns]

    def _sample_candidates(
        self, observe: Callable[[AccountIndices, AccountIndices], Observations], defaults: WeightTables
    ) -> tuple[AccountIndices, float]:
        """Return the plausible candidates of some queries, and the number of pairs that those queries are in."""
        networks = self._registry.network_indices
        account_counts = np.bincount(networks[self._accounts])
        top_k = SAME_NETWORK_TOP_K if self._is_within_network else TOP_K
        pair_batches: list[AccountIndices] = [np.zeros((2, 0), np.int64)]
        population_size = 0
        match_count = 0
        for queries in split_batches(self._accounts[:MAX_QUERY_COUNT], QUERY_BATCH_SIZE):
            pairs = np.array(search_candidates(self._store, self._registry, queries, self._masks, top_k))
            weights = compute_pair_weights(observe(*pairs), defaults)
            best_weights = weights.context + np.maximum(weights.attributes, 0)
            pair_batches.append(pairs[:, np.maximum(best_weights, weights.attributes) >= MIN_CANDIDATE_WEIGHT])
            is_eligible = self._masks[queries, None] >> np.arange(len(account_counts)) & 1
            population_size += int(is_eligible.sum(axis=0) @ account_counts)
            match_count += int(np.count_nonzero(best_weights > np.log(len(self._accounts))))
            if match_count >= TARGET_MATCH_COUNT:
                break
        return np.hstack(pair_batches), population_size

    def _sample_random_pairs(self) -> AccountIndices:
        pair_count = min(RANDOM_PAIRS_PER_ACCOUNT * len(self._accounts), MAX_RANDOM_PAIRS)
        pairs = self._accounts[np.random.default_rng(0).integers(max(len(self._accounts), 1), size=(2, pair_count))]
        return pairs[:, self._are_eligible(pairs)]

    def _sample_blocked_pairs(self) -> tuple[AccountIndices, Indices, Array]:
        """Return pairs of consecutive holders of a term, its field, and their `max_coincidence_rates`.

        The terms are values, and words of names.
        """
        items = self._items.data
        is_sampled = (items["flags"] & WORD == 0) | (items["field"] == NAME_FIELD)
        ranks = self._items.get_row_indices()[is_sampled]
        fields = items["field"][is_sampled].astype(np.int64)
        terms = items["term"][is_sampled].astype(np.int64)
        order = np.argsort(terms << 32 | ranks)
        terms = terms[order]
        ranks = ranks[order]
        fields = fields[order]
        positions = np.flatnonzero(terms[1:] == terms[:-1])
        pairs = self._accounts[np.array([ranks[positions], ranks[positions + 1]])]
        is_eligible = self._are_eligible(pairs)
        is_frequent = self._store.view.postings.size[terms[positions]] > 2
        max_rates = self._compute_max_coincidence_rates(2 * fields[positions] + is_frequent, is_eligible)[is_eligible]
        positions = positions[is_eligible]
        pairs = pairs[:, is_eligible]
        # A multiplicative hash of the rank orders the pairs, as a low rank is more often the first of a frequent term.
        order = np.argsort(
            fields[positions] << 32 | (ranks[positions] + ranks[positions + 1]) * 0x9E3779B1 & 0xFFFFFFFF
        )
        sorted_fields = fields[positions[order]]
        is_kept = np.arange(len(order)) - sorted_fields.searchsorted(sorted_fields) < MAX_BLOCKED_PAIRS_PER_FIELD
        return pairs[:, order[is_kept]], sorted_fields[is_kept], max_rates[order[is_kept]]

    def _compute_max_coincidence_rates(self, groups: Indices, is_eligible: Mask) -> Array:
        """Return for each pair that shares a term a bound on the fraction of non-matches in its group's eligible pairs.

        A value that different owners share across networks is shared about as often within them.
        """
        if self._is_within_network or not is_eligible.any():
            return np.ones(len(groups))
        network_shares = np.bincount(self._registry.network_indices[self._accounts]) / len(self._accounts)
        same_network_share = network_shares @ network_shares
        expected_counts = np.bincount(groups, ~is_eligible) * (1 - same_network_share) / same_network_share
        upper_counts = expected_counts + 2 * np.sqrt(expected_counts) + 1
        return np.minimum(upper_counts / np.maximum(np.bincount(groups, is_eligible), 1), 1)[groups]

    def _are_eligible(self, pairs: AccountIndices) -> Mask:
        networks = self._registry.network_indices[pairs]
        return (self._masks[pairs] >> networks[::-1] & 1).all(axis=0) & (pairs[0] != pairs[1])
