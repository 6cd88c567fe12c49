"""Corroboration: support for a pair from evidence that cannot be copied from a public profile."""

from collections.abc import Sequence

import numpy as np

from streamer.arrays.types import LogOdds, Mask

BEHAVIOUR_KINDS = ("interests", "friends")
"""The kinds of evidence that come from what an account does, and not from what its profile says."""
MIN_BEHAVIOUR_WEIGHT = 2.0
"""Behaviour corroborates a pair if the sum of its match weights is at least this many log-odds."""


def is_corroborated(match_weights: LogOdds, evidence_kinds: Sequence[str]) -> Mask:
    """Return whether behaviour corroborates each pair.

    `match_weights` has a row for each pair and a column for each of `evidence_kinds`, with NaN for missing evidence.
    """
    behaviour_weights = np.zeros(len(match_weights), np.float32)
    for column, kind in enumerate(evidence_kinds):
        if kind in BEHAVIOUR_KINDS:
            weights = match_weights[:, column]
            behaviour_weights += np.where(np.isnan(weights), 0, weights)
    return behaviour_weights >= MIN_BEHAVIOUR_WEIGHT
