"""Merges update batches, because much of the cost of applying one is per batch."""

from collections.abc import Sequence

import numpy as np

from streamer.arrays import Array, Ragged
from streamer.arrays.ragged_operations import concatenate_ragged
from streamer.state.update_batch import UpdateBatch
from streamer.text.term_dictionary import KIND_BITS, find_first_occurrences


def merge_batches(batches: Sequence[UpdateBatch]) -> UpdateBatch:
    """Return one batch with the updates of all `batches`. Its erasures apply before all of its other updates."""
    if len(batches) == 1:
        return batches[0]
    keys, name_rows = np.unique(np.concatenate([batch.keys for batch in batches]), return_index=True)
    name_order = np.argsort(name_rows)  # A shard assigns account indices in this order.
    terms = np.concatenate([batch.terms for batch in batches], dtype=np.uint32, casting="unsafe")
    term_rows = find_first_occurrences(terms << KIND_BITS)
    return UpdateBatch(
        keys=keys[name_order],
        names=_select_rows([batch.names for batch in batches], name_rows[name_order]),
        attribute_updates=[update for batch in batches for update in batch.attribute_updates],
        author_keys=np.concatenate([batch.author_keys for batch in batches]),
        entries=_concatenate_records([batch.entries for batch in batches]),
        tokens=np.concatenate([batch.tokens for batch in batches]),
        interaction_targets=np.concatenate([batch.interaction_targets for batch in batches]),
        follower_keys=np.concatenate([batch.follower_keys for batch in batches]),
        follows=_concatenate_records([batch.follows for batch in batches]),
        erasures=_concatenate_records([batch.erasures for batch in batches]),
        terms=terms[term_rows],
        strings=_select_rows([batch.strings for batch in batches], term_rows),
    )


def _select_rows(arrays: list[Ragged], rows: Array) -> Ragged:
    return concatenate_ragged(arrays).take(rows)


def _concatenate_records(arrays: list[Array]) -> Array:
    """Concatenate arrays of one structured type as bytes. NumPy would promote their fields one by one, in Python."""
    return np.frombuffer(bytearray().join(array.tobytes() for array in arrays), arrays[0].dtype)
