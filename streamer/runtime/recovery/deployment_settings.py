"""The settings that affect stored state or outputs. They belong to the deployment, so all workers must agree."""

import logging
import time
from typing import Any

import msgspec

from streamer.entry_points import find_comparator_entry_points
from streamer.errors import UsageError
from streamer.runtime.common.errors import StateConflictError
from streamer.runtime.kafka import topics
from streamer.runtime.storage import heartbeats
from streamer.runtime.storage.keys import SCORING_CHANGED_FIELD
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import AttributeSettings, Settings, parse_duration

SETTINGS_FIELD = "settings"
"""A field of the metadata hash: the deployment's settings, as JSON."""
DUPLICATES_TOPIC_FIELD = "duplicates_topic"
"""A field of the metadata hash that exists once a worker has started with the setting `duplicates`."""
_CLAIM_TIME_FIELD = "claimed"
"""A field of the metadata hash: the Unix time at which a worker last wrote the settings."""
_DURATION_SETTINGS = ("window", "max_age", "history_retention", "compaction_lag")
_IMPLICIT_VALUES = {
    "require_corroboration": False,
    "network_pairs": [],
    "mappings": [],
    "attributes": {},
    "comparators": [],
    "duplicates": [],
}
"""The value of each of these settings in a deployment whose stored settings lack it."""

log = logging.getLogger(__name__)


def encode_deployment_settings(settings: Settings) -> str:
    """Return the deployment-wide subset of `settings` as JSON, with defaults resolved and a model file as its id."""
    verbatim_names = ("method", "threshold", "require_corroboration", "network_pairs", "staleness", *_DURATION_SETTINGS)
    values: dict[str, Any] = {name: getattr(settings, name) for name in verbatim_names}
    values |= {
        "without": sorted(set(settings.without)),
        "networks": settings.networks,
        "duplicates": settings.duplicates,
        "model": "",
        "inputs": sorted(topics.list_input_topics(settings)),
        "mappings": settings.mappings,
        "attributes": settings.attributes,
        "comparators": [entry_point.name for entry_point in find_comparator_entry_points()],
        "group": topics.get_consumer_group(settings),
    }
    for topic in topics.list_output_topics(settings):
        values[topics.get_topic_setting_name(topic.role)] = topic.name
    if settings.model:
        from streamer.engine.training import load_initial_model

        values["model"] = load_initial_model(settings).id
    return msgspec.json.encode(values).decode()


def claim_deployment_settings(store: StateStore, encoded_settings: str) -> None:
    """Store `encoded_settings` as the deployment's. Raises UsageError if a running worker has different ones."""
    metadata_key = store.keys.metadata
    while True:
        metadata = store.read_metadata()
        stored_settings = metadata.get(SETTINGS_FIELD, "")
        transaction = Transaction()
        transaction.add_precondition(stored_settings, "HGET", metadata_key, SETTINGS_FIELD)
        differences = describe_differences(encoded_settings, stored_settings)
        if differences:
            claim_time = metadata.get(_CLAIM_TIME_FIELD, "")
            transaction.add_precondition(claim_time, "HGET", metadata_key, _CLAIM_TIME_FIELD)
            # A worker that has just claimed its settings has not sent a heartbeat yet.
            first_heartbeat_deadline = float(claim_time or 0) + heartbeats.HEARTBEAT_TIMEOUT_SECONDS
            time.sleep(max(0, first_heartbeat_deadline - store.get_server_time()))
            if has_running_worker(store):
                raise UsageError(
                    f"{differences}. To change a setting, stop all workers and start them with the new value"
                )
        new_fields = {SETTINGS_FIELD: encoded_settings, _CLAIM_TIME_FIELD: store.get_server_time()}
        if store.settings.duplicates:
            new_fields[DUPLICATES_TOPIC_FIELD] = ""
        if differences:
            new_fields[SCORING_CHANGED_FIELD] = 1
        transaction.set_hash_fields(metadata_key, new_fields.items())
        try:
            store.commit(transaction)
        except StateConflictError:
            if not store.has_state():
                raise
        else:
            if differences:
                log.warning("%s. No worker was running, so this worker's values replace them", differences)
            return


def get_deployment_inputs(store: StateStore) -> list[str] | None:
    """Return the topics that the deployment's workers read, or None if no worker has stored its settings."""
    stored_settings = store.read_metadata().get(SETTINGS_FIELD)
    return msgspec.json.decode(stored_settings)["inputs"] if stored_settings else None


def get_deployment_mapped_topics(store: StateStore) -> list[str]:
    """Return the topic of each mapping that the deployment's workers have."""
    return [mapping["topic"] for mapping in _read_stored_values(store)["mappings"]]


def get_duplicate_networks(store: StateStore) -> list[str]:
    """Return the networks that the deployment's workers search for duplicates."""
    return list(_read_stored_values(store)["duplicates"])


def get_attribute_declarations(store: StateStore) -> dict[str, AttributeSettings]:
    """Return the setting `attributes` of the deployment's workers."""
    return msgspec.convert(_read_stored_values(store)["attributes"], dict[str, AttributeSettings])


def _read_stored_values(store: StateStore) -> dict[str, Any]:
    stored_values: dict[str, Any] = msgspec.json.decode(store.read_metadata().get(SETTINGS_FIELD) or "{}")
    return _IMPLICIT_VALUES | stored_values


def describe_differences(encoded_settings: str, stored_settings: str) -> str:
    """Return a sentence that names each setting that differs, with both values, or "" if none does or is stored."""
    if not stored_settings or stored_settings == encoded_settings:
        return ""
    stored_values = _IMPLICIT_VALUES | msgspec.json.decode(stored_settings)
    differences = []
    for name, value in msgspec.json.decode(encoded_settings).items():
        stored_value = stored_values.get(name, value)
        if name in _DURATION_SETTINGS:
            is_equal = parse_duration(value) == parse_duration(stored_value)
        else:
            is_equal = value == stored_value
        if not is_equal:
            differences.append(f"`{name}` is {value!r}, but the deployment has {stored_value!r}")
    return "; ".join(differences)


def has_running_worker(store: StateStore) -> bool:
    """Return whether a registered worker sends another heartbeat. It blocks for up to the heartbeat timeout."""
    deadline = time.monotonic() + heartbeats.HEARTBEAT_TIMEOUT_SECONDS
    # A registration includes its heartbeat time, so each heartbeat yields one that is not in the initial set.
    initial_registrations = set(heartbeats.list_workers(store))
    registrations = initial_registrations
    while registrations and registrations <= initial_registrations and time.monotonic() < deadline:
        time.sleep(heartbeats.HEARTBEAT_INTERVAL_SECONDS / 2)
        registrations = set(heartbeats.list_workers(store))
    return not registrations <= initial_registrations
