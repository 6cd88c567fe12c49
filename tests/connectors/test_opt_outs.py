"""A platform's record never loses an opt-out, a suspension, an unfollow or a delete."""

import json

import pytest

from streamer.cli.inputs import InputFiles
from streamer.connectors.batches import Source
from streamer.engine import Engine
from streamer.state.attributes import decode_profile
from tests.connectors.fediverse.records import FEBRUARY, JANUARY, MARCH, MastodonUser

IVO = MastodonUser("ivo")
UNA = MastodonUser("una")
OPT_OUTS = [("discoverable", {"discoverable": False}), ("active", {"suspended": True})]


def load_profile(tmp_path, records):
    """Return the profile of IVO that `link` stores for `records`."""
    path = tmp_path / "records.json"
    path.write_text(json.dumps(records))
    engine = Engine()
    inputs = InputFiles([Source(path)])
    inputs.read_events(engine.add)
    assert inputs.statistics.rejected_count == 0
    shard = engine.shard
    account_index = shard.get_names(shard.get_all_indices()).index(f"mastodon/{IVO.account_id}")
    return decode_profile(shard.attributes[account_index])


def read_raw_events(path, content, **source_fields):
    """Return the events of a file before decoding, where a null `time` and an absent one differ."""
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    records = []

    def add_records(batch):
        records.extend(batch)
        return ()

    InputFiles([Source(path, **source_fields)]).read_events(add_records)
    return [json.loads(record) for record in records]


@pytest.mark.parametrize(("flag", "fields"), OPT_OUTS)
@pytest.mark.parametrize(
    "build_record",
    [
        pytest.param(lambda fields: IVO.build_update(MARCH, **fields), id="update"),
        pytest.param(lambda fields: IVO.build_update(3, **fields), id="update with a counter"),
        pytest.param(lambda fields: IVO.build_actor(**fields), id="actor"),
        pytest.param(lambda fields: IVO.build_account(**fields), id="account"),
        pytest.param(lambda fields: IVO.build_status(JANUARY, **fields), id="older status"),
        pytest.param(lambda fields: IVO.build_status(JANUARY, **fields) | {"visibility": "private"}, id="private"),
        pytest.param(
            lambda fields: UNA.build_status(JANUARY) | {"reblog": IVO.build_status(JANUARY, **fields)}, id="reblog"
        ),
    ],
)
def test_an_opt_out_overrides_a_status(tmp_path, build_record, flag, fields):
    records = [build_record(fields), IVO.build_status(FEBRUARY)]
    assert load_profile(tmp_path, records)[flag] is False
    assert load_profile(tmp_path, records[::-1])[flag] is False


@pytest.mark.parametrize(("flag", "fields"), OPT_OUTS)
@pytest.mark.parametrize("opt_in", [IVO.build_update(MARCH), IVO.build_update(MARCH * 1000), IVO.build_status(MARCH)])
def test_a_later_opt_in_overrides_a_dated_opt_out(tmp_path, opt_in, flag, fields):
    assert load_profile(tmp_path, [opt_in, IVO.build_update(FEBRUARY, **fields)])[flag] is True


def test_a_status_with_unknown_discoverability_is_no_opt_in(tmp_path):
    records = [IVO.build_update(FEBRUARY, discoverable=False), IVO.build_status(MARCH, discoverable=None)]
    assert load_profile(tmp_path, records)["discoverable"] is False


def test_a_private_status_gives_only_the_opt_out(tmp_path):
    status = IVO.build_status(JANUARY, noindex=True) | {"visibility": "direct"}
    expected = {"type": "profile", "network": "mastodon", "account": IVO.account_id, "discoverable": False}
    assert read_raw_events(tmp_path / "status.json", status) == [expected]


@pytest.mark.parametrize(
    "record",
    [IVO.build_account(), IVO.build_actor(), {"data": {"id": "5", "username": "ivo", "name": "I", "protected": False}}],
)
def test_an_undated_record_is_no_opt_in(tmp_path, record):
    (event,) = read_raw_events(tmp_path / "record.json", record)
    assert event.keys().isdisjoint(["active", "discoverable", "time"])


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("following_accounts.csv", "Account address,Show boosts\nuna@a.example,true\n"),
        ("following.json", [UNA.build_account()]),
        ("follow.json", IVO.build_activity("Follow", UNA.uri)),
        ("join.json", IVO.build_activity("Join", "https://a.example/groups/1")),
        ("page.json", {"data": [{"id": "5", "username": "una", "name": "Una"}]}),
        ("following.js", 'window.YTD.following.part0 = [{"following": {"accountId": "5"}}]'),
        ("follower.js", 'window.YTD.follower.part0 = [{"follower": {"accountId": "5"}}]'),
    ],
)
def test_an_undated_follow_or_join_has_a_null_time(tmp_path, file_name, content):
    events = read_raw_events(tmp_path / file_name, content, type="follow", account="9")
    assert [event["time"] for event in events if event["type"] != "profile"] == [None]


def test_an_undated_undo_is_later_than_a_dated_follow(read_input):
    follow = IVO.build_activity("Follow", UNA.uri, published="2026-01-01T00:00:00Z")
    unfollow_event, follow_event = read_input(files={"inbox.json": [IVO.build_activity("Undo", follow), follow]}).events
    assert unfollow_event["time"] > follow_event["time"]


@pytest.mark.parametrize("step", [1, -1])
def test_a_streamed_delete_removes_its_status(read_input, step):
    status = IVO.build_status(JANUARY)
    messages = [
        {"event": "update", "payload": json.dumps(status)},
        {"event": "delete", "payload": status["id"]},
        {"event": "delete", "payload": "404"},
    ]
    other_server_status = UNA.build_status(FEBRUARY) | {"id": status["id"]}
    result = read_input(files={"stream.json": messages[::step], "timeline.json": [other_server_status]})
    (delete,) = (event for event in result.events if event["type"] == "delete")
    assert (delete["account"], delete["id"]) == (IVO.account_id, status["uri"])
    assert delete["time"] > JANUARY
    assert "1 skipped: a streamed Mastodon delete of a status that is not in the input" in result.stderr


def test_a_streamed_delete_finds_its_status_in_a_long_stream(read_input):
    statuses = [IVO.build_status(JANUARY + offset) for offset in range(5000)]
    deleted_statuses = [statuses[0], statuses[-1]]
    deletes = [{"event": "delete", "payload": status["id"]} for status in deleted_statuses]
    result = read_input(files={"deletes.json": deletes, "timeline.json": statuses})
    deleted_uris = [event["id"] for event in result.events if event["type"] == "delete"]
    assert deleted_uris == [status["uri"] for status in deleted_statuses]
