"""A deployment's status. It is read from Kafka and Redis alone, so it stays accurate when the workers stop."""

from itertools import accumulate

import redis
from msgspec import Struct

from streamer.outputs import TABLES
from streamer.precision import Precision
from streamer.runtime.admin.pending_changes import measure_oldest_change_seconds
from streamer.runtime.execution import stalls
from streamer.runtime.recovery.deployment_settings import get_duplicate_networks
from streamer.runtime.storage import heartbeats, model_registry, task_status
from streamer.runtime.storage.counters import LATENCY_BOUNDS, PROBABILITY_BOUNDS, read_counters
from streamer.runtime.storage.shard_count import SHARD_COUNT_FIELD
from streamer.runtime.storage.store import StateStore


class Histogram(Struct):
    """A histogram. `counts` are cumulative: one for each of `bounds`, and then the total."""

    bounds: list[float]
    counts: list[int]
    sum: float


class Worker(Struct):
    """A running worker. `leads` is whether it is the leader, and `silence` is the seconds since its last heartbeat."""

    name: str
    shards: list[int]
    leads: bool
    silence: float


class Stall(Struct):
    """A stage that has made no progress for `seconds`: reading, decoding, keeping, matching, sending or committing."""

    stage: str
    seconds: float
    cause: str

    def __str__(self) -> str:
        return f"{self.stage} has been stalled for {self.seconds:,.0f} s: {self.cause}"


class Status(Struct, kw_only=True):
    """A snapshot of a deployment's state and counters. Totals only grow, unless Redis loses writes."""

    doing: str
    workers: list[Worker]
    shards: int
    events: dict[str, dict[str, int]]  # By type, then by outcome: accepted, rejected, or ignored after an erase.
    lag: dict[str, int]  # Records to ingest, accounts to extract ("sketch") and to score, and batches to publish.
    oldest_pending_change_seconds: float  # The age of the oldest accepted event with unpublished effects, or 0.
    latency: Histogram  # Seconds from sending a profile, label or erase to Kafka's acknowledgement of its outputs.
    matches: dict[str, int]  # Totals of pairs that were new, changed and withdrawn.
    probabilities: Histogram  # Of the pairs that are matched now.
    precision: Precision | None  # Of the inferred matches, or null until a random one is labelled.
    accounts: dict[str, int]  # By network.
    duplicate_networks: list[str]  # The workers' setting `duplicates`.
    rows: dict[str, int]  # By table.
    state_bytes: int  # Of the accounts' snapshot segments and changelogs.
    model: model_registry.ModelInfo | None
    cpu: dict[str, float]  # Seconds, by stage: ingest (with sending), shards, matching or training.
    stalls: list[Stall]  # At most one for each stage, the longest first.
    oversized_records: int  # Total of output records that their topic refused as too large.
    rebalances: int  # Total of new assignments of the shard group. After each, the workers rebuild their indexes.


def list_live_workers(store: StateStore) -> list[Worker]:
    """Return the workers that have a recent heartbeat, with the roles that each has reported."""
    records = heartbeats.list_workers(store)
    now = store.get_server_time()
    workers = []
    for record in records:
        heartbeat_age_seconds = now - record.heartbeat_time
        if heartbeat_age_seconds <= heartbeats.HEARTBEAT_TIMEOUT_SECONDS:
            workers.append(Worker(record.name, list(record.shards), record.is_leader, heartbeat_age_seconds))
    return workers


def get_stalls(store: StateStore) -> list[Stall]:
    """Return the stalled stages of all workers: at most one Stall for each stage, the longest first."""
    now = store.get_server_time()
    if cause := get_write_error(store):  # No worker can report it.
        last_commit_time = max((worker.heartbeat_time for worker in heartbeats.list_workers(store)), default=now)
        return [Stall("committing", max(0.0, now - last_commit_time), cause)]
    stall_by_stage: dict[str, Stall] = {}
    for report in sorted(stalls.read_stall_reports(store, now), key=lambda report: report.started):
        stall = stall_by_stage.setdefault(report.stage, Stall(report.stage, now - report.started, report.cause))
        if report.has_error:
            stall.cause = report.cause
    return list(stall_by_stage.values())


def get_write_error(store: StateStore) -> str:
    """Return why Redis refuses all writes, or "" if it does not. The probe only deletes an unused key."""
    try:
        store.redis.delete(store.keys.unused)
    except redis.exceptions.NoPermissionError:  # A read-only user can tell nothing about the workers' writes.
        return ""
    except redis.ResponseError as error:
        return f"{store.description} refuses writes: {error}"
    return ""


def count_oversized_records(counters: dict[str, dict[str, float]]) -> int:
    """Return how many output records their topics have refused as too large, given the result of `read_counters`."""
    return round(counters.get("outputs", {}).get("oversized", 0))


def get_status(store: StateStore, input_lag: int) -> Status:
    """Return the deployment's status. `input_lag` is the number of input records that it has yet to ingest."""
    shard_count = int(store.read_metadata().get(SHARD_COUNT_FIELD, store.settings.shards))
    counters = read_counters(store)
    shard_statuses = task_status.read_shard_statuses(store, shard_count)
    match_status = task_status.read_match_status(store)
    workers = list_live_workers(store)
    event_counts: dict[str, dict[str, int]] = {}
    for label, count in _round_counts(counters["events"]).items():
        event_type, _, outcome = label.partition("/")
        event_counts.setdefault(event_type, {})[outcome] = count
    current_stalls = get_stalls(store)
    activity = match_status.state if workers else "stopped"
    return Status(
        doing="stalled" if current_stalls else activity,
        workers=workers,
        shards=shard_count,
        events=event_counts,
        lag={
            "ingest": input_lag,
            "sketch": sum(shard_status.dirty_count for shard_status in shard_statuses),
            "score": match_status.pending_count + match_status.held_count,
            "publish": store.redis.llen(store.keys.outbox),
        },
        oldest_pending_change_seconds=measure_oldest_change_seconds(store, shard_count),
        latency=_build_histogram(LATENCY_BOUNDS, counters["latency"]),
        matches=dict.fromkeys(("new", "changed", "withdrawn"), 0) | _round_counts(counters["matches"]),
        probabilities=_build_histogram(PROBABILITY_BOUNDS, counters["probability"]),
        precision=match_status.precision,
        accounts=_round_counts(counters["accounts"]),
        duplicate_networks=get_duplicate_networks(store),
        rows={table: store.redis.hlen(store.keys.get_table_key(table)) for table in TABLES},
        state_bytes=sum(shard_status.stored_bytes for shard_status in shard_statuses),
        model=next((info for info in model_registry.list_models(store) if info.live), None),
        cpu=counters["cpu"],
        stalls=current_stalls,
        oversized_records=count_oversized_records(counters),
        rebalances=round(counters["group"].get("rebalances", 0)),
    )


def _round_counts(counts: dict[str, float]) -> dict[str, int]:
    """Return the non-zero `counts` as integers, sorted by label."""
    return {label: round(count) for label, count in sorted(counts.items()) if round(count)}


def _build_histogram(bounds: tuple[float, ...], counter_family: dict[str, float]) -> Histogram:
    cumulative_counts = accumulate(round(counter_family.get(str(bound), 0)) for bound in bounds)
    return Histogram(list(bounds[:-1]), list(cumulative_counts), counter_family.get("sum", 0))
