"""An actor is one account, whichever of its addresses a record uses."""

import json
from itertools import permutations

import pytest

from tests.connectors.archives import build_zip
from tests.connectors.fediverse.records import JANUARY, PUBLIC, MastodonUser

NUMERIC = MastodonUser("ivo", number=1160001)
SPLIT = MastodonUser("ivo", "toot.clay.example", "clay.example")
UNRELATED_DOMAINS = MastodonUser("ivo", "toot.example", "clay.example")
NUMERIC_AND_SPLIT = MastodonUser("ivo", "toot.clay.example", "clay.example", number=1160001)
UNA = MastodonUser("una", "b.example")
for_each_address_form = pytest.mark.parametrize(
    "user", [NUMERIC, SPLIT, UNRELATED_DOMAINS, NUMERIC_AND_SPLIT], ids=["numeric", "split", "unrelated", "both"]
)


def list_account_ids(events):
    ids = [event.get(field) for event in events for field in ("account", "target_account", "other_account")]
    ids += [event["target"] for event in events if event["type"] == "follow"]
    ids += [mention for event in events for mention in event.get("mentions", [])]
    return set(ids) - {None}


@for_each_address_form
def test_every_reference_resolves_to_one_account_in_any_file_order(read_input, user):
    mention = {"id": "8", "acct": user.handle, "url": user.url}
    note = {"type": "Note", "id": f"{UNA.uri}/statuses/2", "to": [PUBLIC], "inReplyTo": f"{user.uri}/statuses/1"}
    follow_list = f"Account address,Show boosts\n{user.handle},true\n"
    files = {
        "ivo.json": [user.build_status(JANUARY), user.build_actor()],
        "una.zip": build_zip({"actor.json": json.dumps(UNA.build_actor()), "following_accounts.csv": follow_list}),
        "replies.json": [
            UNA.build_status(JANUARY) | {"mentions": [mention], "in_reply_to_account_id": "8"},
            UNA.build_activity("Create", note),
        ],
        "known.csv": f"network,account,other_network,other_account\nforum,41,mastodon,{user.handle}\n",
    }
    for file_names in permutations(files):
        result = read_input(*file_names, files=files)
        assert list_account_ids(result.events) == {user.account_id, UNA.account_id, "41"}
        assert {event.get("handle") for event in result.events} == {user.handle, UNA.handle, None}
        assert "Read 7 records: 7 used" in result.stderr


def test_a_status_names_its_numeric_actor_when_the_account_has_no_uri(read_input):
    result = read_input(
        files={"account.json": NUMERIC.build_account(uri=None), "s.json": NUMERIC.build_status(1, uri=None)}
    )
    assert list_account_ids(result.events) == {NUMERIC.uri}


def test_standard_input_resolves_an_alias_after_its_record(read_input):
    follow = {"type": "follow", "network": "mastodon", "account": UNA.account_id, "target": NUMERIC.handle}
    result = read_input("-", stdin=f"{json.dumps(NUMERIC.build_actor())}\n{json.dumps(follow)}\n")
    assert list_account_ids(result.events) == {NUMERIC.uri, UNA.account_id}


@for_each_address_form
def test_a_delete_erases_the_account_and_its_aliases(read_input, user):
    result = read_input(files={"delete.json": user.build_delete(), "account.json": user.build_account()})
    erased_ids = {event["account"] for event in result.events if event["type"] == "erase"}
    assert erased_ids >= {user.account_id, user.handle} | list_account_ids(result.events)
    assert "Read 2 records: 2 used" in result.stderr
    assert "erase that id too" not in result.stderr


def test_a_delete_alone_erases_the_id_that_the_api_gave(read_input):
    (profile,) = read_input(files={"account.json": NUMERIC.build_account()}).events
    result = read_input(files={"delete.json": NUMERIC.build_delete()})
    assert result.select_fields("type", "account") == [("erase", profile["account"])]
    assert "erase that id too" in result.stderr


def test_an_actor_cannot_take_over_the_id_of_another(read_input):
    impostor = MastodonUser("una", "c.example", number=5)
    duplicate = MastodonUser("una", "b.example", number=6)
    records = [impostor.build_actor(webfinger=UNA.handle), impostor.build_delete()]
    assert UNA.account_id not in list_account_ids(read_input(files={"impostor.json": records}).events)
    result = read_input(
        files={"duplicate.json": [duplicate.build_actor(), duplicate.build_delete(), UNA.build_actor()]}
    )
    assert result.select_fields("type", "account")[1:] == [("erase", duplicate.uri), ("profile", UNA.account_id)]


def test_webfinger_gives_the_handle_domain(read_input):
    result = read_input(files={"actor.json": SPLIT.build_actor(webfinger=SPLIT.handle)})
    assert result.select_fields("account", "handle") == [("ivo@toot.clay.example", "ivo@clay.example")]


@for_each_address_form
@pytest.mark.parametrize("link_type", ["handle", "url"])
def test_declared_links_match_in_any_file_order(cli, tmp_path, user, link_type):
    fields = [{"name": "X", "value": "https://x.com/wheelthrown"}]
    link = f"@{user.handle}" if link_type == "handle" else user.url
    files = {
        "actor.json": user.build_actor(attachment=fields),
        "account.json": user.build_account(fields=fields),
        "x.json": {"data": [{"id": "5", "username": "wheelthrown", "name": "W", "description": link}]},
    }
    for file_name, record in files.items():
        (tmp_path / file_name).write_text(json.dumps(record))
    paths = [tmp_path / file_name for file_name in files]
    for ordered_paths in (paths, paths[::-1]):
        assert cli(None, "link", *ordered_paths, "--method", "declared", "--out", tmp_path / "out").exit_code == 0
        matches = map(json.loads, (tmp_path / "out" / "matches.jsonl").read_text().splitlines())
        assert [(match["account"], match["other_account"]) for match in matches] == [(user.account_id, "5")]
