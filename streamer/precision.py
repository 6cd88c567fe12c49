"""The precision of the matches, as measured by labels on a random sample of them."""

from math import sqrt

from msgspec import Struct

_NORMAL_QUANTILE = 1.96  # Of a two-sided 95% interval.


class Precision(Struct):
    """The share of `labelled` random matches that were `confirmed`, with its 95% Wilson score interval."""

    labelled: int
    confirmed: int
    estimate: float
    lower: float
    upper: float


def estimate_precision(confirmed_count: int, labelled_count: int) -> Precision:
    """Return the precision that `confirmed_count` of a positive `labelled_count` give."""
    estimate = confirmed_count / labelled_count
    pseudo_count = _NORMAL_QUANTILE**2
    centre = (confirmed_count + pseudo_count / 2) / (labelled_count + pseudo_count)
    deviation = sqrt(confirmed_count * (1 - estimate) + pseudo_count / 4) / (labelled_count + pseudo_count)
    lower = max(0.0, centre - _NORMAL_QUANTILE * deviation)
    upper = min(1.0, centre + _NORMAL_QUANTILE * deviation)
    return Precision(labelled_count, confirmed_count, round(estimate, 4), round(lower, 4), round(upper, 4))
