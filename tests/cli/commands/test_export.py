"""`streamer export --account`, on a running deployment."""

import json

import pytest

from tests.cluster import ClusterFixture
from tests.events import build_event, build_label
from tests.sample_events import SAMPLE_EVENTS

pytestmark = pytest.mark.live

TIME = "2026-03-30T09:00:00Z"
EVENTS = [
    build_label("forum/41", "forum/second", True),
    build_event("profile", "forum/41") | {"attributes": {"badge": "gold", "city": "Oslo"}},
    build_event("join", "forum/41") | {"group": "g1", "name": "Trees", "time": TIME},
    build_event("comment", "forum/41") | {"id": "c", "text": "Nice pot", "mentions": ["77"], "time": TIME},
    build_event("unfollow", "forum/41") | {"target": "9", "time": TIME},
    build_event("like", "forum/9") | {"target": "p1", "target_account": "41", "time": TIME},
    *(build_label("forum/41", f"chat/no{index}", False) | {"author": "kim", "time": TIME} for index in range(8)),
]


def test_account_file_has_everything_stored_and_after_an_erase_only_its_time(create_settings, tmp_path):
    def export_account(name):
        result = cluster.run_cli("export", "--account", name, "--out", tmp_path)
        assert result.exit_code == 0, result.output
        return json.loads((tmp_path / "account.json").read_text())

    settings = create_settings(shards=3, duplicates=["forum"], attributes={"badge": {"type": "identifier"}})
    with ClusterFixture(settings, tmp_path) as cluster:
        cluster.start_worker()
        cluster.publish_events(SAMPLE_EVENTS + EVENTS, wait=True)
        data = export_account("Forum/41")
        assert data["profile"]["name"] == "Ann Lee"
        assert data["attributes"] == {"badge": ["***"], "city": ["Oslo"]}
        assert [(group["group"], group["name"]) for group in data["groups"]] == [("g1", "Trees")]
        assert len(data["entries"]) == 8
        assert data["entries"][-1] == {"kind": "comment", "time": TIME, "words": "nice pot", "accounts": ["forum/77"]}
        assert {follow["account"]: follow["ended"] for follow in data["follows"]} == {
            "forum/77": False,
            "forum/9": True,
        }
        assert data["followers"] == ["forum/77"]
        assert data["interactions_received"] == {"forum/9": 1}
        labels = sorted((label["account"], label["same"], label["author"]) for label in data["labels"])
        assert labels == [*((f"chat/no{index}", False, "kim") for index in range(8)), ("forum/second", True, None)]
        assert [group["accounts"] for group in data["duplicates"]] == [["41", "second"]]
        assert data["matches"] == [cluster.read_stored_table("matches")["forum/41/chat"]]
        assert data["identities"][0]["accounts"][0] == {"network": "chat", "account": "u3"}
        assert data["history"][-1]["kind"] == "new"
        lists = {row["account"]: [item["account"] for item in row["candidates"]] for row in data["candidates"]}
        assert (lists["41"][0], lists["u3"]) == ("u3", ["41"])

        assert cluster.run_cli("erase", "forum/41").exit_code == 0
        data = export_account("forum/41")
        assert {field for field, value in data.items() if value} == {"network", "account", "erasure"}
        assert "41" not in {entry["other_account"] for entry in export_account("chat/u3")["history"]}

        for name, exit_code, message in (("forum/nobody", 1, "nothing is stored"), ("41", 2, "NETWORK/ACCOUNT")):
            result = cluster.run_cli("export", "--account", name, "--out", tmp_path)
            assert (result.exit_code, message in result.output) == (exit_code, True)
