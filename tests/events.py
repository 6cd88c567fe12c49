"""Builders of input events.

An `account_name` is "network/account". A `day` counts from the start of 2025, and None means undated.
"""

import json

from hypothesis import HealthCheck, settings

START_TIME = 1_735_689_600
SECONDS_PER_DAY = 86_400


def run_seeded_examples(example_count):
    """Return Hypothesis settings with fixed examples, and no deadline because the first call may compile."""
    return settings(
        max_examples=example_count, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )


def build_event(event_type, account_name, day=0, **fields):
    network, account = account_name.split("/", 1)
    time = None if day is None else START_TIME + day * SECONDS_PER_DAY
    return {"type": event_type, "network": network, "account": account, "time": time} | fields


def build_profile(account_name, day=0, **fields):
    return build_event("profile", account_name, day, **fields)


def build_post(account_name, entry_id, text, day=0, **fields):
    return build_event("post", account_name, day, id=entry_id, text=text, **fields)


def build_follow(account_name, target, day=0, **fields):
    return build_event("follow", account_name, day, target=target, **fields)


def build_label(account_name, other_account_name, same, day=0, **fields):
    other_network, other_account = other_account_name.split("/", 1)
    fields |= {"other_network": other_network, "other_account": other_account, "same": same}
    return build_event("label", account_name, day, **fields)


def encode_json_records(events):
    return [json.dumps(event).encode() for event in events]
