"""Helpers that drive the dashboard in a browser. An account name is "network/account"."""

from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.waiting import SHORT_TIMEOUT_SECONDS, wait_until


def build_query(account_name, other_name=None):
    """Return the API's parameters for an account, or for a pair."""
    query = dict(zip(("network", "account"), account_name.split("/", 1), strict=True))
    if other_name:
        query |= {f"other_{field}": value for field, value in build_query(other_name).items()}
    return query


def open_page(page, cluster, route, *account_names):
    """Go to the page `route` of an account or a pair, and wait until it has loaded."""
    query = build_query(*account_names) if account_names else {}
    page.goto("about:blank")
    page.goto(f"{cluster.http_url}/#/{route}?{urlencode(query)}")
    wait_until_loaded(page)


def wait_until_loaded(page):
    expect(page.locator("main .panel").first).to_be_visible()
    expect(page.get_by_role("progressbar")).to_have_count(0)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def wait_for_labels(cluster, account_name, expected_labels):
    """Wait until an account's labels, newest first, have these values of `other_account`, `same` and `author`."""

    def has_expected_labels():
        labels = cluster.call_api("labels", **build_query(account_name))["items"]
        return [(label["other_account"], label["same"], label["author"]) for label in labels] == expected_labels

    wait_until(has_expected_labels, SHORT_TIMEOUT_SECONDS)
