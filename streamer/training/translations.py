"""Learns the translation table from labels and confident matches, where it explains names that differ."""

import numpy as np

from streamer.arrays import Array, Ragged
from streamer.assignment.constraints import AccountIndexPair
from streamer.comparison.translation.comparator import TranslationComparator
from streamer.comparison.translation.table import TranslationTable, fit_translation_table
from streamer.comparison.translation.terms import extract_translation_terms
from streamer.comparison.translation.vectors import SHARED_COSINE, TRANSLATED_COSINE, compare_vectors
from streamer.scoring import mlp
from streamer.scoring.comparison_store import count_inputs
from streamer.state.account_registry import AccountRegistry

MAX_PAIRS = 12_000
MAX_TRIAL_PAIRS = 1500
"""A table of this many pairs, which is cheap to fit, decides whether the data gets one."""
MIN_EXPLAINED_COSINE = 0.35
MAX_EXPLAINED_SHARED_COSINE = 0.7
"""A table explains a pair whose translated cosine is above the first, and whose shared cosine is below the second."""
MIN_EXPLAINED_FRACTION = 0.04
MIN_EXPLAINED_COUNT = 10
"""With fewer explained pairs, a table is not worth a search and a comparison for every account.

Affixes and abbreviations explain 2% to 3% of handles, and the name comparator finds those pairs as well.
"""
_INITIAL_COSINE_WEIGHT = 1.0


def build_initial_mlp() -> Array:
    """Return the translation MLP from which training starts: a multiple of the translated cosine."""
    comparator = TranslationComparator
    feature_count = len(comparator.feature_names) - comparator.rule_feature_count
    coefficients = np.zeros(count_inputs(feature_count, comparator.relative_feature_count))
    coefficients[TRANSLATED_COSINE] = _INITIAL_COSINE_WEIGHT
    return mlp.build_linear_mlp(coefficients)


def learn_translation_table(registry: AccountRegistry, pairs: list[AccountIndexPair]) -> dict[str, Array]:
    """Return the table of the matches `pairs`, most reliable first, or no parameters if it explains too few of them."""
    pairs = _select_one_pair_per_owner(pairs, len(registry))
    trial_pairs = pairs[:MAX_TRIAL_PAIRS]
    min_explained_count = max(MIN_EXPLAINED_FRACTION * len(trial_pairs), MIN_EXPLAINED_COUNT)
    if len(trial_pairs) < min_explained_count:
        return {}
    terms = _extract_terms(registry, trial_pairs)
    parameters = _fit_table(terms)
    first_rows = np.arange(0, len(terms.size), 2)
    features = compare_vectors(TranslationTable(parameters).build_vectors(terms), first_rows, first_rows + 1)
    is_explained = features[:, TRANSLATED_COSINE] > MIN_EXPLAINED_COSINE
    is_explained &= features[:, SHARED_COSINE] < MAX_EXPLAINED_SHARED_COSINE
    if np.count_nonzero(is_explained) < min_explained_count:
        return {}
    return _fit_table(_extract_terms(registry, pairs[:MAX_PAIRS])) if len(pairs) > MAX_TRIAL_PAIRS else parameters


def _select_one_pair_per_owner(pairs: list[AccountIndexPair], account_count: int) -> list[AccountIndexPair]:
    """Return the first of `pairs` in each connected component.

    Two pairs of one owner would pass as independent evidence, and the table would memorise that owner's names.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first_indices, second_indices = np.array(pairs, np.int64).reshape(-1, 2).T
    edges = coo_array((np.ones(len(pairs)), (first_indices, second_indices)), shape=(account_count, account_count))
    _, components = connected_components(edges, directed=False)
    _, rows = np.unique(components[first_indices], return_index=True)
    return [pairs[row] for row in np.sort(rows)]


def _extract_terms(registry: AccountRegistry, pairs: list[AccountIndexPair]) -> Ragged:
    """Return two consecutive rows of terms for each pair."""
    return extract_translation_terms([registry.get_profile(index) for pair in pairs for index in pair])


def _fit_table(terms: Ragged) -> dict[str, Array]:
    first_rows = np.arange(0, len(terms.size), 2)
    return fit_translation_table(terms.take(first_rows), terms.take(first_rows + 1))
