"""DataFrames into the engine, and Arrow tables out of it."""

import subprocess
import sys
from datetime import UTC, datetime

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamer.decoding import EventDecoder
from streamer.engine import Engine
from streamer.errors import UsageError
from streamer.outputs import TABLES

NINE_O_CLOCK = datetime(2026, 3, 1, 9, tzinfo=UTC)
FRAME_CLASSES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]


@pytest.fixture
def add_events(monkeypatch):
    """Return a function that gives the events that `Engine.add` accepts, and the rejections."""

    def add(records, **options):
        engine = Engine()
        events = []
        encode_records = engine._encoder.encode_records

        def record_events(json_records):
            decoded = EventDecoder().decode(json_records)
            for event, time in zip(decoded.events, decoded.times, strict=True):
                event.time = datetime.fromtimestamp(time / 1e6, UTC) if time > 0 else msgspec.UNSET
                events.append(msgspec.to_builtins(event, builtin_types=[datetime]))
            return encode_records(json_records)

        monkeypatch.setattr(engine._encoder, "encode_records", record_events)
        return events, engine.add(records, **options)

    return add


@pytest.mark.parametrize("build_frame", FRAME_CLASSES)
def test_a_frame_follows_the_column_rules_of_files(add_events, build_frame):
    columns = {
        "user_id": [7, None, 9],
        "post_id": ["a", "b", "c"],
        "Created at": [NINE_O_CLOCK, NINE_O_CLOCK, None],
        "content": ["Glazed", "Lost", "Fired"],
        "hashtags": [["raku", "kiln"], None, None],
        "score": [0.5, 1.5, None],
    }
    events, rejections = add_events(build_frame(columns), network="Forum")
    post = {"type": "post", "network": "forum"}
    assert events == [
        post | {"account": "7", "time": NINE_O_CLOCK, "text": "Glazed", "tags": ["raku", "kiln"], "id": "a"},
        post | {"account": "9", "text": "Fired", "id": "c"},
    ]
    assert rejections == [(1, "Object missing required field `account`")]


def test_rejections_are_by_position_whatever_the_index_and_the_batch(add_events):
    frame = pd.DataFrame({"source": np.arange(10_000.0), "target": "mei"}, index=range(20_000, 0, -2))
    frame.iloc[[3, 9000], 0] = [2.0**53 + 2, np.nan]
    events, rejections = add_events(frame, network="forum")
    assert ([position for position, _ in rejections], len(events)) == ([3, 9000], 9998)
    assert "lost digits" in rejections[0].reason


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"id": [7, "x"], "name": ["Ines", pd.NA]}),
        pd.DataFrame({"id": ["7", "x"], "name": pd.Categorical(["Ines", None])}).set_index("id"),
        pl.DataFrame({"id": ["7", "x"], "name": ["Ines", None]}, schema={"id": pl.Categorical, "name": pl.String}),
        pa.concat_tables(
            [
                pa.table({"id": [id], "name": pa.array([name], pa.string()).dictionary_encode()})
                for id, name in (("7", "Ines"), ("x", None))
            ]
        ),
        pa.table({"id": ["7", "x"], "name": ["Ines", None]}).to_reader(),
    ],
)
def test_mixed_categorical_and_chunked_columns_are_read(add_events, frame):
    events, rejections = add_events(frame, network="forum")
    assert ([(event["account"], event.get("name")) for event in events], rejections) == (
        [("7", "Ines"), ("x", None)],
        [],
    )


def test_a_float32_id_that_may_be_rounded_is_rejected(add_events):
    events, rejections = add_events(pd.DataFrame({"id": np.float32([7, 123_456_789]), "name": "Ines"}), network="forum")
    assert ([event["account"] for event in events], rejections[0].position) == (["7"], 1)


@pytest.mark.parametrize(
    ("columns", "options", "advice", "advised_options"),
    [
        ({"id": [1], "name": ["Ines"]}, {}, 'pass network="NAME"', {"network": "forum"}),
        ({"id": [1], "nom": ["Ines"]}, {"network": "forum"}, 'columns={"nom": "name"}', {"columns": {"nom": "name"}}),
        ({"text": ["Hi"]}, {"network": "forum"}, 'account="ID"', {"account": 1}),
        (
            {"account": [1], "text": ["Hi"], "time": ["01/03/2026"]},
            {"network": "forum"},
            'dates="dmy"',
            {"dates": "dmy"},
        ),
        ({"id": [1], "other_id": [2]}, {}, 'other_network="B"', {"network": "forum", "other_network": "chat"}),
    ],
)
def test_a_frame_that_cannot_be_mapped_names_the_argument_that_helps(
    add_events, columns, options, advice, advised_options
):
    with pytest.raises(UsageError) as error:
        add_events(pd.DataFrame(columns), **options)
    assert advice in str(error.value)
    events, rejections = add_events(pd.DataFrame(columns), **options, **advised_options)
    assert (events[0]["account"], rejections) == ("1", [])


def test_the_rows_of_a_frame_as_dicts_give_the_events_of_the_frame(add_events):
    frame = pd.DataFrame(
        [
            {"type": "profile", "network": "forum", "account": 7, "name": "Ines", "active": True},
            {"type": "follow", "network": "forum", "account": 7, "target": 8, "time": NINE_O_CLOCK},
            {"type": "profile", "network": "forum", "account": 8, "bio": "Potter"},
        ]
    )
    events, rejections = add_events(frame.to_dict("records"))
    assert (events, rejections) == add_events(frame)
    assert events[1:] == [
        {"type": "follow", "network": "forum", "account": "7", "time": NINE_O_CLOCK, "target": "8"},
        {"type": "profile", "network": "forum", "account": "8", "bio": "Potter"},
    ]


def test_numpy_values_are_converted_and_only_none_clears_a_field(add_events):
    profile = {"type": "profile", "network": np.str_("forum"), "account": np.int64(7), "active": np.True_}
    records = [
        profile | {"time": np.datetime64("2026-03-01T09:00", "ns"), "links": np.array(["a.example"]), "bio": pd.NA},
        {"type": "profile", "network": "forum", "account": "7", "name": float("nan"), "bio": None},
    ]
    assert add_events(records) == (
        [
            {
                "type": "profile",
                "network": "forum",
                "account": "7",
                "time": NINE_O_CLOCK,
                "links": ["a.example"],
                "active": True,
            },
            {"type": "profile", "network": "forum", "account": "7", "bio": None},
        ],
        [],
    )


def test_a_column_of_json_is_a_sequence_of_events_and_an_empty_frame_has_none(add_events):
    record = '{"type": "profile", "network": "forum", "account": "7"}'
    assert [len(add_events(column)[0]) for column in (pd.Series([record]), pl.Series([record]))] == [1, 1]
    assert add_events(pd.DataFrame()) == ([], [])


def test_every_table_converts_to_arrow_with_the_schema_of_the_empty_table():
    engine = Engine(similar=True)
    empty_tables = {name: engine.to_arrow(name) for name in TABLES}
    for network in ("forum", "chat"):
        columns = {"account": [1], "username": ["kilnfox_93"], "full_name": ["Ines Krollmann"], "text": ["Raku glaze"]}
        engine.add(pl.DataFrame(columns), network=network)
    engine.add(pd.DataFrame({"forum": [1], "chat": [1]}))
    engine.settle()
    for name, empty_table in empty_tables.items():
        table = engine.to_arrow(name)
        assert (table.schema, table.num_rows, empty_table.num_rows) == (empty_table.schema, len(engine.tables[name]), 0)
        assert len(pl.from_arrow(table)) == len(table.to_pandas())
    assert engine.to_arrow("matches").to_pylist(maps_as_pydicts="strict") == [
        msgspec.to_builtins(engine.tables["matches"][key]) for key in ("chat/1/forum", "forum/1/chat")
    ]
    with pytest.raises(UsageError, match="not one of matches"):
        engine.to_arrow("match")


def test_the_engine_imports_no_dataframe_library():
    code = "import sys, streamer.engine; assert not {'pandas', 'polars', 'pyarrow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
