"""Fixtures that provide real Kafka and Redis servers.

Each run starts one Kafka and one Redis, or uses those that STREAMER_TEST_KAFKA and STREAMER_TEST_REDIS name.
"""

import os
import uuid

import pytest

from streamer.settings import Settings, build_environment


@pytest.fixture(scope="session", autouse=True)
def _clear_settings_from_environment():
    with pytest.MonkeyPatch.context() as patch:
        for name in (*Settings.__struct_fields__, "config"):
            patch.delenv(f"STREAMER_{name.upper()}", raising=False)
        yield


@pytest.fixture(scope="session")
def kafka_address(tmp_path_factory):
    """The address of the Kafka broker that all tests share."""
    from streamer.local.servers import KafkaServer

    if address := os.environ.get("STREAMER_TEST_KAFKA"):
        yield address
    else:
        server = KafkaServer(tmp_path_factory.mktemp("kafka")).start()
        yield server.address
        server.kill()


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    """The URL of the Redis server that all tests share."""
    from streamer.local.servers import RedisServer

    if url := os.environ.get("STREAMER_TEST_REDIS"):
        yield url
    else:
        with RedisServer(tmp_path_factory.mktemp("redis")) as server:
            yield server.url


@pytest.fixture(scope="session")
def create_settings(kafka_address, redis_url):
    """A factory of settings for the shared servers, each with a unique prefix. Fixtures of any scope can use it."""

    def create(**overrides):
        defaults = {"kafka": kafka_address, "redis": redis_url, "prefix": f"t{uuid.uuid4().hex[:10]}", "shards": 2}
        return Settings(**defaults | overrides)

    return create


@pytest.fixture
def settings(create_settings):
    """Settings for the shared servers, with a unique prefix. No topic exists yet."""
    return create_settings()


@pytest.fixture
def dedicated_kafka(tmp_path):
    """A Kafka broker that the test may kill and restart."""
    from streamer.local.servers import KafkaServer

    server = KafkaServer(tmp_path / "kafka").start()
    yield server
    server.kill()


@pytest.fixture
def dedicated_redis(tmp_path):
    """A Redis server that the test may kill and restart."""
    from streamer.local.servers import RedisServer

    server = RedisServer(tmp_path / "redis").start()
    yield server
    server.kill()


@pytest.fixture
def cli():
    """A function that runs a command in this process and returns click's Result.

    The command gets `settings` as environment variables, and `text` as standard input.
    """
    from click.testing import CliRunner

    from streamer.cli import main

    def run_command(settings, *arguments, text=None):
        environment = build_environment(settings) if settings else {}
        return CliRunner().invoke(main, list(map(str, arguments)), text, environment, catch_exceptions=False)

    return run_command
