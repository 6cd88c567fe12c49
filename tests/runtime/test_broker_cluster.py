"""A deployment on three brokers with three replicas of every partition."""

import subprocess
import uuid
from contextlib import ExitStack
from itertools import batched

import pytest

from streamer.local import installer
from streamer.local.ports import LOOPBACK, find_free_port
from streamer.local.servers import KafkaServer
from streamer.runtime.kafka import topics
from streamer.runtime.kafka.bulk_event_producer import BulkEventProducer
from streamer.runtime.kafka.clients import connect_admin_client
from tests.cluster import ClusterFixture
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.live

NODE_IDS = (1, 2, 3)


def format_storage(broker, properties, cluster_id):
    """Format the broker's log directory with `cluster_id`. Otherwise each KafkaServer generates its own id."""
    broker.directory.mkdir(parents=True)
    lines = [f"{name}={value}\n" for name, value in properties.items()]
    (broker.directory / "format.properties").write_text("".join(lines))
    command = [
        installer.find_java(),
        "-XX:TieredStopAtLevel=1",
        "-cp",
        installer.find_kafka_classpath(),
        "kafka.tools.StorageTool",
    ]
    arguments = ["format", "-t", cluster_id, "-c", "format.properties"]
    subprocess.run([*command, *arguments], cwd=broker.directory, check=True, capture_output=True)


@pytest.fixture
def brokers(tmp_path):
    """The running brokers by node id. Each is a controller too."""
    cluster_id = uuid.uuid4().hex[:22]
    controller_addresses = {node_id: f"{LOOPBACK}:{find_free_port()}" for node_id in NODE_IDS}
    quorum_voters = ",".join(f"{node_id}@{address}" for node_id, address in controller_addresses.items())
    servers = {}
    with ExitStack() as stack:
        for node_id in NODE_IDS:
            port = find_free_port()
            properties = {
                "node.id": node_id,
                "process.roles": "broker,controller",
                "log.dirs": "data",
                "controller.listener.names": "CONTROLLER",
                "listeners": f"PLAINTEXT://{LOOPBACK}:{port},CONTROLLER://{controller_addresses[node_id]}",
                "controller.quorum.voters": quorum_voters,
                "default.replication.factor": 3,
                "offsets.topic.replication.factor": 3,
                "min.insync.replicas": 2,
            }
            servers[node_id] = KafkaServer(tmp_path / f"broker-{node_id}", port, properties)
            format_storage(servers[node_id], properties, cluster_id)
        for server in servers.values():
            stack.callback(server.kill)
            server.launch_program()
        for server in servers.values():
            server.wait_until_ready()
        yield servers


def describe_matches_partition(settings):
    with connect_admin_client(settings) as client:
        [description] = client.describe_topics([topics.get_topic_name(settings, "matches")])
    return description["partitions"][0]


def test_state_and_topics_are_exact_after_a_partition_leader_is_killed(
    brokers, create_settings, pretrained_model_path, world, tmp_path
):
    addresses = ",".join(broker.address for broker in brokers.values())
    settings = create_settings(kafka=addresses, model=pretrained_model_path, staleness=1, shards=3)
    batches = [list(batch) for batch in batched(world.labels() + world.records(), 1000, strict=False)]
    with ClusterFixture(settings, tmp_path) as cluster:
        cluster.start_worker()
        cluster.send_events(batches[0], wait=True)
        partition = describe_matches_partition(settings)
        assert len(partition["isr_nodes"]) == 3
        version = cluster.store.read_metadata()["version"]
        with BulkEventProducer(settings) as producer:
            for batch in batches[1:4]:
                assert not producer.send_records(batch)
            wait_until(lambda: cluster.store.read_metadata()["version"] != version, SHORT_TIMEOUT_SECONDS)
            brokers[partition["leader_id"]].kill()
            matches_before = cluster.read_stored_table("matches")
            for batch in batches[4:]:
                assert not producer.send_records(batch)
        cluster.wait_for_barrier()

        assert describe_matches_partition(settings)["leader_id"] != partition["leader_id"]
        assert cluster.read_stored_table("matches") != matches_before
        assert cluster.count_ingested_records() == sum(map(len, batches))
        cluster.check_state(batches)
        cluster.check_outputs()
