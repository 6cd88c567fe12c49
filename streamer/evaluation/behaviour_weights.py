"""Chooses the behaviour method's weights on half of the triplets, and scores them on the other half."""

from collections.abc import Callable
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, split_batches
from streamer.arrays.types import FeatureMatrix, Indices, Scores
from streamer.papers.behaviour.equations import compute_user_similarity
from streamer.papers.behaviour.method import BEHAVIOURS, ENTRY_FEATURES

STEP_COUNT = 20
"""As in the paper, each weight is a multiple of 1 / STEP_COUNT."""
MIN_TRIPLETS = 20
_BATCH_SIZE = 64
_MOVE_SIZES = (5, 1)
"""The numbers of steps that successive rounds of the search move to one entry feature."""

type Steps = tuple[int, ...]
"""Weights in units of 1 / STEP_COUNT."""
_BEHAVIOUR_STEPS = [
    steps for steps in product(range(STEP_COUNT, -1, -1), repeat=len(BEHAVIOURS)) if sum(steps) == STEP_COUNT
]


class TunedWeights(NamedTuple):
    """Weights as values of the settings, and how well weights that are chosen in this way do on unseen triplets."""

    entry_weights: str
    behaviour_weights: str
    correct_ratio: float


def tune_weights(compare_behaviours: Callable[[Scores], FeatureMatrix], initial_weights: Scores) -> TunedWeights:
    """Return the weights that are best on the first half of the triplets, and the cross-validated correct ratio.

    `compare_behaviours` maps entry weights to a row of similarities by behaviour for each triplet's closer pair, and
    then for each farther pair. Each triplet is scored with the weights that were chosen on the other half.

    Every combination of behaviour weights is tried. Each combination of entry weights needs all entries to be compared
    again, so those are found by hill climbing, from `initial_weights` or from the best single feature.
    """

    @cache
    def score_triplets(entry_steps: Steps) -> Array:
        """Return, by row of _BEHAVIOUR_STEPS and triplet, whether the triplet is ordered correctly."""
        similarities = compare_behaviours(np.array(entry_steps) / STEP_COUNT)
        results = []
        for steps in split_batches(np.array(_BEHAVIOUR_STEPS), _BATCH_SIZE):
            scores = compute_user_similarity(similarities, steps.T / STEP_COUNT)
            closer_scores, farther_scores = np.split(scores, 2)
            results.append((closer_scores > farther_scores).T)
        return np.concatenate(results)

    initial_steps = _round_to_steps(initial_weights)
    triplet_count = score_triplets(initial_steps).shape[1]
    halves = np.array_split(np.random.default_rng(0).permutation(triplet_count), 2)
    choices = [_search_weights(score_triplets, initial_steps, half) for half in halves]
    correct_count = 0
    for (entry_steps, behaviour_row), test_half in zip(choices, reversed(halves), strict=True):
        correct_count += int(score_triplets(entry_steps)[behaviour_row, test_half].sum())
    entry_steps, behaviour_row = choices[0]
    return TunedWeights(
        entry_weights=_format_weights(ENTRY_FEATURES, entry_steps),
        behaviour_weights=_format_weights(BEHAVIOURS, _BEHAVIOUR_STEPS[behaviour_row]),
        correct_ratio=correct_count / triplet_count,
    )


def _search_weights(
    score_triplets: Callable[[Steps], Array], initial_steps: Steps, triplets: Indices
) -> tuple[Steps, int]:
    """Return the entry weights and the row of _BEHAVIOUR_STEPS that order most of `triplets` correctly."""

    def count_correct(entry_steps: Steps) -> Array:
        return score_triplets(entry_steps)[:, triplets].sum(axis=1)

    single_features = np.eye(len(ENTRY_FEATURES))
    best_steps = initial_steps
    for move_size in (STEP_COUNT, *_MOVE_SIZES):
        kept_weights = np.array(best_steps) * (1 - move_size / STEP_COUNT)
        candidates = [best_steps, *map(_round_to_steps, kept_weights + move_size * single_features)]
        best_steps = max(candidates, key=lambda steps: count_correct(steps).max())
    return best_steps, int(count_correct(best_steps).argmax())


def _round_to_steps(weights: Scores) -> Steps:
    """Return whole numbers that are nearly proportional to `weights`, and whose sum is STEP_COUNT."""
    boundaries = np.rint(STEP_COUNT * weights.cumsum() / weights.sum()).astype(int)
    return tuple(np.diff(boundaries, prepend=0).tolist())


def _format_weights(names: tuple[str, ...], steps: Steps) -> str:
    return ",".join(f"{name}={count / STEP_COUNT:g}" for name, count in zip(names, steps, strict=True) if count)
