"""Each message that suggests flags is provoked, and then its suggestion is followed."""

import json
import shlex

import pytest

from tests.connectors.archives import build_zip

FOLLOW = {"type": "follow", "account": "ines", "target": "mei"}
PROFILE = {"type": "profile", "account": "1", "name": "Ines"}
LABEL = {"type": "label", "network": "forum", "account": "1", "other_network": "chat", "other_account": "2"}
MASTODON_FOLLOW = {"type": "follow", "network": "mastodon", "account": "ines@a.example", "target": "mei@b.example"}
X_USER = {"id": "2", "username": "mei", "name": "Mei"}
X_FOLLOW = {"type": "follow", "account": "1", "target": "2"}
MARCH_FIRST = {"time": 1772323200}
MIXED_DATES = "account,time,text\n1,01/03/2026,a\n1,46082,b"

# The file's name and content, the first flags, the advice, the flags that follow it, and the last event.
CASES = [
    ("t.csv", "id,name\n1,Ines", "", "put --network NAME before", "--network forum", PROFILE),
    ("t.csv", "nr,name\n1,Ines", "--network f", "--column THEIRS=account", "--column nr=account", PROFILE),
    ("t.csv", "id,nom\n1,Ines", "--network f", "--column nom=name", "--column nom=name", PROFILE),
    ("t.csv", "id,nom\n1,Ines", "--network f", "--column THEIRS=OURS", "--column 2=name", PROFILE),
    (
        "t.csv",
        "nr;nom\n1;Ines",
        "--network f",
        "--column THEIRS=OURS",
        "--column nr=account --column nom=name",
        PROFILE,
    ),
    ("t.csv", "id,Name,name\n1,Mei,Ines", "--network f", "--column 2= or --column 3=", "--column 2=", PROFILE),
    ("t.csv", "Club\nid,name,name\n1,Ines,Mei", "--network f", "--column 3=", "--column 3=", PROFILE),
    (
        "t.csv",
        "ines,mei",
        "--network f",
        "--column 1=account --column 2=target",
        "--column 1=account --column 2=target",
        FOLLOW,
    ),
    ("t.csv", "mei", "--network f", "--account ID --column 1=target", "--account ines --column 1=target", FOLLOW),
    ("t.csv", "Account address\nmei", "--network f", "give --account ID", "--account ines", FOLLOW),
    ("t.csv", "account,whom\nines,mei", "--network f --type follow", "THEIRS=target", "--column whom=target", FOLLOW),
    ("t.csv", "forum,chat\n1,2", "", "give --type label", "--type label", LABEL),
    ("t.csv", "id,other_id\n1,2", "", "--network A --other-network B", "--network forum --other-network chat", LABEL),
    ("t.csv", b"id,name\n1,In\xe8s", "--network f", "--encoding cp1252", "--encoding cp1252", {"name": "Inès"}),
    ("t.csv", "account,time,text\n1,01/03/2026,a", "--network f", "--dates dmy or", "--dates dmy", MARCH_FIRST),
    ("t.csv", "account,time,text\n1,26/03/01,a", "--network f", "or --dates ymd", "--dates ymd", MARCH_FIRST),
    ("t.csv", "account,time,text\n1,46082,a", "--network f", "--dates excel or", "--dates excel", MARCH_FIRST),
    ("t.json", '{"id": 1, "nom": "Ines"}', "--network f", "--column nom=name", "--column nom=name", PROFILE),
    (
        "following_accounts.csv",
        "Account address\nMei@b.example",
        "",
        "--account ID",
        "--account @Ines@a.example",
        MASTODON_FOLLOW,
    ),
    ("following_accounts.csv", "mei@b.example", "", "--account ID", "--account ines@a.example", MASTODON_FOLLOW),
    (
        "likes.json",
        '{"type": "OrderedCollection", "orderedItems": ["https://b.example/users/mei/statuses/1"]}',
        "",
        "--account ID",
        "--account https://a.example/@ines",
        {"type": "like", "account": "ines@a.example"},
    ),
    ("t.json", json.dumps({"data": [X_USER]}), "", "--type follow --account ID", "--type follow --account 1", X_FOLLOW),
    ("t.json", json.dumps(X_USER), "", "--type follow --account ID", "--type follow --account 1", X_FOLLOW),
    (
        "t.json",
        '{"data": {"id": "3", "text": "Hi"}}',
        "",
        "--account ID",
        "--account 1",
        {"account": "1", "text": "Hi"},
    ),
    (
        "following.js",
        'window.YTD.following.part0 = [{"following": {"accountId": "2"}}]',
        "",
        "--account ID",
        "--account 1",
        X_FOLLOW,
    ),
]


@pytest.mark.parametrize(("name", "content", "flags", "advice", "advised_flags", "expected_fields"), CASES)
def test_the_suggested_flags_work(read_input, name, content, flags, advice, advised_flags, expected_fields):
    assert advice in read_input(*flags.split(), name, files={name: content}).stderr
    result = read_input(*flags.split(), *shlex.split(advised_flags), name)
    assert result.exit_code == 0
    assert result.events[-1].items() >= expected_fields.items()
    assert len({event["account"] for event in result.events} - {"2"}) == 1


@pytest.mark.parametrize("date_format", ["dmy", "excel"])
def test_the_advice_for_dates_of_two_kinds_keeps_the_format_that_was_given(read_input, date_format):
    assert (
        "--dates dmy,excel"
        in read_input("--network=f", "--dates", date_format, "t.csv", files={"t.csv": MIXED_DATES}).stderr
    )
    assert read_input("--network=f", "--dates=dmy,excel", "t.csv").select_fields("time") == [(1772323200,)] * 2


def test_a_nested_archive_is_read_once_the_outer_one_is_unpacked(read_input):
    inner = build_zip({"t.csv": "id,name\n1,Ines"})
    assert (
        "unpack the outer one"
        in read_input("--network=f", "a.zip", files={"a.zip": build_zip({"b.csv": inner})}).stderr
    )
    assert read_input("--network=f", "a", files={"a/b.zip": inner}).events[0].items() >= PROFILE.items()


def test_a_follow_list_without_a_header_is_read_beside_its_actor(read_input):
    files = {
        "a/actor.json": {"type": "Person", "id": "https://a.example/users/ines", "preferredUsername": "ines"},
        "a/following_accounts.csv": "raj@c.example\nmei@b.example\n",
        "a/lists.csv": "Potters,mei@b.example\n",
    }
    result = read_input("a", files=files)
    assert result.select_fields("target")[1:] == [("raj@c.example",), ("mei@b.example",)]
    assert (result.events[-1], result.exit_code) == (MASTODON_FOLLOW, 0)
