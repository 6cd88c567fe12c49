"""The choice of the behaviour method's weights on triplets."""

import numpy as np

from streamer.evaluation.behaviour_weights import tune_weights

TRIPLET_COUNT = 200


def test_tuning_finds_the_informative_feature_and_behaviour():
    noise = np.random.default_rng(0).random((2 * TRIPLET_COUNT, 4, 5))  # By pair, behaviour and entry feature.
    noise[:, 2, 1] = np.repeat([0.001, 0], TRIPLET_COUNT)
    weights = tune_weights(lambda entry_weights: noise @ entry_weights, np.ones(5))
    assert weights == ("tags=1", "like=1", 1.0)


def test_tuning_on_noise_scores_no_better_than_chance():
    noise = np.random.default_rng(0).random((2 * TRIPLET_COUNT, 4, 5))
    assert tune_weights(lambda entry_weights: noise @ entry_weights, np.ones(5)).correct_ratio < 0.57
