"""The test cluster: real worker and web server processes, with methods to drive them and to inspect their state."""

import json
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from collections import defaultdict
from contextlib import contextmanager
from email.message import Message
from itertools import pairwise
from typing import NamedTuple

from click.testing import CliRunner

from streamer.cli import main
from streamer.client import Client
from streamer.local.ports import LOOPBACK, find_free_port
from streamer.local.process import ChildProcess
from streamer.outputs import REQUIRED_TABLES, TABLES
from streamer.runtime.admin import barrier
from streamer.runtime.admin.deployment import Deployment
from streamer.runtime.common import failpoints
from streamer.runtime.common.topic_roles import SHARD_TASKS_ROLE
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.bulk_event_producer import BulkEventProducer
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.kafka.group_description import describe_shard_group
from streamer.runtime.recovery import bootstrap
from streamer.runtime.storage.checkpoint import create_empty_shard, load_shard_snapshot
from streamer.settings import build_environment
from streamer.simulation import Shape, World
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import SEGMENT_COUNT
from tests.kafka_records import compact_records, fold_by_version, get_version, read_topic_records
from tests.sample_events import SAMPLE_EVENTS
from tests.waiting import DEFAULT_TIMEOUT_SECONDS, SHORT_TIMEOUT_SECONDS, wait_until

STREAMER_COMMAND = [sys.executable, "-m", "streamer"]


def get_worker_pid(worker_name):
    """Return the id of the main process of the worker `worker_name`."""
    return int(worker_name.split("-")[-2])


class HttpResponse(NamedTuple):
    """A response of the web server."""

    status: int
    headers: Message
    text: str


class ClusterFixture:
    """The processes of one deployment, on the servers that `settings` names. Their logs go to `directory`.

    No process runs at first: call `start_worker`, and enter `web_server` as a context manager.
    """

    def __init__(self, settings, directory):
        self.settings = settings
        self.directory = directory
        self.deployment = Deployment(settings)
        self.store = self.deployment.store
        self.client = Client(settings)
        self.workers = []
        self.web_server = ChildProcess(
            "the web server", [*STREAMER_COMMAND, "serve"], directory / "web.log", build_environment(settings)
        )
        self.http_address = f"{LOOPBACK}:{settings.http_port}"
        self.http_url = f"http://{self.http_address}"
        self._started_worker_count = 0

    def __enter__(self):
        return self

    def __exit__(self, exception_type, exception, traceback):
        for worker in self.workers:
            worker.kill()
        if exception_type:
            print(self.read_worker_logs())
        self.client.close()
        self.deployment.close()

    # Workers and commands.

    def start_worker(self, failpoint="", **setting_overrides):
        """Start a worker and return its process, without waiting for it to join the deployment."""
        environment = build_environment(self.settings)
        environment |= {f"STREAMER_{name.upper()}": str(value) for name, value in setting_overrides.items()}
        environment |= {failpoints.FAILPOINT_VARIABLE: failpoint, "OMP_NUM_THREADS": "1"}
        self._started_worker_count += 1
        log_path = self.directory / f"worker-{self._started_worker_count}.log"
        worker = ChildProcess("a worker", [*STREAMER_COMMAND, "worker"], log_path, environment).start()
        self.workers.append(worker)
        return worker

    def stop_worker(self, worker, gracefully=False):
        """Stop `worker` with SIGKILL, or with SIGTERM if `gracefully`."""
        if gracefully:
            worker.stop()
        else:
            worker.kill()
        self.workers.remove(worker)

    def has_stable_group(self):
        """Whether the shard group consists of exactly the running workers, and each reports its assigned roles."""
        with connect_admin_client(self.settings) as client:
            description = describe_shard_group(client, self.settings)
        shard_topic = topics.get_internal_topic_name(self.settings, SHARD_TASKS_ROLE)
        assigned_shards = {
            name: [index for topic, index in partitions if topic == shard_topic]
            for name, partitions in description.partitions_by_worker.items()
        }
        workers = self.deployment.list_workers()
        return (
            description.is_stable
            and assigned_shards == {worker.name: worker.shards for worker in workers}
            and set(map(get_worker_pid, assigned_shards)) == {worker.pid for worker in self.workers}
            and sum(worker.leads for worker in workers) == 1
        )

    def get_leader(self):
        """Return the process of the worker that reports itself as the leader, or None."""
        leader_pids = [get_worker_pid(worker.name) for worker in self.deployment.list_workers() if worker.leads]
        return next((worker for worker in self.workers if worker.pid in leader_pids), None)

    def read_worker_logs(self):
        """Return the logs of all workers, including the stopped ones."""
        return "".join(path.read_text() for path in sorted(self.directory.glob("worker-*.log")))

    def run_cli(self, *arguments):
        """Run a command in this process, and return click's Result."""
        return CliRunner().invoke(main, [*map(str, arguments)], env=build_environment(self.settings))

    # Input.

    def send_events(self, records, wait=False):
        """Send JSON records as `streamer send` does. With `wait`, return once the outputs reflect them."""
        with BulkEventProducer(self.settings) as producer:
            rejections = producer.send_records(records)
        assert not rejections
        if wait:
            self.wait_for_barrier()

    def publish_events(self, events, wait=False):
        """Publish events through the Python client. With `wait`, return once the outputs reflect them."""
        self.client.publish(events)
        if wait:
            barrier.wait_for_outputs(self.settings)

    def wait_for_barrier(self, timeout_seconds=DEFAULT_TIMEOUT_SECONDS):
        """Wait until the outputs reflect all input so far. Fail if a worker exits or the timeout expires."""
        deadline = time.monotonic() + timeout_seconds

        def check_workers(step, completed_count, total_count):
            for worker in self.workers:
                if not worker.is_running or time.monotonic() > deadline:
                    raise AssertionError(worker.build_error(f"did not complete the step {step!r}"))

        barrier.wait_for_outputs(self.settings, check_workers)

    # HTTP.

    def send_request(self, path, body=None, headers=None, method=None, **query):
        """Send a request to the web server. A `body` that is not bytes is encoded as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        url = f"{self.http_url}{path}?{urllib.parse.urlencode(query)}"
        all_headers = {"Content-Type": "application/json"} | (headers or {})
        request = urllib.request.Request(url, body, all_headers, method=method)
        try:
            response = urllib.request.urlopen(request, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return HttpResponse(response.status, response.headers, response.read().decode())

    def call_api(self, endpoint, body=None, **query):
        """Call /api/`endpoint`, which must succeed, and return the decoded response."""
        response = self.send_request(f"/api/{endpoint}", body, **query)
        assert response.status < 300, response.text
        return json.loads(response.text)

    def is_web_server_ready(self):
        """Whether the readiness probe succeeds. Fail if the web server has exited."""
        assert self.web_server.is_running, self.web_server.build_error("exited")
        try:
            return self.send_request("/readyz").status == 200
        except OSError:
            return False

    # Output topics.

    def read_records(self, role):
        """Return all retained records of the topic that has `role`, such as "matches"."""
        return read_topic_records(self.settings, topics.get_topic_name(self.settings, role))

    def read_compacted_records(self, table):
        """Return the records of `table` that compaction keeps."""
        return compact_records(self.read_records(table))

    def read_published_table(self, table):
        """Return `table` as a new subscriber has it after compaction."""
        return fold_by_version(self.read_compacted_records(table), last_wins=True)

    def find_version_regressions(self, table):
        """Return the keys with a record whose version is no higher than the previous one in its partition."""
        versions_by_partition_and_key = defaultdict(list)
        for record in self.read_records(table):
            if "moved" in dict(record.headers):  # It clears the key's former partition, and repeats a version.
                continue
            version = get_version(record)
            assert not record.value or json.loads(record.value)["version"] == version
            versions_by_partition_and_key[record.partition, record.key].append(version)
        return [
            key
            for (_, key), versions in versions_by_partition_and_key.items()
            if any(earlier >= later for earlier, later in pairwise(versions))
        ]

    # Redis.

    def read_stored_table(self, table):
        """Return `table` as it is stored in Redis."""
        rows = self.store.redis.hgetall(self.store.keys.get_table_key(table))
        return {key.decode(): json.loads(value) for key, value in rows.items()}

    def count_ingested_records(self):
        """Return the number of input records that were accepted, rejected or ignored."""
        counts_by_event_type = self.deployment.get_status().events
        return sum(sum(counts.values()) for counts in counts_by_event_type.values())

    def dump_redis(self):
        """Return the Redis type and the content of each of the deployment's keys, by key without the prefix."""
        redis = self.store.redis
        prefix = self.store.keys.prefix
        readers_by_type = {
            b"string": redis.get,
            b"hash": redis.hgetall,
            b"list": lambda key: redis.lrange(key, 0, -1),
            b"set": redis.smembers,
            b"zset": lambda key: redis.zrange(key, 0, -1),
            b"stream": redis.xrange,
            b"none": lambda key: None,
        }
        dump = {}
        for key in redis.scan_iter(f"{prefix}*", count=10_000):
            key_type = redis.type(key)
            dump[key.decode().removeprefix(prefix)] = (key_type, readers_by_type[key_type](key))
        return dict(sorted(dump.items()))

    def dump_redis_as_text(self):
        """Return all of the deployment's Redis keys and values as one searchable string."""
        return repr(self.dump_redis())

    # Invariants.

    def check_outputs(self):
        """Assert that subscribers have the stored tables, and that the matches are one-to-one and equal the export."""
        for table in TABLES if self.settings.duplicates else REQUIRED_TABLES:
            assert self.read_published_table(table) == self.read_stored_table(table), table

        matches = self.read_published_table("matches")
        for match in matches.values():
            reverse_match = matches[f"{match['other_network']}/{match['other_account']}/{match['network']}"]
            assert reverse_match["other_account"] == match["account"]

        export_directory = self.directory / "export"
        assert self.run_cli("export", "--out", export_directory).exit_code == 0
        exported_lines = (export_directory / "matches.jsonl").read_text().splitlines()
        assert len(exported_lines) * 2 == len(matches)
        for match in map(json.loads, exported_lines):
            assert matches[f"{match['network']}/{match['account']}/{match['other_network']}"] == match

    def check_state(self, record_batches):
        """Assert that the accounts in Redis equal, byte for byte, those of a fault-free pass over `record_batches`."""
        encoder = EventEncoder(bootstrap.get_hash_secret(self.store))
        expected_shards = [create_empty_shard(self.settings) for _ in range(self.settings.shards)]
        for records in record_batches:
            updates = encoder.encode_records(records)[0]
            for shard_index, shard_updates in updates.split_by_shard(self.settings.shards).items():
                expected_shards[shard_index].apply_updates(shard_updates)

        for shard_index, expected_shard in enumerate(expected_shards):
            stored_shard = load_shard_snapshot(self.store, shard_index)
            for segment_index in range(1, SEGMENT_COUNT):
                stored_bytes = stored_shard.build_segment(segment_index).encode()
                expected_bytes = expected_shard.build_segment(segment_index).encode()
                assert stored_bytes == expected_bytes, f"shard {shard_index}, segment {segment_index}"


@contextmanager
def start_cluster(create_settings, directory, **setting_overrides):
    """Yield a cluster with one worker, a ready web server and no events."""
    settings = create_settings(http_port=find_free_port(), **setting_overrides)
    with ClusterFixture(settings, directory) as cluster:
        cluster.start_worker()
        with cluster.web_server:
            wait_until(cluster.is_web_server_ready, SHORT_TIMEOUT_SECONDS)
            yield cluster


def populate_cluster(cluster):
    """Publish a simulated population and SAMPLE_EVENTS, wait for their outputs, and return `cluster`."""
    world = World(Shape(accounts=300, events=9000, seed=1))
    cluster.publish_events([*world.records(), *world.labels(), *SAMPLE_EVENTS], wait=True)
    return cluster
