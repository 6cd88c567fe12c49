"""What a model's statistics need from one shard, apart from a sample of its posts."""

import numpy as np
from msgspec import Struct

from streamer.arrays import Array
from streamer.arrays.types import AccountKeys, CountArray, NetworkIndices
from streamer.comparison.graph.adjacency import extract_outgoing_edges
from streamer.state.evidence_level import EvidenceLevel
from streamer.state.shard import Shard

MAX_SAMPLED_PROFILES = 50_000
"""The limit on the sample of profiles, over all shards."""
MAX_SAMPLED_TOKENS = 4_000_000
"""The limit on the sample of posts. It contains the smaller samples of the similarity projection and the topics."""


class ShardSummary(Struct):
    """The counts of all accounts of a shard, and the profiles of the described accounts with the smallest keys.

    A network is given by its index in `networks`. The fields are serialized by position.
    """

    training_size: int
    label_count: int
    author_count: int  # The accounts whose window has any token.
    networks: list[str]
    account_counts: CountArray  # By network and evidence level.
    edge_hashes: Array  # Equal for the two directions of an edge.
    edge_networks: NetworkIndices
    profile_keys: AccountKeys
    profile_networks: NetworkIndices
    profiles: list[bytes]  # For `decode_profile`.


def summarize_shard(shard: Shard, max_profile_count: int = MAX_SAMPLED_PROFILES) -> ShardSummary:
    """Return the summary of `shard`, with up to `max_profile_count` profiles."""
    networks = shard.get_networks()
    account_networks = index_networks(shard.get_names(shard.get_all_indices()), networks)
    account_indices = np.flatnonzero(account_networks >= 0)
    account_networks = account_networks[account_indices].astype(np.uint8)
    keys = shard.key_index.keys[account_indices]
    levels = shard.get_evidence_levels(account_indices)
    account_counts = np.zeros((len(networks), len(EvidenceLevel)), np.int64)
    np.add.at(account_counts, (account_networks, levels), 1)
    edges = extract_outgoing_edges(shard, account_indices)
    described_rows = np.flatnonzero(levels == EvidenceLevel.DESCRIBED)
    sampled_rows = described_rows[np.argsort(keys[described_rows])[:max_profile_count]]
    return ShardSummary(
        training_size=shard.compute_training_size(),
        label_count=shard.label_count,
        author_count=int(np.count_nonzero(shard.get_token_counts())),
        networks=networks,
        account_counts=account_counts,
        edge_hashes=edges.data ^ np.repeat(keys, edges.size),
        edge_networks=np.repeat(account_networks, edges.size),
        profile_keys=keys[sampled_rows],
        profile_networks=account_networks[sampled_rows],
        profiles=[shard.attributes[index] for index in account_indices[sampled_rows].tolist()],
    )


def index_networks(account_names: list[str], networks: list[str]) -> NetworkIndices:
    """Return the index in `networks` of each "network/account", or -1 for an erased account, which has no name."""
    index_by_network = {network: index for index, network in enumerate(networks)} | {"": -1}
    return np.array([index_by_network[name.partition("/")[0]] for name in account_names], np.int64)
