"""Tests the names-and-interests paper's equations against worked examples and references, and its method."""

from difflib import SequenceMatcher
from math import log, sqrt

import numpy as np
import pytest

from streamer.arrays import Ragged
from streamer.engine import Engine
from streamer.papers.names_interests import accounts, equations
from streamer.papers.names_interests.equations import LETTER_COSINE, PANE_TOPICS_DTYPE
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.simulation import Shape, World
from streamer.topics.lda import TOPIC_COUNT
from tests.similarity.datasets import generate_population

SETTINGS = Settings(method="names-interests", threshold=0.5)


def compare_names(first_name, second_name):
    names = Ragged.from_text([first_name, second_name])
    return equations.compute_name_features(names, np.array([0]), np.array([1]))[0]


def build_matrices(*rows):
    """Each row is one account's dict from pane to topic distribution."""
    pane_topics = [
        (pane, np.pad(topics, (0, TOPIC_COUNT - len(topics)))) for row in rows for pane, topics in sorted(row.items())
    ]
    return Ragged.from_sizes([len(row) for row in rows], np.array(pane_topics, PANE_TOPICS_DTYPE))


def build_profile(account_name, display_name, **fields):
    network, account = account_name.split("/")
    return {"type": "profile", "network": network, "account": account, "name": display_name, **fields}


def link_events(engine, *events):
    """Apply `events`, and return the matches of the accounts on the "forum" network."""
    assert not engine.add(events)
    engine.settle()
    matches = engine.tables["matches"].values()
    return {(match.account, match.other_account) for match in matches if match.network == "forum"}


def test_name_features_equal_worked_examples():
    # The paper's "jacka" has the letter counts a: 2, c: 1, j: 1, k: 1.
    np.testing.assert_allclose(compare_names("jacka", "backpack"), [5 / 8, 3 / 5, (2 * 2 + 2 + 2) / sqrt(7 * 14)])
    assert compare_names("movie star", "star movie")[LETTER_COSINE] == pytest.approx(1)
    assert np.isnan(compare_names("", "ann")).all()
    assert np.isnan(compare_names("42", "42")).tolist() == [False, False, True]


def test_name_features_equal_reference():
    rng = np.random.default_rng(0)
    alphabet = list("abc")
    for _ in range(200):
        first_name = "".join(rng.choice(alphabet, rng.integers(1, 12)))
        second_name = "".join(rng.choice(alphabet, rng.integers(1, 12)))
        min_length, max_length = sorted((len(first_name), len(second_name)))
        substring_length = SequenceMatcher(None, first_name, second_name).find_longest_match().size
        first_counts = np.array([first_name.count(letter) for letter in alphabet])
        second_counts = np.array([second_name.count(letter) for letter in alphabet])
        cosine = first_counts @ second_counts / sqrt((first_counts @ first_counts) * (second_counts @ second_counts))
        expected = [min_length / max_length, substring_length / min_length, cosine]
        np.testing.assert_allclose(compare_names(first_name, second_name), expected)


def test_variant_entropy_weights_equal_worked_example():
    features = np.array([[0.5, 0.9, 0], [0.5, 0.3, 0], [1, 1, 1]])
    entropies = equations.compute_entropies(features, np.array([0, 0, 1]), 2)
    skewed_entropy = -(0.75 * log(0.75) + 0.25 * log(0.25))
    np.testing.assert_allclose(entropies[0], [log(2), skewed_entropy, log(2)])

    inverses = np.array([1 / log(2), 1 / skewed_entropy, 1 / log(2)])
    np.testing.assert_allclose(equations.compute_variant_weights(entropies), [inverses / inverses.sum(), [1 / 3] * 3])


def test_name_similarity_omits_missing_features():
    features = np.array([[1, 0.5, 0.25], [1, 0.5, np.nan], [np.nan] * 3])
    similarities = equations.compute_name_similarity(features, np.array([0.2, 0.4, 0.4]))
    np.testing.assert_allclose(similarities, [0.5, 0.4 / 0.6, np.nan])


def test_kl_divergence_equals_worked_example():
    divergence = equations.compute_kl_divergence(np.array([[0.5, 0.5]]), np.array([[0.25, 0.75]]))
    assert divergence == pytest.approx(log(2 * 2 / 3) / 2)


@pytest.mark.parametrize(("typical_pane_count", "expected_panes"), [(3, [0, 1, 2, 9]), (4, [0, 1, 2, 3])])
def test_pane_far_from_the_account_mean_is_not_stable(typical_pane_count, expected_panes):
    # The outlier's divergence is log(typical_pane_count + 1), and 1 / log(4) > 0.7 > 1 / log(5).
    typical_topics, outlier_topics = np.eye(TOPIC_COUNT)[:2] + 1e-9
    matrices = build_matrices(dict.fromkeys(range(typical_pane_count), typical_topics) | {9: outlier_topics})
    assert equations.select_stable_panes(matrices).data["pane"].tolist() == expected_panes


def test_interest_similarity_aligns_panes():
    matrices = build_matrices({1: [0.6, 0.4], 2: [1, 0]}, {2: [0.5, 0.5], 3: [0, 1]}, {})
    actual = equations.compute_interest_similarities(matrices, np.array([0, 0]), np.array([1, 2]))
    np.testing.assert_allclose(actual, [0.5 / sqrt(1.52 * 1.5), np.nan], rtol=1e-6)


def test_interest_similarity_equals_the_cosine_of_dense_matrices():
    account_count = 8
    pane_count = 12
    rng = np.random.default_rng(1)
    dense_matrices = rng.dirichlet(np.ones(TOPIC_COUNT), (account_count, pane_count))
    dense_matrices *= rng.random((account_count, pane_count, 1)) < 0.6
    rows = [{pane: topics for pane, topics in enumerate(matrix) if topics.any()} for matrix in dense_matrices]
    first_rows, second_rows = np.indices((account_count, account_count)).reshape(2, -1)

    actual = equations.compute_interest_similarities(build_matrices(*rows), first_rows, second_rows)

    vectors = dense_matrices.reshape(account_count, -1)
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(actual, (unit_vectors @ unit_vectors.T).ravel(), rtol=1e-5)


def test_similar_names_match_without_labels_and_empty_names_do_not():
    engine = Engine(SETTINGS)
    matches = link_events(
        engine,
        build_profile("forum/1", "José Núñez"),
        build_profile("chat/a", "Jose Nunez"),
        build_profile("forum/2", "🌸"),
        build_profile("chat/b", "🔥"),
        build_profile("forum/3", "Ann"),
        build_profile("chat/c", "Bob"),
    )
    assert matches == {("1", "a")}
    assert "forum/2/chat" not in engine.tables["candidates"]


def test_matches_update_after_competitors_renames_labels_and_erasures(tmp_path):
    model_path = tmp_path / "model"
    model_path.write_bytes(Model.load_pretrained("names-interests").encode())
    engine = Engine(Settings(method="names-interests", model=str(model_path)))
    label = {"type": "label", "network": "forum", "account": "1", "other_network": "chat", "other_account": "b"}
    assert link_events(engine, build_profile("forum/1", "Ann Lee"), build_profile("chat/a", "Ann Lee")) == {("1", "a")}
    assert link_events(engine, build_profile("chat/b", "Ann Lee")) == set()
    assert link_events(engine, build_profile("chat/a", None, time=1)) == {("1", "b")}
    assert link_events(engine, label | {"same": False, "time": 2}) == set()
    assert link_events(engine, label | {"same": None, "time": 3}) == {("1", "b")}
    assert link_events(engine, {"type": "erase", "network": "chat", "account": "b"}) == set()
    assert not engine.tables["candidates"]


def test_interests_distinguish_accounts_with_equal_names():
    engine = Engine(SETTINGS)
    profiles = [build_profile(name, "Ann Lee") for name in ("forum/garden0", "chat/garden0", "chat/baking0")]
    assert link_events(engine, *generate_population(3), *profiles) == {("garden0", "garden0")}
    explanation = engine.linker.explain(engine.key("forum", "garden0"), engine.key("chat", "garden0"))
    assert [evidence.kind for evidence in explanation.evidence if evidence.weight > 0] == ["name", "interests"]


@pytest.mark.parametrize("max_exhaustive_accounts", [0, accounts.MAX_EXHAUSTIVE_ACCOUNTS])
def test_trained_model_is_precise_with_and_without_the_index(monkeypatch, max_exhaustive_accounts):
    monkeypatch.setattr(accounts, "MAX_EXHAUSTIVE_ACCOUNTS", max_exhaustive_accounts)
    world = World(Shape(accounts=600, events=600, networks=2, posts=0, follows=0, labelled=0.3))
    true_pairs = {frozenset((account, other_account)) for _, account, _, other_account in world.pairs()}
    engine = Engine(SETTINGS)
    matches = {frozenset(match) for match in link_events(engine, *world.records(), *world.labels())}
    assert len(matches & true_pairs) > 0.8 * len(matches) > 0.4 * len(true_pairs)
    assert ("x", "y") not in link_events(engine, build_profile("forum/x", "Qzx Wvk"), build_profile("chat/y", "Mop"))
