"""Erasure from the models in Redis, and the release of erased accounts' network names."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from streamer.limits import MAX_NETWORKS
from streamer.runtime.storage import model_registry, task_status
from streamer.runtime.storage.store import StateStore
from streamer.runtime.tasks.messages import request_barrier
from streamer.scoring.model import Model
from streamer.simulation import Shape, World
from tests.engine.model_traces import CLUB_ACCOUNTS, CLUB_NETWORK, CLUB_WORDS, build_club_events, find_club_traces
from tests.sample_events import encode_event, encode_label
from tests.waiting import wait_until

pytestmark = pytest.mark.live

WORLD = World(Shape(accounts=200, events=4000, networks=2, vocabulary=2000))


def find_stored_traces(cluster):
    """Return the traces of the club's accounts in each stored model that has any, by model id."""
    traces_by_model_id = {}
    for model_info in cluster.deployment.list_models():
        encoded_model = cluster.store.redis.get(cluster.store.keys.get_model_key(model_info.id))
        if traces := find_club_traces(Model.decode(encoded_model)):
            traces_by_model_id[model_info.id] = traces
    return traces_by_model_id


def count_model_deployments(cluster):
    return cluster.read_worker_logs().count("is live")


def get_live_model_id(cluster):
    return cluster.store.read_metadata()["live"]


def test_erasure_applies_to_older_pinned_saved_and_supplied_models(cluster, tmp_path):
    worker = cluster.start_worker()
    reader_post = encode_event("post", "forum/reader", id="p", text=CLUB_WORDS[0])
    cluster.send_events([*WORLD.records(), *WORLD.labels(), *build_club_events(), reader_post], wait=True)
    older_id = get_live_model_id(cluster)
    older_model_path = tmp_path / "older.npz"
    older_model_path.write_bytes(cluster.deployment.read_live_model())
    assert CLUB_WORDS[1] in repr(cluster.deployment.get_interests("forum/reader"))

    # The erasure arrives while a newer model is being trained, and the older one is pinned.
    cluster.deployment.pin_model(older_id)
    cluster.send_events([encode_event("post", "forum/writer", id="p", text="one more post")], wait=True)
    request_barrier(cluster.store, refit=True)

    def has_training_started():
        is_training = task_status.read_match_status(cluster.store).state == "training"
        return is_training or cluster.store.read_metadata()["newest"] != older_id

    wait_until(has_training_started)
    deployment_count = count_model_deployments(cluster)
    assert cluster.run_cli("erase", *CLUB_ACCOUNTS).exit_code == 0
    newer_id = cluster.store.read_metadata()["newest"]
    assert newer_id != older_id == get_live_model_id(cluster)
    assert count_model_deployments(cluster) == deployment_count
    # An active account still uses one word: its hash stays, but no topic label has it.
    assert not any(word in repr(cluster.deployment.get_interests("forum/reader")) for word in CLUB_WORDS[1:])
    assert all("topics/labels" not in traces for traces in find_stored_traces(cluster).values())

    assert cluster.run_cli("erase", "forum/reader").exit_code == 0
    assert find_stored_traces(cluster) == {}
    assert not any(word in cluster.dump_redis_as_text() for word in (CLUB_NETWORK, *CLUB_WORDS))
    assert cluster.run_cli("models", "--save", tmp_path / "saved.npz").exit_code == 0
    saved_model = Model.decode((tmp_path / "saved.npz").read_bytes())
    assert saved_model.id == older_id
    assert find_club_traces(saved_model) == set()

    cluster.deployment.pin_model(newer_id)
    cluster.wait_for_barrier()
    assert get_live_model_id(cluster) == newer_id
    rolled_back_id = cluster.deployment.roll_back_model().id
    cluster.wait_for_barrier()
    assert get_live_model_id(cluster) == rolled_back_id == older_id

    # A model file from before the erasure does not bring the traces back into Redis.
    cluster.stop_worker(worker, gracefully=True)
    cluster.deployment.pin_model("")
    cluster.store.redis.delete(cluster.store.keys.get_model_key(older_id))
    cluster.store.redis.hdel(cluster.store.keys.models, older_id)
    cluster.start_worker(model=older_model_path)
    cluster.wait_for_barrier()
    assert get_live_model_id(cluster) == older_id
    assert find_stored_traces(cluster) == {}
    with closing(StateStore(replace(cluster.settings, model=str(older_model_path)))) as store:
        traces_in_memory = find_club_traces(model_registry.load_model(store, older_id))
    assert "interests/gaps" in traces_in_memory
    assert "topics/labels" not in traces_in_memory


def test_networks_of_erased_accounts_do_not_count_towards_max_networks(cluster, pretrained_model_path):
    cluster.start_worker(model=pretrained_model_path)
    junk_accounts = [f"junk{index}/1" for index in range(MAX_NETWORKS - 2)]
    junk_profiles = [encode_event("profile", name) for name in junk_accounts]
    cluster.send_events([encode_label("forum/1", "chat/1"), *junk_profiles], wait=True)
    assert cluster.run_cli("erase", *junk_accounts).exit_code == 0
    assert cluster.store.redis.smembers(cluster.store.keys.networks) == {b"forum", b"chat"}
    assert count_model_deployments(cluster) == 1

    cluster.send_events([encode_label("forum/1", "photos/1")], wait=True)
    expected_keys = {"forum/1/chat", "chat/1/forum", "forum/1/photos", "photos/1/forum"}
    assert cluster.read_stored_table("matches").keys() == expected_keys | {"chat/1/photos", "photos/1/chat"}
    cluster.wait_for_barrier()
    assert count_model_deployments(cluster) == 2
