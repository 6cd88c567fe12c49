"""The validation and the stored form of a profile's `attributes`."""

from itertools import permutations

import pytest

from streamer import limits
from streamer.engine import Engine
from streamer.settings import Settings
from streamer.state.attributes import decode_attributes
from streamer.state.custom_attributes import select_custom_attributes
from tests.events import build_profile


def store_attributes(*updates, **settings):
    """Return the attributes of an account after each of `updates`, which is a day and the value of `attributes`."""
    engine = Engine(Settings(method="declared", **settings))
    for day, attributes in updates:
        assert engine.add([build_profile("forum/41", day, attributes=attributes)]) == []
    return select_custom_attributes(decode_attributes(engine.shard.attributes[0]))


def test_attributes_update_one_by_one_in_any_order():
    updates = [
        (0, {"cleared": "a"}),
        (1, None),
        (2, {"kept": 7, "replaced": "a", "removed": "a"}),
        (3, {"replaced": ["c", 1.5, "c", ""], "removed": None}),
    ]
    for ordered_updates in permutations(updates):
        assert store_attributes(*ordered_updates) == {"kept": ["7"], "replaced": ["1.5", "c"]}


def test_attribute_limit_evicts_the_oldest_attributes():
    updates = [(day, {f"a{day}": "x"}) for day in range(limits.MAX_ATTRIBUTES + 3)]
    expected = {f"a{day}": ["x"] for day, _ in updates[3:]}
    assert store_attributes(*updates) == store_attributes(*reversed(updates)) == expected


def test_an_identifier_is_stored_as_a_keyed_hash_and_an_ignored_attribute_not_at_all():
    declarations = {"email": {"type": "identifier"}, "note": {"type": "ignore"}}
    update = (0, {"email": "ann@a.example", "note": "x"})
    first, second = (store_attributes(update, attributes=declarations, secret=secret) for secret in ("one", "two"))
    assert first.keys() == {"email"}
    assert "ann" not in first["email"][0]
    assert first != second


@pytest.mark.parametrize(
    ("attributes", "expected_cause"),
    [
        ({f"a{index}": "secret" for index in range(limits.MAX_ATTRIBUTES + 1)}, "MAX_ATTRIBUTES"),
        ({"a" * (limits.MAX_ATTRIBUTE_NAME_LENGTH + 1): "secret"}, "MAX_ATTRIBUTE_NAME_LENGTH"),
        ({"a": ["secret"] * (limits.MAX_ATTRIBUTE_VALUES + 1)}, "MAX_ATTRIBUTE_VALUES"),
        ({"a": "secret" * limits.MAX_ATTRIBUTE_LENGTH}, "MAX_ATTRIBUTE_LENGTH"),
        ({"a": ["secret" * limits.MAX_ATTRIBUTE_LENGTH]}, "MAX_ATTRIBUTE_LENGTH"),
        ({"a": {"b": "secret"}}, "got `object` - at `$.attributes"),
        ({"": "secret"}, "`key` in `$.attributes`"),
        ("secret", "got `str` - at `$.attributes`"),
    ],
)
def test_a_rejection_names_its_cause_and_no_value(attributes, expected_cause):
    [rejection] = Engine(Settings(method="declared")).add([build_profile("forum/41", attributes=attributes)])
    assert expected_cause in rejection.reason
    assert "secret" not in rejection.reason
