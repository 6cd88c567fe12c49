"""Indexes the strongest columns of style vectors beside the rare terms, so that a search finds similar styles too."""

import numpy as np

from streamer.arrays import Ragged
from streamer.comparison.index.inverted_index import PostingsUpdate
from streamer.comparison.index.sparse_vectors import WEIGHT_CODE_BITS, encode_weights
from streamer.comparison.index.term_counts import TERM_HASH_BITS
from streamer.comparison.text_fields import FIELD_COUNT

_STYLE_FIELD_PREFIX = FIELD_COUNT << TERM_HASH_BITS
"""The columns are the terms of one further field."""
_ROW_SHIFT = 32


def add_style_postings(update: PostingsUpdate, style_vectors: Ragged, column_count: int) -> PostingsUpdate:
    """Return `update` with the `column_count` greatest columns of each account's row of `style_vectors`.

    The columns are scaled to the norm of the account's terms, so a search ranks by the sum of the two cosines.
    """
    account_indices, term_vectors, inverse_norms = update
    rows = np.flatnonzero((style_vectors.size[account_indices] > 0) & (term_vectors.size > 0))
    if not len(rows):
        return update
    columns = np.empty((len(rows), column_count), np.int64)
    values = np.empty(columns.shape, np.float32)
    for position, account_index in enumerate(account_indices[rows].tolist()):
        style_vector = style_vectors.get_row(account_index)
        columns[position] = np.argsort(style_vector, kind="stable")[-column_count:]  # A radix sort, for int8.
        values[position] = style_vector[columns[position]]
    norms = np.linalg.norm(values, axis=1).clip(min=1)
    weights = values / (norms * inverse_norms[rows])[:, None]
    weight_codes = encode_weights(weights)

    style_keys = rows[:, None] << _ROW_SHIFT | _STYLE_FIELD_PREFIX | columns << WEIGHT_CODE_BITS | weight_codes
    term_keys = term_vectors.get_row_indices() << _ROW_SHIFT | term_vectors.data
    keys = np.sort(np.concatenate([term_keys, style_keys[values > 0]]))
    sizes = np.bincount(keys >> _ROW_SHIFT, minlength=len(account_indices))
    return PostingsUpdate(account_indices, Ragged.from_sizes(sizes, keys.astype(np.uint32)), inverse_norms)
