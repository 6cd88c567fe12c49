"""Counts of accounts by the network in their names."""

from collections import Counter

import numpy as np

from streamer.arrays import Array, Ragged, hash_int64, kernel

_SLASH = ord("/")


def count_accounts_by_network(names: Ragged) -> Counter[str]:
    """Return the number of `names` of each network. A name is "network/account" in UTF-8."""
    if not len(names.size):
        return Counter()
    _, first_indices, counts = np.unique(_hash_networks(names), return_index=True, return_counts=True)
    networks = [decode_network(names, index) for index in first_indices.tolist()]
    return Counter(dict(zip(networks, counts.tolist(), strict=True)))


def decode_network(names: Ragged, index: int) -> str:
    """Return the network of the name in row `index`."""
    network, _, _ = names.get_row(index).tobytes().partition(b"/")
    return network.decode()


@kernel
def _hash_networks(names: Ragged) -> Array:
    hashes = np.zeros(len(names.size), np.int64)
    for row in range(len(hashes)):
        for index in range(names.start[row], names.start[row] + names.size[row]):
            if names.data[index] == _SLASH:
                break
            hashes[row] = hash_int64(hashes[row] + names.data[index])
    return hashes
