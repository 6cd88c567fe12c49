"""The stored n-gram vectors of accounts, and their comparison."""

import numpy as np

from streamer.arrays import Ragged, RaggedBuffer
from streamer.arrays.types import AccountIndices, Scores
from streamer.comparison.index.inverted_index import PostingsUpdate
from streamer.comparison.index.sparse_vectors import SparseVectorStore
from streamer.comparison.stylometry import compute_dot_products
from streamer.comparison.text_ngrams.model import ENTITY_GROUP, STYLE_GROUP
from streamer.comparison.text_ngrams.style_postings import add_style_postings
from streamer.comparison.text_ngrams.style_vectors import VECTOR_NORM

CORRELATION_WEIGHT = 0.3
COSINE_WEIGHT = 2.0
"""The weights in the "style" feature of the frequent terms' correlation, and of the cosine of the style vectors."""


class TextNgramStore:
    """Refines two of the interest features, for the pairs in which both accounts have the n-gram vector.

    Attributes:
        buffers: The vectors, by the name of their feature column.
    """

    def __init__(self) -> None:
        self._style_vectors = RaggedBuffer(np.int8)
        self._entity_vectors = SparseVectorStore(1)
        self.buffers = {STYLE_GROUP: self._style_vectors, ENTITY_GROUP: self._entity_vectors.vectors}

    def store_features(self, account_indices: AccountIndices, features: dict[str, Ragged], account_count: int) -> None:
        """Store the columns from `TextNgramModel`. `account_count` is the registry's size."""
        self._entity_vectors.update_accounts(account_indices, features[ENTITY_GROUP], account_count)
        self._style_vectors.ensure_row_count(account_count)
        if STYLE_GROUP in features:
            self._style_vectors.set_rows(account_indices, features[STYLE_GROUP])

    def add_postings(self, update: PostingsUpdate, column_count: int) -> PostingsUpdate:
        """Return `update` with `column_count` columns of each account's stored style vector."""
        return add_style_postings(update, self._style_vectors.view, column_count)

    def update_norms(self, account_indices: AccountIndices) -> None:
        """Recompute the norms of these accounts, after their rows of `buffers` were replaced."""
        self._entity_vectors.update_norms(account_indices)

    def refine_styles(
        self, correlations: Scores, first_indices: AccountIndices, second_indices: AccountIndices
    ) -> Scores:
        """Return each pair's style similarity, given the `correlations` of its frequent terms."""
        vectors = self._style_vectors.view
        has_vectors = (vectors.size[first_indices] > 0) & (vectors.size[second_indices] > 0)
        cosines = compute_dot_products(vectors, first_indices, second_indices).astype(np.float32) / VECTOR_NORM**2
        return np.where(has_vectors, CORRELATION_WEIGHT * correlations + COSINE_WEIGHT * cosines, correlations)

    def refine_entity_cosines(
        self, whole_entity_cosines: Scores, first_indices: AccountIndices, second_indices: AccountIndices
    ) -> Scores:
        """Return the cosine of each pair's entity n-grams, or else its item of `whole_entity_cosines`."""
        vectors = self._entity_vectors
        has_vectors = vectors.has_terms(first_indices) & vectors.has_terms(second_indices)
        cosines = vectors.compute_cosines(first_indices, second_indices).ravel()
        return np.where(has_vectors, cosines, whole_entity_cosines)
