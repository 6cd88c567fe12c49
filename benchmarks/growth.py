"""Benchmark of whether state stays bounded while the windows advance."""

from itertools import islice

from benchmarks.cluster import compile_kernels, create_cluster
from benchmarks.datasets import get_simulated_dataset
from benchmarks.report import MB, print_heading, print_result

WINDOW_COUNT = 10
WINDOW_DAYS = 10
POSTS_PER_ACCOUNT_AND_WINDOW = 20


def measure_memory_growth(account_count: int) -> None:
    compile_kernels()
    print_heading(f"Memory over {WINDOW_COUNT} windows of steady posts by {account_count:,} accounts with fixed edges")
    posts_per_window = account_count * POSTS_PER_ACCOUNT_AND_WINDOW
    graph_dataset = get_simulated_dataset(account_count, posts_per_window, posts=0, churn=0)
    post_dataset = get_simulated_dataset(
        account_count,
        posts_per_window * WINDOW_COUNT,
        follows=0,
        joins=0,
        profiles=0,
        activity_spread=0.5,
        days=WINDOW_DAYS * WINDOW_COUNT * 1.1,
    )
    worker_mb = []
    redis_mb = []
    with create_cluster(window=f"{WINDOW_DAYS}d") as cluster, post_dataset.events_path.open("rb") as lines:
        cluster.start_workers()
        cluster.run_cli("send", *graph_dataset.input_paths)
        batch_path = cluster.directory / "batch.jsonl"
        for window_number in range(1, WINDOW_COUNT + 1):
            batch_path.write_bytes(b"".join(islice(lines, posts_per_window)))
            cluster.run_cli("send", batch_path, "--wait")
            worker_mb.append(cluster.measure_worker_bytes() / MB)
            redis_mb.append(cluster.measure_redis_bytes() / MB)
            print_result(f"after window {window_number}: worker {worker_mb[-1]:,.0f} MB, Redis", redis_mb[-1], "MB")
    for name, sizes in (("worker", worker_mb), ("Redis", redis_mb)):
        final_growth = 100 * (sizes[-1] / sizes[1] - 1)
        peak_growth = 100 * (max(sizes[1:]) / sizes[1] - 1)
        print_result(f"{name}: growth from the second window to the last", final_growth, "%", maximum=10)
        print_result(f"{name}: growth from the second window to the peak", peak_growth, "%")
