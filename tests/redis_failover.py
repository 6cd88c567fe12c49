"""Real Redis servers that fail over: behind an address that is re-pointed, or under a Sentinel."""

import socket
import threading
from contextlib import ExitStack, contextmanager, suppress

import redis

from streamer.local import installer
from streamer.local.ports import LOOPBACK, find_free_port, is_listening
from streamer.local.process import ChildProcess
from streamer.local.servers import RedisServer
from tests.waiting import wait_until


def use_redis_6_2(monkeypatch):
    """Make `RedisServer` start the oldest supported release."""
    # A spec without an operator is cached apart from the default release.
    executable = installer.install_conda_package("redis-server 6.2.*") / "redis-server"
    monkeypatch.setattr(installer, "find_redis_server", lambda: executable)


def run_command(server, *command):
    """Run one Redis command on a new connection to `server`, and return its reply."""
    with redis.Redis(LOOPBACK, server.port) as client:
        return client.execute_command(*command)


def start_replication(replica, primary):
    """Make `replica` follow `primary`, and wait for the initial synchronization."""
    run_command(primary, "CONFIG SET", "repl-diskless-sync-delay", 0)
    run_command(replica, "REPLICAOF", LOOPBACK, primary.port)
    wait_until(lambda: run_command(replica, "INFO").get("master_link_status") == "up")


def make_read_only(server):
    """Make `server` a replica that keeps its data and its connections, and receives nothing."""
    run_command(server, "REPLICAOF", LOOPBACK, 0)  # Nothing can listen on port 0.


def promote_replica(server):
    """Make `server` a primary."""
    run_command(server, "REPLICAOF", "NO", "ONE")


class TcpProxy:
    """A proxy that forwards each new connection to the current `target_port`.

    Open connections keep their target, as they do when a DNS record changes.
    """

    def __init__(self, target_port):
        self.target_port = target_port
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve_connection, args=(client,), daemon=True).start()

    def _serve_connection(self, client):
        with client, suppress(OSError), socket.create_connection((LOOPBACK, self.target_port)) as server:
            responses = threading.Thread(target=_forward_bytes, args=(server, client), daemon=True)
            responses.start()
            _forward_bytes(client, server)
            responses.join()


def _forward_bytes(source, destination):
    with suppress(OSError):
        destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_RDWR)


class ProxiedRedisPair:
    """A primary and a replica. `url` is that of a proxy to the current primary."""

    def __init__(self, directory):
        self._directory = directory

    def __enter__(self):
        with ExitStack() as stack:
            self.primary = stack.enter_context(RedisServer(self._directory / "redis-1"))
            self.replica = stack.enter_context(RedisServer(self._directory / "redis-2"))
            start_replication(self.replica, self.primary)
            self._proxy = TcpProxy(self.primary.port)
            stack.callback(self._proxy.close)
            self._stack = stack.pop_all()
        self.url = f"redis://{LOOPBACK}:{self._proxy.port}"
        return self

    def fail_over(self):
        """Promote the replica and re-point `url`. The old primary keeps its connections and replies READONLY."""
        if run_command(self.replica, "INFO").get("master_link_status") != "up":
            start_replication(self.replica, self.primary)
        old_primary = self.primary
        make_read_only(old_primary)
        promote_replica(self.replica)
        self._proxy.target_port = self.replica.port
        self.primary = self.replica
        self.replica = old_primary

    def __exit__(self, *error):
        self._stack.close()


@contextmanager
def run_sentinel(directory, service, primary_port, config_lines=()):
    """Run one Sentinel with a quorum of 1, and yield its port. `config_lines` may use `{port}`."""
    directory.mkdir()
    port = find_free_port()
    lines = [
        f"bind {LOOPBACK}",
        f"port {port}",
        f"sentinel monitor {service} {LOOPBACK} {primary_port} 1",
        f"sentinel down-after-milliseconds {service} 3000",
        f"sentinel failover-timeout {service} 10000",
        *(line.format(port=port) for line in config_lines),
    ]
    config_path = directory / "sentinel.conf"
    config_path.write_text("\n".join(lines) + "\n")
    command = [installer.find_redis_server(), config_path, "--sentinel"]
    with ChildProcess("Sentinel", command, directory / "sentinel.log"):
        wait_until(lambda: is_listening(port))
        yield port
