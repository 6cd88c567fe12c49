"""Kafka, Redis, workers and the web server, run together from one state directory."""

import fcntl
import logging
import shlex
import signal
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Self

import msgspec

from streamer.errors import StreamerError, UsageError
from streamer.local.backups import find_backups, restore_backup
from streamer.local.disk import find_space_error
from streamer.local.ports import ANY_PORT, LOOPBACK, find_free_port
from streamer.local.process import ChildProcess
from streamer.local.restarts import Restarter
from streamer.local.servers import KafkaServer, RedisServer
from streamer.runtime.kafka import topics
from streamer.settings import MASK, Settings, build_environment

_FAILURE_EXIT_STATUS = 1
_USAGE_EXIT_STATUS = 2
_STOP_TIMEOUT_SECONDS = 20
_STREAMER_COMMAND = [sys.executable, "-P", "-m", "streamer"]
_PLAINTEXT_KAFKA_SETTINGS = {
    name: value for name, value in msgspec.structs.asdict(Settings()).items() if name.startswith("kafka_")
}
_log = logging.getLogger(__name__)


class WebServerProcess(ChildProcess):
    """`streamer serve` as a child process."""

    def __init__(self, port: int, log_path: Path | None, environment: dict[str, str]) -> None:
        self.port = port
        self.url = f"http://{LOOPBACK}:{port}"
        super().__init__(
            "The web server", [*_STREAMER_COMMAND, "serve", "--http-port", str(port)], log_path, environment
        )

    def is_ready(self) -> bool:
        """Return whether the health check succeeds."""
        try:
            with closing(HTTPConnection(LOOPBACK, self.port, timeout=10)) as connection:
                connection.request("GET", "/healthz")
                return connection.getresponse().status == 200
        except OSError, HTTPException:
            return False


class LocalStack:
    """A complete deployment on this machine, as a context manager that starts and stops its processes.

    If `log_to_files`, the workers and the web server log to `state_directory` instead of standard error.
    """

    def __init__(
        self,
        state_directory: Path,
        settings: Settings,
        kafka_port: int = ANY_PORT,
        redis_port: int = ANY_PORT,
        http_port: int = ANY_PORT,
        worker_count: int = 1,
        log_to_files: bool = False,
    ) -> None:
        self._state_directory = state_directory
        self._space_error = ""
        self._reported_backups: list[Path] = []
        fixed_ports = [port for port in (kafka_port, redis_port, http_port) if port != ANY_PORT]
        if len(set(fixed_ports)) < len(fixed_ports):
            raise UsageError("Kafka, Redis and the web server each need a different port")
        with ExitStack() as cleanup:
            _lock_state_directory(state_directory, cleanup)
            http_port = find_free_port(http_port)
            self._compiler = ChildProcess(
                "The compiler", [*_STREAMER_COMMAND, "compile"], state_directory / "compile.log"
            )
            if worker_count:  # It runs while the servers are installed and started, and then beside the workers.
                cleanup.callback(self._compiler.kill)
                self._compiler.launch_program()
            self.redis = RedisServer(state_directory / "redis", redis_port)
            self.kafka = KafkaServer(state_directory / "kafka", kafka_port)
            self._cleanup = cleanup.pop_all()

        self.settings = msgspec.structs.replace(
            settings, http_host=LOOPBACK, kafka=self.kafka.address, redis=self.redis.url, **_PLAINTEXT_KAFKA_SETTINGS
        )
        environment = build_environment(self.settings)
        web_log_path = state_directory / "web.log" if log_to_files else None
        self.web_server = WebServerProcess(http_port, web_log_path, environment)
        self.workers: list[ChildProcess] = []
        for number in range(1, worker_count + 1):
            log_path = state_directory / f"worker-{number}.log" if log_to_files else None
            self.workers.append(ChildProcess(f"Worker {number}", [*_STREAMER_COMMAND, "worker"], log_path, environment))
        servers = [self.redis, self.kafka]
        self._restarters = [
            *(Restarter(server) for server in servers),
            *(Restarter(worker, servers, self._get_worker_advice) for worker in self.workers),
            Restarter(self.web_server, servers),
        ]

    def __enter__(self) -> Self:
        """Start every process, and return once events can be sent."""
        with self._cleanup as cleanup:
            space_error = find_space_error(self._state_directory)
            if space_error:
                raise StreamerError(space_error)
            restore_backup(self.redis.directory, self.settings)
            cleanup.callback(_stop_processes, [self.kafka, self.redis])
            _start_processes([self.redis, self.kafka])
            topics.ensure_topics(self.settings)
            cleanup.callback(_stop_processes, [*self.workers, self.web_server])
            _start_processes([*self.workers, self.web_server])
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def supervise_processes(self) -> None:
        """Restart the processes that have exited. Call it regularly: the others keep running meanwhile."""
        self._check_disk_space()
        self._report_backups()
        self._check_compiler()
        if not self._space_error:
            for restarter in self._restarters:
                restarter.restart_if_due()

    def _check_disk_space(self) -> None:
        space_error = find_space_error(self._state_directory)
        if space_error and not self._space_error:
            _log.error("%s. Kafka is stopped, and everything resumes when space is freed", space_error)
            # Kafka's indexes are memory-mapped sparse files, whose writes cannot fail cleanly. Redis refuses writes.
            self.kafka.stop()
        elif self._space_error and not space_error:
            _log.info("The state directory %s has space again. Resuming", self._state_directory)
        self._space_error = space_error

    def _check_compiler(self) -> None:
        if self._compiler.exit_status is None:
            return
        if self._compiler.exit_status:
            _log.warning("%s", self._compiler.build_error("failed, so the workers compile each kernel on first use"))
        self._compiler.kill()  # Ends its watchdog.

    def _report_backups(self) -> None:
        backups = find_backups(self.redis.directory)
        for path in backups:
            if path not in self._reported_backups:
                _log.warning("%s will replace Redis's data at the next start. To only keep it, move it elsewhere", path)
        self._reported_backups = backups

    def _get_worker_advice(self, exit_status: int | None) -> str:
        if exit_status == _USAGE_EXIT_STATUS:
            return "The worker refused the setting named above. Stop this command, and start it with a valid value"
        if exit_status == _FAILURE_EXIT_STATUS:
            return (
                "Kafka, Redis and the dashboard keep running. If the error above is lost state or input, run "
                f"`{_format_recover_command(self.settings)}` in another terminal. To restore a backup instead, copy it "
                f"to {self.redis.directory / 'dump.rdb'}, stop this command and start it again"
            )
        return ""


def _format_recover_command(settings: Settings) -> str:
    """Return the shell command that recovers the deployment with these `settings`. Secrets are omitted."""
    default_environment = build_environment(Settings())
    masked_values = settings.to_masked_dict()
    assignments = []
    for name, (variable, value) in zip(masked_values, build_environment(settings).items(), strict=True):
        if name == "schema_registry_user":  # It is invalid without its password, and `recover` needs neither.
            continue
        has_secret = isinstance(masked_values[name], str) and MASK in masked_values[name]
        if value != default_environment[variable] and not has_secret:
            assignments.append(f"{variable}={shlex.quote(value)}")
    return " ".join([*assignments, "streamer recover"])


def _lock_state_directory(state_directory: Path, cleanup: ExitStack) -> None:
    """Create `state_directory`, and hold an exclusive lock on it until `cleanup` is closed."""
    try:
        state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock_file = cleanup.enter_context((state_directory / "lock").open("w"))
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise StreamerError(f"{state_directory} is in use by another `streamer up` or `streamer demo`") from None
    except OSError as error:
        raise StreamerError(f"cannot use the state directory {state_directory}: {error.strerror}") from None


def _start_processes(processes: list[ChildProcess]) -> None:
    """Start `processes` concurrently, and wait until all are ready."""
    for process in processes:
        process.launch_program()
    for process in processes:
        process.wait_until_ready()


def _stop_processes(processes: list[ChildProcess]) -> None:
    """Stop `processes` concurrently. An interrupted wait for one does not skip the others."""
    with ExitStack() as pending_waits:
        for process in processes:
            process.send_signal(signal.SIGTERM)
            pending_waits.callback(process.wait_for_exit, _STOP_TIMEOUT_SECONDS)
