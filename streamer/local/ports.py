"""Finds and probes TCP ports on the loopback interface."""

import os
import socket
from collections import deque

from streamer.errors import StreamerError

LOOPBACK = "127.0.0.1"
ANY_PORT = 0

# A returned port stays free until its server has started, so the operating system may assign it again.
_recent_ports = deque[int](maxlen=64)


def find_free_port(requested_port: int = ANY_PORT) -> int:
    """Return `requested_port` or, for ANY_PORT, a free port that was not returned recently.

    Raises StreamerError if `requested_port` is in use.
    """
    try:
        while True:
            with socket.create_server((LOOPBACK, requested_port)) as server:
                _, port = server.getsockname()
            if requested_port != ANY_PORT or port not in _recent_ports:
                _recent_ports.append(port)
                return port
    except OSError as error:
        raise StreamerError(f"cannot listen on {LOOPBACK}:{requested_port}: {os.strerror(error.errno or 0)}") from None


def is_listening(port: int) -> bool:
    """Return whether a server accepts connections on `port`."""
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
