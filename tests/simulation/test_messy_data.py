"""The effect of each parameter for messy data on the generated events."""

import json
import re
from collections import Counter, defaultdict

import networkx as nx
import numpy as np
import pytest

from streamer.decoding import EventDecoder
from streamer.simulation import Shape, World
from tests.simulation.test_dataset import generate_dataset, get_account_pairs

PROFILES_ONLY = {"posts": 0, "follows": 0, "vocabulary": 1000}
ALL_MESSY_PARAMETERS = {
    "paired": 0.3,
    "bare_ids": 2,
    "placeholders": 0.1,
    "clones": 0.3,
    "bots": 0.4,
    "languages": 3,
    "siblings": 0.5,
    "label_name_bias": 0.5,
    "label_activity_bias": 0.5,
    "vocabulary": 1000,
}


def get_first_profiles(events):
    return {event["account"]: event for event in reversed(events) if event["type"] == "profile"}


def get_texts_by_account(events):
    texts = defaultdict(list)
    for event in events:
        if "text" in event:
            texts[event["account"]].append(event["text"])
    return texts


def get_paired_accounts(world):
    return {account for pair in get_account_pairs(world.pairs()) for account in pair}


def get_labelled_pairs(world):
    return [(label["account"], label["other_account"]) for label in map(json.loads, world.labels())]


@pytest.mark.parametrize("parameters", [{"events": 4000}, PROFILES_ONLY | {"events": 600}])
def test_bare_ids_add_one_follow_each_and_leave_the_other_events_unchanged(parameters):
    _, expected_events = generate_dataset(**parameters)
    world, events = generate_dataset(**parameters | {"events": parameters["events"] + 6000}, bare_ids=10)
    bare_follows = [event for event in events if event.get("target", "").startswith("bare")]
    assert {event["type"] for event in bare_follows} == {"follow"}
    assert len({event["target"] for event in bare_follows}) == len(bare_follows) == 6000
    assert [event for event in events if not event.get("target", "").startswith("bare")] == expected_events
    assert len(world) == len(events)


def test_placeholders_replace_names_and_are_shared_by_unrelated_accounts():
    original_world, original_events = generate_dataset(**PROFILES_ONLY)
    world, events = generate_dataset(**PROFILES_ONLY, placeholders=0.25)
    changed_profiles = [event for event, original in zip(events, original_events, strict=True) if event != original]
    assert sorted((event["network"], event["account"]) for event in changed_profiles) == sorted(
        world.list_placeholders()
    )
    assert len(changed_profiles) == 150
    assert {"Deleted User", "nan"} <= {profile.get("name") for profile in changed_profiles}
    assert sorted(event["network"] for event in events if event["handle"] == "user10020") == ["chat", "forum"]
    assert world.pairs() == original_world.pairs()


def test_clones_copy_an_earlier_profile_from_another_network():
    world, events = generate_dataset(events=4000, clones=0.1, bios=1)
    profiles = get_first_profiles(events)
    paired_accounts = get_paired_accounts(world)
    clones = world.list_clones()
    assert len(clones) == 60
    assert len(profiles) == 600
    for clone in clones:
        profile = profiles[clone.account[1]]
        victim_profile = profiles[clone.victim[1]]
        assert profile["network"] != victim_profile["network"]
        assert profile["time"] >= victim_profile["time"]
        assert (profile.get("name"), profile["bio"]) == (victim_profile.get("name"), victim_profile["bio"])
        assert re.fullmatch(re.escape(victim_profile["handle"]) + r"\d*", profile["handle"])
        assert profile["account"] not in paired_accounts
    assert 20 <= sum(clone.victim[1] in paired_accounts for clone in clones) <= 40
    assert len({(profile["network"], profile["handle"].lower()) for profile in profiles.values()}) == 600


def test_clones_are_silent_or_post_scam_text_and_have_no_follows():
    world, events = generate_dataset(clones=0.1, silent_clones=0.25, cross_posts=0.3, hub_followers=0.5)
    clone_accounts = {clone.account[1] for clone in world.list_clones()}
    silent_accounts = {clone.account[1] for clone in world.list_clones() if clone.is_silent}
    assert [event["type"] for event in events if event["account"] in silent_accounts] == ["profile"] * 15
    follows = [event for event in events if event["type"] == "follow"]
    assert clone_accounts.isdisjoint(event[field] for event in follows for field in ("account", "target"))

    texts = get_texts_by_account(events)
    assert texts.keys() & clone_accounts == clone_accounts - silent_accounts
    scam_texts = {text for account in clone_accounts for text in texts[account]}
    assert len(scam_texts) <= 5 * 12
    assert all(scam_texts.isdisjoint(texts[account]) for account in texts.keys() - clone_accounts)


def test_bots_post_only_text_that_bots_on_both_networks_share():
    world, events = generate_dataset(bots=0.05, cross_posts=0.3)
    bots = {account for _, account in world.list_bots()}
    assert len(bots) == 30
    assert bots.isdisjoint(get_paired_accounts(world))
    texts = get_texts_by_account(events)
    spam_texts = {text for bot in bots for text in texts[bot]}
    spam_posts = [event for event in events if event.get("text") in spam_texts]
    assert {post["account"] for post in spam_posts} == bots
    assert len(spam_texts) <= 3 * 12
    assert len({(post["text"], post["network"]) for post in spam_posts}) > 1.8 * len(spam_texts)


def test_languages_have_disjoint_vocabularies_unequal_sizes_and_one_per_owner():
    world, events = generate_dataset(languages=3, follows=0, activity_spread=0, cross_posts=0.2, joins=0.05, bios=1)
    graph = nx.Graph()
    for event in events:
        text = " ".join(event.get(field, "") for field in ("text", "description"))
        words = re.findall(r"\b[a-z]+\b", re.sub(r"https:\S+|#\S+", "", text.lower()))
        graph.add_edges_from((event["account"], word) for word in words)
    profiles = get_first_profiles(events)
    components = sorted(nx.connected_components(graph), key=lambda nodes: -len(nodes & profiles.keys()))
    sizes = [len(nodes & profiles.keys()) / 600 for nodes in components]
    assert sizes == pytest.approx([36 / 49, 9 / 49, 4 / 49], abs=0.05)
    assert "the" in components[0]

    language_indices = {node: index for index, nodes in enumerate(components) for node in nodes}
    assert all(language_indices[left] == language_indices[right] for left, right in get_account_pairs(world.pairs()))
    assert {language_indices[account] for account, profile in profiles.items() if "views my" in profile["bio"]} == {0}


def test_siblings_give_unrelated_brands_handles_with_a_common_stem():
    def measure_look_alike_fraction(siblings):
        _, events = generate_dataset(
            **PROFILES_ONLY, organisations=1, paired=0, alteration=0, pseudonyms=0, siblings=siblings
        )
        prefix_counts = Counter(re.sub("[._]", "", event["handle"].lower())[:6] for event in events)
        return sum(count for count in prefix_counts.values() if count >= 4) / len(events)

    assert measure_look_alike_fraction(0) < 0.3
    assert measure_look_alike_fraction(0.9) > 0.7


def test_label_name_bias_labels_the_pairs_with_equal_names():
    def count_equal_names(world):
        return sum(
            profiles[left]["handle"].lower() == profiles[right]["handle"].lower()
            or profiles[left]["name"].lower() == profiles[right]["name"].lower()
            for left, right in get_labelled_pairs(world)
        )

    world, events = generate_dataset(**PROFILES_ONLY, names=1)
    biased_world, biased_events = generate_dataset(**PROFILES_ONLY, names=1, label_name_bias=1)
    profiles = get_first_profiles(events)
    assert biased_events == events
    assert count_equal_names(biased_world) == len(biased_world.labels()) == len(world.labels())
    assert count_equal_names(world) < 0.6 * len(world.labels())


@pytest.mark.parametrize("parameters", [{"follows": 0}, {"posts": 0}])
def test_label_activity_bias_labels_the_active_pairs(parameters):
    world, events = generate_dataset(**parameters, events=10_000, label_activity_bias=1)
    event_counts = Counter(event["account"] for event in events)

    def compute_median_activity(pairs):
        return np.median([min(event_counts[account] for account in pair) for pair in pairs])

    held_out_activity = compute_median_activity(get_account_pairs(world.truth()))
    assert compute_median_activity(get_labelled_pairs(world)) > 3 * held_out_activity


@pytest.mark.parametrize(("account_count", "network_count"), [(4, 2), (7, 3), (400, 20)])
def test_all_parameters_together_give_valid_deterministic_events_in_time_order(account_count, network_count):
    shape = Shape(accounts=account_count, events=3000, networks=network_count, **ALL_MESSY_PARAMETERS)
    world = World(shape)
    records = world.records()
    decoded = EventDecoder().decode(records)
    assert not decoded.rejections
    assert decoded.times == sorted(decoded.times)
    assert len(records) == len(world) == 3000
    assert len({event.account for event in decoded.events}) == account_count
    assert records == World(shape).records()


@pytest.mark.parametrize(("network_count", "extra_accounts"), [(2, 0.4), (20, 0.4), (20, 0)])
def test_one_percent_of_accounts_can_be_paired(network_count, extra_accounts):
    world, events = generate_dataset(events=3000, networks=network_count, paired=0.01, extra_accounts=extra_accounts)
    assert len(get_paired_accounts(world)) == 6
    assert len({event["network"] for event in events if event["type"] == "follow"}) == network_count


def test_extra_accounts_sets_the_number_of_accounts_per_owner():
    world, _ = generate_dataset(**PROFILES_ONLY, networks=20, paired=1, extra_accounts=1)
    accounts_by_owner = nx.connected_components(nx.Graph(get_account_pairs(world.pairs())))
    assert [len(accounts) for accounts in accounts_by_owner] == [20] * 30


@pytest.mark.parametrize(
    ("parameters", "expected_message"),
    [
        ({"bare_ids": 100}, "events must be at least 200000 for bare_ids=100"),
        ({"clones": 0.1, "networks": 1}, "clones needs at least 2 networks"),
        ({"clones": 0.1, "profiles": 0}, "profiles=0"),
        ({"clones": 0.1, "bots": 0.1, "paired": 0.9}, "bots must be at most 0.1"),
    ],
)
def test_impossible_combinations_are_rejected(parameters, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Shape(**parameters)
