"""Fits the parameters of duplicates, from the candidates of a sample of accounts."""

import numpy as np

from streamer.arrays import Array, union_sorted
from streamer.arrays.pair_codes import decode_pairs, encode_pairs
from streamer.arrays.types import AccountIndices, FeatureMatrix, Indices
from streamer.duplicates.parameters import MIN_RATE, DuplicateParameters, format_statistics_name
from streamer.duplicates.scorer import DuplicateScorer, compute_min_priors
from streamer.scoring.collective_linker import CollectiveLinker

SAMPLE_SIZE = 1000
"""The number of accounts of each network whose candidates are compared."""
TOP_K = 16
"""The number of a sampled account's candidates for each kind of evidence."""
COMPETITOR_QUANTILES = (0.5, 0.9, 0.9)
"""By iteration. Some accounts resemble many others, and at the median their best candidates become duplicates."""
_BASELINE_RANKS = 4
"""The baseline is the mean of this many values of a feature, from an account's second best on."""
_RATE_PSEUDO_COUNT = 20
"""The estimate of a rate assumes this many more accounts that have no duplicate."""


def fit_duplicate_parameters(scorer: DuplicateScorer, method: CollectiveLinker) -> None:
    """Replace `scorer.parameters` with those that fit the accounts of `method`."""
    scorer.fit_attribute_parameters()
    registry = method.registry
    networks = scorer.list_networks()
    searchable_indices = scorer.list_searchable_accounts()
    searchable_indices = searchable_indices[np.argsort(scorer.get_id_hashes(searchable_indices))]
    searchable_indices = searchable_indices[scorer.have_evidence(searchable_indices)]
    fitted_rows = []
    for network in networks:
        is_on_network = registry.network_indices[searchable_indices] == registry.networks.index(network)
        fitted_rows.append(
            _fit_network(scorer, method, network, np.sort(searchable_indices[is_on_network][:SAMPLE_SIZE]))
        )
    scorer.parameters = DuplicateParameters.from_rows(networks, fitted_rows)


def _fit_network(
    scorer: DuplicateScorer, method: CollectiveLinker, network: str, sample: AccountIndices
) -> dict[str, Array]:
    """Return the network's row of each parameter array, given a sample of its accounts in ascending order.

    No estimate may reinforce itself. So the prior stays at MIN_RATE, and a candidate counts as a competitor in one
    kind of evidence unless the other kinds make it a duplicate.
    """
    candidates = scorer.find_candidates(sample, TOP_K, is_in_full_search=np.zeros(len(sample), bool))
    query_indices, candidate_indices = decode_pairs(union_sorted(encode_pairs(*candidates)))
    query_rows = sample.searchsorted(query_indices)
    pairs = scorer.compare_pairs(query_indices, candidate_indices)
    is_rejected = method.matcher.are_cannot_links(query_indices, candidate_indices)
    weights = np.zeros((len(query_indices), len(scorer.comparators)))
    priors = np.where(is_rejected, -np.inf, compute_min_priors(pairs))
    row = {"rates": np.array(MIN_RATE)}
    for quantile in COMPETITOR_QUANTILES:
        scores = priors + weights.sum(axis=1)
        for kind, (rows, vectors) in pairs.vectors_by_kind.items():
            comparator = scorer.comparators[kind]
            is_competitor = scores[rows] - weights[rows, kind] < 0
            values = vectors[:, : comparator.relative_feature_count] * is_competitor[:, None]
            row[format_statistics_name(comparator)] = _compute_competitor_statistics(query_rows[rows], values, quantile)
        scorer.parameters = DuplicateParameters.from_rows([network], [row])
        weights = np.nan_to_num(scorer.compute_weights(pairs))
    duplicate_count = np.count_nonzero(priors + weights.sum(axis=1) > 0)
    return row | {"rates": np.array(max(duplicate_count / (len(sample) + _RATE_PSEUDO_COUNT), MIN_RATE))}


def _compute_competitor_statistics(query_rows: Indices, values: FeatureMatrix, quantile: float) -> Array:
    """Return for each column of `values` a quantile over the queries of the second best value, and of the baseline."""
    order = np.argsort(query_rows, kind="stable")
    _, starts, counts = np.unique(query_rows[order], return_index=True, return_counts=True)
    padded_values = np.zeros((len(starts), values.shape[1], max(int(counts.max()), _BASELINE_RANKS + 1)), np.float32)
    ranks = np.arange(len(order)) - np.repeat(starts, counts)
    padded_values[np.repeat(np.arange(len(starts)), counts), :, ranks] = np.maximum(values[order], 0)
    padded_values.sort()
    competitor_values = padded_values[..., -_BASELINE_RANKS - 1 : -1]
    return np.quantile([competitor_values[..., -1], competitor_values.mean(axis=-1)], quantile, axis=1)
