"""The state store: its format check, fencing and atomic commits."""

from contextlib import closing
from tempfile import TemporaryDirectory

import pytest

from streamer.local.servers import RedisServer
from streamer.runtime.common.errors import StateConflictError
from streamer.runtime.storage.fencing import Fence
from streamer.runtime.storage.keys import STATE_FORMAT
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import Settings
from tests.redis_failover import use_redis_6_2
from tests.runtime import format_fixtures
from tests.sample_events import encode_label

pytestmark = pytest.mark.live


def test_state_of_an_unknown_format_is_rejected_and_not_modified(cluster):
    cluster.store.redis.hset(cluster.store.keys.metadata, "format", STATE_FORMAT + 1)
    initial_content = cluster.dump_redis_as_text()
    for command in (["status"], ["recover"], ["models", "--unpin"], ["export", "--out", cluster.directory], ["worker"]):
        result = cluster.run_cli(*command)
        assert result.exit_code == 1
        assert f"format {STATE_FORMAT + 1}" in result.output
    assert cluster.dump_redis_as_text() == initial_content


def test_fence_rejects_a_former_owner_and_an_owner_whose_commit_was_lost(cluster):
    store = cluster.store
    store.redis.hset(store.keys.metadata, "format", STATE_FORMAT)
    former_owner = Fence(store, "role")
    current_owner = Fence(store, "role")
    earlier_token = store.redis.hget(store.keys.fences, "role")

    def commit_value(fence, value):
        transaction = Transaction()
        transaction.set_hash_fields(store.keys.counters, ((index, value) for index in range(10_000)))
        fence.commit(transaction)

    commit_value(current_owner, "current")
    with pytest.raises(StateConflictError):
        commit_value(former_owner, "former")

    store.redis.hset(store.keys.fences, "role", earlier_token)  # As if Redis had lost the last commit.
    with pytest.raises(StateConflictError):
        commit_value(current_owner, "again")
    assert store.redis.hvals(store.keys.counters) == [b"current"] * 10_000


@pytest.mark.parametrize("redis_version", ["6.2", "default"])
def test_commit_of_over_a_million_arguments_is_atomic(redis_version, tmp_path, monkeypatch):
    if redis_version == "6.2":
        use_redis_6_2(monkeypatch)
    values = {b"%d" % index: b"\0\xff" * (index % 3) for index in range(550_000)} | {b"large": bytes(3 << 20)}
    with RedisServer(tmp_path) as server, closing(StateStore(Settings(redis=server.url))) as store:
        assert redis_version == "default" or store.redis.info()["redis_version"].startswith(redis_version)
        store.redis.hset(store.keys.metadata, "format", STATE_FORMAT)

        def commit_values(expected_length):
            transaction = Transaction()
            transaction.add_precondition(expected_length, "HLEN", store.keys.account_summaries)
            transaction.set_hash_fields(store.keys.account_summaries, values.items())
            transaction.add_command("HINCRBYFLOAT", store.keys.counters, "é", 0.25)
            return store.commit(transaction)

        with pytest.raises(StateConflictError):
            commit_values(1)
        assert not store.redis.exists(store.keys.account_summaries, store.keys.counters)
        assert commit_values(0) == b"0.25"
        assert store.redis.hgetall(store.keys.account_summaries) == values
        assert store.redis.hkeys(store.keys.counters) == ["é".encode()]


@pytest.mark.parametrize("version", range(1, STATE_FORMAT + 1))
def test_worker_resumes_from_the_state_of_each_released_format(cluster, version):
    format_fixtures.load_format_fixture(cluster, version)
    initial_matches = cluster.read_stored_table("matches")
    assert initial_matches["forum/41/chat"]["other_account"] == "u3"
    cluster.start_worker()
    cluster.send_events([encode_label("forum/77", "chat/u9"), encode_label("forum/gone", "chat/u8")], wait=True)
    matches = cluster.read_stored_table("matches")
    assert matches.keys() == initial_matches.keys() | {"forum/77/chat", "chat/u9/forum"}
    assert cluster.deployment.describe_account("forum/41")
    assert cluster.deployment.get_account_summaries(["forum/unfolded"])  # It was in the changelog only.
    assert "bonsai" in repr(cluster.deployment.get_interests("forum/41"))
    cluster.check_outputs()


def test_transaction_is_committed_through_a_unix_socket(tmp_path):
    # `tmp_path` may exceed the limit on the length of a socket path.
    with TemporaryDirectory() as socket_directory:
        socket_path = f"{socket_directory}/redis.sock"
        with RedisServer(tmp_path, arguments=["--unixsocket", socket_path]):
            store = StateStore(Settings(redis=f"unix://{socket_path}"))
            transaction = Transaction()
            transaction.add_command("RPUSH", "list", "é", b"\0", 2**63, 0.5)
            store.commit(transaction, expected_format="")
            assert store.redis.lrange("list", 0, -1) == ["é".encode(), b"\0", b"9223372036854775808", b"0.5"]
            store.close()
