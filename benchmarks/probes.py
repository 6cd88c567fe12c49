"""Latency probes.

A probe is a pair of synthetic accounts on two networks, and an event that links them. It is timed from before the
event is sent until a Kafka consumer has a record of the first account that names the second.
"""

import json
import random
import string
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from threading import Event
from typing import NamedTuple

import click
from confluent_kafka import Consumer, TopicPartition

from benchmarks.cluster import BenchmarkCluster
from benchmarks.load import KeyedEvent
from benchmarks.threads import run_in_thread
from streamer.runtime.kafka import topics

HIGH_PRIORITY_KINDS = ("profile", "label")
LOW_PRIORITY_KINDS = ("many posts", "two posts")
PROBE_POST_COUNT = 25
MAX_RECORDS_PER_READ = 5000
CONNECT_TIMEOUT_SECONDS = 60

_rng = random.Random(0)


class LatencyProbe(NamedTuple):
    """After `trigger_events`, the output row with `key` should name `partner_id`."""

    kind: str
    key: bytes
    partner_id: bytes
    setup_events: list[KeyedEvent]
    trigger_events: list[KeyedEvent]


def create_probe(cluster: BenchmarkCluster, kind: str, posts: list[dict]) -> LatencyProbe:
    """Return a probe on new accounts. The low-priority kinds take their ordinary posts from `posts`."""
    network, other_network = cluster.deployment.list_networks()[:2]
    account = {"network": network, "account": f"probe-{_generate_word()}"}
    partner = {"network": other_network, "account": f"probe-{_generate_word()}"}
    now = time.time()

    def build_profile(owner: dict, name: str, delay_seconds: int = 0) -> dict:
        return owner | {"type": "profile", "time": now + delay_seconds, "name": name, "handle": name.replace(" ", "_")}

    def build_posts(author: dict, templates: list[dict]) -> list[dict]:
        return [template | author | {"id": _generate_word()} for template in templates]

    partner_name = f"{_generate_word()} {_generate_word()}"
    setup = [build_profile(account, f"{_generate_word()} {_generate_word()}"), build_profile(partner, partner_name)]
    if kind == "profile":
        trigger = [build_profile(account, partner_name, delay_seconds=1)]
    elif kind == "label":
        label = {"type": "label", "other_network": other_network, "other_account": partner["account"], "same": True}
        trigger = [account | label | {"time": now}]
    else:
        distinctive_posts = [_rng.choice(posts) | {"text": " ".join(_generate_word() for _ in range(12))}] * 2
        ordinary_post_count = PROBE_POST_COUNT - len(distinctive_posts) if kind == "many posts" else 0
        shared_posts = distinctive_posts + _rng.choices(posts, k=ordinary_post_count)
        setup = build_posts(account, _rng.choices(posts, k=PROBE_POST_COUNT)) + build_posts(partner, shared_posts)
        trigger = build_posts(account, shared_posts)
    return LatencyProbe(
        kind=kind,
        key=f"{network}/{account['account']}/{other_network}".encode(),
        partner_id=partner["account"].encode(),
        setup_events=[_encode_event(event) for event in setup],
        trigger_events=[_encode_event(event) for event in trigger],
    )


@contextmanager
def record_arrival_times(cluster: BenchmarkCluster, probes: Sequence[LatencyProbe]) -> Iterator[dict[bytes, float]]:
    """Yield a dictionary that receives, by probe key, the time at which a record first named the probe's partner."""
    arrival_times: dict[bytes, float] = {}
    partner_ids = {probe.key: probe.partner_id for probe in probes}

    def consume_outputs(should_stop: Event) -> None:
        while not should_stop.is_set():
            # `consume` waits for a full batch, and `poll` only for one record.
            first_record = consumer.poll(0.1)
            if first_record is None:
                continue
            for record in (first_record, *consumer.consume(MAX_RECORDS_PER_READ, 0)):
                key = record.key()
                if key in partner_ids and partner_ids[key] in (record.value() or b""):
                    arrival_times.setdefault(key, time.monotonic())

    options = {"bootstrap.servers": cluster.settings.kafka, "group.id": "probes", "enable.auto.commit": False}
    with closing(Consumer(options)) as consumer:
        _assign_output_topics(consumer, cluster)
        with run_in_thread(consume_outputs):
            yield arrival_times


def _assign_output_topics(consumer: Consumer, cluster: BenchmarkCluster) -> None:
    """Read the last record of `matches` and of `candidates`, so that no probe waits for the consumer to connect."""
    partitions = [
        TopicPartition(topics.get_topic_name(cluster.settings, table), 0, cluster.count_output_records(table) - 1)
        for table in ("matches", "candidates")
    ]
    consumer.assign(partitions)
    unread_topics = {partition.topic for partition in partitions}
    while unread_topics:
        record = consumer.poll(CONNECT_TIMEOUT_SECONDS)
        if record is None:
            raise click.ClickException(f"no record of {min(unread_topics)} arrived in {CONNECT_TIMEOUT_SECONDS} s")
        unread_topics.discard(record.topic())


def _encode_event(event: dict) -> KeyedEvent:
    return event["type"].encode(), f"{event['network']}/{event['account']}".encode(), json.dumps(event).encode()


def _generate_word() -> str:
    return "".join(_rng.choices(string.ascii_lowercase, k=9))
