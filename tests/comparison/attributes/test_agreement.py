"""The levels of agreement, and the store's counts under updates."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import OSA

from streamer.comparison.attributes import agreement
from streamer.comparison.attributes.agreement import compare_accounts, compute_edit_distance
from streamer.comparison.attributes.extraction import NAMES_COLUMN, VALUES_COLUMN, extract_attribute_columns
from streamer.comparison.attributes.store import AttributeStore
from streamer.events import Profile
from streamer.settings import AttributeSettings
from streamer.state.attributes import EMPTY_ATTRIBUTES, build_profile_updates, merge_attributes
from streamer.state.custom_attributes import CustomAttributeEncoder
from tests.events import run_seeded_examples


def update_store(store, account_indices, profiles, declarations=None):
    encoder = CustomAttributeEncoder(b"secret", declarations or {})
    events = [Profile(network="forum", account="1", **profile) for profile in profiles]
    encoded = [merge_attributes(EMPTY_ATTRIBUTES, build_profile_updates(0, 0, event, encoder)) for event in events]
    columns = extract_attribute_columns(encoded)
    return store.update_accounts(np.array(account_indices), columns[NAMES_COLUMN], columns[VALUES_COLUMN], 8)


def compare_profiles(first_profile, second_profile, declarations=None):
    """Return the level of each field, and whether it is an identifier."""
    store = AttributeStore(declarations or {})
    update_store(store, [0, 1], [first_profile, second_profile], declarations)
    rows = compare_accounts(store.view, np.array([0, 1]), np.array([1, 0]))
    assert rows.get_row(0).tolist() == rows.get_row(1).tolist()
    return {store.field_names[field]: (level, bool(flag)) for field, _, level, flag in rows.get_row(0).tolist()}


@pytest.mark.parametrize(
    ("first", "second", "declared_type", "expected_level"),
    [
        ("SW1A 0AA", "sw1a0aa", None, agreement.EQUAL),
        ("Málaga", " MALAGA.", None, agreement.EQUAL),
        ("東京", "東京", None, agreement.EQUAL),
        (42, "42", None, agreement.EQUAL),
        (42.0, 42, None, agreement.EQUAL),
        (["d1", "d7"], ["d7", "d9"], None, agreement.EQUAL),
        ("1990-04-02", "2/4/1990", None, agreement.EQUAL),
        ("1990-04-23T00:00:00Z", "4/23/1990", None, agreement.EQUAL),
        (19900402, "April 2, 1990", None, agreement.EQUAL),
        ("1990-4-2", "2 Apr 1990", "date", agreement.EQUAL),
        ("1990-04-12", "1990-12-04", None, agreement.TYPO),
        ("1990-04-12", "1909-04-12", None, agreement.TYPO),
        ("1990-11-23", "1990-01-01", None, agreement.ABBREVIATED),
        ("1990-11-23", 1990, None, agreement.ABBREVIATED),
        ("1990-11-23", "1990-06-17", None, agreement.SHARED_PREFIX),
        ("1990-11-23", "1994-06-17", None, agreement.DIFFERENT),
        ("painter", "paitner", None, agreement.TYPO),
        ("painter", "paitner", "category", agreement.DIFFERENT),
        ("photographer", "fotografer", None, agreement.DIFFERENT),
        ("12 harbour street", "12 harbor stret", None, agreement.SIMILAR),
        ("north shields", "shields", None, agreement.ABBREVIATED),
        ("north shields", "east shields road", None, agreement.SHARED_WORD),
        ("m", "f", None, agreement.DIFFERENT),
        ("A+", "A-", "category", agreement.DIFFERENT),
        ("ann@a.example", "bo@a.example", None, agreement.DIFFERENT),
        (" Ann@A.example", "ann@a.example", "identifier", agreement.EQUAL),
        ("+44 (20) 7946-0018", "00442079460018", "identifier", agreement.EQUAL),
        ("1.11.2.3", "11.1.2.3", "identifier", agreement.DIFFERENT),
        ("ann@a.example", "ann@a.example", "ignore", None),
        ("e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", "ann", None, None),
        ("...", "...", None, None),
    ],
)
def test_the_level_of_two_values(first, second, declared_type, expected_level):
    declarations = {"field": AttributeSettings(declared_type)} if declared_type else {}
    levels = compare_profiles({"attributes": {"field": first}}, {"attributes": {"field": second}}, declarations)
    assert levels.get("field", [None])[0] == expected_level


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("contact", "ann@a.example", True),
        ("contact", "+44 20 7946 0018", True),
        ("key", "3f2504e0-4f89-11d3-9a0c-0305e82c3301", True),
        ("device_id", "d7", True),
        ("device", "iphone", False),
        ("postcode", "sw1a 0aa", False),
        ("born", "1990-04-02", False),
        ("address", "12 harbour street 2000", False),
    ],
)
def test_an_identifier_is_inferred_from_the_value_or_the_name(name, value, expected):
    profile = {"attributes": {name: value}}
    assert compare_profiles(profile, profile) == {name: (agreement.EQUAL, expected)}


@pytest.mark.parametrize(
    ("other_name", "expected_levels"),
    [
        ("Lee, Ann", {"given name": agreement.EQUAL, "family name": agreement.EQUAL}),
        ("A. M. Lea", {"given name": agreement.ABBREVIATED, "family name": agreement.TYPO}),
        ("Bo Lee", {"given name": agreement.DIFFERENT, "family name": agreement.EQUAL}),
        ("Ann", {"name": agreement.EQUAL}),
    ],
)
def test_names_are_aligned_by_word(other_name, expected_levels):
    levels = compare_profiles({"name": "Ann Lee", "attributes": {"a": 1}}, {"name": other_name, "attributes": {"b": 1}})
    assert {field: level for field, (level, _) in levels.items()} == expected_levels


def test_a_value_that_was_stored_before_it_was_declared_an_identifier_is_left_out():
    store = AttributeStore({"email": AttributeSettings("identifier")})
    update_store(store, [0], [{"name": "Ann", "attributes": {"email": "ann@a.example"}}])
    assert not store.has_attributes.any()


@run_seeded_examples(200)
@given(st.text("abc", min_size=1, max_size=64), st.text("abc", max_size=64))
def test_the_edit_distance_is_that_of_rapidfuzz(first, second):
    arrays = [np.frombuffer(bytearray(text.encode()), np.uint8) for text in (first, second)]
    assert compute_edit_distance(*arrays, np.zeros(128, np.uint64)) == OSA.distance(first, second)


@run_seeded_examples(40)
@given(st.lists(st.dictionaries(st.integers(0, 7), st.sampled_from([None, "a", "b", "a a", "a b"]), min_size=1)))
def test_the_postings_follow_any_updates(batches):
    store = AttributeStore({})
    for batch in batches:
        update_store(store, list(batch), [{"attributes": {"field": value}} for value in batch.values()])
        items, _, postings = store.view
        expected = Counter((term, account) for account in range(8) for term in items.get_row(account)["term"].tolist())
        rows = [postings.get_row(term).tolist() for term in range(len(postings.size))]
        assert Counter((term, account) for term, row in enumerate(rows) for account in row) == expected
        assert store.get_holder_counts().sum() == store.has_attributes.sum()
