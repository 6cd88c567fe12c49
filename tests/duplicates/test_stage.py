"""Groups of duplicates, and their effect on matches, through the engine."""

import math

import pytest

from streamer import limits
from streamer.engine import Engine
from streamer.engine.feature_extraction import extract_features
from streamer.engine.linker import Linker
from streamer.partition.threads import start_tasks
from streamer.settings import Settings
from tests.duplicates.people import build_name, build_person, build_population, hash_text, list_groups
from tests.engine.harness import EngineHarness, build_duplicates, build_follows, build_posts, build_profiles
from tests.events import build_event, build_label, build_post, build_profile


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    """The path of a model of the population, in which five owners have a second forum account."""
    engine = Engine(Settings(duplicates=("forum",)))
    engine.add(build_population() + [build_person(f"forum/q{owner}", f"p{owner}") for owner in range(5)])
    engine.settle()
    path = tmp_path_factory.mktemp("duplicates") / "model.npz"
    path.write_bytes(engine.model.encode())
    return str(path)


@pytest.fixture(params=["pinned", "trained"])
def harness(request):
    model = request.getfixturevalue("model_path") if request.param == "pinned" else ""
    return EngineHarness(*build_population(), with_background=False, duplicates=("forum",), model=model)


def get_groups(harness):
    return list_groups(harness.engine.tables["duplicates"])


def build_accounts(owner, *account_ids, day=0, **attributes):
    return [build_person(f"forum/{account_id}", owner, day, **attributes) for account_id in account_ids]


def test_groups_merge_and_split_with_attributes(harness):
    assert get_groups(harness) == []
    harness.apply_events(*build_accounts("ann", "1", "2"), *build_accounts("bob", "3", "4"))
    assert get_groups(harness) == [["1", "2"], ["3", "4"]]
    [first_id] = [row.id for row in harness.tables["duplicates"].values() if "1" in row.accounts]
    harness.apply_events(*build_accounts("ann", "3", "4", day=1))
    assert list(harness.tables["duplicates"]) == [first_id]
    assert get_groups(harness) == [["1", "2", "3", "4"]]
    harness.apply_events(*build_accounts("eve", "1", "4", day=2))
    assert get_groups(harness) == [["1", "4"], ["2", "3"]]


@pytest.mark.parametrize(
    "event",
    [
        build_event("erase", "forum/1", 1),
        build_profile("forum/1", 1, discoverable=False),
        build_profile("forum/1", 1, active=False),
        build_profile("forum/1", 1, name=None, attributes=None),
    ],
)
def test_an_account_leaves_its_group(harness, event):
    harness.apply_events(*build_accounts("ann", "1", "2", "3"))
    [previous_id] = harness.tables["duplicates"]
    harness.apply_events(event)
    assert get_groups(harness) == [["2", "3"]]
    assert previous_id not in harness.tables["duplicates"]


def test_one_shared_device_does_not_chain_two_groups(harness):
    device = hash_text("a shared computer")
    harness.apply_events(
        *build_accounts("ann", "1", "2"),
        *build_accounts("ann", "3", device=device),
        *build_accounts("bob", "4", device=device),
        *build_accounts("bob", "5", "6"),
    )
    assert get_groups(harness) == [["1", "2", "3"], ["4", "5", "6"]]


def test_equal_names_and_a_placeholder_value_are_no_duplicates(harness):
    same_name = [build_person(f"forum/n{index}", f"n{index}") | {"name": build_name("ann")} for index in range(2)]
    name_only = [build_profile(f"forum/m{index}", name=build_name("bob")) for index in range(2)]
    shared = {"email": hash_text("default"), "phone": hash_text("000")}
    holders = [build_profile(f"forum/h{index}", attributes=shared) for index in range(200)]
    harness.apply_events(*same_name, *name_only, *holders[:2])
    assert get_groups(harness) == [["h0", "h1"]]
    assert get_groups(harness.apply_events(*holders[2:])) == []


def test_labels_join_and_separate_accounts(harness):
    harness.apply_events(*build_accounts("ann", "1", "2", "3"), build_label("forum/1", "forum/3", False))
    assert get_groups(harness) in ([["1", "2"]], [["2", "3"]])
    assert harness.explain_pair("forum/1", "forum/3").override.cause == "rejected"
    harness.apply_events(build_label("forum/2", "forum/3", True), build_label("forum/1", "forum/2", True))
    assert all(not {"1", "3"} <= set(group) for group in get_groups(harness))
    harness.apply_events(build_label("forum/1", "forum/3", None, 1), build_label("forum/p1", "forum/p3", True))
    assert get_groups(harness) == [["1", "2", "3"], ["p1", "p3"]]
    harness.apply_events(build_label("forum/p1", "forum/p3", None, 1))
    assert get_groups(harness) == [["1", "2", "3"]]


def test_a_label_within_another_network_or_of_one_account_is_rejected():
    labels = [build_label("chat/1", "chat/2", True), build_label("forum/1", "forum/1", True)]
    first, second = Engine(Settings(duplicates=("Forum",))).add(labels)
    assert "`duplicates`" in first.reason
    assert "two different accounts" in second.reason


def test_a_group_has_a_maximum_size(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DUPLICATE_GROUP_SIZE", 3)
    labels = [build_label(f"forum/{index}", f"forum/{index + 1}", True) for index in range(4)]
    harness = EngineHarness(*labels, with_background=False, duplicates=("forum",))
    assert get_groups(harness) == [["0", "1", "2"], ["3", "4"]]


def test_a_duplicate_does_not_dissolve_a_match(harness):
    assert harness.get_partner("chat/p2") == "forum/p2"
    assert harness.engine.add(build_accounts("p2", "a", "b", day=1)) == []
    assert not [output for output in harness.engine.settle() if output.table == "matches" and not output.value]
    assert get_groups(harness) == [["a", "b", "p2"]]
    assert harness.engine.tables["matches"]["chat/p2/forum"].other_account == "p2"
    assert "has a duplicate" in harness.explain_pair("forum/a", "chat/p2").reason
    harness.engine.add([build_event("erase", "forum/p2", 2)])
    harness.engine.settle()
    assert harness.engine.tables["matches"]["chat/p2/forum"].other_account == "a"


@pytest.mark.parametrize("networks", [("forum",), ("chat", "forum")])
def test_the_oldest_of_equal_duplicates_is_matched(networks):
    duplicates = [build_person(f"{network}/a", "p2", day=1) for network in networks]
    harness = EngineHarness(*duplicates, *build_population(), with_background=False, duplicates=networks)
    assert get_groups(harness) == [["a", "p2"]] * len(networks)
    assert harness.get_partner("chat/p2") == "forum/p2"
    assert harness.get_partner("forum/a") is None


def test_an_explanation_adds_up_and_shows_no_attribute_value(harness):
    explanation = harness.apply_events(*build_accounts("ann", "1", "2")).explain_pair("forum/1", "forum/2")
    weights = harness.get_weights("forum/1", "forum/2")
    assert explanation.matched
    assert weights["attributes"] > 5
    assert explanation.probability == pytest.approx(
        1 / (1 + math.exp(-explanation.prior - sum(weights.values()))), abs=1e-4
    )
    assert hash_text("email of ann") not in repr(explanation)
    assert not harness.explain_pair("forum/1", "forum/p1").matched
    assert harness.engine.linker.describe(harness.engine.key("forum", "2")).duplicates.accounts == ["1", "2"]


def test_profiles_posts_and_follows_group_accounts_with_a_model_that_has_no_duplicates():
    harness = EngineHarness(*build_duplicates("forum/41", "chat/u3"), duplicates=("forum",))
    harness.apply_events(*build_duplicates("forum/97"), *build_follows("forum/41", "forum/97"))
    assert ["41", "97"] in get_groups(harness)
    assert harness.get_weights("forum/41", "forum/97").keys() == {"name", "interests", "friends"}
    assert harness.get_partner("chat/u3") == "forum/41"
    harness.apply_events(*(build_event("delete", "forum/97", 20, id=post["id"]) for post in build_posts("forum/97")))
    assert "interests" not in harness.get_weights("forum/41", "forum/97")


def test_a_clone_with_unrelated_posts_is_no_duplicate():
    bio = {"bio": "Grows junipers and maples on a balcony in Omiya", "location": "Omiya"}
    harness = EngineHarness(duplicates=("forum",))
    harness.apply_events(*(profile | bio for profile in build_profiles("forum/41", "forum/97")))
    assert ["41", "97"] in get_groups(harness)
    for account in ("forum/41", "forum/97"):
        texts = [" ".join(build_name(f"{account} {post} {word}") for word in range(4)) for post in range(12)]
        harness.apply_events(*(build_post(account, str(index), text) for index, text in enumerate(texts)))
    assert ["41", "97"] not in get_groups(harness)


def test_several_tasks_give_the_groups_and_matches_of_one():
    engine = EngineHarness(*build_duplicates("forum/41", "forum/97", "chat/u3"), duplicates=("forum",)).engine
    with start_tasks((1, 2, 1, 2), lambda task: Linker(engine.settings, engine.model, False, task)) as (linker, *_):
        features = extract_features(engine.shard, engine.shard.get_all_indices(), engine.model, similar=False)
        linker.apply_features(features, is_high_priority=False)
        while not linker.is_converged:
            linker.run_step(200)
        rows = {(table, key): value for table, key, value in linker.pop_outputs()}
        assert linker.explain(engine.key("forum", "41"), engine.key("forum", "97")).matched
    groups = {key: row for (table, key), row in rows.items() if table == "duplicates"}
    assert list_groups(groups) == list_groups(engine.tables["duplicates"])
    assert rows["matches", "chat/u3/forum"].other_account == "41"
