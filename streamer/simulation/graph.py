"""The follow graphs. An edge's target is a hash of its owner and its rank, so no edge is stored."""

from enum import IntEnum
from math import gcd

import numpy as np

from streamer.arrays import Array
from streamer.simulation.config import Shape
from streamer.simulation.population import NO_ACCOUNT, SyntheticPopulation
from streamer.simulation.random import RandomStream, WeightedSampler, create_rng, hash_to_uniform

_CALIBRATION_ITERATIONS = 4
_MAX_CALIBRATION_SAMPLE_SIZE = 50_000
_STRIDE_FRACTION = 0.618
"""The golden ratio, which spreads consecutive follows evenly over the accounts."""
_CIRCLE_FRACTION = 0.7
"""The fraction of the edges inside a community that are also inside the owner's circle."""


class _HashKey(IntEnum):
    SCOPE = 100
    TARGET = 101
    IS_SHARED = 102
    IS_TRIANGLE = 103
    FIRST_HOP = 104
    SECOND_HOP = 105
    IS_RETAINED = 106
    FOLLOWS_HUB = 107


class GraphGenerator:
    """Generates about `follow_count` follows in a scattered order, and then repeats them.

    Each account has one candidate edge for each rank below its owner's degree. A candidate edge becomes a follow if
    the account retains it and the target owner has an account on the same network. Clones have no edges.
    """

    def __init__(self, config: Shape, population: SyntheticPopulation, follow_count: int) -> None:
        rng = create_rng(config.seed, RandomStream.GRAPH)
        self._config = config
        self._population = population
        self._salt = population.salt

        degree_weights = np.exp(config.degree_spread * population.prominence)
        popularity = degree_weights * rng.lognormal(0, 0.6 * config.degree_spread, population.owner_count)
        self._global_sampler = WeightedSampler(popularity)
        self._local_sampler = WeightedSampler(np.sqrt(degree_weights))
        density = config.density_ratio ** -np.linspace(0, 1, config.networks)
        engagement = np.exp(-config.engagement_spread * np.abs(rng.normal(size=config.accounts)))
        self._retention_probabilities = density[population.network] * engagement
        self._calibrate_degrees(rng, degree_weights, follow_count)

        # A stride that is coprime to the number of candidate edges visits each of them once per cycle.
        self._stride = round(self._edge_count * _STRIDE_FRACTION)
        while gcd(self._stride, self._edge_count) != 1:
            self._stride += 1
        self._next_edge = 0
        self._buffered_follows = np.empty((0, 2), np.int64)

    def generate_follows(self, count: int) -> Array:
        """Return the next `count` follows, as rows of follower and target account."""
        while len(self._buffered_follows) < count:
            steps = np.arange(2 * count + 64)
            edges = (self._next_edge + steps * self._stride) % self._edge_count
            self._next_edge = (self._next_edge + len(steps) * self._stride) % self._edge_count
            self._buffered_follows = np.concatenate([self._buffered_follows, self._compute_follows(edges)])
        follows = self._buffered_follows[:count]
        self._buffered_follows = self._buffered_follows[count:]
        return follows

    def sample_neighbours(self, accounts: Array, uniform: Array) -> Array:
        """Return a neighbour of each account, or `NO_ACCOUNT`. Low-ranked edges are the most probable."""
        degrees = self._degrees[self._population.owner[accounts]]
        ranks = (uniform**2 * (3 + degrees)).astype(np.int64)
        return self._compute_target_accounts(accounts, ranks)

    def _calibrate_degrees(self, rng: np.random.Generator, degree_weights: Array, follow_count: int) -> None:
        """Scale the owners' degrees until about `follow_count` candidate edges become follows."""
        population = self._population
        mean_degree = max(follow_count / self._config.accounts, 1.0)
        rounding_offsets = rng.random(population.owner_count)
        for _ in range(_CALIBRATION_ITERATIONS):
            follow_rate = 0.0
            while not follow_rate:
                max_degree = max(population.owner_count / 2, 2 * mean_degree)
                degrees = np.minimum(mean_degree * degree_weights / degree_weights.mean(), max_degree)
                self._degrees = np.maximum(degrees + rounding_offsets, 1).astype(np.int64)
                self._edge_ends = np.cumsum(self._degrees[population.owner])
                self._edge_count = int(self._edge_ends[-1])

                sample_size = min(_MAX_CALIBRATION_SAMPLE_SIZE, 20 * self._edge_count)
                sampled_edges = np.unique(rng.integers(self._edge_count, size=sample_size))
                follow_rate = len(self._compute_follows(sampled_edges)) / len(sampled_edges)
                if follow_rate:
                    mean_degree *= max(follow_count, 1) / (follow_rate * self._edge_count)
                else:
                    mean_degree *= 2

    def _compute_follows(self, edges: Array) -> Array:
        """Return the follows among the candidate edges with indices `edges`, as rows of follower and target."""
        population = self._population
        accounts = np.searchsorted(self._edge_ends, edges, "right")
        owners = population.owner[accounts]
        ranks = edges - self._edge_ends[accounts] + self._degrees[owners]
        targets = self._compute_target_accounts(accounts, ranks)

        retention_draws = hash_to_uniform(self._salt, owners, ranks, _HashKey.IS_RETAINED)
        is_retained = retention_draws < self._retention_probabilities[accounts]
        hub_draws = hash_to_uniform(self._salt, owners, _HashKey.FOLLOWS_HUB)
        is_hub_edge = (ranks == 0) & (hub_draws < self._config.hub_followers)
        targets[is_hub_edge] = population.account[population.hub_owner, population.network[accounts[is_hub_edge]]]

        is_follow = (is_retained | is_hub_edge) & (targets != NO_ACCOUNT) & (targets != accounts)
        is_follow &= ~population.roles.is_clone[accounts]
        return np.column_stack([accounts, targets])[is_follow]

    def _compute_target_accounts(self, accounts: Array, ranks: Array) -> Array:
        """Return the target of each account's edge of the given rank, or `NO_ACCOUNT`."""
        owners = self._population.owner[accounts]
        networks = self._population.network[accounts]
        target_owners = self._compute_direct_targets(owners, ranks, networks)

        triangle_draws = hash_to_uniform(self._salt, owners, ranks, _HashKey.IS_TRIANGLE)
        is_triangle = (ranks > 0) & (triangle_draws < self._config.triangles)
        target_owners[is_triangle] = self._compute_two_hop_targets(
            owners[is_triangle], ranks[is_triangle], networks[is_triangle]
        )

        targets = self._population.account[target_owners, networks].astype(np.int64)
        return np.where((targets == accounts) | self._population.roles.is_clone[targets], NO_ACCOUNT, targets)

    def _compute_two_hop_targets(self, owners: Array, ranks: Array, networks: Array) -> Array:
        """Return, for each owner, a neighbour of one of its neighbours of lower rank."""
        first_hop_ranks = hash_to_uniform(self._salt, owners, ranks, _HashKey.FIRST_HOP) * ranks
        neighbours = self._compute_direct_targets(owners, first_hop_ranks.astype(np.int64), networks)
        second_hop_ranks = hash_to_uniform(self._salt, owners, ranks, _HashKey.SECOND_HOP) * self._degrees[neighbours]
        return self._compute_direct_targets(neighbours, second_hop_ranks.astype(np.int64), networks)

    def _compute_direct_targets(self, owners: Array, ranks: Array, networks: Array) -> Array:
        """Return target owners from the circle, the community or the whole population.

        An edge stays inside a group only if its rank is below the size of the group.
        """
        population = self._population
        is_shared = hash_to_uniform(self._salt, owners, ranks, _HashKey.IS_SHARED) < self._config.edge_overlap
        network_keys = np.where(is_shared, 0, networks + 1)
        scope_draws = hash_to_uniform(self._salt, owners, ranks, network_keys, _HashKey.SCOPE)
        target_draws = hash_to_uniform(self._salt, owners, ranks, network_keys, _HashKey.TARGET)

        targets = self._global_sampler.sample_indices(target_draws, 0, population.owner_count)
        for partition, fraction in ((population.communities, 1), (population.circles, _CIRCLE_FRACTION)):
            start = partition.start[owners]
            end = partition.end[owners]
            local = np.flatnonzero((scope_draws < fraction * self._config.clustering) & (ranks < end - start))
            targets[local] = self._local_sampler.sample_indices(target_draws[local], start[local], end[local])
        return targets
