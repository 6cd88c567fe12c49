"""PostgreSQL, Kafka Connect with Debezium, and Apicurio Registry, each on loopback."""

import os
import pwd
import shutil
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from streamer.errors import StreamerError
from streamer.local import installer
from streamer.local.ports import LOOPBACK, find_free_port
from streamer.local.process import ChildProcess
from streamer.mappings.schema_registry import get_schema_registry
from streamer.settings import Settings
from tests.waiting import wait_until

DEBEZIUM_VERSION = "3.8.0.Final"
APICURIO_VERSION = "3.3.3"
START_TIMEOUT_SECONDS = 600
_JAVA_OPTIONS = ["-Xmx768M", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dlog4j2.level=WARN"]


class Postgres:
    """A running server with logical decoding, whose superuser `postgres` needs no password."""

    def __init__(self, bin_directory, port):
        self.port = port
        self._psql_command = [bin_directory / "psql", "-X", "-h", LOOPBACK, "-p", str(port), "-U", "postgres", "-At"]

    def run_sql(self, sql):
        """Run `sql` as one transaction, and return what it prints."""
        return subprocess.run([*self._psql_command, "-c", sql], check=True, stdout=subprocess.PIPE, text=True).stdout

    def is_ready(self):
        return subprocess.run([*self._psql_command, "-c", "SELECT"], capture_output=True).returncode == 0


def wait_while_running(process, condition):
    """Wait until `condition` holds. Fail with the log of `process` if it exits first."""

    def check_condition():
        assert process.is_running, process.build_error("exited")
        return condition()

    return wait_until(check_condition, START_TIMEOUT_SECONDS)


@contextmanager
def run_postgres(log_path):
    bin_directory = _find_postgres()
    port = find_free_port()
    with TemporaryDirectory(prefix="streamer-postgres-") as directory:
        launcher = []
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(directory, user.pw_uid, user.pw_gid)
            launcher = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        options = ["-D", directory, "-U", "postgres", "--auth=trust", "--no-sync", "--locale=C", "--encoding=UTF8"]
        subprocess.run([*launcher, bin_directory / "initdb", *options], cwd=directory, check=True)
        options = ["-D", directory, "-h", LOOPBACK, "-p", str(port), "-k", directory, "-F", "--wal_level=logical"]
        process = ChildProcess("PostgreSQL", [*launcher, bin_directory / "postgres", *options], log_path)
        process.directory = Path(directory)
        postgres = Postgres(bin_directory, port)
        with process:
            wait_while_running(process, postgres.is_ready)
            yield postgres


@contextmanager
def run_kafka_connect(directory, kafka_address, connectors):
    """Run a standalone worker with `connectors`, each a dict of properties. It does not wait for them to start."""
    artifacts = [
        ("org.apache.kafka", "connect-runtime", installer.KAFKA_VERSION),
        ("io.debezium", "debezium-connector-postgres", DEBEZIUM_VERSION),
        *installer.LOGGING_ARTIFACTS,
    ]
    classpath = installer.find_classpath(f"connect-{installer.KAFKA_VERSION}-debezium-{DEBEZIUM_VERSION}", artifacts)
    worker_properties = {
        "bootstrap.servers": kafka_address,
        "listeners": f"http://{LOOPBACK}:{find_free_port()}",
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "offset.storage.file.filename": directory / "offsets",
        "plugin.discovery": "service_load",
    }
    paths = []
    for index, properties in enumerate([worker_properties, *connectors]):
        paths.append(directory / f"connect-{index}.properties")
        paths[-1].write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
    main_class = "org.apache.kafka.connect.cli.ConnectStandalone"
    command = [installer.find_java(), *_JAVA_OPTIONS, "-cp", classpath, main_class, *paths]
    process = ChildProcess("Kafka Connect", command, directory / "connect.log").start()
    try:
        yield process
    finally:
        process.kill()
        print(process.log_path.read_text())


@contextmanager
def run_apicurio(directory):
    """Run Apicurio Registry with storage in memory, and yield the URL of its Confluent-compatible API."""
    port = find_free_port()
    properties = {
        "quarkus.http.host": LOOPBACK,
        "quarkus.http.port": port,
        "quarkus.management.host": LOOPBACK,
        "quarkus.management.port": find_free_port(),
        "quarkus.otel.sdk.disabled": "true",
    }
    jar_path = installer.install_once(f"apicurio-{APICURIO_VERSION}", _download_apicurio) / "quarkus-run.jar"
    flags = [f"-D{name}={value}" for name, value in properties.items()]
    command = [installer.find_java(), *_JAVA_OPTIONS, *flags, "-jar", jar_path]
    process = ChildProcess("Apicurio Registry", command, directory / "apicurio.log")
    process.directory = directory
    url = f"http://{LOOPBACK}:{port}/apis/ccompat/v7"

    def is_ready():
        try:
            return get_schema_registry(Settings(schema_registry=url)).get_schema(2**30) is None
        except StreamerError:
            return False

    try:
        wait_while_running(process.start(), is_ready)
        yield url
    finally:
        process.kill()


def _find_postgres():
    """Return the directory of PostgreSQL's programs: Debian's, those on PATH, or else conda-forge's."""
    initdb_path = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
    return Path(initdb_path).resolve().parent if initdb_path else installer.install_conda_package("postgresql")


def _download_apicurio(directory):
    artifact = f"io.apicurio:apicurio-registry-app:{APICURIO_VERSION}:tar.gz:all"
    installer.run_maven_goal(directory, "copy", f"-Dartifact={artifact}", "-DoutputDirectory=.")
    [archive_path] = directory.glob("*.tar.gz")
    with tarfile.open(archive_path) as archive:
        archive.extractall(directory)
    archive_path.unlink()
