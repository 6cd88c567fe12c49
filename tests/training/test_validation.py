"""The gate on newly fitted MLPs."""

import numpy as np
import pytest

from streamer.engine import Engine
from streamer.scoring.model import Model
from streamer.simulation import Shape, World
from streamer.training import trainer
from streamer.training.ranking_loss import CANDIDATES_PER_QUERY, RankingExamples
from streamer.training.validation import get_validation_scores, score_on_labels

DATASET = World(Shape(accounts=1200, events=1200, networks=2, posts=0, follows=0, labelled=0.6, seed=9004))


@pytest.fixture
def engine():
    """An engine whose model was trained on half of the labels, and for which a refit is due."""
    labels = DATASET.labels()
    engine = Engine()
    engine.add(DATASET.records() + labels[: len(labels) // 2])
    engine.settle()
    engine.add(labels[len(labels) // 2 :])
    return engine


def test_refit_replaces_the_mlps_and_does_not_depend_on_the_live_model(engine):
    live_mlp = engine.model.parameters["nets"]["name"]
    engine.settle()
    assert not np.array_equal(engine.model.parameters["nets"]["name"], live_mlp)
    scores = get_validation_scores(Model.decode(engine.model.encode()))
    assert 0.1 < scores["labels"] / engine.model.label_count < 0.3
    assert scores["hits_at_1"] > 0.5

    fresh_engine = Engine()
    fresh_engine.add(DATASET.records() + DATASET.labels())
    fresh_engine.settle()
    assert engine.model.parameters["nets"]["name"] == pytest.approx(
        fresh_engine.model.parameters["nets"]["name"], abs=0.05
    )


def test_refit_keeps_the_live_mlps_if_the_new_ones_are_worse_on_held_out_labels(engine, monkeypatch):
    def fit_diverged_mlps(examples, initial_mlps, *arguments):
        return initial_mlps | {"name": np.zeros_like(initial_mlps["name"])}

    live_model = engine.model
    live_match_count = len(engine.tables["matches"])
    monkeypatch.setattr(trainer, "fit_mlps", fit_diverged_mlps)
    engine.settle()
    assert engine.model.label_count > live_model.label_count
    assert np.array_equal(engine.model.parameters["nets"]["name"], live_model.parameters["nets"]["name"])
    assert len(engine.tables["matches"]) >= live_match_count


def test_scores_count_only_the_queries_of_the_given_labels():
    labels = [(index, 100 + index) for index in range(8)]
    offsets = np.full((10, CANDIDATES_PER_QUERY), -np.inf, np.float32)
    offsets[:, :2] = np.log([6, 1])  # With no match at odds of 1, the partner has a probability of 6/8.
    offsets[6:, :2] = np.log([1, 6])
    examples = RankingExamples(offsets, np.ones(10, bool), {}, np.ones(10), np.arange(10))
    scores = score_on_labels({}, examples, labels)
    expected_loss = -(6 * np.log(6 / 8) + 2 * np.log(1 / 8)) / 8
    assert scores == {"labels": 8, "hits_at_1": 0.75, "log_loss": round(expected_loss, 3)}
    assert score_on_labels({}, examples, labels[:2]) == {}
