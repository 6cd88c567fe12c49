"""Signing in and out, the roles of tokens, and the display of outages, in a real browser."""

import os
import re
import signal

import msgspec
import pytest
from playwright.sync_api import expect

from streamer.local.ports import find_free_port
from tests.cluster import ClusterFixture
from tests.events import build_profile
from tests.redis_failover import make_read_only
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until
from tests.web.conftest import READ_TOKEN, REVIEW_TOKEN, TOKEN, TOKEN_SETTINGS
from tests.web.pages import open_page, sign_in

pytestmark = pytest.mark.live


def test_sign_in_and_the_empty_waiting_and_disconnected_states_and_a_changed_token(token_cluster, page):
    page.goto(token_cluster.http_url)
    for token, expected_text in (("not-the-token", "That is not the server's token"), (TOKEN, "No events yet")):
        sign_in(page, token)
        expect(page.get_by_text(expected_text)).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("No worker is running")
    token_cluster.publish_events([build_profile("forum/1"), build_profile("forum/2")])
    expect(page.get_by_role("region", name="Live matches")).to_contain_text("Kafka holds 2 unread records")

    token_cluster.web_server.stop()
    expect(page.locator("#connection")).to_have_text("Disconnected")
    page.get_by_role("link", name="Identities").click()
    expect(page.get_by_text("Cannot show this page")).to_be_visible()
    token_cluster.web_server.start()
    expect(page.get_by_text("No identities yet")).to_be_visible()

    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("region", name="Lag")).to_be_visible()
    page.evaluate("sessionStorage.setItem('token', 'a-token-that-was-replaced')")
    expect(page.get_by_text("The server's token has changed")).to_be_visible()
    expect(page.get_by_role("region", name="Lag")).to_have_count(0)


def test_each_token_gets_the_controls_of_its_role(cluster, page, tmp_path):
    settings = msgspec.structs.replace(cluster.settings, http_port=find_free_port(), **TOKEN_SETTINGS)
    with ClusterFixture(settings, tmp_path) as protected_cluster, protected_cluster.web_server:
        wait_until(protected_cluster.is_web_server_ready, SHORT_TIMEOUT_SECONDS)
        open_page(page, protected_cluster, "account", "forum/77")
        for token, can_label, can_erase in ((READ_TOKEN, 0, 0), (REVIEW_TOKEN, 1, 0), (TOKEN, 1, 1)):
            sign_in(page, token)
            expect(page.get_by_role("region", name="Labels")).to_contain_text("Confirmed")
            expect(page.get_by_role("link", name="Link to another account")).to_have_count(can_label)
            expect(page.get_by_role("button", name="Withdraw")).to_have_count(can_label)
            expect(page.get_by_role("button", name="Erase this account")).to_have_count(can_erase)
            page.get_by_role("button", name="Sign out").click()
            expect(page.locator("main")).not_to_contain_text("Raj")
            assert page.evaluate("sessionStorage.length") == 0


def test_overview_names_a_frozen_redis_and_the_cause_of_a_stall(dedicated_redis_cluster, dedicated_redis, page):
    open_page(page, dedicated_redis_cluster, "")
    redis_process_id = dedicated_redis_cluster.store.redis.info("server")["process_id"]
    os.kill(redis_process_id, signal.SIGSTOP)
    try:
        expect(page.get_by_role("alert")).to_contain_text(re.compile("Redis at .* has not responded"))
        expect(page.locator("#connection")).to_have_text("Disconnected")
    finally:
        os.kill(redis_process_id, signal.SIGCONT)
    make_read_only(dedicated_redis)
    expect(page.get_by_label("Workers")).to_contain_text(re.compile("Committing has been stalled .* read only"))
