"""Redis clients, which follow the primary through a failover."""

import socket
import threading
import weakref
from contextlib import suppress
from typing import Any

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import HiredisRespSerializer, parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel

from streamer.errors import UsageError
from streamer.runtime.common.errors import translate_errors
from streamer.settings import Settings, mask_url, parse_sentinel_url

CONNECT_TIMEOUT_SECONDS = 10
PROBE_INTERVAL_SECONDS = 1
PROBE_TIMEOUT_SECONDS = 2
_DEFAULT_OPTIONS = {"socket_connect_timeout": CONNECT_TIMEOUT_SECONDS, "socket_timeout": 60, "socket_keepalive": True}
_PROBE_OPTIONS = {"socket_connect_timeout": PROBE_TIMEOUT_SECONDS, "socket_timeout": PROBE_TIMEOUT_SECONDS}
_DISCONNECTING_ERRORS = (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError)


def connect_redis(settings: Settings, **options: Any) -> redis.Redis:
    """Return a connected client. It never retries a command: only the caller knows whether that is safe."""
    with translate_errors(settings):
        try:
            monitor = _FailoverMonitor(_create_client(settings.redis, _PROBE_OPTIONS))
            client = _create_client(settings.redis, options | {"redis_connect_func": monitor.register_connection})
            client.ping()
        except (TypeError, ValueError) as error:
            raise UsageError(f"wrong option in the Redis URL {mask_url(settings.redis)}: {error}") from None
    weakref.finalize(client, monitor.stop_event.set)
    threading.Thread(target=monitor.run, name="redis-failover-monitor", daemon=True).start()
    return client


def _create_client(url: str, overrides: dict[str, Any]) -> redis.Redis:
    """Return an unconnected client. `overrides` take precedence over the options in the query of `url`."""
    retry = Retry(NoBackoff(), 0, _DISCONNECTING_ERRORS)
    defaults: dict[str, Any] = _DEFAULT_OPTIONS | {"retry": retry, "command_packer": _CommandPacker()}
    if url.startswith("unix:"):
        del defaults["socket_keepalive"]  # Only a TCP connection accepts it.
    sentinel_url = parse_sentinel_url(url)
    if sentinel_url is None:
        return redis.Redis.from_pool(redis.ConnectionPool(**defaults | parse_url(url) | overrides))

    options = parse_url(sentinel_url.options_url)
    options["ssl"] = options.pop("connection_class", None) is redis.SSLConnection
    sentinel_options = _PROBE_OPTIONS | {name: value for name, value in options.items() if name.startswith("ssl")}
    sentinel_options["username"] = options.pop("sentinel_username", None)
    sentinel_options["password"] = options.pop("sentinel_password", None)
    sentinel = Sentinel(sentinel_url.addresses, sentinel_kwargs=sentinel_options)
    return sentinel.master_for(sentinel_url.service, **defaults | options | overrides)


class _CommandPacker(HiredisRespSerializer):
    """Passes a script's arguments straight to hiredis. redis-py would first convert each of them in Python."""

    def pack(self, *arguments: Any) -> list[bytes]:
        if arguments[0] == "EVALSHA":
            with suppress(TypeError):  # An argument is of a type that only redis-py supports.
                return [hiredis.pack_command(arguments)]
        return super().pack(*arguments)


class _FailoverMonitor:
    """Shuts down a client's connections to any server but the primary to which its URL currently leads.

    A demoted primary keeps its connections open, and rejects only writes. Connections that only read or subscribe
    would stay on it indefinitely. A server is identified by its `run_id`, since one address can lead to several.
    """

    def __init__(self, probe_client: redis.Redis) -> None:
        self.stop_event = threading.Event()
        self._probe_client = probe_client
        self._run_id_by_socket = weakref.WeakKeyDictionary[socket.socket, str | None]()
        self._lock = threading.Lock()

    def register_connection(self, connection: Any) -> None:
        """Perform the handshake of a new connection, and record which server it has reached."""
        sock = connection._get_socket()
        # A frozen server accepts connections, and the monitor cannot interrupt one before it knows the `run_id`.
        sock.settimeout(connection.socket_connect_timeout)
        connection.on_connect()
        run_id = None
        with suppress(redis.ResponseError):  # An ACL may deny INFO.
            connection.send_command("INFO", "server")
            run_id = self._probe_client.response_callbacks["INFO"](connection.read_response()).get("run_id")
        sock.settimeout(connection.socket_timeout)
        with self._lock:
            self._run_id_by_socket[sock] = run_id

    def run(self) -> None:
        """Probe the primary periodically, until `stop_event` is set."""
        with self._probe_client:
            while not self.stop_event.wait(PROBE_INTERVAL_SECONDS):
                with suppress(redis.RedisError):
                    self._close_stale_sockets()

    def _close_stale_sockets(self) -> None:
        with self._lock:
            run_ids = {sock: run_id for sock, run_id in self._run_id_by_socket.items() if run_id and sock.fileno() >= 0}
        if run_ids and set(run_ids.values()) == {self._get_primary_run_id()}:
            return
        self._probe_client.connection_pool.disconnect()  # The next probe resolves the URL again.
        if not run_ids:
            return
        primary_run_id = self._get_primary_run_id()
        if not primary_run_id:
            return
        for sock, run_id in run_ids.items():
            if run_id != primary_run_id:
                # Unlike `close` and SSLSocket's override, this is safe while another thread uses the socket.
                with suppress(OSError):
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def _get_primary_run_id(self) -> str | None:
        """Return the `run_id` of the probe connection's server, or None if it is a replica."""
        pipeline = self._probe_client.pipeline(transaction=False)
        pipeline.info("server")
        pipeline.info("replication")
        server_info, replication_info = pipeline.execute()
        return server_info.get("run_id") if replication_info.get("role") == "master" else None
