"""Reviewing pairs and managing labels, in a real browser."""

import math
import re

import pytest
from playwright.sync_api import expect

from tests.events import build_event, build_label, build_profile
from tests.sample_events import build_person_events
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until
from tests.web.pages import build_query, open_page, wait_for_labels, wait_until_loaded

pytestmark = pytest.mark.live


@pytest.fixture(scope="module", autouse=True)
def _publish_accounts(cluster):
    """Publish the accounts of all tests at once. No two tests label the same one."""
    events = [
        *build_person_events("k1", "k2", "Wilhelmina Okonkwo", "wo_bees", "apiary brood propolis smoker"),
        *build_person_events("c1", "c2", "Casimir Adeyemi", "ca_boats", "clinker caulking transom oakum"),
        *build_person_events("u1", "u2", "Ursula Fontaine", "uf_glass", "annealing frit marver punty"),
        *build_person_events("g1", "g2", "Gwendolyn Achterberg", "ga_maps", "theodolite azimuth contour datum"),
        *build_person_events("h1", "h2", "Horatio Blumenthal", "hb_tea", "oolong gaiwan puerh tisane"),
        *build_person_events("w1", "w2", "Wanjiru Castellanos", "wc_inks", "intaglio aquatint burin plate"),
        *build_person_events("n1", "n2", "Nikolai Abernathy", "na_caves", "karst stalactite sump belay"),
        build_profile("chat/n2", discoverable=False),
        build_profile("chat/w3", handle="wc_inks", name="Wanjiru Castellanos"),
        build_profile("chat/c3", name="Cas A."),
        build_label("forum/c1", "chat/c2", True, author="Ana Ruiz", reason="Same boat in both photos"),
        build_profile("photos/k3", name="Beekeeper of Enugu"),
        build_profile("forum/m1", handle="mo@forum.example", links=["https://chat.example/@maud"]),
        build_profile("chat/m2", handle="maud@chat.example", links=["https://forum.example/@mo"]),
    ]
    cluster.publish_events(events, wait=True)


def read_waterfall(page):
    """Return the text of each row's value, by the row's label."""
    texts = page.locator(".waterfall > :is(span, b)").all_inner_texts()
    return dict(zip(texts[::2], texts[1::2], strict=True))


@pytest.mark.parametrize(
    ("pair", "last_step", "expected_headline"),
    [
        (("forum/w1", "chat/w2"), "Competitors|Capped", r"9\d\.\d\d%"),
        (("forum/w1", "chat/w3"), "Competitors", r"<?\d\.\d\d%|0%"),
        (("forum/77", "chat/u9"), "Confirmed by a label", "100%"),
        (("forum/77", "chat/u3"), "Has another partner", "0%"),
        (("forum/m1", "chat/m2"), "Links on both sides", r"99\.90%"),
        (("forum/n1", "chat/n2"), "Not discoverable", "0%"),
    ],
    ids=["inferred", "outcompeted", "labelled", "competitor of a label", "declared", "undiscoverable"],
)
def test_waterfall_ends_at_the_probability_in_the_headline(cluster, page, pair, last_step, expected_headline):
    open_page(page, cluster, "pair", *pair)
    headline = page.locator(".decision .figure").inner_text()
    rows = read_waterfall(page)
    assert re.fullmatch(expected_headline, headline)
    assert rows.pop("Probability") == headline
    *weights, total = [float(text.replace("\N{MINUS SIGN}", "-")) for text in rows.values()]
    assert re.match(last_step, list(rows)[-2])
    assert sum(weights) == pytest.approx(total, abs=0.05 * (len(weights) + 1))
    assert 100 / (1 + math.exp(-total)) == pytest.approx(float(headline.strip("<%")), abs=0.5)


def test_confirming_a_pair_leaves_its_evidence_and_adds_to_its_history(cluster, page):
    open_page(page, cluster, "pair", "forum/h1", "chat/h2")
    rows_before = read_waterfall(page)
    history = page.get_by_role("region", name="History").locator(".history-entry")
    expect(history.last).to_contain_text(re.compile(r"New.*model.*Name \+"))
    cluster.call_api("labels", build_query("forum/h1", "chat/h2") | {"same": True})
    expect(page.locator(".waterfall")).to_contain_text("Confirmed by a label")
    rows = read_waterfall(page)
    assert [rows[kind] for kind in ("Name", "Interests")] == [rows_before[kind] for kind in ("Name", "Interests")]
    expect(history.first).to_contain_text(re.compile("100%.*Confirmed by a label"))


def test_any_two_accounts_are_linked_and_the_label_is_listed_filtered_and_withdrawn(cluster, page):
    open_page(page, cluster, "account", "forum/k1")
    page.get_by_role("link", name="Link to another account").click()
    page.get_by_label("Name, handle or id of the other account").fill("enugu beekeeper")
    page.locator("a.row", has_text="Beekeeper of Enugu").click()
    page.get_by_label("Your name").fill("Bo Lindgren")
    page.get_by_label("Reason").fill("She told support")
    page.keyboard.press("Enter")
    page.keyboard.press("s")
    wait_for_labels(cluster, "forum/k1", [("k3", True, "Bo Lindgren")])

    page.get_by_role("link", name="Labels", exact=True).click()
    rows = page.locator(".row.label")
    expect(rows.first).to_contain_text(re.compile("Wilhelmina.*Enugu.*Confirmed.*Bo Lindgren.*She told support"))
    page.get_by_label("Author").fill("lindgren")
    expect(rows).to_have_count(1)
    expect(page.get_by_text("1 label", exact=True)).to_be_visible()
    rows.get_by_role("button", name="Withdraw").click()
    page.get_by_role("dialog").get_by_role("button", name="Withdraw").click()
    expect(page.get_by_text("No label found")).to_be_visible()
    wait_for_labels(cluster, "forum/k1", [])


def test_existing_label_and_conflict_are_shown_before_they_are_overridden(cluster, page):
    original_label = ("c2", True, "Ana Ruiz")
    existing_labels = page.get_by_role("region", name="Existing labels")
    dialog = page.get_by_role("dialog")
    open_page(page, cluster, "review", "forum/c1", "chat/c2")
    expect(existing_labels).to_contain_text(re.compile("Confirmed.*Ana Ruiz.*Same boat in both photos"))
    expect(page.get_by_text("The evidence alone says")).to_be_visible()
    page.keyboard.press("d")
    expect(dialog).to_contain_text("Ana Ruiz")
    dialog.get_by_role("button", name="Replace").click()
    wait_for_labels(cluster, "forum/c1", [("c2", False, None)])
    page.keyboard.press("u")
    wait_for_labels(cluster, "forum/c1", [original_label])

    open_page(page, cluster, "review", "forum/c1", "chat/c3")
    expect(existing_labels).to_contain_text(re.compile("has another partner.*Ana Ruiz"))
    page.keyboard.press("s")
    dialog.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("0 pairs labelled")).to_be_visible()
    page.get_by_role("button", name="Same").click()
    dialog.get_by_role("button", name="Replace").click()
    wait_for_labels(cluster, "forum/c1", [("c3", True, None), original_label])
    open_page(page, cluster, "account", "forum/c1")
    expect(page.locator(".row.label", has_text="Ana Ruiz")).to_contain_text("Superseded")


def test_undo_that_follows_a_decision_at_once_is_not_dropped(cluster, page):
    open_page(page, cluster, "review", "forum/u1", "chat/u2")
    sent_values = []
    page.on("request", lambda request: request.post_data and sent_values.append(request.post_data_json["same"]))
    page.evaluate(
        """for (const key of "su") document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}))"""
    )
    expect(page.get_by_text("Undone.")).to_be_visible()
    expect(page.get_by_role("region", name="Profile on forum")).to_contain_text("Ursula")
    assert sent_values == [True, None]
    wait_for_labels(cluster, "forum/u1", [])


def test_review_shows_a_message_and_nothing_of_an_unknown_or_erased_account(cluster, page):
    message = page.get_by_role("heading", name="No such account")
    open_page(page, cluster, "review", "forum/g1", "chat/mistyped")
    expect(message).to_be_visible()

    open_page(page, cluster, "review", "forum/g1", "chat/g2")
    skipping_page = page.context.new_page()
    open_page(skipping_page, cluster, "review", "forum/g1", "chat/g2")
    skipping_page.keyboard.press("k")
    expect(skipping_page.get_by_text("Skipped: Gwendolyn")).to_be_visible()
    cluster.publish_events([build_event("erase", "forum/g1") | {"time": None}])
    expect(message).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("Gwendolyn")
    expect(skipping_page.get_by_text("Skipped.")).to_be_visible()
    skipping_page.keyboard.press("u")
    expect(skipping_page.get_by_role("heading", name="No such account")).to_be_visible()
    expect(skipping_page.locator("main")).not_to_contain_text("Gwendolyn")
    page.get_by_role("button", name="Next pair").click()
    expect(page.locator(".waterfall")).to_be_visible()


def test_label_of_a_random_match_measures_precision_and_survives_a_refit(cluster, page):
    open_page(page, cluster, "review")
    page.get_by_label("Your name").fill("Random checker")
    page.keyboard.press("Enter")
    for _ in range(4):
        profiles_text = page.locator(".halves").first.inner_text()
        expect(page.get_by_text("drawn at random")).to_have_count(0)
        page.keyboard.press("k")
        expect(page.locator(".halves").first).not_to_have_text(profiles_text, use_inner_text=True)
        wait_until_loaded(page)
    expect(page.get_by_text("drawn at random")).to_be_visible()
    page.keyboard.press("s")
    expect(page.get_by_text("1 pair labelled")).to_be_visible()
    page.get_by_role("link", name="Overview").click()
    precision = page.get_by_role("region", name="Measured precision")
    expect(precision).to_contain_text(re.compile(r"100%.*20\.65% to 100%.*1 of 1 random match confirmed"))

    labels = cluster.call_api("labels", limit=500)["items"]
    model_id = cluster.call_api("status")["status"]["model"]["id"]
    assert cluster.run_cli("train").exit_code == 0
    wait_until(lambda: cluster.call_api("status")["status"]["model"]["id"] != model_id, SHORT_TIMEOUT_SECONDS)
    assert cluster.call_api("labels", limit=500)["items"] == labels
    assert (labels[0]["author"], labels[0]["sampled"]) == ("Random checker", True)
    assert 'streamer_precision_ratio{statistic="lower"} 0.2065' in cluster.send_request("/metrics").text
