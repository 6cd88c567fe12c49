"""The review queue: pairs of which the model is uncertain, mixed with random matches that measure its precision."""

import numpy as np

from streamer.arrays.types import PairIndices
from streamer.assignment.candidate_ranking import find_matches
from streamer.assignment.matcher import Matcher
from streamer.explanation import Question

MIN_REVIEW_PROBABILITY = 0.02
SAMPLE_INTERVAL = 5
"""The last of every this many pairs in the queue is a random match."""
_OVERSAMPLING = 4
"""This many times the requested number of pairs are considered, as some are skipped."""


def select_review_pairs(matcher: Matcher, count: int) -> list[Question]:
    """Return up to `count` pairs with no account twice.

    Most are those with probabilities nearest to 0.5 (uncertainty sampling). The random matches are drawn first, so
    that they are a uniform sample of the inferred ones.
    """
    selected_accounts: set[int] = set()

    def build_questions(pairs: PairIndices, limit: int, is_sampled: bool) -> list[Question]:
        questions: list[Question] = []
        probabilities = matcher.graph.probabilities[pairs].tolist()
        for accounts, probability in zip(matcher.graph.get_pair_accounts(pairs).tolist(), probabilities, strict=True):
            if len(questions) < limit and selected_accounts.isdisjoint(accounts):
                selected_accounts.update(accounts)
                first_card, second_card = map(matcher.registry.get_card, accounts)
                questions.append(Question(first_card, second_card, round(probability, 4), is_sampled))
        return questions

    sample_size = count // SAMPLE_INTERVAL
    samples = build_questions(_sample_matches(matcher, _OVERSAMPLING * sample_size), sample_size, is_sampled=True)
    uncertain_pairs = _rank_uncertain_pairs(matcher, _OVERSAMPLING * count)
    queue = build_questions(uncertain_pairs, count - len(samples), is_sampled=False)
    for number, question in enumerate(samples, 1):
        queue.insert(number * SAMPLE_INTERVAL - 1, question)
    return queue


def _rank_uncertain_pairs(matcher: Matcher, count: int) -> PairIndices:
    """Return up to `count` pairs, in ascending order of their probability's distance from 0.5."""
    graph = matcher.graph
    pairs = graph.filter_existing(np.flatnonzero(graph.probabilities > MIN_REVIEW_PROBABILITY))
    margins = np.abs(graph.probabilities[pairs] - 0.5)
    if len(pairs) > count:
        rows = np.argpartition(margins, count)[:count]
        pairs = pairs[rows]
        margins = margins[rows]
    return pairs[np.lexsort((pairs, margins))]


def _sample_matches(matcher: Matcher, count: int) -> PairIndices:
    """Return the pairs of up to `count` inferred matches, drawn uniformly and in random order. One may repeat."""
    graph = matcher.graph
    vertices = np.flatnonzero(matcher.matched_vertices >= 0)
    vertices = np.random.default_rng().choice(vertices, min(count, len(vertices)), replace=False)
    matches = find_matches(matcher, vertices)
    is_inferred = (matches.partner_vertices >= 0) & ~matches.is_must_link
    partner_vertices = matches.partner_vertices[is_inferred].astype(np.int64)
    return graph.find_pairs(graph.get_accounts(vertices[is_inferred]), graph.get_accounts(partner_vertices))
