"""Latent semantic analysis: the unsupervised projection from term counts to behaviour vectors.

Terms are weighted by TF-IDF, and the centroid of the account's network is projected out. The principal components of
the residual are the embedding's axes. Each is scaled by the variance that it explains, so that two accounts are similar
if they resemble the same other accounts, even if they share few terms.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xxhash import xxh32_intdigest

from streamer.arrays import Array, KeyIndex, Ragged, hash_int64, kernel, kernel_no_alloc
from streamer.arrays.ragged_operations import concatenate_ragged
from streamer.arrays.top_k import insert_top_k
from streamer.arrays.types import AccountIndices, CountArray, Indices, TermHashes
from streamer.similarity.term_counts import count_behaviour_terms
from streamer.similarity.vectors import (
    EMBEDDING_SCALE,
    EMBEDDING_SIZE,
    MAX_VECTOR_TERMS,
    TERM_HASH_BITS,
    TERM_WEIGHT_BITS,
    TERM_WEIGHT_SCALE,
    VECTOR_DTYPE,
)
from streamer.state.sampling import AccountSample, sample_accounts
from streamer.state.shard import Shard

MAX_SAMPLED_ACCOUNTS = 3000
MAX_SAMPLED_TOKENS = 2_000_000
MAX_VOCABULARY_SIZE = 16_384
MAX_EMBEDDING_SHARE = 0.75
"""The embedding's greatest share of a vector's squared length. It is less for unseen terms, and for a small sample."""
MIN_RELIABLE_SAMPLE_SIZE = 20
"""A network with fewer sampled accounts has no centroid. A sample of this size halves the embedding's share."""

_SVD_OVERSAMPLING = 8
_SVD_POWER_ITERATIONS = 5
_TERM_FREQUENCY_BY_COUNT = np.log1p(np.arange(1024, dtype=np.float32))
_UNSEEN_SINGLETON_WEIGHT = 0.5
_MIN_RELATIVE_EMBEDDING_NORM = 1e-3
_FIXED_POINT_SCALE = 65536
_TERM_HASH_MASK = (1 << TERM_HASH_BITS) - 1

# The keys are stored in model files.
_EMPTY_PARAMETERS = {
    "accounts": np.array(0),  # The sample size.
    "terms": np.zeros(0, np.uint32),  # The vocabulary.
    "rarity": np.zeros(0, np.float32),  # The IDF of each term.
    "networks": np.zeros(0, np.int64),  # The hashed names of the networks that have a centroid.
    "norms": np.zeros((1, 0), np.float32),  # The centroids: of the whole sample, and then of each of those networks.
    "axes": np.zeros((0, EMBEDDING_SIZE), np.float32),
}


class LsaProjection:
    """Computes behaviour vectors with the parameters from `fit_projection`. Empty parameters give zero embeddings."""

    def __init__(self, parameters: dict[str, Array]) -> None:
        parameters = parameters or _EMPTY_PARAMETERS
        self._sample_size = int(parameters["accounts"])
        self._vocabulary = KeyIndex(parameters["terms"])
        self._network_index = KeyIndex(parameters["networks"])
        self._idf = parameters["rarity"].astype(np.float32)
        self._centroids = parameters["norms"].astype(np.float32)
        self._axes = parameters["axes"].astype(np.float32)
        self._centroid_embeddings = self._centroids @ self._axes

    def compute_vectors(self, shard: Shard, account_indices: AccountIndices) -> Ragged:
        """Return the bytes of each account's VECTOR_DTYPE record, or an empty row if the account has no terms."""
        networks = shard.get_account_networks(account_indices)
        terms, counts = count_behaviour_terms(shard, account_indices, networks)
        has_terms = terms.size > 0
        terms = Ragged(terms.start[has_terms], terms.size[has_terms], terms.data)
        centroid_indices = self._network_index.get(hash_networks(networks))[has_terms] + 1
        vector_count = len(centroid_indices)
        embeddings = np.zeros((vector_count, EMBEDDING_SIZE), np.float32)
        top_terms = np.zeros((vector_count, MAX_VECTOR_TERMS), np.uint32)
        unseen_idf = float(_compute_idf(self._sample_size, np.array(1)))
        max_embedding_share = MAX_EMBEDDING_SHARE * self._sample_size / (self._sample_size + MIN_RELIABLE_SAMPLE_SIZE)
        _project_accounts(
            terms,
            _TERM_FREQUENCY_BY_COUNT[counts],
            centroid_indices,
            self._vocabulary.get(terms.data),
            self._idf,
            self._centroids,
            self._axes,
            self._centroid_embeddings,
            unseen_idf,
            max_embedding_share,
            embeddings,
            top_terms,
        )
        vectors = np.zeros(vector_count, VECTOR_DTYPE)
        vectors["embedding"] = np.rint(embeddings * EMBEDDING_SCALE)
        vectors["terms"] = top_terms
        return Ragged.from_sizes(has_terms * VECTOR_DTYPE.itemsize, vectors.view(np.uint8))


def fit_projection(shards: Sequence[Shard]) -> dict[str, Array]:
    """Return the parameters of an `LsaProjection`, fitted to a bounded sample.

    They hold the hashes of terms that several accounts share, and no text.
    """
    sample = sample_accounts(shards, MAX_SAMPLED_ACCOUNTS, MAX_SAMPLED_TOKENS)
    sample_size = len(sample.key_order)
    if sample_size < 2:
        return {}
    terms, counts, network_hashes = _count_sample_terms(sample)

    vocabulary, document_frequencies = np.unique(terms.data, return_counts=True)
    vocabulary_size = min(MAX_VOCABULARY_SIZE, np.count_nonzero(document_frequencies > 1))
    if not vocabulary_size:
        return {}
    frequent_indices = np.argsort(-document_frequencies, kind="stable")[:vocabulary_size]
    vocabulary = vocabulary[frequent_indices]
    idf = _compute_idf(sample_size, document_frequencies[frequent_indices])

    matrix = _build_tfidf_matrix(terms, counts, vocabulary, idf, sample.key_order)
    account_networks = network_hashes[sample.key_order]
    networks, centroids = _compute_centroids(matrix, account_networks)
    centroid_indices = KeyIndex(networks).get(account_networks) + 1
    centroid_weights = np.eye(len(centroids), dtype=np.float32)[centroid_indices] * (matrix @ centroids.T)
    axes = _compute_axes(matrix, centroid_weights, centroids)
    return {
        "accounts": np.array(sample_size),
        "terms": vocabulary,
        "rarity": idf,
        "networks": networks,
        "norms": centroids.astype(np.float16),
        "axes": axes.astype(np.float16),
    }


def hash_networks(networks: list[str]) -> Array:
    """Return the hash by which the parameters refer to each network."""
    return np.array([xxh32_intdigest(network.encode()) for network in networks], np.int64)


def _compute_idf(sample_size: int, document_frequencies: CountArray) -> Array:
    return np.log((sample_size + 2) / (document_frequencies + 0.5)).astype(np.float32)


def _count_sample_terms(sample: AccountSample) -> tuple[Ragged, CountArray, Array]:
    """Return the sampled accounts' terms, term counts and network hashes, shard by shard."""
    terms_by_shard = []
    counts_by_shard = []
    all_networks = []
    for shard, account_indices in sample.indices_by_shard:
        networks = shard.get_account_networks(account_indices)
        terms, counts = count_behaviour_terms(shard, account_indices, networks)
        terms_by_shard.append(terms)
        counts_by_shard.append(counts)
        all_networks += networks
    return concatenate_ragged(terms_by_shard), np.concatenate(counts_by_shard), hash_networks(all_networks)


def _build_tfidf_matrix(
    terms: Ragged, counts: CountArray, vocabulary: TermHashes, idf: Array, key_order: Indices
) -> Any:
    """Return a sparse matrix with a unit-length row for each account, in `key_order`."""
    from scipy.sparse import csr_array

    columns = KeyIndex(vocabulary).get(terms.data)
    is_known = columns >= 0
    rows = terms.get_row_indices()[is_known]
    columns = columns[is_known]
    weights = _TERM_FREQUENCY_BY_COUNT[counts[is_known]]
    weights *= idf[columns]
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    return csr_array((weights, (np.argsort(key_order)[rows], columns)), (len(key_order), len(vocabulary)))


def _compute_centroids(matrix: Any, account_networks: Array) -> tuple[Array, Array]:
    """Return the networks that have enough accounts, and the unit centroids of all rows and of each such network."""
    networks, account_counts = np.unique(account_networks, return_counts=True)
    networks = networks[account_counts >= MIN_RELIABLE_SAMPLE_SIZE]
    network_sums = [(account_networks == network).astype(np.float32) @ matrix for network in networks]
    centroids = np.array([matrix.sum(0), *network_sums])
    centroids /= np.maximum(np.linalg.norm(centroids, axis=1, keepdims=True), 1e-9)
    return networks, centroids


def _compute_axes(matrix: Any, centroid_weights: Array, centroids: Array) -> Array:
    """Return the principal axes of the residual `matrix - centroid_weights @ centroids`, scaled by relative variance.

    The residual is too large to form, so this is a randomised SVD (Halko, Martinsson and Tropp, 2011).
    """

    def multiply_residual(operand: Array) -> Array:
        return matrix @ operand - centroid_weights @ (centroids @ operand)

    def multiply_transposed_residual(operand: Array) -> Array:
        return matrix.T @ operand - centroids.T @ (centroid_weights.T @ operand)

    basis_shape = (len(centroid_weights), EMBEDDING_SIZE + _SVD_OVERSAMPLING)
    basis = np.random.default_rng(0).standard_normal(basis_shape, np.float32)
    for _ in range(_SVD_POWER_ITERATIONS):
        basis, _ = np.linalg.qr(multiply_residual(multiply_transposed_residual(basis)))
    axes, singular_values, _ = np.linalg.svd(multiply_transposed_residual(basis), full_matrices=False)
    axes = axes * singular_values**2 / max(singular_values[0] ** 2, 1e-6)
    axes = axes[:, :EMBEDDING_SIZE]
    return np.pad(axes, [(0, 0), (0, EMBEDDING_SIZE - axes.shape[1])])


@kernel_no_alloc
def _add_scaled_row(embedding: Array, weight: float, axes: Array, row: np.uint64) -> None:
    for i in range(len(embedding)):
        embedding[i] += weight * axes[row, i]


@kernel
def _project_accounts(
    terms: Ragged,
    term_frequencies: Array,
    centroid_indices: Array,
    vocabulary_indices: Array,
    idf: Array,
    centroids: Array,
    axes: Array,
    centroid_embeddings: Array,
    unseen_idf: float,
    max_embedding_share: float,
    embeddings: Array,
    top_terms: Array,
) -> None:
    """Write each account's row of `embeddings` and of `top_terms`. Together the two rows have unit length."""
    # A sort key is a fixed-point weight followed by the term's hash, so that ties do not depend on the term order.
    top_keys = np.empty(MAX_VECTOR_TERMS, np.int64)
    weights = np.empty(len(term_frequencies), np.float32)
    known_offsets = np.empty(len(term_frequencies) + 1, np.uint64)
    for row in range(len(centroid_indices)):
        centroid_index = centroid_indices[row]
        embedding = embeddings[row]
        start = np.uint64(terms.start[row])
        end = start + np.uint64(terms.size[row])
        centroid_weight = 0.0
        known_weight = 0.0
        total_weight = 0.0
        # The loops that read the vocabulary's arrays have no branch, so that their memory reads overlap.
        known_count = 0
        for offset in range(start, end):
            known_offsets[np.uint64(known_count)] = offset
            known_count += vocabulary_indices[offset] >= 0
            # Most unseen terms that occur once are typos or unique URLs, which no other account shares.
            discount = 1.0 if term_frequencies[offset] > 1 else _UNSEEN_SINGLETON_WEIGHT
            weights[offset - start] = term_frequencies[offset] * unseen_idf * discount
        for offset in known_offsets[:known_count]:
            column = np.uint64(vocabulary_indices[offset])
            weight = term_frequencies[offset] * idf[column]
            weights[offset - start] = weight
            centroid_weight += weight * centroids[centroid_index, column]
            known_weight += weight
            _add_scaled_row(embedding, weight, axes, column)

        top_keys[:] = 0
        for offset in range(start, end):
            weight = weights[offset - start]
            total_weight += weight
            term_hash = hash_int64(terms.data[offset]) & _TERM_HASH_MASK
            sort_key = np.int64(weight * _FIXED_POINT_SCALE) << TERM_HASH_BITS | term_hash
            if sort_key > top_keys[MAX_VECTOR_TERMS - 1]:
                insert_top_k(top_keys, top_keys, sort_key, sort_key)  # A key is both the score and the item.

        squared_norm = 0.0
        for i in range(EMBEDDING_SIZE):
            embedding[i] -= centroid_weight * centroid_embeddings[centroid_index, i]
            squared_norm += embedding[i] ** 2
        embedding_share = 0.0
        if squared_norm > (_MIN_RELATIVE_EMBEDDING_NORM * known_weight) ** 2:
            embedding_share = min(max_embedding_share, known_weight / total_weight)
        for i in range(EMBEDDING_SIZE):
            embedding[i] *= np.sqrt(embedding_share / squared_norm) if embedding_share else 0.0

        squared_term_norm = 0.0
        for i in range(MAX_VECTOR_TERMS):
            squared_term_norm += float(top_keys[i] >> TERM_HASH_BITS) ** 2
        for i in range(MAX_VECTOR_TERMS):
            if top_keys[i]:
                term_scale = np.sqrt((1 - embedding_share) / squared_term_norm)
                quantised_weight = round((top_keys[i] >> TERM_HASH_BITS) * term_scale * TERM_WEIGHT_SCALE)
                top_terms[row, i] = (top_keys[i] & _TERM_HASH_MASK) << TERM_WEIGHT_BITS | quantised_weight
