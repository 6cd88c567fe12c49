"""Fits the statistics that need no linking: document frequencies, the stylometry model and the networks' sizes."""

from collections.abc import Sequence

import numpy as np

from streamer.arrays import Array, split_batches
from streamer.arrays.types import CountArray, NetworkIndices
from streamer.comparison.attributes.comparator import AttributeComparator
from streamer.comparison.index.document_frequencies import DocumentFrequencies
from streamer.comparison.interests import InterestComparator
from streamer.comparison.names.collisions import estimate_collision_rate
from streamer.comparison.names.comparator import NameComparator
from streamer.comparison.network_statistics import ACCOUNT_COUNT_NAMES
from streamer.comparison.profiles import ProfileComparator
from streamer.comparison.stylometry import StylometryModel
from streamer.comparison.text_fields import BIGRAM_FIELD
from streamer.comparison.text_ngrams.entity_counts import count_entity_ngrams
from streamer.comparison.text_ngrams.model import ENTITY_GROUP, STYLE_GROUP
from streamer.comparison.text_ngrams.style_vectors import fit_ngram_style_model
from streamer.scoring.model import OVERDUE_GROWTH_FACTOR, ModelParameters
from streamer.scoring.resource_limits import NGRAM_STYLE_BYTE_BUDGET, compute_ngram_style_bytes, compute_style_bytes
from streamer.state.attributes import decode_profile, has_custom_attributes
from streamer.state.evidence_level import EvidenceLevel
from streamer.state.sampling import sample_accounts
from streamer.state.shard import ACCOUNT_BATCH_SIZE, Shard
from streamer.training.shard_summary import MAX_SAMPLED_PROFILES, MAX_SAMPLED_TOKENS, ShardSummary, index_networks

INITIAL_EDGE_OVERLAP = 0.5


def fit_corpus_statistics(summaries: Sequence[ShardSummary], shards: Sequence[Shard]) -> ModelParameters:
    """Return the network statistics of all accounts, and the term statistics of those with the smallest keys.

    `shards` need hold only the sample of posts.
    """
    networks = sorted({network for summary in summaries for network in summary.networks})
    network_maps = [np.array(list(map(networks.index, summary.networks)), np.int64) for summary in summaries]
    account_counts = np.zeros((len(networks), len(EvidenceLevel)), np.int64)
    for summary, network_map in zip(summaries, network_maps, strict=True):
        account_counts[network_map] += summary.account_counts
    described_count = int(account_counts[:, EvidenceLevel.DESCRIBED].sum())
    author_count = sum(summary.author_count for summary in summaries)
    table_shape = (len(networks), len(networks))
    population = {
        "networks": np.array(networks, str),
        **dict(zip(ACCOUNT_COUNT_NAMES, account_counts.cumsum(axis=1).T.copy(), strict=True)),
        "ties": 2 * _count_edges(summaries, network_maps, len(networks)),
        "kept": np.full(table_shape, INITIAL_EDGE_OVERLAP, np.float32),
        "bias": np.zeros(table_shape, np.float32),
    }
    return {
        **_fit_profile_statistics(summaries, network_maps, described_count),
        **_fit_post_statistics(shards, networks, author_count, described_count),
        **_fit_text_ngrams(shards, networks, author_count, account_counts),
        "population": population,
    }


def _count_edges(
    summaries: Sequence[ShardSummary], network_maps: Sequence[NetworkIndices], network_count: int
) -> CountArray:
    """Return each network's number of undirected edges, so that a mutual edge counts once."""
    edge_counts = np.zeros(network_count, np.int64)
    for network in range(network_count):
        hash_batches = [
            summary.edge_hashes[(network_map == network)[summary.edge_networks]]
            for summary, network_map in zip(summaries, network_maps, strict=True)
        ]
        hashes = np.sort(np.concatenate(hash_batches))
        edge_counts[network] = len(hashes) - np.count_nonzero(hashes[1:] == hashes[:-1])
    return edge_counts


def _fit_profile_statistics(
    summaries: Sequence[ShardSummary], network_maps: Sequence[NetworkIndices], described_count: int
) -> ModelParameters:
    encoded_profiles = [profile for summary in summaries for profile in summary.profiles]
    profile_networks: Array = np.concatenate(
        [network_map[summary.profile_networks] for summary, network_map in zip(summaries, network_maps, strict=True)]
    )
    rows = np.argsort(np.concatenate([summary.profile_keys for summary in summaries]))[:MAX_SAMPLED_PROFILES]
    name_terms = []
    profile_terms = []
    for batch in split_batches(rows, ACCOUNT_BATCH_SIZE):
        profiles = [decode_profile(encoded_profiles[row], include_groups=True) for row in batch.tolist()]
        name_terms.append((NameComparator.count_terms(profiles), profile_networks[batch]))
        profile_terms.append((ProfileComparator.count_terms(profiles), profile_networks[batch]))
    is_complete = len(rows) == described_count
    collision_parameters = {"collision_rate": np.array(estimate_collision_rate(name_terms))}
    parameters = {
        NameComparator.name: DocumentFrequencies.fit(name_terms, is_complete) | collision_parameters,
        ProfileComparator.name: DocumentFrequencies.fit(profile_terms, is_complete),
    }
    if any(has_custom_attributes(encoded_profiles[row]) for row in rows.tolist()):
        # With this group, a linker has capacity for the candidates that attributes give.
        parameters[AttributeComparator.name] = {"terms": np.zeros(0, np.int64)}
    return parameters


def _fit_post_statistics(
    shards: Sequence[Shard], networks: list[str], author_count: int, described_count: int
) -> ModelParameters:
    sample = sample_accounts(shards, author_count, MAX_SAMPLED_TOKENS)
    post_terms = [
        (InterestComparator.count_terms(shard, batch), index_networks(shard.get_names(batch), networks))
        for shard, account_indices in sample.indices_by_shard
        for batch in split_batches(account_indices, ACCOUNT_BATCH_SIZE)
    ]
    is_complete = len(sample.key_order) == author_count
    return {
        InterestComparator.name: DocumentFrequencies.fit(post_terms, is_complete),
        "style": StylometryModel.fit(post_terms, networks, BIGRAM_FIELD + 1, compute_style_bytes(described_count)),
    }


def _fit_text_ngrams(
    shards: Sequence[Shard], networks: list[str], author_count: int, account_counts: CountArray
) -> ModelParameters:
    """Return the groups of `TextNgramModel`, or none if the population is too large or has too little text.

    `account_counts` is by network and evidence level.
    """
    column_count = compute_ngram_style_bytes(int(account_counts[:, EvidenceLevel.DESCRIBED].sum()))
    if not column_count or not author_count:
        return {}
    sample = sample_accounts(shards, author_count, MAX_SAMPLED_TOKENS)
    networks_by_shard = [
        index_networks(shard.get_names(indices), networks) for shard, indices in sample.indices_by_shard
    ]
    style_parameters = fit_ngram_style_model(sample, np.concatenate(networks_by_shard), networks, column_count)
    if not style_parameters:
        return {}
    max_shard_size = OVERDUE_GROWTH_FACTOR * max(int(account_counts.sum()), NGRAM_STYLE_BYTE_BUDGET // column_count)
    entity_counts = [count_entity_ngrams(shard, indices) for shard, indices in sample.indices_by_shard]
    is_complete = len(sample.key_order) == author_count
    return {
        STYLE_GROUP: style_parameters | {"max_shard_size": np.array(max_shard_size, np.int64)},
        ENTITY_GROUP: DocumentFrequencies.fit([*zip(entity_counts, networks_by_shard, strict=True)], is_complete),
    }
