"""The classifier of section 5.3 of the friends paper, which maps a pair's features to log-odds."""

import numpy as np

from streamer.arrays.types import FeatureMatrix, Indices, LogOdds, Mask
from streamer.papers.friends.features import FriendshipFeatures
from streamer.papers.friends.weights import compute_weighted_similarity, fit_feature_weights
from streamer.training.logistic_regression import fit_logistic_regression

_PRIOR_INTERCEPT = -2.5
_PRIOR_SLOPE = 5.0
_L2_STRENGTH = 0.5


class PairClassifier:
    """A logistic regression on the features, regularised towards their weighted similarity.

    The weights of eq. 11 cannot be negative, but the coefficients can: a friend of one account who is only a 2-hop
    friend of the other is evidence against the pair.

    Attributes:
        weights: The weights of eq. 11.
    """

    def __init__(self, features: FeatureMatrix, is_match: Mask) -> None:
        self.weights = fit_feature_weights(features, is_match)
        prior = np.append(_PRIOR_INTERCEPT, _PRIOR_SLOPE * self.weights)
        design_matrix = np.column_stack([np.ones(len(features)), features])
        self._coefficients = fit_logistic_regression(design_matrix, is_match, prior, _L2_STRENGTH)

    def compute_log_odds(self, features: FeatureMatrix) -> LogOdds:
        """Return the log-odds of each row of `features`, among equally many true and false pairs."""
        return self._coefficients[0] + compute_weighted_similarity(features, self._coefficients[1:])


def build_training_set(
    features: FriendshipFeatures, true_pairs: Indices, node_count: int
) -> tuple[FeatureMatrix, Mask]:
    """Return the features of `true_pairs` and of as many random false pairs, and a mask of the true ones.

    A false pair has the first node of a true pair, and another of the `node_count` nodes of the second graph.
    """
    first_nodes, second_nodes = true_pairs
    offsets = np.random.default_rng(0).integers(1, max(node_count, 2), len(first_nodes))
    negative_nodes = (second_nodes + offsets) % node_count
    rows = features.compute_features(np.tile(first_nodes, 2), np.append(second_nodes, negative_nodes))
    return rows, np.repeat([True, False], len(first_nodes))
