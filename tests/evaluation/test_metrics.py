import numpy as np
import pytest

from streamer.evaluation import metrics

# A pair with an unknown account scores -inf. One true and one false pair tie at 2, and another two at -inf.
SCORES = np.array([3, 2, -np.inf, 2, 1, -np.inf])
IS_TRUE = np.array([True, True, True, False, False, False])


def test_auc_counts_ties_as_half_and_accepts_infinite_scores():
    assert metrics.compute_auc(SCORES, IS_TRUE) == pytest.approx((3 + 2.5 + 0.5) / 9)


def test_precision_recall_has_one_point_per_distinct_score():
    precision, recall = metrics.compute_precision_recall(SCORES, IS_TRUE, positive_count=4)
    assert precision.tolist() == pytest.approx([1, 2 / 3, 2 / 4, 3 / 6])
    assert recall.tolist() == pytest.approx([1 / 4, 2 / 4, 2 / 4, 3 / 4])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_true", [False, True])
def test_precision_recall_accepts_a_single_class(is_true):
    precision, recall = metrics.compute_precision_recall(np.array([0.9]), np.array([is_true]), positive_count=2)
    assert precision.tolist() == [is_true]
    assert recall.tolist() == [is_true / 2]


def test_best_f1_does_not_separate_tied_scores():
    assert metrics.compute_best_f1(SCORES, IS_TRUE) == pytest.approx(2 / 3)


def test_correct_ratio_counts_a_tie_as_incorrect():
    closer_scores = np.array([0.9, 0.5, 0.1, 0.7])
    farther_scores = np.array([0.2, 0.5, 0.3, 0.6])
    assert metrics.compute_correct_ratio(closer_scores, farther_scores) == 0.5
