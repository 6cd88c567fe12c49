"""Quote posts, and the collections of an archive."""

import json

import pytest

from streamer.connectors.files.streams import HEAD_BYTES

QUOTED_URI = "https://b.example/users/mei/statuses/9"
CONTENT = '<p class="quote-inline">RE: <a href="https://b.example/@mei/9"><span>b.example</span></a></p><p>Agreed</p>'


def build_status(username, host, content, **fields):
    account = {"id": username, "acct": f"{username}@{host}", "url": f"https://{host}/@{username}"}
    status = {"uri": f"https://{host}/users/{username}/statuses/9", "visibility": "public", "content": content}
    return status | {"account": account} | fields


def build_activity(number, **fields):
    note = {"type": "Note", "id": f"https://a.example/{number}", "to": ["as:Public"], "content": "Glazed a bowl"}
    return {"type": "Create", "actor": "https://a.example/users/ines", "object": note | fields}


@pytest.mark.parametrize(
    ("quoted_status", "expected"),
    [
        (build_status("mei", "b.example", "Kiln day"), ("share", "Agreed", "mei@b.example", "Kiln day")),
        (build_status("mei", "b.example", "Secret", visibility="private"), ("post", "Agreed", None, None)),
        (None, ("post", "Agreed", None, None)),
    ],
)
def test_a_status_that_quotes_a_public_one_is_a_share(read_input, quoted_status, expected):
    status = build_status("ines", "a.example", CONTENT, quote={"state": "accepted", "quoted_status": quoted_status})
    result = read_input(files={"s.json": status})
    assert result.select_fields("type", "text", "target_account", "target_text")[-1] == expected


def test_a_note_that_quotes_another_is_a_share(read_input):
    activities = [build_activity(1, content=CONTENT, quote=QUOTED_URI), build_activity(2, quote={"type": "Tombstone"})]
    assert read_input(files={"a.json": activities}).select_fields("type", "text", "target") == [
        ("share", "Agreed", QUOTED_URI),
        ("post", "Glazed a bowl", None),
    ]


@pytest.mark.parametrize("count", [2, HEAD_BYTES // 100])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_collection_whose_items_follow_an_empty_list_of_items_is_read(read_input, count, indent):
    collection = {"type": "OrderedCollection", "EMPTY": [], "orderedItems": list(map(build_activity, range(count)))}
    text = json.dumps(collection, indent=indent).replace("EMPTY", "orderedItems")
    result = read_input(files={"outbox.json": text})
    assert (len(result.events), result.exit_code) == (count, 0)
