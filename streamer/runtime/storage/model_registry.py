"""The model registry: a deployment's stored models, and which of them is live, pinned or newest."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from streamer.errors import UsageError
from streamer.outputs import ChangeKind
from streamer.runtime.common.errors import ModelNotFoundError
from streamer.runtime.storage.notifications import MATCH_CHANNEL, notify_channels
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

if TYPE_CHECKING:
    from streamer.scoring.model import Model

MAX_MODELS = 5
_COUNTED_KINDS: tuple[ChangeKind, ...] = ("new", "withdrawn")


class ModelInfo(Struct):
    """A stored model. `trained` is a Unix time; `volume` and `labels` are its training data's size and label count.

    `held_out_scores` are those of `score_on_labels`, if it had enough labels. The two counts are of the matches
    that changed each time it went live.
    """

    id: str
    trained: float
    method: str
    volume: int
    labels: int
    live: bool = False
    pinned: bool = False
    held_out_scores: dict[str, float] = {}
    added_match_count: int = 0
    withdrawn_match_count: int = 0


def list_models(store: StateStore) -> list[ModelInfo]:
    """Return the stored models, newest first."""
    metadata = store.read_metadata()
    models = [msgspec.json.decode(value, type=ModelInfo) for value in store.redis.hvals(store.keys.models)]
    change_counts = store.redis.hgetall(store.keys.model_changes)
    for info in models:
        info.added_match_count = int(change_counts.get(_format_change_field(info.id, "new"), 0))
        info.withdrawn_match_count = int(change_counts.get(_format_change_field(info.id, "withdrawn"), 0))
        info.live = info.id == metadata.get("live")
        info.pinned = info.id == metadata.get("pinned")
    return sorted(models, key=lambda info: -info.trained)


def add_model(store: StateStore, transaction: Transaction, info: ModelInfo, encoded_model: bytes) -> None:
    """Store a model as the newest, and evict those beyond MAX_MODELS unless they are live or pinned."""
    for old_info in list_models(store)[MAX_MODELS - 1 :]:
        if not (old_info.live or old_info.pinned):
            transaction.add_command("HDEL", store.keys.models, old_info.id)
            transaction.add_command("DEL", store.keys.get_model_key(old_info.id))
            change_fields = [_format_change_field(old_info.id, kind) for kind in _COUNTED_KINDS]
            transaction.add_command("HDEL", store.keys.model_changes, *change_fields)
    transaction.add_command("SET", store.keys.get_model_key(info.id), encoded_model)
    transaction.set_hash_fields(store.keys.models, [(info.id, msgspec.json.encode(info))])
    transaction.set_hash_fields(store.keys.metadata, [("newest", info.id)])
    notify_channels(store, transaction, MATCH_CHANNEL)


def count_model_changes(
    store: StateStore, transaction: Transaction, model_id: str, counts_by_kind: Counter[ChangeKind]
) -> None:
    """Add the new and the withdrawn matches in `counts_by_kind` to those that the model `model_id` has changed."""
    for kind in _COUNTED_KINDS:
        field = _format_change_field(model_id, kind)
        transaction.add_command("HINCRBY", store.keys.model_changes, field, counts_by_kind[kind])


def _format_change_field(model_id: str, kind: ChangeKind) -> bytes:
    return f"{model_id}/{kind}".encode()


def load_model(store: StateStore, model_id: str) -> Model:
    """Return the model for feature extraction and scoring: the stored one, unless it came from the `model` setting.

    That setting's file may have been trained on other accounts, so it needs the terms that scrubbing removes from its
    stored copy. Only the topic labels, which the API shows, are then taken from the copy.
    """
    from streamer.engine.training import load_initial_model

    stored_model = load_stored_model(store, model_id)
    if store.settings.model and stored_model.original_id:
        with suppress(UsageError):  # The file may have been deleted since the worker started.
            original_model = load_initial_model(store.settings)
            if original_model.id == model_id:
                parameters = dict(original_model.parameters)
                if "topics" in parameters:
                    scrubbed_labels = stored_model.parameters["topics"]["labels"]
                    parameters["topics"] = parameters["topics"] | {"labels": scrubbed_labels}
                return replace(stored_model, parameters=parameters)
    return stored_model


def load_stored_model(store: StateStore, model_id: str) -> Model:
    """Return a model exactly as it is stored. Raises ModelNotFoundError if it has been evicted."""
    from streamer.scoring.model import Model

    encoded_model = store.redis.get(store.keys.get_model_key(model_id))
    if not encoded_model:
        raise ModelNotFoundError(f"the model {model_id!r} is not in the registry")
    return Model.decode(encoded_model)


def pin_model(store: StateStore, model_id: str) -> None:
    """Make a model live until it is unpinned. An empty `model_id` unpins, so that the newest model goes live."""
    if model_id and not store.redis.hexists(store.keys.models, model_id):
        raise UsageError(f"there is no model {model_id!r}: `streamer models` lists them")
    transaction = Transaction()
    transaction.set_hash_fields(store.keys.metadata, [("pinned", model_id)])
    notify_channels(store, transaction, MATCH_CHANNEL)
    store.commit(transaction)


def roll_back_model(store: StateStore) -> ModelInfo:
    """Pin and return the predecessor of the pinned model or, if none is pinned, of the live one."""
    models = list_models(store)
    pinned_model = next((info for info in models if info.pinned), None)
    live_model = next((info for info in models if info.live), None)
    current_model = pinned_model or live_model
    earlier_models = models[models.index(current_model) + 1 :] if current_model else []
    if not earlier_models:
        raise UsageError("there is no earlier model to roll back to")
    pin_model(store, earlier_models[0].id)
    return earlier_models[0]
