"""Generates and scores pairs of accounts on one network."""

import math
from typing import NamedTuple, cast

import numpy as np
from xxhash import xxh3_64_intdigest

from streamer.arrays import EMPTY_INDICES, Array, Ragged, ensure_capacity, union_sorted
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, FeatureMatrix, Indices, LogOdds, Mask, NetworkIndices
from streamer.comparison.attributes.comparator import AttributeComparator, RecordWeights
from streamer.comparison.comparator import Comparator
from streamer.comparison.declared_links.comparator import DeclaredLinkComparator
from streamer.comparison.interests import InterestComparator
from streamer.comparison.names.comparator import NameComparator
from streamer.comparison.profiles import ProfileComparator
from streamer.comparison.translation.comparator import TranslationComparator
from streamer.duplicates.follows import FollowComparator
from streamer.duplicates.parameters import ATTRIBUTES_GROUP_NAME, MIN_RATE, DuplicateParameters
from streamer.explanation import Item
from streamer.scoring.collective_linker import CollectiveLinker
from streamer.scoring.comparison_store import build_inputs_from_statistics, get_baseline_margins
from streamer.scoring.evidence_kinds import get_kind_index
from streamer.scoring.impostors import DEFAULT_CONTRADICTION_CEILING
from streamer.settings import Settings

MAX_NAME_SCORE = -0.5
"""The log-odds that names reach alone on a network with few duplicates, where equal names are name collisions."""
_NAME_KIND = get_kind_index(NameComparator.name)
_PROFILE_KIND = get_kind_index(ProfileComparator.name)
_TEXT_KIND = get_kind_index(InterestComparator.name)
_DECLARED_KIND = get_kind_index(DeclaredLinkComparator.name)
_ATTRIBUTE_KIND = get_kind_index(AttributeComparator.name)
_MUTUAL_MENTION_WEIGHT = 3.0
_MUTUAL_CLAIM_WEIGHT = 10.0
"""Links in both directions add one of these two weights to that of a single link."""


class KindVectors(NamedTuple):
    """The comparison vectors of one kind of evidence, for those pairs that have it."""

    rows: Indices  # Among the compared pairs.
    vectors: FeatureMatrix


class ComparedPairs(NamedTuple):
    """The network of each pair, the number of accounts to choose from there, and the comparison vectors."""

    network_indices: NetworkIndices
    log_population_sizes: LogOdds
    vectors_by_kind: dict[int, KindVectors]
    record_rows: Indices  # The pairs of two accounts with attributes.
    record_weights: RecordWeights  # Theirs.


def compute_min_priors(pairs: ComparedPairs) -> LogOdds:
    """Return the prior log-odds that each pair would have if its network had the lowest rate of duplicates."""
    return math.log(MIN_RATE) - pairs.log_population_sizes


class DuplicateScorer:
    """Scores pairs with the comparators and the MLPs of a collective linker.

    An account can have many duplicates, so its candidates do not compete. The MLPs get the margins over the typical
    competitor on the network instead, and a score depends only on the two accounts and on `parameters`.

    Where both accounts have attributes, the Fellegi-Sunter model of those also weighs their names and locations.
    """

    def __init__(self, method: CollectiveLinker, settings: Settings) -> None:
        self.parameters = DuplicateParameters(method.model.parameters.get(DuplicateParameters.GROUP_NAME, {}))
        self.attribute_parameters = method.model.parameters.get(ATTRIBUTES_GROUP_NAME, {})
        self._method = method
        self._registry = method.registry
        self._network_names = settings.duplicates
        self._follow_comparator = FollowComparator(method.registry)
        self._network_masks = np.zeros(0, np.int64)  # By account: the bit of its own network if it is searchable.
        self._id_hashes = np.zeros(0, np.uint64)  # By account. They order the two accounts of a pair.

    @property
    def comparators(self) -> list[Comparator]:
        """The comparator of each kind of evidence."""
        follow_comparator = self._follow_comparator
        comparators = self._method.scorer.comparators
        return [follow_comparator if item.name == follow_comparator.name else item for item in comparators]

    @property
    def _attribute_comparator(self) -> AttributeComparator:
        return cast(AttributeComparator, self._method.scorer.comparators[_ATTRIBUTE_KIND])

    def fit_attribute_parameters(self) -> None:
        """Replace `attribute_parameters` with an estimate from the searchable accounts and their labels."""
        if _ATTRIBUTE_KIND in self._method.scorer.active_kinds:
            labels = {
                (index, other_index): label.is_same
                for index, account_labels in self._method.matcher.constraints.labels.items()
                for other_index, label in account_labels.items()
                if index < other_index
            }
            self.attribute_parameters = self._attribute_comparator.estimate_parameters(self._network_masks, labels)

    def list_shared_items(self, kind: int, first_index: int, second_index: int) -> list[Item]:
        """Return what two accounts share in one kind of evidence, for an explanation."""
        if kind == _ATTRIBUTE_KIND:
            return self._attribute_comparator.list_shared_items(first_index, second_index, self.attribute_parameters)
        with self._method.exchange.borrow_payloads(np.array([first_index, second_index])):
            return self.comparators[kind].list_shared_items(first_index, second_index)

    def are_in_scope(self, account_indices: AccountIndices) -> Mask:
        """Return whether the setting `duplicates` names each account's network."""
        networks = [index for index, name in enumerate(self._registry.networks) if name in self._network_names]
        return np.isin(self._registry.network_indices[account_indices], networks)

    def list_networks(self) -> list[str]:
        """Return the networks of the setting `duplicates` that the registry has."""
        return [name for name in self._network_names if name in self._registry.networks]

    def have_evidence(self, account_indices: AccountIndices) -> Mask:
        """Return whether each account has evidence of any kind."""
        result = np.zeros(len(account_indices), bool)
        for _, comparator in self._list_enabled_comparators() if len(account_indices) else ():
            result |= comparator.has_evidence(account_indices)
        return result

    def list_searchable_accounts(self) -> AccountIndices:
        """Return the accounts that may be candidates."""
        return np.flatnonzero(self._network_masks)

    def update_accounts(self, account_indices: AccountIndices, target_keys: Ragged | None) -> None:
        """Read accounts that are in scope from the registry. `target_keys` has their edges, if the update does."""
        registry = self._registry
        network_bits = 1 << registry.network_indices[account_indices]
        self._network_masks[account_indices] = network_bits * registry.is_discoverable[account_indices]
        account_ids = registry.account_ids[account_indices].tolist()
        self._id_hashes[account_indices] = [xxh3_64_intdigest(account_id.encode()) for account_id in account_ids]
        if target_keys is not None:
            self._follow_comparator.update_accounts(account_indices, {"ties": target_keys})

    def ensure_capacity(self) -> None:
        """Grow the arrays that are indexed by account to the size of the registry."""
        self._network_masks = ensure_capacity(self._network_masks, len(self._registry))
        self._id_hashes = ensure_capacity(self._id_hashes, len(self._registry))

    def get_id_hashes(self, account_indices: AccountIndices) -> Array:
        """Return a hash of each account's id."""
        return self._id_hashes[account_indices]

    def find_candidates(self, account_indices: AccountIndices, top_k: int, is_in_full_search: Mask) -> CandidateLists:
        """Return up to `top_k` other accounts for each account and kind of evidence. A pair may occur repeatedly.

        Between two accounts with attributes, the search of those covers the names. So such an account needs a search
        by name only to find the others, and none if it `is_in_full_search`, in which they search for it.
        """
        is_searchable = self._network_masks[account_indices] != 0
        results = [CandidateLists(EMPTY_INDICES, EMPTY_INDICES)]
        for kind, comparator in self._list_enabled_comparators():
            query_indices = account_indices[is_searchable]
            if kind == _NAME_KIND:
                query_indices = query_indices[
                    ~(is_in_full_search[is_searchable] & self._have_attributes(query_indices))
                ]
            query_indices = query_indices[comparator.has_evidence(query_indices)]
            if not len(query_indices):
                continue
            # An account is usually its own best candidate.
            queries, candidates = comparator.find_candidates(query_indices, self._network_masks, top_k + 1)
            is_kept = queries != candidates
            if kind == _NAME_KIND:
                is_kept &= ~(self._have_attributes(queries) & self._have_attributes(candidates))
            results.append(CandidateLists(queries[is_kept], candidates[is_kept]))
        return CandidateLists(*map(np.concatenate, zip(*results, strict=True)))

    def score_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> LogOdds:
        """Return the log-odds that each pair has one owner, or NaN if either account is not discoverable."""
        scores = np.full(len(first_indices), np.nan, np.float32)
        rows = np.flatnonzero(self._network_masks[first_indices] & self._network_masks[second_indices])
        if len(rows):
            pairs = self.compare_pairs(first_indices[rows], second_indices[rows])
            scores[rows] = self.get_priors(pairs) + np.nansum(self.compute_weights(pairs), axis=1)
        return scores

    def compare_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> ComparedPairs:
        """Return the comparison vectors of pairs. The order within a pair has no effect."""
        is_in_order = self._id_hashes[first_indices] < self._id_hashes[second_indices]
        first_indices, second_indices = np.where(
            is_in_order, (first_indices, second_indices), (second_indices, first_indices)
        )
        order = np.argsort(first_indices)  # Comparators are fastest when equal first accounts are consecutive.
        is_record_pair = self._have_attributes(first_indices) & self._have_attributes(second_indices)
        vectors_by_kind = {}
        for kind, comparator in self._list_enabled_comparators():
            has_evidence = comparator.has_evidence(first_indices) & comparator.has_evidence(second_indices)
            if kind in (_NAME_KIND, _ATTRIBUTE_KIND):
                has_evidence &= ~is_record_pair
            rows = order[has_evidence[order]]
            if not len(rows):
                continue
            vectors = self._compare_accounts(kind, first_indices[rows], second_indices[rows])
            if kind == _PROFILE_KIND:
                ProfileComparator.remove_locations(vectors, is_record_pair[rows])
            is_known = ~np.isnan(vectors[:, 0])
            if is_known.any():
                vectors_by_kind[kind] = KindVectors(rows[is_known], vectors[is_known])
        record_rows = order[is_record_pair[order]]
        record_weights = RecordWeights(np.zeros(0), np.zeros(0))
        if len(record_rows):
            record_weights = self._attribute_comparator.compute_record_weights(
                first_indices[record_rows], second_indices[record_rows], self.attribute_parameters
            )
        networks = self._registry.network_indices[first_indices]
        levels = self._method.scorer.evidence_levels
        pair_levels = np.maximum(levels[first_indices], levels[second_indices])
        log_sizes = self._method.scorer.network_statistics.log_population_sizes[pair_levels, networks, networks]
        return ComparedPairs(networks, log_sizes, vectors_by_kind, record_rows, record_weights)

    def get_priors(self, pairs: ComparedPairs) -> LogOdds:
        """Return the prior log-odds of each pair."""
        log_rates = self.parameters.get_log_rates(self._registry.networks)
        return log_rates[pairs.network_indices] - pairs.log_population_sizes

    def compute_weights(self, pairs: ComparedPairs) -> LogOdds:
        """Return the match weights by pair and kind, with NaN for missing evidence."""
        comparators = self.comparators
        weights = np.full((len(pairs.network_indices), len(comparators)), np.nan, np.float32)
        for kind, (rows, _) in pairs.vectors_by_kind.items():
            weights[rows, kind] = self._compute_kind_weights(pairs, kind)
        weights[pairs.record_rows, _ATTRIBUTE_KIND] = pairs.record_weights.attributes
        if _NAME_KIND in self._method.scorer.active_kinds:
            weights[pairs.record_rows, _NAME_KIND] = pairs.record_weights.context
        weights[:, _NAME_KIND] = np.minimum(weights[:, _NAME_KIND], MAX_NAME_SCORE - compute_min_priors(pairs))
        self._deduct_contradictions(pairs, weights)
        return weights

    def _compare_accounts(
        self, kind: int, first_indices: AccountIndices, second_indices: AccountIndices
    ) -> FeatureMatrix:
        """Return one kind's comparison vectors. Other tasks may hold the interests of these accounts."""
        borrowed_indices = union_sorted(first_indices, second_indices) if kind == _TEXT_KIND else EMPTY_INDICES
        with self._method.exchange.borrow_payloads(borrowed_indices):
            return self.comparators[kind].compare_pairs(first_indices, second_indices)

    def _have_attributes(self, account_indices: AccountIndices) -> Mask:
        if _ATTRIBUTE_KIND not in self._method.scorer.active_kinds:
            return np.zeros(len(account_indices), bool)
        return self._attribute_comparator.has_evidence(account_indices)

    def _list_enabled_comparators(self) -> list[tuple[int, Comparator]]:
        """Return the kinds that some account has, with their comparators. Translations hold only between networks."""
        active_kinds = set(self._method.scorer.active_kinds) - {get_kind_index(TranslationComparator.name)}
        return [(kind, comparator) for kind, comparator in enumerate(self.comparators) if kind in active_kinds]

    def _compute_kind_weights(self, pairs: ComparedPairs, kind: int) -> LogOdds:
        """Return the match weights of one kind, for the pairs that have that evidence."""
        comparator = self.comparators[kind]
        rows, vectors = pairs.vectors_by_kind[kind]
        log_sizes = pairs.log_population_sizes[rows]
        statistics = self.parameters.get_competitor_statistics(comparator, self._registry.networks)
        best_values, baselines = statistics.take(pairs.network_indices[rows], axis=1)
        inputs = build_inputs_from_statistics(vectors, best_values, baselines, log_sizes)
        if comparator is self._follow_comparator:
            margins = get_baseline_margins(inputs, len(comparator.feature_names))
            return comparator.adjust_weights(comparator.compute_weights(vectors, log_sizes), vectors, margins)
        weights = self._method.scorer.calculator.compute_weights(kind, inputs, log_sizes)
        if kind == _DECLARED_KIND:
            is_mutual, is_claimed_by_both = DeclaredLinkComparator.classify_mutual_links(vectors)
            return weights + is_mutual * np.where(is_claimed_by_both, _MUTUAL_CLAIM_WEIGHT, _MUTUAL_MENTION_WEIGHT)
        return weights

    def _deduct_contradictions(self, pairs: ComparedPairs, weights: LogOdds) -> None:
        """Lower the text weight of pairs with unrelated text, so that a copied profile is no duplicate by itself."""
        if _TEXT_KIND not in pairs.vectors_by_kind:
            return
        rows, vectors = pairs.vectors_by_kind[_TEXT_KIND]
        rows = rows[InterestComparator.has_enough_text(vectors) & InterestComparator.has_unrelated_text(vectors)]
        copyable_weights = np.nansum(weights[rows][:, [_NAME_KIND, _PROFILE_KIND]], axis=1)
        max_weights = DEFAULT_CONTRADICTION_CEILING - self.get_priors(pairs)[rows] - copyable_weights
        weights[rows, _TEXT_KIND] = np.minimum(weights[rows, _TEXT_KIND], max_weights)
