import csv
import gzip
import json
from collections import Counter, defaultdict

import networkx as nx
import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from streamer.decoding import EventDecoder
from streamer.simulation import Shape, World

EVENT_COUNT = 25_000
DEFAULT_PARAMETERS = {"accounts": 600, "events": EVENT_COUNT, "networks": 2, "vocabulary": 5000}
GRAPH_ONLY_PARAMETERS = {"profiles": 0, "posts": 0, "churn": 0, "events": 8000}
OUTPUT_FILES = ("events.jsonl.gz", "labels.jsonl", "truth.csv")


def generate_dataset(**parameters):
    """Return a `World` and its decoded events."""
    world = World(Shape(**DEFAULT_PARAMETERS | parameters))
    return world, [json.loads(record) for record in world.records()]


@pytest.fixture(scope="module")
def default_dataset():
    return generate_dataset()


def get_account_pairs(true_pairs):
    return [(account, other_account) for _, account, _, other_account in true_pairs]


def build_follow_graph(events):
    return nx.Graph((event["account"], event["target"]) for event in events if event["type"] == "follow")


def generate_follow_graph(**parameters):
    _, events = generate_dataset(**GRAPH_ONLY_PARAMETERS, **parameters)
    return build_follow_graph(events)


def measure_edge_overlap(**parameters):
    """Return the fraction of the second network's edges between paired accounts that the first network also has."""
    world, events = generate_dataset(**GRAPH_ONLY_PARAMETERS, **parameters)
    graph = build_follow_graph(events)
    true_matches = {other_account: account for account, other_account in get_account_pairs(world.pairs())}
    edges = graph.subgraph(true_matches).edges
    return np.mean([graph.has_edge(true_matches[source], true_matches[target]) for source, target in edges])


def measure_hits_at_1(world, documents, **vectorizer_options):
    """Return the fraction of held-out `forum` accounts whose nearest `chat` account by TF-IDF is their true match."""
    all_accounts = sorted({event["account"] for event in map(json.loads, world.records())})
    vectorizer = TfidfVectorizer(sublinear_tf=True, **vectorizer_options)
    vectors = vectorizer.fit_transform([documents[account] for account in all_accounts])
    pairs = get_account_pairs(world.truth())
    query_indices = [all_accounts.index(account) for account, _ in pairs]
    expected_indices = [all_accounts.index(other_account) for _, other_account in pairs]
    is_on_chat = [account.startswith("c") for account in all_accounts]
    scores = (vectors[query_indices] @ vectors.T).toarray() * is_on_chat
    return np.mean(scores.argmax(axis=1) == expected_indices)


def compute_mean_post_length(events):
    return np.mean([len(event["text"].split()) for event in events if event["type"] == "post"])


def test_events_are_valid_and_in_time_order(default_dataset):
    world, events = default_dataset
    decoded = EventDecoder().decode(world.records() + world.labels())
    assert not decoded.rejections
    assert decoded.times[:EVENT_COUNT] == sorted(decoded.times[:EVENT_COUNT])
    assert len(events) == len(world) == EVENT_COUNT


def test_event_types_and_post_length_match_the_documentation(default_dataset):
    _, events = default_dataset
    type_counts = Counter(event["type"] for event in events)
    assert type_counts["post"] / EVENT_COUNT == pytest.approx(0.6, abs=0.02)
    assert type_counts["follow"] / EVENT_COUNT == pytest.approx(0.35, abs=0.02)
    assert {"profile", "share", "like", "comment", "delete", "unfollow", "join"} <= type_counts.keys()
    assert compute_mean_post_length(events) == pytest.approx(20, abs=1)


def test_deletes_and_unfollows_refer_to_earlier_events(default_dataset):
    _, events = default_dataset
    reversed_types = {"delete": "post", "unfollow": "follow"}
    earlier_events = set()
    for event in events:
        object_id = event.get("id") or event.get("target")
        if event["type"] in reversed_types:
            assert (reversed_types[event["type"]], event["account"], object_id) in earlier_events
        earlier_events.add((event["type"], event["account"], object_id))


def test_two_thirds_of_accounts_are_paired_and_labels_are_disjoint_from_truth():
    world = World(Shape(accounts=900, events=2000, vocabulary=1000))
    labelled = {json.loads(label)[field] for label in world.labels() for field in ("account", "other_account")}
    held_out = {account for pair in get_account_pairs(world.truth()) for account in pair}
    assert labelled
    assert labelled.isdisjoint(held_out)
    assert len(labelled | held_out) == pytest.approx(600, abs=3)
    accounts_by_owner = nx.connected_components(nx.Graph(get_account_pairs(world.pairs())))
    assert {len(accounts) for accounts in accounts_by_owner} == {2, 3}


def test_each_kind_of_evidence_is_informative_but_not_sufficient(default_dataset):
    world, events = default_dataset
    names = defaultdict(str)
    posts = defaultdict(str)
    for event in events:
        if event["type"] == "profile":
            names[event["account"]] += f" {event.get('handle')} {event.get('name', '')}"
        elif event["type"] == "post":
            posts[event["account"]] += f" {event['text']}"

    labelled_pairs = get_account_pairs(set(world.pairs()) - set(world.truth()))
    owner_ids = {account: pair[0] for pair in labelled_pairs for account in pair}
    labelled_neighbours = defaultdict(str)
    for account, neighbour in build_follow_graph(events).to_directed().edges:
        labelled_neighbours[account] += f" {owner_ids.get(neighbour, '')}"

    assert 0.05 < measure_hits_at_1(world, names, analyzer="char_wb", ngram_range=(2, 4)) < 0.75
    assert 0.05 < measure_hits_at_1(world, posts) < 0.75
    assert 0.05 < measure_hits_at_1(world, labelled_neighbours) < 0.75


def test_edge_overlap_sets_the_fraction_of_shared_edges():
    assert measure_edge_overlap(edge_overlap=1, engagement_spread=0) > 0.9
    assert measure_edge_overlap(edge_overlap=0, clustering=0, degree_spread=0) < 0.2


def test_density_ratio_sets_the_ratio_of_follow_counts():
    _, events = generate_dataset(**GRAPH_ONLY_PARAMETERS, density_ratio=5)
    follow_counts = Counter(event["network"] for event in events)
    assert 3.5 < follow_counts["forum"] / follow_counts["chat"] < 6.5


def test_clustering_and_triangles_raise_the_clustering_coefficient():
    unclustered = generate_follow_graph(clustering=0, triangles=0, degree_spread=0)
    clustered = generate_follow_graph(clustering=0.9, triangles=0.45, degree_spread=0)
    assert nx.average_clustering(clustered) > 1.5 * nx.average_clustering(unclustered)


def test_hub_followers_connects_a_network_to_one_account():
    graph = generate_follow_graph(hub_followers=1, degree_spread=0)
    assert max(degree for _, degree in graph.degree) > 280


def test_period_overlap_and_words_set_post_times_and_lengths():
    _, events = generate_dataset(
        events=4000, profiles=0, follows=0, reactions=0, joins=0, churn=0, period_overlap=0, words=60
    )
    forum_times = [event["time"] for event in events if event["network"] == "forum"]
    chat_times = [event["time"] for event in events if event["network"] == "chat"]
    assert max(forum_times) <= min(chat_times)
    assert {event["type"] for event in events} == {"post"}
    assert compute_mean_post_length(events) == pytest.approx(60, rel=0.1)


def test_hub_posts_sets_the_fraction_of_posts_by_one_account():
    _, events = generate_dataset(events=4000, profiles=0, follows=0, hub_posts=0.3)
    event_counts = Counter(event["account"] for event in events)
    assert max(event_counts.values()) / len(events) == pytest.approx(0.3, abs=0.05)


def test_brand_handles_are_unique_within_a_network():
    world, events = generate_dataset(posts=0, follows=0, organisations=1, names=0, paired=0)
    handles = {(event["network"], event["handle"].lower()) for event in events}
    assert len(handles) == len(events) == 600
    assert not world.pairs()


@pytest.mark.parametrize(
    ("account_count", "event_count", "network_count"), [(2, 0, 1), (4, 1, 2), (4, 500, 2), (128, 99, 64)]
)
def test_small_datasets_have_exact_size_and_only_observed_pairs(account_count, event_count, network_count):
    world, events = generate_dataset(
        accounts=account_count, events=event_count, networks=network_count, vocabulary=1000
    )
    observed_accounts = {event.get(field) for event in events for field in ("account", "target")}
    assert len(events) == event_count
    assert all(observed_accounts.issuperset(pair) for pair in get_account_pairs(world.pairs()))


def test_command_writes_identical_files_for_the_same_seed(cli, tmp_path):
    def run_simulation(output_directory, seed):
        flags = ("--accounts", 60, "--events", 500, "--seed", seed, "--set", "vocabulary=1000")
        assert cli(None, "simulate", *flags, "--out", output_directory).exit_code == 0
        return {name: (output_directory / name).read_bytes() for name in OUTPUT_FILES}

    files = run_simulation(tmp_path / "first", seed=1)
    assert files == run_simulation(tmp_path / "same-seed", seed=1)
    assert files != run_simulation(tmp_path / "other-seed", seed=2)
    assert gzip.decompress(files["events.jsonl.gz"]).count(b"\n") == 500
    header = next(csv.reader(files["truth.csv"].decode().splitlines()))
    assert header == ["network", "account", "other_network", "other_account"]


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (("--accounts", 3), "accounts must be at least 6 for networks=3, got 3"),
        (("--events", -1), "`events`"),
        (("--set", "paired=nan"), "`paired`"),
        (("--set", "colour=1"), "unknown parameter 'colour'"),
    ],
)
def test_invalid_parameters_are_usage_errors(cli, tmp_path, flags, expected_message):
    result = cli(None, "simulate", *flags, "--out", tmp_path)
    assert result.exit_code == 2
    assert expected_message in result.stderr
