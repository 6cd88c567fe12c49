"""Conversions between probabilities and log-odds."""

import math

import numpy as np

from streamer.arrays.types import LogOdds, Probabilities

_MIN_PROBABILITY = 1e-9


def compute_probabilities(log_odds: LogOdds) -> Probabilities:
    """Return the logistic function of `log_odds`, which may be infinite."""
    return (1 + np.tanh(np.divide(log_odds, 2, dtype=np.float64))) / 2


def compute_log_odds(probability: float) -> float:
    """Return the log-odds of `probability`. The result is finite."""
    return math.log(max(probability, _MIN_PROBABILITY) / max(1 - probability, _MIN_PROBABILITY))
