"""The last step of a candidate search: the selection of each query's top-k eligible candidates on each network."""

import threading
from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, ensure_capacity, kernel_no_alloc
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.top_k import insert_top_k
from streamer.arrays.types import AccountIndices, NetworkIndices, NetworkMasks, Scores
from streamer.state.account_registry import AccountRegistry

MIN_QUERIES_PER_THREAD = 100


class _ThreadBuffers(threading.local):
    """The arrays by account that a thread's searches share. To allocate them for each would cost time per account."""

    scores = np.zeros(0, np.float32)
    scored_accounts = np.zeros(0, np.uint32)


_thread_buffers = _ThreadBuffers()


class CandidateSelector(NamedTuple):
    """The score accumulator and the result buffers of a search kernel. Each thread needs its own.

    For each query, the kernel adds to `scores`, lists the scored accounts, and calls `select_candidates`.
    """

    network_indices: NetworkIndices  # By account.
    eligible_network_masks: NetworkMasks  # By account.
    score_factors: Scores  # By account, the factor that normalises its score.
    scores: Scores  # By account. All are 0 between queries.
    scored_accounts: AccountIndices  # The accounts with a nonzero score.
    top_accounts: AccountIndices  # By network and rank.
    top_scores: Scores  # By network and rank.
    query_indices: AccountIndices  # By result row.
    candidate_indices: AccountIndices  # By result row.

    @staticmethod
    def from_registry(
        registry: AccountRegistry,
        eligible_network_masks: NetworkMasks,
        score_factors: Scores,
        query_count: int,
        top_k: int,
    ) -> CandidateSelector:
        """Allocate the buffers for `query_count` queries over the accounts of `registry`."""
        account_count = len(score_factors)
        _thread_buffers.scores = ensure_capacity(_thread_buffers.scores, account_count)
        _thread_buffers.scored_accounts = ensure_capacity(_thread_buffers.scored_accounts, account_count + 1)
        network_count = len(registry.networks)
        query_indices, candidate_indices = np.empty((2, query_count * network_count * top_k), np.int64)
        return CandidateSelector(
            network_indices=registry.network_indices,
            eligible_network_masks=eligible_network_masks,
            score_factors=score_factors,
            scores=_thread_buffers.scores,
            scored_accounts=_thread_buffers.scored_accounts,
            top_accounts=np.zeros((network_count, top_k), np.int64),
            top_scores=np.zeros((network_count, top_k), np.float32),
            query_indices=query_indices,
            candidate_indices=candidate_indices,
        )

    def get_candidate_lists(self, row_count: int) -> CandidateLists:
        """Return the first `row_count` result rows."""
        return CandidateLists(self.query_indices[:row_count], self.candidate_indices[:row_count])


@kernel_no_alloc
def select_candidates(selector: CandidateSelector, query: int, scored_accounts: Array, row_count: int) -> int:
    """Append the top-k scored accounts on each network to the results, and clear the scores.

    `scored_accounts` may repeat. `row_count` is the number of result rows, and the new one is returned.
    """
    masks = selector.eligible_network_masks
    scores = selector.scores
    top_accounts = selector.top_accounts
    top_scores = selector.top_scores
    last_rank = top_scores.shape[1] - 1
    query_network = selector.network_indices[query]
    min_score = np.float32(0)  # No lower score can enter any list.
    for i in range(len(scored_accounts)):
        candidate = scored_accounts[i]
        score = scores[candidate] * selector.score_factors[candidate]
        scores[candidate] = 0
        if score <= min_score:  # Most candidates stop here, which saves reading their networks and masks.
            continue
        network = np.uint8(selector.network_indices[candidate])
        if (
            score > top_scores[network, last_rank]
            and (masks[query] >> network) & 1
            and (masks[candidate] >> query_network) & 1
        ):
            insert_top_k(top_scores[network], top_accounts[network], score, candidate)
            min_score = top_scores[network, last_rank]
            for list_index in range(len(top_scores)):
                if (masks[query] >> list_index) & 1:
                    min_score = min(min_score, top_scores[list_index, last_rank])
    for list_index in range(len(top_scores)):
        for rank in range(last_rank + 1):
            if top_scores[list_index, rank] > 0:
                selector.query_indices[row_count] = query
                selector.candidate_indices[row_count] = top_accounts[list_index, rank]
                top_scores[list_index, rank] = 0
                row_count += 1
    return row_count
