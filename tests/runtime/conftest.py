"""Fixtures for the tests of the Kafka and Redis runtime."""

import uuid
from contextlib import closing

import pytest

from streamer.runtime.storage.keys import FORMAT_FIELD, STATE_FORMAT
from streamer.runtime.storage.store import StateStore
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.simulation import Shape, World
from tests.cluster import ClusterFixture


@pytest.fixture
def store(redis_url):
    """An empty state in Redis, which needs no Kafka."""
    with closing(StateStore(Settings(redis=redis_url, prefix=f"t{uuid.uuid4().hex[:10]}"))) as store:
        store.redis.hset(store.keys.metadata, FORMAT_FIELD, STATE_FORMAT)
        yield store


@pytest.fixture
def cluster(settings, tmp_path):
    """A cluster on the shared servers. No worker runs yet."""
    with ClusterFixture(settings, tmp_path) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def world():
    """A simulated data set of two networks."""
    return World(Shape(accounts=400, events=12_000, seed=3, networks=2))


@pytest.fixture(scope="session")
def running_cluster(create_settings, world, tmp_path_factory):
    """A cluster whose one worker has processed `world`. Tests share it, so each must use account ids of its own."""
    with ClusterFixture(create_settings(staleness=1), tmp_path_factory.mktemp("running")) as cluster:
        cluster.start_worker()
        cluster.send_events(world.labels() + world.records(), wait=True)
        yield cluster


@pytest.fixture(scope="session")
def pretrained_model_path(tmp_path_factory):
    """The path of a model file, for the tests that need not wait for training."""
    path = tmp_path_factory.mktemp("model") / "prior.npz"
    path.write_bytes(Model.load_pretrained().encode())
    return str(path)
