"""Linking by attributes, through the library and without labels unless a test gives some."""

import msgspec
import numpy as np
import pytest

from streamer.comparison.attributes.tokens import hash_field_name
from tests.comparison.attributes.people import (
    build_pairs,
    compute_digest,
    explain_attributes,
    generate_birth_date,
    generate_name,
    get_matches,
    get_partners,
    link_events,
)
from tests.engine.harness import CHAT_ACCOUNT, FORUM_ACCOUNT, EngineHarness
from tests.events import build_event, build_label, build_profile

DECLARED_EMAIL = {"email": {"type": "identifier"}}


def build_identifiers(names, *owner):
    return {name: compute_digest(name, *owner) for name in names}


def build_expected_partners(numbers):
    return {number: number for number in numbers}


@pytest.mark.parametrize(("pair_count", "stranger_count"), [(1, 0), (80, 0), (5, 500)])
@pytest.mark.parametrize("has_names", [False, True])
def test_two_shared_identifiers_link_a_pair(pair_count, stranger_count, has_names):
    def build_fields(number, network):
        owner = (number,) if number < pair_count else (number, network)
        name = generate_name(number, network) if has_names else None
        return {"name": name, "attributes": build_identifiers("ab", *owner)}

    engine = link_events(build_pairs(range(pair_count + stranger_count), build_fields), require_corroboration=True)
    assert get_partners(engine) == build_expected_partners(range(pair_count))
    assert all(match.corroborated and match.evidence["attributes"] > 0 for match in get_matches(engine).values())


@pytest.mark.parametrize("identifier_names", ["a", "abcd"])
@pytest.mark.parametrize("have_pairs_equal_names", [False, True])
def test_equal_names_whose_identifiers_differ_do_not_match(identifier_names, have_pairs_equal_names):
    def build_fields(number, network):
        is_pair = number < 80
        name = generate_name(number, network) if is_pair and not have_pairs_equal_names else generate_name(number)
        attributes = build_identifiers(identifier_names, number, "" if is_pair else network)
        return {"name": name, "handle": name.replace(" ", "_"), "attributes": attributes | {"country": "se"}}

    engine = link_events(build_pairs(range(100), build_fields), threshold=0.5)
    assert get_partners(engine) == build_expected_partners(range(80))


@pytest.mark.parametrize(("agreeing_count", "label_step"), [(0, None), (70, 3)])
def test_differing_identifiers_do_not_separate_names_where_true_pairs_differ_too(agreeing_count, label_step):
    def build_fields(number, network):
        owner = (number,) if number < agreeing_count else (number, network)
        return {"name": generate_name(number), "attributes": build_identifiers("a", *owner)}

    labelled_numbers = range(0, 120, label_step) if label_step else ()
    labels = [build_label(f"forum/{number}", f"chat/{number}", True) for number in labelled_numbers]
    engine = link_events(build_pairs(range(120), build_fields) + labels)
    assert get_partners(engine) == build_expected_partners(range(120))


def test_a_value_that_thousands_share_links_nobody_and_gives_no_candidates():
    attributes = build_identifiers("ab", "placeholder") | {"town": "oslo"}
    engine = link_events(build_pairs(range(1), lambda number, network: {"attributes": attributes}))
    assert get_partners(engine) == {0: 0}
    engine.add(build_pairs(range(1, 1500), lambda number, network: {"attributes": attributes}))
    engine.update_tables(refit=False)
    assert not engine.tables["matches"]
    engine.settle()
    assert not engine.tables["matches"]
    assert not engine.tables["candidates"]


def build_fields_with_postcode(number, network, copied_names=()):
    """Return profile fields. The first 300 owners are on both networks. Each postcode has about four accounts."""
    owner = (number,) if number < 300 else (number, network)
    postcode = compute_digest(int(compute_digest(*owner), 16) % 400)[:6]
    name = generate_name(*owner)
    copies = {"postcode": postcode, "area": postcode[::-1], "zone": postcode[1:], "surname": name.split()[1]}
    attributes = {key: copies[key] for key in ("postcode", *copied_names)}
    return {"name": name, "attributes": attributes | {"born": generate_birth_date(*owner)}}


def test_correlated_attributes_count_once():
    weights = []
    for copied_names in ((), ("area", "zone", "surname")):
        events = build_pairs(
            range(800), lambda *account, names=copied_names: build_fields_with_postcode(*account, names)
        )
        engine = link_events(events)
        assert get_partners(engine) == build_expected_partners(range(300))
        assert not any(match.corroborated for match in get_matches(engine).values())
        weights.append(np.mean([match.evidence["attributes"] for match in get_matches(engine).values()]))
    assert weights[0] > 8
    assert weights[1] == pytest.approx(weights[0], abs=1.5)


@pytest.mark.parametrize("has_names", [False, True])
def test_attributes_that_agree_only_in_matches_count_separately(has_names):
    def build_fields(number, network):
        attributes = {"born": generate_birth_date(number), "street": generate_name("street", number)}
        return {"name": generate_name(number) if has_names else None, "attributes": attributes}

    engine = link_events(build_pairs(range(100), build_fields))
    assert get_partners(engine) == build_expected_partners(range(100))
    assert explain_attributes(engine, 0).weight > 8


def test_birth_dates_that_coincide_are_not_matches():
    def build_fields(number, network):
        return {"name": generate_name(number, network), "attributes": {"born": generate_birth_date(number, network)}}

    assert not get_partners(link_events(build_pairs(range(1000), build_fields), threshold=0.5))


def test_a_rare_value_outweighs_a_frequent_one_and_a_difference_counts_against():
    def build_fields(number, network):
        town = {0: "hammerfest", 1: network}.get(number, "oslo" if number % 2 else "bergen")
        return {"name": generate_name(number), "attributes": {"town": town}}

    engine = link_events(build_pairs(range(100), build_fields))
    rare, different, frequent = (explain_attributes(engine, number) for number in range(3))
    assert rare.weight > 4 > 1.5 > frequent.weight > 0 > -2 > different.weight
    assert [item.text for item in rare.items + different.items] == ["town: equal, in 2 accounts", "town: different"]


def test_attributes_make_and_withdraw_a_match_under_a_model_that_has_none():
    attributes = build_identifiers(["email", "phone"], "ann")
    harness = EngineHarness(build_profile(FORUM_ACCOUNT, attributes=attributes), attributes=DECLARED_EMAIL)
    harness.apply_events(build_profile(CHAT_ACCOUNT, attributes={"email": attributes["email"].upper()}))
    harness.apply_events(build_profile(CHAT_ACCOUNT, 1, attributes={"phone": ["555 0100", attributes["phone"]]}))
    assert harness.get_partner() == CHAT_ACCOUNT
    harness.apply_events(build_profile(CHAT_ACCOUNT, 2, discoverable=False))
    assert not harness.get_candidates()
    harness.apply_events(build_profile(CHAT_ACCOUNT, 3, discoverable=True))
    assert harness.get_partner() == CHAT_ACCOUNT
    harness.apply_events(build_profile(CHAT_ACCOUNT, 4, attributes={"email": "bo@b.example", "phone": None}))
    assert harness.get_partner() is None
    assert harness.get_weights()["attributes"] < 0


def test_no_value_is_in_an_output_or_the_model_and_an_erase_removes_the_attribute():
    def build_fields(number, network):
        attributes = {"email": f"owner{number}@mail.example", "town": f"tromsdalen{number}"}
        return {"attributes": attributes | ({"badge": "gold"} if number == 0 else {})}

    engine = link_events(build_pairs(range(40), build_fields), attributes=DECLARED_EMAIL)
    assert get_partners(engine) == build_expected_partners(range(40))
    published = msgspec.json.encode([engine.tables, explain_attributes(engine, 3)]) + engine.model.encode()
    assert b"tromsdalen" not in published
    assert b"owner3" not in published + b"".join(engine.shard.attributes)

    assert hash_field_name("badge") in engine.model.parameters["attributes"]["terms"]
    engine.add([build_event("erase", f"{network}/0", 1) for network in ("forum", "chat")])
    engine.settle()
    assert get_partners(engine) == build_expected_partners(range(1, 40))
    assert b"gold" not in b"".join(engine.shard.attributes)
    assert hash_field_name("badge") not in engine.model.parameters["attributes"]["terms"]
    assert hash_field_name("town") in engine.model.parameters["attributes"]["terms"]
