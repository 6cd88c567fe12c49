"""Fixtures for the tests of the web server and the dashboard."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from streamer.local.ports import find_free_port
from streamer.runtime.kafka import topics
from tests.cluster import ClusterFixture, populate_cluster, start_cluster
from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until

TOKEN = "a-token-for-the-tests"
REVIEW_TOKEN = "a-token-for-reviewers"
READ_TOKEN = "a-token-for-readers"
TOKEN_SETTINGS = {"http_token": TOKEN, "http_review_token": REVIEW_TOKEN, "http_read_token": READ_TOKEN}
CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="package")
def cluster(create_settings, tmp_path_factory):
    """A worker and a web server that have a simulated population and SAMPLE_EVENTS."""
    with start_cluster(create_settings, tmp_path_factory.mktemp("web")) as cluster:
        yield populate_cluster(cluster)


@pytest.fixture(scope="package")
def token_cluster(create_settings, tmp_path_factory):
    """A web server that requires one of TOKEN_SETTINGS, with no worker and no events."""
    settings = create_settings(http_port=find_free_port(), **TOKEN_SETTINGS)
    topics.ensure_topics(settings, "input")
    with ClusterFixture(settings, tmp_path_factory.mktemp("token")) as cluster, cluster.web_server:
        wait_until(cluster.is_web_server_ready, SHORT_TIMEOUT_SECONDS)
        yield cluster


@pytest.fixture
def dedicated_redis_cluster(cluster, create_settings, dedicated_redis, tmp_path):
    """A ready web server on `dedicated_redis`, with the topics of `cluster` and no worker."""
    settings = create_settings(http_port=find_free_port(), redis=dedicated_redis.url, prefix=cluster.settings.prefix)
    with ClusterFixture(settings, tmp_path) as dedicated_cluster, dedicated_cluster.web_server:
        wait_until(dedicated_cluster.is_web_server_ready, SHORT_TIMEOUT_SECONDS)
        yield dedicated_cluster


@pytest.fixture(scope="module")
def browser():
    """A headless Chromium."""
    chromium_path = next(filter(None, map(shutil.which, CHROMIUM_NAMES)), None)
    assert chromium_path, "these tests need Chromium on PATH"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path, args=CHROMIUM_OFFLINE_FLAGS)


@pytest.fixture
def page(browser):
    """A browser page. The test fails if it throws, opens an alert or violates its Content Security Policy."""
    errors = []

    def record_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    def record_policy_violation(console_message):
        if "Content Security Policy" in console_message.text:
            errors.append(console_message.text)

    context = browser.new_context()
    page = context.new_page()
    page.on("pageerror", errors.append)
    page.on("dialog", record_dialog)
    page.on("console", record_policy_violation)
    yield page
    context.close()
    assert errors == []
