"""Divides a batch of account features into the columns that every task needs, and each task's own."""

from collections.abc import Collection

import msgspec
import numpy as np

from streamer.arrays import Ragged
from streamer.arrays.types import AccountKeys
from streamer.partition.communicator import Communicator
from streamer.state.account_features import AccountFeatures

SIMILARITY_COLUMN = "similarity"
_WHOLE_UPDATE = ""

type OwnColumns = dict[str, dict[str, Ragged]]
"""One task's columns of a batch: by the kind of a partial update, or by an empty string for the whole updates."""


def split_features(
    batch: AccountFeatures, payload_columns: Collection[str], task: Communicator
) -> tuple[AccountFeatures, list[OwnColumns]]:
    """Return `batch` without its payloads and similarity vectors, and those columns for each task.

    In a task's payload columns, the rows of other tasks' accounts are empty.
    """
    keys_by_update = {_WHOLE_UPDATE: batch.keys, **batch.partial_keys}
    shared_columns: OwnColumns = {}
    own_columns: list[OwnColumns] = [{} for _ in range(task.task_count)]
    for update, columns in {_WHOLE_UPDATE: batch.features, **batch.partial_features}.items():
        shared_columns[update] = {name: column for name, column in columns.items() if name not in payload_columns}
        payloads = {name: column for name, column in columns.items() if name in payload_columns}
        for task_index, task_columns in enumerate(own_columns):
            task_columns[update] = _select_owned_rows(payloads, keys_by_update[update], task, task_index)
    features = shared_columns.pop(_WHOLE_UPDATE)
    if SIMILARITY_COLUMN in features:
        own_columns[task.layout.similarity_owner][_WHOLE_UPDATE][SIMILARITY_COLUMN] = features.pop(SIMILARITY_COLUMN)
    return msgspec.structs.replace(batch, features=features, partial_features=shared_columns), own_columns


def join_features(shared_batch: AccountFeatures, own_columns: OwnColumns) -> AccountFeatures:
    """Return one task's batch, given the results of `split_features`."""
    return msgspec.structs.replace(
        shared_batch,
        features=shared_batch.features | own_columns[_WHOLE_UPDATE],
        partial_features={kind: columns | own_columns[kind] for kind, columns in shared_batch.partial_features.items()},
    )


def _select_owned_rows(
    columns: dict[str, Ragged], keys: AccountKeys, task: Communicator, task_index: int
) -> dict[str, Ragged]:
    is_owned = task.get_owners(keys) == task_index
    rows = np.arange(len(keys))
    return {name: column._replace(size=column.size * is_owned).take(rows) for name, column in columns.items()}
