"""Migrates stored state from the format of an earlier release."""

import logging
from contextlib import suppress

import numpy as np

from streamer.errors import UsageError
from streamer.runtime.common.errors import StateConflictError, translate_errors
from streamer.runtime.common.topic_roles import INTERNAL_ROLES
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.kafka.group_description import describe_shard_group
from streamer.runtime.recovery.deployment_settings import has_running_worker
from streamer.runtime.storage.changelog import SENT_TIME_FIELD, UPDATES_FIELD
from streamer.runtime.storage.checkpoint import SHARED_SEGMENT_INDEX
from streamer.runtime.storage.keys import FORMAT_FIELD, SCORING_CHANGED_FIELD, STATE_FORMAT
from streamer.runtime.storage.shard_count import SHARD_COUNT_FIELD
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.state.erasures import ERASURE_DTYPE, NEVER, ErasureRows
from streamer.state.update_batch import UpdateBatch

_PENDING_FIELD = "migrating"
"""A field of the metadata hash: the format before the earliest migration that has begun and is not complete."""

type _TimeCorrections = dict[tuple[int, str, int], int]
"""Maps the key, the field and the time of an erasure row to the corrected time."""

log = logging.getLogger(__name__)


def migrate_state(store: StateStore) -> None:
    """Migrate existing state to STATE_FORMAT. Several processes may call it at once, and it resumes after a crash."""
    stored_format = _read_stored_format(store)
    if stored_format < STATE_FORMAT:
        _begin_migration(store, stored_format)
    previous_format = store.read_metadata().get(_PENDING_FIELD)
    if previous_format:
        _complete_migration(store, previous_format)


def _read_stored_format(store: StateStore) -> int:
    return int(store.read_metadata()[FORMAT_FIELD])


def _begin_migration(store: StateStore, stored_format: int) -> None:
    """Store the new format version, which locks out the workers of earlier releases."""
    if has_running_worker(store) and _read_stored_format(store) < STATE_FORMAT:
        raise UsageError(
            f"workers of an earlier release are running on {store.description}, with state of format {stored_format}. "
            f"Stop them all: this release upgrades the state to format {STATE_FORMAT}, which they cannot read"
        )
    # A worker that cannot join the shard group must leave the state to the earlier release.
    topics.ensure_topics(store.settings, *INTERNAL_ROLES)
    with connect_admin_client(store.settings) as client, translate_errors(store.settings):
        describe_shard_group(client, store.settings)
    transaction = Transaction()
    transaction.set_hash_fields(store.keys.metadata, [(FORMAT_FIELD, STATE_FORMAT), (SCORING_CHANGED_FIELD, 1)])
    transaction.add_command("HSETNX", store.keys.metadata, _PENDING_FIELD, stored_format)
    with suppress(StateConflictError):  # Another process began the migration first.
        store.commit(transaction, expected_format=stored_format)


def _complete_migration(store: StateStore, previous_format: str) -> None:
    transaction = Transaction()
    transaction.add_precondition(previous_format, "HGET", store.keys.metadata, _PENDING_FIELD)
    if previous_format == "1":
        _correct_future_erasures(store, transaction)
        # Without `scrubbed`, the cleanup of every past erasure is repeated, which removes its terms from the models.
        transaction.add_command("HDEL", store.keys.metadata, "scrubbed")
    # The features that earlier workers queued hold names and words, and the next epoch extracts them again.
    transaction.add_command("DEL", store.keys.feature_queue)
    transaction.add_command("HDEL", store.keys.metadata, _PENDING_FIELD)
    with suppress(StateConflictError):  # Another process completed the migration first.
        store.commit(transaction, expected_format=STATE_FORMAT)
        log.info("upgraded the state from format %s to format %d", previous_format, STATE_FORMAT)


def _correct_future_erasures(store: StateStore, transaction: Transaction) -> None:
    """Backdate the erases and restores that are dated in the future, in the log and in every shard.

    Format 1 allows them, and they override every later erase or restore.
    """
    rows = np.frombuffer(bytearray(store.redis.get(store.keys.erasures) or b""), ERASURE_DTYPE)
    corrections = _compute_corrected_times(rows, round(store.get_server_time() * 1e6))
    if not corrections:
        return
    transaction.add_command("SET", store.keys.erasures, _apply_corrections(rows, corrections).tobytes())
    for shard_index in range(int(store.read_metadata()[SHARD_COUNT_FIELD])):
        _correct_shard(store, transaction, shard_index, corrections)


def _correct_shard(
    store: StateStore, transaction: Transaction, shard_index: int, corrections: _TimeCorrections
) -> None:
    """Rewrite the erasures in a shard's snapshot and changelog."""
    segments_key = store.keys.get_segments_key(shard_index)
    shared_segment = store.redis.hget(segments_key, SHARED_SEGMENT_INDEX)
    if shared_segment:
        corrected_segment = _correct_encoded_updates(shared_segment, corrections)
        transaction.set_hash_fields(segments_key, [(SHARED_SEGMENT_INDEX, corrected_segment)])

    changelog_key = store.keys.get_changelog_key(shard_index)
    transaction.add_command("DEL", changelog_key)
    for entry_id, fields in store.redis.xrange(changelog_key):
        corrected_updates = _correct_encoded_updates(fields[UPDATES_FIELD], corrections)
        transaction.add_command(
            "XADD", changelog_key, entry_id, UPDATES_FIELD, corrected_updates, SENT_TIME_FIELD, fields[SENT_TIME_FIELD]
        )


def _correct_encoded_updates(encoded_updates: bytes, corrections: _TimeCorrections) -> bytes:
    updates = UpdateBatch.decode(encoded_updates)
    updates.erasures = _apply_corrections(updates.erasures, corrections)
    return updates.encode()


def _compute_corrected_times(rows: ErasureRows, now: int) -> _TimeCorrections:
    """Map each time in the log that is after `now` to a time before its account's later erases and restores."""
    corrections = {}
    upper_bounds: dict[int, int] = {}
    for key, erase_time, restore_time in reversed(rows.tolist()):
        is_erase = erase_time != NEVER
        field = "erased" if is_erase else "restored"
        row_time = erase_time if is_erase else restore_time
        upper_bound = upper_bounds.get(key, now)
        if row_time > now:
            corrections[key, field, row_time] = upper_bound
        upper_bounds[key] = min(row_time, upper_bound) - 1
    return corrections


def _apply_corrections(rows: ErasureRows, corrections: _TimeCorrections) -> ErasureRows:
    rows = rows.copy()
    for (key, field, row_time), corrected_time in corrections.items():
        is_affected = (rows["key"] == key) & (rows[field] == row_time)
        rows[field][is_affected] = corrected_time
    return rows
