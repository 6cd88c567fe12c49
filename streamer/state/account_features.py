"""The feature records that shards send to the matching and similarity stages."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from streamer.arrays import Ragged, deserialize_arrays, serialize_arrays, union_sorted
from streamer.arrays.ragged_operations import concatenate_ragged
from streamer.arrays.types import AccountIndices, AccountKeys
from streamer.state.attributes import keep_profile_and_labels
from streamer.state.shard import Shard


class AccountFeatures(Struct):
    """A bounded record for each of a batch of distinct accounts. That of an erased account is empty, even its name.

    The accounts in `keys` are replaced whole. Those in `partial_keys` are others, which the receiver already has, and
    get an update to only some kinds of evidence. The fields are serialized by position.
    """

    model_id: str
    keys: AccountKeys
    names: list[str]  # "network/account"
    attributes: list[bytes]  # The profile and the labels, for `decode_attributes`.
    features: dict[str, Ragged]  # What the linking method and similarity extract: a row for each account.
    partial_keys: dict[str, AccountKeys] = {}  # By kind of evidence.
    partial_features: dict[str, dict[str, Ragged]] = {}  # By kind of evidence: a row for each of its `partial_keys`.

    @staticmethod
    def from_shard(
        shard: Shard, account_indices: AccountIndices, model_id: str, features: dict[str, Ragged]
    ) -> AccountFeatures:
        """Combine extracted `features` with the keys, names and attributes that `shard` has for those accounts."""
        keys = shard.key_index.keys[account_indices]
        attributes = [keep_profile_and_labels(shard.attributes[index]) for index in account_indices.tolist()]
        return AccountFeatures(model_id, keys, shard.get_names(account_indices), attributes, features)

    @staticmethod
    def concatenate(parts: Sequence[AccountFeatures]) -> AccountFeatures:
        """Return `parts`, which have one model and no account in common, as one batch."""
        batch = AccountFeatures(
            model_id=parts[0].model_id,
            keys=np.concatenate([part.keys for part in parts]),
            names=[name for part in parts for name in part.names],
            attributes=[encoded for part in parts for encoded in part.attributes],
            features=_concatenate_columns([part.features for part in parts if len(part.keys)]),
        )
        for kind in sorted({kind for part in parts for kind in part.partial_keys}):
            kind_parts = [part for part in parts if kind in part.partial_keys]
            batch.partial_keys[kind] = np.concatenate([part.partial_keys[kind] for part in kind_parts])
            batch.partial_features[kind] = _concatenate_columns([part.partial_features[kind] for part in kind_parts])
        return batch

    def __len__(self) -> int:
        """The number of distinct accounts, with a whole or a partial update."""
        if not self.partial_keys:
            return len(self.keys)
        return len(self.keys) + len(union_sorted(*self.partial_keys.values()))

    def encode(self) -> bytes:
        """Serialize this batch."""
        return serialize_arrays(self)

    @staticmethod
    def decode(data: bytes) -> AccountFeatures:
        """Deserialize the result of `encode`."""
        return AccountFeatures(*deserialize_arrays(data))


def _concatenate_columns(parts: list[dict[str, Ragged]]) -> dict[str, Ragged]:
    names = parts[0] if parts else ()
    return {name: concatenate_ragged([part[name] for part in parts]) for name in names}
