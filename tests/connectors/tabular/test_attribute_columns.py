"""Columns of a table that are read as attributes."""

import pandas as pd
import pytest

from streamer.engine import Engine
from streamer.errors import UsageError
from streamer.settings import Settings
from streamer.state.attributes import decode_attributes
from streamer.state.custom_attributes import select_custom_attributes


def read_attributes(table, **options):
    engine = Engine(Settings(method="declared"))
    assert engine.add(pd.DataFrame(table), network="forum", **options) == []
    names = engine.shard.get_names(engine.shard.get_all_indices())
    attributes = map(select_custom_attributes, map(decode_attributes, engine.shard.attributes))
    return dict(zip(names, attributes, strict=True))


@pytest.mark.parametrize("entry_columns", [{}, {"text": ["a post", "another post"]}])
def test_only_the_named_columns_are_attributes(entry_columns):
    table = {"account": ["1", "2"], "Zip": [1234, None], "devices": ['["d1", "d7"]', "d2"], "salary": [1, 2]}
    columns = {"Zip": "attributes.Post Code", "devices": "attributes.device"}
    assert read_attributes(table | entry_columns, columns=columns) == {
        "forum/1": {"Post Code": ["1234"], "device": ["d1", "d7"]},
        "forum/2": {"device": ["d2"]},
    }


@pytest.mark.parametrize(("cell", "expected"), [('{"zip": 7}', {"zip": ["7"]}), ("tall, kind", {})])
def test_a_column_named_attributes_is_read_if_it_holds_objects(cell, expected):
    assert read_attributes({"account": ["1"], "name": ["Ann"], "attributes": [cell]}) == {"forum/1": expected}


def test_an_attribute_needs_a_name():
    with pytest.raises(UsageError, match="needs a name"):
        read_attributes({"account": ["1"], "zip": ["7"]}, columns={"zip": "attributes."})
