"""Latency of API reads under load, and their cost to ingest."""

import asyncio
import csv
import json
import math
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import batched, islice
from statistics import median
from threading import Event
from typing import NamedTuple

import aiohttp

from benchmarks.cluster import BenchmarkCluster
from benchmarks.datasets import Dataset
from benchmarks.load import TICK_SECONDS, LoadGenerator
from benchmarks.report import compute_99th_percentile, print_heading, print_result
from benchmarks.threads import run_in_thread
from benchmarks.throughput import LoadedCluster
from streamer.local.ports import find_free_port
from streamer.local.stack import WebServerProcess
from streamer.runtime.kafka.bulk_event_producer import BulkEventProducer

BURST_COUNT = 3
MAX_PERCENTILE_MILLISECONDS = 50
PROFILE_SAMPLE_SIZE = 2000


class ApiRequest(NamedTuple):
    """A GET of an endpoint or, with a `body`, a POST."""

    endpoint: str
    query: dict[str, str]
    body: dict | None = None


def measure_api(
    loaded: LoadedCluster, load_generator: LoadGenerator, event_rate: int, read_rate: int, seconds: float
) -> None:
    """Measure the latency of reads beside a steady stream, and then the rate of ingest with and without them."""
    cluster, dataset = loaded
    account_count = dataset.counts["accounts"]
    print_heading(f"API: {read_rate} reads/s with {event_rate:,} events/s, on {account_count:,} accounts")
    stream_records = dataset.stream_path.read_bytes().splitlines()
    requests = _generate_requests(_read_true_pairs(dataset), _read_named_profiles(dataset))
    with (
        WebServerProcess(find_free_port(), cluster.directory / "web.log", cluster.environment) as web_server,
        BulkEventProducer(cluster.settings) as producer,
    ):
        with _send_requests(web_server.url, requests, read_rate) as latencies_by_endpoint:
            for _ in load_generator.generate_ticks(event_rate, seconds):
                pass
        _print_latencies(latencies_by_endpoint)

        cluster.run_cli("send", "--wait")
        ingest_rates: dict[bool, list[float]] = {False: [], True: []}
        for has_reads in [False, True] * BURST_COUNT:
            with _send_requests(web_server.url, requests, read_rate) if has_reads else nullcontext():
                ingest_rates[has_reads].append(_measure_burst(cluster, producer, stream_records))
            cluster.run_cli("send", "--wait")
    baseline_rate = median(ingest_rates[False])
    rate_with_reads = median(ingest_rates[True])
    print_result(f"ingest alone: median of {BURST_COUNT} bursts", baseline_rate, "events/s")
    print_result("  their relative range", (max(ingest_rates[False]) - min(ingest_rates[False])) / baseline_rate, "x")
    print_result("ingest with the reads", rate_with_reads, "events/s")
    print_result("  against ingest alone", rate_with_reads / baseline_rate, "x", minimum=0.9)


def _print_latencies(latencies_by_endpoint: dict[str, list[float]]) -> None:
    for endpoint, latencies in latencies_by_endpoint.items():
        print_result(f"/api/{endpoint}: median of {len(latencies):,}", median(latencies), "ms")
        maximum = MAX_PERCENTILE_MILLISECONDS if endpoint in ("accounts", "resolve") else None
        print_result(f"/api/{endpoint}: 99th percentile", compute_99th_percentile(latencies), "ms", maximum=maximum)
    all_latencies = [latency for latencies in latencies_by_endpoint.values() for latency in latencies]
    percentile = compute_99th_percentile(all_latencies)
    print_result("all reads: 99th percentile", percentile, "ms", maximum=MAX_PERCENTILE_MILLISECONDS)
    print_result("failed reads", all_latencies.count(math.inf), maximum=0)


def _generate_requests(pairs: list[dict], profiles: list[dict]) -> Iterator[ApiRequest]:
    """Yield a request for each read endpoint in turn, about random true `pairs` and `profiles`, without end."""
    rng = random.Random(0)
    while True:
        pair = rng.choice(pairs)
        account = {name: pair[name] for name in ("network", "account")}
        profile = rng.choice(profiles)
        yield ApiRequest("accounts", {"q": rng.choice(_build_search_queries(profile))})
        yield ApiRequest("resolve", {}, {"events": [profile | {"account": "applicant"}]})
        yield from (ApiRequest(endpoint, account) for endpoint in ("account", "interests"))
        yield ApiRequest("pair", pair)
        yield from (ApiRequest(endpoint, {}) for endpoint in ("matches", "identities", "changes", "review", "status"))


def _build_search_queries(profile: dict) -> list[str]:
    """Return the id, a first letter, the name, the name reversed by word and misspelt, and a part of the handle."""
    name = profile["name"]
    reversed_name = " ".join(reversed(name.split()))
    misspelt_name = f"{name[:-2]}q{name[-1]}"
    return [profile["account"], name[0], name, reversed_name, misspelt_name, profile["handle"][-5:]]


def _read_true_pairs(dataset: Dataset) -> list[dict]:
    with dataset.truth_path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _read_named_profiles(dataset: Dataset) -> list[dict]:
    """Return the first profile events that have a name and a handle."""
    with dataset.events_path.open("rb") as records:
        events = (json.loads(record) for record in records if b'"type":"profile"' in record)
        return list(
            islice((event for event in events if event.get("name") and event.get("handle")), PROFILE_SAMPLE_SIZE)
        )


@contextmanager
def _send_requests(url: str, requests: Iterator[ApiRequest], rate: int) -> Iterator[dict[str, list[float]]]:
    """Yield a dictionary that receives latencies in milliseconds by endpoint. A failed request has an infinite one.

    Requests start on schedule, whether or not earlier ones have been answered.
    """
    latencies_by_endpoint = defaultdict(list)

    async def send_request(session: aiohttp.ClientSession, request: ApiRequest) -> None:
        endpoint, query, body = request
        start_time = time.monotonic()
        async with session.request(
            "POST" if body else "GET", f"{url}/api/{endpoint}", params=query, json=body
        ) as response:
            await response.read()
        latencies_by_endpoint[endpoint].append(1000 * (time.monotonic() - start_time) if response.ok else math.inf)

    async def send_until_stopped(should_stop: Event) -> None:
        async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as tasks:
            next_request_time = time.monotonic()
            while not should_stop.is_set():
                tasks.create_task(send_request(session, next(requests)))
                next_request_time += 1 / rate
                await asyncio.sleep(next_request_time - time.monotonic())

    with run_in_thread(lambda should_stop: asyncio.run(send_until_stopped(should_stop))):
        yield latencies_by_endpoint


def _measure_burst(cluster: BenchmarkCluster, producer: BulkEventProducer, records: list[bytes]) -> float:
    """Return the events per second from sending the first of `records` until the last is ingested."""
    start_time = time.monotonic()
    for batch in batched(records, 10_000, strict=False):
        producer.send_records(batch)
    while cluster.deployment.get_status().lag["ingest"]:
        time.sleep(TICK_SECONDS)
    return len(records) / (time.monotonic() - start_time)
