"""The registry of all accounts that the matching and similarity stages know."""

import numpy as np

from streamer import limits
from streamer.arrays import KeyIndex, ensure_capacity
from streamer.arrays.types import AccountIndices, AccountKeys
from streamer.decoding import UNDATED
from streamer.errors import StreamerError
from streamer.explanation import Card
from streamer.state.account_features import AccountFeatures
from streamer.state.attributes import (
    EMPTY_ATTRIBUTES,
    PROFILE_FIELDS,
    ProfileAttributes,
    StoredLabel,
    decode_attributes,
    decode_labels,
    decode_profile,
)

_MESSAGEPACK_FALSE = b"\xc2"
_NO_NETWORK = -1


class AccountRegistry:
    """Assigns each account key a dense index, and stores the accounts' names and attributes by that index.

    An account's id is empty until its features arrive, and again once it is erased.
    """

    def __init__(self) -> None:
        self.key_index = KeyIndex()
        self.networks: list[str] = []
        self.network_indices = np.zeros(0, np.int64)  # Into `networks`.
        self.account_ids = np.zeros(0, object)
        self.is_active = np.zeros(0, bool)  # Whether the account may be in a match.
        self.is_discoverable = np.zeros(0, bool)  # Whether it may be in a list of candidates or similar accounts.
        self._attributes = np.zeros(0, object)
        self._has_rejected_network = False  # Whether an account was omitted because `networks` was full.

    def __len__(self) -> int:
        return len(self.key_index)

    @property
    def free_capacity(self) -> int:
        """The number of accounts that can still be registered."""
        return limits.MAX_ACCOUNTS - len(self)

    @property
    def needs_rebuild(self) -> bool:
        """Whether an account was omitted because of `MAX_NETWORKS` although a network has only erased accounts.

        A network's index is never reused, so only a new registry can accept that account.
        """
        if not self._has_rejected_network:
            return False
        used_network_indices = np.unique(self.network_indices[self.account_ids != ""])
        return len(used_network_indices) < len(self.networks)

    def register_keys(self, keys: AccountKeys) -> AccountIndices:
        """Return the index of each of `keys`, assigning one to each new key.

        Raises StreamerError, and registers nothing, if the new keys exceed `free_capacity`.
        """
        if len(keys) > self.free_capacity:
            new_keys = np.unique(keys[self.key_index.get(keys) < 0])
            if len(new_keys) > self.free_capacity:
                subject = "the number of accounts, including those that are only referenced,"
                raise StreamerError(limits.format_limit_error("MAX_ACCOUNTS", subject))
        account_indices = self.key_index.add(keys)
        if len(self) > len(self.network_indices):
            self._resize_arrays()
        return account_indices

    def update_accounts(self, account_indices: AccountIndices, accounts: AccountFeatures) -> AccountIndices:
        """Store the names and attributes of `accounts`. Returns the indices that are new, erased or changed."""
        attributes = np.array(accounts.attributes, object)
        attributes[np.array(accounts.names, object) == ""] = b""
        changed_rows = np.flatnonzero(self._attributes[account_indices] != attributes)

        index_by_network = {network: index for index, network in enumerate(self.networks)}
        network_indices = []
        account_ids = []
        active_flags = []
        discoverable_flags = []
        for row in changed_rows.tolist():
            network, _, account_id = accounts.names[row].partition("/")
            if account_id and network not in index_by_network:
                if len(self.networks) < limits.MAX_NETWORKS:
                    index_by_network[network] = len(self.networks)
                    self.networks.append(network)
                else:
                    self._has_rejected_network = True
            has_network = network in index_by_network
            is_active = is_discoverable = has_network
            if has_network and _MESSAGEPACK_FALSE in attributes[row]:  # Few accounts have one, and decoding is slower.
                profile = decode_profile(attributes[row])
                is_active = profile.get("active", True)
                is_discoverable = is_active and profile.get("discoverable", True)
            network_indices.append(index_by_network.get(network, _NO_NETWORK))
            account_ids.append(account_id if has_network else "")
            active_flags.append(is_active)
            discoverable_flags.append(is_discoverable)

        changed_indices = account_indices[changed_rows]
        # An erased account keeps its network index, which is needed to find and remove its pairs.
        self.network_indices[changed_indices] = np.where(
            np.array(network_indices) == _NO_NETWORK, self.network_indices[changed_indices], network_indices
        )
        self.account_ids[changed_indices] = account_ids
        self.is_active[changed_indices] = active_flags
        self.is_discoverable[changed_indices] = discoverable_flags
        self._attributes[changed_indices] = attributes[changed_rows]
        return changed_indices

    def find_account_index(self, key: int) -> int | None:
        """Return the index of `key`, or None if the account is unknown or has no id."""
        account_index = int(self.find_account_indices(np.array([key]))[0])
        return account_index if account_index >= 0 else None

    def find_account_indices(self, keys: AccountKeys) -> AccountIndices:
        """Return the index of each of `keys`, or -1 if the account is unknown or has no id."""
        account_indices = self.key_index.get(keys)
        known_rows = np.flatnonzero(account_indices >= 0)
        account_indices[known_rows[self.account_ids[account_indices[known_rows]] == ""]] = -1
        return account_indices

    def get_name(self, account_index: int) -> str:
        """Return "network/account", or an empty string if the account has no id."""
        account_id = self.account_ids[account_index]
        return f"{self.networks[self.network_indices[account_index]]}/{account_id}" if account_id else ""

    def get_profile(self, account_index: int) -> ProfileAttributes:
        """Return the profile fields that have a value."""
        return decode_profile(self._attributes[account_index] or EMPTY_ATTRIBUTES)

    def get_oldest_profile_time(self, account_index: int) -> int:
        """Return the time of the profile field that has been unchanged for longest, or UNDATED if there is none."""
        fields = decode_attributes(self._attributes[account_index] or EMPTY_ATTRIBUTES)
        return min((time for field, (time, _) in fields.items() if field in PROFILE_FIELDS), default=UNDATED)

    def get_card(self, account_index: int) -> Card:
        """Return the account's network, id and profile."""
        network = self.networks[self.network_indices[account_index]]
        return Card(network, self.account_ids[account_index], **self.get_profile(account_index))

    def get_labels(self, account_index: int) -> dict[int, StoredLabel]:
        """Return the labels that this account stores, by the other account's key."""
        return decode_labels(self._attributes[account_index])

    def _resize_arrays(self) -> None:
        previous_capacity = len(self.network_indices)
        self.network_indices = ensure_capacity(self.network_indices, len(self))
        self.is_active = ensure_capacity(self.is_active, len(self))
        self.is_discoverable = ensure_capacity(self.is_discoverable, len(self))
        self.account_ids = ensure_capacity(self.account_ids, len(self))
        self.account_ids[previous_capacity:] = ""
        self._attributes = ensure_capacity(self._attributes, len(self))
        self._attributes[previous_capacity:] = b""
