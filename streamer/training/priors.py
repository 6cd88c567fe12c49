"""Estimates for each two networks: the edge overlap, and the match rate that sets the prior log-odds.

The match rate is the fraction of one network's unlabelled accounts that have a true match on the other. Each evidence
level has its own.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from streamer.arrays import Array
from streamer.arrays.types import AccountIndices
from streamer.assignment.constraints import AccountIndexPair
from streamer.comparison.network_statistics import BIAS_NAMES
from streamer.scoring.collective_linker import CollectiveLinker
from streamer.state.evidence_level import EvidenceLevel
from streamer.training.contradiction_rate import estimate_contradiction_ceiling
from streamer.training.ranking_loss import RankingExamples

DEFAULT_MISS_RATE = 0.1
"""The fraction of true matches that candidate generation is assumed to miss."""
MISS_RATE_PSEUDO_COUNT = 20
"""The weight of DEFAULT_MISS_RATE in an estimate, as a number of queries."""
SPURIOUS_MATCH_RATE = 0.04
"""The match rate that the pretrained model can estimate where the true rate is 0."""
DECISIVE_CANDIDATE_ODDS = 100
"""With greater odds, without the bias, a candidate is more likely than not even at a match rate of 1%."""
COINCIDENTAL_DECISIVE_COUNT = 5
"""This many decisive candidates could all be different owners with the same name."""
MATCHES_PER_DECISIVE_CANDIDATE = 2
"""About half of the true matches are decisive."""
MAX_DECISIVE_RATE = 0.25
"""Above this match rate SPURIOUS_MATCH_RATE hardly matters, and the fitted rate is the better estimate."""
CLEAR_CANDIDATE_ODDS = 20
"""An account has a clear candidate if its candidates' odds, without the bias, sum to more than this."""
MIN_CLEAR_FRACTION = 0.05
"""If a smaller fraction of accounts has a clear candidate, the match rate cannot be estimated."""
FALLBACK_BIAS = 2.3
"""In that case pairs compete as if nearly every account had a match, with up to this bias. Calibration corrects it."""

MIN_LEVEL_ACCOUNTS = 100
"""An evidence level with fewer unlabelled accounts takes the match rates of the main level."""

_MAX_LOG_ODDS = 30
_MAX_ODDS = 1e4
_MAX_SAMPLED_VERTICES = 5000


def estimate_edge_overlap(linker: CollectiveLinker, labels: list[AccountIndexPair]) -> None:
    """Estimate from `labels` the probability that an edge on one network is on another, and update the model."""
    statistics = linker.scorer.network_statistics
    networks = linker.registry.network_indices
    first_indices, second_indices = np.array(labels, np.int64).reshape(-1, 2).T
    sources = np.concatenate([first_indices, second_indices])
    targets = np.concatenate([second_indices, first_indices])
    network_pairs = np.column_stack([networks[sources], networks[targets]])
    edge_overlap = statistics.edge_overlap.copy()
    for network_pair in np.unique(network_pairs, axis=0):
        mask = (network_pairs == network_pair).all(axis=1)
        edge_overlap[*network_pair] = linker.graph_comparator.estimate_edge_overlap(sources[mask], targets[mask])
    parameters = statistics.build_parameters_with({"kept": edge_overlap}, linker.registry.networks)
    linker.update_parameters({"population": parameters})


def estimate_miss_rate(examples: RankingExamples) -> float:
    """Return the smoothed fraction of the held-out matches that were in no candidate list."""
    miss_count = np.count_nonzero(~examples.has_positive)
    query_count = len(examples.has_positive)
    return float(miss_count + MISS_RATE_PSEUDO_COUNT * DEFAULT_MISS_RATE) / (query_count + MISS_RATE_PSEUDO_COUNT)


def find_main_level(linker: CollectiveLinker, account_indices: AccountIndices) -> int:
    """Return the most frequent evidence level of these accounts."""
    return int(np.bincount(linker.scorer.evidence_levels[account_indices], minlength=1).argmax())


def estimate_match_rates(
    linker: CollectiveLinker,
    held_out_labels: Sequence[AccountIndexPair] = (),
    miss_rate: float = DEFAULT_MISS_RATE,
    max_bias: Array | float = np.inf,
) -> Array:
    """Update the model's bias, and return the main level's match rates by network and target network.

    The main level is that of most labels, or with no labels the lowest that has enough accounts.
    """
    estimate_contradiction_ceiling(linker, held_out_labels)
    registry = linker.registry
    accounts = np.setdiff1d(np.arange(len(registry)), held_out_labels)
    accounts_by_level = [accounts[linker.scorer.evidence_levels[accounts] == level] for level in EvidenceLevel]
    large_levels = [level for level in EvidenceLevel if len(accounts_by_level[level]) >= MIN_LEVEL_ACCOUNTS]
    if held_out_labels:
        main_level = find_main_level(linker, np.ravel(held_out_labels))
    else:
        main_level = min(large_levels, default=find_main_level(linker, accounts))
    odds = _sum_candidate_odds(linker)

    fit_rate = partial(_fit_match_rate if held_out_labels else _fit_match_rate_without_labels, miss_rate=miss_rate)
    rates_by_level = {}
    for level in {main_level, *large_levels}:
        rates_by_level[level] = _fit_match_rates(linker, accounts_by_level[level], level, odds, fit_rate)
    bias_by_level = {level: _compute_bias(rates, miss_rate) for level, rates in rates_by_level.items()}

    main_accounts = accounts_by_level[main_level]
    if held_out_labels and len(main_accounts):
        clear_odds = CLEAR_CANDIDATE_ODDS * np.exp(linker.scorer.network_statistics.bias[main_level].max())
        clear_fraction = np.mean(odds.max(axis=1)[main_accounts] > clear_odds)
        shortfall = np.maximum(FALLBACK_BIAS - bias_by_level[main_level], 0)
        bias_by_level[main_level] += shortfall * max(1 - clear_fraction / MIN_CLEAR_FRACTION, 0)

    matrices = {}
    for level, name in enumerate(BIAS_NAMES):
        bias = bias_by_level.get(level, bias_by_level[main_level])
        matrices[name] = np.minimum((bias + bias.T) / 2, max_bias)
    parameters = linker.scorer.network_statistics.build_parameters_with(matrices, registry.networks)
    linker.update_parameters({"population": parameters})
    return rates_by_level[main_level]


def _fit_match_rates(
    linker: CollectiveLinker, accounts: AccountIndices, level: int, odds: Array, fit_rate: Callable[[Array], float]
) -> Array:
    """Return the match rates of `accounts`, which are all of `level`, by network and target network."""
    network_count = len(linker.registry.networks)
    bias = linker.scorer.network_statistics.bias[level]
    match_rates = np.zeros((network_count, network_count))
    for network in range(network_count):
        network_accounts = accounts[linker.registry.network_indices[accounts] == network]
        for target_network in range(network_count):
            is_eligible = linker.matcher.eligible_network_masks[network_accounts] >> target_network & 1 == 1
            unbiased_odds = odds[network_accounts[is_eligible], target_network] / np.exp(bias[network, target_network])
            match_rates[network, target_network] = fit_rate(unbiased_odds)
    return match_rates


def _sum_candidate_odds(linker: CollectiveLinker) -> Array:
    """Return, by account and target network, the sum of the candidates' odds before normalisation."""
    graph = linker.matcher.graph
    vertex_odds = linker.scorer.sum_candidate_odds(_MAX_LOG_ODDS)
    vertices = graph.get_all_vertices()
    odds = np.zeros((len(linker.registry), len(linker.registry.networks)))
    odds[graph.get_accounts(vertices), graph.get_target_networks(vertices)] = vertex_odds
    return odds


def _fit_match_rate(odds: Array, miss_rate: float) -> float:
    """Return the posterior mean of some vertices' match rate, on a grid, given each one's sum of candidate odds.

    The MLPs are trained on equally many queries with and without a match. For a fraction `miss_rate` of the former,
    the match is not a candidate.
    """
    rates = 1 / (1 + np.exp(-np.linspace(-7, 5, 97)))
    odds = np.minimum(odds[:: len(odds) // _MAX_SAMPLED_VERTICES + 1], _MAX_ODDS)
    log_likelihoods = np.log(rates[:, None] * ((1 + miss_rate) * odds + miss_rate - 1) + 1).sum(axis=1)
    log_priors = np.log(rates * (1 - rates))
    log_posteriors = log_likelihoods + log_priors
    return float(np.average(rates, weights=np.exp(log_posteriors - log_posteriors.max())))


def _fit_match_rate_without_labels(odds: Array, miss_rate: float) -> float:
    """Return the match rate of some vertices, discounted for the errors of MLPs that no label has corrected.

    Those errors are many weak candidates, so the discount does not apply to the rate that decisive candidates show.
    """
    rate = _fit_match_rate(odds, miss_rate)
    decisive_count = np.count_nonzero(odds > DECISIVE_CANDIDATE_ODDS) - COINCIDENTAL_DECISIVE_COUNT
    decisive_rate = min(MATCHES_PER_DECISIVE_CANDIDATE * decisive_count / max(len(odds), 1), MAX_DECISIVE_RATE)
    return max(rate - SPURIOUS_MATCH_RATE, rate / 10, decisive_rate)


def _compute_bias(match_rates: Array, miss_rate: float) -> Array:
    """Return what each match rate adds to the log-odds of each candidate."""
    return np.log(match_rates * (1 + miss_rate) / (match_rates * miss_rate + 1 - match_rates))
