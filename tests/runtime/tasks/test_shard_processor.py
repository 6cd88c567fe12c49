"""The ShardProcessor, against a real Redis. Each test simulates ingest and the match processor."""

import math
import uuid

import pytest

from streamer.runtime.execution.cpu_timer import CpuTimer
from streamer.runtime.group.assignment import GroupAssignment
from streamer.runtime.group.roles import SharedRoles
from streamer.runtime.storage import changelog, task_status
from streamer.runtime.storage.keys import STATE_FORMAT
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.runtime.tasks import messages, shard_processor, shard_task
from streamer.runtime.tasks.messages import ControlState, FeatureSubscription, Priority
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.state.account_features import AccountFeatures
from streamer.state.event_encoder import EventEncoder
from tests.events import build_follow, build_post, build_profile, encode_json_records
from tests.waiting import wait_until

pytestmark = pytest.mark.live

ANN = "forum/ann"
BOB = "forum/bob"


class ProcessorHarness:
    """A shard processor that has flushed two accounts to the epoch "serving"."""

    def __init__(self, store):
        self.store = store
        self.encoder = EventEncoder()
        self.restart()
        self.send_events(*(build_post(name, f"{name} {day}", "elm", day) for name in (ANN, BOB) for day in range(20)))
        self.subscribe(serving=(Priority.LOW, 1))
        assert self.pop_updates() == {("serving", ANN, "whole"), ("serving", BOB, "whole")}

    def restart(self):
        roles = SharedRoles(shard_count=1)
        roles.set_assignment(GroupAssignment("id", task_count=1, task_index=0, shard_owners=(0,), similarity_owner=0))
        roles.renew_lease(math.inf)
        self.processor = shard_processor.ShardProcessor(self.store, roles, CpuTimer("shards"))

    def subscribe(self, **subscriptions):
        """Each argument is an epoch id, with its `min_priority` and `flush_round`."""
        model_id = Model.load_pretrained().id
        control_state = ControlState(
            subscriptions=[FeatureSubscription(epoch, model_id, *fields) for epoch, fields in subscriptions.items()]
        )
        transaction = Transaction()
        messages.write_control_state(self.store, transaction, control_state)
        self.store.commit(transaction)

    def send_events(self, *events):
        """Append the events to the changelog, and return the time of their entry."""
        transaction = Transaction()
        changelog.append_updates(self.store, transaction, self.encoder.encode_records(encode_json_records(events))[0])
        self.store.commit(transaction)
        return changelog.get_entry_time(changelog.get_last_id(self.store, 0))

    def run_until_idle(self):
        """Returns the shard's `oldest_change_time`."""
        while self.processor.run_iteration(lambda: None):
            pass
        return task_status.read_shard_statuses(self.store, 1)[0].oldest_change_time

    def pop_updates(self):
        """Return the epoch id, account name and kind of each update in the feature queue, and keep its `batches`."""
        self.run_until_idle()
        encoded_batches = self.store.redis.lpop(self.store.keys.feature_queue, 100) or []
        self.batches = list(map(messages.decode_feature_batch, encoded_batches))
        name_by_key = {self.encoder.compute_account_key(*name.split("/")): name for name in (ANN, BOB)}
        updates = set()
        for batch in self.batches:
            if batch.encoded_features:
                features = AccountFeatures.decode(batch.encoded_features)
                for kind, keys in (features.partial_keys | {"whole": features.keys}).items():
                    updates |= {(batch.epoch_id, name_by_key[key], kind) for key in keys.tolist()}
        return updates

    def wait_for_updates(self):
        return wait_until(self.pop_updates, 60)


@pytest.fixture
def harness(redis_url, monkeypatch):
    store = StateStore(Settings(redis=redis_url, prefix=f"t{uuid.uuid4().hex[:10]}", shards=1, staleness=1))
    store.redis.hset(store.keys.metadata, "format", STATE_FORMAT)
    monkeypatch.setattr(shard_processor, "STATUS_INTERVAL_SECONDS", -1)
    transaction = Transaction()
    model = Model.load_pretrained()
    transaction.add_command("SET", store.keys.get_model_key(model.id), model.encode())
    store.commit(transaction)
    yield ProcessorHarness(store)
    store.close()


def test_small_change_is_pending_until_it_is_sent_as_a_partial_update(harness, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shard_task, "MAX_DELAY_FRACTION", 3600)
        accept_time = harness.send_events(build_post(ANN, "new", "oak", 20), build_follow(BOB, "ann"))
        assert harness.run_until_idle() == accept_time
        assert not harness.pop_updates()
    assert harness.wait_for_updates() == {("serving", ANN, "interests"), ("serving", BOB, "friends")}
    assert [batch.oldest_change_time for batch in harness.batches] == [accept_time]
    assert harness.run_until_idle() == 0


def test_flush_covers_the_buffered_changelog_entries(harness):
    harness.processor._tasks[0]._period_seconds = 3600
    accept_time = harness.send_events(build_post(ANN, "new", "oak", 20))
    harness.send_events(build_follow(BOB, "ann"))
    assert harness.run_until_idle() == accept_time
    harness.subscribe(serving=(Priority.HIGH, 2))
    assert harness.pop_updates() == {("serving", ANN, "whole"), ("serving", BOB, "friends")}


def test_accounts_that_a_buffered_entry_creates_are_sent_when_changes_are_due(harness):
    task = harness.processor._tasks[0]
    task._period_seconds = 3600
    harness.send_events(*(build_post(f"forum/{number}", str(number), "oak") for number in range(100)))
    assert not harness.pop_updates()
    task._due_scan_time -= 3600
    harness.run_until_idle()
    encoded_batches = harness.store.redis.lrange(harness.store.keys.feature_queue, 0, -1)
    batches = [AccountFeatures.decode(messages.decode_feature_batch(data).encoded_features) for data in encoded_batches]
    assert sum(len(batch.names) for batch in batches) == 100


def test_flush_recomputes_the_accounts_with_merged_entries_once(harness):
    harness.send_events(build_post(ANN, "new", "oak", 20))
    harness.wait_for_updates()
    for flush_round, expected_updates in [(2, {("serving", ANN, "whole")}), (3, set())]:
        harness.subscribe(serving=(Priority.HIGH, flush_round))
        assert harness.pop_updates() == expected_updates
        assert (harness.batches[-1].flush_round, harness.batches[-1].flushed_shards) == (flush_round, [0])


def test_each_epoch_gets_every_change_and_a_new_epoch_gets_accounts_whole(harness):
    harness.subscribe(serving=(Priority.LOW, 1), building=(Priority.ERASED, 0))
    harness.send_events(build_post(ANN, "new", "oak", 20))
    assert harness.wait_for_updates() == {("serving", ANN, "interests")}
    assert harness.run_until_idle() == 0

    harness.subscribe(serving=(Priority.LOW, 1), building=(Priority.HIGH, 1))
    assert harness.pop_updates() == {("building", ANN, "whole"), ("building", BOB, "whole")}
    harness.send_events(build_post(BOB, "newer", "ash", 21))
    assert harness.wait_for_updates() == {("serving", BOB, "interests")}
    harness.subscribe(building=(Priority.LOW, 1))
    assert harness.pop_updates() == {("building", BOB, "interests")}


def test_reloaded_shard_keeps_its_oldest_change_time_and_sends_accounts_whole(harness):
    harness.subscribe(serving=(Priority.HIGH, 1))
    accept_time = harness.send_events(build_post(ANN, "new", "oak", 20))
    assert harness.run_until_idle() == accept_time
    harness.restart()
    assert harness.pop_updates() == {("serving", ANN, "whole"), ("serving", BOB, "whole")}
    assert harness.batches[0].oldest_change_time == accept_time


def test_full_feature_queue_delays_only_low_priority_changes(harness, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shard_processor, "MAX_QUEUED_BATCHES", 0)
        patch.setattr(shard_task, "MAX_DELAY_FRACTION", 0)
        accept_time = harness.send_events(build_post(ANN, "new", "oak", 20), build_profile(BOB, name="Bob"))
        assert harness.pop_updates() == {("serving", BOB, "whole")}
        assert harness.run_until_idle() == accept_time
    assert harness.wait_for_updates() == {("serving", ANN, "interests")}
