"""Throughput from full topics to the return of `send --wait`: against other stream processors, and on skewed input."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.accuracy import compute_accuracy
from benchmarks.cluster import BenchmarkCluster, create_cluster, measure_empty_worker_bytes
from benchmarks.commands import run_command, run_link
from benchmarks.datasets import Dataset, get_simulated_dataset
from benchmarks.report import KB, MB, print_heading, print_result
from streamer.runtime.kafka import topics


class Peer(NamedTuple):
    """Another stream processor: its module in benchmarks.peers, and the target for streamer's rate against it."""

    module: str
    description: str
    min_speedup: float | None


PEERS = {
    "faust": Peer("idle_faust", "stock Faust agent that does nothing", min_speedup=4),
    "quix": Peer("quix_counter", "Quix Streams per-key counter", min_speedup=2),
}
PEER_SECONDS = 60
"""Shorter readings vary by a third."""
MAX_WORKER_KB_PER_ACCOUNT = 7
"""The target for accounts with 50 events each."""
MEMORY_BUDGET_BYTES = {"accounts": 6144, "entries": 128, "edges": 32}
"""The target for Redis's memory, for each item of a data set."""

_rate_cache: dict[Dataset, float] = {}


class LoadedCluster(NamedTuple):
    """A cluster whose workers have processed `dataset`."""

    cluster: BenchmarkCluster
    dataset: Dataset


@contextmanager
def measure_backfill(
    dataset: Dataset,
    peers: Sequence[Peer] = (),
    peer_seconds: float = PEER_SECONDS,
    log_directory: Path | None = None,
    worker_count: int = 1,
) -> Iterator[LoadedCluster]:
    """Measure the workers' throughput on `dataset`. Each peer first reads the same topics for up to `peer_seconds`."""
    empty_bytes = measure_empty_worker_bytes(worker_count)
    record_count = dataset.counts["records"]
    account_count = dataset.counts["accounts"]
    print_heading(f"Throughput: {record_count:,} events of {account_count:,} accounts, {worker_count} worker(s)")
    with create_cluster(worker_count, log_directory=log_directory) as cluster:
        print_result("send", record_count / cluster.run_cli("send", *dataset.input_paths).seconds, "events/s")
        peer_rates = {peer: _measure_peer(cluster, peer, record_count, peer_seconds) for peer in peers}
        with cluster.record_phases() as phases:
            seconds = cluster.process_backlog()
        rate = record_count / seconds
        if worker_count == 1:
            _rate_cache.setdefault(dataset, rate)
        print_result("streamer, from starting the worker to send --wait", seconds, "s")
        for phase, phase_seconds in phases:
            print_result(f"  {phase}", phase_seconds, "s")
        print_result("streamer", rate, "events/s")
        for peer, peer_rate in peer_rates.items():
            print_result(f"  against the {peer.description}", rate / peer_rate, "x", minimum=peer.min_speedup)
        _measure_memory(cluster, dataset, empty_bytes)
        print_cpu_shares(cluster.deployment.get_status().cpu)
        yield LoadedCluster(cluster, dataset)


def compare_with_link(loaded: LoadedCluster) -> None:
    cluster, dataset = loaded
    print_heading("The same events through `link`")
    live_f1 = compute_accuracy(dataset, cluster.export_tables())["F1"]
    link_result = run_link(dataset, cluster.directory / "link")
    link_f1 = compute_accuracy(dataset, cluster.directory / "link")["F1"]
    print_result("link", dataset.counts["records"] / link_result.seconds, "events/s")
    print_result("link, peak memory", link_result.peak_bytes / MB, "MB")
    print_result("F1 of link", link_f1)
    print_result("F1 live", live_f1)
    print_result("difference", abs(link_f1 - live_f1), maximum=0.02)


def measure_scaling(account_count: int) -> None:
    """Compare the time per event at `account_count` accounts with that at a tenth as many."""
    small_rate, large_rate = (
        _get_rate(get_simulated_dataset(size, 50 * size)) for size in (account_count // 10, account_count)
    )
    print_heading(f"Scaling from {account_count // 10:,} accounts to {account_count:,}, at 50 events each")
    print_result("time per event grows", small_rate / large_rate, "x", maximum=1.5)


def measure_skew(account_count: int, event_count: int, follower_count: int) -> None:
    dataset = get_simulated_dataset(account_count, event_count)
    baseline_rate = _get_rate(dataset)
    post_hub_rate = _get_rate(get_simulated_dataset(account_count, event_count, hub_posts=0.1))
    with create_cluster() as cluster:
        followers_path = cluster.directory / "followers.jsonl"
        _write_hub_followers(dataset, follower_count, followers_path)
        cluster.run_cli("send", *dataset.input_paths, followers_path)
        follower_hub_rate = (dataset.counts["records"] + follower_count) / cluster.process_backlog()
    print_heading("Skew, against the baseline rate")
    print_result("one account makes a tenth of all posts", post_hub_rate / baseline_rate, "x", minimum=0.5)
    print_result(
        f"one account gains {follower_count:,} followers, all of them new",
        follower_hub_rate / baseline_rate,
        "x",
        minimum=0.5,
    )


def print_cpu_shares(seconds_by_stage: Mapping[str, float]) -> None:
    """Print the shares of the CPU time that the worker itself recorded."""
    total_seconds = sum(seconds_by_stage.values())
    print_result("worker's CPU time", total_seconds, "s")
    for stage, seconds in sorted(seconds_by_stage.items()):
        print_result(f"  {stage}", 100 * seconds / total_seconds, "%")


def _get_rate(dataset: Dataset) -> float:
    """Return the events per second of the first backfill of `dataset`, after running one if necessary."""
    if dataset not in _rate_cache:
        with measure_backfill(dataset):
            pass
    return _rate_cache[dataset]


def _write_hub_followers(dataset: Dataset, follower_count: int, path: Path) -> None:
    """Write follows of the account in the first label by `follower_count` new accounts."""
    hub = json.loads(dataset.labels_path.read_bytes().splitlines()[0])
    follow = {"type": "follow", "network": hub["network"], "time": hub["time"], "target": hub["account"]}
    with path.open("w") as file:
        file.writelines(json.dumps(follow | {"account": f"fan{index}"}) + "\n" for index in range(follower_count))


def _measure_peer(cluster: BenchmarkCluster, peer: Peer, record_count: int, max_seconds: float) -> float:
    """Print and return the peer's records per second."""
    input_topics = ",".join(topics.list_input_topics(cluster.settings))
    command = (sys.executable, "-m", f"benchmarks.peers.{peer.module}", cluster.settings.kafka, input_topics)
    environment = {"TMPDIR": str(cluster.directory), "FAUST_DATADIR": str(cluster.directory / "faust")}
    result = run_command(*command, record_count, max_seconds, environment=environment)
    read_count, seconds = result.output_words[-2:]
    rate = int(read_count) / float(seconds)
    print_result(f"{peer.description}, over {float(seconds):.0f} s", rate, "events/s")
    return rate


def _measure_memory(cluster: BenchmarkCluster, dataset: Dataset, empty_bytes: int) -> None:
    budget_mb = round(sum(size * dataset.counts[item] for item, size in MEMORY_BUDGET_BYTES.items()) / MB)
    worker_bytes = cluster.measure_worker_bytes()
    data_bytes = worker_bytes - empty_bytes
    kb_per_account = len(cluster.workers) * data_bytes / KB / dataset.counts["accounts"]
    print_result("worker's memory", worker_bytes / MB, "MB")
    print_result("  above that of a nearly empty worker", data_bytes / MB, "MB")
    print_result("  that of all workers, per account", kb_per_account, "KB", maximum=MAX_WORKER_KB_PER_ACCOUNT)
    print_result("Redis's memory", cluster.measure_redis_bytes() / MB, "MB", maximum=budget_mb)
