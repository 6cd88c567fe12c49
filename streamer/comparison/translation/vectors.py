"""Sparse vectors of an account's own name terms and of their translations, and the features of two such vectors.

An element holds, from the high bits to the low: a term, TRANSLATED_FLAG and a weight code. A vector is sorted, and
has a term as a translation only if it does not have it as its own.
"""

import numpy as np

from streamer.arrays import Array, Ragged, kernel
from streamer.arrays.types import AccountIndices, FeatureMatrix, Indices, Mask, Scores
from streamer.comparison.index.sparse_vectors import WEIGHT_BY_CODE, WEIGHT_CODE_BITS, WEIGHT_CODE_MASK, encode_weights

TRANSLATED_FLAG = 1 << WEIGHT_CODE_BITS
_TERM_SHIFT = WEIGHT_CODE_BITS + 1
_ROW_SHIFT = 32
_RARE_TERM_PRODUCT = 50
"""The squared IDF of a term in about one name of a thousand."""

VECTOR_FEATURE_NAMES = ("translated cosine", "min coverage", "max coverage", "shared cosine", "translated weight")
TRANSLATED_COSINE = VECTOR_FEATURE_NAMES.index("translated cosine")
SHARED_COSINE = VECTOR_FEATURE_NAMES.index("shared cosine")


def encode_vectors(row_count: int, rows: Indices, terms: Array, is_translated: Mask, weights: Scores) -> Ragged:
    """Return the vectors of these elements, which are given as parallel columns in any order."""
    weight_codes = encode_weights(weights)
    keys = np.sort(rows << _ROW_SHIFT | terms << _TERM_SHIFT | is_translated * TRANSLATED_FLAG | weight_codes)
    keys = keys[np.diff(keys >> _TERM_SHIFT, prepend=-1) > 0]
    return Ragged.from_sizes(np.bincount(keys >> _ROW_SHIFT, minlength=row_count), keys.astype(np.uint32))


def compare_vectors(vectors: Ragged, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
    """Return the VECTOR_FEATURE_NAMES features of each pair. Each is from 0 to about 1.

    The translated cosine is the mean, over both directions, of that between one account's translations and the other's
    own terms. An account's coverage is the part of its own terms that the other account has or translates to.
    """
    squared_norms, products = _compute_products(vectors, WEIGHT_BY_CODE, first_indices, second_indices)
    norms = np.sqrt(squared_norms + 1e-9)
    own_norms = norms[:, :, 0]
    shared_products = products[:, :1]
    translated_products = products[:, 1:3]  # By the side that has the term as its own.
    coverages = (shared_products + translated_products) / own_norms**2
    return np.column_stack(
        [
            np.mean(translated_products / own_norms / norms[:, ::-1, 1], axis=1),
            coverages.min(axis=1),
            coverages.max(axis=1),
            shared_products[:, 0] / own_norms.prod(axis=1),
            np.log1p(translated_products.mean(axis=1) / _RARE_TERM_PRODUCT) / 4,
        ]
    )


@kernel
def _compute_products(
    vectors: Ragged, weight_by_code: Array, first_indices: AccountIndices, second_indices: AccountIndices
) -> tuple[Array, Array]:
    """Return each pair's squared norms by side and flag, and its dot products by `2 * first_flag + second_flag`."""
    starts, sizes, elements = vectors
    squared_norms = np.zeros((len(first_indices), 2, 2), np.float32)
    products = np.zeros((len(first_indices), 4), np.float32)
    for pair in range(len(first_indices)):
        first = first_indices[pair]
        second = second_indices[pair]
        for side, account in enumerate((first, second)):
            for i in range(starts[account], starts[account] + sizes[account]):
                weight = weight_by_code[elements[i] & WEIGHT_CODE_MASK]
                squared_norms[pair, side, elements[i] >> WEIGHT_CODE_BITS & 1] += weight * weight
        j = starts[second]
        second_end = j + sizes[second]
        for i in range(starts[first], starts[first] + sizes[first]):
            term = elements[i] >> _TERM_SHIFT
            while j < second_end and elements[j] >> _TERM_SHIFT < term:
                j += 1
            if j < second_end and elements[j] >> _TERM_SHIFT == term:
                column = 2 * (elements[i] >> WEIGHT_CODE_BITS & 1) + (elements[j] >> WEIGHT_CODE_BITS & 1)
                first_weight = weight_by_code[elements[i] & WEIGHT_CODE_MASK]
                products[pair, column] += first_weight * weight_by_code[elements[j] & WEIGHT_CODE_MASK]
    return squared_norms, products
