"""Child processes that never outlive their parent."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Self

from streamer.errors import StreamerError

START_TIMEOUT_SECONDS = 180
MAX_QUOTED_LOG_LINES = 12

# The shell forks a watchdog that reads a pipe from the parent, and then execs the program. However the parent
# exits, SIGKILL included, the pipe closes and the watchdog terminates the program's process group.
_WATCHDOG_SCRIPT = 'exec 3<&0; (read _ <&3; kill -CONT 0; kill 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


class ChildProcess:
    """A program that can be stopped, killed and restarted. With no `log_path` it inherits its parent's output."""

    directory: Path | None = None
    """The working directory, or None for the parent's."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log_path: Path | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.command = command
        self.log_path = log_path
        self.environment = environment
        self._popen: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        """The process id. The program must have been launched."""
        assert self._popen
        return self._popen.pid

    @property
    def is_running(self) -> bool:
        """Whether the program was launched and has not exited."""
        return self._popen is not None and self._popen.poll() is None

    @property
    def exit_status(self) -> int | None:
        """The exit status, which is negative for a signal. None while the program runs, and after `kill`."""
        return self._popen.poll() if self._popen else None

    def is_ready(self) -> bool:
        """Return whether the program can serve requests. Servers override this with a readiness probe."""
        return True

    def launch_program(self) -> None:
        """Start the program without waiting for it."""
        self.kill()
        with self.log_path.open("ab") if self.log_path else nullcontext() as output:
            self._popen = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG_SCRIPT, self.name, *self.command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, **(self.environment or {})},
                cwd=self.directory,
                start_new_session=True,
            )

    def wait_until_ready(self) -> None:
        """Poll `is_ready`. Raise StreamerError if the program exits first, or after START_TIMEOUT_SECONDS."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self.is_ready():
            if not self.is_running:
                raise self.build_error("stopped while starting")
            if time.monotonic() > deadline:
                raise self.build_error(f"did not start within {START_TIMEOUT_SECONDS} s")
            time.sleep(0.1)

    def start(self) -> Self:
        """Launch the program and wait until it is ready. If that fails, kill it."""
        try:
            self.launch_program()
            self.wait_until_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def send_signal(self, signal_number: int) -> None:
        """Send a signal to the program, if it was launched."""
        if self._popen:
            self._popen.send_signal(signal_number)

    def stop(self, timeout_seconds: float = 30) -> None:
        """Send SIGTERM, and kill the program if it has not exited after `timeout_seconds`."""
        self.send_signal(signal.SIGTERM)
        self.wait_for_exit(timeout_seconds)

    def wait_for_exit(self, timeout_seconds: float) -> None:
        """Wait for a program that was sent SIGTERM. Kill it after `timeout_seconds`, or if the wait is interrupted."""
        self.send_signal(signal.SIGCONT)
        try:
            if self._popen:
                with suppress(subprocess.TimeoutExpired):
                    self._popen.wait(timeout_seconds)
        finally:
            self.kill()

    def kill(self) -> None:
        """Send SIGKILL to the program's process group, and wait for the program to exit."""
        popen = self._popen
        self._popen = None
        if popen and popen.stdin:
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses to signal a group of zombies.
                os.killpg(popen.pid, signal.SIGKILL)
            popen.wait()
            popen.stdin.close()

    def build_error(self, description: str) -> StreamerError:
        """Return an error whose message is the program's name, `description` and the last lines of its log."""
        if not self.log_path or not self.log_path.exists():
            return StreamerError(f"{self.name} {description}")
        log_lines = self.log_path.read_text(errors="replace").splitlines()
        log_tail = "\n".join(log_lines[-MAX_QUOTED_LOG_LINES:])
        return StreamerError(f"{self.name} {description}. The end of {self.log_path}:\n{log_tail}")

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()
