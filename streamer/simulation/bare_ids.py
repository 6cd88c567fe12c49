"""Generates follows of bare ids: ids of which no other event says anything."""

import numpy as np

from streamer.simulation.activity import EventColumns
from streamer.simulation.config import Shape
from streamer.simulation.population import SyntheticPopulation
from streamer.simulation.random import RandomStream, WeightedSampler, create_rng


class BareFollowGenerator:
    """Generates one follow for each bare id. An account's share of them is proportional to its owner's degree."""

    def __init__(self, config: Shape, population: SyntheticPopulation) -> None:
        self._rng = create_rng(config.seed, RandomStream.BARE_IDS)
        self._account_count = config.accounts
        degree_weights = np.exp(config.degree_spread * population.prominence[population.owner])
        self._follower_sampler = WeightedSampler(degree_weights * ~population.roles.is_clone)
        self._next_number = 1

    def generate_follows(self, count: int, start: float, end: float) -> EventColumns:
        """Return follows of `count` new bare ids between the days `start` and `end`."""
        accounts = self._follower_sampler.sample_indices(self._rng.random(count), 0, self._account_count)
        numbers = range(self._next_number, self._next_number + count)
        self._next_number += count
        json_fields = [f',"target":"bare{number}"' for number in numbers]
        return EventColumns("follow", accounts, self._rng.uniform(start, end, count), json_fields)
