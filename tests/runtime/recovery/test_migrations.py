"""The migration of stored state: it locks earlier workers out, resumes after a crash, and keeps the erasures."""

import numpy as np
import pytest

from streamer.errors import StreamerError
from streamer.runtime.common.errors import FormatChangedError
from streamer.runtime.recovery import migrations
from streamer.runtime.storage.keys import STATE_FORMAT
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.state.erasures import ERASURE_DTYPE, NEVER
from tests.runtime.format_fixtures import load_format_fixture

pytestmark = pytest.mark.live


def raise_error(*arguments):
    raise StreamerError("interrupted")


@pytest.mark.parametrize("version", range(1, STATE_FORMAT))
def test_interrupted_migration_locks_out_earlier_workers_and_resumes(cluster, monkeypatch, version):
    load_format_fixture(cluster, version)
    initial_content = cluster.dump_redis()
    cluster.store.redis.rpush(f"{cluster.store.keys.prefix}inbox", "queued features")
    earlier_store = StateStore(cluster.settings)
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "_complete_migration", raise_error)
        with pytest.raises(StreamerError, match="interrupted"):
            migrations.migrate_state(StateStore(cluster.settings))
    with pytest.raises(FormatChangedError):
        earlier_store.commit(Transaction())

    migrations.migrate_state(StateStore(cluster.settings))
    metadata = cluster.store.read_metadata()
    assert metadata["format"] == str(STATE_FORMAT)
    assert "migrating" not in metadata
    assert cluster.dump_redis() | {"meta": None} == initial_content | {"meta": None}


def test_migration_from_format_1_that_an_earlier_release_began_is_completed(cluster):
    load_format_fixture(cluster, 1)
    store = cluster.store
    store.redis.hset(store.keys.metadata, mapping={"format": 2, "migrating": 1})
    future_time = round((store.get_server_time() + 3600) * 1e6)
    store.redis.append(store.keys.erasures, np.array([(7, future_time, NEVER)], ERASURE_DTYPE).tobytes())
    migrations.migrate_state(StateStore(cluster.settings))
    last_row = np.frombuffer(store.redis.get(store.keys.erasures), ERASURE_DTYPE)[-1]
    assert last_row["key"] == 7
    assert last_row["erased"] <= store.get_server_time() * 1e6


def test_state_is_not_migrated_if_the_internal_topics_cannot_be_created(cluster, monkeypatch):
    load_format_fixture(cluster, 2)
    initial_content = cluster.dump_redis()
    monkeypatch.setattr("streamer.runtime.kafka.topics._create_topics", raise_error)
    with pytest.raises(StreamerError, match="interrupted"):
        migrations.migrate_state(StateStore(cluster.settings))
    assert cluster.dump_redis() == initial_content
