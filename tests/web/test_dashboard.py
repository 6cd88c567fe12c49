"""The dashboard, in a real browser."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.sample_events import build_person_events
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until
from tests.web.pages import wait_until_loaded

pytestmark = pytest.mark.live

PAIR_QUERY = urlencode({"network": "forum", "account": "41", "other_network": "chat", "other_account": "u3"})
PAGE_PATHS = [
    "",
    "identities",
    "duplicates",
    "labels",
    "link?network=forum&account=41",
    "search?q=a",
    "account?network=forum&account=41",
    f"pair?{PAIR_QUERY}",
    f"review?{PAIR_QUERY}",
]


def test_match_is_shown_explained_and_withdrawn_from_subscribers_when_rejected(cluster, page):
    def has_subscribed_match():
        subscription.poll(0.1)
        match = subscription.table.get("forum/d1/chat")
        return match and match.other_account == "d2"

    subscription = cluster.client.matches()
    page.goto(cluster.http_url)
    wait_until_loaded(page)
    page.evaluate("window.neverReloaded = true")
    events = build_person_events("d1", "d2", "Ingrid Vasquez-Oyelaran", "ivo_looms", "weaving heddle warp selvedge")
    cluster.publish_events(events, wait=True)
    assert wait_until(has_subscribed_match, SHORT_TIMEOUT_SECONDS)
    page.locator(".change", has_text="Ingrid Vasquez-Oyelaran").first.dispatch_event("click")

    expect(page.get_by_role("heading", name="Matched", exact=True)).to_be_visible()
    expect(page.get_by_text("Corroborated", exact=True)).to_be_visible()
    expect(page.locator(".waterfall .step.good").first).to_be_visible()
    expect(page.locator(".friends")).to_contain_text("Raj Mehta")
    expect(page.get_by_role("region", name="What they have in common")).to_contain_text("heddle")

    page.get_by_role("link", name="Review this pair").press("Enter")
    expect(page.get_by_role("heading", name="Same owner?")).to_be_visible()
    page.keyboard.press("d")
    assert wait_until(lambda: not has_subscribed_match(), SHORT_TIMEOUT_SECONDS)

    expect(page.get_by_text("1 pair labelled")).to_be_visible()
    page.keyboard.press("u")
    assert wait_until(has_subscribed_match, SHORT_TIMEOUT_SECONDS)
    expect(page.get_by_text("0 pairs labelled")).to_be_visible()
    expect(page.get_by_role("button", name="Same", exact=True)).to_be_enabled()  # A key is ignored until then.
    page.keyboard.press("s")
    assert wait_until(
        lambda: has_subscribed_match() and subscription.table["forum/d1/chat"].probability == 1, SHORT_TIMEOUT_SECONDS
    )
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".change.withdrawn", has_text="Ingrid").first).to_contain_text("by a label")
    expect(page.get_by_text("Oldest pending change")).to_be_visible()
    assert page.evaluate("window.neverReloaded")


def test_skipping_shows_another_pair_and_sends_no_label(cluster, page):
    page.goto(f"{cluster.http_url}/#/review?{PAIR_QUERY}")
    expect(page.get_by_role("region", name="Profile on forum")).to_contain_text("Ann Lee")
    request_methods = []
    page.on("request", lambda request: request_methods.append(request.method))
    page.keyboard.press("k")
    expect(page.get_by_text("Skipped: Ann Lee")).to_be_visible()
    wait_until_loaded(page)
    expect(page.locator(".halves").first).not_to_contain_text("Ann Lee")
    assert "POST" not in request_methods


def test_markup_in_names_is_shown_as_text_and_unusual_ids_are_unmodified(cluster, page):
    name = "<img src=x onerror=alert(1)>"
    account_ids = ("9007199254740993", "../a/b?c=<d>&e#f")
    events = build_person_events(*account_ids, name, "<script>alert(3)</script>", "</p><b>marimba</b> mallets rosewood")
    events.append({"type": "profile", "network": "forum", "account": account_ids[0], "links": ["javascript:alert(2)"]})
    cluster.publish_events(events, wait=True)
    page.goto(cluster.http_url)
    expect(page.locator(".change", has_text=name).first).to_be_visible()

    page.keyboard.press("/")
    page.keyboard.type("<img")
    page.keyboard.press("Enter")
    page.locator("a.row", has_text=account_ids[0]).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(name)
    page.get_by_role("region", name="Matches").get_by_role("link").click()
    for network, account in zip(("forum", "chat"), account_ids, strict=True):
        profile = page.get_by_role("region", name=f"Profile on {network}")
        for text in (account, name, "</p><b>marimba</b>"):
            expect(profile).to_contain_text(text)
    assert page.locator("main :is(img, script, a:not([href^='#/']))").count() == 0


def test_erased_account_is_removed_from_an_open_change_feed(cluster, page):
    events = build_person_events("e1", "e2", "Thaddeus Nkemelu", "tn_clocks", "horology escapement pallet fusee")
    cluster.publish_events(events, wait=True)
    page.goto(cluster.http_url)
    expect(page.locator(".change", has_text="Thaddeus").first).to_be_visible()
    account_page = page.context.new_page()
    account_page.goto(f"{cluster.http_url}/#/account?network=forum&account=e1")
    account_page.get_by_role("button", name="Erase this account").click()
    account_page.get_by_role("dialog").get_by_role("button", name="Erase").click()
    expect(page.locator(".change", has_text="Thaddeus")).to_have_count(0)
    account_page.reload()
    expect(account_page.get_by_text("No such account")).to_be_visible()


def test_panel_retries_a_failed_request(cluster, page):
    page.route("**/api/interests?*", lambda route: route.abort())
    page.goto(f"{cluster.http_url}/#/account?network=forum&account=41")
    interests = page.get_by_role("region", name="Interests over time")
    expect(interests).to_contain_text("The server does not answer")
    page.unroute_all()
    expect(interests).to_contain_text("juniper")


def test_every_page_fits_a_narrow_viewport_and_loads_no_external_resource(cluster, page):
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.set_viewport_size({"width": 340, "height": 700})
    for path in PAGE_PATHS:
        page.goto("about:blank")
        page.goto(f"{cluster.http_url}/#/{path}")
        wait_until_loaded(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, path
    assert all(url.startswith(f"{cluster.http_url}/") for url in request_urls)


def test_colours_follow_the_system_colour_scheme(cluster, page):
    page.goto(cluster.http_url)
    for scheme, is_light in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        red_component = int(re.findall(r"\d+", colour)[0])
        assert (red_component > 128) == is_light
