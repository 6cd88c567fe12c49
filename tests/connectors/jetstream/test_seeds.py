"""Which Bluesky accounts are discoverable, given the feed and the seeds."""

import json

import numpy as np
import pytest

from streamer.cli.inputs import InputFiles
from streamer.connectors.batches import Source
from streamer.engine import Engine
from streamer.state.attributes import decode_profile
from tests.connectors.jetstream.records import ANN, BOB, START_TIME, build_commit, build_message

POST = build_commit(5, "feed.post", "1", {"text": "Glazed a bowl"})
OPT_OUT = {"labels": {"values": [{"val": "!no-unauthenticated"}]}}
DELETION = build_message(10, "account", {"active": False, "status": "deleted"})
ACTIVATION = build_message(30, "account", {"active": True})
NEW_PROFILE = build_commit(31, "actor.profile", "self", {"displayName": "Ann"})


def read_profile(tmp_path, messages, other_files=(), account=ANN):
    """Return the profile that the engine stores for `account`, or None if it has no data of the account."""
    files = dict(other_files) | {"feed.jsonl": "\n".join(map(json.dumps, messages))}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    engine = Engine()
    inputs = InputFiles([Source(tmp_path / name) for name in files])
    inputs.read_events(engine.add)
    assert not inputs.statistics.rejected_count
    (index,) = engine.shard.key_index.get(np.array([engine.key("bluesky", account)]))
    return (decode_profile(engine.shard.attributes[index]) if index >= 0 else None) or None


def test_an_account_whose_profile_was_never_seen_is_not_discoverable(tmp_path):
    messages = [POST, build_commit(6, "graph.follow", "1", {"subject": BOB})]
    assert read_profile(tmp_path, messages) == {"discoverable": False}
    assert read_profile(tmp_path, messages, account=BOB) == {"discoverable": False}
    assert read_profile(tmp_path, [NEW_PROFILE, POST])["discoverable"]


@pytest.mark.parametrize(
    ("name", "text", "is_discoverable"),
    [
        ("s.csv", f"did,handle,labels\n{ANN},ann.example,", True),
        ("s.csv", f"did,handle,labels\n{ANN},ann.example,spam;!no-unauthenticated", False),
        ("s.csv", f"did,handle\n{ANN},ann.example", False),
        ("s.csv", f"did,handle,discoverable\n{ANN},ann.example,yes", True),
        ("s.json", json.dumps({"did": ANN, "handle": "ann.example", "labels": ["!no-unauthenticated"]}), False),
        ("s.json", json.dumps({"profiles": [{"did": ANN, "handle": "ann.example", "labels": []}]}), True),
        (
            "s.json",
            json.dumps(
                {"profiles": [{"did": ANN, "handle": "ann.example", "labels": [{"val": "!no-unauthenticated"}]}]}
            ),
            False,
        ),
    ],
)
def test_a_seed_gives_the_handle_and_says_whether_the_account_opted_out(tmp_path, name, text, is_discoverable):
    assert read_profile(tmp_path, [POST], {name: text}) == {"handle": "ann.example", "discoverable": is_discoverable}


def test_a_seed_never_lifts_an_opt_out_in_the_feed(tmp_path):
    seed = {"s.csv": f"did,handle,labels\n{ANN},ann.example,"}
    assert not read_profile(tmp_path, [build_commit(1, "actor.profile", "self", OPT_OUT)], seed)["discoverable"]


@pytest.mark.parametrize("messages", [[DELETION, ACTIVATION], [ACTIVATION, DELETION]])
def test_a_deleted_account_that_becomes_active_is_restored_without_its_old_data(tmp_path, messages):
    old_identity = build_message(1, "identity", {"handle": "old.example"})
    assert read_profile(tmp_path, [old_identity, *messages]) == {"active": True, "discoverable": False}
    assert read_profile(tmp_path, [*messages, NEW_PROFILE]) == {"active": True, "name": "Ann", "discoverable": True}


@pytest.mark.parametrize("messages", [[ACTIVATION, NEW_PROFILE], [DELETION, ACTIVATION, NEW_PROFILE]])
def test_an_activation_does_not_revoke_an_operators_erase(tmp_path, messages):
    erase = {"type": "erase", "network": "bluesky", "account": ANN, "time": START_TIME + 20}
    assert read_profile(tmp_path, messages, {"erase.jsonl": json.dumps(erase)}) is None
