"""The roles of accounts: which are bots, which are clones, and whom the clones copy."""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array
from streamer.simulation.config import Shape
from streamer.simulation.random import RandomStream, create_rng

_MIN_GENUINE_ACCOUNTS_PER_NETWORK = 2
"""A network needs this many accounts that are neither clones nor bots, to have follows, posts and victims."""
_VICTIM_ON_SAME_NETWORK_PROBABILITY = 0.5


class AccountRoles(NamedTuple):
    """Masks by account index, and the victim's account index by that of its clone.

    A clone is either silent or a scammer. Clones and bots are the only accounts of their owners.
    """

    is_bot: Array
    is_clone: Array
    is_scammer: Array
    victims: dict[int, int]

    @property
    def is_spammer(self) -> Array:
        """By account, whether it posts spam or scam text instead of its owner's text."""
        return self.is_bot | self.is_scammer


def sample_roles(config: Shape, networks: Array, owners: Array, owner_accounts: Array) -> AccountRoles:
    """Select the clones and bots among the unpaired accounts.

    `networks` and `owners` are by account. `owner_accounts` is by owner and network, and negative for no account.
    """
    rng = create_rng(config.seed, RandomStream.ROLES)
    is_bot, is_clone, is_scammer = np.zeros((3, config.accounts), bool)
    roles = AccountRoles(is_bot, is_clone, is_scammer, victims={})
    if not config.clones + config.bots:
        return roles

    candidates = rng.permutation(_list_candidates(config, networks, owners))
    clone_count = round(config.clones * config.accounts)
    clones = candidates[:clone_count]
    roles.is_clone[clones] = True
    roles.is_scammer[clones[round(config.silent_clones * len(clones)) :]] = True
    roles.is_bot[candidates[clone_count:][: round(config.bots * config.accounts)]] = True

    is_genuine = ~(roles.is_clone | roles.is_bot)
    for network in np.unique(networks[clones]).tolist():
        network_clones = clones[networks[clones] == network]
        possible_victims = np.flatnonzero(is_genuine & (networks != network))
        is_on_same_network = owner_accounts[owners[possible_victims], network] >= 0
        victims = _sample_victims(rng, possible_victims, is_on_same_network, len(network_clones))
        roles.victims.update(zip(network_clones.tolist(), victims.tolist(), strict=True))
    return roles


def _list_candidates(config: Shape, networks: Array, owners: Array) -> Array:
    """Return the unpaired accounts, except for the hub and those that a network needs to keep as genuine."""
    is_candidate = np.bincount(owners)[owners] == 1
    is_candidate[0] &= not (config.hub_posts or config.hub_followers)
    for network in range(config.networks):
        is_on_network = networks == network
        genuine_count = np.count_nonzero(is_on_network & ~is_candidate)
        missing_count = max(_MIN_GENUINE_ACCOUNTS_PER_NETWORK - genuine_count, 0)
        is_candidate[np.flatnonzero(is_on_network & is_candidate)[:missing_count]] = False
    return np.flatnonzero(is_candidate)


def _sample_victims(rng: np.random.Generator, accounts: Array, is_on_same_network: Array, count: int) -> Array:
    """Return `count` of `accounts`, of which half have `is_on_same_network` if accounts of both kinds exist."""
    same_network_count = int(is_on_same_network.sum())
    weights = np.where(
        is_on_same_network,
        _VICTIM_ON_SAME_NETWORK_PROBABILITY / max(same_network_count, 1),
        (1 - _VICTIM_ON_SAME_NETWORK_PROBABILITY) / max(len(accounts) - same_network_count, 1),
    )
    return rng.choice(accounts, count, p=weights / weights.sum())
