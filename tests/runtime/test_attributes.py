"""Attributes in a deployment of two workers."""

import json

import pytest

from tests.cluster import ClusterFixture
from tests.comparison.attributes.people import build_pairs, generate_birth_date, get_partners, link_events
from tests.engine.harness import build_posts
from tests.events import build_event, build_profile, encode_json_records
from tests.waiting import wait_until

pytestmark = pytest.mark.live

DECLARATIONS = {"email": {"type": "identifier"}, "phone": {"type": "identifier"}}


def build_attributes(owner):
    return {
        "email": f"owner{owner}@mail.example",
        "phone": f"+46 70 555 {owner:04}",
        "born": generate_birth_date(owner),
    }


def test_a_changed_attribute_makes_and_withdraws_a_match_as_in_link(create_settings, tmp_path):
    def build_fields(number, network):
        owner = number + 1000 * (number >= 40 and network == "chat")
        return {"attributes": build_attributes(owner) | {"town": f"tromsdalen {owner % 7}"}}

    batches = [
        build_pairs(range(60), build_fields) + build_posts("forum/10", "chat/10"),
        [
            build_profile("chat/50", 1, attributes=build_attributes(50)),
            build_profile("chat/0", 1, attributes=build_attributes(2000)),
            build_profile("chat/1", 1, attributes=None),
            build_profile("chat/2", 1, discoverable=False),
            build_event("erase", "chat/3", 1),
        ],
    ]
    with ClusterFixture(create_settings(attributes=DECLARATIONS), tmp_path) as cluster:
        for _ in range(2):
            cluster.start_worker()
        wait_until(cluster.has_stable_group)
        for batch, expected_numbers in zip(batches, (range(40), [*range(4, 40), 50]), strict=True):
            cluster.send_events(encode_json_records(batch), wait=True)
            matches = [row for row in cluster.read_published_table("matches").values() if row["network"] == "forum"]
            partners = {int(match["account"]): int(match["other_account"]) for match in matches}
            assert partners == {number: number for number in expected_numbers}
            assert all(match["corroborated"] and match["evidence"]["attributes"] > 0 for match in matches)
        assert partners == get_partners(link_events(batches[0] + batches[1], attributes=DECLARATIONS))
        cluster.check_outputs()

        assert "mail.example" not in str(cluster.dump_redis_as_text())
        tables = [cluster.read_published_table(table) for table in ("matches", "candidates", "identities")]
        published_text = json.dumps(tables) + str(cluster.read_worker_logs())
        assert "tromsdalen" not in published_text
        assert "mail.example" not in published_text
