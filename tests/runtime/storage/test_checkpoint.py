"""When a shard's checkpoint is due."""

import pytest

from streamer.runtime.storage.changelog import ChangelogEntry
from streamer.runtime.storage.checkpoint import StoredShard
from streamer.state.event_encoder import EventEncoder
from tests.sample_events import encode_event

pytestmark = pytest.mark.live


def test_backlog_defers_a_checkpoint_of_a_shard_that_only_grows(cluster):
    stored_shard = StoredShard(cluster.store, 0)
    encoder = EventEncoder()

    def apply_records(records):
        updates, _ = encoder.encode_records(records)
        stored_shard.apply_entry(ChangelogEntry("1-0", updates, 0, len(updates.encode())))

    apply_records([encode_event("post", f"forum/{index % 50}", id=str(index), text="a b c") for index in range(8000)])
    assert stored_shard.is_checkpoint_due(has_backlog=False)
    assert not stored_shard.is_checkpoint_due(has_backlog=True)

    for _ in range(20):
        apply_records([encode_event("profile", "forum/0", bio="x" * 100_000)])
    assert stored_shard.is_checkpoint_due(has_backlog=True)
