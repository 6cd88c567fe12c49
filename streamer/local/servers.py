"""Single-node Kafka and Redis servers on loopback, which keep their data in a directory."""

import subprocess
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from streamer.errors import StreamerError
from streamer.local import installer
from streamer.local.ports import ANY_PORT, LOOPBACK, find_free_port, is_listening
from streamer.local.process import ChildProcess
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.storage.client import connect_redis
from streamer.settings import Settings

# The C1 compiler and the serial garbage collector leave the cores to the workers, and halve the start-up time.
_JVM_OPTIONS = [
    "-Xmx1G",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-Dlog4j2.level=WARN",
    "-Djava.awt.headless=true",
]
_PROPERTIES_FILE = "server.properties"
_BROKER_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "log.dirs": "data",  # Relative, as Kafka reads this file as Latin-1 and splits the value at commas.
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
    "log.cleaner.dedupe.buffer.size": 32 << 20,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
}
SAVED_SUFFIX = ".saved"
"""Ends the name of a snapshot that Redis writes itself, which distinguishes it from a backup to restore."""
MARKER_FILE = "restore-enabled"
"""In a directory without this file, Redis ran with its default `dbfilename`, and may have written a `*.rdb` file."""
_REDIS_OPTIONS = {
    "bind": LOOPBACK,
    "appendonly": "yes",
    "appendfsync": "everysec",  # Writes that are lost in a power failure are replayed from Kafka.
    "maxmemory-policy": "noeviction",
    "rdbcompression": "no",  # The state is mostly hashes, which do not compress.
    "save": "",
    "dbfilename": f"dump.rdb{SAVED_SUFFIX}",
}


class KafkaServer(ChildProcess):
    """Apache Kafka in KRaft mode.

    `properties` override the broker's configuration, and `listeners` are additional ports, by security protocol.
    """

    directory: Path

    def __init__(
        self,
        directory: Path,
        port: int = ANY_PORT,
        properties: Mapping[str, object] | None = None,
        listeners: Mapping[str, int] | None = None,
    ) -> None:
        self.directory = directory.absolute()
        self.port = find_free_port(port)
        self.address = f"{LOOPBACK}:{self.port}"
        self._java_command = [str(installer.find_java()), *_JVM_OPTIONS, "-cp", installer.find_kafka_classpath()]
        ports = {"PLAINTEXT": self.port, "CONTROLLER": find_free_port(), **(listeners or {})}
        self._properties = _BROKER_PROPERTIES | {
            "listeners": ",".join(f"{name}://{LOOPBACK}:{listener_port}" for name, listener_port in ports.items()),
            "listener.security.protocol.map": ",".join(
                f"{name}:{name.replace('CONTROLLER', 'PLAINTEXT')}" for name in ports
            ),
            "controller.quorum.voters": f"1@{LOOPBACK}:{ports['CONTROLLER']}",
            **(properties or {}),
        }
        super().__init__("Kafka", [*self._java_command, "kafka.Kafka", _PROPERTIES_FILE], self.directory / "kafka.log")

    def launch_program(self) -> None:
        """Write the configuration, format the storage if it is new, and launch the broker."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        properties_text = "".join(f"{name}={value}\n" for name, value in self._properties.items())
        (self.directory / _PROPERTIES_FILE).write_text(properties_text)
        if not (self.directory / "data" / "meta.properties").exists():
            self._format_storage()
        super().launch_program()

    def is_ready(self) -> bool:
        """Return whether an admin client can connect."""
        if not is_listening(self.port):
            return False
        try:
            connect_admin_client(Settings(kafka=self.address)).close()
        except StreamerError:
            return False
        return True

    def _format_storage(self) -> None:
        cluster_id = uuid.uuid4().hex[:22]
        command = [*self._java_command, "kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", _PROPERTIES_FILE]
        result = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
        if result.returncode:
            raise StreamerError(f"cannot prepare Kafka's storage in {self.directory}: {result.stderr or result.stdout}")


class RedisServer(ChildProcess):
    """Redis with an append-only file and no eviction. `arguments` are appended to its command line."""

    directory: Path

    def __init__(self, directory: Path, port: int = ANY_PORT, arguments: Sequence[str] = ()) -> None:
        self.directory = directory.absolute()
        self.port = find_free_port(port)
        self.url = f"redis://{LOOPBACK}:{self.port}"
        options = _REDIS_OPTIONS | {"port": str(self.port)}
        flags = [argument for name, value in options.items() for argument in (f"--{name}", value)]
        super().__init__("Redis", [installer.find_redis_server(), *flags, *arguments], self.directory / "redis.log")

    def launch_program(self) -> None:
        """Create the directory and its MARKER_FILE, and launch the server."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.directory / MARKER_FILE).touch()
        super().launch_program()

    def is_ready(self) -> bool:
        """Return whether a client can connect."""
        try:
            connect_redis(Settings(redis=self.url)).close()
        except StreamerError:
            return False
        return True
