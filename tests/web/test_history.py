"""The history of matches over HTTP and through the client, on a running deployment."""

import msgspec
import pytest

from tests.sample_events import encode_event, encode_label
from tests.web.test_api import iterate_pages, list_all_items

pytestmark = pytest.mark.live

ACCOUNT = {"network": "forum", "account": "audited"}


def test_history_is_paged_filtered_by_pair_and_erased_on_both_sides(cluster):
    for other_name, same in (("chat/former", True), ("chat/former", False), ("chat/current", True)):
        cluster.send_events([encode_label("forum/audited", other_name, same)], wait=True)

    items = list_all_items(cluster, "history", **ACCOUNT)
    changes = [(item["kind"], item["other_account"], item["reason"]) for item in items if item["kind"] != "changed"]
    assert changes == [("new", "current", None), ("withdrawn", "former", "label"), ("new", "former", None)]
    assert items[0]["model"] == cluster.store.read_metadata()["live"]
    assert list(iterate_pages(cluster, "history", limit=1, **ACCOUNT)) == [[item] for item in items]
    assert msgspec.to_builtins(cluster.client.read_history("Forum", "audited")) == items
    current_items = [item for item in items if item["other_account"] == "current"]
    pair = ACCOUNT | {"other_network": "chat", "other_account": "current"}
    assert list_all_items(cluster, "history", **pair) == current_items
    assert cluster.send_request("/api/history", cursor="first", **ACCOUNT).status == 400

    cluster.send_events([encode_event("erase", "chat/former")], wait=True)
    assert "chat/former" not in cluster.dump_redis_as_text()
    assert list_all_items(cluster, "history", network="chat", account="former") == []
    assert list_all_items(cluster, "history", **pair) == list_all_items(cluster, "history", **ACCOUNT)
