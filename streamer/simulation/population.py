"""The assignment of accounts to owners and networks, and of owners to communities and circles."""

import numpy as np

from streamer.arrays import Array
from streamer.simulation.config import Shape
from streamer.simulation.random import RandomStream, create_rng
from streamer.simulation.roles import sample_roles

NO_ACCOUNT = -1
_NETWORK_NAMES = ("forum", "chat", "photos", "video", "blog")
_MEAN_CIRCLE_SIZE = 8
_FIRST_ACCOUNT_NUMBER = 1000


class OwnerPartition:
    """A partition of the owners into groups of consecutive indices.

    Owner `i` is in group `group[i]`, whose members are the owners in [`start[i]`, `end[i]`).
    """

    def __init__(self, group_starts: Array, owner_count: int) -> None:
        boundaries = np.union1d([0, owner_count], group_starts[group_starts < owner_count]).astype(np.int64)
        self.group = np.repeat(np.arange(len(boundaries) - 1), np.diff(boundaries))
        self.start = boundaries[self.group]
        self.end = boundaries[self.group + 1]

    def sample_members(self, owners: Array, uniform: Array) -> Array:
        """Map each `uniform` value to a member of the group of the corresponding owner."""
        start = self.start[owners]
        return start + (uniform * (self.end[owners] - start)).astype(np.int64)


class SyntheticPopulation:
    """The owners and their accounts. Account indices are in order of network.

    Attributes:
        salt: The salt of every `hash_to_uniform` call for this data set.
        network, owner, account_ids: By account, its network index, its owner index and its id.
        network_starts: By network, the index of its first account; then the number of accounts.
        account: By owner and network, the account index or `NO_ACCOUNT`.
        hub_owner: The owner that `Shape.hub_followers` applies to.
        prominence: By owner, a standard normal value that raises both degree and activity.
        language: By account, the index of its owner's language.
        roles: The clones and bots.
    """

    def __init__(self, config: Shape) -> None:
        rng = create_rng(config.seed, RandomStream.POPULATION)
        self.salt = int(rng.integers(2**62))
        self.network_names = [_get_network_name(network) for network in range(config.networks)]
        if config.duplicates:
            self.network_names[-1] = self.network_names[0]

        account_counts = _sample_account_counts(config, rng)
        self.owner_count = len(account_counts)
        # Round-robin assignment puts the consecutive accounts of one owner on different networks.
        round_robin_networks = np.arange(config.accounts) % config.networks
        network_order = np.argsort(round_robin_networks, kind="stable")
        self.network = round_robin_networks[network_order]
        self.owner = np.repeat(rng.permutation(self.owner_count), account_counts)[network_order]
        self.network_starts = np.searchsorted(self.network, np.arange(config.networks + 1))
        self.account = np.full((self.owner_count, config.networks), NO_ACCOUNT, np.int32)
        self.account[self.owner, self.network] = np.arange(config.accounts)
        self.hub_owner = int(self.owner[0])

        community_starts = _sample_group_starts(rng, config.community, self.owner_count)
        circle_starts = _sample_group_starts(rng, _MEAN_CIRCLE_SIZE, self.owner_count)
        self.communities = OwnerPartition(community_starts, self.owner_count)
        self.circles = OwnerPartition(np.concatenate([community_starts, circle_starts]), self.owner_count)
        self.prominence = rng.normal(size=self.owner_count)
        self.language = _sample_languages(config, self.owner_count)[self.owner]
        self.roles = sample_roles(config, self.network, self.owner, self.account)

        account_numbers = rng.permutation(config.accounts) + _FIRST_ACCOUNT_NUMBER
        account_ids = [
            f"{self.network_names[network][0]}{number}"
            for network, number in zip(self.network.tolist(), account_numbers.tolist(), strict=True)
        ]
        self.account_ids = np.array(account_ids, object)


def _get_network_name(network: int) -> str:
    return _NETWORK_NAMES[network] if network < len(_NETWORK_NAMES) else f"site{network + 1}"


def _sample_account_counts(config: Shape, rng: np.random.Generator) -> Array:
    """Return the number of accounts of each owner. They sum to `config.accounts`."""
    paired_count = round(config.accounts * config.paired) if config.networks > 1 else 0
    counts = 2 + rng.binomial(max(config.networks - 2, 0), config.extra_accounts, paired_count // 2)
    # The first owner is limited to `paired_count` accounts, or there would be no pairs when that is small.
    counts[:1] = np.minimum(counts[:1], paired_count)
    counts = counts[np.cumsum(counts) <= paired_count]
    return np.concatenate([counts, np.ones(config.accounts - counts.sum(), np.int64)])


def _sample_languages(config: Shape, owner_count: int) -> Array:
    """Return the language index of each owner."""
    rng = create_rng(config.seed, RandomStream.OWNER_LANGUAGES)
    weights = 1 / np.arange(1, config.languages + 1) ** 2
    return rng.choice(config.languages, owner_count, p=weights / weights.sum())


def _sample_group_starts(rng: np.random.Generator, mean_size: float, group_count: int) -> Array:
    sizes = 1 + rng.gamma(2, (mean_size - 1) / 2, group_count).round()
    return np.cumsum(sizes)
