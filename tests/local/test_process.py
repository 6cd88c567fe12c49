"""Starting and stopping child processes."""

import signal
import sys

import psutil
import pytest

from streamer.errors import StreamerError
from streamer.local.process import ChildProcess
from tests.cli.command_process import is_alive
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until

PARENT_SCRIPT = """
import time
from streamer.local.process import ChildProcess
print(ChildProcess("child", ["sleep", "600"]).start().pid, flush=True)
time.sleep(600)
"""


def test_a_child_exits_when_its_parent_is_killed(tmp_path):
    log_path = tmp_path / "log"
    with ChildProcess("parent", [sys.executable, "-c", PARENT_SCRIPT], log_path) as parent:
        child_pid = int(wait_until(log_path.read_text, timeout_seconds=SHORT_TIMEOUT_SECONDS))
        child = psutil.Process(child_pid)
        assert is_alive(child)
        parent.send_signal(signal.SIGKILL)
        wait_until(lambda: not is_alive(child), timeout_seconds=SHORT_TIMEOUT_SECONDS)


def test_a_program_that_ignores_sigterm_is_killed(tmp_path):
    log_path = tmp_path / "log"
    child = ChildProcess("child", ["sh", "-c", "trap '' TERM; echo ready; sleep 600"], log_path).start()
    process = psutil.Process(child.pid)
    wait_until(log_path.read_text, timeout_seconds=SHORT_TIMEOUT_SECONDS)
    child.stop(timeout_seconds=0.1)
    assert not is_alive(process)


def test_start_failure_quotes_the_end_of_the_log(tmp_path):
    class NeverReadyServer(ChildProcess):
        def is_ready(self):
            return False

    with pytest.raises(StreamerError, match=r"(?s)Server stopped while starting.*fatal error"):
        NeverReadyServer("Server", ["sh", "-c", "echo fatal error"], tmp_path / "log").start()
