"""Each account's name and stable interests, and the candidates and similarities that follow from them."""

from typing import Literal

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, Ragged, RaggedBuffer, ensure_capacity
from streamer.arrays.types import AccountIndices, FeatureMatrix, NetworkMasks
from streamer.comparison.index.inverted_index import InvertedIndex
from streamer.comparison.index.sparse_vectors import WEIGHT_CODE_BITS, WEIGHT_CODE_COUNT
from streamer.comparison.names.ngrams import normalize_name
from streamer.papers.names_interests import equations
from streamer.papers.names_interests.equations import LENGTH_RATIO, NAME_FEATURE_COUNT, PANE_TOPICS_DTYPE
from streamer.state.account_registry import AccountRegistry
from streamer.state.shard import Shard
from streamer.topics.lda import TOPIC_COUNT, TopicModel, split_into_panes

AblationScheme = Literal["published", "no name", "no interests", "unweighted", "plain entropy"]
"""The published method, and the ablations of the paper's section 5.4."""
MAX_RECENT_PANES = 64
MAX_EXHAUSTIVE_ACCOUNTS = 2000
"""Up to this many accounts, all pairs are candidates. Beyond it, indexes of name trigrams and of topics give them."""
_CANDIDATES_PER_INDEX = 48
_INDEXED_TERM_COUNT = 64
_MAX_DOCUMENT_FREQUENCY = 500
_ASCII_BITS = 7
_HASH_MULTIPLIER = 0x278DDE7
"""An odd multiplier spreads terms over the index and keeps them distinct."""
_UNIFORM_WEIGHT_CODE = WEIGHT_CODE_COUNT // 2


def extract_stable_interests(shard: Shard, account_indices: AccountIndices, topic_model: TopicModel) -> Ragged:
    """Algorithm 2, steps 1 to 7: return each account's stable recent panes, as a row of PANE_TOPICS_DTYPE."""
    panes, texts = split_into_panes(shard.get_windows(account_indices))
    documents = topic_model.encode_documents(texts)
    recent_starts = np.repeat(panes.start + panes.size - MAX_RECENT_PANES, panes.size)
    is_recent = np.arange(len(panes.data)) >= recent_starts
    is_selected = is_recent & (documents.size > 0)
    selected_panes = panes.filter_items(is_selected)

    pane_topics = np.zeros(len(selected_panes.data), PANE_TOPICS_DTYPE)
    if len(pane_topics):
        pane_topics["pane"] = selected_panes.data
        pane_topics["topics"] = topic_model.infer_distributions(documents.take(is_selected))
    return equations.select_stable_panes(Ragged.from_sizes(selected_panes.size, pane_topics))


class NameInterestStore:
    """The names, pane-by-topic matrices and name feature weights of a registry's accounts."""

    def __init__(self, registry: AccountRegistry, scheme: AblationScheme) -> None:
        self._registry = registry
        self._scheme = scheme
        self._names = RaggedBuffer(np.uint32)
        self._matrices = RaggedBuffer(PANE_TOPICS_DTYPE)
        self._name_weights = np.zeros((0, NAME_FEATURE_COUNT))
        self._name_index = InvertedIndex(registry, _MAX_DOCUMENT_FREQUENCY)
        self._topic_index = InvertedIndex(registry, _MAX_DOCUMENT_FREQUENCY)

    def update_accounts(self, account_indices: AccountIndices, matrices: Ragged) -> AccountIndices:
        """Store the accounts' `matrices` and their names from the registry, and return the accounts that changed."""
        account_count = len(self._registry)
        self._names.ensure_row_count(account_count)
        self._matrices.ensure_row_count(account_count)
        self._name_weights = ensure_capacity(self._name_weights, account_count, 1 / NAME_FEATURE_COUNT)

        has_names = self._scheme != "no name"
        names = Ragged.from_text([self.get_name(index) if has_names else "" for index in account_indices.tolist()])
        if self._scheme == "no interests":
            matrices = Ragged.empty(len(account_indices), PANE_TOPICS_DTYPE)
        is_name_changed = self._names.update_rows(account_indices, names)
        is_matrix_changed = self._matrices.update_rows(account_indices, matrices)
        is_changed = is_name_changed | is_matrix_changed

        changed_indices = account_indices[is_changed]
        trigram_vectors = _build_trigram_vectors(names).take(is_changed)
        topic_vectors = _build_topic_vectors(matrices).take(is_changed)
        self._name_index.update_accounts(changed_indices, trigram_vectors, _INDEXED_TERM_COUNT)
        self._topic_index.update_accounts(changed_indices, topic_vectors, _INDEXED_TERM_COUNT)
        return changed_indices

    def get_name(self, account_index: int) -> str:
        """Return an account's display name, or else its handle, in lower-case ASCII without spaces."""
        profile = self._registry.get_profile(account_index)
        name = normalize_name(profile.get("name", "")) or normalize_name(profile.get("handle", ""), is_handle=True)
        return name.replace(" ", "")

    def build_unconstrained_masks(self) -> NetworkMasks:
        """Return the masks that make every discoverable account eligible for all other networks."""
        return np.where(self._registry.is_discoverable, ~(1 << self._registry.network_indices), 0)

    def find_candidates(
        self, account_indices: AccountIndices, eligible_network_masks: NetworkMasks
    ) -> tuple[AccountIndices, AccountIndices]:
        """Return distinct, sorted pairs of a query from `account_indices` and an eligible candidate."""
        account_count = len(self._registry)
        if account_count <= MAX_EXHAUSTIVE_ACCOUNTS:
            return self._list_eligible_pairs(account_indices, eligible_network_masks)
        pair_keys = []
        for index in (self._name_index, self._topic_index):
            queries, candidates = index.find_candidates(account_indices, eligible_network_masks, _CANDIDATES_PER_INDEX)
            pair_keys.append(queries * account_count + candidates)
        return np.divmod(np.unique(np.concatenate(pair_keys)), account_count)

    def update_name_weights(self, account_indices: AccountIndices, eligible_network_masks: NetworkMasks) -> None:
        """Algorithm 1: set each account's name feature weights from the entropies over all its candidates."""
        queries, candidates = self.find_candidates(account_indices, eligible_network_masks)
        features = equations.compute_name_features(self._names.view, queries, candidates)
        has_names = ~np.isnan(features[:, LENGTH_RATIO])
        accounts, account_rows = np.unique(queries[has_names], return_inverse=True)
        entropies = equations.compute_entropies(features[has_names], account_rows, len(accounts))
        if self._scheme == "plain entropy":
            self._name_weights[accounts] = entropies / entropies.sum(axis=1, keepdims=True)
        elif self._scheme != "unweighted":
            self._name_weights[accounts] = equations.compute_variant_weights(entropies)

    def compute_similarities(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        """Return each pair's name similarity, with the mean of both accounts' weights, and its interest similarity."""
        name_features = equations.compute_name_features(self._names.view, first_indices, second_indices)
        weights = (self._name_weights[first_indices] + self._name_weights[second_indices]) / 2
        return np.column_stack(
            [
                equations.compute_name_similarity(name_features, weights),
                equations.compute_interest_similarities(self._matrices.view, first_indices, second_indices),
            ]
        )

    def _list_eligible_pairs(
        self, account_indices: AccountIndices, masks: NetworkMasks
    ) -> tuple[AccountIndices, AccountIndices]:
        network_indices = self._registry.network_indices
        queries = np.sort(account_indices)
        candidates = np.flatnonzero(masks) if len(queries) else EMPTY_INDICES
        query_bits = masks[queries, None] >> network_indices[candidates]
        candidate_bits = masks[candidates] >> network_indices[queries, None]
        rows, columns = np.nonzero(query_bits & candidate_bits & 1)
        return queries[rows], candidates[columns]


def _build_trigram_vectors(names: Ragged) -> Ragged:
    """Return a term for each character: it and the next two, as far as the name reaches."""
    remaining_counts = np.repeat(names.start + names.size, names.size) - np.arange(len(names.data))
    characters = names.data.astype(np.int64)
    trigrams = np.zeros(len(characters), np.int64)
    for offset in range(3):
        trigrams += np.roll(characters, -offset) * (remaining_counts > offset) << _ASCII_BITS * offset
    return _build_uniform_vectors(names, trigrams)


def _build_topic_vectors(matrices: Ragged) -> Ragged:
    """Return a term for each pane: its number and its most probable topic."""
    terms = matrices.data["pane"].astype(np.int64) * TOPIC_COUNT + matrices.data["topics"].argmax(axis=1)
    return _build_uniform_vectors(matrices, terms)


def _build_uniform_vectors(rows: Ragged, terms: Array) -> Ragged:
    """Return sparse vectors with equal weights, given one term for each element of `rows`."""
    elements = terms * _HASH_MULTIPLIER << WEIGHT_CODE_BITS | _UNIFORM_WEIGHT_CODE
    return Ragged.from_sizes(rows.size, elements.astype(np.uint32))
