"""The comparator for common neighbours, which anchor links identify across networks."""

from functools import partial

import numpy as np

from streamer.arrays import Array, Ragged, RaggedBuffer, ensure_capacity, map_parallel
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.index_queue import IndexQueue
from streamer.arrays.scratch import get_zeroed_scratch
from streamer.arrays.types import AccountIndices, CountArray, FeatureMatrix, Mask, NetworkMasks, Scores
from streamer.comparison.comparator import ChangedAccounts, Comparator
from streamer.comparison.graph.adjacency import EDGE_FLAG_BITS, SocialGraph
from streamer.comparison.graph.anchors import (
    ANCHOR_LINK,
    NEIGHBOUR_SUM_COUNT,
    SQUARED_NORM,
    AnchoredGraph,
    propagate_anchor_changes,
    update_neighbour_sums,
)
from streamer.comparison.graph.features import GRAPH_FEATURE_NAMES, compute_graph_features
from streamer.comparison.graph.search import search_common_neighbours
from streamer.comparison.index.top_k import MIN_QUERIES_PER_THREAD, CandidateSelector
from streamer.comparison.network_statistics import NetworkStatistics
from streamer.explanation import Item
from streamer.state.account_registry import AccountRegistry

MAX_VISITED_EDGES = 3000
"""The search for one query expands the most informative anchor targets first, and stops at this many edges."""
_UNSET_DEPTH = 1000
"""The iteration depth of an account with no residual. It exceeds every real depth."""
_MIN_IDF_ACCOUNT_COUNT = 300
_IDF_UNIT = 6
_OVERLAP_PSEUDO_COUNT = 4
"""The estimate of the edge overlap assumes this many more edges that are shared, and as many that are not."""
_MIN_EXPLAINED_ANCHOR_WEIGHT = 0.05
_MAX_EXPLAINED_NEIGHBOURS = 50
_CHUNK_SIZE = 4096
"""The features of this many pairs stay in the CPU cache."""


class GraphComparator(Comparator):
    """Compares accounts by their neighbourhoods. See `Comparator` for the contracts of the common methods.

    Attributes:
        graph: The social graph.
        residuals: By account, the IDF-weighted change of its neighbours' anchor links since `reset_residuals`.
        iteration_depths: By account, the smallest iteration depth among those changes.
    """

    name = "friends"
    feature_names = GRAPH_FEATURE_NAMES
    relative_feature_count = 5
    overlap_feature_count = 5

    def __init__(self, registry: AccountRegistry, statistics: NetworkStatistics) -> None:
        self._registry = registry
        self._statistics = statistics
        self.graph = SocialGraph()
        self.residuals = np.zeros(0, np.float32)
        self.iteration_depths = np.zeros(0, np.int64)
        self._touched_accounts = IndexQueue()  # Their residual has grown since `pop_touched_accounts`.
        self._inverse_norms = np.zeros(0, np.float32)
        self._scratch_weights = np.zeros(0, np.float32)
        # `AnchoredGraph` describes these.
        self._anchors = RaggedBuffer(ANCHOR_LINK)
        self._idf = np.zeros(0, np.float32)
        self._anchor_weight_sums = np.zeros((0, 0), np.float32)
        self._neighbour_sums = np.zeros((0, 0, NEIGHBOUR_SUM_COUNT), np.float32)

    def update_accounts(self, account_indices: AccountIndices, features: dict[str, Ragged]) -> ChangedAccounts:
        """Replace the accounts' outgoing edges. Their targets are added to the registry if they are new."""
        starts, sizes, target_keys = features["ties"]
        successors = Ragged(starts, sizes, self._registry.register_keys(target_keys))
        self._ensure_capacity()
        changed = self.graph.update_edges(account_indices, successors, len(self._registry))
        self._update_idf(changed.account_indices)
        self._update_idf(account_indices)
        return changed

    def has_evidence(self, account_indices: AccountIndices) -> Mask:
        """Return whether each account has a neighbour."""
        return self.graph.degrees[account_indices] > 0

    def set_anchors(self, account_indices: AccountIndices, anchors: Ragged, iteration_depths: CountArray) -> None:
        """Replace the accounts' anchor links, and add the change to their neighbours' residuals.

        `anchors` holds rows of ANCHOR_LINK. `iteration_depths` gives the iteration depth of each account's change.
        """
        propagate_anchor_changes(
            self._anchored_graph,
            account_indices,
            anchors,
            iteration_depths,
            self._scratch_weights,
            self.residuals,
            self.iteration_depths,
            self._touched_accounts.arrays,
        )
        self._anchors.set_rows(account_indices, anchors)

    def refresh_statistics(self, account_indices: AccountIndices, force_refresh: Mask) -> None:
        """Recompute the accounts' node features and neighbour sums.

        Call it for all accounts of an iteration before any of them is searched or compared. See
        `SocialGraph.refresh_node_features` for `force_refresh`.
        """
        self.graph.refresh_node_features(account_indices, force_refresh)
        update_neighbour_sums(self._anchored_graph, account_indices, self._inverse_norms)

    def pop_touched_accounts(self) -> AccountIndices:
        """Return the accounts whose residual has grown since the last call, in ascending order."""
        return self._touched_accounts.pop_indices()

    def reset_residuals(self, account_indices: AccountIndices) -> None:
        """Clear the accounts' residuals and iteration depths."""
        self.residuals[account_indices] = 0
        self.iteration_depths[account_indices] = _UNSET_DEPTH

    def compute_squared_norms(self, account_indices: AccountIndices) -> Scores:
        """Return the IDF-weighted sum of the anchor links of each account's neighbours, on the scale of `residuals`.

        The value is as of the account's last `refresh_statistics`.
        """
        squared_norms = self._neighbour_sums.take(account_indices, axis=0)[:, :, SQUARED_NORM]
        return squared_norms @ np.ones(squared_norms.shape[1], np.float32)

    def find_candidates(
        self, account_indices: AccountIndices, eligible_network_masks: NetworkMasks, top_k: int
    ) -> CandidateLists:
        """Return the candidates with the highest cosine of IDF-weighted common neighbours."""

        def search_chunk(queries: AccountIndices) -> CandidateLists:
            selector = CandidateSelector.from_registry(
                self._registry, eligible_network_masks, self._inverse_norms, len(queries), top_k
            )
            target_weights = get_zeroed_scratch("target_weights", len(self._inverse_norms), np.float32)
            row_count = search_common_neighbours(
                self._anchored_graph, queries, target_weights, MAX_VISITED_EDGES, selector
            )
            return selector.get_candidate_lists(row_count)

        return map_parallel(search_chunk, account_indices, min_chunk_size=MIN_QUERIES_PER_THREAD)

    def compare_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        """Return the comparison vector of each pair, in the order of `feature_names`."""
        compare_chunk = partial(
            compute_graph_features, self._anchored_graph, self.graph.node_features, self._statistics
        )
        return map_parallel(compare_chunk, first_indices, second_indices, max_chunk_size=_CHUNK_SIZE)

    def estimate_edge_overlap(self, first_indices: AccountIndices, second_indices: AccountIndices) -> float:
        """Return the smoothed fraction of the edges among `first_indices` that their matches also have.

        The arguments are matched pairs, with all first accounts on one network and all second accounts on another.
        """
        first_edges = self._list_induced_edges(first_indices)
        second_edges = self._list_induced_edges(second_indices)
        shared_count = np.isin(first_edges, second_edges).sum()
        return float(shared_count + _OVERLAP_PSEUDO_COUNT) / (len(first_edges) + 2 * _OVERLAP_PSEUDO_COUNT)

    def list_shared_items(self, first_index: int, second_index: int) -> list[Item]:
        """Return the discoverable common neighbours of two accounts, in descending order of anchor weight."""
        registry = self._registry
        second_neighbours = set(self.graph.get_neighbours(second_index).tolist())
        anchor_links = []
        for neighbour in self.graph.get_neighbours(first_index).tolist():
            for target, weight in self._anchors.view.get_row(neighbour).tolist():
                is_common = target in second_neighbours and weight >= _MIN_EXPLAINED_ANCHOR_WEIGHT
                if is_common and registry.is_discoverable[neighbour] and registry.is_discoverable[target]:
                    anchor_links.append((weight, neighbour, target))
        anchor_links.sort(reverse=True)

        items = []
        for weight, neighbour, target in anchor_links[:_MAX_EXPLAINED_NEIGHBOURS]:
            text = f"{registry.get_name(neighbour)} = {registry.get_name(target)}"
            items.append(Item(text, round(weight, 2), [registry.get_card(neighbour), registry.get_card(target)]))
        return items

    @property
    def _anchored_graph(self) -> AnchoredGraph:
        return AnchoredGraph(
            adjacency=self.graph.adjacency.view,
            anchors=self._anchors.view,
            degrees=self.graph.degrees,
            idf=self._idf,
            anchor_weight_sums=self._anchor_weight_sums,
            neighbour_sums=self._neighbour_sums,
            network_indices=self._registry.network_indices,
            edge_overlap=self._statistics.edge_overlap,
        )

    def _ensure_capacity(self) -> None:
        """Grow the arrays to the registry's numbers of accounts and networks."""
        account_count = len(self._registry)
        self._anchors.ensure_row_count(account_count)
        self.residuals = ensure_capacity(self.residuals, account_count)
        self.iteration_depths = ensure_capacity(self.iteration_depths, account_count, _UNSET_DEPTH)
        self._touched_accounts.reserve_indices(account_count)
        self._inverse_norms = ensure_capacity(self._inverse_norms, account_count)
        self._scratch_weights = ensure_capacity(self._scratch_weights, account_count)
        self._idf = ensure_capacity(self._idf, account_count)
        self._anchor_weight_sums = ensure_capacity(self._anchor_weight_sums, account_count)
        self._neighbour_sums = ensure_capacity(self._neighbour_sums, account_count)

        new_network_count = len(self._registry.networks) - self._anchor_weight_sums.shape[1]
        if new_network_count:
            self._anchor_weight_sums = np.pad(self._anchor_weight_sums, ((0, 0), (0, new_network_count)))
            self._neighbour_sums = np.pad(self._neighbour_sums, ((0, 0), (0, new_network_count), (0, 0)))

    def _update_idf(self, account_indices: AccountIndices) -> None:
        network_sizes = self._statistics.account_counts[self._registry.network_indices[account_indices]]
        inverse_frequencies = np.maximum(network_sizes, _MIN_IDF_ACCOUNT_COUNT) / (
            self.graph.degrees[account_indices] + 1
        )
        self._idf[account_indices] = np.log1p(inverse_frequencies) / _IDF_UNIT

    def _list_induced_edges(self, account_indices: AccountIndices) -> Array:
        """Return the edges among these accounts, each as `source_row * len(account_indices) + target_row`."""
        row_by_account = np.full(len(self._registry), -1)
        row_by_account[account_indices] = np.arange(len(account_indices))
        adjacency = self.graph.adjacency.view.take(account_indices)
        target_rows = row_by_account[adjacency.data >> EDGE_FLAG_BITS]
        edge_keys = adjacency.get_row_indices() * len(account_indices) + target_rows
        return edge_keys[target_rows >= 0]
