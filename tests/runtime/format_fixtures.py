"""Redis dumps of a small deployment, one for each released state format.

Before releasing a new format, write its fixture:  python -m tests.runtime.format_fixtures
"""

import lzma
import tempfile
from pathlib import Path

import msgspec

from streamer.local.servers import KafkaServer, RedisServer
from streamer.runtime.recovery import bootstrap
from streamer.runtime.storage import changelog
from streamer.runtime.storage.keys import STATE_FORMAT
from streamer.runtime.storage.transaction import Transaction
from streamer.settings import Settings
from streamer.state.event_encoder import EventEncoder
from tests.cluster import ClusterFixture
from tests.sample_events import encode_event, encode_label

_WRITERS_BY_TYPE = {
    b"string": lambda redis, key, value: redis.set(key, value),
    b"hash": lambda redis, key, fields: redis.hset(key, mapping=fields),
    b"list": lambda redis, key, items: redis.rpush(key, *items),
    b"set": lambda redis, key, members: redis.sadd(key, *members),
    b"zset": lambda redis, key, members: redis.zadd(key, dict.fromkeys(members, 0)),
    b"stream": lambda redis, key, entries: [redis.xadd(key, fields, entry_id) for entry_id, fields in entries],
}


def _get_fixture_path(version):
    return Path(__file__).with_name(f"format-{version}.msgpack.xz")


def load_format_fixture(cluster, version):
    """Load the dump of state format `version` into the cluster's Redis.

    Its offsets refer to other topics than the cluster's, so a worker must republish its tables.
    """
    dump = msgspec.msgpack.decode(lzma.decompress(_get_fixture_path(version).read_bytes()))
    for key, (key_type, content) in dump.items():
        _WRITERS_BY_TYPE[key_type](cluster.store.redis, cluster.store.keys.prefix + key, content)


def write_format_fixture(cluster):
    """Populate `cluster`, and save its Redis keys as the fixture of the current state format."""
    worker = cluster.start_worker()
    checkpointed_events = [
        encode_event("profile", "forum/41", handle="ann_lee", name="Ann Lee"),
        encode_event("profile", "chat/u3", handle="ann.lee", name="Ann Lee"),
        *(encode_event("post", name, id="p1", text="Repotted the bonsai") for name in ("forum/41", "chat/u3")),
        encode_event("follow", "forum/41", target="77"),
        encode_event("join", "forum/41", group="trees", name="Small trees"),
        encode_label("forum/41", "chat/u3"),
        encode_event("erase", "forum/gone"),
    ]
    cluster.send_events(checkpointed_events, wait=True)
    cluster.stop_worker(worker, gracefully=True)

    # This account is in the changelog only. Tests look up the same id in the fixtures of all formats.
    changelog_event = encode_event("profile", "forum/unfolded", name="Only In The Changelog")
    updates = EventEncoder(bootstrap.get_hash_secret(cluster.store)).encode_records([changelog_event])[0]
    transaction = Transaction()
    changelog.append_updates(cluster.store, transaction, updates)
    cluster.store.commit(transaction)

    # Models have a format of their own, and a worker that finds none starts from the pretrained model.
    dump = {key: value for key, value in cluster.dump_redis().items() if not key.startswith(("model", "plan"))}
    _get_fixture_path(STATE_FORMAT).write_bytes(lzma.compress(msgspec.msgpack.encode(dump)))


def main():
    """Write the fixture of the current state format, using temporary servers."""
    with (
        tempfile.TemporaryDirectory() as directory,
        KafkaServer(Path(directory, "kafka")) as kafka,
        RedisServer(Path(directory, "redis")) as redis,
        ClusterFixture(Settings(kafka=kafka.address, redis=redis.url, shards=2), Path(directory)) as cluster,
    ):
        write_format_fixture(cluster)


if __name__ == "__main__":
    main()
