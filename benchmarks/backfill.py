"""Benchmark of the matches that a subscriber receives during a backfill: wrong ones, and true ones withdrawn."""

import time
import uuid
from collections.abc import Sequence
from contextlib import closing

import click
import msgspec

from benchmarks.cluster import BenchmarkCluster, compile_kernels, create_cluster, start_servers
from benchmarks.datasets import Dataset, read_lines
from benchmarks.report import print_heading, print_result
from streamer.evaluation.ground_truth import AccountRef, read_pairs
from streamer.evaluation.pairs import Pair, create_pair
from streamer.evaluation.publications import PublicationMetrics, PublicationTracker
from streamer.evaluation.replay import split_records
from streamer.events import Label
from streamer.outputs import Match
from streamer.runtime.kafka.bulk_event_producer import BulkEventProducer
from streamer.runtime.kafka.topic_reader import TopicReader

MIN_PRECISION = 0.97
MAX_WITHDRAWN_RATIO = 0.08
MAX_RECALL_LOSS = 0.03
IDLE_SECONDS = 10
"""Longer than the interval between a worker's refit decisions."""
IDLE_TIMEOUT_SECONDS = 600


def measure_backfills(
    datasets: Sequence[Dataset], label_modes: Sequence[bool], batch_count: int, interval_seconds: float
) -> None:
    """Send each data set once for each of `label_modes`, to a new deployment on the same servers."""
    compile_kernels()
    with start_servers() as server_settings:
        for dataset in datasets:
            for has_labels in label_modes:
                labels = "labels first" if has_labels else "no labels"
                print_heading(f"{dataset.directory.name}, {labels}: {batch_count} batches {interval_seconds:g} s apart")
                with create_cluster(server_settings=server_settings, prefix=f"b{uuid.uuid4().hex[:10]}") as cluster:
                    _measure_backfill(cluster, dataset, has_labels, batch_count, interval_seconds)


def _measure_backfill(
    cluster: BenchmarkCluster, dataset: Dataset, has_labels: bool, batch_count: int, interval_seconds: float
) -> None:
    labels, batches = split_records([line for path in dataset.input_paths for line in read_lines(path)], batch_count)
    labelled_pairs = _decode_confirmed_pairs(labels)
    true_pairs = labelled_pairs | {create_pair(*pair) for pair in read_pairs(dataset.truth_path)}
    tracker = PublicationTracker(true_pairs, labelled_pairs if has_labels else set())
    cluster.process_backlog()
    with BulkEventProducer(cluster.settings) as producer, closing(TopicReader(cluster.settings, "matches")) as reader:
        if has_labels:
            producer.send_records(labels)
        for batch in batches:
            next_batch_time = time.monotonic() + interval_seconds
            producer.send_records(batch)
            time.sleep(max(0, next_batch_time - time.monotonic()))
        _wait_until_idle(cluster)
        recall_without_barrier = _read_changes(reader, tracker).final_recall
        cluster.run_cli("send", "--wait")
        metrics = _read_changes(reader, tracker)
    print_result("pairs published", metrics.published)
    print_result("precision at publication", metrics.precision or 0.0, minimum=MIN_PRECISION)
    print_result("true pairs withdrawn", metrics.true_withdrawn)
    print_result("  as a fraction of those published", metrics.withdrawn_ratio or 0.0, maximum=MAX_WITHDRAWN_RATIO)
    print_result("recall once the worker is idle, with no barrier", recall_without_barrier)
    print_result("recall after a barrier", metrics.final_recall)
    print_result("  difference", metrics.final_recall - recall_without_barrier, maximum=MAX_RECALL_LOSS)


def _wait_until_idle(cluster: BenchmarkCluster) -> None:
    """Return once the worker has had no work for IDLE_SECONDS."""
    deadline = time.monotonic() + IDLE_TIMEOUT_SECONDS
    busy_time = time.monotonic()
    while time.monotonic() - busy_time < IDLE_SECONDS:
        status = cluster.deployment.get_status()
        if time.monotonic() > deadline:
            raise click.ClickException(f"the worker is not idle after {IDLE_TIMEOUT_SECONDS} s: it is {status.doing}")
        if status.doing != "running" or any(status.lag.values()):
            busy_time = time.monotonic()
        time.sleep(1)


def _decode_confirmed_pairs(records: list[bytes]) -> set[Pair]:
    labels = [msgspec.json.decode(record, type=Label) for record in records]
    return {
        create_pair(AccountRef(label.network, label.account), AccountRef(label.other_network, label.other_account))
        for label in labels
        if label.same
    }


def _read_changes(reader: TopicReader, tracker: PublicationTracker) -> PublicationMetrics:
    """Apply the unread records of the match topic to `tracker`, and return its metrics."""
    for record in reader.read_backlog():
        match = msgspec.json.decode(record.value, type=Match) if record.value else None
        tracker.apply_change(record.key.decode(), match)
    return tracker.compute_metrics()
