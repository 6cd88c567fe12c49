"""Bounds on the match weight of two names, from how rare they are."""

import numpy as np

from streamer.arrays import Array
from streamer.arrays.types import LogOdds, Mask
from streamer.comparison.names.world_frequencies import COMMON_HOLDER_COUNT, MIN_HOLDER_COUNT

_EQUAL_NAME_WEIGHT_BY_SURPRISAL = {0: 0.0, 15: 13.75, 20: 14.5, 40: 17.5}
"""Interpolation points, from bits to log-odds. The n-gram model overestimates the rarity of long names."""
_SHARED_NAME_PENALTY = 6
"""The weight of equal names falls by this times the logarithm of the number of owners that have the name."""

# The log-odds that agreement on a name can reach alone.
_COMMON_NAME_LOG_ODDS = 0.5
_SERIAL_NAME_LOG_ODDS = -1.0
_RARITY_SLOPE = 4
"""For a name that is not quite common, those log-odds rise by this for each nat of rarity."""
_MIN_WEIGHT_LIMIT = 1.5
TYPICAL_EQUAL_NAME_WEIGHT = 14
_LIMIT_SLOPE = 0.2


def compute_equal_name_weights(surprisals: Array, log_owner_counts: Array) -> LogOdds:
    """Return the Fellegi-Sunter weight of exact agreement on names with these surprisals, in bits.

    The MLP gives less, because it is trained on populations in which half of the accounts have a match.
    """
    weights = np.interp(
        surprisals, list(_EQUAL_NAME_WEIGHT_BY_SURPRISAL), list(_EQUAL_NAME_WEIGHT_BY_SURPRISAL.values())
    )
    return weights - _SHARED_NAME_PENALTY * log_owner_counts


def compute_max_log_odds(log_holder_counts: Array, is_serial: Mask) -> LogOdds:
    """Return the log-odds that agreement on each name can reach alone, or infinity if it is rare in the world."""
    log_rarities = np.maximum(np.log(COMMON_HOLDER_COUNT) - log_holder_counts, 0)
    log_odds = np.where(is_serial, _SERIAL_NAME_LOG_ODDS, _COMMON_NAME_LOG_ODDS + _RARITY_SLOPE * log_rarities)
    return np.where(is_serial | (log_holder_counts >= np.log(MIN_HOLDER_COUNT)), log_odds, np.inf).astype(np.float32)


def compute_weight_limits(max_log_odds: LogOdds, priors: LogOdds) -> LogOdds:
    """Return the weights that lead from `priors` to `max_log_odds`, or 0 for no limit."""
    return np.where(np.isfinite(max_log_odds), np.maximum(max_log_odds - priors, _MIN_WEIGHT_LIMIT), 0)


def apply_weight_limits(weights: LogOdds, limits: LogOdds) -> LogOdds:
    """Return `weights` within `limits`. A lower weight gets a lower limit, so that competing pairs keep their order."""
    deficits = np.maximum(TYPICAL_EQUAL_NAME_WEIGHT - weights, 0)
    return np.minimum(weights, np.maximum(limits - _LIMIT_SLOPE * deficits, limits / 2))
