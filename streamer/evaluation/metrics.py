"""Ranking, classification and calibration metrics.

scikit-learn is imported inside the functions that use it, because the import is slow.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.arrays import Array
from streamer.evaluation.pairs import MAX_RANK, CandidateLists, Pair

_RELIABILITY_BIN_COUNT = 10


class ReliabilityBin(NamedTuple):
    """The pairs whose probability is in one interval: their mean probability, the fraction true, and their number."""

    mean_probability: float
    precision: float
    pair_count: int


def compute_ranks(true_pair: Pair, candidate_lists: CandidateLists) -> list[float]:
    """Return the rank, from 1, of each account of `true_pair` among the other's candidates, or infinity if absent."""
    ranks = []
    for query, expected in zip(true_pair.get_queries(), (true_pair.second, true_pair.first), strict=True):
        candidate_ids = list(candidate_lists.get(query, {}))[:MAX_RANK]
        ranks.append(candidate_ids.index(expected.id) + 1 if expected.id in candidate_ids else math.inf)
    return ranks


def compute_precision_recall(scores: Array, is_true: Array, positive_count: int) -> tuple[Array, Array]:
    """Return the precision and recall with each distinct score as the threshold, in descending order of threshold.

    `positive_count` is the denominator of recall. It includes the true pairs that have no score.
    """
    from sklearn.metrics import confusion_matrix_at_thresholds

    if not len(scores):
        return np.zeros(0), np.zeros(0)
    _, false_positives, _, true_positives, _ = confusion_matrix_at_thresholds(is_true, _rank_scores(scores))
    return true_positives / (true_positives + false_positives), true_positives / positive_count


def compute_best_f1(scores: Array, is_true: Array) -> float:
    """Return the highest F1 at any threshold."""
    precision, recall = compute_precision_recall(scores, is_true, int(is_true.sum()))
    f1_scores = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    return float(f1_scores.max())


def compute_auc(scores: Array, is_true: Array) -> float:
    """Return the area under the ROC curve."""
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(is_true, _rank_scores(scores)))


def compute_reliability_bins(probabilities: Array, is_true: Array) -> list[ReliabilityBin]:
    """Return the non-empty bins of a reliability diagram with intervals of equal width."""
    bin_indices = np.minimum((probabilities * _RELIABILITY_BIN_COUNT).astype(int), _RELIABILITY_BIN_COUNT - 1)
    bins = []
    for bin_index in np.unique(bin_indices):
        mask = bin_indices == bin_index
        bins.append(ReliabilityBin(float(probabilities[mask].mean()), float(is_true[mask].mean()), int(mask.sum())))
    return bins


def compute_calibration_error(bins: Sequence[ReliabilityBin]) -> float | None:
    """Return the expected calibration error, or None if there are no `bins`."""
    if not bins:
        return None
    total_error = sum(pair_count * abs(probability - precision) for probability, precision, pair_count in bins)
    return total_error / sum(reliability_bin.pair_count for reliability_bin in bins)


def compute_correct_ratio(closer_scores: Array, farther_scores: Array) -> float:
    """Return the fraction of triplets whose closer account scores strictly higher: the behaviour paper's eq. 27."""
    return float((closer_scores > farther_scores).mean())


def _rank_scores(scores: Array) -> Array:
    """Return the dense rank of each score. Unscored pairs have -inf, which scikit-learn rejects."""
    return np.unique_inverse(scores).inverse_indices
