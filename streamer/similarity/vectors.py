"""The behaviour vector and its cosine similarity.

A vector has unit length and two parts. The dense *embedding* holds the account's coordinates on the population's
principal components. The sparse *terms* are its top-weighted terms, which separate accounts with similar embeddings.
"""

import numpy as np

from streamer.arrays import Array, kernel, kernel_no_alloc
from streamer.arrays.types import Indices, Scores

EMBEDDING_SIZE = 32
MAX_VECTOR_TERMS = 32
VECTOR_DTYPE = np.dtype([("embedding", "i2", EMBEDDING_SIZE), ("terms", "u4", MAX_VECTOR_TERMS)])
"""A term is a 24-bit hash followed by an 8-bit weight. Terms are sorted by descending weight, and padded with zeros."""
TERM_HASH_BITS = 24
TERM_WEIGHT_BITS = 8
_TERM_WEIGHT_MASK = (1 << TERM_WEIGHT_BITS) - 1

# The integers that represent 1.0 in each part.
EMBEDDING_SCALE = 32_767
TERM_WEIGHT_SCALE = 255
_EMBEDDING_PRODUCT_UNIT = 1 / EMBEDDING_SCALE**2
_TERM_PRODUCT_UNIT = 1 / TERM_WEIGHT_SCALE**2

TERM_TABLE_SIZE = 1024

type BehaviourVectors = Array
"""An array of VECTOR_DTYPE."""


def create_term_table() -> Array:
    """Return a scratch hash table for `fill_term_table`.

    Its TERM_TABLE_SIZE buckets hold one term each, so a probe in `compute_cosine`, the innermost loop of the neighbour
    search, takes one read and no branch. They are followed by a list of the terms that collided, which ends with a 0.
    """
    return np.zeros(TERM_TABLE_SIZE + MAX_VECTOR_TERMS, np.uint32)


@kernel_no_alloc
def fill_term_table(terms: Array, term_table: Array) -> None:
    """Replace the contents of `term_table` with one vector's `terms`, so that others compare to it without sorting."""
    for bucket in range(TERM_TABLE_SIZE + MAX_VECTOR_TERMS):
        term_table[bucket] = 0
    overflow_end = TERM_TABLE_SIZE
    for term in terms:
        bucket = (term >> TERM_WEIGHT_BITS) % TERM_TABLE_SIZE
        if not term_table[bucket]:
            term_table[bucket] = term
        elif term:
            term_table[overflow_end] = term
            overflow_end += 1


@kernel_no_alloc
def _multiply_terms(term: int, other_term: int) -> int:
    """Return the product of two terms' weights if they have the same hash, or else 0."""
    product = np.int32((term & _TERM_WEIGHT_MASK) * (other_term & _TERM_WEIGHT_MASK))
    return product if np.uint32(term ^ other_term) <= _TERM_WEIGHT_MASK else np.int32(0)


@kernel_no_alloc
def compute_cosine(embeddings: Array, terms: Array, row: int, term_table: Array, other_row: int) -> float:
    """Return the cosine of two vectors. `term_table` must hold the terms of `row`.

    The dot products are sums of integers, so the result is exactly symmetric. They fit 32 bits, which SIMD favours.
    """
    embedding_product = np.int32(0)
    for i in range(embeddings.shape[1]):  # LLVM would unroll a loop of constant length instead of vectorising it.
        embedding_product = np.int32(embedding_product + embeddings[row, i] * embeddings[other_row, i])
    term_product = np.int32(0)
    for i in range(terms.shape[1]):
        term = terms[other_row, i]
        bucket = (np.int64(term) >> TERM_WEIGHT_BITS) & (TERM_TABLE_SIZE - 1)
        term_product = np.int32(term_product + _multiply_terms(term_table[bucket], term))
    for position in range(TERM_TABLE_SIZE, TERM_TABLE_SIZE + MAX_VECTOR_TERMS):
        overflow_term = term_table[position]
        if not overflow_term:
            break
        for i in range(terms.shape[1]):
            term_product = np.int32(term_product + _multiply_terms(overflow_term, terms[other_row, i]))
    return embedding_product * _EMBEDDING_PRODUCT_UNIT + term_product * _TERM_PRODUCT_UNIT


def convert_to_similarity(cosines: Scores) -> Scores:
    """Map cosines to similarities: 0 for opposite vectors, 0.5 for orthogonal ones and 1 for equal ones."""
    return np.clip((1 + cosines.astype(np.float64)) / 2, 0, 1)


def compute_similarities(vectors: BehaviourVectors, first_rows: Indices, second_rows: Indices) -> Scores:
    """Return the similarity of each pair of rows of `vectors`."""
    return convert_to_similarity(_compute_dot_products(vectors, first_rows, second_rows))


def compute_squared_distances(first_vectors: BehaviourVectors, second_vectors: BehaviourVectors) -> Scores:
    """Return the squared Euclidean distance between each two vectors. Quantisation makes their lengths differ."""
    vectors = np.concatenate([first_vectors, second_vectors])
    first_rows, second_rows = np.arange(len(vectors)).reshape(2, -1)
    squared_lengths = _compute_dot_products(vectors, first_rows, first_rows)
    squared_lengths += _compute_dot_products(vectors, second_rows, second_rows)
    return squared_lengths - 2 * _compute_dot_products(vectors, first_rows, second_rows)


def _compute_dot_products(vectors: BehaviourVectors, first_rows: Indices, second_rows: Indices) -> Scores:
    embeddings = np.ascontiguousarray(vectors["embedding"])
    terms = np.ascontiguousarray(vectors["terms"])
    return _compute_cosines(embeddings, terms, first_rows, second_rows, create_term_table())


@kernel
def _compute_cosines(
    embeddings: Array, terms: Array, first_rows: Array, second_rows: Array, term_table: Array
) -> Array:
    cosines = np.empty(len(first_rows))
    for i in range(len(first_rows)):
        fill_term_table(terms[first_rows[i]], term_table)
        cosines[i] = compute_cosine(embeddings, terms, first_rows[i], term_table, second_rows[i])
    return cosines
