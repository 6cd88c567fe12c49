"""A shard processor's cache of the models that the control state refers to."""

from streamer.runtime.storage import model_registry
from streamer.runtime.storage.store import StateStore
from streamer.runtime.tasks.messages import ControlState
from streamer.scoring.model import Model


class ModelCache:
    """Loads each model once, and again when the control state's `models_revision` changes."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._revision = 0
        self._models: dict[str, Model] = {}

    def load_models(self, control_state: ControlState) -> dict[str, Model]:
        """Return the models of the subscriptions by id, in subscription order, and evict all others."""
        cached_models = self._models if control_state.models_revision == self._revision else {}
        model_ids = [subscription.model_id for subscription in control_state.subscriptions]
        self._models = {
            model_id: cached_models.get(model_id) or model_registry.load_model(self._store, model_id)
            for model_id in model_ids
        }
        self._revision = control_state.models_revision
        return self._models
