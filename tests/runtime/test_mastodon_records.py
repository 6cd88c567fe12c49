"""Mastodon records that reach a deployment in separate runs of `streamer send`."""

import json
import math
import time

import pytest

from streamer.runtime.storage.checkpoint import load_shard_snapshot
from streamer.state.attributes import decode_profile
from tests.connectors.fediverse.records import FEBRUARY, JANUARY, MARCH, MastodonUser

pytestmark = pytest.mark.live


def send_records(cluster, *records):
    path = cluster.directory / "records.json"
    path.write_text(json.dumps(records))
    assert cluster.run_cli("send", path).exit_code == 0


def load_accounts(cluster):
    """Return each stored account's profile and follow count, by account id."""
    cluster.wait_for_barrier()
    accounts = {}
    for shard_index in range(cluster.settings.shards):
        shard = load_shard_snapshot(cluster.store, shard_index)
        account_indices = shard.get_all_indices()
        names = shard.get_names(account_indices)
        follow_counts = shard.get_followed_keys(account_indices).size
        for name, attributes, follow_count in zip(names, shard.attributes, follow_counts, strict=True):
            if name:
                accounts[name.removeprefix("mastodon/")] = decode_profile(attributes) | {"follow_count": follow_count}
    return accounts


def test_opt_outs_handles_and_deletes_hold_across_runs(cluster, pretrained_model_path):
    updated = MastodonUser("updated")
    refetched = MastodonUser("refetched")
    numeric = MastodonUser("numeric", number=1160001)
    split = MastodonUser("split", "toot.clay.example", "clay.example")
    cluster.start_worker(model=pretrained_model_path)
    send_records(
        cluster,
        updated.build_update(MARCH, discoverable=False),
        {
            "type": "unfollow",
            "network": "mastodon",
            "account": updated.handle,
            "target": refetched.handle,
            "time": MARCH,
        },
        refetched.build_status(JANUARY, discoverable=False),
        numeric.build_status(JANUARY),
        split.build_account(),
    )
    send_records(
        cluster,
        updated.build_status(FEBRUARY),
        updated.build_actor(),
        updated.build_account(),
        updated.build_activity("Follow", refetched.uri),
        refetched.build_status(FEBRUARY),
        numeric.build_delete(),
        split.build_actor(),
    )
    accounts = load_accounts(cluster)
    assert accounts.keys() == {updated.account_id, refetched.account_id, split.account_id}
    assert accounts[updated.account_id]["discoverable"] is False
    assert accounts[updated.account_id]["follow_count"] == 0
    assert accounts[refetched.account_id]["discoverable"] is False
    assert accounts[split.account_id]["handle"] == "split@clay.example"

    send_records(cluster, refetched.build_update(math.ceil(time.time())))
    assert load_accounts(cluster)[refetched.account_id]["discoverable"] is True
