"""Behaviour terms and their projection to vectors."""

import random

import numpy as np
import pytest

from streamer.similarity.projection import LsaProjection, fit_projection
from streamer.similarity.term_counts import MAX_RECENT_ENTRIES, count_behaviour_terms
from streamer.similarity.vectors import VECTOR_DTYPE, compute_similarities
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import Shard
from streamer.text.tokenizer import tokenize_texts
from tests.events import encode_json_records
from tests.similarity.datasets import build_shard, generate_population, generate_posts


def compute_pair_similarities(events, pairs, training_events=None):
    """Return the similarity of each pair of account names. By default the projection is fitted to `events`."""
    training_shard = build_shard(events if training_events is None else training_events)
    shard = build_shard(events)
    account_indices = shard.get_all_indices()
    vectors = LsaProjection(fit_projection([training_shard])).compute_vectors(shard, account_indices)
    row_by_name = dict(zip(shard.get_names(account_indices), np.cumsum(vectors.size > 0) - 1, strict=True))
    first_rows = np.array([row_by_name[name] for name, _ in pairs])
    second_rows = np.array([row_by_name[name] for _, name in pairs])
    return compute_similarities(vectors.data.view(VECTOR_DTYPE), first_rows, second_rows).tolist()


def build_numbered_post(account, number, text):
    return {"type": "post", "network": "n", "account": account, "id": number, "time": number, "text": text}


def test_term_is_counted_once_per_recent_entry():
    old_post = build_numbered_post("a", 1, "old cake")
    recent_posts = [
        build_numbered_post("a", 10 + i, "Tea tea cake" if i < 2 else "Tea tea") for i in range(MAX_RECENT_ENTRIES)
    ]
    terms, counts = count_behaviour_terms(build_shard([old_post, *recent_posts]), np.array([0]), ["n"])
    tokens, _ = tokenize_texts(["tea cake"])
    tea, cake = tokens.data.tolist()
    assert dict(zip(terms.data.tolist(), counts.tolist(), strict=True)) == {tea: MAX_RECENT_ENTRIES, cake: 2}


@pytest.mark.parametrize("accounts_per_interest", [1, 8])
def test_shared_interest_outweighs_shared_network(accounts_per_interest):
    pairs = [("forum/garden0", other) for other in ("chat/garden0", "forum/baking0", "forum/garden0")]
    events = generate_population(accounts_per_interest)
    same_interest, same_network, same_account = compute_pair_similarities(events, pairs)
    assert same_interest > 0.75
    assert same_network < 0.55
    assert same_account == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    "training_events", [[], [event for event in generate_population(10) if "garden" not in event["account"]]]
)
def test_out_of_vocabulary_terms_contribute_to_similarity(training_events):
    pairs = [("forum/garden0", "chat/garden1"), ("forum/garden0", "forum/baking0")]
    same_interest, different_interest = compute_pair_similarities(generate_population(), pairs, training_events)
    assert same_interest > different_interest + 0.2


@pytest.mark.parametrize(
    ("fields", "varied_field"),
    [
        ({"type": "join"}, "group"),
        ({"type": "like", "target": "1"}, "target_account"),
        ({"type": "share", "target": "1"}, "target_text"),
    ],
)
def test_groups_and_reactions_are_behaviour_terms(fields, varied_field):
    value_by_account = {"a": "x", "b": "x", "c": "y"}
    events = [
        {"network": "n", "account": account, varied_field: value} | fields
        for account, value in value_by_account.items()
    ]
    assert compute_pair_similarities(events, [("n/a", "n/b"), ("n/a", "n/c")]) == pytest.approx([1, 0.5], abs=0.01)


def test_account_without_behaviour_terms_has_no_vector():
    profile = {"type": "profile", "network": "n", "account": "a"}
    shard = build_shard([profile, build_numbered_post("b", 1, "!"), *generate_posts("n", "c", "garden")])
    account_indices = shard.get_all_indices()
    vectors = LsaProjection(fit_projection([shard])).compute_vectors(shard, account_indices)
    size_by_name = dict(zip(shard.get_names(account_indices), vectors.size, strict=True))
    assert size_by_name == {"n/a": 0, "n/b": 0, "n/c": VECTOR_DTYPE.itemsize}


def test_fit_does_not_depend_on_event_order_or_sharding():
    events = generate_population(8)
    expected_parameters = fit_projection([build_shard(events)])
    random.Random(1).shuffle(events)
    updates, _ = EventEncoder().encode_records(encode_json_records(events))
    shards = [Shard() for _ in range(3)]
    for shard_number, shard_updates in updates.split_by_shard(len(shards)).items():
        shards[shard_number].apply_updates(shard_updates)
    parameters = fit_projection(shards)
    assert parameters.keys() == expected_parameters.keys() >= {"terms", "axes"}
    for name, array in parameters.items():
        compared_elements = np.s_[:, :2] if name == "axes" else ...
        np.testing.assert_allclose(array[compared_elements], expected_parameters[name][compared_elements], atol=2e-3)
