"""The linking method of `--method friends`.

Four-hop sets cannot be updated incrementally, so any change recomputes everything. The method is for files only.
"""

from collections import defaultdict
from itertools import permutations

import numpy as np

from streamer.arrays import EMPTY_INDICES, Ragged, RaggedBuffer
from streamer.arrays.types import AccountIndices, Indices, Scores
from streamer.assignment.matcher import Invalidation
from streamer.comparison.declared_links.exact_names import ExactNameIndex
from streamer.errors import StreamerError
from streamer.explanation import Evidence
from streamer.papers.calibration import CalibratedAssignment
from streamer.papers.friends.alignment import NetworkAlignment, count_shared_nodes
from streamer.papers.friends.features import MAX_BITMAP_BYTES, compute_max_anchor_count
from streamer.papers.friends.graph import FriendshipGraph, build_undirected_adjacency
from streamer.papers.friends.name_anchors import find_name_anchors
from streamer.partition.lockstep import LockstepTask
from streamer.scoring.feature_extraction import read_profiles
from streamer.scoring.method import LinkingMethod
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.state.shard import Shard

NetworkPair = tuple[int, int]
"""Two network indices of the registry, in order of network name."""


class FriendsMethod(LinkingMethod):
    """Links accounts by the friends paper's method, on each pair of networks that has labels or name anchors.

    Attributes:
        graphs: The friendship graph of each network.
        accounts_by_network: For each network, the account index of each node.
        node_indices: For each account, its node in its network's graph. Nodes are in order of account key, so that
            results do not depend on arrival order.
    """

    evidence_kinds = ("friends",)

    def __init__(self, model: Model, settings: Settings, task: LockstepTask | None = None) -> None:
        super().__init__(model, settings, task)
        self.graphs: list[FriendshipGraph] = []
        self.accounts_by_network: list[AccountIndices] = []
        self.node_indices = np.zeros(0, np.int64)
        self._followed_keys = RaggedBuffer(np.int64)
        self._name_hashes = RaggedBuffer(np.int64)
        self._name_anchors: dict[NetworkPair, Indices] = {}
        self._is_stale = False
        self._alignment_cache: dict[NetworkPair, NetworkAlignment] = {}

    @staticmethod
    def extract_features(shard: Shard, account_indices: AccountIndices, model: Model) -> dict[str, Ragged]:
        """Return the keys that each account follows, and the hashes of its names."""
        return {
            "follows": shard.get_followed_keys(account_indices),
            "name_hashes": ExactNameIndex.hash_names(read_profiles(shard, account_indices)),
        }

    def update_features(
        self, account_indices: AccountIndices, features: dict[str, Ragged], is_high_priority: bool
    ) -> None:
        """Store the accounts' follows and names, and schedule a full recomputation if any changed."""
        for name, buffer in (("follows", self._followed_keys), ("name_hashes", self._name_hashes)):
            buffer.ensure_row_count(len(self.registry))
            self._is_stale |= bool(buffer.update_rows(account_indices, features[name]).any())

    def handle_invalidation(self, invalidation: Invalidation, is_high_priority: bool) -> None:
        """Schedule a full recomputation."""
        self._is_stale = True

    @property
    def pending_count(self) -> int:
        """The number of accounts if a recomputation is scheduled, and otherwise 0."""
        return len(self.registry) if self._is_stale else 0

    def run_step(self, batch_size: int) -> None:
        """Run the scheduled recomputation to its end, whatever `batch_size` is."""
        if not self._is_stale:
            return
        self._is_stale = False
        self._alignment_cache.clear()
        self.build_graphs()
        self._name_anchors = self._find_name_anchors()

        candidate_graph = self.matcher.graph
        vertices = candidate_graph.get_all_vertices()
        candidate_graph.remove_pairs(candidate_graph.get_pairs_at(vertices))
        self.matcher.update_matching(vertices)
        assignment = CalibratedAssignment(self.matcher)
        for networks in self._list_network_pairs():
            self._link_networks(networks, assignment)

    def get_labels_by_network_pair(self) -> dict[NetworkPair, Indices]:
        """Return the must-link pairs of each two networks that have any, as two rows of nodes."""
        must_links = self.matcher.constraints.must_links
        return self.group_by_network_pair([(account, partner) for (account, _), (partner, _) in must_links.items()])

    def score_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> Scores:
        """Return the classifier's score of any pairs, or -inf between networks that have no anchor link."""
        scores = np.full(len(first_indices), -np.inf)
        network_indices = self.registry.network_indices
        for networks in self._list_network_pairs():
            source_network, target_network = networks
            for sources, targets in ((first_indices, second_indices), (second_indices, first_indices)):
                mask = (network_indices[sources] == source_network) & (network_indices[targets] == target_network)
                if mask.any():
                    scores[mask] = self._get_alignment(networks).classify_pairs(
                        self.node_indices[sources[mask]], self.node_indices[targets[mask]]
                    )
        return scores

    def explain_match_weights(self, first_index: int, second_index: int) -> tuple[float, list[Evidence]]:
        """Return the prior log-odds of a pair, and the match weight of its classifier's score."""
        network_pairs = self.group_by_network_pair([(first_index, second_index), (second_index, first_index)])
        aligned_network_pairs = network_pairs.keys() & self._list_network_pairs()
        if not aligned_network_pairs:
            return 0, [Evidence("friends", None, {}, [])]
        alignment = self._get_alignment(aligned_network_pairs.pop())
        score = float(self.score_pairs(np.array([first_index]), np.array([second_index]))[0])
        features = {"classifier score": round(score, 2)}
        return alignment.intercept, [Evidence("friends", round(alignment.slope * score, 2), features, [])]

    def get_neighbours(self, account_index: int) -> AccountIndices:
        """Return the accounts that an account follows or is followed by."""
        network = self.registry.network_indices[account_index]
        nodes = self.graphs[network].friends.get_row(self.node_indices[account_index])
        return self.accounts_by_network[network][nodes]

    def build_graphs(self) -> None:
        """Rebuild each network's graph from the follows between its active accounts."""
        registry = self.registry
        account_count = len(registry)
        self._followed_keys.ensure_row_count(account_count)
        followed_keys = self._followed_keys.view.take(np.arange(account_count))
        sources = followed_keys.get_row_indices()
        targets = registry.key_index.get(followed_keys.data)
        is_active_edge = (targets >= 0) & registry.is_active[sources] & registry.is_active[targets]
        accounts_by_key = np.argsort(registry.key_index.keys)

        self.graphs = []
        self.accounts_by_network = []
        self.node_indices = np.zeros(account_count, np.int64)
        for network in range(len(registry.networks)):
            accounts = accounts_by_key[registry.network_indices[accounts_by_key] == network]
            self.node_indices[accounts] = np.arange(len(accounts))
            self.accounts_by_network.append(accounts)
            is_network_edge = is_active_edge & (registry.network_indices[sources] == network)
            source_nodes = self.node_indices[sources[is_network_edge]]
            target_nodes = self.node_indices[targets[is_network_edge]]
            self.graphs.append(FriendshipGraph(build_undirected_adjacency(len(accounts), source_nodes, target_nodes)))

    def _find_name_anchors(self) -> dict[NetworkPair, Indices]:
        """Return the name anchors of each two networks that have any, as two rows of nodes."""
        self._name_hashes.ensure_row_count(len(self.registry))
        network_names = self.registry.networks
        anchors_by_network_pair = {}
        for first_network, second_network in permutations(range(len(network_names)), 2):
            if network_names[first_network] < network_names[second_network]:
                accounts = (self.accounts_by_network[first_network], self.accounts_by_network[second_network])
                anchors = find_name_anchors(self.registry, self._name_hashes.view, *accounts)
                has_friends = self.graphs[first_network].friends.size[anchors[0]] > 0
                has_friends &= self.graphs[second_network].friends.size[anchors[1]] > 0
                if has_friends.any():
                    anchors_by_network_pair[first_network, second_network] = anchors[:, has_friends]
        return anchors_by_network_pair

    def _list_network_pairs(self) -> list[NetworkPair]:
        """Return the pairs of networks that have labels or name anchors."""
        return list(self.get_labels_by_network_pair() | self._name_anchors)

    def _link_networks(self, networks: NetworkPair, assignment: CalibratedAssignment) -> None:
        """Align two networks, and pass the candidate pairs and their scores to the matcher."""
        alignment = self._get_alignment(networks)
        first_network, second_network = networks
        first_nodes, second_nodes = alignment.pairs
        first_indices = self.accounts_by_network[first_network][first_nodes]
        second_indices = self.accounts_by_network[second_network][second_nodes]
        is_discoverable = self.registry.is_discoverable[first_indices] & self.registry.is_discoverable[second_indices]
        assignment.replace_candidates(
            EMPTY_INDICES,
            query_indices=np.append(first_indices, second_indices),
            candidate_indices=np.append(second_indices, first_indices),
            scores=np.tile(np.where(is_discoverable, alignment.log_odds, -np.inf), 2),
        )

        candidate_graph = self.matcher.graph
        pairs = candidate_graph.find_pairs(first_indices, second_indices)
        is_candidate = pairs >= 0
        pairs = pairs[is_candidate]
        scores = alignment.log_odds[is_candidate]
        candidate_graph.match_weights[pairs, 0] = scores - alignment.intercept
        assignment.set_scores(pairs, scores, EMPTY_INDICES, alignment.calibration, is_high_priority=False)

    def group_by_network_pair(self, account_pairs: list[tuple[int, int]]) -> dict[NetworkPair, Indices]:
        """Return the pairs of each two networks as two rows of nodes.

        A pair is skipped unless its accounts are in order of network name.
        """
        network_names = self.registry.networks
        node_pairs = defaultdict(list)
        for account_pair in account_pairs:
            accounts = list(account_pair)
            first_network, second_network = self.registry.network_indices[accounts].tolist()
            if network_names[first_network] < network_names[second_network]:
                node_pairs[first_network, second_network].append(self.node_indices[accounts].tolist())
        return {networks: np.array(sorted(pairs)).T.copy() for networks, pairs in node_pairs.items()}

    def _get_alignment(self, networks: NetworkPair) -> NetworkAlignment:
        """Return the alignment of two networks. Only the latest is cached, because each can take MAX_BITMAP_BYTES."""
        if networks not in self._alignment_cache:
            self._alignment_cache.clear()
            self._alignment_cache[networks] = self._align_networks(networks)
        return self._alignment_cache[networks]

    def _align_networks(self, networks: NetworkPair) -> NetworkAlignment:
        first_network, second_network = networks
        graphs = (self.graphs[first_network], self.graphs[second_network])
        no_pairs = np.zeros((2, 0), np.int64)
        labels = self.get_labels_by_network_pair().get(networks, no_pairs)
        label_count = labels.shape[1]
        max_anchor_count = compute_max_anchor_count(graphs)
        if label_count > max_anchor_count:
            raise StreamerError(
                f"{label_count:,} labels are too many for the friends method: with this many accounts, its bitmaps "
                f"reach the limit of {MAX_BITMAP_BYTES // 10**6} MB at {max_anchor_count:,} labels. Use --method fused"
            )
        cannot_links = self.matcher.constraints.cannot_links
        rejected_by_network_pair = self.group_by_network_pair([*cannot_links, *(pair[::-1] for pair in cannot_links)])
        rejected_pairs = rejected_by_network_pair.get(networks, no_pairs)
        name_anchors = self._name_anchors.get(networks, no_pairs)
        rejected_set = set(zip(*rejected_pairs.tolist(), strict=True))
        is_usable = count_shared_nodes(name_anchors, labels) == 0
        is_usable &= np.array([pair not in rejected_set for pair in zip(*name_anchors.tolist(), strict=True)], bool)
        name_anchors = name_anchors[:, is_usable][:, : max_anchor_count - label_count]
        return NetworkAlignment(graphs, labels, name_anchors, rejected_pairs)
