"""The Coordinator, against a real Redis. Each test simulates the shard processors."""

import multiprocessing
import uuid

import numpy as np
import pytest

from streamer import limits
from streamer.engine.feature_extraction import extract_features
from streamer.runtime.output.erasure_cleanup import ErasureCleanup
from streamer.runtime.output.tables import OutputTables
from streamer.runtime.storage import model_registry, task_status
from streamer.runtime.storage.fencing import Fence
from streamer.runtime.storage.keys import STATE_FORMAT
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.runtime.tasks.coordinator import Coordinator
from streamer.runtime.tasks.epoch_channels import EpochLinkers
from streamer.runtime.tasks.messages import FeatureBatch, request_barrier
from streamer.runtime.tasks.training_scheduler import TrainingScheduler
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.state.erasures import ERASURE_DTYPE, NEVER
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import Shard
from tests.events import build_event, build_follow, build_label, build_profile, encode_json_records
from tests.waiting import wait_until

pytestmark = pytest.mark.live


@pytest.fixture
def store(redis_url, pretrained_model_path):
    store = StateStore(
        Settings(redis=redis_url, prefix=f"t{uuid.uuid4().hex[:10]}", shards=2, model=pretrained_model_path)
    )
    store.redis.hset(store.keys.metadata, "format", STATE_FORMAT)
    yield store
    store.close()


def write_shard_status(store, shard_index, **fields):
    transaction = Transaction()
    task_status.write_status(store, transaction, shard_index, task_status.ShardTaskStatus(**fields))
    store.commit(transaction)


def append_erasure(store, key):
    return store.redis.append(store.keys.erasures, np.array([(key, 1, NEVER)], ERASURE_DTYPE).tobytes())


def build_coordinator(store):
    scheduler = TrainingScheduler(store, Fence(store, task_status.MATCH_ROLE), EpochLinkers(store.settings))
    return Coordinator(
        store,
        EpochLinkers(store.settings),
        OutputTables(store, store.commit),
        scheduler,
        ErasureCleanup(store, EventEncoder()),
    )


def test_checkpoints_are_requested_after_all_statistics_arrive_and_cover_the_entry_erasures_until_then(store):
    coordinator = build_coordinator(store)
    append_erasure(store, 7)
    barrier_id = request_barrier(store)
    control_state = coordinator.update_state(store.read_metadata(), has_input_backlog=False)
    assert control_state.checkpoint_id == 0

    write_shard_status(store, 0, statistics_request_id=control_state.statistics_request_id)
    assert coordinator.update_state(store.read_metadata(), has_input_backlog=False).checkpoint_id == 0

    covered_length = append_erasure(store, -8)
    append_erasure(store, 9)
    write_shard_status(store, 1, statistics_request_id=control_state.statistics_request_id)
    assert coordinator.update_state(store.read_metadata(), has_input_backlog=False).checkpoint_id == barrier_id

    append_erasure(store, -10)
    coordinator.update_state(store.read_metadata(), has_input_backlog=False)
    transaction = Transaction()
    assert coordinator.close_barrier(transaction)
    store.commit(transaction)
    assert int(store.read_metadata()["scrubbed"]) == covered_length


def test_a_failed_model_scrub_is_reported_and_retried(store):
    scheduler = TrainingScheduler(store, Fence(store, task_status.MATCH_ROLE), EpochLinkers(store.settings))
    model = Model("fused", {"population": {"networks": np.array(["gone"])}})
    transaction = Transaction()
    model_registry.add_model(
        store, transaction, model_registry.ModelInfo(model.id, 0, model.method, 1, 0), model.encode()
    )
    store.commit(transaction)
    log_length = append_erasure(store, 7)

    def run_barrier(kill_trainer):
        """Return whether the barrier covered an erasure."""
        cleanup = ErasureCleanup(store, EventEncoder())
        cleanup.begin_barrier()
        other_processes = set(multiprocessing.active_children())
        scheduler.start_scrub(log_length)
        if kill_trainer:
            (trainer,) = set(multiprocessing.active_children()) - other_processes
            trainer.kill()
        wait_until(lambda: scheduler.poll_trainer() or not scheduler.is_running)
        scheduler.close()
        transaction = Transaction()
        has_covered_erasures = cleanup.finish_barrier(transaction, [])
        store.commit(transaction)
        return has_covered_erasures

    assert run_barrier(kill_trainer=True)
    assert "could not be removed from the stored models" in store.read_metadata()["failure"]
    assert run_barrier(kill_trainer=False)
    assert "failure" not in store.read_metadata()
    assert model_registry.load_stored_model(store, model.id).parameters["population"]["networks"].tolist() == [""]
    cleanup = ErasureCleanup(store, EventEncoder())
    cleanup.begin_barrier()
    assert not cleanup.covers_erasures


def test_over_the_account_limit_the_registered_accounts_are_still_matched_and_erased(store, monkeypatch, caplog):
    monkeypatch.setattr(limits, "MAX_ACCOUNTS", 4, raising=False)
    coordinator = build_coordinator(store)
    coordinator.update_state(store.read_metadata(), has_input_backlog=False)
    (epoch,) = coordinator.epochs
    encoder = EventEncoder()
    shard = Shard()

    def apply_events(*events):
        """Return whether each changed key of the matches table has a row."""
        shard.apply_updates(encoder.encode_records(encode_json_records(events))[0])
        features = extract_features(shard, shard.get_dirty_indices(), epoch.model)
        epoch.apply_batch(FeatureBatch(epoch.id, features.encode(), False, 0, 0, []))
        while not epoch.linker.is_converged:
            epoch.linker.run_step()
        return {key: bool(value) for table, key, value in epoch.linker.pop_outputs() if table == "matches"}

    assert apply_events(*map(build_profile, ("forum/1", "chat/1", "forum/2", "chat/2"))) == {}
    assert "MAX_ACCOUNTS" not in coordinator.describe_state()

    excess_events = [
        build_follow("forum/1", "9"),
        *(build_label("forum/2", f"chat/new{number}", True) for number in range(8)),
    ]
    changes = apply_events(*excess_events, build_label("forum/1", "chat/1", True))
    assert changes == {"forum/1/chat": True, "chat/1/forum": True}
    assert "MAX_ACCOUNTS (4)" in coordinator.describe_state()
    assert "MAX_ACCOUNTS (4)" in caplog.text

    assert apply_events(build_profile("forum/3")) == {}
    changes = apply_events(build_event("erase", "forum/1", 1), build_event("erase", "forum/3", 1))
    assert changes == {"forum/1/chat": False, "chat/1/forum": False}
