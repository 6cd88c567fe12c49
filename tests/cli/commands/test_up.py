"""`streamer up`, and `streamer watch` against it, each as a separate process."""

import json
import signal
import socket

import psutil
import pytest

from streamer.client import Client
from streamer.local.ports import LOOPBACK, find_free_port, is_listening
from streamer.settings import Settings
from tests.cli.command_process import ANY_PORT_FLAGS, CommandProcess
from tests.sample_events import SAMPLE_EVENTS
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until

STATE_DIRECTORY_NAME = "José's state, kept"


@pytest.mark.live
def test_up_persists_its_data_restarts_a_server_and_leaves_no_process(cli, tmp_path):
    ports = {server: find_free_port() for server in ("kafka", "redis", "http")}
    port_flags = [f"--{server}-port={port}" for server, port in ports.items()]
    settings = Settings(kafka=f"{LOOPBACK}:{ports['kafka']}", redis=f"redis://{LOOPBACK}:{ports['redis']}")
    state_directory = tmp_path / STATE_DIRECTORY_NAME
    with CommandProcess(tmp_path, "up", "--state", state_directory, *port_flags) as up:
        up.wait_for_output(f"Ready. Dashboard: http://{LOOPBACK}:{ports['http']}")
        assert "in use by another" in cli(None, "up", "--state", state_directory, *ANY_PORT_FLAGS).stderr
        assert state_directory.stat().st_mode & 0o077 == 0

        [redis_process] = [child for child in psutil.Process(up.pid).children() if "redis" in child.name()]
        redis_process.kill()
        up.wait_for_output("Redis stopped")
        wait_until(lambda: is_listening(ports["redis"]), timeout_seconds=SHORT_TIMEOUT_SECONDS)

        with CommandProcess(tmp_path, "watch", settings=settings) as watch:
            watch.wait_for_output("Watching")
            event_lines = "".join(f"{json.dumps(event)}\n" for event in SAMPLE_EVENTS)
            result = cli(settings, "send", "-", "--wait", text=event_lines)
            assert result.exit_code == 0, result.output
            watch.wait_for_output(r"new +chat/u9 = forum/77  1\.00")
            watch.assert_clean_shutdown(signal.SIGINT)
        up.assert_clean_shutdown(signal.SIGTERM)
    assert not any(map(is_listening, ports.values()))

    with CommandProcess(tmp_path, "up", "--state", state_directory, *ANY_PORT_FLAGS, "--workers=0") as up:
        kafka_address, redis_url = up.wait_for_output(r"STREAMER_KAFKA=(\S+) STREAMER_REDIS=(\S+)\n").groups()
        with Client(kafka=kafka_address) as client:
            assert client.matches().table["forum/77/chat"].other_account == "u9"
        assert cli(Settings(kafka=kafka_address, redis=redis_url), "export", "--out", tmp_path / "out").exit_code == 0
        assert '"u9"' in (tmp_path / "out" / "matches.jsonl").read_text()
        up.assert_clean_shutdown(signal.SIGINT)


def test_error_for_a_port_in_use_names_its_flag(cli, tmp_path):
    with socket.create_server((LOOPBACK, 0)) as server:
        _, port = server.getsockname()
        result = cli(None, "up", "--state", tmp_path, *ANY_PORT_FLAGS, f"--redis-port={port}")
    assert result.exit_code == 1
    assert "already in use. Choose another with --redis-port" in result.stderr
