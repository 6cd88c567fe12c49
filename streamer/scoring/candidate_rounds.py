"""The part of a round that every task runs for its own accounts: searches, comparisons and match weights."""

from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from streamer.arrays import EMPTY_INDICES, split_batches, union_sorted
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, Indices, Mask, PairIndices, VertexIndices
from streamer.assignment.matcher import Matcher
from streamer.comparison.graph.comparator import GraphComparator
from streamer.partition.lockstep import SYNCHRONIZE, Steps, collective_generator
from streamer.scoring.comparison_store import COMPETITION_CHANGED, UNCHANGED
from streamer.scoring.pair_exchange import PairExchange
from streamer.scoring.pair_scorer import PAIRS_PER_ACCOUNT, ChangedVectors, PairScorer
from streamer.scoring.rescore_queue import RescoreTask

MAX_EXCHANGED_PAIRS = 16_384
"""With several tasks, the limit on one task's batch of comparisons, which bounds the payloads that it sends."""


class CandidateRounds:
    """Brings a task's candidate pairs and their match weights up to date. Kinds of evidence are given by index."""

    def __init__(
        self, matcher: Matcher, scorer: PairScorer, exchange: PairExchange, top_k_by_kind: Sequence[int]
    ) -> None:
        self.task = matcher.task
        self.task.register_instance(self)
        # By `is_high_priority`: the vertices that a constraint has changed since the last round of that priority.
        self.invalidated_vertices = {False: EMPTY_INDICES, True: EMPTY_INDICES}
        self._matcher = matcher
        self._scorer = scorer
        self._exchange = exchange
        self._top_k_by_kind = top_k_by_kind

    @collective_generator
    def run_round(
        self,
        account_indices: AccountIndices,
        task_fields: Mapping[int, Sequence[AccountIndices]],
        force_refresh: Mask,
        is_high_priority: bool,
    ) -> Steps[tuple[PairIndices, VertexIndices]]:
        """Do the `RescoreTask` of each kind in `task_fields`, whose accounts are among the sorted `account_indices`.

        `force_refresh` is for the accounts of the graph search. Returns the arguments of `PairScorer.update_scores`.
        """
        tasks = {kind: RescoreTask(*fields) for kind, fields in task_fields.items()}
        invalidated_vertices = self.invalidated_vertices[is_high_priority]
        self.invalidated_vertices[is_high_priority] = EMPTY_INDICES
        for kind, task in tasks.items():
            comparator = self._scorer.comparators[kind]
            if isinstance(comparator, GraphComparator):
                yield from self._refresh_graph_statistics(comparator, task, force_refresh)
        pairs_with_new_priors = self._scorer.pop_pairs_with_new_priors(account_indices)
        new_pairs, affected_vertices = yield from self._generate_candidates(tasks)
        unscored_pairs = self._matcher.filter_held_pairs(union_sorted(new_pairs, pairs_with_new_priors))
        changed_vectors = yield from self._compare_pairs(tasks, unscored_pairs, account_indices)
        affected_vertices = union_sorted(invalidated_vertices, affected_vertices)
        return (yield from self._scorer.update_weights(changed_vectors, affected_vertices, is_high_priority))

    def _refresh_graph_statistics(
        self, comparator: GraphComparator, task: RescoreTask, force_refresh: Mask
    ) -> Steps[None]:
        """Bring the graph comparator's statistics of the task's accounts up to date, before any is compared."""
        batch_size = 2 * self.task.batch_size
        for batch in split_batches(task.compare_only_accounts, batch_size):
            comparator.refresh_statistics(batch, np.zeros(len(batch), bool))
            yield None
        batches = split_batches(task.search_accounts, batch_size)
        for batch, is_forced in zip(batches, split_batches(force_refresh, batch_size), strict=True):
            comparator.refresh_statistics(batch, is_forced)
            comparator.reset_residuals(batch)
            yield None

    def _generate_candidates(self, tasks: dict[int, RescoreTask]) -> Steps[tuple[PairIndices, VertexIndices]]:
        """Run each task's searches. Returns the new pairs, and the vertices that lost a pair."""
        remaining_accounts = {kind: task.search_accounts for kind, task in tasks.items() if len(task.search_accounts)}
        new_pair_batches = [EMPTY_INDICES]
        affected_vertex_batches = [EMPTY_INDICES]
        while remaining_accounts:
            yield SYNCHRONIZE
            accounts_by_kind = _pop_batch(remaining_accounts, self.task.batch_size)
            candidates_by_kind = {kind: self._search(kind, accounts) for kind, accounts in accounts_by_kind.items()}
            new_pairs, affected_vertices = self._exchange.replace_candidates(accounts_by_kind, candidates_by_kind)
            self._scorer.reset_pairs(new_pairs)
            new_pair_batches.append(new_pairs)
            affected_vertex_batches.append(affected_vertices)
        return np.concatenate(new_pair_batches), np.concatenate(affected_vertex_batches)

    def _search(self, kind: int, account_indices: AccountIndices) -> CandidateLists:
        """Return the candidates of those accounts that this task owns."""
        if len(self._matcher.registry.networks) < 2:
            return CandidateLists(EMPTY_INDICES, EMPTY_INDICES)
        own_accounts = account_indices[self._matcher.are_owned(account_indices)]
        network_masks = self._matcher.eligible_network_masks
        return self._scorer.comparators[kind].find_candidates(own_accounts, network_masks, self._top_k_by_kind[kind])

    def _select_pairs(self, task: RescoreTask, unscored_pairs: PairIndices) -> Steps[PairIndices]:
        """Return `unscored_pairs` and those that `task` compares, with the pairs of one first account contiguous."""
        graph = self._matcher.graph
        pair_batches = [unscored_pairs]
        for batch in split_batches(task.compare_only_accounts, 16 * self.task.batch_size):
            pair_batches.append(graph.get_unpruned_pairs_at(graph.get_account_vertices(batch)))
            yield None
        for batch in split_batches(task.search_accounts, 4 * self.task.batch_size):
            pair_batches.append(graph.get_pairs_at(graph.get_account_vertices(batch)))
            yield None
        if not any(map(len, pair_batches)):
            return EMPTY_INDICES
        pairs = graph.filter_existing(union_sorted(*pair_batches))
        first_vertices = graph.get_endpoints(pairs)[:, 0].astype(np.int64)
        return np.sort(first_vertices << 32 | pairs) & 0xFFFFFFFF

    def _compare_pairs(
        self, tasks: dict[int, RescoreTask], unscored_pairs: PairIndices, round_accounts: AccountIndices
    ) -> Steps[dict[int, ChangedVectors]]:
        """Run each task's comparisons. The result counts `unscored_pairs` as changed, even those with no evidence."""
        scorer = self._scorer
        changes = {kind: [ChangedVectors(unscored_pairs, EMPTY_INDICES)] for kind in tasks}
        unselected_kinds = deque(tasks)
        remaining_pairs: dict[int, PairIndices] = {}
        has_more_pairs = True
        while has_more_pairs:
            while unselected_kinds and sum(map(len, remaining_pairs.values())) < self._get_pair_batch_size():
                kind = unselected_kinds.popleft()
                remaining_pairs[kind] = yield from self._select_pairs(tasks[kind], unscored_pairs)
            yield SYNCHRONIZE
            pairs_by_kind = {}
            for kind, pairs in _pop_batch(remaining_pairs, self._get_pair_batch_size()).items():
                pairs = self._matcher.filter_held_pairs(pairs)
                pairs_by_kind[kind], cleared_pairs = scorer.clear_missing_evidence(kind, pairs)
                changes[kind].append(ChangedVectors(cleared_pairs, cleared_pairs))
            has_more_pairs = bool(unselected_kinds or remaining_pairs)
            results, has_more_pairs = self._exchange.compare_pairs(pairs_by_kind, round_accounts, has_more_pairs)
            for kind, pairs, pair_changes in results:
                competing_pairs = pairs[pair_changes == COMPETITION_CHANGED]
                changes[kind].append(ChangedVectors(pairs[pair_changes != UNCHANGED], competing_pairs))
        return {kind: ChangedVectors(*map(np.concatenate, zip(*parts, strict=True))) for kind, parts in changes.items()}

    def _get_pair_batch_size(self) -> int:
        batch_size = self.task.batch_size * PAIRS_PER_ACCOUNT
        return batch_size if self.task.is_alone else min(batch_size, MAX_EXCHANGED_PAIRS)


def _pop_batch(indices_by_kind: dict[int, Indices], batch_size: int) -> dict[int, Indices]:
    """Remove the first `batch_size` indices from `indices_by_kind`, and return them. It omits a kind that has none."""
    batch = {}
    for kind, indices in [*indices_by_kind.items()]:
        if batch_size > 0 and len(indices):
            batch[kind] = indices[:batch_size]
            indices_by_kind[kind] = indices[batch_size:]
            batch_size -= len(batch[kind])
        if not len(indices_by_kind[kind]):
            del indices_by_kind[kind]
    return batch
