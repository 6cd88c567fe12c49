"""The pairs of other tasks that the resolver holds, and the values that pass between it and their holders.

The resolver has a *mirror* of each unpruned pair of which it owns neither account. The owner of the first account keeps
the mirror up to date, and both owners get the pair's probability back.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, union_sorted
from streamer.arrays.types import AccountIndices, LogOdds, Mask, PairIndices, Probabilities, VertexIndices
from streamer.assignment.matcher import Matcher
from streamer.assignment.sinkhorn import SinkhornNormalizer
from streamer.partition.communicator import RESOLVER
from streamer.partition.lockstep import collective
from streamer.scoring.comparison_store import ComparisonStore
from streamer.scoring.impostors import ImpostorRules
from streamer.scoring.match_weights import WeightCalculator
from streamer.scoring.pair_exchange import PairAccounts

PRUNING_MARGIN = 1.0
"""A holder computes the probability of a pair whose score exceeds the pruning threshold by less than this.

The two holders' scores can differ slightly, so the other may have pruned it.
"""


class PairMirrors:
    """One task's side of the mirrors. With a single task, none of its methods is needed."""

    def __init__(
        self,
        matcher: Matcher,
        normalizer: SinkhornNormalizer,
        stores: Sequence[ComparisonStore],
        calculator: WeightCalculator,
        impostor_rules: ImpostorRules,
    ) -> None:
        self.task = matcher.task
        self.task.register_instance(self)
        self._matcher = matcher
        self._graph = matcher.graph
        self._normalizer = normalizer
        self._stores = stores
        self._calculator = calculator
        self._impostor_rules = impostor_rules
        # By `is_high_priority`: the rescored pairs whose probability this task computes after the next normalisation.
        self._unnormalized_pairs = {False: EMPTY_INDICES, True: EMPTY_INDICES}

    def share_statistics(self, own_vertices: dict[int, VertexIndices]) -> dict[int, VertexIndices]:
        """Give all tasks the competitor statistics of these vertices, by kind. Returns the vertices of all tasks."""
        graph = self._graph
        own_statistics = {
            kind: (graph.vertex_keys[vertices], self._stores[kind].get_statistics(vertices))
            for kind, vertices in own_vertices.items()
        }
        statistics_by_task = self.task.all_gather(own_statistics)
        all_vertices = {}
        for kind in own_vertices:
            keys, statistics = map(np.concatenate, zip(*(part[kind] for part in statistics_by_task), strict=True))
            all_vertices[kind] = graph.get_or_add_keyed_vertices(keys)
            self._stores[kind].set_statistics(all_vertices[kind], statistics)
        self._matcher.ensure_capacity()
        return all_vertices

    def update_mirrors(self, pairs: PairIndices, is_high_priority: bool) -> tuple[PairIndices, VertexIndices]:
        """Update the mirrors after each task has changed the match weights of its `pairs`.

        The resolver gets the changed mirrors, and the endpoints of those that it removed.
        """
        graph = self._graph
        if not self.task.is_resolver:
            self.task.gather(self._rescore_pairs(graph.filter_existing(pairs), is_high_priority))
            return EMPTY_INDICES, EMPTY_INDICES
        changed_pairs = [EMPTY_INDICES]
        affected_vertices = [EMPTY_INDICES]
        for pruned_accounts, rows in self.task.gather(None):
            pruned_pairs = graph.find_pairs(*pruned_accounts)
            affected_vertices.append(graph.remove_pairs(pruned_pairs[pruned_pairs >= 0]))
            mirrors, _ = self._import_pairs(*rows)
            changed_pairs.append(mirrors[mirrors >= 0])
        return np.concatenate(changed_pairs), np.concatenate(affected_vertices)

    def send_normalization(self, vertices: VertexIndices, calibration: list[float], is_high_priority: bool) -> None:
        """Have the other tasks compute their pruned pairs' probabilities, after a Sinkhorn sweep of `vertices`."""
        keys = self._graph.vertex_keys[vertices]
        self._receive_normalization(keys, self._normalizer.export_vertices(vertices), calibration, is_high_priority)

    def send_probabilities(self, pairs: PairIndices, calibration: list[float], is_high_priority: bool) -> None:
        """Give the holders of the unpruned ones of `pairs` their probabilities."""
        graph = self._graph
        pairs = pairs[~graph.are_pruned(pairs)]
        if len(pairs):
            accounts = graph.get_pair_accounts(pairs).T
            self._receive_probabilities(accounts, graph.probabilities[pairs], calibration, is_high_priority)

    @contextmanager
    def mirror_accounts(self, account_indices: AccountIndices) -> Iterator[None]:
        """Within this context, the resolver has all pairs of these accounts, the pruned ones too."""
        graph = self._graph
        account_indices = union_sorted(account_indices[~self._matcher.are_owned(account_indices)])
        added_pairs = [EMPTY_INDICES]
        for scores, probabilities, rows in self._gather_pruned_pairs(account_indices) if len(account_indices) else ():
            pairs, is_new = self._import_pairs(*rows)
            self._normalizer.set_log_odds(pairs[is_new], scores[is_new])
            graph.probabilities[pairs[is_new]] = probabilities[is_new]
            added_pairs.append(pairs[is_new])
        try:
            yield
        finally:
            pairs = np.concatenate(added_pairs)
            unpruned_vertices = graph.get_endpoints(pairs[~graph.are_pruned(pairs)])
            graph.remove_pairs(pairs)
            self._matcher.update_matching(union_sorted(unpruned_vertices))

    @collective
    def gather_pruned_odds(self) -> list[tuple[Array, Array]]:
        """Return each other task's vertex keys, with the total odds of those of their pairs that the resolver lacks."""
        if self.task.is_resolver:
            return self.task.gather(None)
        graph = self._graph
        pairs = self._select_unmirrored_pairs(graph.get_all_pairs())
        odds = np.bincount(graph.get_endpoints(pairs).ravel(), np.exp(graph.scores[pairs]).repeat(2))
        vertices = self._matcher.filter_owned_vertices(np.flatnonzero(odds))
        return self.task.gather((graph.vertex_keys[vertices], odds[vertices]))

    @collective
    def gather_copyable_accounts(self, min_score: float) -> list[AccountIndices]:
        """Return an account of each pair that the resolver lacks, and that has `min_score` without its behaviour."""
        if self.task.is_resolver:
            return self.task.gather(None)
        pairs = self._select_unmirrored_pairs(self._graph.get_all_pairs())
        pairs = pairs[self._impostor_rules.compute_copyable_scores(pairs) >= min_score]
        return self.task.gather(union_sorted(self._graph.get_pair_accounts(pairs)[:, 0]))

    def _rescore_pairs(self, pairs: PairIndices, is_high_priority: bool) -> tuple[PairAccounts, tuple[Any, ...]]:
        """Set the scores of `pairs`. Returns the accounts of the mirrors to remove, and the rows of the others."""
        graph = self._graph
        was_pruned = graph.are_pruned(pairs)
        scores = self._calculator.apply_path_floors(pairs, self._calculator.sum_scores(pairs))
        self._normalizer.set_log_odds(pairs, scores)
        self._unnormalized_pairs[is_high_priority] = pairs[scores < graph.pruning_threshold + PRUNING_MARGIN]

        is_pruned = graph.are_pruned(pairs)
        rows = np.flatnonzero(~(was_pruned & is_pruned))
        first_owners, second_owners = self._matcher.get_owners(graph.get_pair_accounts(pairs[rows])).T
        rows = rows[(first_owners == self.task.task_index) & (second_owners != RESOLVER)]
        pruned_accounts = graph.get_pair_accounts(pairs[rows[is_pruned[rows]]]).T
        return pruned_accounts, self._export_pairs(pairs[rows[~is_pruned[rows]]])

    def _select_unmirrored_pairs(self, pairs: PairIndices) -> PairIndices:
        pairs = pairs[self._graph.are_pruned(pairs)]
        owners = self._matcher.get_owners(self._graph.get_pair_accounts(pairs))
        return pairs[(owners != RESOLVER).all(axis=1)]

    def _export_pairs(self, pairs: PairIndices) -> tuple[Any, ...]:
        """Return the arguments of `_import_pairs`."""
        graph = self._graph
        codes_by_kind = tuple(store.export_codes(pairs) for store in self._stores)
        return graph.get_pair_accounts(pairs).T, graph.get_ranks(pairs), graph.match_weights[pairs], codes_by_kind

    def _import_pairs(
        self, accounts: PairAccounts, ranks: Array, match_weights: LogOdds, codes_by_kind: list[list[Array]]
    ) -> tuple[PairIndices, Mask]:
        """Add or update a mirror for each row. Returns its pair, or -1 if a vertex is full, and whether it is new."""
        graph = self._graph
        pairs = graph.find_pairs(*accounts)
        is_new = pairs < 0
        pairs[is_new] = graph.add_pairs(accounts[0, is_new], accounts[1, is_new], ranks[is_new])
        self._matcher.ensure_capacity()
        rows = np.flatnonzero(pairs >= 0)
        is_new &= pairs >= 0
        self._normalizer.reset_pairs(pairs[is_new])
        self._impostor_rules.reset_pairs(pairs[is_new])
        graph.match_weights[pairs[rows]] = match_weights[rows]
        for store, codes in zip(self._stores, codes_by_kind, strict=True):
            store.import_codes(pairs[rows], [column[rows] for column in codes])
        return pairs, is_new

    @collective
    def _gather_pruned_pairs(self, account_indices: AccountIndices) -> list[Any]:
        graph = self._graph
        vertices = self._matcher.filter_owned_vertices(graph.get_account_vertices(account_indices))
        pairs = self._select_unmirrored_pairs(graph.get_pairs_at(vertices))
        return self.task.gather((graph.scores[pairs], graph.probabilities[pairs], self._export_pairs(pairs)))

    @collective
    def _receive_normalization(
        self, vertex_keys: Array, values: list[Array], calibration: list[float], is_high_priority: bool
    ) -> None:
        if self.task.is_resolver:
            return
        self._normalizer.import_vertices(self._graph.get_or_add_keyed_vertices(vertex_keys), *values)
        pairs = self._graph.filter_existing(self._unnormalized_pairs[is_high_priority])
        self._unnormalized_pairs[is_high_priority] = EMPTY_INDICES
        self._record_changes(self._normalizer.update_probabilities(pairs, *calibration), is_high_priority)

    @collective
    def _receive_probabilities(
        self, accounts: PairAccounts, probabilities: Probabilities, calibration: list[float], is_high_priority: bool
    ) -> None:
        if self.task.is_resolver:
            return
        is_held = self._matcher.are_owned(accounts).any(axis=0)
        pairs = self._graph.find_pairs(*accounts.compress(is_held, axis=1))
        probabilities = probabilities[is_held][pairs >= 0]
        changed_pairs = self._normalizer.set_probabilities(pairs[pairs >= 0], probabilities, *calibration)
        self._record_changes(changed_pairs, is_high_priority)

    def _record_changes(self, pairs: PairIndices, is_high_priority: bool) -> None:
        self._matcher.update_matching(union_sorted(self._graph.get_endpoints(pairs)), is_high_priority)
