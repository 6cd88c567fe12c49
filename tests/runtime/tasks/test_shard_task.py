"""The scheduling of a shard's changed accounts."""

from contextlib import closing

import numpy as np
import pytest

from streamer.runtime.storage.changelog import MAX_ENTRIES_PER_READ, ChangelogEntry
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.task_status import ShardTaskStatus
from streamer.runtime.tasks.messages import ControlState, FeatureSubscription, Priority
from streamer.runtime.tasks.shard_task import ShardTask
from streamer.settings import Settings
from streamer.state.event_encoder import EventEncoder
from tests.sample_events import encode_event

pytestmark = pytest.mark.live


def test_profile_change_keeps_its_priority_while_the_shard_is_behind(redis_url):
    subscription = FeatureSubscription("epoch", "model", Priority.LOW, flush_round=0)
    control_state = ControlState(subscriptions=[subscription])
    updates, _ = EventEncoder().encode_records([encode_event("profile", "forum/1", name="Ann Lee")])
    entries = [ChangelogEntry(f"1-{index}", updates, 0, 0) for index in range(MAX_ENTRIES_PER_READ)]
    with closing(StateStore(Settings(redis=redis_url, prefix="behind"))) as store:
        task = ShardTask(store, 0, ShardTaskStatus())
        task._due_scan_time -= store.settings.staleness
        assert task.receive_entries(entries, control_state)
        task.update_backlogs(control_state, np.zeros(0, np.int64), store.get_server_time())
    assert task.get_backlog(subscription).select_high_priority_accounts(Priority.LOW).tolist() == [0]
