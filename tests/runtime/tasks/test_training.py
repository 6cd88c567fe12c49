"""Training in a worker: samples from the shards, and the epoch that is trained and then serves."""

import numpy as np
import pytest

from streamer.engine.linker import Linker
from streamer.engine.training import fit_feature_model
from streamer.runtime.recovery import bootstrap
from streamer.runtime.storage import model_registry, task_status
from streamer.runtime.storage.fencing import Fence
from streamer.runtime.storage.transaction import Transaction
from streamer.runtime.tasks import training_samples
from streamer.runtime.tasks.epoch_channels import EpochLinkers
from streamer.runtime.tasks.messages import FeatureBatch
from streamer.runtime.tasks.training_scheduler import FEATURE_MODEL_ID, TrainingScheduler
from streamer.scoring.model import Model
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import Shard
from streamer.training import corpus_statistics
from streamer.training.shard_summary import summarize_shard
from tests.waiting import wait_until

pytestmark = pytest.mark.live


def write_samples(store, request_id, updates):
    transaction = Transaction()
    for shard_index, shard_updates in updates.split_by_shard(store.settings.shards).items():
        shard = Shard()
        shard.apply_updates(shard_updates)
        training_samples.write_sample(store, transaction, request_id, shard_index, shard)
    store.commit(transaction)


def has_training_data(store):
    return store.redis.exists(store.keys.training_samples, store.keys.get_model_key(FEATURE_MODEL_ID)) > 0


def test_bounded_samples_give_the_statistics_of_the_whole_data(cluster, world, monkeypatch):
    for module in (corpus_statistics, training_samples):
        monkeypatch.setattr(module, "MAX_SAMPLED_PROFILES", 40)
        monkeypatch.setattr(module, "MAX_SAMPLED_TOKENS", 10_000)
    monkeypatch.setattr(training_samples, "EXTRA_PROFILE_COUNT", 15)
    monkeypatch.setattr(training_samples, "EXTRA_TOKEN_COUNT", 6000)
    bootstrap.join_deployment(cluster.store)
    updates, _ = EventEncoder().encode_records(world.labels() + world.records())
    whole_shard = Shard()
    whole_shard.apply_updates(updates)
    expected = fit_feature_model([summarize_shard(whole_shard)], [whole_shard], "fused", similar=False)

    write_samples(cluster.store, 7, updates)
    summaries, shards = training_samples.pop_samples(cluster.store, 7)
    model = fit_feature_model(summaries, shards, "fused", similar=False)

    assert sum(map(len, shards)) < len(whole_shard) / 2
    assert sum(len(summary.profiles) for summary in summaries) < len(whole_shard) / 2
    assert (model.training_size, model.label_count) == (expected.training_size, expected.label_count)
    for group in ("population", "name", "profile", "interests"):
        np.testing.assert_equal(model.parameters[group], expected.parameters[group])
    assert not has_training_data(cluster.store)


def test_a_backfill_sends_each_account_to_the_trained_epoch_once(cluster, world):
    cluster.send_events(world.labels() + world.records())
    cluster.start_worker()
    cluster.wait_for_barrier()
    account_count = sum(cluster.deployment.get_status().accounts.values())
    wait_until(lambda: task_status.read_match_status(cluster.store).state == "running")

    assert task_status.read_match_status(cluster.store).updated_account_count < 1.5 * account_count
    [live_model] = [info for info in model_registry.list_models(cluster.store) if info.live]
    assert live_model.labels == len(world.labels())
    assert {match["model"] for match in cluster.read_stored_table("matches").values()} == {live_model.id}
    assert "topics" in model_registry.load_model(cluster.store, live_model.id).parameters
    assert not has_training_data(cluster.store)


@pytest.mark.parametrize(
    ("training_size", "is_barrier", "is_busy", "expected"),
    [
        (1200, False, False, False),
        (1300, False, False, True),
        (1300, False, True, False),
        (1300, True, True, True),
        (2000, False, True, True),
    ],
)
def test_a_busy_worker_refits_only_for_a_barrier_or_doubled_data(cluster, training_size, is_barrier, is_busy, expected):
    bootstrap.join_deployment(cluster.store)
    scheduler = TrainingScheduler(
        cluster.store, Fence(cluster.store, task_status.MATCH_ROLE), EpochLinkers(cluster.settings)
    )
    scheduler.newest_model = Model("fused", {}, training_size=1000)
    statuses = [task_status.ShardTaskStatus(training_size=training_size)]
    assert scheduler.is_training_due(statuses, {}, is_barrier, is_busy) == expected


def test_a_failure_in_the_training_thread_is_reported_and_keeps_the_model(cluster, world, monkeypatch):
    def raise_error(linker, live_model):
        raise MemoryError

    monkeypatch.setattr(Linker, "fit_parameters", raise_error)
    store = cluster.store
    bootstrap.join_deployment(store)
    scheduler = TrainingScheduler(store, Fence(store, task_status.MATCH_ROLE), EpochLinkers(store.settings))
    try:
        scheduler.start_training()
        write_samples(store, scheduler.sample_request_id, EventEncoder().encode_records(world.records())[0])
        wait_until(lambda: scheduler.poll_trainer() or scheduler.training_epoch)
        epoch = scheduler.training_epoch
        assert has_training_data(store)
        epoch.apply_batch(FeatureBatch(epoch.id, b"", False, 0, 1, list(range(store.settings.shards))))
        wait_until(lambda: scheduler.poll_trainer() or not scheduler.is_running)
    finally:
        scheduler.close()

    assert store.read_metadata()["failure"] == "MemoryError"
    assert scheduler.newest_model.id == Model.load_pretrained().id
    assert scheduler.pop_trained_epoch() is None
    assert not has_training_data(store)
