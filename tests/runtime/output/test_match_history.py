"""The history of matches, as the output tables write it to a real Redis."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from streamer.outputs import Match, MatchTombstone, Output, format_match_key
from streamer.runtime.output.match_history import MAX_ENTRIES_PER_PAIR, MatchHistory
from streamer.runtime.output.tables import OutputTables
from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction
from streamer.state.account_keys import build_key_hasher
from streamer.state.erasures import FOREVER
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.live


def build_rows(account, other_account, probability=0.95, name_weight=5.0, model="m1"):
    """Return both rows of the match of a/`account` and b/`other_account`."""
    matches = [
        Match("a", account, "b", other_account, probability, {"name": name_weight}, model),
        Match("b", other_account, "a", account, probability, {"name": name_weight}, model),
    ]
    return [Output("matches", format_match_key(match), match) for match in matches]


def publish_outputs(store, outputs):
    transaction = Transaction()
    OutputTables(store, store.commit).publish_outputs(transaction, outputs)
    store.commit(transaction)


def read_entries(store, account_name):
    return MatchHistory(store, b"").read_entries(account_name)


def list_changes(store, account_name):
    return [(entry.kind, entry.other_account) for entry in read_entries(store, account_name)]


def erase_account(store, account_name, cutoff=FOREVER):
    transaction = Transaction()
    MatchHistory(store, b"").erase_accounts(transaction, {build_key_hasher(b"")(account_name.encode()): cutoff})
    store.commit(transaction)


def test_both_accounts_have_each_change_with_its_evidence_model_and_reason(store):
    publish_outputs(store, build_rows("1", "x"))
    for probability in (0.954, 0.958, 0.96):  # Only the last is 0.01 from the recorded one.
        publish_outputs(store, build_rows("1", "x", probability))
    publish_outputs(store, build_rows("1", "x", 0.96, name_weight=7.0))
    store.redis.hset(store.keys.metadata, "live", "m2")
    publish_outputs(store, [MatchTombstone("b/x/a", "label"), *build_rows("1", "y", 1.0, model="m2")])

    entries = read_entries(store, "a/1")
    assert [
        (entry.kind, entry.other_account, entry.probability, entry.evidence["name"], entry.model, entry.reason)
        for entry in entries
    ] == [
        ("new", "y", 1.0, 5.0, "m2", None),
        ("withdrawn", "x", 0.96, 7.0, "m2", "label"),
        ("changed", "x", 0.96, 7.0, "m1", None),
        ("changed", "x", 0.96, 5.0, "m1", None),
        ("new", "x", 0.95, 5.0, "m1", None),
    ]
    reversed_pair = {"network": "b", "account": "x", "other_network": "a", "other_account": "1"}
    assert read_entries(store, "b/x") == [replace(entry, **reversed_pair) for entry in entries[1:]]


def test_a_pair_keeps_its_first_match_and_its_latest_changes(store):
    last_index = MAX_ENTRIES_PER_PAIR + 5
    for index in range(last_index + 1):
        publish_outputs(store, build_rows("1", "x", model=str(index)))
    expected_indices = [*range(last_index, 6, -1), 0]
    assert [int(entry.model) for entry in read_entries(store, "a/1")] == expected_indices


def test_erasure_removes_former_pairs_from_both_accounts_and_keeps_what_follows_a_restore(store):
    publish_outputs(store, build_rows("1", "x"))
    publish_outputs(store, [MatchTombstone("b/x/a", "competitor"), *build_rows("1", "y")])
    erase_account(store, "b/x")
    assert list_changes(store, "a/1") == [("new", "y")]

    restore_time = round(read_entries(store, "a/1")[0].time * 1e6) + 1
    publish_outputs(store, [MatchTombstone("a/1/b", "removed"), MatchTombstone("b/y/a", "removed")])
    publish_outputs(store, build_rows("1", "y", 0.99))
    erase_account(store, "b/y", restore_time)
    assert [entry.probability for entry in read_entries(store, "a/1")] == [0.99]

    erase_account(store, "a/1")
    assert not store.redis.exists(store.keys.history, store.keys.history_index)


def test_expired_entries_are_removed_while_nothing_changes(store):
    publish_outputs(store, [row for index in range(2500) for row in build_rows(str(index), str(index))])
    assert store.redis.hlen(store.keys.history) == 2500
    with closing(StateStore(replace(store.settings, history_retention="0.5s"))) as expiring_store:

        def is_history_empty():
            publish_outputs(expiring_store, [])
            return not store.redis.exists(store.keys.history, store.keys.history_index)

        wait_until(is_history_empty, SHORT_TIMEOUT_SECONDS)
