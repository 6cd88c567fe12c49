"""The match weights of a pair that is not in the candidate graph, as they would be if it were.

Match weights depend on the competing pairs, and a constraint removes those from the graph together with its own pair.
So the competitors are collected again, and scored in a temporary graph.
"""

from collections.abc import Collection, Sequence

import numpy as np

from streamer.arrays import EMPTY_INDICES
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, LogOdds, VertexIndices
from streamer.assignment.constraints import AccountIndexPair
from streamer.assignment.matcher import Matcher
from streamer.scoring.pair_exchange import PairExchange
from streamer.scoring.pair_scorer import PairScorer

MAX_RECORDED_PAIRS = 500
"""A larger change of constraints is a bulk load, whose competitors are not recorded."""
MAX_RECORDED_VERTICES = 20_000


class IsolatedPairScorer:
    """Scores one pair of accounts, given as an array of two indices, whatever the constraints on those accounts."""

    def __init__(
        self, scorer: PairScorer, matcher: Matcher, exchange: PairExchange, top_k_by_kind: Sequence[int]
    ) -> None:
        self._exchange = exchange
        self._scorer = scorer
        self._matcher = matcher
        self._top_k_by_kind = top_k_by_kind
        self._recorded_candidates: dict[int, AccountIndices] = {}  # By vertex, least recently recorded first.

    def record_competitors(self, account_pairs: Collection[AccountIndexPair]) -> None:
        """Record the candidates of the accounts in `account_pairs`. Call it before their constraints change.

        A search from an account finds only its own candidate lists, and not the other accounts' lists that it is in.
        """
        if len(account_pairs) > MAX_RECORDED_PAIRS:
            return
        graph = self._matcher.graph
        vertices = graph.get_account_vertices(np.array([*account_pairs], np.int64).ravel())
        for vertex in vertices[graph.incidence.degrees[vertices] > 0].tolist():
            self._recorded_candidates.pop(vertex, None)
            self._recorded_candidates[vertex] = self._list_candidates(vertex)
        while len(self._recorded_candidates) > MAX_RECORDED_VERTICES:
            del self._recorded_candidates[next(iter(self._recorded_candidates))]

    def find_competing_pairs(self, account_indices: AccountIndices) -> CandidateLists:
        """Return the pair itself and its competitors: all pairs that `compute_weights` compares."""
        matcher = self._matcher
        networks = matcher.registry.network_indices
        vertices = matcher.graph.get_or_add_vertices(account_indices, networks[account_indices[::-1]])
        matcher.ensure_capacity()
        network_masks = matcher.eligible_network_masks.copy()
        network_masks[account_indices] = 1 << networks[account_indices[::-1]]

        lists = [CandidateLists(account_indices, account_indices[::-1])]
        for kind in self._scorer.active_kinds:
            comparator = self._scorer.comparators[kind]
            queries = np.sort(account_indices[comparator.has_evidence(account_indices)])
            lists.append(comparator.find_candidates(queries, network_masks, self._top_k_by_kind[kind]))
        for account_index, vertex in zip(account_indices.tolist(), vertices.tolist(), strict=True):
            candidates = self._list_known_competitors(vertex, int(networks[account_index]))
            lists.append(CandidateLists(np.full(len(candidates), account_index), candidates))

        queries, candidates = np.unique(np.concatenate(lists, axis=1), axis=1)
        is_allowed = ~matcher.are_cannot_links(queries, candidates) | np.isin(candidates, account_indices)
        return CandidateLists(queries[is_allowed], candidates[is_allowed])

    def compute_weights(self, account_indices: AccountIndices) -> LogOdds:
        """Return the pair's match weight for each kind of evidence, with NaN for missing evidence."""
        competing_pairs = self.find_competing_pairs(account_indices)
        max_degree = len(competing_pairs.query_indices)
        matcher, scorer = self._scorer.create_temporary_scorer(np.sort(account_indices), competing_pairs, max_degree)
        pairs = matcher.graph.get_all_pairs()
        with self._exchange.borrow_payloads(competing_pairs.candidate_indices):
            for kind in scorer.active_kinds:
                scorer.compare_pairs(kind, pairs)
        scorer.rescore_all_kinds(pairs)
        [pair] = matcher.graph.find_pairs(account_indices[:1], account_indices[1:])
        return matcher.graph.match_weights[pair]

    def _list_candidates(self, vertex: int) -> AccountIndices:
        graph = self._matcher.graph
        _, _, opposite_vertices = graph.list_incident_pairs(np.array([vertex]))
        return graph.get_accounts(opposite_vertices)

    def _list_known_competitors(self, vertex: int, network: int) -> AccountIndices:
        """Return the candidates at `vertex`, or its must-link partner and the recorded candidates that it displaced.

        `network` is that of the vertex's own account.
        """
        matcher = self._matcher
        partner_vertices: VertexIndices = matcher.must_link_vertices[[vertex]]
        if partner_vertices[0] < 0:
            return self._list_candidates(vertex)
        candidates = self._recorded_candidates.get(vertex, EMPTY_INDICES)
        is_eligible = matcher.eligible_network_masks[candidates] >> network & 1 == 1
        return np.concatenate([matcher.graph.get_accounts(partner_vertices), candidates[is_eligible]])
