"""Searches and comparisons among several tasks. The owners of a pair's two accounts both hold it, with its vectors."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, union_sorted
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, Indices, PairIndices, VertexIndices
from streamer.assignment.matcher import Matcher
from streamer.comparison.comparator import Comparator
from streamer.comparison.interests import InterestComparator
from streamer.partition.lockstep import collective
from streamer.scoring.comparison_store import UNCHANGED, ComparisonStore

type PairAccounts = Array
"""Account indices by side and pair: a row of first accounts, and a row of second accounts."""


class StoredVectors(NamedTuple):
    """Pairs whose comparison vectors of one kind were stored."""

    kind: int
    pairs: PairIndices
    changes: Array  # The result of `ComparisonStore.store_vectors`.


class PairExchange:
    """The operations of a round that involve other tasks. Every task must call them together, except the last one.

    Each takes a batch of several kinds of evidence, by index, so that a small round needs few messages.
    """

    def __init__(
        self, matcher: Matcher, comparators: Sequence[Comparator], stores: Sequence[ComparisonStore], interest_kind: int
    ) -> None:
        self.task = matcher.task
        self.task.register_instance(self)
        self._matcher = matcher
        self._graph = matcher.graph
        self._comparators = comparators
        self._stores = stores
        self._interest_kind = interest_kind
        self._interest_comparator = cast(InterestComparator, comparators[interest_kind])
        self._borrowed_accounts = EMPTY_INDICES  # By the enclosing calls of `borrow_payloads`.

    def replace_candidates(
        self, accounts_by_kind: dict[int, AccountIndices], own_candidates: dict[int, CandidateLists]
    ) -> tuple[PairIndices, VertexIndices]:
        """Replace the accounts' candidate lists, of which `own_candidates` has those that this task searched for.

        Returns the new pairs, and the vertices that lost a pair.
        """
        matcher = self._matcher
        graph = self._graph
        candidates_by_task = self.task.all_gather(own_candidates)
        changes = []
        for kind, account_indices in accounts_by_kind.items():
            columns = np.concatenate([candidates[kind] for candidates in candidates_by_task], axis=1)
            candidates = matcher.filter_candidates(CandidateLists(*columns))
            is_held = matcher.are_owned(candidates.query_indices) | matcher.are_owned(candidates.candidate_indices)
            changes.append(graph.merge_candidates(kind, account_indices, candidates, is_held))
        matcher.ensure_capacity()
        new_pairs, affected_vertices, dropped_accounts = (
            np.concatenate(parts, axis=-1) for parts in zip(*changes, strict=True)
        )
        if not self.task.is_alone:  # Only the owner of a vertex has all its pairs, and so knows when it is full.
            dropped_pairs = graph.find_pairs(*np.concatenate(self.task.all_gather(dropped_accounts), axis=1))
            endpoints = graph.remove_pairs(union_sorted(dropped_pairs[dropped_pairs >= 0]))
            affected_vertices = np.concatenate([affected_vertices, endpoints])
        return graph.filter_existing(new_pairs), affected_vertices

    def compare_pairs(
        self, pairs_by_kind: dict[int, PairIndices], round_accounts: AccountIndices, has_more_pairs: bool
    ) -> tuple[list[StoredVectors], bool]:
        """Compare all tasks' pairs. Returns this task's new vectors, and whether any task `has_more_pairs`.

        Both holders of a pair pass it in some call. The owner of its account in the sorted `round_accounts` has it
        compared, and both store the vector then.
        """
        if self.task.is_alone:
            return [self._compare_own_pairs(*item) for item in pairs_by_kind.items()], has_more_pairs

        requests = {kind: self._select_requests(pairs, round_accounts) for kind, pairs in pairs_by_kind.items()}
        results = self._compare_payloads(requests.pop(self._interest_kind, EMPTY_INDICES))
        results += [self._compare_own_pairs(*item) for item in requests.items()]
        messages = [(rows, has_more_pairs) for rows in self._export_changes(results)]
        rows_by_task, flags = zip(*self.task.all_to_all(messages), strict=True)
        for kind, accounts, changes, codes in chain.from_iterable(rows_by_task):
            pairs = self._graph.find_pairs(*accounts)
            is_held = pairs >= 0
            self._stores[kind].import_codes(pairs[is_held], [column[is_held] for column in codes])
            results.append(StoredVectors(kind, pairs[is_held], changes[is_held]))
        return results, any(flags)

    @contextmanager
    def borrow_payloads(self, account_indices: AccountIndices) -> Iterator[None]:
        """Within this context, the resolver can compare and describe these accounts, whichever tasks own them."""
        account_indices = account_indices[~self._matcher.are_owned(account_indices)]
        outer_accounts = self._borrowed_accounts
        account_indices = np.setdiff1d(account_indices, outer_accounts)
        with ExitStack() as stack:
            for accounts, payloads in self._gather_payloads(account_indices) if len(account_indices) else ():
                stack.enter_context(self._interest_comparator.borrow_payloads(accounts, payloads))
            self._borrowed_accounts = np.concatenate([outer_accounts, account_indices])
            stack.callback(setattr, self, "_borrowed_accounts", outer_accounts)
            yield

    @collective
    def _gather_payloads(self, account_indices: AccountIndices) -> list[Any]:
        own_accounts = account_indices[self._matcher.are_owned(account_indices)]
        payloads = self._interest_comparator.export_payloads(own_accounts, include_words=True)
        return self.task.gather((own_accounts, payloads))

    def _select_requests(self, pairs: PairIndices, round_accounts: AccountIndices) -> PairIndices:
        """Return those `pairs` that this task, and not their other holder, has compared."""
        first_indices, second_indices = self._graph.get_pair_accounts(pairs).T
        positions = round_accounts.searchsorted(first_indices).clip(max=len(round_accounts) - 1)
        source_indices = np.where(round_accounts[positions] == first_indices, first_indices, second_indices)
        return pairs[self._matcher.are_owned(source_indices)]

    def _compare_own_pairs(self, kind: int, pairs: PairIndices) -> StoredVectors:
        """Compute and store the vectors of `pairs`, whose features this task has."""
        if not len(pairs):
            return StoredVectors(kind, pairs, EMPTY_INDICES)
        vectors = self._comparators[kind].compare_pairs(*self._graph.get_pair_accounts(pairs).T)
        return StoredVectors(kind, pairs, self._stores[kind].store_vectors(pairs, vectors))

    def _compare_payloads(self, pairs: PairIndices) -> list[StoredVectors]:
        """Send each pair to its other holder, with this task's payload. Returns the pairs that this task compared."""
        comparator = self._interest_comparator
        accounts = self._graph.get_pair_accounts(pairs).T
        other_holders = self._find_other_holders(accounts)
        requests = []
        for index in range(self.task.task_count):
            requested_accounts = accounts.compress(other_holders == index, axis=1)
            lent_accounts = EMPTY_INDICES
            if index != self.task.task_index:
                lent_accounts = union_sorted(requested_accounts[self._matcher.are_owned(requested_accounts)])
            payloads = comparator.export_payloads(lent_accounts, include_words=False) if len(lent_accounts) else {}
            requests.append((requested_accounts, lent_accounts, payloads))

        results = []
        for requested_accounts, lent_accounts, payloads in self.task.all_to_all(requests):
            if requested_accounts.size:
                requested_pairs = self._graph.find_pairs(*requested_accounts)
                with comparator.borrow_payloads(lent_accounts, payloads):
                    results.append(self._compare_own_pairs(self._interest_kind, requested_pairs[requested_pairs >= 0]))
        return results

    def _export_changes(self, results: list[StoredVectors]) -> list[tuple[Any, ...]]:
        """Return for each other task the changed vectors of the pairs that it holds too."""
        rows_by_task: list[tuple[Any, ...]] = [() for _ in range(self.task.task_count)]
        for kind, pairs, changes in results:
            changed_rows = np.flatnonzero(changes != UNCHANGED)
            accounts = self._graph.get_pair_accounts(pairs[changed_rows]).T
            other_holders = self._find_other_holders(accounts)
            for index in set(union_sorted(other_holders).tolist()) - {self.task.task_index}:
                is_sent = other_holders == index
                rows = changed_rows[is_sent]
                codes = self._stores[kind].export_codes(pairs[rows])
                rows_by_task[index] += ((kind, accounts.compress(is_sent, axis=1), changes[rows], codes),)
        return rows_by_task

    def _find_other_holders(self, accounts: PairAccounts) -> Indices:
        """Return the other task that holds each of this task's pairs, or this task if it owns both accounts."""
        return self._matcher.get_owners(accounts).sum(axis=0) - self.task.task_index
