"""Jetstream messages for tests."""

from datetime import UTC, datetime

START_TIME = 1_772_355_600
ANN = "did:plc:ann"
BOB = "did:plc:bob"


def build_message(elapsed_seconds, kind, body, did=ANN):
    """Return a version 1 message, dated `elapsed_seconds` after `START_TIME`."""
    return {"did": did, "time_us": round((START_TIME + elapsed_seconds) * 1e6), "kind": kind, kind: body}


def build_commit(elapsed_seconds, collection, record_key, record=None, did=ANN):
    """Return a message that creates `record`, or a deletion if `record` is None."""
    body = {"operation": "create" if record else "delete", "collection": f"app.bsky.{collection}", "rkey": record_key}
    if record:
        body["record"] = record
    return build_message(elapsed_seconds, "commit", body, did)


def convert_to_version_2(message, sequence_number):
    kind = message["kind"]
    payload = {
        "$type": f"network.bsky.jetstream.subscribeEvents#{kind}",
        "seq": sequence_number,
        "did": message["did"],
        "time": datetime.fromtimestamp(message["time_us"] / 1e6, UTC).isoformat(),
    }
    body = message[kind] if kind == "commit" else {kind: message[kind]}
    return {"$type": "message", "payload": payload | body}
