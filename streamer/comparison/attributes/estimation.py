"""Estimates the Fellegi-Sunter parameters from samples of pairs, by expectation-maximisation."""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array
from streamer.arrays.probabilities import compute_probabilities
from streamer.arrays.types import Indices, LogOdds, Mask
from streamer.comparison.attributes.agreement import DIFFERENT, EQUAL, LEVEL_COUNT
from streamer.comparison.attributes.weights import (
    BUCKET_COUNT,
    DEFAULT_SLOT_COUNT,
    DEFAULT_U,
    FREQUENCY_EXPONENTS,
    Observations,
    PairWeights,
    WeightTables,
    compute_pair_weights,
)

MAX_ITERATIONS = 20
TOLERANCE = 0.01
"""The estimation ends once an iteration changes the probabilities by less than this fraction of their sum."""
PRIOR_PAIR_COUNT = 5
"""The weight of a default parameter in an estimate, as a number of pairs."""
PRIOR_BLOCK_FRACTION = 0.02
"""A dependence is shrunk as if this further fraction of a field's blocked pairs were non-matches that lack it."""
INITIAL_COINCIDENCE_RATES = np.array([0.02, 0.5, 0.8, 1, 1, 1, 1])
"""By bucket, the fraction of the pairs that share a value that are first taken to be no match."""
MIN_COINCIDENCE_RATE = 0.02
"""An estimated rate is at least this, unless the default one is lower."""
MIN_AGREEING_FIELDS_WITH_NAME = 2
MIN_AGREEING_FIELDS_WITHOUT_NAME = 5
"""Two accounts are alike throughout if no name differs, and this many other fields agree and few differ."""
MIN_DEPENDENCE = 0.1
"""A weaker dependence cannot be told from the matches that the model fails to recognise, and counts as none."""
MAX_NAME_DISAGREEMENT = 0.5
"""The limit on m of a differing name. Without it, pairs that share one value by chance could become the matches."""
NAME_COLLISIONS_PER_IDENTIFIED_MATCH = 1.0
"""Up to this many contradicted pairs for each pair with an equal identifier are taken to be name collisions."""


class PairSamples(NamedTuple):
    """The pairs from which the parameters are estimated. They may be across networks or within one."""

    candidates: Observations  # They include nearly all matches among `population_size` pairs.
    population_size: float
    labels: Array  # By candidate: 1 for a known match, 0 for a known non-match, or NaN.
    is_counted: Mask  # By candidate: false for a labelled one that is outside that population.
    random: Observations  # Pairs of random accounts.
    blocked: Observations  # Pairs of a random account and a random other holder of one of its values.
    is_blocking: Mask  # By agreement of `blocked`: whether the pair was sampled for that equal value.
    max_coincidence_rates: Array  # By pair of `blocked`: a bound on the fraction of non-matches among those like it.
    is_within_network: bool  # If so, an account can have many matches.


def estimate_tables(samples: PairSamples, defaults: WeightTables, name_slots: Indices) -> WeightTables:
    """Return the parameters that explain `samples`. `defaults` are both the starting point and the prior."""
    return _Estimator(samples, defaults, name_slots).run_iterations()


class _Estimator:
    """The state of one estimation."""

    def __init__(self, samples: PairSamples, defaults: WeightTables, name_slots: Indices) -> None:
        self._samples = samples
        self._defaults = defaults
        self._name_slots = name_slots
        self._slot_count = len(defaults.m)
        random_counts = self._sum_by_level(samples.random, np.ones(len(samples.random.slots)))
        random_counts += 0.5 + PRIOR_PAIR_COUNT * DEFAULT_U[0]
        self._u = random_counts / random_counts.sum(axis=1, keepdims=True)
        self._candidate_levels = self._build_level_matrix(samples.candidates)
        self._blocked_levels = self._build_level_matrix(samples.blocked)
        self._is_labelled = ~np.isnan(samples.labels)
        self._blocking_pairs = samples.blocked.pairs[samples.is_blocking]
        self._blocking_slots = samples.blocked.slots[samples.is_blocking]
        self._blocking_cells = self._blocking_slots * BUCKET_COUNT + samples.blocked.buckets[samples.is_blocking]
        self._is_presumed_match = self._detect_alike_pairs() & samples.is_within_network

    def run_iterations(self) -> WeightTables:
        """Return the estimate.

        If it started from independent fields, the pairs that share several copies of one value would become the
        matches. So fields are first taken to be dependent where they agree together in frequent values, unless the
        names agree too.
        """
        samples = self._samples
        tables = self._defaults._replace(prior=self._compute_prior(np.count_nonzero(samples.is_counted) / 10))
        context_weights = compute_pair_weights(samples.blocked, tables).context[self._blocking_pairs]
        initial_rates = np.minimum(tables.coincidence_rates, INITIAL_COINCIDENCE_RATES).take(self._blocking_cells)
        initial_rates *= compute_probabilities(-tables.prior - context_weights)
        tables = tables._replace(agreement_dependence=self._estimate_agreement_dependence(initial_rates, tables.m))
        probabilities = np.zeros(samples.candidates.pair_count)
        for _ in range(MAX_ITERATIONS):
            previous_probabilities = probabilities
            tables, probabilities = self._run_iteration(tables)
            if np.abs(probabilities - previous_probabilities).sum() <= TOLERANCE * probabilities.sum():
                break
        return tables

    def _run_iteration(self, tables: WeightTables) -> tuple[WeightTables, Array]:
        """Return the next estimate, and the probability that each candidate is a match under `tables`."""
        samples = self._samples
        weights = compute_pair_weights(samples.candidates, tables)
        probabilities = compute_probabilities(tables.prior + weights.context + weights.attributes)
        credibility = self._estimate_credibility(weights, probabilities, tables)
        probabilities[weights.is_contradicted] *= credibility
        probabilities[self._is_labelled] = samples.labels[self._is_labelled]
        m, intercepts = self._estimate_levels(probabilities)

        blocked_weights = compute_pair_weights(samples.blocked, tables)
        log_odds = (tables.prior + blocked_weights.context + blocked_weights.attributes)[self._blocking_pairs]
        next_tables = tables._replace(
            m=m,
            intercepts=intercepts,
            coincidence_rates=self._estimate_coincidence_rates(log_odds, tables),
            agreement_dependence=self._estimate_agreement_dependence(compute_probabilities(-log_odds), m),
            disagreement_dependence=self._estimate_disagreement_dependence(probabilities),
            credibility=np.array(credibility),
            prior=self._compute_prior(float(probabilities[samples.is_counted].sum())),
        )
        return next_tables, probabilities

    def _detect_alike_pairs(self) -> Mask:
        """Return whether the accounts of each blocking pair are alike throughout.

        Among duplicates those are no evidence of dependence. Otherwise an owner's many accounts could be explained as
        non-matches in which every field depends on every other.
        """
        levels = self._blocked_levels[self._blocking_pairs]
        name_levels = levels[:, self._name_slots]
        agreeing_name_counts = (name_levels > DIFFERENT).sum(axis=1)
        agreeing_counts = (levels > DIFFERENT).sum(axis=1) - agreeing_name_counts
        min_counts = np.where(agreeing_name_counts, MIN_AGREEING_FIELDS_WITH_NAME, MIN_AGREEING_FIELDS_WITHOUT_NAME)
        has_few_differences = 2 * (levels == DIFFERENT).sum(axis=1) < agreeing_counts
        return (agreeing_counts >= min_counts) & has_few_differences & (name_levels != DIFFERENT).all(axis=1)

    def _compute_prior(self, match_count: float) -> Array:
        return np.array(np.log((match_count + 1) / (max(self._samples.population_size - match_count, 0) + 1)))

    def _estimate_credibility(self, weights: PairWeights, probabilities: Array, tables: WeightTables) -> float:
        """Return the fraction of the contradicted pairs with agreeing context that are matches.

        Without labels, an owner of two identifiers is indistinguishable from two owners of one name. So the pairs count
        as name collisions unless they are too many for that, or the known matches are contradicted too.
        """
        samples = self._samples
        candidates = samples.candidates
        is_contradicted = weights.is_contradicted & samples.is_counted
        contradicted_count = compute_probabilities(tables.prior + weights.context[is_contradicted]).sum()
        is_identified = candidates.count_by_pair(candidates.is_identifier & (candidates.levels == EQUAL)) > 0
        identified_count = probabilities[is_identified & samples.is_counted].sum()
        excess_count = contradicted_count - NAME_COLLISIONS_PER_IDENTIFIED_MATCH * identified_count
        is_match = samples.labels == 1
        known_odds = np.count_nonzero(is_match & weights.is_contradicted) / (
            np.count_nonzero(is_match & is_identified) + 1
        )
        match_count = max(excess_count, known_odds * identified_count)
        return float(min((match_count + 1 / (identified_count + 1) ** 2) / (contradicted_count + 1), 1))

    def _estimate_levels(self, probabilities: Array) -> tuple[Array, Array]:
        """Return the tables `m` and `intercepts`, given each candidate's probability of being a match."""
        candidates = self._samples.candidates
        agreement_weights = probabilities[candidates.pairs]
        counts = self._sum_by_level(candidates, agreement_weights)
        m = counts + PRIOR_PAIR_COUNT * self._defaults.m
        m /= m.sum(axis=1, keepdims=True)
        name_m = m[self._name_slots]
        name_m[:, DIFFERENT] = np.minimum(name_m[:, DIFFERENT], MAX_NAME_DISAGREEMENT)
        name_m[:, 1:] *= (1 - name_m[:, :1]) / name_m[:, 1:].sum(axis=1, keepdims=True)
        m[self._name_slots] = name_m

        # The weight of a level is m / u for a value whose frequency is typical of the matches.
        powers = np.exp(FREQUENCY_EXPONENTS[candidates.levels] * candidates.log_frequencies)
        smoothed_weights = agreement_weights + 1e-3
        power_sums = self._sum_by_level(candidates, smoothed_weights * powers)
        mean_powers = (power_sums + 1e-9 * 1e-3**FREQUENCY_EXPONENTS) / (
            self._sum_by_level(candidates, smoothed_weights) + 1e-9
        )
        intercepts = np.log(m / self._u * mean_powers)
        intercepts[:, DIFFERENT] = np.minimum(intercepts[:, DIFFERENT], 0)
        intercepts[:, EQUAL] = np.log(m[:, EQUAL])
        m[:DEFAULT_SLOT_COUNT] = self._defaults.m[:DEFAULT_SLOT_COUNT]
        intercepts[:DEFAULT_SLOT_COUNT] = self._defaults.intercepts[:DEFAULT_SLOT_COUNT]
        return m, intercepts

    def _estimate_coincidence_rates(self, log_odds: LogOdds, tables: WeightTables) -> Array:
        """Return that table, given the log-odds of the blocking pairs.

        Those are first corrected to the default rates, so that an estimate does not reinforce itself.
        """
        default_rates = self._defaults.coincidence_rates
        cells = self._blocking_cells
        corrections = np.log(tables.coincidence_rates / default_rates).take(cells)
        counts = np.bincount(cells, compute_probabilities(-log_odds - corrections), default_rates.size)
        totals = np.bincount(cells, minlength=default_rates.size)
        rates = (counts + PRIOR_PAIR_COUNT * default_rates.ravel()) / (totals + PRIOR_PAIR_COUNT)
        return rates.reshape(default_rates.shape).clip(np.minimum(default_rates, MIN_COINCIDENCE_RATE), default_rates)

    def _estimate_agreement_dependence(self, non_match_probabilities: Array, m: Array) -> Array:
        """Return that table, given the probability that each blocking pair is not a match."""
        non_match_probabilities = self._limit_coincidences(non_match_probabilities)
        non_match_probabilities = non_match_probabilities * ~self._is_presumed_match
        dependence = np.zeros((self._slot_count, self._slot_count, LEVEL_COUNT))
        offsets = np.arange(self._slot_count) * (LEVEL_COUNT + 1) + 1
        chance_rates = _accumulate_from_top(self._u)
        for slot in range(DEFAULT_SLOT_COUNT, self._slot_count):
            is_selected = self._blocking_slots == slot
            cells = self._blocked_levels[self._blocking_pairs[is_selected]] + offsets
            pair_weights = np.repeat(non_match_probabilities[is_selected], self._slot_count)
            counts = np.bincount(cells.ravel(), pair_weights, self._slot_count * (LEVEL_COUNT + 1))
            counts = _accumulate_from_top(counts.reshape(self._slot_count, -1)[:, 1:])
            rates = counts / (counts[:, :1] + 1 + PRIOR_BLOCK_FRACTION * (cells > offsets - 1).sum(axis=0)[:, None])
            excess_rates = (rates - chance_rates) / np.maximum(1 - chance_rates, 1e-9)
            excess_rates = np.maximum(excess_rates - MIN_DEPENDENCE, 0) / (1 - MIN_DEPENDENCE)
            dependence[slot] = excess_rates / _accumulate_from_top(m)
        dependence[:, :DEFAULT_SLOT_COUNT] = 0
        dependence[np.ix_(self._name_slots, self._name_slots)] = 0
        return dependence

    def _limit_coincidences(self, non_match_probabilities: Array) -> Array:
        """Return the probabilities of the blocking pairs, scaled so that no mean exceeds `max_coincidence_rates`."""
        cells = self._blocking_cells
        mean_rates = np.bincount(cells, non_match_probabilities)[cells] / np.bincount(cells)[cells]
        max_rates = self._samples.max_coincidence_rates[self._blocking_pairs]
        return non_match_probabilities * max_rates / np.maximum(mean_rates, max_rates)

    def _estimate_disagreement_dependence(self, probabilities: Array) -> Array:
        """Return that table, given each candidate's probability of being a match."""
        is_different = (self._candidate_levels == DIFFERENT).astype(np.float32)
        weighted_differences = is_different.T * probabilities.astype(np.float32)
        joint_counts = weighted_differences @ is_different
        totals = weighted_differences @ (self._candidate_levels >= 0).astype(np.float32)
        return np.log((joint_counts + 1e-9) / (totals + PRIOR_PAIR_COUNT)).astype(np.float64)

    def _sum_by_level(self, observations: Observations, values: Array) -> Array:
        """Return the sums of `values`, which are by agreement, by slot and level."""
        cells = observations.slots * LEVEL_COUNT + observations.levels
        return np.bincount(cells, values, self._slot_count * LEVEL_COUNT).reshape(-1, LEVEL_COUNT).astype(np.float64)

    def _build_level_matrix(self, observations: Observations) -> Array:
        """Return the levels by pair and slot, with -1 for a missing field and in the default slots."""
        levels = np.full((observations.pair_count, self._slot_count), -1, np.int8)
        levels[observations.pairs, observations.slots] = observations.levels
        levels[:, :DEFAULT_SLOT_COUNT] = -1
        return levels


def _accumulate_from_top(values: Array) -> Array:
    """Return for each level, along the last axis, the sum of `values` at that level and the higher ones."""
    return values[..., ::-1].cumsum(axis=-1)[..., ::-1]
