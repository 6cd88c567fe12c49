"""Must-link and cannot-link constraints, from labels and from links that both accounts declare."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import permutations

import numpy as np

from streamer.arrays.types import AccountIndices, Mask
from streamer.assignment.greedy_matching import ConstraintEdge, GreedyMatching, VertexKey
from streamer.assignment.match_policy import MatchPolicy
from streamer.state.account_registry import AccountRegistry
from streamer.state.attributes import StoredLabel

DECLARED_PROBABILITY = 0.999

AccountIndexPair = tuple[int, int]
"""Two account indices, the smaller first."""

# The first item of a ConstraintEdge's rank.
_DECLARED_LINK_PRIORITY = 0
_LABEL_PRIORITY = 1


class Constraints:
    """Resolves labels and mutual declared links into constraints that do not conflict.

    Of two confirmed labels at one vertex the later applies, and a label overrides a declared link. Of two declared
    links at one vertex neither applies. No must-link joins two networks that `policy` disables.
    """

    def __init__(self, registry: AccountRegistry, policy: MatchPolicy | None = None) -> None:
        self.must_links: dict[VertexKey, tuple[int, float]] = {}  # The linked account's index, and the probability.
        self.cannot_links: dict[AccountIndexPair, tuple[str, str]] = {}  # The accounts' names.
        self.cannot_link_names: set[tuple[str, str]] = set()
        self.held_out_labels: set[AccountIndexPair] = set()  # Training treats them as not given.
        self.excluded_labels: set[AccountIndexPair] = set()  # The held-out labels that training treats as rejected.
        self.labels: dict[int, dict[int, StoredLabel]] = defaultdict(dict)  # By both accounts, in either order.
        self.sampled_labels: dict[AccountIndexPair, StoredLabel] = {}  # Those of `labels` that are of random matches.
        self.suppressed_pairs: set[AccountIndexPair] = set()  # In `cannot_links`, as a duplicate's pair replaces them.
        self._registry = registry
        self._policy = policy
        self._declared_links: dict[int, set[int]] = defaultdict(set)
        self._had_id: dict[int, bool] = {}  # By labelled account, whether it had an id when its labels were last read.
        self._label_edges: dict[AccountIndexPair, ConstraintEdge] = {}
        self._linked_vertices: dict[VertexKey, set[VertexKey]] = defaultdict(set)  # Declared and not rejected.
        self._matching = GreedyMatching()

    def get_label(self, first_index: int, second_index: int) -> bool | None:
        """Return whether a label says that the accounts have the same owner, or None if there is no label."""
        if sort_pair(first_index, second_index) in self.excluded_labels:
            return False
        if second_index not in self.labels.get(first_index, ()):
            return None
        return self.labels[first_index][second_index].is_same

    def list_confirmed_pairs(self, account_indices: AccountIndices) -> AccountIndices:
        """Return two rows: these accounts, once for each label that confirms a pair of theirs, and the other ones."""
        pairs = [
            (index, other_index)
            for index in self.labels.keys() & account_indices.tolist()
            for other_index in self.labels[index]
            if self.get_label(index, other_index)
        ]
        return np.array(pairs, np.int64).reshape(-1, 2).T

    def are_suppressed(self, first_indices: AccountIndices, second_indices: AccountIndices) -> Mask:
        """Return whether each two accounts are in `suppressed_pairs`, and have no label."""
        pairs = map(sort_pair, first_indices.tolist(), second_indices.tolist(), strict=True)
        return np.array([pair in self.suppressed_pairs and self.get_label(*pair) is None for pair in pairs], bool)

    def are_mutual_links(self, first_indices: AccountIndices, second_indices: AccountIndices) -> Mask:
        """Return whether each two accounts declare links to each other, whether or not that is a must-link."""
        pairs = zip(first_indices.tolist(), second_indices.tolist(), strict=True)
        return np.array([second in self._declared_links.get(first, ()) for first, second in pairs], bool)

    def read_labels(self, account_indices: AccountIndices) -> set[AccountIndexPair]:
        """Read these accounts' current labels from the registry. Returns the pairs to pass to `resolve_pairs`."""
        registry = self._registry
        changed_pairs = set()
        for index in account_indices.tolist():
            labels_by_key = registry.get_labels(index)
            if not labels_by_key and index not in self.labels:
                continue
            other_indices = []
            if labels_by_key:
                other_indices = registry.register_keys(np.array([*labels_by_key], np.int64)).tolist()
            keys = registry.key_index.keys
            known_labels = self.labels[index]
            current_labels = dict(zip(other_indices, labels_by_key.values(), strict=True))
            for other_index in known_labels.keys() - current_labels.keys():
                if keys[other_index] > keys[index]:  # The account with the smaller key stores the label.
                    del known_labels[other_index]
                    del self.labels[other_index][index]
                    changed_pairs.add(sort_pair(index, other_index))
                    self.sampled_labels.pop(sort_pair(index, other_index), None)
            for other_index, label in current_labels.items() - known_labels.items():
                known_labels[other_index] = label
                self.labels[other_index][index] = label
                changed_pairs.add(sort_pair(index, other_index))
                self.sampled_labels.pop(sort_pair(index, other_index), None)
                if label.is_sampled:
                    self.sampled_labels[sort_pair(index, other_index)] = label
            has_id = bool(registry.account_ids[index])
            if self._had_id.get(index) != has_id:
                self._had_id[index] = has_id
                changed_pairs.update(sort_pair(index, other_index) for other_index in known_labels)
        return changed_pairs

    def replace_declared_links(
        self, account_indices: AccountIndices, links: Iterable[tuple[int, int]]
    ) -> set[AccountIndexPair]:
        """Replace these accounts' mutual declared links. Returns the pairs to pass to `resolve_pairs`."""
        previous_links = {
            sort_pair(index, other_index)
            for index in self._declared_links.keys() & account_indices.tolist()
            for other_index in self._declared_links[index]
        }
        changed_links = previous_links ^ {sort_pair(*link) for link in links}
        for link in changed_links:
            for index, other_index in permutations(link):
                self._declared_links[index] ^= {other_index}
        return changed_links

    def resolve_pairs(self, pairs: set[AccountIndexPair]) -> list[VertexKey]:
        """Update `must_links` and `cannot_links` after changes to `pairs`. Returns the changed keys of `must_links`."""
        for pair in pairs:
            if pair in self.cannot_links:
                self.cannot_link_names.discard(self.cannot_links.pop(pair))
            is_rejected = self.get_label(*pair) is False
            if (is_rejected or pair in self.suppressed_pairs) and self._has_account_ids(pair):
                names = (self._registry.get_name(pair[0]), self._registry.get_name(pair[1]))
                self.cannot_links[pair] = names
                if is_rejected:
                    self.cannot_link_names.add(names)
        previous_labels, labels = self._update_label_edges(pairs)
        previous_links, links = self._update_link_edges(pairs)
        removed_edges = (previous_labels - labels) | (previous_links - links)
        added_edges = (labels - previous_labels) | (links - previous_links)
        vertices = sorted(self._matching.update_edges(removed_edges, added_edges))
        return [vertex for vertex in vertices if self._update_must_link(vertex)]

    def _has_account_ids(self, pair: AccountIndexPair) -> bool:
        account_ids = self._registry.account_ids
        return bool(account_ids[pair[0]] and account_ids[pair[1]])

    def _is_enabled(self, pair: AccountIndexPair) -> bool:
        networks = self._registry.network_indices
        if networks[pair[0]] == networks[pair[1]]:  # A label within one network constrains only duplicates.
            return False
        return self._policy is None or not self._policy.are_disabled(networks[pair[0]], networks[pair[1]])

    def _get_vertices(self, pair: AccountIndexPair) -> tuple[VertexKey, VertexKey]:
        first_index, second_index = pair
        networks = self._registry.network_indices
        return (first_index, int(networks[second_index])), (second_index, int(networks[first_index]))

    def _update_label_edges(self, pairs: set[AccountIndexPair]) -> tuple[set[ConstraintEdge], set[ConstraintEdge]]:
        """Update the edges of the confirmed labels on `pairs`. Returns those edges before and after."""
        previous_edges = {self._label_edges.pop(pair) for pair in pairs if pair in self._label_edges}
        edges = set()
        keys = self._registry.key_index.keys
        for pair in pairs:
            first_index, second_index = pair
            label = self.labels.get(first_index, {}).get(second_index)
            if label is None or not label.is_same:
                continue
            if pair not in self.held_out_labels and self._has_account_ids(pair) and self._is_enabled(pair):
                tie_breaker = int(keys[first_index] ^ keys[second_index])
                edge = ConstraintEdge((_LABEL_PRIORITY, label.time, tie_breaker), self._get_vertices(pair), 1.0)
                self._label_edges[pair] = edge
                edges.add(edge)
        return previous_edges, edges

    def _update_link_edges(self, pairs: set[AccountIndexPair]) -> tuple[set[ConstraintEdge], set[ConstraintEdge]]:
        """Update the edges of the declared links at the vertices of `pairs`. Returns those edges before and after."""
        declaring_pairs = [pair for pair in pairs if pair[0] in self._declared_links and self._is_enabled(pair)]
        vertices = {vertex for pair in declaring_pairs for vertex in self._get_vertices(pair)}
        previous_edges = self._find_link_edges(vertices)
        for pair in declaring_pairs:
            first_index, second_index = pair
            is_linked = second_index in self._declared_links[first_index] and self.get_label(*pair) is not False
            for vertex, other_vertex in permutations(self._get_vertices(pair)):
                if is_linked:
                    self._linked_vertices[vertex].add(other_vertex)
                elif vertex in self._linked_vertices:
                    self._linked_vertices[vertex].discard(other_vertex)
        return previous_edges, self._find_link_edges(vertices)

    def _find_link_edges(self, vertices: set[VertexKey]) -> set[ConstraintEdge]:
        """Return the edge of each declared link at `vertices` that is the only link at both of its vertices."""
        edges = set()
        for vertex in vertices:
            linked_vertices = self._linked_vertices.get(vertex, ())
            if len(linked_vertices) != 1:
                continue
            (other_vertex,) = linked_vertices
            if len(self._linked_vertices[other_vertex]) == 1:
                endpoints = (min(vertex, other_vertex), max(vertex, other_vertex))
                edges.add(ConstraintEdge((_DECLARED_LINK_PRIORITY, 0, 0), endpoints, DECLARED_PROBABILITY))
        return edges

    def _update_must_link(self, vertex: VertexKey) -> bool:
        """Copy the match of `vertex` to `must_links`. Returns whether its entry there changed."""
        previous = self.must_links.pop(vertex, None)
        if edge := self._matching.matched_edges.get(vertex):
            partner_index, _ = next(endpoint for endpoint in edge.vertices if endpoint != vertex)
            self.must_links[vertex] = (partner_index, edge.probability)
        return self.must_links.get(vertex) != previous


def sort_pair(first_index: int, second_index: int) -> AccountIndexPair:
    """Return the two account indices, the smaller first."""
    return (first_index, second_index) if first_index < second_index else (second_index, first_index)
