"""Settings that determine the stored state or the outputs must be the same on all workers."""

import os
import signal
import time

import pytest
from msgspec.structs import replace

from streamer.errors import UsageError
from streamer.runtime.common.topic_roles import ERASURES_ROLE
from streamer.runtime.recovery import bootstrap
from streamer.runtime.storage.store import StateStore
from tests.cluster import ClusterFixture
from tests.events import SECONDS_PER_DAY
from tests.sample_events import encode_event
from tests.waiting import wait_until

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def shared_cluster(create_settings, tmp_path_factory):
    settings = create_settings(method="declared", networks=("forum",))
    with ClusterFixture(settings, tmp_path_factory.mktemp("settings")) as cluster:
        cluster.start_worker()
        cluster.wait_for_barrier()
        yield cluster


@pytest.mark.parametrize(
    "override",
    [
        {"window": "1d"},
        {"max_age": "1d"},
        {"threshold": 0.5},
        {"method": "fused"},
        {"without": ("name",)},
        {"networks": ()},
        {"inputs": ("elsewhere",)},
        {"group": "another"},
        {"matches_topic": "elsewhere"},
        {"erasures_topic": "elsewhere"},
    ],
    ids=lambda override: next(iter(override)),
)
def test_setting_that_differs_from_a_running_workers_is_rejected_by_name(shared_cluster, override):
    [setting_name] = override
    with pytest.raises(UsageError, match=f"`{setting_name}` is .*, but the deployment has"):
        bootstrap.join_deployment(StateStore(replace(shared_cluster.settings, **override)))


def test_equal_duration_in_other_units_is_accepted(shared_cluster):
    bootstrap.join_deployment(StateStore(replace(shared_cluster.settings, window="2880h")))
    shared_cluster.send_events([encode_event("profile", "forum/units", name="Units")], wait=True)
    assert shared_cluster.deployment.get_account_summaries(["forum/units"])


def test_workers_reject_a_network_outside_the_allow_list(shared_cluster, cli):
    unrestricted_settings = replace(shared_cluster.settings, networks=())
    result = cli(unrestricted_settings, "send", "-", "--wait", text=encode_event("profile", "junk/1"))
    assert result.exit_code == 3
    assert "'junk' is not in the setting `networks`" in result.output


def test_window_changes_only_when_no_worker_runs_with_the_old_value(create_settings, tmp_path):
    with ClusterFixture(create_settings(method="declared"), tmp_path) as cluster:
        first_worker = cluster.start_worker()
        times_by_word = {"olderword": time.time() - 5 * SECONDS_PER_DAY, "newerword": time.time()}
        posts = [
            encode_event("post", "forum/41", id=word, text=word, time=post_time)
            for word, post_time in times_by_word.items()
        ]
        cluster.send_events(posts, wait=True)

        refused_worker = cluster.start_worker(window="1d")
        wait_until(lambda: not refused_worker.is_running)
        assert "`window` is '1d', but the deployment has '120d'" in refused_worker.log_path.read_text()
        cluster.stop_worker(refused_worker)
        cluster.wait_for_barrier()
        assert "olderword" in cluster.dump_redis_as_text()

        os.killpg(first_worker.pid, signal.SIGSTOP)
        cluster.start_worker(window="1d")
        cluster.wait_for_barrier()
        assert "olderword" not in cluster.dump_redis_as_text()
        os.killpg(first_worker.pid, signal.SIGCONT)
        wait_until(lambda: not first_worker.is_running)
        assert "`window` is '120d', but the deployment has '1d'" in first_worker.log_path.read_text()


def test_generated_hash_secret_is_kept_when_a_secret_is_configured_later(cluster):
    bootstrap.join_deployment(cluster.store)
    generated_key = bootstrap.get_hash_secret(cluster.store)
    store = StateStore(replace(cluster.settings, secret="given-later"))
    bootstrap.join_deployment(store)
    assert bootstrap.get_hash_secret(store) == generated_key


def test_configured_secret_is_not_published_to_kafka(create_settings, tmp_path):
    with ClusterFixture(create_settings(method="declared", secret="hunter2-hunter2"), tmp_path) as cluster:
        cluster.start_worker()
        cluster.wait_for_barrier()
        [value] = {record.value for record in cluster.read_records(ERASURES_ROLE)}  # The record may be repeated.
        assert value.startswith(b'{"secret":"",')
