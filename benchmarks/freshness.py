"""Latency from an event to a subscriber, and pending work: under a steady stream, and after a worker is killed."""

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import cycle, islice, pairwise
from statistics import mean, median
from typing import NamedTuple

import psutil

from benchmarks.cluster import BenchmarkCluster
from benchmarks.datasets import Dataset
from benchmarks.load import TICK_SECONDS, LoadGenerator, count_ticks
from benchmarks.probes import HIGH_PRIORITY_KINDS, LOW_PRIORITY_KINDS, LatencyProbe, create_probe, record_arrival_times
from benchmarks.report import compute_99th_percentile, print_heading, print_note, print_result
from benchmarks.throughput import LoadedCluster, print_cpu_shares
from streamer.runtime.admin.status import Histogram, Status
from streamer.runtime.storage import task_status

MAX_PROBES_PER_KIND = 200
MAX_HIGH_PRIORITY_MEDIAN_SECONDS = 0.08
MAX_HIGH_PRIORITY_PERCENTILE_SECONDS = 0.24
MAX_ROWS_PER_RESCORED_ACCOUNT = 1.5
MAX_PENDING_GROWTH_FACTOR = 1.2
"""Pending work is flat if its last third is within this factor of its first, plus the stage's tolerance for noise."""
SLOT_TICKS = 4
"""High-priority probes, low-priority probes and status samples have different tick indices modulo this."""
SAMPLE_INTERVAL_TICKS = 5 * SLOT_TICKS
TOTALS_INTERVAL_TICKS = 30 * SAMPLE_INTERVAL_TICKS


class _Totals(NamedTuple):
    """Cumulative counters at one moment."""

    time: float
    worker_cpu_seconds: Counter[str]
    own_cpu_seconds: float
    idle_cpu_seconds: float
    model_id: str
    candidate_row_count: int
    updated_account_count: int


def measure_steady_stream(loaded: LoadedCluster, load_generator: LoadGenerator, rate: int, seconds: float) -> None:
    """Measure latency and pending work at `rate` events per second, starting with no pending work."""
    cluster, dataset = loaded
    print_heading(f"Freshness: {rate:,} events/s for {seconds:g} s on {dataset.counts['accounts']:,} accounts")
    staleness = cluster.settings.staleness
    probes_by_tick = _schedule_probes(cluster, count_ticks(seconds), _read_posts(dataset))
    probes = list(probes_by_tick.values())
    load_generator.queue_events([event for probe in probes for event in probe.setup_events])
    load_generator.flush_events()
    cluster.run_cli("send", "--wait")
    send_times = {}
    statuses = []
    with record_arrival_times(cluster, probes) as arrival_times:
        totals = [_read_totals(cluster)]
        for tick in load_generator.generate_ticks(rate, seconds):
            if probe := probes_by_tick.get(tick):
                send_times[probe.key] = time.monotonic()
                load_generator.queue_events(probe.trigger_events)
            if tick % SAMPLE_INTERVAL_TICKS == 2:
                statuses.append(cluster.deployment.get_status())
            if tick % TOTALS_INTERVAL_TICKS == TOTALS_INTERVAL_TICKS - 1:
                totals.append(_read_totals(cluster))
        totals.append(_read_totals(cluster))
        _print_totals(totals[0], totals[-1], rate, seconds)
        _print_rescoring(totals)
        _wait_until(lambda: len(arrival_times) == len(probes), 3 * staleness)
    for kind in (*HIGH_PRIORITY_KINDS, *LOW_PRIORITY_KINDS):
        keys = [probe.key for probe in probes if probe.kind == kind]
        _print_latencies(kind, [arrival_times.get(key, math.inf) - send_times[key] for key in keys], staleness)
    _print_worker_latencies(statuses[0].latency, statuses[-1].latency)
    _print_pending_work(statuses, rate, staleness)
    _print_refits(statuses)


def measure_restart(loaded: LoadedCluster, load_generator: LoadGenerator) -> None:
    cluster, dataset = loaded
    print_heading(f"Restart after kill -9, holding {dataset.counts['accounts']:,} accounts")
    probe = create_probe(cluster, "label", [])
    with record_arrival_times(cluster, [probe]) as arrival_times:
        for worker in cluster.workers:
            worker.kill()
        load_generator.queue_events(probe.setup_events + probe.trigger_events)
        load_generator.flush_events()
        start_time = time.monotonic()
        cluster.start_workers()
        _wait_until(lambda: arrival_times, 600)
    latency = arrival_times.get(probe.key, math.inf) - start_time
    print_result("from starting the worker to a new label's match", latency, "s", maximum=15)


def _read_posts(dataset: Dataset) -> list[dict]:
    with dataset.stream_path.open("rb") as records:
        return [event for event in map(json.loads, islice(records, 20_000)) if event["type"] == "post"]


def _schedule_probes(cluster: BenchmarkCluster, tick_count: int, posts: list[dict]) -> dict[int, LatencyProbe]:
    """Return probes by tick. Low-priority ones end early, so that their whole latency is measured under load."""
    low_priority_end = max(tick_count // 3, tick_count - count_ticks(cluster.settings.staleness))
    probes_by_tick = {}
    for kinds, first_tick, end_tick, min_slot_count in (
        (HIGH_PRIORITY_KINDS, 0, tick_count, 1),
        (LOW_PRIORITY_KINDS, 1, low_priority_end, 3),
    ):
        slot_count = max(min_slot_count, math.ceil(end_tick / (SLOT_TICKS * MAX_PROBES_PER_KIND * len(kinds))))
        for tick, kind in zip(range(first_tick, end_tick, slot_count * SLOT_TICKS), cycle(kinds)):
            probes_by_tick[tick] = create_probe(cluster, kind, posts)
    return probes_by_tick


def _read_totals(cluster: BenchmarkCluster) -> _Totals:
    status = cluster.deployment.get_status()
    return _Totals(
        time=time.monotonic(),
        worker_cpu_seconds=Counter(status.cpu),
        own_cpu_seconds=time.process_time(),
        idle_cpu_seconds=psutil.cpu_times().idle,
        model_id=status.model.id if status.model else "",
        candidate_row_count=cluster.count_output_records("candidates"),
        updated_account_count=task_status.read_match_status(cluster.deployment.store).updated_account_count,
    )


def _print_totals(initial: _Totals, final: _Totals, rate: int, seconds: float) -> None:
    elapsed_seconds = final.time - initial.time
    print_result("rate achieved", rate * seconds / elapsed_seconds, "events/s", minimum=0.99 * rate)
    print_cpu_shares(final.worker_cpu_seconds - initial.worker_cpu_seconds)
    print_result(
        "CPU time of the load, the probes and the sampling", final.own_cpu_seconds - initial.own_cpu_seconds, "s"
    )
    print_result("idle CPU time of the machine", final.idle_cpu_seconds - initial.idle_cpu_seconds, "s")


def _print_rescoring(totals: list[_Totals]) -> None:
    """Print the rates over the intervals with one model, because a new model restarts the count of accounts."""
    intervals = [(start, end) for start, end in pairwise(totals) if start.model_id == end.model_id]
    elapsed_seconds = sum(end.time - start.time for start, end in intervals) or math.nan
    account_count = sum(end.updated_account_count - start.updated_account_count for start, end in intervals)
    row_count = sum(end.candidate_row_count - start.candidate_row_count for start, end in intervals)
    rows_per_account = row_count / account_count if account_count > 0 else math.nan
    print_result("accounts rescored", account_count / elapsed_seconds, "a second")
    print_result("`candidates` rows", row_count / elapsed_seconds, "a second")
    print_result("  per rescored account", rows_per_account, maximum=MAX_ROWS_PER_RESCORED_ACCOUNT)


def _print_latencies(kind: str, latencies: list[float], staleness: float) -> None:
    # A chance similarity can name the partner before the probe is sent.
    latencies = [latency for latency in latencies if latency > 0]
    is_high_priority = kind in HIGH_PRIORITY_KINDS
    max_median = MAX_HIGH_PRIORITY_MEDIAN_SECONDS if is_high_priority else None
    max_percentile = MAX_HIGH_PRIORITY_PERCENTILE_SECONDS if is_high_priority else None
    print_result(f"{kind}: median of {len(latencies)} probes", median(latencies), "s", maximum=max_median)
    print_result("  99th percentile", compute_99th_percentile(latencies), "s", maximum=max_percentile)
    print_result("  maximum", max(latencies), "s", maximum=staleness)
    print_result("  never seen", latencies.count(math.inf), maximum=0)


def _print_worker_latencies(initial: Histogram, final: Histogram) -> None:
    """Print the workers' own histogram. It ends at Kafka's acknowledgement, so it excludes the probes' consumer."""
    counts = [end - start for start, end in zip(initial.counts, final.counts, strict=True)]
    parts = [f"{bound:g} s: {count}" for bound, count in zip(final.bounds, counts, strict=False) if count < counts[-1]]
    print_note(f"of {counts[-1]} high-priority batches, the workers published within {', '.join(parts)}")


def _print_pending_work(statuses: list[Status], rate: int, staleness: float) -> None:
    """Print the maximum and the trend of each kind of pending work."""
    # Pending work takes up to `staleness` to rise from zero to its steady level.
    warm_up_count = min(len(statuses) // 2, count_ticks(staleness) // SAMPLE_INTERVAL_TICKS)
    ages = [status.oldest_pending_change_seconds for status in statuses]
    print_result("oldest pending change: maximum", max(ages), "s", maximum=staleness)
    _print_trend(ages[warm_up_count:], "s", tolerance=1)
    for stage in statuses[0].lag:
        lags = [status.lag[stage] for status in statuses]
        print_result(f"lag of {stage}: maximum", max(lags))
        _print_trend(lags[warm_up_count:], "", tolerance=1 if stage == "publish" else rate / 10)


def _print_trend(samples: Sequence[float], unit: str, tolerance: float) -> None:
    sample_count = max(1, len(samples) // 3)
    first_mean = mean(samples[:sample_count])
    max_last_mean = round(MAX_PENDING_GROWTH_FACTOR * first_mean + tolerance, 1)
    print_result("  mean of the first third", first_mean, unit)
    print_result("  mean of the last third", mean(samples[-sample_count:]), unit, maximum=max_last_mean)


def _print_refits(statuses: list[Status]) -> None:
    """Print the new models and the phases of the run. A refit competes with the load for the cores."""
    model_ids = {status.model.id for status in statuses if status.model}
    has_trained = len(model_ids) > 1 or any(status.doing == "training" for status in statuses)
    print_note("a refit ran during this stream" if has_trained else "no refit ran during this stream")
    sample_seconds = SAMPLE_INTERVAL_TICKS * TICK_SECONDS
    for phase, sample_count in Counter(status.doing for status in statuses).items():
        print_result(f"  {phase}", round(sample_count * sample_seconds), "s")


def _wait_until(condition: Callable[[], object], timeout_seconds: float) -> None:
    """Return when `condition` holds or the timeout ends. A timeout is a result here, not an error."""
    deadline = time.monotonic() + timeout_seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
