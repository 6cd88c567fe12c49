"""Tests the behaviour paper's equations against worked examples and a reference, and the method on events."""

from math import log

import numpy as np
import pytest

from streamer.arrays import Ragged
from streamer.engine.batch_similarity import AccountLoader, BatchSimilarity
from streamer.errors import UsageError
from streamer.papers.behaviour import equations
from streamer.papers.behaviour.equations import EXPRESSION_SET_COUNT, ItemFeatures
from streamer.papers.behaviour.features import extract_entry_features
from streamer.papers.behaviour.method import parse_weight_settings
from streamer.settings import Settings
from streamer.text.term_dictionary import KIND_BITS
from streamer.text.tokenizer import tokenize_texts
from tests.events import encode_json_records

ENTRY_WEIGHTS, BEHAVIOUR_WEIGHTS = parse_weight_settings(Settings())
POSITIVE_TEXT = "I love this, great"
NEGATIVE_TEXT = "I hate this, awful"
SCRATCH_SIZE = 20


def build_sorted_rows(rows):
    values = np.array([value for row in rows for value in sorted(row)], np.int64)
    return Ragged.from_sizes([len(row) for row in rows], values)


def build_item_features(*entries):
    """Each entry is a tuple of its TF-IDF weights by term and its four expression sets."""
    texts = [text for text, *_ in entries]
    tfidf = np.array([text[term] for text in texts for term in sorted(text)], float)
    expression_sets = [expression_set for _, *sets in entries for expression_set in sets]
    return ItemFeatures(build_sorted_rows(texts), tfidf, build_sorted_rows(expression_sets))


def compare_entry_sets(entries, first_set, second_set):
    items = build_item_features(*entries)
    item_sets = build_sorted_rows([first_set, second_set])
    return equations.compute_set_similarity(
        items, item_sets, 0, 1, ENTRY_WEIGHTS, np.zeros(SCRATCH_SIZE), np.zeros(SCRATCH_SIZE)
    )


def compute_reference_entry_similarity(first_entry, second_entry):
    first_text, *first_sets = first_entry
    second_text, *second_sets = second_entry
    distances = []
    for term in first_text.keys() | second_text.keys():
        if term in first_text and term in second_text:
            distances.append(abs(first_text[term] - second_text[term]) / max(first_text[term], second_text[term]))
        else:
            distances.append(1)
    dice_coefficients = [
        2 * len(first & second) / (len(first) + len(second))
        for first, second in zip(first_sets, second_sets, strict=True)
    ]
    return ENTRY_WEIGHTS @ [1 - np.mean(distances), *dice_coefficients]


def compute_account_similarity(*events, **settings):
    """Return the similarity of accounts "a" and "b" after `events`."""
    loader = AccountLoader(Settings(), "behaviour")
    records = encode_json_records({"network": "n", "id": i, "time": i, **event} for i, event in enumerate(events))
    assert not loader.add_records(records)
    batch = BatchSimilarity(loader)
    first_rows = np.array([batch.row_by_account["n", "a"]])
    second_rows = np.array([batch.row_by_account["n", "b"]])
    return batch.compute_behaviour_similarities(first_rows, second_rows, Settings(**settings))[0]


def build_comment(account, text, **fields):
    return {"type": "comment", "account": account, "text": text, "target": "t", "target_text": "tram fares", **fields}


def test_expression_similarity_is_the_dice_coefficient():
    sets = build_sorted_rows([{1, 2, 3}, {2, 3, 4, 5}, [], []])
    assert equations.compute_expression_similarity(sets, 0, 1) == 2 * 2 / 7
    assert equations.compute_expression_similarity(sets, 0, 2) == 0
    assert np.isnan(equations.compute_expression_similarity(sets, 2, 3))


def test_text_similarity_equals_worked_example():
    items = build_item_features(({0: 0.2, 1: 0.4}, [], [], [], []), ({1: 0.1, 2: 0.5}, [], [], [], []))
    distance = (1 + (0.4 - 0.1) / 0.4 + 1) / 3
    assert equations.compute_text_similarity(items, 0, np.array([0.2, 0.4, 0]), 1) == pytest.approx(1 - distance)


def test_entry_similarity_omits_a_feature_that_both_entries_lack():
    entries = [({0: 0.5}, {1, 2}, {7}, [], {3}), ({0: 0.25}, {2}, {7}, [], {4})]
    expected = (0.30 * 0.5 + 0.25 * 2 / 3 + 0.20 * 1 + 0.10 * 0) / 0.85
    assert compare_entry_sets(entries, [0], [1]) == pytest.approx(expected)


def test_set_similarity_equals_reference():
    rng = np.random.default_rng(0)

    def generate_set(value_count):
        return set(rng.integers(value_count, size=rng.integers(1, 5)).tolist())

    def generate_entry():
        text = {term: rng.random() for term in generate_set(12)}
        return text, generate_set(6), generate_set(3), generate_set(3), generate_set(3)

    entries = [generate_entry() for _ in range(16)]
    first_set = range(7)
    second_set = range(7, 16)
    memberships = []
    for entry in entries:
        best_similarities = [
            max(compute_reference_entry_similarity(entry, entries[member]) for member in entry_set)
            for entry_set in (first_set, second_set)
        ]
        memberships.append(min(best_similarities))
    assert compare_entry_sets(entries, first_set, second_set) == pytest.approx(np.mean(memberships))
    assert compare_entry_sets(entries, first_set, []) == 0
    assert np.isnan(compare_entry_sets(entries, [], []))


def test_comment_and_user_similarities_equal_worked_examples():
    set_similarities = np.array([[0.6, 0.3, 0.2, 0.1], [0.9, 0.9, 0, np.nan], [0.1, np.nan, 0.5, 0], [np.nan] * 4])
    np.testing.assert_allclose(equations.compute_comment_similarity(*set_similarities.T), [0.6, 1, 0, np.nan])

    behaviour_similarities = np.array([[0.4, 0.2, 0.8, 1], [0.4, np.nan, np.nan, 1], [np.nan] * 4])
    user_similarities = equations.compute_user_similarity(behaviour_similarities, BEHAVIOUR_WEIGHTS)
    np.testing.assert_allclose(user_similarities, [0.5, 0.24 / 0.45, 0])


def test_tags_are_the_hashtags_or_else_the_top_terms():
    texts, _ = tokenize_texts(["tram tram #Fares", "tram bus bus ferry barge"])
    features = extract_entry_features(texts)
    expected_tokens, _ = tokenize_texts(["fares bus ferry barge"])
    hashtag, *top_terms = (expected_tokens.data >> KIND_BITS).tolist()
    assert set(features.expression_sets.get_row(0).tolist()) == {hashtag}
    assert set(features.expression_sets.get_row(EXPRESSION_SET_COUNT).tolist()) == set(top_terms)
    assert sorted(features.tfidf[:2]) == pytest.approx([1 / 3 * log(3), 2 / 3 * log(2)])


def test_group_similarity_equals_worked_example():
    first_group = {"name": "The Chess Club", "description": "openings and endgames", "categories": ["Games"]}
    second_group = {"name": "Chess", "description": "puzzles", "categories": ["games", "board games"]}
    similarity = compute_account_similarity(
        {"type": "join", "account": "a", "group": "1", **first_group},
        {"type": "join", "account": "b", "group": "2", **second_group},
    )
    assert similarity == pytest.approx((2 / 3 + 0 + 2 / 3) / 3)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [([POSITIVE_TEXT], 1), ([NEGATIVE_TEXT], 0), ([POSITIVE_TEXT, NEGATIVE_TEXT, POSITIVE_TEXT], 1)],
)
def test_stance_is_the_majority_sentiment_of_the_comments_on_an_entry(texts, expected):
    comments = [build_comment("b", text) for text in texts]
    assert compute_account_similarity(build_comment("a", POSITIVE_TEXT), *comments) == pytest.approx(expected)


@pytest.mark.parametrize(("liked_text", "expected"), [(POSITIVE_TEXT, 1), (NEGATIVE_TEXT, 0)])
def test_liked_comments_decide_the_stance_when_written_comments_cancel(liked_text, expected):
    similarity = compute_account_similarity(
        build_comment("a", POSITIVE_TEXT),
        build_comment("b", POSITIVE_TEXT),
        build_comment("b", NEGATIVE_TEXT),
        build_comment("c", liked_text, id="c1"),
        {"type": "like", "account": "b", "target": "c1"},
    )
    assert similarity == pytest.approx(expected)


def test_like_without_text_uses_the_text_of_its_target():
    similarity = compute_account_similarity(
        {"type": "post", "account": "c", "id": "t", "text": "tram fares"},
        {"type": "like", "account": "a", "target": "t"},
        {"type": "like", "account": "b", "target": "u", "target_text": "tram fares"},
    )
    assert similarity == pytest.approx(1)


def test_behaviour_weights_come_from_the_settings():
    posts = [{"type": "post", "account": account, "text": "tram fares"} for account in "ab"]
    events = [*posts, build_comment("a", POSITIVE_TEXT)]
    assert compute_account_similarity(*events) == pytest.approx(0.35 / 0.65)
    assert compute_account_similarity(*events, behaviour_weights="post=3, comment=1") == pytest.approx(0.75)


@pytest.mark.parametrize("text", ["", "0.3,0.7", "post=-1,like=2", "post=nan", "post=0", "posts=1"])
def test_invalid_weights_raise_a_usage_error(text):
    with pytest.raises(UsageError, match="list of weights"):
        parse_weight_settings(Settings(behaviour_weights=text))
