"""Rewrites events that name a fediverse account by an alias, so that they apply to the account itself."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import msgspec
from msgspec import Struct

from streamer.connectors.batches import EventBatch
from streamer.connectors.fediverse.index import FediverseIndex
from streamer.connectors.parse_results import JSON_DECODE_ERRORS

_FOLLOW_TYPES = ("follow", "unfollow")
_ERASURE_TYPES = ("erase", "restore")


class _AccountReferences(Struct, gc=False):
    """The fields of an event that may hold an alias. They decode several times faster than the whole event."""

    type: str = ""
    account: str = ""
    target: str | None = None
    target_account: str | None = None
    other_account: str | None = None
    mentions: tuple[str, ...] | None = None


_decode_references = msgspec.json.Decoder(_AccountReferences).decode
_decode_event = msgspec.json.Decoder(dict[str, Any]).decode


def resolve_aliases(batch: EventBatch, index: FediverseIndex) -> EventBatch:
    """Return `batch` with account ids in place of aliases, and each erase or restore repeated for every alias."""
    if not index.aliased_networks:
        return batch
    is_alias = cache(partial(_is_alias, index))
    records: list[bytes] = []
    event_indices: list[int] = []
    for event_index, record in enumerate(batch.records):
        if _needs_resolution(record, is_alias):
            resolved_records = _resolve_record(record, index)
            records += resolved_records
            event_indices += [event_index] * len(resolved_records)
        else:
            records.append(record)
            event_indices.append(event_index)
    record_ids = batch.record_ids or range(len(batch.records))
    return replace(
        batch,
        records=records,
        line_numbers=[batch.line_numbers[event_index] for event_index in event_indices],
        record_ids=[record_ids[event_index] for event_index in event_indices],
    )


def _is_alias(index: FediverseIndex, account: str) -> bool:
    """Return whether `account` is an alias on any network."""
    return any(index.resolve_alias(network, account) != account for network in index.aliased_networks)


def _needs_resolution(record: bytes, is_alias: Callable[[str], bool]) -> bool:
    """Return False only if `_resolve_record` would leave `record` unchanged."""
    try:
        event = _decode_references(record)
    except JSON_DECODE_ERRORS:
        return True
    return (
        event.type in _ERASURE_TYPES
        or is_alias(event.account)
        or (event.target is not None and event.type in _FOLLOW_TYPES and is_alias(event.target))
        or (event.target_account is not None and is_alias(event.target_account))
        or (event.other_account is not None and is_alias(event.other_account))
        or (event.mentions is not None and any(map(is_alias, event.mentions)))
    )


def _resolve_record(record: bytes, index: FediverseIndex) -> list[bytes]:
    """Return the events that replace `record`. An invalid one is unchanged, for the event decoder to reject."""
    try:
        event = _decode_event(record)
    except JSON_DECODE_ERRORS:
        return [record]
    network = _get_network(event, "network")
    resolved_event = dict(event)
    account_fields = {
        "account": network,
        "target_account": network,
        "mentions": network,
        "other_account": _get_network(event, "other_network"),
    }
    if event.get("type") in _FOLLOW_TYPES:
        account_fields["target"] = network
    for field, field_network in account_fields.items():
        if field in event and field_network in index.aliased_networks:
            resolved_event[field] = _resolve_value(event[field], field_network, index)
    records = [record if resolved_event == event else msgspec.json.encode(resolved_event)]
    account = resolved_event.get("account")
    if event.get("type") in _ERASURE_TYPES and isinstance(account, str):
        # An earlier command may have stored events under an alias that its own input could not resolve.
        records += [msgspec.json.encode(event | {"account": alias}) for alias in index.list_aliases(network, account)]
    return records


def _get_network(event: dict[str, Any], field: str) -> str:
    name = event.get(field)
    return name.strip().lower() if isinstance(name, str) else ""


def _resolve_value(value: Any, network: str, index: FediverseIndex) -> Any:
    if isinstance(value, list):
        return [index.resolve_alias(network, item) if isinstance(item, str) else item for item in value]
    return index.resolve_alias(network, value) if isinstance(value, str) else value
