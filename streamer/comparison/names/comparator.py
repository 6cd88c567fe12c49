"""The comparator for handles and display names. One account's handle may match the other's display name."""

import numpy as np
from rapidfuzz.distance import JaroWinkler, LCSseq, Levenshtein
from rapidfuzz.process import cpdist

from streamer.arrays import Ragged, RaggedBuffer, ensure_capacity, map_parallel
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, FeatureMatrix, Indices, LogOdds, Mask, NetworkMasks, Scores
from streamer.comparison.address_syntax import remove_addresses
from streamer.comparison.comparator import WEIGHT_UNIT, ChangedAccounts, Comparator
from streamer.comparison.index.document_frequencies import DocumentFrequencies
from streamer.comparison.index.inverted_index import InvertedIndex
from streamer.comparison.index.sparse_vectors import SparseVectorStore, build_tfidf_vectors
from streamer.comparison.index.term_counts import TermCounts
from streamer.comparison.names.alignment import (
    ALIGNMENT_FEATURE_NAMES,
    COMPLEMENT_COVERED_FRACTION,
    COVERED_FRACTION,
    COVERED_SURPRISAL,
    FIRST_LENGTH,
    INITIALS_FRACTION,
    IS_EQUAL,
    LENGTH_UNIT,
    SECOND_LENGTH,
    SURPRISAL_UNIT,
    align_names,
)
from streamer.comparison.names.collisions import REFERENCE_COLLISION_RATE, compute_collision_discount
from streamer.comparison.names.ngrams import (
    CHARACTER_DTYPE,
    NAMES_PER_ACCOUNT,
    NameEncoder,
    extract_username,
    normalize_name,
)
from streamer.comparison.names.placeholders import remove_placeholders
from streamer.comparison.names.weight_bounds import (
    apply_weight_limits,
    compute_equal_name_weights,
    compute_max_log_odds,
    compute_weight_limits,
)
from streamer.comparison.names.world_frequencies import estimate_log_holder_counts
from streamer.comparison.network_statistics import NetworkStatistics
from streamer.explanation import Item
from streamer.state.account_registry import AccountRegistry
from streamer.state.attributes import ProfileAttributes
from streamer.state.evidence_level import EvidenceLevel

_NAME_ATTRIBUTES = ("handle", "name")
_MAX_TERMS_BY_FIELD = (0, 0, 24, 24, 2)
"""For n-grams of length 1 to 4, and then for full names."""
_TRIGRAM_FIELD = 2
_FOUR_GRAM_FIELD = 3
_MAX_DOCUMENT_FREQUENCY = 96

# Two names are dissimilar if they are below all three thresholds. The first two apply to the scaled features.
_COVERED_FRACTION_THRESHOLD = 0.6
_INITIALS_FRACTION_THRESHOLD = 0.5
_JARO_WINKLER_THRESHOLD = 0.7

WEIGHT_LIMIT_COLUMN = -1
"""This feature is the weight limit in units of WEIGHT_UNIT, or 0 if there is none."""
_CHUNK_SIZE = 4096
"""The features of this many pairs stay in the CPU cache."""
_MIN_COMPLEMENT_COVERED_FRACTION = 1.4
"""From this scaled feature, the names that are not aligned agree too."""
_MAX_INDEPENDENT_SIMILARITY = 0.5
"""Below this, one of an account's names is not a variant of the other."""


class NameComparator(Comparator):
    """Compares names by n-gram cosine, alignment and edit distance. See `Comparator` for the methods' contracts."""

    name = "name"
    feature_names = (
        "letter runs",
        "spelling",
        *ALIGNMENT_FEATURE_NAMES,
        "subsequence",
        "edits",
        "namesakes",
        "unlike",
        "common name limit",
    )
    rule_feature_count = 1
    is_directional = True
    relative_feature_count = 4
    overlap_feature_count = 4

    def __init__(
        self,
        registry: AccountRegistry,
        network_statistics: NetworkStatistics,
        collision_rate: float = REFERENCE_COLLISION_RATE,
    ) -> None:
        self._registry = registry
        self._network_statistics = network_statistics
        self._collision_discount = compute_collision_discount(collision_rate)
        self._index = InvertedIndex(registry, _MAX_DOCUMENT_FREQUENCY)
        self._vectors = SparseVectorStore(len(_MAX_TERMS_BY_FIELD), self._index.indexed_vectors)  # It has all terms.
        self._characters = RaggedBuffer(CHARACTER_DTYPE)
        self._strings = np.zeros((0, NAMES_PER_ACCOUNT), object)
        self._log_name_frequencies = np.zeros((0, NAMES_PER_ACCOUNT), np.float32)
        self._max_log_odds = np.zeros((0, NAMES_PER_ACCOUNT), np.float32)

    @staticmethod
    def count_terms(profiles: list[ProfileAttributes]) -> TermCounts:
        """Return the n-grams, full names and stems of each profile."""
        return _build_encoder(profiles).count_terms()

    @staticmethod
    def extract_features(
        profiles: list[ProfileAttributes], document_frequencies: DocumentFrequencies
    ) -> dict[str, Ragged]:
        """Return the account features that `update_accounts` reads."""
        encoder = _build_encoder(profiles)
        log_name_frequencies = encoder.compute_log_name_frequencies(document_frequencies)
        max_log_odds = compute_max_log_odds(
            estimate_log_holder_counts(encoder.names), encoder.detect_serial_names(document_frequencies)
        )
        name_counts = np.full(len(profiles), NAMES_PER_ACCOUNT)
        return {
            "grams": build_tfidf_vectors(encoder.count_terms(), document_frequencies, _MAX_TERMS_BY_FIELD),
            "letters": encoder.encode_characters(document_frequencies),
            "namesakes": Ragged.from_sizes(name_counts, log_name_frequencies),
            "name_max_log_odds": Ragged.from_sizes(name_counts, max_log_odds),
        }

    def update_accounts(self, account_indices: AccountIndices, features: dict[str, Ragged]) -> ChangedAccounts:
        """Store and index the names that changed."""
        account_count = len(self._registry)
        self._characters.ensure_row_count(account_count)
        self._strings = ensure_capacity(self._strings, account_count)
        self._log_name_frequencies = ensure_capacity(self._log_name_frequencies, account_count)
        self._max_log_odds = ensure_capacity(self._max_log_odds, account_count)

        is_changed = self._characters.update_rows(account_indices, features["letters"])
        changed_indices = account_indices[is_changed]
        vectors = features["grams"].take(is_changed)
        self._index.update_accounts(changed_indices, vectors, sum(_MAX_TERMS_BY_FIELD))
        self._vectors.update_norms(changed_indices)
        log_name_frequencies = features["namesakes"].data.reshape(-1, NAMES_PER_ACCOUNT)
        self._log_name_frequencies[changed_indices] = log_name_frequencies[is_changed]
        max_log_odds = features["name_max_log_odds"].data.reshape(-1, NAMES_PER_ACCOUNT)
        self._max_log_odds[changed_indices] = max_log_odds[is_changed]
        strings = _decode_names(features["letters"].take(is_changed))
        self._strings[changed_indices] = np.array(strings, object).reshape(-1, NAMES_PER_ACCOUNT)
        return ChangedAccounts(changed_indices)

    def has_evidence(self, account_indices: AccountIndices) -> Mask:
        """Return whether each account has any character besides the separator of its two names."""
        return self._characters.size[account_indices] > 1

    def find_candidates(
        self, account_indices: AccountIndices, eligible_network_masks: NetworkMasks, top_k: int
    ) -> CandidateLists:
        """Return the candidates with the most similar n-gram vectors."""
        return self._index.find_candidates(account_indices, eligible_network_masks, top_k)

    def compare_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        """Return the comparison vector of each pair, in the order of `feature_names`."""
        return map_parallel(self._compare_chunk, first_indices, second_indices, max_chunk_size=_CHUNK_SIZE)

    def adjust_weights(
        self, match_weights: LogOdds, vectors: FeatureMatrix, baseline_margins: FeatureMatrix
    ) -> LogOdds:
        """Raise the weight of equal names to their Fellegi-Sunter weight, and limit that of common names."""
        alignment = vectors[:, self.feature_names.index(ALIGNMENT_FEATURE_NAMES[0]) :]
        equal_rows = np.flatnonzero(alignment[:, IS_EQUAL])
        min_weights = compute_equal_name_weights(
            SURPRISAL_UNIT * alignment[equal_rows, COVERED_SURPRISAL],
            vectors[equal_rows, self.feature_names.index("namesakes")],
        )
        weights = match_weights.copy()
        weights[equal_rows] = np.maximum(weights[equal_rows], min_weights - self._collision_discount)
        limited_rows = np.flatnonzero(vectors[:, WEIGHT_LIMIT_COLUMN])
        limits = WEIGHT_UNIT * vectors[limited_rows, WEIGHT_LIMIT_COLUMN]
        weights[limited_rows] = apply_weight_limits(weights[limited_rows], limits)
        return weights

    def list_shared_items(self, first_index: int, second_index: int) -> list[Item]:
        """Return the normalised Levenshtein similarity of each pairing of the two accounts' non-empty names."""
        first_profile = self._registry.get_profile(first_index)
        second_profile = self._registry.get_profile(second_index)
        items = []
        for first_attribute, first_string in zip(_NAME_ATTRIBUTES, self._strings[first_index], strict=True):
            for second_attribute, second_string in zip(_NAME_ATTRIBUTES, self._strings[second_index], strict=True):
                if first_string and second_string:
                    similarity = Levenshtein.normalized_similarity(first_string, second_string)
                    first_text = f"{first_attribute} “{first_profile[first_attribute]}”"
                    second_text = f"{second_attribute} “{second_profile[second_attribute]}”"
                    items.append(Item(f"{first_text} and {second_text}: {similarity:.0%} alike", round(similarity, 2)))
        return items

    def _compare_chunk(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        alignment, pairings = align_names(self._characters.view, first_indices, second_indices)
        # The flat indices of the aligned names in the arrays that have a column for each name.
        first_names = NAMES_PER_ACCOUNT * first_indices + pairings // NAMES_PER_ACCOUNT
        second_names = NAMES_PER_ACCOUNT * second_indices + pairings % NAMES_PER_ACCOUNT

        first_strings = self._strings.take(first_names).tolist()
        second_strings = self._strings.take(second_names).tolist()
        jaro_winkler = cpdist(first_strings, second_strings, scorer=JaroWinkler.similarity, dtype=np.float32)
        is_dissimilar = (
            (alignment[:, COVERED_FRACTION] < _COVERED_FRACTION_THRESHOLD)
            & (alignment[:, INITIALS_FRACTION] < _INITIALS_FRACTION_THRESHOLD)
            & (jaro_winkler < _JARO_WINKLER_THRESHOLD)
        )
        # All dissimilar pairs get the same comparison vector, whatever the length or the frequency of their names.
        features = np.zeros((len(first_indices), len(self.feature_names)), np.float32)
        features[:, self.feature_names.index("unlike")] = is_dissimilar
        rows = np.flatnonzero(~is_dissimilar)
        if len(rows):
            features[rows] = self._compare_similar_names(
                first_names[rows], second_names[rows], alignment[rows], jaro_winkler[rows]
            )
        return features

    def _compare_similar_names(
        self, first_names: Indices, second_names: Indices, alignment: FeatureMatrix, jaro_winkler: Scores
    ) -> FeatureMatrix:
        """Return the comparison vectors of pairs whose aligned names, given as flat indices, are not dissimilar."""
        first_indices = first_names // NAMES_PER_ACCOUNT
        second_indices = second_names // NAMES_PER_ACCOUNT
        first_strings = self._strings.take(first_names).tolist()
        second_strings = self._strings.take(second_names).tolist()
        subsequence_lengths = cpdist(first_strings, second_strings, scorer=LCSseq.similarity, dtype=np.float32)
        edit_distances = cpdist(first_strings, second_strings, scorer=Levenshtein.distance, dtype=np.float32)
        min_lengths = LENGTH_UNIT * np.minimum(alignment[:, FIRST_LENGTH], alignment[:, SECOND_LENGTH])
        cosines = self._vectors.compute_cosines(first_indices, second_indices)
        max_log_odds = self._get_max_log_odds(first_names, second_names, alignment)
        weight_limits = compute_weight_limits(max_log_odds, self._get_priors(first_indices, second_indices))
        return np.column_stack(
            [
                1.5 * (cosines[:, _TRIGRAM_FIELD] + cosines[:, _FOUR_GRAM_FIELD]),
                3 * jaro_winkler**3,
                alignment,
                np.log1p(np.abs(min_lengths - subsequence_lengths)),
                np.log1p(edit_distances),
                np.maximum(self._log_name_frequencies.take(first_names), self._log_name_frequencies.take(second_names)),
                np.zeros(len(first_names), np.float32),
                weight_limits / WEIGHT_UNIT,
            ]
        )

    def _get_priors(self, first_indices: AccountIndices, second_indices: AccountIndices) -> LogOdds:
        """Return each pair's prior log-odds, without a negative bias: a low match rate must not raise a limit."""
        networks = self._registry.network_indices
        index = (EvidenceLevel.DESCRIBED, networks[first_indices], networks[second_indices])
        statistics = self._network_statistics
        return np.maximum(statistics.bias[index], 0) - statistics.log_population_sizes[index]

    def _get_max_log_odds(self, first_names: Indices, second_names: Indices, alignment: FeatureMatrix) -> LogOdds:
        """Return the lower limit of the two aligned names, or infinity for none. The names are flat indices.

        There is none if the accounts' other names are rare, and are equal or agree on more than the aligned name.
        """
        limits = np.minimum(self._max_log_odds.take(first_names), self._max_log_odds.take(second_names))
        has_similar_complement = alignment[:, COMPLEMENT_COVERED_FRACTION] >= _MIN_COMPLEMENT_COVERED_FRACTION
        rows = np.flatnonzero(np.isfinite(limits) & has_similar_complement)
        first_others = first_names[rows] ^ 1
        second_others = second_names[rows] ^ 1
        other_strings = self._strings.take(first_others)
        aligned_strings = self._strings.take(first_names[rows])
        similarities = cpdist(other_strings.tolist(), aligned_strings.tolist(), scorer=LCSseq.normalized_similarity)
        is_independent = (other_strings == self._strings.take(second_others)) | (
            similarities < _MAX_INDEPENDENT_SIMILARITY
        )
        other_limits = np.minimum(self._max_log_odds.take(first_others), self._max_log_odds.take(second_others))
        limits[rows] = np.where(is_independent, np.maximum(limits[rows], other_limits), limits[rows])
        return limits


def _build_encoder(profiles: list[ProfileAttributes]) -> NameEncoder:
    return NameEncoder([name for profile in profiles for name in read_normalized_names(profile)])


def read_normalized_names(profile: ProfileAttributes) -> tuple[str, str]:
    """Return the normalised handle and display name. One that is missing or a placeholder is empty."""
    handle = profile.get("handle", "")
    name = profile.get("name", "")
    return (
        handle and normalize_name(remove_placeholders(extract_username(handle))),
        name and normalize_name(remove_placeholders(remove_addresses(name))),
    )


def _decode_names(characters: Ragged) -> list[str]:
    """Return each account's handle and display name, given contiguous rows from `NameEncoder.encode_characters`."""
    terminated_names = np.insert(characters.data["letter"], characters.start + characters.size, 0)
    return terminated_names.tobytes().decode().split("\0")[:-1]
