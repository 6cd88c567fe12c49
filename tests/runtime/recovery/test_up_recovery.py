"""Recovery under `streamer up`: a flushed Redis, a backup, refused settings and a full disk."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from streamer.local.ports import LOOPBACK, find_free_port, is_listening
from streamer.settings import Settings
from tests.cli.command_process import CommandProcess
from tests.cluster import ClusterFixture
from tests.sample_events import encode_label
from tests.snapshots import take_snapshot
from tests.waiting import wait_until

pytestmark = pytest.mark.live


@pytest.fixture
def ports():
    return {server: find_free_port() for server in ("kafka", "redis", "http")}


@pytest.fixture
def settings(ports, pretrained_model_path):
    return Settings(
        kafka=f"{LOOPBACK}:{ports['kafka']}",
        redis=f"redis://{LOOPBACK}:{ports['redis']}",
        prefix="own",
        shards=1,
        model=pretrained_model_path,
    )


@pytest.fixture
def create_up_process(tmp_path, ports, settings):
    """A factory of `streamer up` processes that share their ports and their state directory."""

    def create(*arguments):
        port_flags = [f"--{name}-port={port}" for name, port in ports.items()]
        return CommandProcess(tmp_path, "up", "--state", tmp_path / "state", *port_flags, *arguments, settings=settings)

    return create


def send_label(cluster, account):
    cluster.send_events([encode_label(f"forum/{account}", f"chat/{account}")], wait=True)


def get_matched_accounts(cluster):
    """Return the ids of the matched accounts, after checking that Kafka and Redis agree on them."""
    assert cluster.read_published_table("matches") == cluster.read_stored_table("matches")
    return {match["account"] for match in cluster.read_stored_table("matches").values()}


def test_recover_and_restore_work_after_redis_is_flushed(create_up_process, settings, ports, tmp_path):
    with create_up_process() as up_process:
        up_process.wait_for_output("Ready")
        with ClusterFixture(settings, tmp_path) as cluster:
            send_label(cluster, "1")
            cluster.store.redis.set("only-in-backup", "yes")
            backup_path = take_snapshot(settings.redis, tmp_path / "backup.rdb")
            send_label(cluster, "2")
            cluster.store.redis.flushall()
            up_process.wait_for_output(r"(?s)(has no state.*){4}")
            assert all(map(is_listening, ports.values()))
            recover_command = up_process.wait_for_output(r"run `(STREAMER_.*streamer recover)` in another terminal")[1]
            search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            subprocess.run(recover_command, shell=True, check=True, env=os.environ | {"PATH": search_path})
            send_label(cluster, "3")
            assert get_matched_accounts(cluster) == {"1", "2", "3"}
            cluster.store.redis.flushall()
        shutil.copy(backup_path, tmp_path / "state" / "redis" / "dump.rdb")
        up_process.wait_for_output("dump.rdb will replace Redis's data at the next start")
        up_process.assert_clean_shutdown(signal.SIGTERM)

    with create_up_process() as up_process:
        up_process.wait_for_output("(?s)Restored Redis from.*Ready")
        with ClusterFixture(settings, tmp_path) as cluster:
            assert cluster.store.redis.get("only-in-backup") == b"yes"
            send_label(cluster, "4")
            assert get_matched_accounts(cluster) == {"1", "2", "3", "4"}

    with create_up_process("--shards=2") as up_process:
        up_process.wait_for_output(r"(?s)`shards` is 2.*restarted in 2 s.*refused the setting")
        assert all(map(is_listening, ports.values()))


def fill_disk(path):
    with path.open("wb", buffering=0) as file, pytest.raises(OSError) as raised:
        while True:
            file.write(bytes(1 << 20))
    assert raised.value.errno == errno.ENOSPC


def test_full_disk_is_reported_and_processing_resumes_when_space_is_freed(create_up_process, settings, ports, tmp_path):
    """The state directory is a small tmpfs in a mount namespace of its own, which needs no root."""
    state_directory = tmp_path / "state"
    state_directory.mkdir()
    mount_script = 'mount -t tmpfs -o size=64m tmpfs "$0" && exec "$@"'
    namespace_command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount_script, state_directory]
    if not shutil.which("unshare") or subprocess.run([*namespace_command, "true"]).returncode:
        pytest.skip("mounting a tmpfs without root needs Linux with unprivileged user namespaces")
    up_process = create_up_process()
    up_process.command = [*namespace_command, *up_process.command]
    with up_process:
        up_process.wait_for_output("Ready")
        with ClusterFixture(settings, tmp_path) as cluster:
            send_label(cluster, "1")
            cluster.send_events([encode_label("forum/2", "chat/2")])
            filler_path = Path(f"/proc/{up_process.pid}/root{state_directory}/filler")
            fill_disk(filler_path)
            up_process.wait_for_output("state directory .* is full")
            redis_log_path = filler_path.parent / "redis" / "redis.log"
            wait_until(lambda: "No space left" in redis_log_path.read_text() + up_process.log_path.read_text())
            wait_until(lambda: not is_listening(ports["kafka"]))
            filler_path.unlink()
            up_process.wait_for_output("has space again")
            wait_until(lambda: not cluster.deployment.get_readiness_error())
            send_label(cluster, "3")
            assert get_matched_accounts(cluster) == {"1", "2", "3"}
            assert cluster.count_ingested_records() == 3
