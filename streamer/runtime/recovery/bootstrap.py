"""Creates a deployment's state, validates it against a worker's settings, and rebuilds it after a loss."""

import logging
import secrets
from contextlib import suppress
from hashlib import blake2b

from msgspec.structs import replace

from streamer.errors import StreamerError, UsageError
from streamer.runtime.common.errors import FatalError, StateConflictError
from streamer.runtime.kafka import topics
from streamer.runtime.recovery.deployment_settings import (
    SETTINGS_FIELD,
    claim_deployment_settings,
    describe_differences,
    encode_deployment_settings,
)
from streamer.runtime.recovery.erasure_topic import HashKeyMetadata, read_erasure_topic, synchronize_erasure_topic
from streamer.runtime.recovery.migrations import migrate_state
from streamer.runtime.recovery.offset_recovery import reset_invalid_offsets
from streamer.runtime.storage.keys import FORMAT_FIELD, STATE_FORMAT
from streamer.runtime.storage.shard_count import SHARD_COUNT_FIELD, check_shard_setting, get_stored_count
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

log = logging.getLogger(__name__)


def get_hash_secret(store: StateStore) -> bytes:
    """Return the secret with which account ids are hashed: the generated one, or else the setting `secret`."""
    return (store.read_metadata().get("secret") or store.settings.secret).encode()


def read_existing_metadata(store: StateStore) -> dict[str, str]:
    """Return the metadata. Raises StreamerError if there is no state, and UsageError if `secret` is wrong."""
    metadata = store.read_metadata()
    if FORMAT_FIELD not in metadata:
        raise StreamerError(f"{store.description} holds no deployment with the prefix {store.settings.prefix!r}")
    _check_secret(store, HashKeyMetadata(metadata["secret"], metadata["check"]))
    return metadata


def build_state_lost_error(store: StateStore) -> FatalError:
    """Return the error for a deployment that has run before, but has no state in Redis."""
    return FatalError(
        f"{store.description} has no state under {store.keys.prefix}*, but Kafka shows that this deployment had some. "
        "If that is the right Redis, restore its backup, or run `streamer recover` to rebuild from what Kafka retains"
    )


def join_deployment(store: StateStore, encoded_settings: str = "") -> None:
    """Prepare the state and the topics for a starting worker: create, migrate and validate them as needed.

    `encoded_settings` is the result of `encode_deployment_settings`, if the caller has it already.
    Raises FatalError if the state was lost, and UsageError if it conflicts with the worker's settings.
    """
    settings = store.settings
    settings.check_schema_registry()
    if not store.has_state():
        content = read_erasure_topic(settings)
        has_run_before = bool(content.hash_key or len(content.rows))
        if has_run_before and not store.has_state():  # Another worker may have just created both.
            raise build_state_lost_error(store)
        with suppress(StateConflictError):  # Another worker created the state first.
            _create_state(store, hash_key=None)

    check_shard_setting(store, read_existing_metadata(store))
    migrate_state(store)
    claim_deployment_settings(store, encoded_settings or encode_deployment_settings(settings))
    topics.ensure_topics(settings)
    topics.ensure_shard_partitions(settings)
    applied_count = synchronize_erasure_topic(store)
    if applied_count:
        log.warning("applied %d erases and restores that the erasures topic had and Redis lacked", applied_count)


def check_state(store: StateStore, transaction: Transaction, encoded_settings: str) -> None:
    """Raise FatalError if the state was lost or replaced since `join_deployment`, or has other settings.

    Raises UsageError after a reshard. It also makes `transaction` conditional on the stored settings.
    """
    metadata = store.read_metadata()
    if FORMAT_FIELD not in metadata:
        raise build_state_lost_error(store)
    if metadata[FORMAT_FIELD] != str(STATE_FORMAT):
        raise FatalError(f"the state in {store.description} was replaced by one of format {metadata[FORMAT_FIELD]}")
    check_shard_setting(store, metadata)
    stored_settings = metadata.get(SETTINGS_FIELD, "")
    differences = describe_differences(encoded_settings, stored_settings)
    if differences:
        raise FatalError(f"{differences}, which changed while this worker was disconnected")
    transaction.add_precondition(stored_settings, "HGET", store.keys.metadata, SETTINGS_FIELD)


def recover_state(store: StateStore) -> list[str]:
    """Accept the loss of state or of input, so that workers can start. Returns a message for each action taken."""
    topics.ensure_topics(store.settings)
    messages = []
    if store.has_state():
        store.settings = replace(store.settings, shards=get_stored_count(store, store.read_metadata()))
        migrate_state(store)
        applied_count = synchronize_erasure_topic(store)
        if applied_count:
            messages.append(
                f"Applied {applied_count:,} erases and restores that the erasures topic had and Redis lacked."
            )
    else:
        _create_state(store, read_erasure_topic(store.settings).hash_key)
        applied_count = synchronize_erasure_topic(store)
        messages.append(
            f"Recreated the state, keeping {applied_count:,} erases and restores. All retained input will be read."
        )
    for reset in reset_invalid_offsets(store):
        messages.append(f"{reset.cause}. Reading resumes at offset {reset.new_offset.offset:,}.")
    return messages


def _create_state(store: StateStore, hash_key: HashKeyMetadata | None) -> None:
    """Write the metadata of an empty deployment. Without a `hash_key` from the erasures topic, create a new one."""
    settings = store.settings
    if hash_key:
        _check_secret(store, hash_key)
    elif settings.secret:
        hash_key = HashKeyMetadata("", _compute_fingerprint(settings.secret))
    else:
        generated_secret = secrets.token_urlsafe(32)
        hash_key = HashKeyMetadata(generated_secret, _compute_fingerprint(generated_secret))
    metadata = {
        FORMAT_FIELD: STATE_FORMAT,
        SHARD_COUNT_FIELD: settings.shards,
        "secret": hash_key.secret,
        "check": hash_key.fingerprint,
    }
    transaction = Transaction()
    transaction.set_hash_fields(store.keys.metadata, metadata.items())
    store.commit(transaction, expected_format="")


def _compute_fingerprint(secret: str) -> str:
    return blake2b(secret.encode(), digest_size=8, person=b"secret check").hexdigest()


def _check_secret(store: StateStore, hash_key: HashKeyMetadata) -> None:
    """Raise UsageError if the setting `secret` is wrong. A deployment that generated its secret ignores the setting."""
    if _compute_fingerprint(hash_key.secret or store.settings.secret) != hash_key.fingerprint:
        raise UsageError("`secret` differs from the one with which this deployment's account ids are hashed")
