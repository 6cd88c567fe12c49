"""The settings that decide which pairs may be published as matches."""

from itertools import permutations

import numpy as np

from streamer.arrays import Array
from streamer.arrays.types import Mask, NetworkIndices, NetworkMasks
from streamer.limits import MAX_NETWORKS
from streamer.settings import NetworkPair, Settings
from streamer.state.account_registry import AccountRegistry


class MatchPolicy:
    """The threshold of each two networks, the network pairs that are disabled, and whether to require corroboration.

    The methods that take network indices cover the networks as of the last `register_networks`.
    """

    def __init__(self, registry: AccountRegistry, default_threshold: float) -> None:
        self.default_threshold = default_threshold
        self.require_corroboration = False
        self.disabled_network_masks: NetworkMasks = np.zeros(MAX_NETWORKS, np.int64)  # By network.
        self._registry = registry
        self._network_pairs: dict[frozenset[str], NetworkPair] = {}
        self._thresholds = np.full((MAX_NETWORKS, MAX_NETWORKS), default_threshold, float)  # By both network indices.
        self._network_count = 0

    @property
    def has_network_pairs(self) -> bool:
        """Whether any two networks have settings of their own."""
        return bool(self._network_pairs)

    def apply_settings(self, settings: Settings) -> None:
        """Read `require_corroboration` and `network_pairs`. Call it before any account is registered."""
        self.require_corroboration = settings.require_corroboration
        self._network_pairs = {frozenset(pair.networks): pair for pair in settings.network_pairs}

    def get_threshold(self, network: str, other_network: str) -> float:
        """Return the minimum probability of a match between two networks, given by their normalised names."""
        pair = self._network_pairs.get(frozenset((network, other_network)))
        return self.default_threshold if pair is None or pair.threshold is None else pair.threshold

    def is_enabled(self, network: str, other_network: str) -> bool:
        """Return whether the accounts of two networks, given by their normalised names, may be matched."""
        pair = self._network_pairs.get(frozenset((network, other_network)))
        return pair is None or pair.enabled

    def get_thresholds(self, networks: NetworkIndices, other_networks: NetworkIndices) -> Array:
        """Return `get_threshold` of each two network indices."""
        return self._thresholds[networks, other_networks]

    def are_disabled(self, networks: NetworkIndices, other_networks: NetworkIndices) -> Mask:
        """Return the negation of `is_enabled` for each two network indices."""
        return self.disabled_network_masks[networks] >> other_networks & 1 == 1

    def register_networks(self) -> bool:
        """Extend the tables to all networks of the registry. Returns whether that may have changed them."""
        names = self._registry.networks
        if not self._network_pairs or len(names) == self._network_count:
            return False
        self._network_count = len(names)
        for (index, name), (other_index, other_name) in permutations(enumerate(names), 2):
            self._thresholds[index, other_index] = self.get_threshold(name, other_name)
            if not self.is_enabled(name, other_name):
                self.disabled_network_masks[index] |= np.int64(1) << other_index
        return True
