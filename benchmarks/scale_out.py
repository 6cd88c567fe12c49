"""Each worker's share of a backfill. The workers share one machine, so this measures resources and not speed."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from threading import Event
from typing import NamedTuple

from benchmarks.accuracy import compute_accuracy
from benchmarks.cluster import create_cluster, measure_empty_worker_bytes
from benchmarks.datasets import Dataset
from benchmarks.process_usage import UsageMonitor
from benchmarks.report import MB, print_heading, print_note, print_result
from benchmarks.threads import run_in_thread

SAMPLE_INTERVAL_SECONDS = 1
MAX_MEMORY_RATIOS = {4: 0.45}
"""By number of workers, the target for the most loaded one against a lone worker."""
MAX_CPU_RATIOS = {4: 0.40}
MAX_F1_DIFFERENCE = 0.005


class _BackfillResult(NamedTuple):
    """The greatest of the workers' peak memories above an empty worker's, the greatest CPU time, and F1."""

    peak_bytes: int
    cpu_seconds: float
    f1: float


def measure_scale_out(dataset: Dataset, worker_counts: Iterable[int], log_directory: Path | None = None) -> None:
    """Backfill `dataset` once for each of `worker_counts`, and compare the results with that of one worker."""
    results = {}
    for worker_count in sorted(set(worker_counts)):
        run_log_directory = log_directory and log_directory / f"{worker_count}-workers"
        result = _measure_backfill(dataset, worker_count, run_log_directory)
        results[worker_count] = result
        if worker_count == 1 or 1 not in results:
            continue
        memory_ratio = result.peak_bytes / results[1].peak_bytes
        cpu_ratio = result.cpu_seconds / results[1].cpu_seconds
        print_note("the most loaded worker, against a lone one:")
        print_result("  peak memory", memory_ratio, "x", maximum=MAX_MEMORY_RATIOS.get(worker_count))
        print_result("  CPU time", cpu_ratio, "x", maximum=MAX_CPU_RATIOS.get(worker_count))
        print_result("difference in F1 from a lone worker", abs(result.f1 - results[1].f1), maximum=MAX_F1_DIFFERENCE)


def _measure_backfill(dataset: Dataset, worker_count: int, log_directory: Path | None) -> _BackfillResult:
    """Start the workers on topics that hold `dataset`, and print what each used until `send --wait` returned."""
    counts = dataset.counts
    empty_bytes = measure_empty_worker_bytes(worker_count)
    print_heading(
        f"Scale-out: {counts['records']:,} events of {counts['accounts']:,} accounts, {worker_count} worker(s)"
    )
    with create_cluster(worker_count, log_directory=log_directory) as cluster:
        cluster.run_cli("send", *dataset.input_paths)
        start_time = time.monotonic()
        cluster.start_workers()
        monitors = [UsageMonitor(worker.pid) for worker in cluster.workers]

        def sample_workers(should_stop: Event) -> None:
            is_last_sample = False
            while not is_last_sample:
                is_last_sample = should_stop.wait(SAMPLE_INTERVAL_SECONDS)
                for monitor in monitors:
                    monitor.take_sample()

        with run_in_thread(sample_workers):
            cluster.wait_for_workers()
        seconds = time.monotonic() - start_time
        f1 = compute_accuracy(dataset, cluster.export_tables())["F1"]

    print_result("from starting the workers to send --wait", seconds, "s")
    print_result("a nearly empty worker's memory", empty_bytes / MB, "MB")
    peak_sizes = [monitor.peak_bytes.total() - empty_bytes for monitor in monitors]
    cpu_times = [sum(monitor.get_cpu_seconds().values()) for monitor in monitors]
    for index, monitor in enumerate(monitors):
        print_result(f"worker {index}: peak memory above an empty worker's", peak_sizes[index] / MB, "MB")
        _print_process_parts({name: byte_count / MB for name, byte_count in monitor.peak_bytes.items()}, "MB")
        print_result(f"worker {index}: CPU time", cpu_times[index], "s")
        _print_process_parts(monitor.get_cpu_seconds(), "s")
    print_result("F1", f1)
    return _BackfillResult(max(peak_sizes), max(cpu_times), f1)


def _print_process_parts(values_by_name: Mapping[str, float], unit: str) -> None:
    parts = [f"{name} {value:,.0f}" for name, value in values_by_name.items() if round(value)]
    print_note(f"  whole processes, in {unit}: {', '.join(parts)}")
