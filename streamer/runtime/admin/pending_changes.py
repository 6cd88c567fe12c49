"""The age of the oldest accepted event whose effect is not yet published.

A change passes through a changelog, a shard task, the feature queue, the match task and the outbox. The stages are
read in that order, so a change that advances between two reads is found in the later stage. Only Redis is read, so
the age keeps growing while no worker runs.
"""

import msgspec

from streamer.runtime.output.metadata_fields import COMPLETED_BARRIER_FIELD
from streamer.runtime.storage import changelog, task_status
from streamer.runtime.storage.outbox import OutboxBatch
from streamer.runtime.storage.store import StateStore
from streamer.runtime.tasks.messages import FeatureBatch

MAX_SCANNED_BATCHES = 64
"""How many batches at the head of a queue are searched for one with a change time. Dead letters have none."""

_decode_raw_fields = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


def measure_oldest_change_seconds(store: StateStore, shard_count: int) -> float:
    """Return the age of the oldest unpublished change in seconds, or 0 if there is none.

    A task writes its status periodically, so the age can include a change for that interval after its publication.
    """
    shard_statuses = task_status.read_shard_statuses(store, shard_count)
    queued_times = _read_changelog_times(store, [status.applied_id for status in shard_statuses])
    queued_times.append(_read_queue_time(store, store.keys.feature_queue, FeatureBatch))
    match_status = task_status.read_match_status(store)
    queued_times.append(_read_queue_time(store, store.keys.outbox, OutboxBatch))

    # A barrier's id is the server time of its request in microseconds, and it publishes all earlier changes.
    published_time = int(store.redis.hget(store.keys.metadata, COMPLETED_BARRIER_FIELD) or 0) / 1e6
    reported_times = [match_status.oldest_change_time, *(status.oldest_change_time for status in shard_statuses)]
    change_times = [change_time for change_time in reported_times if change_time > published_time]
    change_times += [change_time for change_time in queued_times if change_time]
    return max(0.0, store.get_server_time() - min(change_times)) if change_times else 0.0


def _read_changelog_times(store: StateStore, applied_ids: list[str]) -> list[float]:
    """Return the server time of the first entry after each shard's applied id, for the shards that have one."""
    applied_id_by_key = {store.keys.get_changelog_key(index): entry_id for index, entry_id in enumerate(applied_ids)}
    streams = store.redis.xread(applied_id_by_key, count=1)
    return [changelog.get_entry_time(entry_id.decode()) for _, [(entry_id, _)] in streams]


def _read_queue_time(store: StateStore, key: str, batch_type: type[FeatureBatch | OutboxBatch]) -> float:
    """Return the first non-zero `oldest_change_time` in the list at `key`, or 0. No other field is decoded."""
    field_index = batch_type.__struct_fields__.index("oldest_change_time")
    for batch_index in range(MAX_SCANNED_BATCHES):
        encoded_batch = store.redis.lindex(key, batch_index)
        if encoded_batch is None:
            break
        raw_fields = _decode_raw_fields(encoded_batch)
        if field_index < len(raw_fields):  # A stored batch may omit the trailing fields that have defaults.
            change_time = msgspec.msgpack.decode(raw_fields[field_index], type=float)
            if change_time:
                return change_time
    return 0.0
