"""`streamer reshard`, with real workers before and after it."""

import os
import signal
import subprocess

import pytest
from msgspec.structs import replace

from streamer.errors import UsageError
from streamer.runtime.common import failpoints
from streamer.runtime.common.errors import StateConflictError
from streamer.runtime.recovery import bootstrap
from streamer.runtime.storage import changelog
from streamer.runtime.storage.checkpoint import load_shard_snapshot
from streamer.runtime.storage.erasure_log import commit_erasures
from streamer.runtime.storage.fencing import Fence
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import build_environment
from streamer.simulation import Shape, World
from streamer.state.event_encoder import EventEncoder
from tests.cluster import STREAMER_COMMAND, ClusterFixture
from tests.runtime import format_fixtures
from tests.runtime.erasure_checks import check_accounts_are_erased
from tests.sample_events import encode_event, encode_label

pytestmark = pytest.mark.live


def encode_updates(store, records):
    updates, _ = EventEncoder(bootstrap.get_hash_secret(store)).encode_records(records)
    return updates


def append_events(store, records):
    transaction = Transaction()
    changelog.append_updates(store, transaction, encode_updates(store, records))
    store.commit(transaction)


def read_pairs(cluster):
    return {(key, row["other_account"]) for key, row in cluster.read_stored_table("matches").items()}


def test_state_matches_and_erasures_survive_an_interrupted_reshard_in_both_directions(
    create_settings, pretrained_model_path, tmp_path
):
    settings = create_settings(shards=2, model=pretrained_model_path, staleness=1)
    world = World(Shape(accounts=200, events=4000, seed=5, networks=2))
    erased_names = [f"{network}/{account}" for network, account, _, _ in list(world.pairs())[:2]]
    batches = [world.labels() + world.records(), [encode_event("erase", erased_names[0])]]
    with ClusterFixture(settings, tmp_path) as cluster:
        worker = cluster.start_worker()
        for batch in batches:
            cluster.send_events(batch, wait=True)
        pairs = read_pairs(cluster)
        account_counts = cluster.deployment.get_status().accounts
        assert "stop them all" in cluster.run_cli("reshard", "--shards", 5).output

        cluster.stop_worker(worker)
        environment = os.environ | build_environment(settings)
        environment[failpoints.FAILPOINT_VARIABLE] = f"{failpoints.RESHARD_FAILPOINT}:2:SIGKILL"
        process = subprocess.run([*STREAMER_COMMAND, "reshard", "--shards", "5"], env=environment, check=False)
        assert process.returncode == -signal.SIGKILL
        with pytest.raises(UsageError, match="reshard --shards 5"):
            bootstrap.join_deployment(cluster.store)
        assert "first run `streamer reshard --shards 5`" in cluster.run_cli("reshard", "--shards", 3).output
        assert "from 2 shards to 5" in cluster.run_cli("reshard", "--shards", 5).output
        with pytest.raises(UsageError, match=r"`shards` is 2, .* has 5"):
            bootstrap.join_deployment(cluster.store)

    with ClusterFixture(replace(settings, shards=5), tmp_path) as cluster:
        cluster.check_state(batches)
        worker = cluster.start_worker()
        cluster.wait_for_barrier()
        assert read_pairs(cluster) == pairs
        assert cluster.deployment.get_status().accounts == account_counts
        cluster.stop_worker(worker, gracefully=True)
        assert cluster.run_cli("reshard", "--shards", 2).exit_code == 0

    with ClusterFixture(settings, tmp_path) as cluster:
        batches.append([encode_event("erase", erased_names[1]), encode_label(erased_names[0], "wiki/late")])
        cluster.send_events(batches[-1])
        cluster.start_worker()
        cluster.wait_for_barrier()
        assert cluster.deployment.list_workers()[0].shards == [0, 1]
        check_accounts_are_erased(cluster, erased_names)
        cluster.check_outputs()
        assert not [key for key in cluster.dump_redis() if key.endswith((":2", ":3", ":4", ":staging"))]


def test_a_suspended_worker_cannot_write_after_a_reshard(cluster):
    store = cluster.store
    bootstrap.join_deployment(store)
    fence = Fence(store, "shard 0")
    assert cluster.run_cli("reshard", "--shards", 3).exit_code == 0
    with pytest.raises(StateConflictError):
        fence.commit(Transaction())
    with pytest.raises(StateConflictError):
        Fence(store, "shard 0")
    with pytest.raises(StateConflictError):
        append_events(store, [encode_event("profile", "forum/1")])
    with pytest.raises(UsageError, match="has 3"):
        bootstrap.check_state(store, Transaction(), "")


def test_an_erase_that_no_worker_has_applied_also_empties_the_quotes_in_other_shards(cluster):
    store = cluster.store
    bootstrap.join_deployment(store)
    quotes = [encode_event("share", f"forum/{index}", target="p", target_text="private words") for index in range(8)]
    append_events(store, [encode_event("post", "forum/author", id="p", text="private words"), *quotes])
    commit_erasures(store, encode_updates(store, [encode_event("erase", "forum/author")]).erasures)
    assert cluster.run_cli("reshard", "--shards", 1).exit_code == 0
    shard = load_shard_snapshot(store, 0)
    assert (len(shard), shard.get_token_counts().sum()) == (8, 0)


def test_state_of_the_first_release_keeps_its_accounts_and_erasures(cluster):
    def read_state(shard_count):
        shards = [load_shard_snapshot(cluster.store, index) for index in range(shard_count)]
        names = sorted(name for shard in shards for name in shard.get_names(shard.get_all_indices()) if name)
        erased_keys = [{key for key in shard.erasures.rows["key"].tolist() if key >= 0} for shard in shards]
        return names, set.intersection(*erased_keys)

    format_fixtures.load_format_fixture(cluster, 1)
    expected_names, expected_keys = read_state(2)
    assert "forum/41" in expected_names
    assert expected_keys
    assert cluster.run_cli("reshard", "--shards", 3).exit_code == 0
    assert read_state(3) == (expected_names, expected_keys)
