"""A temporary deployment for benchmarks."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

import click
from msgspec.structs import replace

from benchmarks.commands import STREAMER_COMMAND, CommandResult, run_command
from benchmarks.datasets import get_simulated_dataset
from benchmarks.process_usage import measure_permanent_bytes
from benchmarks.threads import run_in_thread
from streamer.local.process import ChildProcess
from streamer.local.servers import KafkaServer, RedisServer
from streamer.runtime.admin.deployment import Deployment
from streamer.runtime.common.garbage_collection import COLLECTION_INTERVAL_SECONDS
from streamer.runtime.kafka import offsets, topics
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.kafka.group_description import describe_shard_group
from streamer.runtime.storage import task_status
from streamer.settings import Settings, build_environment

PHASE_SAMPLE_INTERVAL_SECONDS = 0.25
JOIN_TIMEOUT_SECONDS = 300


class BenchmarkCluster:
    """A deployment on a Kafka and a Redis, with workers that have not been started."""

    def __init__(self, directory: Path, settings: Settings, worker_count: int, log_directory: Path) -> None:
        self.directory = directory
        self.settings = settings
        self.environment = build_environment(settings)
        self.deployment = Deployment(settings)
        self.workers = [
            ChildProcess(
                "The worker", [*STREAMER_COMMAND, "worker"], log_directory / f"worker-{index}.log", self.environment
            )
            for index in range(worker_count)
        ]

    def run_cli(self, *arguments: Any) -> CommandResult:
        """Run `streamer` with `arguments`. An error includes the end of the first worker's log."""
        try:
            return run_command(*STREAMER_COMMAND, *arguments, environment=self.environment)
        except click.ClickException as error:
            raise click.ClickException(f"{error.message}\n{self.workers[0].build_error('was running')}") from None

    def start_workers(self) -> None:
        for worker in self.workers:
            worker.start()

    def wait_for_workers(self) -> None:
        """Return once every worker has joined the shard group, and a barrier has passed through all of them."""
        deadline = time.monotonic() + JOIN_TIMEOUT_SECONDS
        with connect_admin_client(self.settings) as client:
            while len(describe_shard_group(client, self.settings).partitions_by_worker) < len(self.workers):
                if time.monotonic() > deadline:
                    raise click.ClickException(f"not all workers joined in {JOIN_TIMEOUT_SECONDS} s")
                time.sleep(PHASE_SAMPLE_INTERVAL_SECONDS)
        self.run_cli("send", "--wait")

    def process_backlog(self) -> float:
        """Start the workers, and return the seconds until `send --wait` returns."""
        self.start_workers()
        return self.run_cli("send", "--wait").seconds

    def export_tables(self) -> Path:
        """Export the output tables, and return their directory."""
        output_directory = self.directory / "export"
        self.run_cli("export", "--out", output_directory)
        return output_directory

    def count_output_records(self, table: str) -> int:
        """Return the number of records that were ever written to the topic of `table`."""
        with connect_admin_client(self.settings) as admin_client:
            partitions = offsets.list_partitions(admin_client, [topics.get_topic_name(self.settings, table)])
            return sum(offsets.get_end_offsets(admin_client, partitions).values())

    @contextmanager
    def record_phases(self) -> Iterator[list[tuple[str, float]]]:
        """Yield a list that receives each successive value of the status field `doing`, and its seconds."""
        phases: list[tuple[str, float]] = []

        def sample_phases(should_stop: Event) -> None:
            previous_time = time.monotonic()
            while not should_stop.wait(PHASE_SAMPLE_INTERVAL_SECONDS):
                phase = task_status.read_match_status(self.deployment.store).state
                sample_time = time.monotonic()
                seconds = sample_time - previous_time
                if phases and phases[-1][0] == phase:
                    seconds += phases.pop()[1]
                phases.append((phase, seconds))
                previous_time = sample_time

        with run_in_thread(sample_phases):
            yield phases

    def measure_worker_bytes(self) -> int:
        """Return the memory of a worker's permanent processes, as a mean over the workers."""
        time.sleep(COLLECTION_INTERVAL_SECONDS + 1)  # Freed memory returns to the system at this interval.
        return sum(measure_permanent_bytes(worker.pid) for worker in self.workers) // len(self.workers)

    def measure_redis_bytes(self) -> int:
        return self.deployment.store.redis.info("memory")["used_memory"]


@contextmanager
def start_servers() -> Iterator[Settings]:
    """Start a new Kafka and Redis, and yield the settings that name them."""
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(TemporaryDirectory(prefix="streamer-benchmark-")))
        kafka = KafkaServer(directory / "kafka")
        redis = RedisServer(directory / "redis")
        for server in (kafka, redis):
            cleanup.callback(server.start().kill)
        yield Settings(kafka=kafka.address, redis=redis.url)


@contextmanager
def create_cluster(
    worker_count: int = 1,
    server_settings: Settings | None = None,
    log_directory: Path | None = None,
    **setting_overrides: Any,
) -> Iterator[BenchmarkCluster]:
    """Yield a deployment on the servers of `server_settings`, or on new ones if that is None.

    The workers' logs are deleted with the deployment, unless they are in a `log_directory`.
    """
    if log_directory:
        log_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(TemporaryDirectory(prefix="streamer-benchmark-")))
        settings = replace(server_settings or cleanup.enter_context(start_servers()), **setting_overrides)
        topics.ensure_topics(settings)
        cluster = BenchmarkCluster(directory, settings, worker_count, log_directory or directory)
        cleanup.callback(cluster.deployment.close)
        for worker in cluster.workers:
            cleanup.callback(worker.kill)
        yield cluster


@cache
def compile_kernels() -> None:
    """Compile every kernel, so that no measurement includes that."""
    run_command(*STREAMER_COMMAND, "compile")


@cache
def measure_empty_worker_bytes(worker_count: int) -> int:
    """Return the memory of one of `worker_count` nearly empty workers. More workers share more library pages."""
    compile_kernels()
    with create_cluster(worker_count) as cluster:
        cluster.start_workers()
        cluster.wait_for_workers()
        cluster.run_cli("send", *get_simulated_dataset(600, 20_000).input_paths, "--wait")
        return cluster.measure_worker_bytes()
