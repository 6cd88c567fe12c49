"""Hysteresis in a running worker, during a backfill of simulated data."""

import json

import pytest

from tests.cluster import ClusterFixture
from tests.sample_events import encode_event, encode_label
from tests.waiting import wait_until

pytestmark = pytest.mark.live

THRESHOLD = 0.5
ENTRY_PROBABILITY = 10 / 11


def check_identities(cluster):
    """Assert that the identities of two networks are exactly the published matches."""
    identities = cluster.read_stored_table("identities").values()
    identity_pairs = {frozenset(member["account"] for member in identity["accounts"]) for identity in identities}
    matches = cluster.read_stored_table("matches").values()
    assert identity_pairs == {frozenset((match["account"], match["other_account"])) for match in matches}


def find_marginal_candidates(cluster):
    """Return by key the rows of `candidates` whose best candidate is over the threshold, but under entry."""
    rows = cluster.read_stored_table("candidates")
    return {key: row for key, row in rows.items() if THRESHOLD + 0.1 < row["candidates"][0]["probability"] < 0.9}


def test_marginal_matches_are_held_until_a_barrier_but_labels_and_erasures_are_not(create_settings, world, tmp_path):
    with ClusterFixture(create_settings(threshold=THRESHOLD, staleness=3000), tmp_path) as cluster:
        cluster.start_worker()
        cluster.send_events(world.records())
        wait_until(lambda: cluster.deployment.get_status().doing == "holding marginal changes")
        assert cluster.deployment.get_status().lag["score"] > 0
        cluster.send_events([encode_label("one/1", "two/1")])
        wait_until(lambda: "one/1/two" in cluster.read_stored_table("matches"))
        first_probabilities = {}
        for record in cluster.read_records("matches"):
            if record.value:
                match = json.loads(record.value)
                pair = frozenset((match["account"], match["other_account"]))
                first_probabilities.setdefault(pair, match["probability"])
        assert min(first_probabilities.values()) > ENTRY_PROBABILITY - 0.01  # A pair's rows can differ by that much.

        held_keys = find_marginal_candidates(cluster).keys() - cluster.read_stored_table("matches").keys()
        erased_name, _, _ = min(held_keys).rpartition("/")
        cluster.send_events([encode_event("erase", erased_name)], wait=True)
        matches = cluster.read_stored_table("matches")
        assert min(held_keys) not in matches
        assert matches.keys() >= find_marginal_candidates(cluster).keys() != set()
        assert min(match["probability"] for match in matches.values()) >= THRESHOLD
        check_identities(cluster)
        cluster.check_outputs()


def test_marginal_matches_are_released_when_the_input_stops(create_settings, pretrained_model_path, world, tmp_path):
    settings = create_settings(threshold=THRESHOLD, staleness=9, model=pretrained_model_path)
    with ClusterFixture(settings, tmp_path) as cluster:
        cluster.start_worker()
        cluster.wait_for_barrier()
        cluster.send_events(world.records())
        wait_until(lambda: find_marginal_candidates(cluster))
        wait_until(lambda: cluster.read_stored_table("matches").keys() >= find_marginal_candidates(cluster).keys())
        wait_until(lambda: cluster.deployment.get_status().doing == "running")
