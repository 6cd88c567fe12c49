"""The Fellegi-Sunter model: its parameters, and the match weights that they give to agreements.

A level's weight is the logarithm of m / u, its probabilities among matches and among other pairs, with a correction
for the frequency of the value. A field counts only for what it adds to the most related field with a greater weight.
"""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, Ragged, kernel_no_alloc
from streamer.arrays.types import CountArray, Indices, LogOdds, Mask
from streamer.comparison.attributes.agreement import DIFFERENT, EQUAL, LEVEL_COUNT
from streamer.comparison.attributes.store import CONTEXT_FIELD_COUNT

DEFAULT_SLOT_COUNT = 2
"""A slot holds the parameters of one field. The first two are for fields without their own: others, and identifiers."""
BUCKET_COUNT = 7
"""A value's bucket is the binary logarithm of the number of its other holders, up to the last bucket."""

# By default slot and level.
DEFAULT_M = np.array([[0.1, 0.02, 0.02, 0.03, 0.03, 0.05, 0.75], [0.1, 0.001, 0.001, 0.001, 0.001, 0.001, 0.895]])
DEFAULT_U = np.array([[0.9, 0.02, 0.02, 0.02, 0.01, 0.01, 0.02], [0.945, 0.01, 0.01, 0.01, 0.01, 0.01, 0.005]])
DEFAULT_COINCIDENCE_RATES = np.array([[1, 1, 1, 1, 1, 1, 1], [0.002, 0.01, 0.2, 1, 1, 1, 1]])
"""By default slot and bucket, the fraction of the pairs that share a value that are not matches."""
DEFAULT_CREDIBILITY = 0.5
MIN_CREDIBILITY = 1e-6
FREQUENCY_EXPONENTS = np.array([0, 1, 0.3, 0.5, 0.5, 0.7, 1], np.float32)
"""By level, the power of the value's frequency to which the probability of a coincidence is proportional."""
MIN_SUPPORTING_WEIGHT = 3.0
"""A pair is contradicted if an identifier differs, none is equal, and the agreeing attributes add less than this."""


class WeightTables(NamedTuple):
    """The parameters of the model. None of them holds, or is a hash of, an attribute's value."""

    terms: Array  # For each slot after the default ones, the hash of its field's name.
    m: Array  # By slot and level.
    intercepts: Array  # By slot and level: the weight of a value that every account has.
    coincidence_rates: Array  # By slot and bucket.
    # By two slots and a level: the probability, if the first field is equal, that this makes the second one reach the
    # level in a pair that is no match, divided by the probability that it reaches the level in a match.
    agreement_dependence: Array
    # By two slots: the logarithm of the probability that the second field differs in a match in which the first does.
    disagreement_dependence: Array
    credibility: Array  # The fraction of the contradicted pairs with agreeing names that are matches.
    prior: Array  # The log-odds that a random pair, among those on which the model was fitted, is a match.

    @staticmethod
    def create_default(field_hashes: Array, default_slots: Indices) -> WeightTables:
        """Return the parameters before any estimation. Each field starts as a copy of one of the default slots."""
        slots = np.concatenate([np.arange(DEFAULT_SLOT_COUNT), default_slots])
        intercepts = np.log(DEFAULT_M / DEFAULT_U)
        intercepts[:, EQUAL] = np.log(DEFAULT_M[:, EQUAL])
        return WeightTables(
            terms=field_hashes,
            m=DEFAULT_M[slots],
            intercepts=intercepts[slots],
            coincidence_rates=DEFAULT_COINCIDENCE_RATES[slots],
            agreement_dependence=np.zeros((len(slots), len(slots), LEVEL_COUNT)),
            disagreement_dependence=np.full((len(slots), len(slots)), -np.inf),
            credibility=np.array(DEFAULT_CREDIBILITY),
            prior=np.array(0.0),
        )

    @staticmethod
    def from_parameters(parameters: dict[str, Array]) -> WeightTables:
        """Return the tables in a model's parameter group, or the default ones if it has none."""
        if "m" not in parameters:
            return WeightTables.create_default(np.zeros(0, np.int64), np.zeros(0, np.int64))
        return WeightTables(**{name: parameters[name] for name in WeightTables._fields})


class Observations(NamedTuple):
    """The agreements of some pairs in the terms of the model. Each array has an item for each agreement."""

    fields: Ragged  # It has a row for each pair.
    pairs: Indices
    slots: Indices
    levels: Indices
    buckets: Indices
    log_frequencies: Array
    is_identifier: Mask

    @staticmethod
    def from_agreements(agreements: Ragged, slot_by_field: Indices, holder_counts: CountArray) -> Observations:
        """Convert the result of `compare_accounts`. `slot_by_field` is -1 for a field without a slot of its own."""
        fields = agreements.data["field"].astype(np.int64)
        is_identifier = agreements.data["is_identifier"] > 0
        counts = agreements.data["count"].astype(np.float32)
        slots = slot_by_field[fields]
        log_holder_counts = np.log(np.maximum(holder_counts, 1), dtype=np.float32)
        return Observations(
            fields=Ragged(agreements.start, agreements.size, fields),
            pairs=agreements.get_row_indices(),
            slots=np.where(slots < 0, is_identifier, slots),
            levels=agreements.data["level"].astype(np.int64),
            buckets=np.log2(np.maximum(counts - 1, 1)).astype(np.int64).clip(max=BUCKET_COUNT - 1),
            log_frequencies=np.minimum(np.log(counts) - log_holder_counts[fields], 0),
            is_identifier=is_identifier,
        )

    @property
    def pair_count(self) -> int:
        """The number of pairs, including those without an agreement."""
        return len(self.fields.size)

    def count_by_pair(self, is_counted: Mask) -> CountArray:
        """Return each pair's number of agreements that `is_counted` selects."""
        return np.bincount(self.pairs[is_counted], minlength=self.pair_count)


class PairWeights(NamedTuple):
    """The match weights of some pairs, in log-odds."""

    attributes: LogOdds  # By pair, what the attributes add to the context fields.
    context: LogOdds  # By pair, the weight of the context fields alone.
    is_contradicted: Mask  # By pair.
    fields: LogOdds  # By agreement, its part of the pair's total.


def compute_pair_weights(observations: Observations, tables: WeightTables) -> PairWeights:
    """Return the weights of the observed pairs."""
    own_weights = _compute_own_weights(observations, tables)
    weights = PairWeights(
        attributes=np.empty(observations.pair_count, np.float32),
        context=np.empty(observations.pair_count, np.float32),
        is_contradicted=np.empty(observations.pair_count, bool),
        fields=np.empty(len(own_weights), np.float32),
    )
    dependence = (tables.agreement_dependence, tables.disagreement_dependence)
    collision_penalty = -float(np.log(max(float(tables.credibility), MIN_CREDIBILITY)))
    _sum_weights(observations, own_weights, dependence, collision_penalty, weights)
    return weights


def _compute_own_weights(observations: Observations, tables: WeightTables) -> LogOdds:
    """Return the weight that each agreement would have alone. Near agreement never outweighs equality."""
    slots = observations.slots
    levels = observations.levels
    log_frequencies = observations.log_frequencies
    equal_intercepts = tables.intercepts[:, EQUAL].astype(np.float32)
    equal_weights = equal_intercepts[slots] - log_frequencies
    log_rates = np.log(tables.coincidence_rates).astype(np.float32).take(slots * BUCKET_COUNT + observations.buckets)
    exponents = FREQUENCY_EXPONENTS[levels] * (slots >= DEFAULT_SLOT_COUNT)
    near_weights = tables.intercepts.astype(np.float32).take(slots * LEVEL_COUNT + levels) - exponents * log_frequencies
    return np.where(
        levels == EQUAL,
        np.maximum(equal_weights - log_rates, 0),
        np.minimum(near_weights, np.maximum(equal_weights, 0)),
    )


@kernel_no_alloc
def _discount_weight(
    observations: Observations, own_weights: Array, dependence: tuple[Array, Array], i: int, start: int, end: int
) -> float:
    """Return the weight of the agreement `i`, given those from `start` to `end` that have a greater one."""
    weight = np.float64(own_weights[i])
    slot = observations.slots[i]
    level = observations.levels[i]
    if weight > 0:
        max_dependence = 0.0
        for j in range(start, end):
            if own_weights[j] > weight or (own_weights[j] == weight and j < i):
                max_dependence = max(max_dependence, dependence[0][observations.slots[j], slot, level])
        return max(-np.log(np.exp(-weight) + max_dependence), 0.0) if max_dependence > 0 else weight
    if level == DIFFERENT:
        for j in range(start, end):
            is_greater = own_weights[j] < own_weights[i] or (own_weights[j] == own_weights[i] and j < i)
            if is_greater and observations.levels[j] == DIFFERENT:
                weight = max(weight, dependence[1][observations.slots[j], slot])
    return weight


@kernel_no_alloc
def _sum_weights(
    observations: Observations,
    own_weights: Array,
    dependence: tuple[Array, Array],
    collision_penalty: float,
    weights: PairWeights,
) -> None:
    """Fill `weights`. A contradicted pair loses `collision_penalty` if its context agrees."""
    fields = observations.fields
    for pair in range(len(fields.size)):
        start = fields.start[pair]
        end = start + fields.size[pair]
        context_end = start
        while context_end < end and fields.data[context_end] < CONTEXT_FIELD_COUNT:
            context_end += 1
        context_weight = 0.0
        added_agreement = 0.0
        added_disagreement = 0.0
        has_differing_identifier = False
        has_equal_identifier = False
        for i in range(start, end):
            weight = _discount_weight(observations, own_weights, dependence, i, start, end)
            weights.fields[i] = weight
            if i < context_end:
                weight_in_context = _discount_weight(observations, own_weights, dependence, i, start, context_end)
                context_weight += weight_in_context
                weight -= weight_in_context
            elif observations.is_identifier[i]:
                has_equal_identifier |= observations.levels[i] == EQUAL
                has_differing_identifier |= observations.levels[i] != EQUAL
            if own_weights[i] > 0:
                added_agreement += weight
            else:
                added_disagreement += weight
        weights.context[pair] = context_weight
        weights.attributes[pair] = max(added_agreement, 0.0) + min(added_disagreement, 0.0)
        has_support = has_equal_identifier or added_agreement >= MIN_SUPPORTING_WEIGHT
        weights.is_contradicted[pair] = has_differing_identifier and not has_support
        if weights.is_contradicted[pair]:
            weights.attributes[pair] -= collision_penalty * min(max(context_weight, 0.0) / MIN_SUPPORTING_WEIGHT, 1.0)
