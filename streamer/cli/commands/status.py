"""`streamer status`."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click
import msgspec

from streamer.cli.options import CONNECTION_SETTINGS, with_settings
from streamer.cli.terminal import format_count
from streamer.escaping import escape_control_characters
from streamer.settings import Settings

if TYPE_CHECKING:
    from streamer.runtime.admin.status import Status, Worker
    from streamer.runtime.storage.model_registry import ModelInfo


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the full status as one JSON object.")
@with_settings(*CONNECTION_SETTINGS)
def command(settings: Settings, as_json: bool) -> None:
    """Show a deployment's workers, stalls, lag, accounts, matches and model."""
    from streamer.runtime.admin.deployment import Deployment

    with Deployment(settings) as deployment:
        status = deployment.get_status()
    if as_json:
        click.echo(msgspec.json.encode(status))
        return
    for heading, text in _format_status(status):
        click.echo(f"{heading:<9} {escape_control_characters(text)}")


def _format_status(status: Status) -> Iterator[tuple[str, str]]:
    """Yield the heading and the text of each line."""
    yield "State", status.doing
    for stall in status.stalls:
        yield "Stalled", f"{stall.stage}, for {stall.seconds:,.0f} s: {stall.cause}"
    for worker in status.workers:
        yield "Worker", _format_worker(worker)
    if not status.workers:
        yield "Worker", "none: start one with `streamer worker`"
    yield "Events", _format_event_counts(status)

    unread_records = format_count(status.lag["ingest"], "record")
    unscored_accounts = format_count(status.lag["sketch"] + status.lag["score"], "account")
    yield "Lag", f"{unread_records} to read, {unscored_accounts} to score"
    oldest_seconds = status.oldest_pending_change_seconds
    yield "Pending", f"the oldest unpublished change is {oldest_seconds:,.1f} s old" if oldest_seconds else "none"
    yield "Accounts", ", ".join(f"{count:,} on {network}" for network, count in status.accounts.items()) or "none"

    matched_pairs = format_count(status.rows["matches"] // 2, "pair")  # Both accounts of a pair have a row.
    identities = format_count(status.rows["identities"], "identity", "identities")
    yield "Matches", f"{matched_pairs} in {identities}"
    yield "Model", _format_model(status.model) if status.model else "none yet"
    yield "Stored", f"{status.state_bytes / 1e6:,.1f} MB in {format_count(status.shards, 'shard')}"
    if status.oversized_records:
        yield "Oversized", f"{format_count(status.oversized_records, 'output record')} refused by Kafka"


def _format_worker(worker: Worker) -> str:
    shard_list = f" ({', '.join(map(str, worker.shards))})" if worker.shards else ""
    leader_suffix = ", the leader" if worker.leads else ""
    return f"{worker.name}: {format_count(len(worker.shards), 'shard')}{shard_list}{leader_suffix}"


def _format_event_counts(status: Status) -> str:
    """Return the number of events with each outcome, over all event types."""
    texts = []
    for outcome in ("accepted", "rejected", "ignored"):
        count = sum(counts_by_outcome.get(outcome, 0) for counts_by_outcome in status.events.values())
        texts.append(f"{count:,} {outcome}")
    return ", ".join(texts)


def _format_model(model: ModelInfo) -> str:
    pinned_suffix = " (pinned)" if model.pinned else ""
    age_minutes = (time.time() - model.trained) / 60
    return f"{model.id}{pinned_suffix}, from {format_count(model.labels, 'label')}, {age_minutes:,.0f} minutes old"
