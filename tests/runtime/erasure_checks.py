"""Checks that erased accounts of a simulated world are nowhere in a deployment."""

import re

from streamer.outputs import REQUIRED_TABLES
from streamer.runtime.recovery import bootstrap
from streamer.runtime.recovery.erasure_topic import read_erasure_topic
from streamer.state.event_encoder import EventEncoder

# A simulated id is a letter and digits. It is stored after its network's name, or as a JSON string.
_ACCOUNT_ID = re.compile(r'(?<=[a-z]{4}/)[a-z]\d+|(?<=")[a-z]\d+(?=")')


def find_unpublished_erasures(cluster, names):
    """Return those of the accounts `names` that the erasures topic lacks."""
    encoder = EventEncoder(bootstrap.get_hash_secret(cluster.store))
    published_keys = set(read_erasure_topic(cluster.settings).rows["key"].tolist())
    return [name for name in names if encoder.compute_account_key(*name.split("/")) not in published_keys]


def check_accounts_are_erased(cluster, names):
    """Assert that no account in `names` is in Redis, or in a row that compaction would keep in any partition."""
    erased_ids = {name.split("/")[1] for name in names}
    matched_ids = {match["account"] for match in cluster.read_stored_table("matches").values()}
    redis_ids = set(_ACCOUNT_ID.findall(cluster.dump_redis_as_text()))
    assert matched_ids <= redis_ids, "the pattern does not find stored accounts"
    assert not erased_ids & redis_ids, f"Redis has the erased accounts {erased_ids & redis_ids}"
    for table in REQUIRED_TABLES:
        for record in cluster.read_compacted_records(table):
            if record.value:
                found_ids = erased_ids.intersection(_ACCOUNT_ID.findall(f"{record.key} {record.value}"))
                assert not found_ids, f"{table}, partition {record.partition}, has the erased accounts {found_ids}"
    assert not find_unpublished_erasures(cluster, names)
    assert read_erasure_topic(cluster.settings).hash_key
