"""Tests the candidate selection and the calibration that both linking papers share."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from streamer.papers.calibration import (
    DEFAULT_CALIBRATION,
    compute_calibrated_probabilities,
    compute_competitor_scores,
    compute_top_two_scores,
    fit_score_calibration,
    select_best_candidates,
)
from streamer.training.logistic_regression import fit_logistic_regression


def test_logistic_regression_equals_scikit_learn():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(500, 3))
    is_match = features @ [2, -1, 0] + rng.logistic(size=500) > 0
    expected = LogisticRegression(alpha=0.5, fit_intercept=False, tol=1e-9).fit(features, is_match).coef_[0]
    actual = fit_logistic_regression(features, is_match, np.zeros(3), l2_strength=0.5)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_fitting_without_examples_returns_the_prior():
    assert fit_logistic_regression(np.zeros((0, 2)), np.zeros(0), np.array([1.0, 2])).tolist() == [1, 2]
    assert fit_score_calibration(np.zeros(0), np.zeros(0), np.zeros(0, bool)) is DEFAULT_CALIBRATION


def test_competitor_score_is_the_best_other_score_at_either_endpoint():
    first_nodes = np.array([0, 0, 1, 2])
    second_nodes = np.array([0, 1, 1, 2])
    scores = np.array([5.0, 3, 4, 1])
    first_top_two = compute_top_two_scores(first_nodes, scores, 3)[first_nodes]
    second_top_two = compute_top_two_scores(second_nodes, scores, 3)[second_nodes]
    assert compute_competitor_scores(scores, first_top_two, second_top_two).tolist() == [3, 5, 3, -np.inf]


def test_candidates_are_selected_per_network_and_exclude_pairs_without_evidence():
    queries = np.zeros(5, int)
    candidates = np.arange(1, 6)
    scores = np.array([1, 3, 2, 0, -np.inf])
    network_indices = np.array([0, 1, 1, 1, 2, 2])
    assert select_best_candidates(queries, candidates, scores, network_indices, top_k=2).tolist() == [1, 2, 3]


def test_low_score_keeps_a_low_probability_without_a_competitor():
    scores = np.tile([2.0, -2], 50)
    competitor_scores = np.tile([-2.0, 2], 50)
    calibration = fit_score_calibration(scores, competitor_scores, scores > 0)
    probabilities = compute_calibrated_probabilities(np.array([2.0, -6]), np.full(2, -np.inf), calibration)
    assert probabilities == pytest.approx([1, 0], abs=0.01)
