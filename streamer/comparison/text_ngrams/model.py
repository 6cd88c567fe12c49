"""The parameter groups of the n-gram features, and the extraction of those features."""

import numpy as np

from streamer.arrays import Array, Ragged
from streamer.arrays.types import AccountIndices
from streamer.comparison.index.document_frequencies import DocumentFrequencies
from streamer.comparison.index.sparse_vectors import build_tfidf_vectors
from streamer.comparison.text_ngrams.entity_counts import count_entity_ngrams
from streamer.comparison.text_ngrams.style_vectors import NgramStyleModel
from streamer.state.shard import Shard

STYLE_GROUP = "style_ngrams"
ENTITY_GROUP = "entity_ngrams"
"""Each names both a group of model parameters and a column of account features."""
MAX_ENTITY_NGRAMS = 1024
ENTITY_IDF_EXPONENT = 2
"""Unrelated entities share many n-grams, so the rare ones need more weight than in plain TF-IDF."""


class TextNgramModel:
    """Extracts the n-gram features of accounts.

    There are no columns if the model has no parameters for them. The rows are empty in a shard that has outgrown the
    model, as their sizes were chosen for a smaller population.
    """

    def __init__(self, parameters: dict[str, dict[str, Array]]) -> None:
        self._style_parameters = parameters.get(STYLE_GROUP, {})
        self._style_model = NgramStyleModel(self._style_parameters)
        self._entity_frequencies = DocumentFrequencies(parameters.get(ENTITY_GROUP, {}))

    def extract_style_features(
        self, shard: Shard, account_indices: AccountIndices, networks: list[str]
    ) -> dict[str, Ragged]:
        """Return the column with each account's style vector. `networks` has each account's network name."""
        if not self._style_parameters:
            return {}
        if self._is_outgrown_by(shard):
            return {STYLE_GROUP: Ragged.empty(len(account_indices), np.int8)}
        return {STYLE_GROUP: self._style_model.compute_vectors(shard, account_indices, networks)}

    def extract_entity_features(self, shard: Shard, account_indices: AccountIndices) -> dict[str, Ragged]:
        """Return the column with the TF-IDF vector of each account's entity n-grams."""
        if not self._style_parameters:
            return {}
        if self._is_outgrown_by(shard):
            return {ENTITY_GROUP: Ragged.empty(len(account_indices), np.uint32)}
        term_counts = count_entity_ngrams(shard, account_indices)
        vectors = build_tfidf_vectors(term_counts, self._entity_frequencies, [MAX_ENTITY_NGRAMS], ENTITY_IDF_EXPONENT)
        return {ENTITY_GROUP: vectors}

    def _is_outgrown_by(self, shard: Shard) -> bool:
        return len(shard) > int(self._style_parameters["max_shard_size"])
