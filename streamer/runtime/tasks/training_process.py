"""The process that fits the statistics of a model, and scrubs models. It blocks no other stage."""

import os
from contextlib import suppress
from multiprocessing.connection import Connection

from streamer.engine.model_scrubbing import scrub_models
from streamer.engine.training import fit_feature_model, fit_missing_topics
from streamer.errors import StreamerError
from streamer.runtime.common import garbage_collection
from streamer.runtime.common.errors import translate_errors
from streamer.runtime.execution.cpu_timer import CpuTimer
from streamer.runtime.storage import model_registry
from streamer.runtime.storage.checkpoint import load_shard_snapshot
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.runtime.tasks.training_samples import pop_samples
from streamer.scoring.model import ModelParameters
from streamer.settings import Settings
from streamer.topics.timeline import build_timeline


def run(settings: Settings, connection: Connection) -> None:
    """Serve the TrainingScheduler's requests on `connection`, until that is closed.

    The id of a sample request gets a feature model, and then the parameters of its topic model. A list of model ids
    has those stored models scrubbed, and gets the encoded models that changed, by id. A request that fails gets the
    reason, as a string.
    """
    os.nice(5)
    garbage_collection.minimize_peak_memory()
    cpu_timer = CpuTimer("training")
    with suppress(EOFError):
        while True:
            connection.send(_handle_request(settings, cpu_timer, connection, connection.recv()))
            garbage_collection.release_memory()


def _handle_request(
    settings: Settings, cpu_timer: CpuTimer, connection: Connection, request: int | list[str]
) -> ModelParameters | dict[str, bytes] | str:
    try:
        with translate_errors(settings):
            store = StateStore(settings)
            result: ModelParameters | dict[str, bytes]
            if isinstance(request, int):
                result = _fit_statistics(store, connection, request)
            else:
                result = _scrub_stored_models(store, request)
            transaction = Transaction()
            cpu_timer.write_totals(store, transaction, min_interval_seconds=0)
            store.commit(transaction)
        return result
    except StreamerError as error:
        return str(error)


def _fit_statistics(store: StateStore, connection: Connection, sample_request_id: int) -> ModelParameters:
    """Send the feature model. Returns the topic model, which is fitted while the features are being extracted."""
    settings = store.settings
    summaries, shards = pop_samples(store, sample_request_id)
    if settings.method == "names-interests":  # Its classifier is fitted on the labelled accounts.
        shards = [load_shard_snapshot(store, shard_index) for shard_index in range(settings.shards)]
    model = fit_feature_model(summaries, shards, settings.method)
    connection.send(model)
    topic_parameters = fit_missing_topics(model, shards)
    largest_shard = max(shards, key=len)
    if len(largest_shard):
        # Compiles the kernels here, so that the first RPC request does not stall a shard processor.
        build_timeline(largest_shard, 0, model.with_parameters(topic_parameters))
    return topic_parameters


def _scrub_stored_models(store: StateStore, model_ids: list[str]) -> dict[str, bytes]:
    models = [model_registry.load_stored_model(store, model_id) for model_id in model_ids]
    shards = (load_shard_snapshot(store, shard_index) for shard_index in range(store.settings.shards))
    return {model.id: model.encode() for model in scrub_models(models, shards) if model not in models}
