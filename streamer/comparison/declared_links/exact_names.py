"""Finds accounts with exactly the same handle or display name, which can contradict a mention."""

from collections import Counter

import numpy as np
from xxhash import xxh3_64_intdigest

from streamer.arrays import EMPTY_INDICES, Ragged, ensure_capacity, union_sorted
from streamer.arrays.types import AccountIndices, Mask, NetworkMasks
from streamer.comparison.index.inverted_index import InvertedIndex
from streamer.comparison.index.sparse_vectors import WEIGHT_CODE_MASK
from streamer.comparison.names.ngrams import NAMES_PER_ACCOUNT, extract_username, normalize_name
from streamer.comparison.names.placeholders import fold_text, remove_placeholders
from streamer.comparison.names.world_frequencies import MIN_HOLDER_COUNT, estimate_log_holder_counts
from streamer.state.account_registry import AccountRegistry
from streamer.state.attributes import ProfileAttributes

_MIN_NAME_LENGTH = 6
"""Shorter names are equal by chance."""
_MAX_SAME_NAME_COUNT = 4
"""A name that more accounts on one network have contradicts nothing."""
_MAX_DOCUMENT_FREQUENCY = 64


class ExactNameIndex:
    """The hashes of each account's handle and display name. A name that is missing or too short has the hash 0."""

    def __init__(self, registry: AccountRegistry) -> None:
        self._registry = registry
        self._hashes = np.zeros((0, NAMES_PER_ACCOUNT), np.int64)
        self._updated_hashes = np.zeros(0, np.int64)  # Of the latest update's accounts, before and after it.
        self._dependent_indices = EMPTY_INDICES  # The accounts whose same-name accounts have been searched for.
        self._index = InvertedIndex(registry, _MAX_DOCUMENT_FREQUENCY)

    @staticmethod
    def hash_names(profiles: list[ProfileAttributes]) -> Ragged:
        """Return NAMES_PER_ACCOUNT hashes for each profile, which ignore case and punctuation."""
        names = [fold_text(name) for profile in profiles for name in read_names(profile)]
        digests = [xxh3_64_intdigest(name.encode()) if len(name) >= _MIN_NAME_LENGTH else 0 for name in names]
        return Ragged.from_sizes(np.full(len(profiles), NAMES_PER_ACCOUNT), np.array(digests, np.uint64).view(np.int64))

    def update_accounts(self, account_indices: AccountIndices, name_hashes: Ragged) -> None:
        """Store and index the results of `hash_names`."""
        self._hashes = ensure_capacity(self._hashes, len(self._registry))
        hashes = name_hashes.data.reshape(-1, NAMES_PER_ACCOUNT)
        self._updated_hashes = np.append(self._hashes[account_indices], hashes)
        is_changed = (self._hashes[account_indices] != hashes).any(axis=1)
        self._hashes[account_indices] = hashes
        hashes = hashes[is_changed]
        is_indexed = hashes != 0
        elements = (hashes[is_indexed] | WEIGHT_CODE_MASK).astype(np.uint32)
        vectors = Ragged.from_sizes(is_indexed.sum(axis=1), elements)
        self._index.update_accounts(account_indices[is_changed], vectors, NAMES_PER_ACCOUNT)

    def find_affected_accounts(self) -> AccountIndices:
        """Return the accounts for which the latest update may have changed a result of `detect_contradictions`."""
        hashes = self._hashes[self._dependent_indices]
        return self._dependent_indices[(np.isin(hashes, self._updated_hashes) & (hashes != 0)).any(axis=1)]

    def detect_contradictions(
        self, first_indices: AccountIndices, second_indices: AccountIndices, network_masks: NetworkMasks
    ) -> Mask:
        """Return whether the accounts of each pair share no name, while each shares one on the other's network.

        `network_masks` has, by account, the networks on which it can have a same-name account.
        """
        is_contradicted = ~self._find_shared_names(first_indices, second_indices).any(axis=1)
        if not is_contradicted.any():
            return is_contradicted
        self._dependent_indices = union_sorted(
            self._dependent_indices, first_indices[is_contradicted], second_indices[is_contradicted]
        )
        for sources, targets in ((first_indices, second_indices), (second_indices, first_indices)):
            rows = np.flatnonzero(is_contradicted)
            is_contradicted[rows] = self._has_same_name_account(sources[rows], targets[rows], network_masks)
        return is_contradicted

    def _find_shared_names(self, first_indices: AccountIndices, second_indices: AccountIndices) -> Mask:
        """Return, by pair and name of the first account, whether the second account has that name too."""
        first_hashes = self._hashes[first_indices]
        is_equal = first_hashes[:, :, None] == self._hashes[second_indices][:, None, :]
        return is_equal.any(axis=2) & (first_hashes != 0)

    def _has_same_name_account(
        self, source_indices: AccountIndices, target_indices: AccountIndices, network_masks: NetworkMasks
    ) -> Mask:
        """Return whether each source shares a rare name with an account on the network of its target."""
        if not len(source_indices):
            return np.zeros(0, bool)
        networks = self._registry.network_indices
        queries, candidates = self._index.find_candidates(
            np.unique(source_indices), network_masks, NAMES_PER_ACCOUNT * _MAX_SAME_NAME_COUNT + 1
        )
        rows, fields = np.nonzero(self._find_shared_names(queries, candidates))
        counts = Counter(zip(queries[rows].tolist(), networks[candidates[rows]].tolist(), fields.tolist(), strict=True))
        vertices = {
            (account_index, network)
            for (account_index, network, field), count in counts.items()
            if count <= _MAX_SAME_NAME_COUNT
            and is_rare_name(read_names(self._registry.get_profile(account_index))[field])
        }
        source_vertices = zip(source_indices.tolist(), networks[target_indices].tolist(), strict=True)
        return np.array([vertex in vertices for vertex in source_vertices], bool)


def read_names(profile: ProfileAttributes) -> tuple[str, str]:
    """Return the username in the handle, and the display name, in the order of `ExactNameIndex.hash_names`."""
    handle = profile.get("handle", "")
    return handle and extract_username(handle), profile.get("name", "")


def is_rare_name(name: str) -> bool:
    """Return whether `name` is neither a placeholder nor common in the world."""
    letters = normalize_name(remove_placeholders(name)).replace(" ", "").encode()
    return bool(letters) and estimate_log_holder_counts(Ragged.from_bytes([letters]))[0] < np.log(MIN_HOLDER_COUNT)
