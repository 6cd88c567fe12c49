"""Groups of duplicates in a deployment with several workers."""

import json

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from streamer.client import Client, RejectedEvents
from streamer.engine import Engine
from streamer.local.ports import find_free_port
from streamer.runtime.kafka import topics
from tests.cluster import ClusterFixture
from tests.duplicates.people import build_person, build_population, list_groups
from tests.events import build_event, build_label, build_profile
from tests.waiting import wait_until
from tests.web.conftest import browser, page  # noqa: F401
from tests.web.pages import build_query, open_page

pytestmark = pytest.mark.live


def check_web_server(cluster, browser_page):
    """Assert that the API and the dashboard show the only group, of forum/b and forum/p2."""
    with cluster.web_server:
        wait_until(cluster.is_web_server_ready)
        response = cluster.call_api("duplicates")
        assert [group["accounts"] for group in response["items"]] == [["b", "p2"]]
        assert response["cards"].keys() == {"forum/b", "forum/p2"}
        assert cluster.send_request("/api/pair", **build_query("chat/p2", "chat/p4")).status == 400

        open_page(browser_page, cluster, "")
        browser_page.get_by_role("link", name="Duplicates").click()
        expect(browser_page.locator("main").get_by_role("status")).to_have_text("1 group")
        browser_page.locator("main .row a").first.click()
        browser_page.get_by_role("region", name="Duplicates").get_by_role("link").click()
        expect(browser_page.locator(".decision h1")).to_have_text("Duplicates")


def test_groups_merge_and_split_as_in_the_library(create_settings, tmp_path, page):  # noqa: F811
    settings = create_settings(duplicates=("forum",), http_port=find_free_port())
    with ClusterFixture(settings, tmp_path) as cluster, Client(replace(settings, duplicates=())) as producer:
        with pytest.raises(RejectedEvents, match="`duplicates`"):
            producer.publish([build_label("forum/1", "forum/2", True)])
        workers = [cluster.start_worker(), cluster.start_worker()]
        subscription = cluster.client.duplicates()
        engine = Engine(settings)

        def apply_events(*events):
            producer.publish(events)
            cluster.wait_for_barrier()
            assert engine.add(events) == []
            engine.settle()
            rows = cluster.deployment.read_table("duplicates")
            assert rows.keys() == engine.tables["duplicates"].keys()
            assert list_groups(rows) == list_groups(engine.tables["duplicates"])
            return list_groups(rows)

        owners = {"1": "ann", "2": "ann", "3": "bob", "4": "bob"}
        profiles = [build_person(f"forum/{account}", owner) for account, owner in owners.items()]
        assert apply_events(*build_population(), *profiles) == [["1", "2"], ["3", "4"]]
        assert len(cluster.deployment.list_workers()) == 2
        merged_groups = apply_events(*(build_person(f"forum/{account}", "ann", 1) for account in "34"))
        assert merged_groups == [["1", "2", "3", "4"]]
        split_groups = apply_events(*(build_person(f"forum/{account}", "eve", 2) for account in "14"))
        assert split_groups == [["1", "4"], ["2", "3"]]
        assert apply_events(build_label("forum/1", "forum/4", False), build_event("erase", "forum/2", 3)) == []

        assert apply_events(build_person("forum/a", "p2", 1), build_person("forum/b", "p2", 1)) == [["a", "b", "p2"]]
        assert apply_events(build_profile("forum/a", 2, discoverable=False)) == [["b", "p2"]]
        records = [record for record in cluster.read_records("matches") if record.key == b"chat/p2/forum"]
        assert {record.value and json.loads(record.value)["other_account"] for record in records} == {"p2"}
        while subscription.poll():
            pass
        assert list_groups(subscription.table) == [["b", "p2"]]
        assert "They are duplicates" in cluster.run_cli("explain", "forum/b", "forum/p2").output
        check_web_server(cluster, page)
        cluster.check_outputs()
        assert json.loads((tmp_path / "export" / "duplicates.jsonl").read_text())["accounts"] == ["b", "p2"]

        for worker in workers:
            cluster.stop_worker(worker, gracefully=True)
        cluster.start_worker(duplicates="")
        cluster.wait_for_barrier()
        assert cluster.read_published_table("duplicates") == {}


def test_the_topic_is_required_only_with_the_setting(create_settings):
    for networks in ((), ("forum",)):
        roles = [topic.role for topic in topics.list_required_topics(create_settings(duplicates=networks))]
        assert ("duplicates" in roles) == bool(networks)
