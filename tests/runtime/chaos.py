"""The fault suite: inject faults while events arrive, then check that no event was lost or counted twice.

Matched accounts are erased between the faults and during them, and must not reappear.

The long run:  python -m tests.runtime.chaos --faults 100 --events 1000000
"""

import argparse
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from itertools import batched
from pathlib import Path

import psutil

from streamer.local.backups import restore_backup
from streamer.local.servers import KafkaServer
from streamer.outputs import REQUIRED_TABLES
from streamer.runtime.common import failpoints
from streamer.runtime.common.topic_roles import DEAD_LETTERS_ROLE, ERASURES_ROLE
from streamer.runtime.group.roles import SESSION_TIMEOUT_SECONDS
from streamer.runtime.kafka import offsets, topics
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.tasks.messages import request_barrier
from streamer.settings import Settings
from streamer.simulation import Shape, World
from tests.cluster import ClusterFixture
from tests.kafka_admin import delete_all_records
from tests.kafka_records import fold_by_version
from tests.redis_failover import ProxiedRedisPair
from tests.runtime.erasure_checks import check_accounts_are_erased, find_unpublished_erasures
from tests.runtime.rebalance_faults import REBALANCE_FAULTS, RebalanceFaults
from tests.sample_events import encode_event
from tests.snapshots import take_snapshot
from tests.waiting import wait_until

WORKER_FAULTS = ("kill_worker", "add_worker", "remove_worker", "freeze_worker")
BROKER_FAULTS = ("kill_broker",)
REDIS_FAULTS = ("kill_redis", "exhaust_redis_memory", "roll_back_redis", "fail_over_redis")
TOPIC_FAULTS = ("delete_output_topics", "add_output_partitions")
BACKUP_FAULTS = ("restore_old_backup", "restore_backup_after_retention")
DISK_FAULTS = ("fill_disk",) if hasattr(psutil.Process, "rlimit") else ()
DISK_SKIP_REASON = "the fault fill_disk is skipped: this system cannot set RLIMIT_FSIZE of another process"
ALL_FAULTS = (
    *failpoints.FAILPOINTS,
    *WORKER_FAULTS,
    *REBALANCE_FAULTS,
    *BROKER_FAULTS,
    *REDIS_FAULTS,
    *TOPIC_FAULTS,
    *BACKUP_FAULTS,
    *DISK_FAULTS,
)
LEADER_FAILPOINTS = ("scored", "published", "delivered")
MAX_WORKERS = 3
MAX_DUPLICATES_PER_BATCH = 200
FINAL_BARRIER_TIMEOUT_SECONDS = 1200


class ChaosTest(RebalanceFaults):
    """Sends the records of `world` to `cluster` in small batches while it injects faults.

    A fault is the name of a failpoint or of a method of this class. `broker` is None if Kafka must not be killed.
    """

    def __init__(self, cluster, redis_pair, broker, world, seed):
        self.cluster = cluster
        self.redis_pair = redis_pair
        self.broker = broker
        self.records = world.labels() + world.records()
        self.true_pairs = set(world.pairs())
        self.rng = random.Random(seed)
        self.sent_count = 0
        self.duplicate_count = 0
        self.send_limit = 0  # The number of records that may have been sent by the end of the current fault.
        self.erase_events = {}  # By account name.
        self.expired_erase_count = 0

    @property
    def redis_server(self):
        """The current Redis primary."""
        return self.redis_pair.primary

    @property
    def redis_client(self):
        """The cluster's Redis client, which connects through the proxy."""
        return self.cluster.store.redis

    def inject_faults(self, faults, report_progress=lambda line: None):
        """Inject `faults` in order, spread evenly over the records. Then send the rest, and wait for the outputs."""
        for fault_number, fault in enumerate(faults, 1):
            self.send_limit = max(self.sent_count, len(self.records) * fault_number // len(faults))
            self.send_batch((self.send_limit - self.sent_count) // 2)
            self.erase_matched_account()
            if fault in failpoints.FAILPOINTS:
                self.kill_worker_at_failpoint(fault)
            else:
                getattr(self, fault)()
            report_progress(f"{time.strftime('%X')} {fault_number:4} {fault}")
        self.send_limit = len(self.records)
        self.send_batch(len(self.records))
        self.ensure_workers()
        self.cluster.wait_for_barrier(FINAL_BARRIER_TIMEOUT_SECONDS)

    def check_invariants(self):
        """Assert that the state, the counters and the outputs are exact, and that the erased accounts are absent."""
        cluster = self.cluster
        batches = [list(batch) for batch in batched(self.records, 50_000, strict=False)]
        cluster.check_state([*batches, list(self.erase_events.values())])

        ingested_erase_count = len(self.erase_events) - self.expired_erase_count
        assert cluster.count_ingested_records() == len(self.records) + self.duplicate_count + ingested_erase_count

        cluster.check_outputs()
        for table in REQUIRED_TABLES:
            published_table = fold_by_version(cluster.read_records(table), last_wins=True)
            assert published_table == cluster.read_stored_table(table), table
        check_accounts_are_erased(cluster, self.erase_events)

    # Sending and waiting.

    def send_batch(self, batch_size=0):
        """Send the next records. At `send_limit`, send duplicates instead, which must change no state."""
        batch_size = batch_size or max(20, len(self.records) // 2000)
        new_records = self.records[self.sent_count : min(self.sent_count + batch_size, self.send_limit)]
        duplicates = []
        if not new_records:
            sample_size = min(batch_size, self.sent_count, MAX_DUPLICATES_PER_BATCH)
            duplicates = self.rng.sample(self.records[: self.sent_count], sample_size)
        self.cluster.send_events(new_records + duplicates)
        self.sent_count += len(new_records)
        self.duplicate_count += len(duplicates)

    def send_until(self, condition):
        """Keep sending batches until `condition` is true."""

        def send_and_check():
            self.send_batch()
            if condition():
                return True
            time.sleep(0.2)
            return False

        wait_until(send_and_check)

    def ensure_workers(self):
        """Start a worker if there is none, and wait until all workers have joined the shard group."""
        for worker in self.cluster.workers:
            assert worker.is_running, worker.build_error("exited unexpectedly")
        if not self.cluster.workers:
            self.cluster.start_worker()
        self.send_until(self.cluster.has_stable_group)

    def wait_for_commit(self):
        """Wait until a worker has committed another batch."""
        self.ensure_workers()
        old_offsets = self.cluster.store.read_input_offsets()
        self.send_until(lambda: self.cluster.store.read_input_offsets() != old_offsets)

    def wait_for_matches(self):
        """Wait until there is a matched account to erase."""
        self.wait_for_commit()
        self.send_until(self.get_matched_accounts)

    def request_barrier_if_initialized(self):
        """Request a barrier, unless no worker has initialized the stored state yet."""
        if "format" in self.cluster.store.read_metadata():
            request_barrier(self.cluster.store)

    # Erasure.

    def get_matched_accounts(self):
        """Return the names of the matched accounts for which no erase was sent."""
        keys = self.redis_client.hkeys(self.cluster.store.keys.get_table_key("matches"))
        return sorted({key.decode().rpartition("/")[0] for key in keys} - self.erase_events.keys())

    def erase_matched_account(self):
        """Send an erase of a random matched account, if there is one."""
        if names := self.get_matched_accounts():
            name = self.rng.choice(names)
            self.erase_events[name] = encode_event("erase", name)
            self.cluster.send_events([self.erase_events[name]])

    def erase_and_wait(self):
        """Erase a matched account, and wait until the erasures topic has every erase. Send no other event."""
        wait_until(self.get_matched_accounts)
        self.erase_matched_account()
        wait_until(lambda: not find_unpublished_erasures(self.cluster, self.erase_events))

    # Worker faults.

    def kill_worker_at_failpoint(self, failpoint):
        """Start a worker that gets SIGKILL at `failpoint`, and wait until it has."""
        # Only the leader reaches some failpoints, so for those the new worker must be the only one.
        kept_worker_count = 0 if failpoint in LEADER_FAILPOINTS else 1
        for worker in self.cluster.workers[kept_worker_count:]:
            self.cluster.stop_worker(worker, gracefully=True)
        failing_worker = self.cluster.start_worker(f"{failpoint}:{self.rng.randint(1, 3)}:SIGKILL")

        def has_exited():
            self.request_barrier_if_initialized()  # Only a barrier guarantees a checkpoint.
            return not failing_worker.is_running

        self.send_until(has_exited)
        assert "Traceback" not in failing_worker.log_path.read_text(), failing_worker.build_error("crashed")
        self.cluster.stop_worker(failing_worker)

    def kill_worker(self):
        """Send SIGKILL to a random worker."""
        self.wait_for_commit()
        self.cluster.stop_worker(self.rng.choice(self.cluster.workers))

    def add_worker(self):
        """Start another worker, unless MAX_WORKERS are running."""
        if len(self.cluster.workers) < MAX_WORKERS:
            self.cluster.start_worker()
        self.wait_for_commit()

    def remove_worker(self):
        """Add a worker, and then stop a random one gracefully."""
        self.add_worker()
        self.cluster.stop_worker(self.rng.choice(self.cluster.workers), gracefully=True)

    def freeze_worker(self):
        """Suspend all processes of a random worker until another worker has its partitions and its roles."""
        self.wait_for_commit()
        if len(self.cluster.workers) == 1:
            self.add_worker()
        frozen_worker = self.rng.choice(self.cluster.workers)
        os.killpg(frozen_worker.pid, signal.SIGSTOP)
        resume_time = time.monotonic() + 2 * SESSION_TIMEOUT_SECONDS
        old_offsets = self.cluster.store.read_input_offsets()
        self.send_until(
            lambda: time.monotonic() > resume_time and self.cluster.store.read_input_offsets() != old_offsets
        )
        os.killpg(frozen_worker.pid, signal.SIGCONT)

    # Redis faults.

    def kill_redis(self):
        """Send SIGKILL to Redis, and restart it."""
        self.wait_for_commit()
        self.redis_server.kill()
        self.send_batch()
        self.restart_redis()

    def roll_back_redis(self):
        """Restart Redis without its last writes, as may happen with `appendfsync everysec`."""
        self.wait_for_commit()
        data_directory = self.redis_server.directory
        copy_directory = data_directory.with_name("earlier")
        self.redis_client.config_set("auto-aof-rewrite-percentage", 0)
        wait_until(lambda: not self.redis_client.info("persistence")["aof_rewrite_in_progress"])
        self.redis_server.send_signal(signal.SIGSTOP)
        shutil.copytree(data_directory, copy_directory)
        self.redis_server.send_signal(signal.SIGCONT)

        copy_time = time.monotonic()
        self.request_barrier_if_initialized()
        self.wait_for_commit()
        self.send_until(lambda: time.monotonic() - copy_time > 1.5)

        self.redis_server.kill()
        shutil.rmtree(data_directory)
        copy_directory.rename(data_directory)
        self.restart_redis()

    def exhaust_redis_memory(self):
        """Lower `maxmemory` until Redis has refused a write."""

        def get_oom_statistics():
            return self.redis_client.info("errorstats").get("errorstat_OOM")

        self.wait_for_commit()
        self.redis_client.config_set("maxmemory", 1)
        old_statistics = get_oom_statistics()
        self.send_until(lambda: get_oom_statistics() != old_statistics)
        self.redis_client.config_set("maxmemory", 0)

    def fail_over_redis(self):
        """Promote the replica, which may lack the last writes. The old primary replies READONLY."""
        self.wait_for_commit()
        self.redis_pair.fail_over()
        self.redis_client.connection_pool.disconnect()
        self.wait_for_commit()

    def restart_redis(self):
        """Start the stopped Redis primary, and drop the client's stale connections."""
        self.redis_server.start()
        self.redis_client.connection_pool.disconnect()

    # Kafka faults.

    def kill_broker(self):
        """Send SIGKILL to the Kafka broker, and restart it."""
        self.wait_for_commit()
        self.broker.kill()
        self.broker.start()

    def add_output_partitions(self):
        """Add partitions to each output topic. Most keys move, so an erase must remove rows from the old partition."""
        self.wait_for_matches()
        settings = self.cluster.settings
        names = [topic.name for topic in topics.list_required_topics(settings) if topic.role != "input"]
        with connect_admin_client(settings) as client:
            counts = topics.get_partition_counts(client, names)
            client.create_partitions({name: count + self.rng.randint(1, 2) for name, count in counts.items()})
        self.erase_and_wait()

    def delete_output_topics(self):
        """Delete the erasures topic and three other output topics, and wait until the workers have recreated them."""
        self.wait_for_matches()
        self.erase_and_wait()
        roles = [ERASURES_ROLE, *self.rng.sample([*REQUIRED_TABLES, DEAD_LETTERS_ROLE], 3)]
        names = [topics.get_topic_name(self.cluster.settings, role) for role in roles]
        with connect_admin_client(self.cluster.settings) as client:
            old_ids = get_topic_ids(client, names)
            client.delete_topics(names)
            self.erase_matched_account()
            self.send_until(lambda: len(get_topic_ids(client, names) - old_ids) == len(names))

    # Backup and disk faults.

    def restore_old_backup(self):
        """Restore a backup that is older than an erase and other events, which the input topics still have."""
        self.wait_for_matches()
        backup_path = take_snapshot(self.redis_server.url, self.cluster.directory / "backup")
        self.wait_for_commit()
        self.erase_and_wait()
        self.load_backup(backup_path)

    def restore_backup_after_retention(self):
        """Restore a backup that is older than an erase that only the erasures topic still has.

        No other event is sent after the backup, so the expected state is still that of all events.
        """
        self.wait_for_matches()
        wait_until(lambda: not self.cluster.deployment.get_status().lag["ingest"])
        backup_path = take_snapshot(self.redis_server.url, self.cluster.directory / "backup")
        self.erase_and_wait()
        self.load_backup(backup_path)

        settings = self.cluster.settings
        with connect_admin_client(settings) as client:
            partitions = offsets.list_partitions(client, [topics.get_topics_by_event_type(settings)["erase"]])
        delete_all_records(settings, partitions)
        self.expired_erase_count += 1
        result = self.cluster.run_cli("recover")
        assert result.exit_code == 0, result.output
        assert "retention deleted" in result.output

    def load_backup(self, backup_path):
        """Stop the workers, and restart Redis from the snapshot at `backup_path`."""
        for worker in list(self.cluster.workers):
            self.cluster.stop_worker(worker, gracefully=True)
        self.redis_server.stop()
        backup_path.rename(self.redis_server.directory / "dump.rdb")
        restore_backup(self.redis_server.directory, self.cluster.settings)
        self.restart_redis()

    def fill_disk(self):
        """Make file writes fail as on a full disk: Redis refuses commits, and a dedicated broker exits."""
        command = self.redis_server.command
        self.redis_server.stop()
        # While SIGXFSZ is ignored, a write past the limit returns an error.
        self.redis_server.command = ["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh", *command]
        self.restart_redis()
        self.redis_server.command = command
        self.wait_for_commit()
        with fail_file_writes(self.redis_server):
            self.send_until(lambda: "errorstat_MISCONF" in self.redis_client.info("errorstats"))
            self.erase_matched_account()
            if self.broker:
                with fail_file_writes(self.broker):
                    wait_until(lambda: not self.broker.is_running)
                self.broker.start()
        wait_until(self.redis_server.is_ready)


@contextmanager
def fail_file_writes(server):
    """Set RLIMIT_FSIZE of `server` to 0 for the block."""
    process = psutil.Process(server.pid)
    soft_limit, hard_limit = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, hard_limit))
    try:
        yield
    finally:
        if server.is_running:
            process.rlimit(psutil.RLIMIT_FSIZE, (soft_limit, hard_limit))


def get_topic_ids(client, names):
    """Return the ids of those of the topics `names` that exist."""
    return {topic["topic_id"] for topic in client.describe_topics(names) if topic["partitions"]}


def main():
    """Run the fault suite on temporary servers, with the faults in random order."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not DISK_FAULTS:
        print(DISK_SKIP_REASON)
    world = World(Shape(accounts=max(100, options.events // 50), events=options.events, seed=options.seed))
    faults = [ALL_FAULTS[index % len(ALL_FAULTS)] for index in range(options.faults)]
    random.Random(options.seed).shuffle(faults)
    with (
        tempfile.TemporaryDirectory() as directory,
        KafkaServer(Path(directory, "kafka")) as broker,
        ProxiedRedisPair(Path(directory)) as redis_pair,
        ClusterFixture(Settings(kafka=broker.address, redis=redis_pair.url, shards=4), Path(directory)) as cluster,
    ):
        chaos_test = ChaosTest(cluster, redis_pair, broker, world, options.seed)
        chaos_test.inject_faults(faults, partial(print, flush=True))
        chaos_test.check_invariants()
        pair_count = len(cluster.read_stored_table("matches")) // 2
    print(f"{options.faults} faults {dict(Counter(faults))}")
    print(f"The state of {options.events:,} events is exact, and subscribers have the {pair_count:,} exported matches.")
    print(f"None of the {len(chaos_test.erase_events):,} erased accounts is in Redis or in an output topic.")


if __name__ == "__main__":
    main()
