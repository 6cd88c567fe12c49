"""The comparator for transitive evidence: if A matches B and B matches C, then A matches C."""

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, Ragged, RaggedBuffer, ensure_capacity, kernel, union_sorted
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, FeatureMatrix, LogOdds, Mask, NetworkMasks, Probabilities
from streamer.comparison.comparator import ChangedAccounts, Comparator
from streamer.comparison.graph.anchors import ANCHOR_LINK
from streamer.comparison.index.top_k import CandidateSelector, select_candidates
from streamer.explanation import Item
from streamer.state.account_registry import AccountRegistry

MIN_PATH_PROBABILITY = 0.1
"""A less probable path, or link, is no evidence."""
_MAX_PATH_PROBABILITY = 1 - 1e-6
LOG_ODDS_UNIT = 2
"""The feature is in units of this many log-odds."""


class TransitiveComparator(Comparator):
    """Finds the most probable path of two direct links between a pair's accounts. See `Comparator` for the contracts.

    A *direct link* is a must-link constraint, or a pair with the probability that it has without transitive evidence.
    So a path never rests on another path. Its log-odds are a floor on the pair's score and are not added to it, because
    the three pairs of a triangle often have the same evidence, such as one name.
    """

    name = "transitive"
    feature_names = ("path log-odds",)
    relative_feature_count = 0
    overlap_feature_count = 0
    has_mlp = False

    def __init__(self, registry: AccountRegistry) -> None:
        self._registry = registry
        self._links = RaggedBuffer(ANCHOR_LINK)
        self._score_factors = np.ones(0, np.float32)  # By account. All are 1.

    def update_accounts(self, account_indices: AccountIndices, features: dict[str, Ragged]) -> ChangedAccounts:
        """Add a row for each new account. This evidence comes only from `set_links`."""
        self._links.ensure_row_count(len(self._registry))
        self._score_factors = ensure_capacity(self._score_factors, len(self._registry), 1)
        return ChangedAccounts(EMPTY_INDICES)

    def set_links(self, account_indices: AccountIndices, links: Ragged) -> AccountIndices:
        """Replace these accounts' direct links with rows of ANCHOR_LINK, each in ascending order of target.

        Returns the accounts at which a path may have changed.
        """
        is_changed = self._links.update_rows(account_indices, links)
        return union_sorted(account_indices[is_changed], links.take(is_changed).data["to"])

    def has_evidence(self, account_indices: AccountIndices) -> Mask:
        """Return whether each account has a direct link."""
        return self._links.size[account_indices] > 0

    def find_candidates(
        self, account_indices: AccountIndices, eligible_network_masks: NetworkMasks, top_k: int
    ) -> CandidateLists:
        """Return the accounts at the end of the most probable paths."""
        selector = CandidateSelector.from_registry(
            self._registry, eligible_network_masks, self._score_factors, len(account_indices), top_k
        )
        return selector.get_candidate_lists(_search_paths(self._links.view, account_indices, selector))

    def compare_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        """Return the log-odds of each pair's most probable path, or NaN if it has none."""
        probabilities, _ = self._find_best_paths(first_indices, second_indices)
        rows = np.flatnonzero(probabilities >= MIN_PATH_PROBABILITY)
        odds = probabilities[rows] / (1 - np.minimum(probabilities[rows], _MAX_PATH_PROBABILITY))
        vectors = np.full((len(probabilities), 1), np.nan, np.float32)
        vectors[rows, 0] = np.log(odds) / LOG_ODDS_UNIT
        return vectors

    def compute_weights(self, vectors: FeatureMatrix, log_population_sizes: LogOdds) -> LogOdds:
        """Return NaN. The weight depends on the pair's score, so `WeightCalculator.apply_path_floors` sets it."""
        return np.full(len(vectors), np.nan, np.float32)

    def list_shared_items(self, first_index: int, second_index: int) -> list[Item]:
        """Return the account in the middle of the most probable path, unless it has since become undiscoverable."""
        [probability], [middle_index] = self._find_best_paths(np.array([first_index]), np.array([second_index]))
        if middle_index < 0 or not self._registry.is_discoverable[middle_index]:
            return []
        return [Item(f"both match {self._registry.get_name(middle_index)}", round(float(probability), 2))]

    def _find_best_paths(
        self, first_indices: AccountIndices, second_indices: AccountIndices
    ) -> tuple[Probabilities, AccountIndices]:
        return _find_best_paths(self._links.view, *map(np.ascontiguousarray, (first_indices, second_indices)))


@kernel
def _search_paths(links: Ragged, queries: AccountIndices, selector: CandidateSelector) -> int:
    """Write each query's top-k candidates by path probability to `selector`, and return the number of result rows."""
    starts, sizes, elements = links
    scores = selector.scores
    row_count = 0
    for query in queries:
        scored_count = 0
        for i in range(starts[query], starts[query] + sizes[query]):
            middle = elements[i]["to"]
            for j in range(starts[middle], starts[middle] + sizes[middle]):
                candidate = elements[j]["to"]
                probability = elements[i]["weight"] * elements[j]["weight"]
                if probability >= MIN_PATH_PROBABILITY:
                    selector.scored_accounts[scored_count] = candidate
                    scored_count += scores[candidate] == 0
                    scores[candidate] = max(scores[candidate], probability)
        row_count = select_candidates(selector, query, selector.scored_accounts[:scored_count], row_count)
    return row_count


@kernel
def _find_best_paths(
    links: Ragged, first_indices: AccountIndices, second_indices: AccountIndices
) -> tuple[Array, Array]:
    """Return the probability of each pair's most probable path and the account in its middle, or else 0 and -1."""
    starts, sizes, elements = links
    probabilities = np.zeros(len(first_indices), np.float64)
    middle_indices = np.empty(len(first_indices), np.int64)
    for pair in range(len(first_indices)):
        middle_indices[pair] = -1
        first = first_indices[pair]
        j = starts[second_indices[pair]]
        second_end = j + sizes[second_indices[pair]]
        for i in range(starts[first], starts[first] + sizes[first]):
            while j < second_end and elements[j]["to"] < elements[i]["to"]:
                j += 1
            if j < second_end and elements[j]["to"] == elements[i]["to"]:
                probability = elements[i]["weight"] * elements[j]["weight"]
                if probability > probabilities[pair]:
                    probabilities[pair] = probability
                    middle_indices[pair] = elements[i]["to"]
    return probabilities, middle_indices
