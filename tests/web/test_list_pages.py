"""The search results, the identities, the feed and the rejected records, in a real browser."""

import re

import pytest
from kafka import KafkaProducer
from playwright.sync_api import expect

from streamer.runtime.kafka import topics
from tests.events import build_event, build_label, build_profile, encode_json_records
from tests.web.pages import open_page, wait_until_loaded

pytestmark = pytest.mark.live


@pytest.fixture(scope="module", autouse=True)
def _publish_accounts(cluster):
    """Publish more identities than fit on two pages, and labels that lead from one account to three on `chat`."""
    events = [
        build_profile("forum/x1", name="Ileana Ros-Lehtonen", handle="xq_bonsai77"),
        build_profile("chat/x1", name="Maximiliana Featherstonehaugh"),
        *(build_label("forum/x1", f"{network}/x1", True) for network in ("chat", "photos", "blog")),
        build_label("photos/x1", "chat/x2", True),
        build_label("blog/x1", "chat/x3", True),
        *(build_label(f"forum/filler{index}", f"chat/filler{index}", True) for index in range(75)),
    ]
    cluster.publish_events(events, wait=True)


@pytest.mark.parametrize("text", ["lehtonen", "ros ileana", "xqbonsai77"])
def test_search_finds_any_word_of_a_name_and_any_part_of_a_handle(cluster, page, text):
    open_page(page, cluster, "")
    page.get_by_label("Search accounts").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator("a.row").first).to_contain_text("Ileana Ros-Lehtonen")


@pytest.mark.parametrize("width", [390, 640, 960, 1440])
def test_feed_shows_whole_names(cluster, page, width):
    page.set_viewport_size({"width": width, "height": 900})
    open_page(page, cluster, "")
    names = page.locator(".change b.truncate")
    assert names.count() > 0
    is_cut = """(names) => names.map((name) => {
        name.textContent = "Maximiliana Featherstone";
        return name.scrollWidth > name.clientWidth;
    })"""
    assert not any(names.evaluate_all(is_cut))


def test_identities_are_counted_filtered_complete_and_current(cluster, page):
    open_page(page, cluster, "identities")
    expect(page.get_by_text(f"{cluster.deployment.count_rows('identities')} identities")).to_be_visible()
    page.get_by_label("Filter by name, handle or id").fill("lehtonen")
    page.get_by_label("With a match left out").check()
    rows = page.locator(".rows > .row")
    expect(rows).to_have_count(1)
    [identity] = cluster.call_api("identities", q="lehtonen", left_out="true")["items"]
    assert len(identity["left_out"]) >= 2  # The labels leave out two, and inferred matches may add to them.
    expect(rows.get_by_text("Match left out")).to_have_count(len(identity["left_out"]))

    page.get_by_label("With a match left out").uncheck()
    cluster.publish_events([build_event("erase", "chat/x1") | {"time": None}])
    expect(page.locator("main")).not_to_contain_text("Featherstonehaugh")
    expect(rows).to_contain_text("Ileana")


def test_back_returns_to_the_same_row_of_the_identities(cluster, page):
    open_page(page, cluster, "identities")
    rows = page.locator(".rows > .row")
    for row_count in (60, 90):
        page.get_by_role("button", name="Show more").click()
        expect(rows).to_have_count(row_count)
    row = page.locator(f"[data-key='{rows.nth(70).get_attribute('data-key')}']")
    row.scroll_into_view_if_needed()
    row_top = row.bounding_box()["y"]
    row.get_by_role("link").first.click()
    expect(page.get_by_role("region", name="Neighbours")).to_be_visible()
    page.go_back()
    expect(rows).to_have_count(90)
    wait_until_loaded(page)
    assert row.bounding_box()["y"] == pytest.approx(row_top, abs=2)


def test_rejected_records_are_grouped_by_cause_with_the_way_to_resend(cluster, page):
    records = [
        *encode_json_records(build_event(f"secret{index}", "forum/1") for index in range(60)),
        *(b" " * index + b"{]" for index in range(7)),
        b'{"type": "post", "network": "forum", "account": "1"}',
    ]
    producer = KafkaProducer(bootstrap_servers=cluster.settings.kafka)
    for record in records:
        producer.send(topics.list_event_topics(cluster.settings)[0], record)
    producer.close()
    open_page(page, cluster, "")
    panel = page.get_by_role("region", name="Rejected records")
    expected_rows = [r"Invalid value … - at \$\.type60$", "JSON is malformed.*7$", "missing required field id1$"]
    expect(panel.locator(".row")).to_have_text(list(map(re.compile, expected_rows)))
    expect(panel).to_contain_text("streamer dead-letters --resend")
