"""Compares a method's predictions with the test pairs, giving its metrics, curves and worst errors.

The field names of the `Struct` classes are the keys of `evaluation.json`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from streamer.arrays import Array
from streamer.evaluation import metrics
from streamer.evaluation.metrics import ReliabilityBin
from streamer.evaluation.pairs import CandidateLists, Pair, filter_judged_pairs, match_greedily
from streamer.evaluation.splits import Split

_MAX_REPORTED_ERRORS = 15
_MAX_CURVE_POINTS = 200


class Predictions(NamedTuple):
    """The output of one method on one split."""

    matches: dict[Pair, float]
    candidate_lists: CandidateLists
    balanced_pair_scores: Array  # For the pairs of `Split.build_balanced_pairs`, on any scale.
    has_probabilities: bool = True  # Whether the scores in `matches` and `candidate_lists` are probabilities.


class LinkingMetrics(Struct):
    """One row of the linking table. `report.py` defines each column. None means that the metric is undefined."""

    hits1: float
    hits10: float
    mrr: float
    matches: int
    precision: float
    judged_precision: float
    recall: float
    f1: float
    mean_probability: float | None
    calibration_error: float | None
    pair_auc: float | None
    pair_f1: float | None


class MisclassifiedPair(Struct):
    """A false match or a missed true pair. For the latter, `rank` is the worse of its two candidate ranks, if any."""

    pair: Pair
    probability: float
    rank: int | None = None


class ExperimentResult(Struct):
    """The evaluation of one method, ablation or baseline."""

    name: str
    figures: LinkingMetrics
    curve: list[tuple[float, float]]  # Recall and precision.
    reliability: list[ReliabilityBin]
    false_matches: list[MisclassifiedPair]
    misses: list[MisclassifiedPair]


def compute_result(name: str, runs: Sequence[tuple[Split, Predictions]]) -> ExperimentResult:
    """Return the result of the experiment `name`, pooled over the splits in `runs`."""
    accumulator = _ResultAccumulator()
    for split, predictions in runs:
        accumulator.add_run(split, predictions)
    return accumulator.build_result(name)


class _ResultAccumulator:
    def __init__(self) -> None:
        self._has_probabilities = True
        self._test_pair_count = 0
        self._ranks: list[float] = []

        # Of the matches at the configured threshold.
        self._match_probabilities: list[float] = []
        self._true_match_count = 0
        self._judged_match_count = 0
        self._false_matches: list[MisclassifiedPair] = []
        self._misses: list[MisclassifiedPair] = []

        # Of the matches with no threshold, for the curves.
        self._curve_scores: list[float] = []
        self._curve_labels: list[bool] = []

        self._balanced_scores: list[float] = []
        self._balanced_labels: list[bool] = []

    def add_run(self, split: Split, predictions: Predictions) -> None:
        self._has_probabilities &= predictions.has_probabilities
        self._add_matches(split, predictions.matches)
        self._add_test_pairs(split, predictions)

        test_pairs = set(split.test_pairs)
        for pair, score in filter_judged_pairs(match_greedily(predictions.candidate_lists), test_pairs).items():
            self._curve_scores.append(score)
            self._curve_labels.append(pair in test_pairs)

        _, is_true = split.build_balanced_pairs()
        self._balanced_scores += predictions.balanced_pair_scores.tolist()
        self._balanced_labels += is_true.tolist()

    def build_result(self, name: str) -> ExperimentResult:
        scores = np.array(self._curve_scores, float)
        is_true = np.array(self._curve_labels, bool)
        bins = metrics.compute_reliability_bins(scores, is_true) if self._has_probabilities else []
        precision, recall = metrics.compute_precision_recall(scores, is_true, self._test_pair_count)
        indices = np.unique(np.linspace(0, len(recall) - 1, min(len(recall), _MAX_CURVE_POINTS)).astype(int))

        false_matches = sorted(self._false_matches, key=lambda error: (-error.probability, error.pair))
        misses = sorted(self._misses, key=lambda error: (error.probability, error.pair))
        return ExperimentResult(
            name=name,
            figures=self._compute_metrics(bins),
            curve=list(zip(recall[indices].tolist(), precision[indices].tolist(), strict=True)),
            reliability=bins,
            false_matches=false_matches[:_MAX_REPORTED_ERRORS],
            misses=misses[:_MAX_REPORTED_ERRORS],
        )

    def _add_matches(self, split: Split, matches: Mapping[Pair, float]) -> None:
        """Count the `matches` that are not labels. In a fold, only those that share a query with a test pair count."""
        test_pairs = set(split.test_pairs)
        known_pairs = test_pairs if split.is_fold else test_pairs | split.labels
        inferred_matches = {pair: probability for pair, probability in matches.items() if pair not in split.labels}
        judged_matches = filter_judged_pairs(inferred_matches, known_pairs)
        counted_matches = judged_matches if split.is_fold else inferred_matches

        self._match_probabilities += counted_matches.values()
        self._judged_match_count += len(judged_matches)
        for pair, probability in judged_matches.items():
            if pair in test_pairs:
                self._true_match_count += 1
            else:
                self._false_matches.append(MisclassifiedPair(pair, probability))

    def _add_test_pairs(self, split: Split, predictions: Predictions) -> None:
        self._test_pair_count += len(split.test_pairs)
        for pair in split.test_pairs:
            ranks = metrics.compute_ranks(pair, predictions.candidate_lists)
            self._ranks += ranks
            if pair not in predictions.matches:
                first_query, _ = pair.get_queries()
                probability = predictions.candidate_lists.get(first_query, {}).get(pair.second.id, 0.0)
                worse_rank = None if math.inf in ranks else int(max(ranks))
                self._misses.append(MisclassifiedPair(pair, probability, worse_rank))

    def _compute_metrics(self, bins: list[ReliabilityBin]) -> LinkingMetrics:
        ranks = np.array(self._ranks)
        match_count = len(self._match_probabilities)
        has_mean_probability = match_count > 0 and self._has_probabilities
        scores = np.array(self._balanced_scores)
        is_true = np.array(self._balanced_labels)
        has_false_pairs = not is_true.all()
        return LinkingMetrics(
            hits1=float(np.mean(ranks == 1)),
            hits10=float(np.mean(np.isfinite(ranks))),
            mrr=float(np.mean(1 / ranks)),
            matches=match_count,
            precision=self._true_match_count / max(match_count, 1),
            judged_precision=self._true_match_count / max(self._judged_match_count, 1),
            recall=self._true_match_count / self._test_pair_count,
            f1=2 * self._true_match_count / (match_count + self._test_pair_count),
            mean_probability=float(np.mean(self._match_probabilities)) if has_mean_probability else None,
            calibration_error=metrics.compute_calibration_error(bins),
            pair_auc=metrics.compute_auc(scores, is_true) if has_false_pairs else None,
            pair_f1=metrics.compute_best_f1(scores, is_true) if has_false_pairs else None,
        )
