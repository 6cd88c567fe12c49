"""Scores the candidates of an account that is not stored, in a scratch row of the resolver's comparators."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from streamer.arrays import EMPTY_INDICES, union_sorted
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, LogOdds, Probabilities
from streamer.partition.lockstep import run_steps
from streamer.scoring.collective_linker import CollectiveLinker
from streamer.state.account_features import AccountFeatures


class ScoredCandidates(NamedTuple):
    """The candidates of a queried account, in no order."""

    account_indices: AccountIndices
    probabilities: Probabilities
    match_weights: LogOdds  # A column for each kind of evidence, with NaN where it is missing.


@contextmanager
def load_scratch_account(
    linker: CollectiveLinker, account: AccountFeatures, erased_account: AccountFeatures
) -> Iterator[AccountIndices]:
    """Within this context, the resolver's comparators have `account`, whose index it gives. No work is scheduled.

    The registry must have its key, its network and the accounts that it follows. `erased_account` has the same key.
    """
    account_indices = linker.registry.key_index.get(account.keys)

    def store_account(batch: AccountFeatures) -> None:
        linker.registry.update_accounts(account_indices, batch)
        linker.scorer.evidence_levels[account_indices] = batch.features["evidence_level"].data
        for kind in linker.scorer.active_kinds:
            linker.scorer.comparators[kind].update_accounts(account_indices, batch.features)

    store_account(account)
    try:
        linker.graph_comparator.refresh_statistics(account_indices, np.ones(1, bool))
        yield account_indices
    finally:
        store_account(erased_account)


def score_candidates(
    linker: CollectiveLinker, query_indices: AccountIndices, target_networks: Collection[int], excluded_index: int
) -> ScoredCandidates:
    """Return the discoverable candidates of the one account in `query_indices`, except for `excluded_index`.

    They compete only with each other: the matches and labels that they already have do not count.
    """
    candidate_indices = _find_candidates(linker, query_indices, target_networks, excluded_index)
    lists = CandidateLists(query_indices.repeat(len(candidate_indices)), candidate_indices)
    matcher, scorer = linker.scorer.create_temporary_scorer(query_indices, lists, sum(linker.top_k_by_kind))
    graph = matcher.graph
    pairs = graph.find_pairs(*lists)
    query_vertices, candidate_vertices = graph.get_or_add_endpoints(*lists)
    with linker.exchange.borrow_payloads(candidate_indices):
        for kind in scorer.active_kinds:
            scorer.compare_pairs(kind, pairs)
            store = scorer.stores[kind]
            store.update_statistics(union_sorted(query_vertices), EMPTY_INDICES)
            # A candidate's own competitors are not searched for, so those of the query stand for them.
            store.set_statistics(candidate_vertices, store.get_statistics(query_vertices))
            scorer.calculator.update_weights(kind, pairs)
    run_steps(scorer.update_scores(pairs, EMPTY_INDICES, is_high_priority=False))
    return ScoredCandidates(candidate_indices, graph.probabilities[pairs], graph.match_weights[pairs])


def _find_candidates(
    linker: CollectiveLinker, query_indices: AccountIndices, target_networks: Collection[int], excluded_index: int
) -> AccountIndices:
    """Return the union of each kind's candidates, with those of one network contiguous."""
    registry = linker.registry
    network_masks = -registry.is_discoverable.astype(np.int64)  # Every bit is set for a discoverable account.
    network_masks[query_indices] = np.bitwise_or.reduce(1 << np.array([*target_networks], np.int64))
    found_indices = [EMPTY_INDICES]
    for kind in linker.scorer.active_kinds:
        comparator = linker.scorer.comparators[kind]
        if comparator.has_evidence(query_indices)[0]:
            lists = comparator.find_candidates(query_indices, network_masks, linker.top_k_by_kind[kind])
            found_indices.append(lists.candidate_indices)
    candidate_indices = np.setdiff1d(union_sorted(*found_indices), [*query_indices, excluded_index])
    return candidate_indices[registry.network_indices[candidate_indices].argsort(kind="stable")]
