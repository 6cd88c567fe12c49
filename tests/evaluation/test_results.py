import numpy as np
import pytest

from streamer.evaluation.ground_truth import AccountRef
from streamer.evaluation.pairs import Pair, Query
from streamer.evaluation.results import Predictions, compute_result
from streamer.evaluation.splits import Split


def create_pair(first_id, second_id):
    return Pair(AccountRef("a", str(first_id)), AccountRef("b", str(second_id)))


LABELS = {create_pair(0, 0)}
TEST_PAIRS = [create_pair(1, 1), create_pair(2, 2), create_pair(3, 3)]
PREDICTIONS = Predictions(
    matches={create_pair(0, 0): 1, create_pair(1, 1): 0.95, create_pair(2, 7): 0.65, create_pair(8, 9): 0.8},
    candidate_lists={
        Query(AccountRef("a", "1"), "b"): {"1": 0.95},
        Query(AccountRef("b", "1"), "a"): {"1": 0.95},
        Query(AccountRef("a", "2"), "b"): {"7": 0.65, "2": 0.3},
        Query(AccountRef("b", "2"), "a"): {"2": 0.3},
    },
    balanced_pair_scores=np.array([3, 2, 0, 1, 0, 0]),
)


def evaluate_split(split, predictions=PREDICTIONS):
    return compute_result("method", [(split, predictions)])


def test_metrics_equal_a_worked_example():
    metrics = evaluate_split(Split(LABELS, TEST_PAIRS, is_fold=False)).figures
    assert metrics.hits1 == pytest.approx(3 / 6)
    assert metrics.hits10 == pytest.approx(4 / 6)
    assert metrics.mrr == pytest.approx(3.5 / 6)
    assert metrics.matches == 3
    assert metrics.precision == pytest.approx(1 / 3)
    assert metrics.judged_precision == pytest.approx(1 / 2)
    assert metrics.recall == pytest.approx(1 / 3)
    assert metrics.f1 == pytest.approx(1 / 3)
    assert metrics.mean_probability == pytest.approx(0.8)
    assert metrics.calibration_error == pytest.approx((0.05 + 0.65) / 2)
    assert metrics.pair_auc == pytest.approx(7 / 9)
    assert metrics.pair_f1 == pytest.approx(0.8)


def test_curve_and_errors_equal_a_worked_example():
    result = evaluate_split(Split(LABELS, TEST_PAIRS, is_fold=False))
    assert result.curve == [(1 / 3, 1), (1 / 3, 1 / 2)]
    assert [error.pair for error in result.false_matches] == [create_pair(2, 7)]
    assert [(error.pair, error.rank) for error in result.misses] == [(create_pair(3, 3), None), (create_pair(2, 2), 2)]


def test_fold_counts_only_matches_with_an_account_of_its_test_pairs():
    metrics = evaluate_split(Split(LABELS, TEST_PAIRS, is_fold=True)).figures
    assert metrics.matches == 2
    assert metrics.precision == 1 / 2


def test_empty_predictions_have_undefined_calibration_and_auc():
    result = evaluate_split(Split(set(), TEST_PAIRS[:1], is_fold=False), Predictions({}, {}, np.zeros(1)))
    assert result.curve == []
    assert result.figures.f1 == 0
    assert result.figures.mean_probability is None
    assert result.figures.calibration_error is None
    assert result.figures.pair_auc is None


def test_balanced_pairs_are_the_test_pairs_and_as_many_false_pairs():
    pairs, is_true = Split(set(), TEST_PAIRS, is_fold=False).build_balanced_pairs()
    assert is_true.tolist() == [True] * 3 + [False] * 3
    assert [pair.first.id == pair.second.id for pair in pairs] == is_true.tolist()
