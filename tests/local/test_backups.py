"""Restoring snapshots from the state directory, with a real Redis."""

import shutil
from contextlib import contextmanager

import pytest
import redis

from streamer.errors import StreamerError
from streamer.local.backups import restore_backup
from streamer.local.servers import MARKER_FILE, RedisServer
from streamer.runtime.storage.keys import STATE_FORMAT, RedisKeys
from streamer.settings import Settings
from tests.snapshots import take_snapshot

pytestmark = pytest.mark.live
SETTINGS = Settings()


@contextmanager
def start_redis(state_directory):
    """Start Redis as `streamer up` does, and yield a client."""
    restore_backup(state_directory / "redis", SETTINGS)
    with RedisServer(state_directory / "redis") as server, redis.Redis.from_url(server.url) as client:
        yield client


@pytest.fixture(scope="module")
def backup(tmp_path_factory):
    directory = tmp_path_factory.mktemp("backup")
    with RedisServer(directory / "redis") as server, redis.Redis.from_url(server.url) as client:
        client.hset(RedisKeys(SETTINGS.prefix).metadata, "format", STATE_FORMAT)
        client.set("value", "from the backup")
        return take_snapshot(server.url, directory / "backup.rdb")


@pytest.fixture
def state_directory(tmp_path):
    with start_redis(tmp_path) as client:
        client.set("value", "current data")
    return tmp_path


@pytest.mark.parametrize("name", ["redis/dump.rdb", "redis/monday.rdb", "backup.rdb"])
def test_a_backup_is_loaded_once_and_the_replaced_data_is_deleted(state_directory, backup, name):
    shutil.copy2(backup, state_directory / name)
    with start_redis(state_directory) as client:
        assert client.get("value") == b"from the backup"
        client.set("value", "after the restore")
    assert not (state_directory / name).exists()
    assert not any(b"current data" in path.read_bytes() for path in state_directory.rglob("*") if path.is_file())
    with start_redis(state_directory) as client:
        assert client.get("value") == b"after the restore"


def test_a_backup_is_loaded_into_a_new_state_directory(tmp_path, backup):
    shutil.copy(backup, tmp_path)
    with start_redis(tmp_path) as client:
        assert client.get("value") == b"from the backup"


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: b"", lambda data: data[:-20], lambda data: data.replace(b"the backup", b"the backap")],
    ids=["empty", "truncated", "changed"],
)
def test_a_corrupt_backup_is_rejected_and_the_data_is_unchanged(state_directory, backup, corrupt):
    path = state_directory / "redis" / "dump.rdb"
    path.write_bytes(corrupt(backup.read_bytes()))
    with pytest.raises(StreamerError, match=r"cannot restore .*dump\.rdb, so Redis's data is unchanged"):
        restore_backup(state_directory / "redis", SETTINGS)
    path.unlink()
    with start_redis(state_directory) as client:
        assert client.get("value") == b"current data"


def test_a_backup_of_another_prefix_and_a_second_backup_are_rejected(state_directory, backup):
    shutil.copy(backup, state_directory / "a.rdb")
    with pytest.raises(StreamerError, match="no state with the `prefix` 'other'"):
        restore_backup(state_directory / "redis", Settings(prefix="other"))
    shutil.copy(backup, state_directory / "b.rdb")
    with pytest.raises(StreamerError, match=r"only one backup .*a\.rdb, .*b\.rdb"):
        restore_backup(state_directory / "redis", SETTINGS)


@pytest.mark.parametrize("default_file_name", [False, True])
def test_a_snapshot_that_redis_wrote_does_not_roll_the_state_back(tmp_path, caplog, default_file_name):
    arguments = ["--dbfilename", "dump.rdb"] if default_file_name else []
    with RedisServer(tmp_path / "redis", arguments=arguments) as server, redis.Redis.from_url(server.url) as client:
        client.hset(RedisKeys(SETTINGS.prefix).metadata, "format", STATE_FORMAT)
        client.save()
        client.set("value", "after the snapshot")
    if default_file_name:
        (tmp_path / "redis" / MARKER_FILE).unlink()
    (tmp_path / "redis" / "temp-123.rdb").write_bytes(b"REDIS")  # What an interrupted BGSAVE leaves.
    for _ in range(2):
        with start_redis(tmp_path) as client:
            assert client.get("value") == b"after the snapshot"
    assert "dump.rdb.saved is not loaded" in caplog.text
