"""The weights of the 40 features: equations 11 to 15 of the friends paper."""

import numpy as np

from streamer.arrays import Array
from streamer.arrays.types import FeatureMatrix, Scores

STEP_COUNT = 20_000


def compute_weighted_similarity(features: FeatureMatrix, weights: Scores) -> Scores:
    """Eq. 11 and 12: return the weighted sum of each row of `features`."""
    return features @ weights


def fit_feature_weights(features: FeatureMatrix, targets: Array) -> Scores:
    """Eq. 13-15: return the weights that minimise the squared error against `targets`, which are 1 for a true pair.

    The gradient descent starts from equal weights, and projects each step onto [0, 1]. The learning rate is
    the reciprocal of the Hessian's largest eigenvalue, with which no step increases the error.
    """
    features = features.astype(float)
    example_count = max(len(targets), 1)
    hessian = features.T @ features / example_count
    linear_term = targets @ features / example_count
    learning_rate = 1 / max(np.linalg.eigvalsh(hessian)[-1], 1e-12)
    feature_count = features.shape[1]
    weights = np.full(feature_count, 1 / feature_count)
    for _ in range(STEP_COUNT):
        gradient = hessian @ weights - linear_term
        weights = np.minimum(np.maximum(weights - learning_rate * gradient, 0), 1)
    return weights
