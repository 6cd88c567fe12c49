"""Equations 2 to 17 of the names-and-interests paper, on arrays of pairs. NaN marks missing evidence."""

import numpy as np

from streamer.arrays import Array, Ragged, kernel
from streamer.arrays.types import FeatureMatrix, Indices, Scores
from streamer.comparison.names.string_metrics import (
    compute_common_substring_length,
    compute_length_ratio,
    compute_letter_cosine,
)
from streamer.topics.lda import TOPIC_COUNT

NAME_FEATURE_COUNT = 3
LENGTH_RATIO, SUBSTRING_RATIO, LETTER_COSINE = range(NAME_FEATURE_COUNT)
PANE_TOPICS_DTYPE = np.dtype([("pane", "i4"), ("topics", "f4", TOPIC_COUNT)])
"""A row of the pane-by-topic matrix of eq. 13."""
STABILITY_THRESHOLD = 0.7
DIVERGENCE_SMOOTHING = 1e-6
"""The paper's lambda."""
_MIN_ENTROPY = 1e-6
_EPSILON = 1e-300


@kernel
def compute_name_features(names: Ragged, first_rows: Indices, second_rows: Indices) -> FeatureMatrix:
    """Eq. 2, 3 and 4: return the three similarities of each pair of rows of `names`."""
    features = np.empty((len(first_rows), NAME_FEATURE_COUNT))
    for pair in range(len(first_rows)):
        first_start = names.start[first_rows[pair]]
        second_start = names.start[second_rows[pair]]
        first = names.data[first_start : first_start + names.size[first_rows[pair]]]
        second = names.data[second_start : second_start + names.size[second_rows[pair]]]
        features[pair, LENGTH_RATIO] = compute_length_ratio(first, second)
        features[pair, SUBSTRING_RATIO] = compute_common_substring_length(first, second) / min(len(first), len(second))
        features[pair, LETTER_COSINE] = compute_letter_cosine(first, second)
    return features


def compute_entropies(features: FeatureMatrix, account_rows: Indices, account_count: int) -> FeatureMatrix:
    """Eq. 5-7: return, by account and feature, the entropy over the account's candidates.

    `account_rows` gives the account of each row of `features`. A feature that is 0 for all candidates has the maximum
    entropy, like one that is equal for all.
    """
    max_entropies = np.log(np.maximum(np.bincount(account_rows, minlength=account_count), 1))
    columns = []
    for values in np.nan_to_num(features).T:
        totals = np.bincount(account_rows, values, account_count)
        probabilities = values / np.maximum(totals[account_rows], _EPSILON)
        entropies = np.bincount(account_rows, -probabilities * np.log(probabilities + _EPSILON), account_count)
        columns.append(np.where(totals > 0, entropies, max_entropies))
    return np.maximum(np.column_stack(columns), _MIN_ENTROPY)


def compute_variant_weights(entropies: FeatureMatrix) -> FeatureMatrix:
    """Eq. 8 and 9: return each account's feature weights, which are its normalised inverse entropies."""
    inverse_entropies = 1 / entropies
    return inverse_entropies / inverse_entropies.sum(axis=1, keepdims=True)


def compute_name_similarity(features: FeatureMatrix, weights: FeatureMatrix) -> Scores:
    """Eq. 10: return the weighted mean of the features that each pair has."""
    with np.errstate(invalid="ignore"):
        return np.nansum(features * weights, axis=1) / (~np.isnan(features) * weights).sum(axis=1)


def compute_kl_divergence(p: Array, q: Array) -> Array:
    """Eq. 14: return the Kullback-Leibler divergence of each row of `p` from that of `q`."""
    return (p * np.log(p / q)).sum(axis=1)


def select_stable_panes(matrices: Ragged) -> Ragged:
    """Eq. 15 and 16: keep, in each account's row of PANE_TOPICS_DTYPE, the panes that are close to the row's mean."""
    distributions = matrices.data["topics"].astype(float)
    account_rows = matrices.get_row_indices()
    totals = np.zeros((len(matrices.size), TOPIC_COUNT))
    np.add.at(totals, account_rows, distributions)
    mean_distributions = totals[account_rows] / matrices.size[account_rows, None]
    stabilities = 1 / (compute_kl_divergence(distributions, mean_distributions) + DIVERGENCE_SMOOTHING)
    return matrices.filter_items(stabilities > STABILITY_THRESHOLD)


@kernel
def compute_interest_similarities(matrices: Ragged, first_rows: Indices, second_rows: Indices) -> Scores:
    """Eq. 17: return the cosine of each pair of pane-by-topic matrices.

    A row of `matrices` holds PANE_TOPICS_DTYPE in order of pane. A pane that an account lacks counts as zeros.
    """
    similarities = np.empty(len(first_rows))
    for pair in range(len(first_rows)):
        first = first_rows[pair]
        second = second_rows[pair]
        first_squared_norm = _compute_inner_product(matrices, first, first)
        second_squared_norm = _compute_inner_product(matrices, second, second)
        inner_product = _compute_inner_product(matrices, first, second)
        similarities[pair] = inner_product / np.sqrt(first_squared_norm * second_squared_norm)
    return similarities


@kernel
def _compute_inner_product(matrices: Ragged, first_row: int, second_row: int) -> float:
    panes = matrices.data
    i = matrices.start[first_row]
    j = matrices.start[second_row]
    first_end = i + matrices.size[first_row]
    second_end = j + matrices.size[second_row]
    total = 0.0
    while i < first_end and j < second_end:
        first_pane = panes[i]["pane"]
        second_pane = panes[j]["pane"]
        if first_pane == second_pane:
            for topic in range(TOPIC_COUNT):
                total += panes[i].topics[topic] * panes[j].topics[topic]
        i += first_pane <= second_pane
        j += first_pane >= second_pane
    return total
