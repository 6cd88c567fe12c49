"""Candidate generation: the accounts that share the rarest terms with a query."""

import numpy as np

from streamer.arrays import kernel_no_alloc, map_parallel
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, NetworkMasks
from streamer.comparison.attributes.store import AttributeStore, StoreView
from streamer.comparison.attributes.tokens import WORD
from streamer.comparison.index.top_k import MIN_QUERIES_PER_THREAD, CandidateSelector, select_candidates
from streamer.state.account_registry import AccountRegistry

MAX_POSTINGS = 500
"""A term that more accounts have gives no candidates, so the cost of a search does not grow with the population."""
_WORD_FACTOR = 0.5
"""The words of a value repeat the evidence of the value itself, so they count less."""


def search_candidates(
    store: AttributeStore,
    registry: AccountRegistry,
    account_indices: AccountIndices,
    eligible_network_masks: NetworkMasks,
    top_k: int,
) -> CandidateLists:
    """Return each account's `top_k` candidates on each eligible network, by the sum of the shared terms' IDF."""
    score_factors = np.broadcast_to(np.float32(1), len(registry))
    log_account_count = float(np.log(len(registry) + 1))

    def search_chunk(queries: AccountIndices) -> CandidateLists:
        selector = CandidateSelector.from_registry(registry, eligible_network_masks, score_factors, len(queries), top_k)
        return selector.get_candidate_lists(_search_postings(store.view, queries, log_account_count, selector))

    return map_parallel(search_chunk, account_indices, min_chunk_size=MIN_QUERIES_PER_THREAD)


@kernel_no_alloc
def _search_postings(
    store: StoreView, queries: AccountIndices, log_account_count: float, selector: CandidateSelector
) -> int:
    """Write each query's top-k to `selector`, and return the number of result rows."""
    items = store.items
    postings = store.postings
    scores = selector.scores
    row_count = 0
    for query in queries:
        scored_count = 0
        item_count = items.size[query] if selector.eligible_network_masks[query] else 0
        for i in range(items.start[query], items.start[query] + item_count):
            term = items.data[i]["term"]
            if postings.size[term] > MAX_POSTINGS:
                continue
            weight = np.float32(max(log_account_count - np.log(postings.size[term]), 0.1))
            if items.data[i]["flags"] & WORD:
                weight *= np.float32(_WORD_FACTOR)
            for j in range(postings.start[term], postings.start[term] + postings.size[term]):
                candidate = np.uint32(postings.data[np.uint64(j)])
                selector.scored_accounts[np.uint64(scored_count)] = candidate
                scored_count += scores[candidate] == 0
                scores[candidate] += weight
        scores[query] = 0
        row_count = select_candidates(selector, query, selector.scored_accounts[:scored_count], row_count)
    return row_count
