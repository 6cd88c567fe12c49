"""Selects the owners whose pairs are given as labels."""

from itertools import pairwise

import numpy as np
from rapidfuzz.distance import Indel

from streamer.arrays import Array
from streamer.simulation.activity import sample_log_activity
from streamer.simulation.config import Shape
from streamer.simulation.population import NO_ACCOUNT, SyntheticPopulation
from streamer.simulation.profiles import ProfileFields, decode_json_members
from streamer.simulation.random import RandomStream, create_rng


def select_labelled_owners(
    config: Shape, population: SyntheticPopulation, profiles: ProfileFields, uniform: Array
) -> Array:
    """Return a mask of the labelled owners, given a `uniform` value for each. A bias does not change their number."""
    is_labelled = uniform < config.labelled
    max_bias = max(config.label_name_bias, config.label_activity_bias)
    if not max_bias:
        return is_labelled

    paired_owners = np.flatnonzero(np.bincount(population.owner) > 1)
    tie_breakers = uniform[paired_owners]
    scores = (1 - max_bias) * tie_breakers
    if config.label_name_bias:
        name_distances = _compute_name_distances(population.account[paired_owners], profiles)
        scores += config.label_name_bias * _compute_quantiles(name_distances, tie_breakers)
    if config.label_activity_bias:
        activity = _compute_min_activity(config, population)[paired_owners]
        scores += config.label_activity_bias * _compute_quantiles(-activity, tie_breakers)

    labelled_count = np.count_nonzero(is_labelled[paired_owners])
    is_labelled = np.zeros(population.owner_count, bool)
    is_labelled[paired_owners[np.argsort(scores, kind="stable")[:labelled_count]]] = True
    return is_labelled


def _compute_name_distances(owner_accounts: Array, profiles: ProfileFields) -> Array:
    """Return, for each row of `owner_accounts`, the mean name distance between its consecutive accounts."""
    mean_distances = []
    for accounts in owner_accounts.tolist():
        fields = [
            decode_json_members(profiles.initial.get(account, "")) for account in accounts if account != NO_ACCOUNT
        ]
        distances = [_compute_name_distance(*pair) for pair in pairwise(fields)]
        mean_distances.append(sum(distances) / len(distances))
    return np.array(mean_distances)


def _compute_name_distance(fields: dict[str, object], other_fields: dict[str, object]) -> float:
    """Return the smaller of the normalised edit distances of two profiles' handles and display names, or else 1."""
    distances = (
        Indel.normalized_distance(str(fields[key]).lower(), str(other_fields[key]).lower())
        for key in ("handle", "name")
        if key in fields and key in other_fields
    )
    return min(distances, default=1.0)


def _compute_min_activity(config: Shape, population: SyntheticPopulation) -> Array:
    """Return, by owner, a value that rises with the posts of the least active account, or if none post, the follows."""
    if not config.posts:
        return population.prominence
    log_activity = sample_log_activity(config, population, create_rng(config.seed, RandomStream.ACTIVITY))
    min_activity = np.full(population.owner_count, np.inf)
    np.minimum.at(min_activity, population.owner, log_activity)
    return min_activity


def _compute_quantiles(values: Array, tie_breakers: Array) -> Array:
    """Return the rank of each of `values` in ascending order, scaled to [0, 1)."""
    return np.argsort(np.lexsort((tie_breakers, values))) / max(len(values), 1)
