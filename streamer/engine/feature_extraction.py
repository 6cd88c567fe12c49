"""Extracts from a shard the account features that scoring and similarity consume."""

from functools import lru_cache

from streamer.arrays import EMPTY_INDICES
from streamer.arrays.types import AccountIndices
from streamer.engine.feature_routing import SIMILARITY_COLUMN
from streamer.engine.methods import get_method_class
from streamer.scoring.feature_extraction import extract_partial_features
from streamer.scoring.model import Model
from streamer.similarity.projection import LsaProjection
from streamer.state.account_features import AccountFeatures
from streamer.state.dirty_set import ALL_FEATURES, Changes
from streamer.state.shard import Shard


def extract_features(
    shard: Shard, account_indices: AccountIndices, model: Model, similar: bool = True
) -> AccountFeatures:
    """Return these accounts' features under `model`, and mark the accounts clean in `shard`.

    `similar` adds the similarity vectors. Batches of a few thousand accounts are fastest.
    """
    shard.pop_changes(account_indices)
    return _extract_all_features(shard, account_indices, model, similar)


def extract_changed_features(
    shard: Shard, account_indices: AccountIndices, changes: Changes, model: Model
) -> AccountFeatures:
    """Return the update for a receiver that has these accounts' features, with similarity, as of before `changes`.

    The update holds values and not differences, so it does no harm to apply a change twice.
    """
    is_whole = (changes["flags"] >= ALL_FEATURES) | (not get_method_class(model.method).accepts_partial_features)
    if is_whole.any():
        batch = _extract_all_features(shard, account_indices[is_whole], model, similar=True)
    else:
        batch = AccountFeatures(model.id, EMPTY_INDICES, [], [], {})
    for kind, indices, features in extract_partial_features(
        shard, account_indices[~is_whole], changes[~is_whole], model
    ):
        batch.partial_keys[kind] = shard.key_index.keys[indices]
        batch.partial_features[kind] = features
    return batch


def _extract_all_features(
    shard: Shard, account_indices: AccountIndices, model: Model, similar: bool
) -> AccountFeatures:
    features = get_method_class(model.method).extract_features(shard, account_indices, model)
    if similar:
        features[SIMILARITY_COLUMN] = _load_projection(model).compute_vectors(shard, account_indices)
    return AccountFeatures.from_shard(shard, account_indices, model.id, features)


@lru_cache(2)
def _load_projection(model: Model) -> LsaProjection:
    return LsaProjection(model.parameters.get("similarity", {}))
