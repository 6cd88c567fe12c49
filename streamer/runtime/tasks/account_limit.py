"""Keeps a model epoch within `MAX_ACCOUNTS`, so that its existing accounts are still matched and erased."""

import msgspec
import numpy as np

from streamer import limits
from streamer.arrays import EMPTY_INDICES, KeyIndex, Ragged
from streamer.arrays.types import AccountKeys, Indices
from streamer.state.account_features import AccountFeatures
from streamer.state.account_registry import AccountRegistry
from streamer.state.attributes import LABEL_PREFIX, decode_attributes

_EDGES_FEATURE = "ties"


def describe_account_limit() -> str:
    """Return the message for an epoch that has dropped accounts."""
    return limits.format_limit_error("MAX_ACCOUNTS", "some accounts are stored and not matched, as their number")


def apply_account_limit(batch: AccountFeatures, registry: AccountRegistry) -> tuple[AccountFeatures, bool]:
    """Return `batch` without the accounts that exceed the capacity of `registry`, or the edges and labels to those.

    Also returns whether any account was dropped. The batch's own accounts precede those that it only refers to.
    """
    neighbour_keys = np.concatenate(
        [_get_neighbour_keys(features) for features in (batch.features, *batch.partial_features.values())]
    )
    # Each label takes more than one byte of encoded attributes, so this bounds the number of new keys.
    if len(batch) + len(neighbour_keys) + sum(map(len, batch.attributes)) <= registry.free_capacity:
        return batch, False

    has_name = np.array(batch.names, object) != ""
    label_keys = np.array([key for encoded in batch.attributes for key in _get_label_fields(encoded)], np.int64)
    keys = KeyIndex(np.concatenate([batch.keys[has_name], label_keys, neighbour_keys])).keys
    new_keys = keys[registry.key_index.get(keys) < 0]
    dropped_keys = new_keys[registry.free_capacity :]

    # An erased account, which has no name, needs no index unless `registry` already has it.
    is_kept = np.where(has_name, ~np.isin(batch.keys, dropped_keys), registry.key_index.get(batch.keys) >= 0)
    limited_batch = _select_rows(batch, np.flatnonzero(is_kept), dropped_keys)
    limited_batch.partial_keys = batch.partial_keys
    for kind, features in batch.partial_features.items():
        limited_batch.partial_features[kind] = _remove_edges(features, dropped_keys)
    return limited_batch, len(dropped_keys) > 0


def _get_neighbour_keys(features: dict[str, Ragged]) -> AccountKeys:
    return features[_EDGES_FEATURE].data if _EDGES_FEATURE in features else EMPTY_INDICES


def _remove_edges(features: dict[str, Ragged], dropped_keys: AccountKeys) -> dict[str, Ragged]:
    if _EDGES_FEATURE not in features:
        return features
    edges = features[_EDGES_FEATURE]
    return features | {_EDGES_FEATURE: edges.filter_items(~np.isin(edges.data, dropped_keys))}


def _select_rows(batch: AccountFeatures, rows: Indices, dropped_keys: AccountKeys) -> AccountFeatures:
    """Return the whole accounts at `rows`, without their edges and labels to `dropped_keys`."""
    features = _remove_edges({name: column.take(rows) for name, column in batch.features.items()}, dropped_keys)
    dropped_key_set = set(dropped_keys.tolist())
    names = [batch.names[row] for row in rows]
    attributes = [_remove_labels(batch.attributes[row], dropped_key_set) for row in rows]
    return AccountFeatures(batch.model_id, batch.keys[rows], names, attributes, features)


def _get_label_fields(encoded_attributes: bytes) -> dict[int, str]:
    """Return the label fields of `encoded_attributes`, by the other account's key."""
    fields = [field for field in decode_attributes(encoded_attributes) if field.startswith(LABEL_PREFIX)]
    return {int(field.removeprefix(LABEL_PREFIX)): field for field in fields}


def _remove_labels(encoded_attributes: bytes, keys: set[int]) -> bytes:
    removed_fields = {field for key, field in _get_label_fields(encoded_attributes).items() if key in keys}
    if not removed_fields:
        return encoded_attributes
    attributes = decode_attributes(encoded_attributes)
    return msgspec.msgpack.encode({field: value for field, value in attributes.items() if field not in removed_fields})
