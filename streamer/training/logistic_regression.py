"""Logistic regression with an L2 penalty towards prior coefficients, fitted by Newton's method.

It calibrates the collective linker, and is the classifier that both linking papers call for and leave unspecified.
"""

import numpy as np

from streamer.arrays import Array
from streamer.arrays.types import FeatureMatrix, LogOdds, Mask, Probabilities

_MIN_LOG_ODDS = -30
_MAX_LOG_ODDS = 30
_MAX_PREDICTED_LOG_ODDS = 9

_MAX_ITERATIONS = 50
_CONVERGED_STEP = 1e-4
_MIN_LINE_SEARCH_STEP = 1e-6

_CALIBRATION_ITERATIONS = 8
_CALIBRATION_L2_STRENGTHS = (20.0, 3.0)
"""Of the slope and of the intercept."""
_MIN_CALIBRATION_VARIANCE = 0.01
"""A floor on each sample's `p * (1 - p)`. It damps the steps, which have no line search."""
_MIN_CALIBRATION_SLOPE = 0.3


def compute_probabilities(log_odds: LogOdds) -> Probabilities:
    """Return the probabilities for `log_odds`. They are never exactly 0 or 1, as only a label is certain."""
    return _compute_sigmoid(np.clip(log_odds, _MIN_LOG_ODDS, _MAX_PREDICTED_LOG_ODDS))


def fit_logistic_regression(features: FeatureMatrix, labels: Mask, prior: Array, l2_strength: float = 0.02) -> Array:
    """Return the maximum a posteriori coefficients. Each step is halved until it reduces the loss.

    The prior on each coefficient is normal, with its mean in `prior` and a standard deviation of 1 / sqrt(l2_strength).
    """

    def compute_loss(coefficients: Array) -> float:
        log_odds = features @ coefficients
        penalty = l2_strength / 2 * ((coefficients - prior) ** 2).sum()
        return (np.logaddexp(0, log_odds) - labels * log_odds).sum() + penalty

    penalty_matrix = l2_strength * np.eye(len(prior))
    coefficients = prior
    loss = compute_loss(coefficients)
    for _ in range(_MAX_ITERATIONS):
        probabilities = _compute_sigmoid(np.clip(features @ coefficients, _MIN_LOG_ODDS, _MAX_LOG_ODDS))
        variances = probabilities * (1 - probabilities)
        data_gradient = (probabilities - labels) @ features
        step = _compute_newton_step(features, variances, data_gradient, penalty_matrix, coefficients - prior)
        next_loss = compute_loss(coefficients - step)
        while next_loss > loss and abs(step).max() > _MIN_LINE_SEARCH_STEP:
            step /= 2
            next_loss = compute_loss(coefficients - step)
        coefficients = coefficients - step
        loss = next_loss
        if abs(step).max() < _CONVERGED_STEP:
            break
    return coefficients


def fit_calibration(log_odds: LogOdds, labels: Mask, sample_weights: Array, prior: Array) -> Array:
    """Return the slope and intercept that calibrate `log_odds` (Platt scaling), regularised towards `prior`."""
    features = np.column_stack([log_odds, np.ones(len(log_odds))])
    penalty_matrix = np.diag(_CALIBRATION_L2_STRENGTHS)
    coefficients = prior.astype(float)
    for _ in range(_CALIBRATION_ITERATIONS):
        probabilities = _compute_sigmoid(features @ coefficients)
        variances = sample_weights * np.maximum(probabilities * (1 - probabilities), _MIN_CALIBRATION_VARIANCE)
        data_gradient = features.T @ (sample_weights * (probabilities - labels))
        step = _compute_newton_step(features, variances, data_gradient, penalty_matrix, coefficients - prior)
        coefficients = coefficients - step
    slope, intercept = coefficients
    return np.array([max(slope, _MIN_CALIBRATION_SLOPE), intercept], np.float32)


def _compute_sigmoid(log_odds: LogOdds) -> Probabilities:
    return 1 / (1 + np.exp(-log_odds))


def _compute_newton_step(
    features: FeatureMatrix, variances: Array, data_gradient: Array, penalty_matrix: Array, prior_offsets: Array
) -> Array:
    """Return the step to subtract from the coefficients, which are `prior_offsets` away from the prior."""
    hessian = (features.T * variances) @ features + penalty_matrix
    return np.linalg.solve(hessian, data_gradient + penalty_matrix @ prior_offsets)
