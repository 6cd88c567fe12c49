"""Stylometry: how an account's use of the most frequent words and bigrams deviates from that of its network.

TF-IDF vectors keep rare terms, which follow current events. The rates of frequent terms are stable over time, and
although each is weak evidence, together they are not.
"""

from collections.abc import Sequence

import numpy as np

from streamer.arrays import Array, KeyIndex, Ragged, kernel
from streamer.arrays.key_index import HashTable, find_key_index
from streamer.arrays.types import AccountIndices, NetworkIndices, Scores
from streamer.comparison.index.term_counts import TERM_HASH_BITS, TermCounts

MIN_TRAINING_ACCOUNTS = 50
MIN_DISTINCT_TERMS = 12
"""An account with fewer of the frequent terms gets no vector. Such accounts would correlate by the terms they lack."""
_SMOOTHING_ACCOUNT_COUNT = 3
"""A network's rates are smoothed as if it had this many more accounts with the overall rates."""
_VECTOR_STANDARD_DEVIATION = 24
"""The standard deviation of a vector's int8 components."""
_MAX_COMPONENT = 127
_FILTER_MASK = (1 << 14) - 1
_DEFAULT_RATES_ROW = -1
"""The row of rates that applies to a network that is not in the model."""


class StylometryModel:
    """The most frequent terms, and the rate of each on each network. Both are frozen in the model."""

    def __init__(self, parameters: dict[str, Array]) -> None:
        self._terms = KeyIndex(parameters.get("terms"))
        self._rates = parameters.get("rates", np.zeros((1, 0), np.float32))
        self._row_by_network = {name: row for row, name in enumerate(parameters.get("networks", np.zeros(0)).tolist())}

    @staticmethod
    def fit(
        batches: Sequence[tuple[TermCounts, NetworkIndices]], networks: list[str], field_count: int, max_terms: int
    ) -> dict[str, Array]:
        """Return the model parameters for batches of accounts, each given as their terms and indices into `networks`.

        It takes the `max_terms` most frequent terms of the first `field_count` fields. The result is empty if fewer
        than MIN_TRAINING_ACCOUNTS accounts have terms.
        """
        if sum(np.count_nonzero(term_counts.terms.size) for term_counts, _ in batches) < MIN_TRAINING_ACCOUNTS:
            return {}
        all_terms = np.concatenate([term_counts.terms.data for term_counts, _ in batches])
        terms, document_frequencies = np.unique(all_terms, return_counts=True)
        document_frequencies[terms >> TERM_HASH_BITS >= field_count] = 0
        term_count = min(max_terms, np.count_nonzero(document_frequencies))
        frequent_terms = KeyIndex(terms[np.argsort(-document_frequencies, kind="stable")[:term_count]])

        rates = np.zeros((len(networks) + 1, len(frequent_terms)), np.float32)
        for term_counts, network_indices in batches:
            counts = _build_count_matrix(term_counts, frequent_terms.table, len(frequent_terms))
            np.add.at(rates, network_indices, counts / (counts.sum(axis=1, keepdims=True) + 1))
        rates[_DEFAULT_RATES_ROW] = rates.sum(axis=0) / rates.sum()
        rates[:_DEFAULT_RATES_ROW] += _SMOOTHING_ACCOUNT_COUNT * rates[_DEFAULT_RATES_ROW]
        return {
            "terms": frequent_terms.keys,
            "networks": np.array(networks, str),
            "rates": rates / rates.sum(axis=1, keepdims=True),
        }

    def compute_vectors(self, term_counts: TermCounts, networks: list[str]) -> Ragged:
        """Return each account's standardised Freeman-Tukey residuals. `networks` has each account's network name.

        An account with fewer than MIN_DISTINCT_TERMS of the frequent terms has an empty row.
        """
        counts = _build_count_matrix(term_counts, self._terms.table, len(self._terms))
        has_vector = np.count_nonzero(counts, axis=1) >= MIN_DISTINCT_TERMS
        if not has_vector.any():
            return Ragged.empty(len(has_vector), np.int8)
        counts = counts[has_vector]
        rate_rows = np.array([self._row_by_network.get(network, _DEFAULT_RATES_ROW) for network in networks])
        rates = self._rates[rate_rows[has_vector]]
        residuals = np.sqrt(counts) + np.sqrt(counts + 1) - np.sqrt(4 * rates * counts.sum(axis=1, keepdims=True) + 1)
        residuals -= residuals.mean(axis=1, keepdims=True)
        residuals *= _VECTOR_STANDARD_DEVIATION / (residuals.std(axis=1, keepdims=True) + 1e-6)
        components = np.rint(residuals).clip(-_MAX_COMPONENT, _MAX_COMPONENT).astype(np.int8)
        return Ragged.from_sizes(has_vector * len(self._terms), components.ravel())


@kernel
def _build_count_matrix(term_counts: TermCounts, frequent_terms: HashTable, column_count: int) -> Array:
    """Return the term frequencies by account and index in `frequent_terms`."""
    terms = term_counts.terms
    counts = np.zeros((len(terms.size), column_count), np.float32)
    may_be_frequent = np.zeros(_FILTER_MASK + 1, np.bool_)  # By the low bits of a term. It saves most lookups.
    for term in frequent_terms.keys[:column_count]:
        may_be_frequent[term & _FILTER_MASK] = True
    for row in range(len(terms.size)):
        for i in range(np.uint64(terms.start[row]), np.uint64(terms.start[row] + terms.size[row])):
            if not may_be_frequent[terms.data[i] & _FILTER_MASK]:
                continue
            column = find_key_index(frequent_terms, np.int64(terms.data[i]))
            if column >= 0:
                counts[row, column] = term_counts.frequencies[i]
    return counts


def compute_style_correlations(
    vectors: Ragged, first_indices: AccountIndices, second_indices: AccountIndices
) -> Scores:
    """Return the correlation of each pair's style vectors, or 0 where either account has none."""
    sizes = np.maximum(vectors.size[first_indices], 1)
    products = compute_dot_products(vectors, first_indices, second_indices)
    return (products / (_VECTOR_STANDARD_DEVIATION**2 * sizes)).astype(np.float32)


@kernel
def compute_dot_products(vectors: Ragged, first_indices: AccountIndices, second_indices: AccountIndices) -> Array:
    """Return the dot product of each pair's rows of int8, or 0 where either row is empty."""
    products = np.zeros(len(first_indices), np.int32)
    for pair in range(len(first_indices)):
        first_start = np.uint64(vectors.start[first_indices[pair]])
        second_start = np.uint64(vectors.start[second_indices[pair]])
        size = min(vectors.size[first_indices[pair]], vectors.size[second_indices[pair]])
        dot_product = np.int32(0)
        for i in range(np.uint64(size)):
            product = np.int32(vectors.data[first_start + i]) * np.int32(vectors.data[second_start + i])
            dot_product = np.int32(dot_product + product)
        products[pair] = dot_product
    return products
