"""Account pairs and candidate lists: the form in which predictions are compared with the ground truth."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from streamer.evaluation.ground_truth import AccountRef

MAX_RANK = 10
"""The number of candidates in a list that count for the ranking metrics."""


class Query(NamedTuple):
    """An account and the network on which its match is searched for."""

    account: AccountRef
    target_network: str


class Pair(NamedTuple):
    """Two accounts on different networks. `create_pair` sorts them, so that equal pairs compare equal."""

    first: AccountRef
    second: AccountRef

    def get_queries(self) -> tuple[Query, Query]:
        """Return the queries that this pair answers: that of the first account, then that of the second."""
        return Query(self.first, self.second.network), Query(self.second, self.first.network)


type CandidateLists = Mapping[Query, Mapping[str, float]]
"""For each query, the score of each candidate by account id, in descending order."""


def create_pair(account: AccountRef, other_account: AccountRef) -> Pair:
    return Pair(*sorted((account, other_account)))


def filter_judged_pairs(scores: Mapping[Pair, float], known_pairs: Collection[Pair]) -> dict[Pair, float]:
    """Return the entries of `scores` that share a query with one of `known_pairs`, and so are known true or false."""
    known_queries = {query for pair in known_pairs for query in pair.get_queries()}
    return {pair: score for pair, score in scores.items() if not known_queries.isdisjoint(pair.get_queries())}


def match_greedily(candidate_lists: CandidateLists) -> dict[Pair, float]:
    """Return the one-to-one matching that takes candidates in descending order of score, with no threshold."""
    scores = {}
    for query, candidates in candidate_lists.items():
        for candidate_id, score in candidates.items():
            scores[create_pair(query.account, AccountRef(query.target_network, candidate_id))] = score

    matches = {}
    matched_queries: set[Query] = set()
    for pair in sorted(scores, key=lambda pair: (-scores[pair], pair)):
        if matched_queries.isdisjoint(pair.get_queries()):
            matched_queries.update(pair.get_queries())
            matches[pair] = scores[pair]
    return matches
