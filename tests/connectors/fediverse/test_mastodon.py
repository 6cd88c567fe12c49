"""Accounts and statuses of Mastodon's API."""

import json

import pytest

ANN = {
    "id": "1",
    "acct": "Ann",
    "url": "https://a.example/@Ann",
    "display_name": "Ann Lee :verified:",
    "note": "<p>Trees &amp; tea</p><p>Oslo</p>",
    "fields": [{"name": "Site", "value": '<a href="https://ann.example/?a=1&amp;b=2" rel="me">ann.example</a>'}],
}
BOB = {"id": "2", "acct": "bob@b.example", "url": "https://b.example/@bob"}


def build_status(number, account=ANN, **fields):
    uri = f"{account['url']}/statuses/{number}"
    return {"uri": uri, "created_at": "2026-01-01T00:00:00.000Z", "visibility": "public", "account": account} | fields


def test_an_account_becomes_a_profile(read_input):
    assert read_input(files={"a.json": ANN | {"moved": BOB}}).events == [
        {
            "type": "profile",
            "network": "mastodon",
            "account": "ann@a.example",
            "handle": "Ann@a.example",
            "name": "Ann Lee",
            "bio": "Trees & tea Oslo",
            "links": ["https://b.example/@bob", "https://ann.example/?a=1&b=2"],
        }
    ]


@pytest.mark.parametrize(
    "opt_out", [{"discoverable": False}, {"indexable": False}, {"noindex": True}, {"note": "#nobot"}]
)
def test_each_opt_out_setting_clears_discoverable(read_input, opt_out):
    assert read_input(files={"a.json": ANN | opt_out}).select_fields("discoverable") == [(False,)]


def test_only_public_statuses_are_read(read_input):
    statuses = [
        build_status(1, content="<p>One<br>two &lt;3</p>"),
        build_status(2, content="Yes", in_reply_to_account_id="2", mentions=[BOB], visibility="unlisted"),
        build_status(3, reblog=build_status(9, BOB, content="<p>Theirs</p>")),
        {"event": "update", "payload": json.dumps(build_status(4, content="Streamed"))},
        build_status(5, content="Secret", visibility="private"),
        build_status(6, content="Secret", visibility="direct"),
        build_status(7, reblog=build_status(8, BOB, content="Secret", visibility="private")),
    ]
    result = read_input(files={"timeline.json": statuses})
    assert [
        row for row in result.select_fields("type", "text", "target_account", "target_text") if row[0] != "profile"
    ] == [
        ("post", "One two <3", None, None),
        ("comment", "Yes", "bob@b.example", None),
        ("share", None, "bob@b.example", "Theirs"),
        ("post", "Streamed", None, None),
    ]
    assert "Read 7 records: 4 used, 3 skipped by design, 0 rejected 3 skipped: not public" in result.stderr


def test_a_record_with_several_invalid_events_is_rejected_once(read_input):
    stderr = read_input(files={"s.json": build_status(1, created_at="2099-01-01T00:00:00Z")}).stderr
    assert "Read 1 record: 0 used, 0 skipped by design, 1 rejected" in stderr
