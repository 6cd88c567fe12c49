"""Benchmark of a real data set's accuracy through Kafka, against its accuracy through `link`."""

from benchmarks.accuracy import compute_accuracy
from benchmarks.cluster import create_cluster
from benchmarks.commands import run_link
from benchmarks.datasets import Dataset, read_lines
from benchmarks.report import print_heading, print_result

THRESHOLD = 0.5


def measure_parity(dataset: Dataset, worker_count: int, batch_count: int) -> None:
    """Send `dataset` in `batch_count` batches, each with its share of the events and labels, and wait for each."""
    print_heading(f"{dataset.directory.name} through Kafka: {worker_count} worker(s), {batch_count} batch(es)")
    lines_by_file = [read_lines(path) for path in dataset.input_paths]
    with create_cluster(worker_count, threshold=THRESHOLD) as cluster:
        cluster.start_workers()
        batch_path = cluster.directory / "batch.jsonl"
        total_seconds = 0.0
        for batch_index in range(batch_count):
            batch = []
            for lines in lines_by_file:
                batch += lines[len(lines) * batch_index // batch_count : len(lines) * (batch_index + 1) // batch_count]
            batch_path.write_bytes(b"".join(line + b"\n" for line in batch))
            total_seconds += cluster.run_cli("send", batch_path, "--wait").seconds
        print_result("sending and waiting", total_seconds, "s")
        live_accuracy = compute_accuracy(dataset, cluster.export_tables())
        run_link(dataset, cluster.directory / "link", "--threshold", THRESHOLD)
        link_accuracy = compute_accuracy(dataset, cluster.directory / "link")
    for metric in live_accuracy:
        print_result(f"{metric} live", live_accuracy[metric])
        print_result(f"{metric} of link", link_accuracy[metric])
        print_result("  difference", abs(live_accuracy[metric] - link_accuracy[metric]), maximum=0.02)
