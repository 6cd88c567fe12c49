"""The comparator for the `attributes` of profiles."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, Ragged, map_parallel
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, FeatureMatrix, Indices, LogOdds, Mask, NetworkMasks
from streamer.comparison.attributes.agreement import EQUAL, LEVEL_DESCRIPTIONS, compare_accounts
from streamer.comparison.attributes.estimation import estimate_tables
from streamer.comparison.attributes.extraction import NAMES_COLUMN, VALUES_COLUMN
from streamer.comparison.attributes.sampling import PairSampler
from streamer.comparison.attributes.search import search_candidates
from streamer.comparison.attributes.store import CONTEXT_FIELD_COUNT, FAMILY_NAME_FIELD, AttributeStore
from streamer.comparison.attributes.tokens import IDENTIFIER
from streamer.comparison.attributes.weights import DEFAULT_SLOT_COUNT, Observations, WeightTables, compute_pair_weights
from streamer.comparison.comparator import WEIGHT_UNIT, ChangedAccounts, Comparator
from streamer.explanation import Item
from streamer.settings import AttributeSettings
from streamer.state.account_registry import AccountRegistry

MAX_WEIGHT = 30
MAX_LEARNED_FIELDS = 40
"""The fields that most accounts have get parameters of their own, and the others share the default ones."""
_CHUNK_SIZE = 8192


class RecordWeights(NamedTuple):
    """The match weights of some pairs, in log-odds."""

    attributes: LogOdds  # What the attributes add to the name, handle and location. NaN if the pair has none in common.
    context: LogOdds  # The weight of the name, handle and location alone.


class AttributeComparator(Comparator):
    """Weighs equal, similar and differing attributes. See `Comparator` for the methods' contracts."""

    name = "attributes"
    feature_names = ("quarter weight",)
    relative_feature_count = 0
    overlap_feature_count = 0
    has_mlp = False
    has_parameters = True
    can_corroborate = True

    def __init__(
        self, registry: AccountRegistry, parameters: dict[str, Array], declarations: Mapping[str, AttributeSettings]
    ) -> None:
        self._registry = registry
        self._store = AttributeStore(declarations)
        self._tables = WeightTables.from_parameters(parameters)

    def update_accounts(self, account_indices: AccountIndices, features: dict[str, Ragged]) -> ChangedAccounts:
        """Store and index the accounts' attributes. It also reports the holders of values whose frequency changed."""
        names = features[NAMES_COLUMN]
        if not self._store.field_names and not len(names.data):
            return ChangedAccounts(EMPTY_INDICES)
        values = features[VALUES_COLUMN]
        return ChangedAccounts(self._store.update_accounts(account_indices, names, values, len(self._registry)))

    def has_evidence(self, account_indices: AccountIndices) -> Mask:
        """Return whether each account has any attribute."""
        if not self._store.field_names:
            return np.zeros(len(account_indices), bool)
        return self._store.has_attributes[account_indices]

    def find_candidates(
        self, account_indices: AccountIndices, eligible_network_masks: NetworkMasks, top_k: int
    ) -> CandidateLists:
        """Return the candidates that share the rarest values. A mask may include the account's own network."""
        if not self._store.field_names:
            return CandidateLists(EMPTY_INDICES, EMPTY_INDICES)
        return search_candidates(self._store, self._registry, account_indices, eligible_network_masks, top_k)

    def compare_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        """Return each pair's match weight in units of WEIGHT_UNIT, or NaN if it has no attribute in common."""
        weights = self._compute_record_weights(self._tables, first_indices, second_indices)
        return weights.attributes[:, None] / WEIGHT_UNIT

    def compute_weights(self, vectors: FeatureMatrix, log_population_sizes: LogOdds) -> LogOdds:
        """Return the match weights that the comparison vectors hold."""
        return WEIGHT_UNIT * vectors[:, 0]

    def compute_record_weights(
        self, first_indices: AccountIndices, second_indices: AccountIndices, parameters: dict[str, Array]
    ) -> RecordWeights:
        """Return the weights of any pairs under `parameters`, which are empty or a result of `estimate_parameters`."""
        return self._compute_record_weights(WeightTables.from_parameters(parameters), first_indices, second_indices)

    def detect_corroboration(self, first_indices: AccountIndices, second_indices: AccountIndices) -> Mask:
        """Return whether each pair shares an identifier."""
        observations = self._observe_pairs(self._tables, first_indices, second_indices)
        return observations.count_by_pair(observations.is_identifier & (observations.levels == EQUAL)) > 0

    def estimate_parameters(
        self, eligible_network_masks: NetworkMasks, labels: Mapping[tuple[int, int], bool]
    ) -> dict[str, Array]:
        """Return the parameters that fit the pairs which `eligible_network_masks` allow, and the `labels` of those."""
        if not self._store.has_attributes.any():
            return {}
        defaults = self._create_default_tables()
        sampler = PairSampler(self._store, self._registry, eligible_network_masks)
        samples = sampler.sample_pairs(labels, partial(self._observe_pairs, defaults), defaults)
        name_slots = self._find_slots(defaults)[: FAMILY_NAME_FIELD + 1]
        return estimate_tables(samples, defaults, name_slots[name_slots >= 0])._asdict()

    def load_parameters(self, parameters: dict[str, Array]) -> AccountIndices:
        """Use a result of `estimate_parameters`. Returns the accounts that have attributes."""
        self._tables = WeightTables.from_parameters(parameters)
        return np.flatnonzero(self._store.has_attributes)

    def list_shared_items(
        self, first_index: int, second_index: int, parameters: dict[str, Array] | None = None
    ) -> list[Item]:
        """Return the level of agreement and the weight of each attribute that both accounts have, but no value."""
        tables = self._tables if parameters is None else WeightTables.from_parameters(parameters)
        pair = (np.array([first_index]), np.array([second_index]))
        agreements = compare_accounts(self._store.view, *pair).data.tolist()
        weights = compute_pair_weights(self._observe_pairs(tables, *pair), tables).fields.tolist()
        items = []
        for (field, count, level, _), weight in zip(agreements, weights, strict=True):
            if field >= CONTEXT_FIELD_COUNT:
                text = f"{self._store.field_names[field]}: {LEVEL_DESCRIPTIONS[level]}"
                items.append(Item(f"{text}, in {count:,} accounts" if level == EQUAL else text, round(weight, 1)))
        return items

    def _create_default_tables(self) -> WeightTables:
        """Return default parameters with a slot for each of the most frequent fields, in the order of their hashes."""
        hashes = self._store.field_hashes
        holder_counts = self._store.get_holder_counts()
        fields = np.lexsort((hashes, -holder_counts))[: min(MAX_LEARNED_FIELDS, np.count_nonzero(holder_counts))]
        fields = fields[np.argsort(hashes[fields])]
        items = self._store.view.items.take(self._store.has_attributes.nonzero()[0]).data
        identifier_counts = np.bincount(items["field"][items["flags"] & IDENTIFIER > 0], minlength=len(hashes))
        is_identifier = 2 * identifier_counts > holder_counts
        return WeightTables.create_default(hashes[fields], is_identifier[fields].astype(np.int64))

    def _find_slots(self, tables: WeightTables) -> Indices:
        """Return the slot of each field, or -1 if it has none of its own."""
        slots = np.full(len(self._store.field_names), -1)
        fields = self._store.find_fields(tables.terms)
        slots[fields[fields >= 0]] = DEFAULT_SLOT_COUNT + np.flatnonzero(fields >= 0)
        return slots

    def _observe_pairs(
        self, tables: WeightTables, first_indices: AccountIndices, second_indices: AccountIndices
    ) -> Observations:
        agreements = compare_accounts(self._store.view, first_indices, second_indices)
        return Observations.from_agreements(agreements, self._find_slots(tables), self._store.get_holder_counts())

    def _compute_record_weights(
        self, tables: WeightTables, first_indices: AccountIndices, second_indices: AccountIndices
    ) -> RecordWeights:
        def compute_chunk(first_chunk: AccountIndices, second_chunk: AccountIndices) -> RecordWeights:
            observations = self._observe_pairs(tables, first_chunk, second_chunk)
            weights = compute_pair_weights(observations, tables)
            has_attributes = observations.count_by_pair(observations.fields.data >= CONTEXT_FIELD_COUNT) > 0
            attribute_weights = np.where(has_attributes, weights.attributes.clip(-MAX_WEIGHT, MAX_WEIGHT), np.nan)
            return RecordWeights(attribute_weights, weights.context)

        return map_parallel(compute_chunk, first_indices, second_indices, max_chunk_size=_CHUNK_SIZE)
