"""The output tables and their outbox batches, against a real Redis."""

import pytest

from streamer.outputs import Candidate, Candidates, Identity, IdentityTombstone, Match, Output
from streamer.runtime.common.errors import FenceLostError
from streamer.runtime.output.tables import CHUNK_ROW_COUNT, OutputTables
from streamer.runtime.storage import outbox
from streamer.runtime.storage.fencing import Fence
from streamer.runtime.storage.transaction import Transaction

pytestmark = pytest.mark.live

ROW_COUNT = 2 * CHUNK_ROW_COUNT + 7


def build_outputs(probability):
    """Return ROW_COUNT lists, and then one match."""
    lists = [Candidates("a", str(index), "b", [Candidate("x", probability)]) for index in range(ROW_COUNT)]
    outputs = [Output("candidates", f"a/{row.account}/b", row) for row in lists]
    return [*outputs, Output("matches", "a/0/b", Match("a", "0", "b", "x", probability, {}, "m"))]


def publish_outputs(tables, fence, outputs):
    transaction = Transaction()
    tables.publish_outputs(transaction, outputs, oldest_change_time=5)
    fence.commit(transaction)


def test_many_outputs_are_committed_in_fenced_chunks_with_each_key_once(store):
    fence = Fence(store, "match")
    tables = OutputTables(store, fence.commit)
    publish_outputs(tables, fence, build_outputs(0.5) + build_outputs(0.9))
    publish_outputs(tables, fence, build_outputs(0.9))
    batches = [outbox.decode_batch(batch) for batch in store.redis.lrange(store.keys.outbox, 0, -1)]
    assert [len(batch.records) for batch in batches] == [CHUNK_ROW_COUNT + 1, CHUNK_ROW_COUNT, 7]
    assert {batch.oldest_change_time for batch in batches} == {5}
    sent_rows = {record.key: record.value for batch in batches for record in batch.records if record.role != "matches"}
    assert sent_rows == store.redis.hgetall(store.keys.get_table_key("candidates"))
    assert all(b'"probability":0.9}' in row for row in sent_rows.values())

    Fence(store, "match")
    with pytest.raises(FenceLostError):
        tables.publish_outputs(Transaction(), build_outputs(0.1))
    assert sent_rows == store.redis.hgetall(store.keys.get_table_key("candidates"))


def test_republished_identity_tombstone_repeats_the_latest_merged_into(store):
    fence = Fence(store, "match")
    tables = OutputTables(store, fence.commit)
    for merged_into, expected_header in (("survivor", b"survivor"), (None, None)):
        publish_outputs(tables, fence, [Output("identities", "id", Identity("id", [], []))])
        publish_outputs(tables, fence, [IdentityTombstone("id", merged_into)])
        transaction = Transaction()
        tables.republish_keys(transaction, [b"identities/id"])
        fence.commit(transaction)
        for batch in store.redis.lrange(store.keys.outbox, -2, -1):
            [record] = outbox.decode_batch(batch).records
            assert (record.value, dict(record.headers).get("merged_into")) == (None, expected_header)
