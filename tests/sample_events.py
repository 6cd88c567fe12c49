"""Events for tests against a running deployment. An account name is "network/account"."""

import time

from tests.events import build_event, build_label, encode_json_records


def encode_event(event_type, account_name, /, **fields):
    """Return an event as a JSON record. It has the current time, unless `fields` has a `time`."""
    event = build_event(event_type, account_name) | {"time": time.time()} | fields
    [record] = encode_json_records([event])
    return record


def encode_label(account_name, other_name, same=True):
    """Return a label with the current time, as a JSON record."""
    [record] = encode_json_records([build_label(account_name, other_name, same) | {"time": time.time()}])
    return record


def build_person_events(forum_id, chat_id, name, handle, words):
    """Return the events of one person's two accounts.

    The accounts agree in name, words and timing, and each follows its side of the labelled pair in SAMPLE_EVENTS.
    """
    events = []
    for network, account_id, friend_id in (("forum", forum_id, "77"), ("chat", chat_id, "u9")):
        account = {"network": network, "account": account_id}
        events.append(account | {"type": "profile", "handle": handle, "name": name, "bio": f"Mostly {words}"})
        events.append(account | {"type": "follow", "target": friend_id, "mutual": True})
        for day in range(1, 29, 4):
            post_time = f"2026-03-{day:02}T09:00:00Z"
            events.append(account | {"type": "post", "id": f"p{day}", "time": post_time, "text": f"More {words}"})
    return events


SAMPLE_EVENTS = [
    *build_person_events("41", "u3", "Ann Lee", "ann_lee", "bonsai juniper repotting akadama"),
    {"type": "profile", "network": "forum", "account": "77", "handle": "raj_mehta", "name": "Raj Mehta"},
    {"type": "profile", "network": "chat", "account": "u9", "handle": "rajm", "name": "Raj M."},
    {
        "type": "label",
        "network": "forum",
        "account": "77",
        "other_network": "chat",
        "other_account": "u9",
        "same": True,
    },
]
