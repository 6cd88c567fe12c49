"""`streamer compile`: it must call every kernel, with every signature, that a worker or `link` calls."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from streamer.simulation import Shape, World
from tests.cluster import STREAMER_COMMAND, ClusterFixture
from tests.sample_events import SAMPLE_EVENTS
from tests.waiting import wait_until

CACHE_LOG_ENVIRONMENT = {"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}
WORLD = World(Shape(accounts=900, events=30_000, seed=7, networks=2))


def run_command(*arguments):
    command = [*STREAMER_COMMAND, *arguments]
    return subprocess.check_output(command, env=os.environ | CACHE_LOG_ENVIRONMENT, text=True)


def find_used_kernels(cache_log):
    """Return the cache files that were loaded or saved. There is one for each signature of a kernel."""
    kernels = {Path(path).name for path in re.findall(r"data (?:loaded from|saved to) '(.+?\.nbc)'", cache_log)}
    assert kernels
    return kernels


@pytest.fixture(scope="module")
def compiled_kernels():
    return find_used_kernels(run_command("compile", "--force"))


def test_a_second_run_does_nothing(compiled_kernels):
    assert run_command("compile") == "The kernels are compiled already\n"


def test_link_needs_no_other_kernel(compiled_kernels, tmp_path):
    events_path = tmp_path / "events.jsonl"
    events_path.write_bytes(b"\n".join(WORLD.labels() + WORLD.records()))
    assert find_used_kernels(run_command("link", events_path, "--out", tmp_path / "out")) - compiled_kernels == set()


@pytest.mark.live
def test_a_worker_needs_no_other_kernel(compiled_kernels, create_settings, tmp_path, monkeypatch):
    for name, value in CACHE_LOG_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    records = WORLD.records()
    network, account, other_network, other_account = WORLD.truth()[0]
    with ClusterFixture(create_settings(staleness=1), tmp_path) as cluster:
        worker = cluster.start_worker()
        cluster.send_events(WORLD.labels() + records[:-2000], wait=True)
        cluster.send_events(records[-2000:-1000], wait=True)
        cluster.send_events(records[-1000:] + [json.dumps(event).encode() for event in SAMPLE_EVENTS])
        wait_until(lambda: is_idle(cluster.deployment.get_status()))
        assert cluster.deployment.describe_account(f"{network}/{account}")
        assert cluster.deployment.explain_pair(f"{network}/{account}", f"{other_network}/{other_account}")
        cluster.deployment.get_interests(f"{network}/{account}")
        cluster.deployment.list_review_pairs(5)

        assert cluster.deployment.resolve_account([json.dumps(SAMPLE_EVENTS[0]).encode()])["candidates"]

        cluster.stop_worker(worker)
        cluster.start_worker()
        cluster.start_worker()
        wait_until(cluster.has_stable_group)
        erase = {"type": "erase", "network": network, "account": account}
        cluster.send_events([json.dumps(erase).encode()], wait=True)
        assert find_used_kernels(cluster.read_worker_logs()) - compiled_kernels == set()


def is_idle(status):
    return not status.lag["ingest"] and not status.oldest_pending_change_seconds
