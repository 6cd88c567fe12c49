"""Properties of training, on simulated datasets that the pretrained model has not seen."""

import numpy as np
import pytest

from streamer.engine import Engine
from streamer.engine.linker import Linker
from streamer.engine.training import fit_feature_model, load_accounts
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.simulation import Shape, World
from streamer.training.shard_summary import summarize_shard
from streamer.training.trainer import get_confirmed_pairs
from tests.events import build_profile

DATASET_SIZE = {"accounts": 600, "events": 15_000, "networks": 2}


def infer_matches(records):
    engine = Engine()
    assert engine.add(records) == []
    engine.settle()
    return {
        (match.network, match.account, match.other_network, match.other_account)
        for match in engine.tables["matches"].values()
        if match.probability < 1
    }


def compute_f1(dataset, label_count):
    """Return the F1 on the dataset's unlabelled pairs, after training with its first `label_count` labels."""
    true_pairs = set(dataset.truth())
    labelled_pairs = set(dataset.pairs()) - true_pairs
    matches = infer_matches(dataset.records() + dataset.labels()[:label_count])
    inferred_pairs = {pair for pair in matches if pair[0] == "forum"} - labelled_pairs
    return 2 * len(inferred_pairs & true_pairs) / (len(inferred_pairs) + len(true_pairs))


@pytest.fixture(scope="module")
def dataset():
    return World(Shape(**DATASET_SIZE, seed=9002))


@pytest.fixture(scope="module")
def unlabelled_f1(dataset):
    return compute_f1(dataset, 0)


def test_networks_with_no_common_owner_give_matches_for_under_one_percent_of_accounts():
    dataset = World(Shape(**DATASET_SIZE, paired=0, seed=9001))
    assert not dataset.pairs()
    assert len(infer_matches(dataset.records())) < DATASET_SIZE["accounts"] / 100


@pytest.mark.parametrize("label_count", [1, 5])
def test_few_labels_give_no_lower_f1_than_none(dataset, unlabelled_f1, label_count):
    assert unlabelled_f1 > 0.4
    assert compute_f1(dataset, label_count) >= unlabelled_f1 - 0.01, "0.01 is about two pairs"


def test_holdout_order_does_not_depend_on_the_secret(dataset):
    orders = []
    for secret in ("", "another"):
        engine = Engine(Settings(secret=secret))
        engine.add(dataset.labels())
        engine.settle()
        pairs = get_confirmed_pairs(engine.linker.method)
        orders.append([set(map(engine.linker.registry.get_name, pair)) for pair in pairs])
    assert orders[0] == orders[1] != []


def test_model_is_finite_when_every_account_is_labelled(dataset):
    engine = Engine()
    engine.add(dataset.labels())
    engine.settle()
    assert np.isfinite(engine.model.parameters["population"]["bias"]).all()
    assert np.isfinite(engine.model.parameters["nets"]["calibration"]).all()


@pytest.mark.parametrize("counted_networks", [("forum", "chat", "erased"), ("forum",), ()])
def test_the_linked_accounts_may_have_other_networks_than_the_statistics(counted_networks):
    def build_shard(networks):
        engine = Engine()
        engine.add(build_profile(f"{network}/1", name="Quillon Vesterby") for network in networks)
        return engine.shard

    counted_shard = build_shard(counted_networks)
    linker = Linker(Settings(), fit_feature_model([summarize_shard(counted_shard)], [counted_shard], "fused"))
    shard = build_shard(("forum", "chat"))
    load_accounts(linker, shard, shard.get_all_indices())
    linker.complete_model(linker.fit_parameters(Model.load_pretrained()))
    assert linker.model.parameters["population"]["bias"].shape == (len(counted_networks), len(counted_networks))
    assert {key for table, key, _ in linker.pop_outputs() if table == "candidates"} == {"forum/1/chat", "chat/1/forum"}
