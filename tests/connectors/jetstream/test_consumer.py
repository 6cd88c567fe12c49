"""The Jetstream consumer against a mock server that drops connections."""

import itertools
import json
import logging
import random
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import pytest

from streamer.cli.commands.connect import _locate_cursor_file
from streamer.connectors.jetstream import consumer
from streamer.connectors.jetstream.consumer import JetstreamConsumer, build_subscription_url
from streamer.connectors.jetstream.cursor import JetstreamCursor
from streamer.errors import StreamerError
from streamer.local.process import ChildProcess
from streamer.runtime.kafka import clients, topics
from streamer.settings import Settings, build_environment
from tests.connectors.jetstream.records import ANN, START_TIME, build_commit, build_message
from tests.connectors.jetstream.server import MAX_MESSAGES_PER_CONNECTION, MockJetstreamServer

UNFOLLOW_DELAY = 21
"""The number of messages between a follow and its deletion."""


def build_messages(count):
    """Return `count` posts, follows and unfollows, and then an account deletion.

    Each three consecutive messages have the same time, a millisecond after that of the previous three.
    """
    messages = []
    for index in range(count):
        elapsed_seconds = index // 3 / 1000
        if index % 4 == 0:
            message = build_commit(elapsed_seconds, "graph.follow", f"f{index}", {"subject": f"did:plc:{index}"})
        elif index % 4 == 1 and index >= UNFOLLOW_DELAY:
            message = build_commit(elapsed_seconds, "graph.follow", f"f{index - UNFOLLOW_DELAY}")
        else:
            message = build_commit(elapsed_seconds, "feed.post", f"p{index}", {"text": f"Post {index}"})
        messages.append(message)
    return [*messages, build_message(count, "account", {"active": False, "status": "deleted"})]


def build_expected_summaries(count):
    """Return what `summarize_events` should give for the events of `build_messages(count)`."""
    summaries = []
    for index in range(count):
        if index % 4 == 0:
            summaries.append(("follow", f"did:plc:{index}"))
        elif index % 4 == 1 and index >= UNFOLLOW_DELAY:
            summaries.append(("unfollow", f"did:plc:{index - UNFOLLOW_DELAY}"))
        else:
            summaries.append(("post", f"Post {index}"))
    return [*summaries, ("erase", None)]


def summarize_events(records):
    events = [event for event in map(json.loads, records) if event["type"] != "profile"]
    return [(event["type"], event.get("target") or event.get("text")) for event in events]


@pytest.fixture
def start_server(monkeypatch):
    monkeypatch.setattr(consumer, "MIN_BACKOFF_SECONDS", 0.0001)
    servers = []

    def create_server(version, messages):
        servers.append(MockJetstreamServer(version, messages))
        return servers[-1]

    yield create_server
    for server in servers:
        server.close()


class StopConsumerError(Exception):
    pass


def run_consumer(server, state_path, published, should_stop=lambda: False):
    """Append events to `published` up to the final erase, or until `should_stop` fails a batch before it is added."""

    def publish(records):
        if should_stop():
            raise StopConsumerError
        published.extend(records)
        if b'"erase"' in records[-1]:
            raise StopConsumerError
        return []

    with pytest.raises(StopConsumerError):
        JetstreamConsumer(build_subscription_url(server.url), state_path, publish).run()


@pytest.mark.parametrize("version", [1, 2])
def test_each_event_is_published_once_across_disconnects_and_restarts(start_server, tmp_path, version):
    server = start_server(version, build_messages(400))
    server.error_statuses = [503, 429]
    published = []
    rng = random.Random(1)
    while len(summarize_events(published)) < 401:
        run_consumer(server, tmp_path / "state", published, lambda: rng.random() < 0.15)
    assert summarize_events(published) == build_expected_summaries(400)
    assert len(server.queries) > 30
    assert "app.bsky.feed.post" in server.queries[-1].getall("wantedCollections" if version == 1 else "collections")


def test_a_batch_that_times_out_is_fetched_again(start_server, tmp_path):
    published = []
    call_indices = itertools.count()

    def time_out_twice():
        if next(call_indices) in (1, 3):
            raise TimeoutError

    run_consumer(start_server(2, build_messages(100)), tmp_path / "state", published, time_out_twice)
    assert summarize_events(published) == build_expected_summaries(100)
    defaulted_accounts = {event["account"] for event in map(json.loads, published) if event["type"] == "profile"}
    assert defaulted_accounts == {ANN, *(f"did:plc:{index}" for index in range(0, 100, 4))}


def test_the_cursor_is_valid_on_an_instance_with_other_sequence_numbers(start_server, tmp_path):
    messages = build_messages(100)
    published = []
    run_consumer(start_server(2, messages), tmp_path / "state", published, lambda: len(published) > 40)
    other_server = start_server(2, messages)
    other_server.first_sequence_number = -60
    run_consumer(other_server, tmp_path / "state", published)
    assert set(summarize_events(published)) == set(build_expected_summaries(100))


def test_a_stored_sequence_number_resumes_the_feed_or_else_the_oldest_message_does(start_server, tmp_path):
    for start_index, expected_index in ((0, 89), (95, 95)):
        with closing(sqlite3.connect(tmp_path / f"state{start_index}")) as database:
            JetstreamCursor(database)
            database.execute("INSERT INTO seen VALUES (90, x'00')")
            database.commit()
        server = start_server(2, build_messages(100))
        server.start_index = start_index
        published = []
        run_consumer(server, tmp_path / f"state{start_index}", published)
        assert set(summarize_events(published)) >= {
            summary for summary in build_expected_summaries(100)[expected_index:] if summary[0] != "unfollow"
        }


def test_the_default_state_file_depends_on_the_filters_and_not_on_the_instance(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    urls = [
        "ws://127.0.0.1:1/subscribe?wantedDids=did:plc:a",
        "ws://127.0.0.1:2/xrpc/network.bsky.jetstream.subscribeEvents?dids=did:plc:a&cursor=5",
        "ws://127.0.0.1:1/subscribe?wantedDids=did:plc:b",
    ]
    paths = [_locate_cursor_file(build_subscription_url(url), Settings()) for url in urls]
    assert paths[0] == paths[1] != paths[2]


def test_an_expired_cursor_resumes_at_the_oldest_message_with_a_warning(start_server, tmp_path, caplog):
    server = start_server(2, build_messages(100))
    published = []
    run_consumer(server, tmp_path / "state", published, lambda: len(published) > 0)
    server.start_index = 98
    published.clear()
    with caplog.at_level(logging.WARNING):
        run_consumer(server, tmp_path / "state", published)
    assert summarize_events(published) == build_expected_summaries(100)[98:]
    assert "OutdatedCursor: some events are no longer kept" in caplog.text


@pytest.mark.parametrize(("elapsed_hours", "expects_warning"), [(35, False), (37, True)])
def test_version_1_warns_when_the_cursor_is_older_than_the_retention(
    start_server, tmp_path, caplog, monkeypatch, elapsed_hours, expects_warning
):
    monkeypatch.setattr(consumer, "get_current_time", lambda: (START_TIME + elapsed_hours * 3600) * 1_000_000)
    with caplog.at_level(logging.WARNING):
        run_consumer(start_server(1, build_messages(100)), tmp_path / "state", [])
    assert ("older than Jetstream's default retention" in caplog.text) == expects_warning


def test_server_errors_increase_the_backoff_and_a_client_error_is_fatal(start_server, tmp_path, monkeypatch):
    server = start_server(1, [])
    server.error_statuses = [503] * 25 + [404]
    delays = []
    monkeypatch.setattr(consumer, "time", SimpleNamespace(sleep=delays.append, monotonic=time.monotonic))
    with pytest.raises(StreamerError, match="HTTP 404: check --url"):
        JetstreamConsumer(build_subscription_url(server.url), tmp_path / "state", list).run()
    assert delays[0] < 0.001
    alternate_delays = delays[::2][:9]
    assert alternate_delays == sorted(alternate_delays)
    assert 30 <= delays[-1] <= 60


def test_two_consumers_cannot_share_a_cursor(start_server, tmp_path):
    server = start_server(1, build_messages(5))

    def run_second_consumer():
        with pytest.raises(StreamerError, match="another connector is using it"):
            JetstreamConsumer(build_subscription_url(server.url), tmp_path / "state", list).run()
        return True

    run_consumer(server, tmp_path / "state", [], run_second_consumer)


@pytest.mark.parametrize("arguments", [(), ("--url", "ftp://127.0.0.1/")])
def test_the_url_is_required_and_must_be_a_websocket(cli, arguments):
    result = cli(None, "connect", "bluesky", *arguments)
    assert result.exit_code == 2
    assert "--url" in result.stderr


@pytest.mark.live
def test_the_command_publishes_to_kafka_and_resumes_after_a_kill(start_server, settings, tmp_path):
    server = start_server(2, build_messages(80))
    log_path = tmp_path / "log"
    command = [sys.executable, "-m", "streamer", "connect", "bluesky", "--url", server.url]
    command += ["--state", str(tmp_path / "state")]
    process = ChildProcess("connector", command, log_path=log_path, environment=build_environment(settings))
    topics.ensure_topics(settings, "input")
    kafka_consumer = clients.connect_consumer(settings, auto_offset_reset="earliest")
    kafka_consumer.subscribe(topics.list_input_topics(settings))
    records = []

    def wait_for_events(count):
        deadline = time.monotonic() + 90
        while len(summarize_events(set(records))) < count and time.monotonic() < deadline:
            for partition_records in kafka_consumer.poll(100).values():
                records.extend(record.value for record in partition_records)

    server.end_index = 40
    with process:
        wait_for_events(40)
        process.kill()
        server.end_index = 81
        process.start()
        wait_for_events(81)
        process.stop()
    kafka_consumer.close()
    assert Counter(summarize_events(set(records))) == Counter(build_expected_summaries(80))
    assert len(summarize_events(records)) < 81 + MAX_MESSAGES_PER_CONNECTION
    assert "0 rejected" in log_path.read_text()
