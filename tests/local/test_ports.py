"""Finding free ports on the loopback interface."""

import socket

import pytest

from streamer.errors import StreamerError
from streamer.local.ports import LOOPBACK, find_free_port


def test_requesting_a_port_in_use_is_an_error():
    with socket.create_server((LOOPBACK, 0)) as server:
        _, port = server.getsockname()
        with pytest.raises(StreamerError, match="already in use"):
            find_free_port(port)


def test_consecutive_free_ports_are_distinct():
    for _ in range(100):
        assert len({find_free_port() for _ in range(50)}) == 50
