"""The match processor's side of training: it decides when to refit, runs the phases and stores the model."""

import logging
import multiprocessing
import time
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from streamer.engine.training import load_initial_model
from streamer.runtime.common import garbage_collection
from streamer.runtime.common.errors import ModelNotFoundError
from streamer.runtime.execution.subprocesses import spawn_process
from streamer.runtime.output.metadata_fields import (
    FAILURE_REASON_FIELD,
    FAILURE_TIME_FIELD,
    LIVE_MODEL_FIELD,
    PINNED_MODEL_FIELD,
)
from streamer.runtime.storage import model_registry
from streamer.runtime.storage.fencing import Fence
from streamer.runtime.storage.keys import SCRUBBED_MODELS_FIELD
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.task_status import ShardTaskStatus
from streamer.runtime.storage.transaction import Transaction
from streamer.runtime.tasks.epoch_channels import EpochLinkers
from streamer.runtime.tasks.epoch_training import EpochTraining
from streamer.runtime.tasks.model_epoch import ModelEpoch
from streamer.scoring.model import Model, ModelParameters
from streamer.training.validation import get_validation_scores

TRAINER_KEEPALIVE_SECONDS = 15
"""An idle training process is stopped this long after its last request started, to release its memory."""
RETRY_DELAY_SECONDS = 300
"""The minimum time from a failed training to the next one, except for a barrier."""
FEATURE_MODEL_ID = "features"
"""The id under which the shard processors load the feature model during training. It is not listed as a model."""
_TRAINER_MODULE = "streamer.runtime.tasks.training_process"
_SCRUB_FAILURE = "erased accounts could not be removed from the stored models, which will be tried again"

log = logging.getLogger(__name__)


class _TrainerHandle(NamedTuple):
    process: BaseProcess
    connection: Connection


class TrainingScheduler:
    """Runs training and model scrubs, and stores the resulting models.

    The training process fits a feature model. A new epoch then receives every account's features under that model, and
    an EpochTraining fits the rest on it. So features are extracted, and candidates compared, once for each model.

    `newest_model` is the model that was trained last, whether or not it is live. `models_revision` changes whenever
    a model is written.
    """

    def __init__(self, store: StateStore, fence: Fence, linkers: EpochLinkers) -> None:
        self._store = store
        self._linkers = linkers
        self._fence = fence
        self._trainer: _TrainerHandle | None = None
        self._is_trainer_busy = False
        self._epoch_training: EpochTraining | None = None
        self._topic_parameters: ModelParameters = {}
        self._trained_epoch: ModelEpoch | None = None
        self._request_time = 0.0
        self._training_end_time = 0.0
        self._has_training_failed = False
        self.sample_request_id = 0  # Not 0 while the training process awaits the shards' samples.
        self.is_scrubbing = False
        self.has_scrub_failed = False
        self.models_revision = time.time_ns()
        self._erasure_log_length = 0  # The length that the running scrub covers.
        transaction = Transaction()
        self._delete_training_data(transaction)  # A previous leader may have left some.
        fence.commit(transaction)
        stored_models = model_registry.list_models(store)
        newest_id = store.read_metadata().get("newest")
        newest_info = next((info for info in stored_models if info.id == newest_id), None)
        if newest_info and newest_info.method == store.settings.method and not store.settings.model:
            self.newest_model = model_registry.load_stored_model(store, newest_info.id)
        else:
            self._store_initial_model()

    @property
    def is_running(self) -> bool:
        """Whether a model is being fitted, or the stored ones are being scrubbed."""
        return self._is_trainer_busy or self._epoch_training is not None

    @property
    def training_epoch(self) -> ModelEpoch | None:
        """The epoch on which a model is being fitted, if any."""
        return self._epoch_training.epoch if self._epoch_training else None

    def pop_trained_epoch(self) -> ModelEpoch | None:
        """Return the epoch of the training that has just finished, if any. Its model is `newest_model`."""
        epoch = self._trained_epoch
        self._trained_epoch = None
        return epoch

    def is_training_due(
        self, shard_statuses: list[ShardTaskStatus], metadata: dict[str, str], is_barrier: bool, is_busy: bool
    ) -> bool:
        """Return whether the training data has changed enough for a refit.

        If `is_busy`, only an overdue refit is due. A barrier ignores that, and the retry delay.
        """
        if self._store.settings.model or metadata.get(PINNED_MODEL_FIELD):
            return False
        is_within_retry_delay = time.monotonic() - self._training_end_time < RETRY_DELAY_SECONDS
        if self._has_training_failed and is_within_retry_delay and not is_barrier:
            return False
        training_size = sum(status.training_size for status in shard_statuses)
        label_count = sum(status.label_count for status in shard_statuses)
        if is_busy and not is_barrier:
            return self.newest_model.is_refit_overdue(training_size, label_count)
        return self.newest_model.is_refit_due(training_size, label_count, is_barrier)

    def start_training(self) -> None:
        """Start fitting a new model."""
        self.sample_request_id = time.time_ns()
        self._send_request(self.sample_request_id)

    def start_scrub(self, erasure_log_length: int) -> None:
        """Scrub all stored models of the erasures in the first `erasure_log_length` bytes of the erasure log."""
        self._erasure_log_length = erasure_log_length
        stored_models = model_registry.list_models(self._store)
        model_ids = [info.id for info in stored_models if info.id != Model.load_pretrained(info.method).id]
        if model_ids:
            self._send_request(model_ids)
            self.is_scrubbing = True
        else:
            self._finish_scrub({})

    def poll_trainer(self) -> None:
        """Handle the results that have arrived, start the next phase if it is ready, and stop an idle trainer."""
        if self._trainer and self._is_trainer_busy and self._trainer.connection.poll():
            try:
                result = self._trainer.connection.recv()
            except EOFError, OSError:
                result = "the trainer's process ended: see the worker's log, or give it more memory"
                self._stop_trainer()
            self._handle_trainer_result(result)
        elif not self._is_trainer_busy and time.monotonic() - self._request_time > TRAINER_KEEPALIVE_SECONDS:
            self._stop_trainer()
        if training := self._epoch_training:
            training.start_if_ready()
            if training.failure_reason:
                self._fail_training(training.failure_reason)
            elif training.parameters is not None and not self._is_trainer_busy:
                self._finish_training(training.epoch, training.parameters | self._topic_parameters)

    def close(self) -> None:
        """Stop the training process and the training thread, if they exist."""
        self._stop_trainer()
        if self._epoch_training:
            self._epoch_training.cancel()
            self._epoch_training = None

    def _stop_trainer(self) -> None:
        self._is_trainer_busy = False
        if self._trainer:
            process, connection = self._trainer
            self._trainer = None
            process.kill()
            process.join()
            connection.close()

    def _send_request(self, request: int | list[str]) -> None:
        if not self._trainer:
            parent_connection, child_connection = multiprocessing.Pipe()
            process = spawn_process(_TRAINER_MODULE, self._store.settings, child_connection)
            self._trainer = _TrainerHandle(process, parent_connection)
            child_connection.close()
        self._trainer.connection.send(request)
        self._is_trainer_busy = True
        self._request_time = time.monotonic()

    def _handle_trainer_result(self, result: Any) -> None:
        self.sample_request_id = 0
        if isinstance(result, Model):
            self._start_epoch_training(replace(result, original_id=FEATURE_MODEL_ID))
            return
        self._is_trainer_busy = False
        if self.is_scrubbing:
            self._finish_scrub(result)
        elif isinstance(result, str):
            self._fail_training(result)
        else:
            self._topic_parameters = result

    def _start_epoch_training(self, feature_model: Model) -> None:
        transaction = Transaction()
        transaction.add_command("SET", self._store.keys.get_model_key(FEATURE_MODEL_ID), feature_model.encode())
        self._fence.commit(transaction)
        self.models_revision += 1
        epoch = ModelEpoch(self._store.settings, self._linkers, feature_model)
        self._epoch_training = EpochTraining(epoch, self._load_live_model())
        log.info("fitted the statistics of a new model in %.1f s", time.monotonic() - self._request_time)

    def _load_live_model(self) -> Model:
        """Return the model that is serving, or the pretrained one if there is none of this method."""
        method = self._store.settings.method
        with suppress(ModelNotFoundError):
            model = model_registry.load_stored_model(self._store, self._store.read_metadata().get(LIVE_MODEL_FIELD, ""))
            if model.method == method:
                return model
        return Model.load_pretrained(method)

    def _finish_training(self, epoch: ModelEpoch, parameters: ModelParameters) -> None:
        self._epoch_training = None
        self._has_training_failed = False
        epoch.complete_model(parameters)
        transaction = Transaction()
        self._delete_training_data(transaction)
        self._store_model(epoch.model, transaction)
        self._trained_epoch = epoch
        log.info("trained model %s in %.1f s", epoch.model.id, time.monotonic() - self._request_time)

    def _fail_training(self, reason: str) -> None:
        log.error("training failed, and the current model stays live: %s", reason)
        self.close()
        self._has_training_failed = True
        self._training_end_time = time.monotonic()
        transaction = Transaction()
        self._delete_training_data(transaction)
        self._fence.commit(transaction)
        self._record_failure(reason)
        garbage_collection.release_memory()

    def _delete_training_data(self, transaction: Transaction) -> None:
        keys = self._store.keys
        transaction.add_command("DEL", keys.get_model_key(FEATURE_MODEL_ID), keys.training_samples)

    def _finish_scrub(self, result: dict[str, bytes] | str) -> None:
        self.is_scrubbing = False
        self.has_scrub_failed = isinstance(result, str)
        if isinstance(result, str):
            log.error("%s: %s", _SCRUB_FAILURE, result)
            self._record_failure(f"{_SCRUB_FAILURE}: {result}")
            return
        keys = self._store.keys
        transaction = Transaction()
        for model_id, encoded_model in result.items():
            transaction.add_command("SET", keys.get_model_key(model_id), encoded_model, "XX")
        transaction.set_hash_fields(keys.metadata, [(SCRUBBED_MODELS_FIELD, self._erasure_log_length)])
        if self._store.read_metadata().get(FAILURE_REASON_FIELD, "").startswith(_SCRUB_FAILURE):
            self._clear_failure(transaction)
        self._fence.commit(transaction)
        if result:
            self.models_revision += 1
            log.info("scrubbed the models %s in %.1f s", ", ".join(result), time.monotonic() - self._request_time)

    def _record_failure(self, reason: str) -> None:
        fields = [(FAILURE_REASON_FIELD, reason), (FAILURE_TIME_FIELD, round(self._store.get_server_time() * 1e6))]
        transaction = Transaction()
        transaction.set_hash_fields(self._store.keys.metadata, fields)
        self._fence.commit(transaction)

    def _clear_failure(self, transaction: Transaction) -> None:
        transaction.add_command("HDEL", self._store.keys.metadata, FAILURE_REASON_FIELD, FAILURE_TIME_FIELD)

    def _store_initial_model(self) -> None:
        """Store the pretrained model or the model file.

        An existing stored copy is kept, as it may have been scrubbed. A new copy of a model file is due for a scrub.
        """
        model = load_initial_model(self._store.settings)
        transaction = Transaction()
        if self._store.redis.exists(self._store.keys.get_model_key(model.id)):
            model = model_registry.load_stored_model(self._store, model.id)
        elif self._store.settings.model:
            transaction.add_command("HDEL", self._store.keys.metadata, SCRUBBED_MODELS_FIELD)
        self._store_model(model, transaction)

    def _store_model(self, model: Model, transaction: Transaction) -> None:
        self.newest_model = model
        self.models_revision += 1
        info = model_registry.ModelInfo(model.id, time.time(), model.method, model.training_size, model.label_count)
        info.held_out_scores = get_validation_scores(model)
        model_registry.add_model(self._store, transaction, info, model.encode())
        self._clear_failure(transaction)
        self._fence.commit(transaction)
