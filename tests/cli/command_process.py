"""Runs a `streamer` command as a child process, for tests that read its output and signal it."""

import re

import psutil

from streamer.local.process import ChildProcess
from streamer.settings import build_environment
from tests.cluster import STREAMER_COMMAND
from tests.waiting import wait_until

ANY_PORT_FLAGS = ["--kafka-port=0", "--redis-port=0", "--http-port=0"]


class CommandProcess(ChildProcess):
    """`streamer COMMAND_NAME ARGUMENTS...`, which logs to a new file in `log_directory`."""

    def __init__(self, log_directory, command_name, *arguments, settings=None):
        log_path = log_directory / f"{command_name}.log"
        log_path.write_text("")
        command = [*STREAMER_COMMAND, command_name, *map(str, arguments)]
        environment = build_environment(settings) if settings else None
        super().__init__(command_name, command, log_path, environment)

    def wait_for_output(self, pattern):
        """Return the first match of the regular expression `pattern` in the output. Fail if the process exits."""

        def search_output():
            assert self.is_running, self.log_path.read_text()
            return re.search(pattern, self.log_path.read_text())

        return wait_until(search_output, timeout_seconds=300)

    def assert_clean_shutdown(self, signal_number):
        """Send a signal, and assert that the process exits with status 0, no traceback and no descendant left."""
        process = psutil.Process(self.pid)
        # The watchdog shell of `ChildProcess` is excluded: it runs until this test closes its pipe.
        descendants = [
            child for child in process.children(recursive=True) if child.name() != "sh" or child.ppid() != self.pid
        ]
        self.send_signal(signal_number)
        assert process.wait(90) == 0, self.log_path.read_text()
        wait_until(lambda: not any(map(is_alive, descendants)), timeout_seconds=10)
        assert "Traceback" not in self.log_path.read_text()


def is_alive(process):
    """Return whether a `psutil.Process` exists and is not a zombie."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
