"""ActivityPub objects and Mastodon archives."""

import json

import pytest

from tests.connectors.archives import build_zip
from tests.connectors.fediverse.records import PUBLIC

ANN = "https://a.example/users/ann"
BOB = "https://b.example/@bob"
ACTOR = {"type": "Person", "id": ANN, "preferredUsername": "ann", "name": "Ann", "discoverable": False}
ACTOR |= {"movedTo": "https://c.example/users/ann", "alsoKnownAs": ["https://d.example/users/ann"]}


def build_activity(activity_type, target, /, **fields):
    return {"type": activity_type, "actor": ANN, "object": target} | fields


def build_create_note(number, **fields):
    note = {"type": "Note", "id": f"{ANN}/statuses/{number}", "published": "2026-01-01T00:00:00Z", "to": [PUBLIC]}
    return build_activity("Create", note | fields)


def build_collection(items):
    return {"@context": "https://www.w3.org/ns/activitystreams", "type": "OrderedCollection", "orderedItems": items}


@pytest.mark.parametrize("indent", [None, 2])
def test_only_the_public_records_of_an_archive_are_read(read_input, indent):
    outbox = [
        build_create_note(1, content="<p>Hi</p>"),
        build_create_note(2, content="Yes", to=[f"{ANN}/followers"], cc=[PUBLIC], inReplyTo=f"{BOB}/7"),
        build_create_note(3, content="Secret", to=[f"{ANN}/followers"]),
        build_create_note(4, content="Secret", to=[BOB]),
        build_activity("Announce", f"{BOB}/8", id=f"{ANN}/statuses/5/activity", to="as:Public"),
        build_activity("Announce", f"{BOB}/9", to=[f"{ANN}/followers"]),
    ]
    members = {"actor.json": ACTOR, "outbox.json": build_collection(outbox) | {"totalItems": 6}}
    members |= {"likes.json": build_collection([f"{BOB}/6"]), "bookmarks.json": build_collection([f"{BOB}/5"])}
    archive = {name: json.dumps(value, indent=indent) for name, value in members.items()}
    archive["following_accounts.csv"] = "Account address,Show boosts\nBob@b.example,true\n"
    result = read_input(files={"archive.zip": build_zip(archive | {"media_attachments/1.png": "\0"})})
    assert result.select_fields("type", "text", "target", "target_account") == [
        ("profile", None, None, None),
        ("follow", None, "bob@b.example", None),
        ("like", None, f"{BOB}/6", "bob@b.example"),
        ("post", "Hi", None, None),
        ("comment", "Yes", f"{BOB}/7", "bob@b.example"),
        ("share", None, f"{BOB}/8", "bob@b.example"),
    ]
    assert set(result.select_fields("network", "account")) == {("mastodon", "ann@a.example")}
    assert result.select_fields("links", "discoverable")[0] == ([ACTOR["movedTo"], *ACTOR["alsoKnownAs"]], False)
    assert "Read 9 records: 6 used, 3 skipped by design, 0 rejected" in result.stderr


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (
            build_activity("Follow", BOB, actor={"type": "Person", "id": ANN}),
            {"type": "follow", "target": "bob@b.example"},
        ),
        (build_activity("Undo", build_activity("Follow", BOB)), {"type": "unfollow", "target": "bob@b.example"}),
        (build_activity("Undo", build_activity("Like", BOB, id="l1")), {"type": "delete", "id": "l1"}),
        (build_activity("Delete", {"type": "Tombstone", "id": "n1"}), {"type": "delete", "id": "n1"}),
        (build_activity("Delete", ANN), {"type": "erase"}),
        (build_activity("Delete", BOB), {"type": "delete", "id": BOB}),
        (build_activity("Move", ANN, target=BOB), {"type": "profile", "links": [BOB]}),
        (build_activity("Update", ACTOR), {"type": "profile", "name": "Ann"}),
    ],
)
def test_an_activity_changes_its_own_actor(read_input, record, expected):
    (event,) = read_input(files={"a.json": record}).events
    assert event.items() >= (expected | {"account": "ann@a.example"}).items()


def test_an_undated_delete_is_later_than_its_post(read_input):
    post, delete = read_input(
        files={"a.json": [build_create_note(1), build_activity("Delete", f"{ANN}/statuses/1")]}
    ).events
    assert post["id"] == delete["id"]
    assert post["time"] < delete["time"]


def test_an_update_of_another_actor_and_a_block_are_skipped(read_input):
    result = read_input(files={"a.json": [build_activity("Update", ACTOR, actor=BOB), build_activity("Block", BOB)]})
    assert not result.events
    assert "2 skipped by design" in result.stderr
