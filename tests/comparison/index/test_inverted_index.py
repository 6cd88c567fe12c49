"""Compares the inverted index and the top-k selection with plain reference implementations.

A vector is a dict from term to weight code.
"""

import math
from collections import Counter, defaultdict
from random import Random

import numpy as np
import pytest

from streamer.comparison.index.inverted_index import InvertedIndex
from streamer.comparison.index.top_k import CandidateSelector, select_candidates
from tests.comparison.candidates import (
    add_accounts,
    assert_top_k,
    create_registry,
    encode_network_masks,
    get_network,
    sample_eligible_networks,
)
from tests.comparison.index.vectors import TERM_BITS, WEIGHT_CODE_BITS, compute_norm, decode_weight, encode_vectors

INDEXED_TERM_COUNT = 8
NO_FREQUENCY_LIMIT = 10**6


class ReferenceIndex:
    def __init__(self, max_document_frequency):
        self.max_document_frequency = max_document_frequency
        self.indexed_vectors = defaultdict(dict)
        self.norms = {}

    def update_account(self, account, vector):
        """Index the highest-weighted terms of `vector`, and return the fraction of indexed terms that changed."""
        old_terms = self.indexed_vectors[account].keys()
        new_terms = sorted(vector, key=lambda term: (-vector[term], term))[:INDEXED_TERM_COUNT]
        self.indexed_vectors[account] = {term: vector[term] for term in new_terms}
        self.norms[account] = compute_norm(vector)
        return 1 - len(old_terms & new_terms) / max(len(old_terms), len(new_terms), 1)

    def score_candidates(self, queries, term_xor_mask):
        """Return, for each query, its dot product with each candidate divided by the candidate's norm."""
        postings = defaultdict(list)
        for account, vector in self.indexed_vectors.items():
            for term in vector:
                postings[term].append(account)

        scores_by_query = {}
        for query in queries:
            scores = defaultdict(float)
            for query_term, weight_code in self.indexed_vectors[query].items():
                term = query_term ^ term_xor_mask
                document_frequencies = Counter(map(get_network, postings[term]))
                for candidate in postings[term]:
                    if document_frequencies[get_network(candidate)] <= self.max_document_frequency:
                        product = decode_weight(weight_code) * decode_weight(self.indexed_vectors[candidate][term])
                        scores[candidate] += product / self.norms[candidate]
            scores_by_query[query] = scores
        return scores_by_query


class IndexComparison:
    """Applies the same random operations to `InvertedIndex` and `ReferenceIndex`, and asserts equal results."""

    def __init__(self, seed, account_count, max_document_frequency):
        self.rng = Random(seed)
        self.registry = create_registry(account_count)
        self.index = InvertedIndex(self.registry, max_document_frequency)
        self.reference = ReferenceIndex(max_document_frequency)
        random_terms = self.rng.sample(range(1 << TERM_BITS), 150)
        self.terms = sorted({term ^ bit for term in (0, (1 << TERM_BITS) - 1, *random_terms) for bit in (0, 1)})

    def generate_vector(self):
        """Return a random vector. One in ten is empty, which removes the account from the index."""
        if self.rng.random() < 0.1:
            return {}
        terms = self.rng.sample(self.terms, self.rng.randint(1, 3 * INDEXED_TERM_COUNT))
        weight_codes = self.rng.choice([range(1 << WEIGHT_CODE_BITS), range(2)])  # The second gives equal weights.
        return {term: self.rng.choice(weight_codes) for term in terms}

    def update_accounts(self, count):
        accounts = self.rng.sample(range(len(self.registry)), count)
        vectors = [self.generate_vector() for _ in accounts]
        changed_fractions = self.index.update_accounts(np.array(accounts), encode_vectors(vectors), INDEXED_TERM_COUNT)
        expected = list(map(self.reference.update_account, accounts, vectors, strict=True))
        assert changed_fractions.tolist() == pytest.approx(expected, abs=1e-6)

    def assert_same_candidates(self, query_count, top_k, term_xor_mask=0):
        queries = self.rng.sample(range(len(self.registry)), query_count)
        eligible_networks = sample_eligible_networks(self.rng, len(self.registry))
        network_masks = encode_network_masks(eligible_networks)
        candidate_lists = self.index.find_candidates(
            np.array(queries), network_masks, top_k, term_xor_mask << WEIGHT_CODE_BITS
        )
        expected_scores = self.reference.score_candidates(queries, term_xor_mask)
        assert_top_k(candidate_lists, expected_scores, eligible_networks, top_k)


@pytest.mark.parametrize("seed", range(3))
def test_search_equals_reference_under_updates_and_removals(seed):
    comparison = IndexComparison(seed, account_count=1200, max_document_frequency=NO_FREQUENCY_LIMIT)
    # A much smaller batch starts a sorted run, and a larger one merges runs. These sizes reach three runs.
    for batch_size in (1200, 100, 2, 3, 1, 40, 5, 600, 110, 1, 8):
        comparison.update_accounts(batch_size)
        comparison.assert_same_candidates(query_count=60, top_k=comparison.rng.choice([1, 4, 200]))
        add_accounts(comparison.registry, 10)
        comparison.update_accounts(1)


@pytest.mark.parametrize("max_document_frequency", [1, 4])
def test_search_skips_terms_above_max_document_frequency(max_document_frequency):
    """The limit applies to each sorted run, so every account is updated, which leaves a single run."""
    comparison = IndexComparison(0, account_count=450, max_document_frequency=max_document_frequency)
    for _ in range(2):
        comparison.update_accounts(450)
        comparison.assert_same_candidates(query_count=450, top_k=5)


def test_search_applies_xor_mask_to_query_terms():
    comparison = IndexComparison(0, account_count=300, max_document_frequency=NO_FREQUENCY_LIMIT)
    comparison.update_accounts(300)
    comparison.assert_same_candidates(query_count=100, top_k=3, term_xor_mask=1)


@pytest.mark.parametrize("top_k", [1, 3, 50])
def test_selection_equals_sorting_and_clears_scores(top_k):
    rng = Random(top_k)
    accounts = range(90)
    eligible_networks = sample_eligible_networks(rng, len(accounts))
    score_factors = [rng.choice([0.5, 1, math.pi]) for _ in accounts]
    selector = CandidateSelector.from_registry(
        create_registry(len(accounts)),
        encode_network_masks(eligible_networks),
        np.array(score_factors, np.float32),
        len(accounts),
        top_k,
    )

    expected_scores = {}
    row_count = 0
    for query in accounts:
        scores = {candidate: rng.randint(1, 6) for candidate in rng.sample(accounts, rng.randrange(len(accounts)))}
        selector.scores[list(scores)] = list(scores.values())
        row_count = select_candidates(selector, query, np.array([*scores, *scores], np.uint32), row_count)
        assert not selector.scores.any()
        expected_scores[query] = {candidate: score * score_factors[candidate] for candidate, score in scores.items()}
    assert_top_k(selector.get_candidate_lists(row_count), expected_scores, eligible_networks, top_k)
