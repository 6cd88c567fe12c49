"""A linker that runs as several tasks gives the results of a single task."""

import json
import time
from contextlib import contextmanager

import numpy as np
import pytest

from streamer.engine import Engine
from streamer.engine.feature_extraction import extract_changed_features
from streamer.engine.linker import Linker
from streamer.engine.resolve import resolve_account
from streamer.engine.training import fit_feature_model, load_accounts
from streamer.partition.threads import start_tasks
from streamer.scoring import resource_limits
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.simulation import Shape, World
from streamer.training.shard_summary import summarize_shard
from tests.events import SECONDS_PER_DAY, START_TIME, build_event, build_label, build_profile

ONE_TASK = (0,)
THREE_TASKS = (0, 1, 2)
IDLE_RESOLVER = (1, 2, 3, 1, 2, 3)
"""The resolver owns no shard."""
LATE_DAY = (time.time() - START_TIME) / SECONDS_PER_DAY
SETTINGS = Settings(threshold=0.5, window="all")


@pytest.fixture(scope="module")
def world():
    return World(Shape(accounts=600, events=15_000, networks=2, vocabulary=3000))


@pytest.fixture(params=[False, True], ids=["exact", "pruned"])
def use_approximation(request, monkeypatch):
    monkeypatch.setattr(resource_limits, "CANDIDATE_BUDGET", 0)
    if request.param:
        monkeypatch.setattr(resource_limits, "APPROXIMATION_THRESHOLD", 0)
    return request.param


class Deployment:
    """A shard, the linkers of all tasks, and the tables that their outputs build."""

    def __init__(self, engine, linkers):
        self.engine = engine
        self.linkers = linkers
        self.linker = linkers[0]
        self.tables = {"matches": {}, "candidates": {}, "similar": {}}

    def send_events(self, records, is_high_priority=False):
        shard = self.engine.shard
        assert self.engine.add(records) == []
        indices = shard.get_dirty_indices()
        features = extract_changed_features(shard, indices, shard.pop_changes(indices), self.linker.model)
        self.linker.apply_features(features, is_high_priority)

    def publish_outputs(self, **options):
        while outputs := self.linker.pop_outputs(100, **options):
            for table, key, value in outputs:
                self.tables[table][key] = value

    def settle(self):
        while not self.linker.is_converged:
            self.linker.run_step(200)
        self.publish_outputs()

    def get_rows(self, table):
        return {key: row for key, row in self.tables[table].items() if row}

    def get_partners(self):
        return {(key, match.other_account) for key, match in self.get_rows("matches").items()}

    def get_pairs(self, linker):
        graph = linker.method.matcher.graph
        return set(map(tuple, graph.get_pair_accounts(graph.get_all_pairs()).tolist()))

    def assert_consistent(self):
        """Assert that a pair's holders are the two owners, and that `candidates` agrees with `matches`."""
        pairs_by_task = list(map(self.get_pairs, self.linkers))
        for pair in set().union(*pairs_by_task):
            holders = {index for index, pairs in enumerate(pairs_by_task) if pair in pairs}
            assert holders | {0} == {0, *self.linker.method.matcher.get_owners(np.array(pair)).tolist()}
        for key, match in self.get_rows("matches").items():
            best_candidate = self.tables["candidates"][key].candidates[0]
            assert best_candidate.account == match.other_account
            assert best_candidate.probability == pytest.approx(match.probability, abs=0.01)


@contextmanager
def train_deployment(shard_owners, records):
    engine = Engine(SETTINGS)
    engine.add(records)
    model = fit_feature_model([summarize_shard(engine.shard)], [engine.shard], "fused")
    with start_tasks(shard_owners, lambda task: Linker(SETTINGS, model, task=task)) as linkers:
        deployment = Deployment(engine, linkers)
        load_accounts(deployment.linker, engine.shard, engine.shard.get_all_indices())
        deployment.linker.complete_model(deployment.linker.fit_parameters(Model.load_pretrained()))
        deployment.settle()
        yield deployment


def get_account_name(record):
    return "{network}/{account}".format_map(json.loads(record))


def assert_nearly_equal(partners, expected_partners):
    assert len(expected_partners) > 200
    assert len(partners ^ expected_partners) <= 0.04 * len(expected_partners)


def test_training_and_updates_give_the_results_of_one_task(world, use_approximation):
    records = world.records()
    split_index = len(records) * 4 // 5
    deployments = []
    for shard_owners in (ONE_TASK, THREE_TASKS, IDLE_RESOLVER):
        with train_deployment(shard_owners, world.labels() + records[:split_index]) as deployment:
            trained_partners = deployment.get_partners()
            for start in range(split_index, len(records), 500):  # High-priority rounds interrupt the others.
                deployment.send_events(records[start : start + 450])
                for _ in range(9):
                    deployment.linker.run_step(30)
                deployment.send_events(records[start + 450 : start + 500], is_high_priority=True)
                deployment.linker.run_step(1000)
                deployment.publish_outputs(defer_minor=True)
            deployment.settle()
            deployment.assert_consistent()
            assert deployment.linker.has_output_up_to(deployment.linker.output_position)
            deployments.append((deployment, trained_partners))

    (expected, expected_trained_partners), *others = deployments
    for deployment, trained_partners in others:
        assert_nearly_equal(trained_partners, expected_trained_partners)
        assert_nearly_equal(deployment.get_partners(), expected.get_partners())
        assert deployment.get_rows("candidates").keys() == expected.get_rows("candidates").keys()
        assert deployment.get_rows("similar").keys() == expected.get_rows("similar").keys()
        calibration = deployment.linker.model.parameters["nets"]["calibration"]
        assert calibration == pytest.approx(expected.linker.model.parameters["nets"]["calibration"], abs=0.15)
        pair_counts = [len(deployment.get_pairs(linker)) for linker in deployment.linkers]
        assert max(pair_counts[0 if use_approximation else 1 :]) < 0.8 * len(expected.get_pairs(expected.linker))


def test_queries_labels_and_erasures_reach_the_owners(world, use_approximation):
    with train_deployment(IDLE_RESOLVER, world.records()) as deployment:
        key, match = max(deployment.get_rows("matches").items(), key=lambda row: row[1].evidence.get("interests", 0))
        names = [f"{match.network}/{match.account}", f"{match.other_network}/{match.other_account}"]
        keys = [deployment.engine.key(*name.split("/")) for name in names]
        resolver_pairs = deployment.get_pairs(deployment.linker)
        description = deployment.linker.describe(keys[0])
        assert description.words
        assert len(description.candidates) == len(deployment.tables["candidates"][key].candidates) > 1
        interests = next(kind for kind in deployment.linker.explain(*keys).evidence if kind.kind == "interests")
        assert interests.items
        assert interests.measures["text"] > 0
        events = [record for record in world.records() if get_account_name(record) == names[0]]
        best_candidate = resolve_account(deployment.linker, SETTINGS, b"", events)["candidates"][0]
        assert best_candidate["account"] == match.other_account
        assert best_candidate["evidence"]["interests"] > 0
        assert deployment.get_pairs(deployment.linker) == resolver_pairs

        def send_high_priority(event):
            deployment.send_events([event], is_high_priority=True)
            deployment.linker.run_step(1000)
            deployment.publish_outputs(high_priority_only=True)

        def list_candidates():
            return {
                candidate.account for row in deployment.get_rows("candidates").values() for candidate in row.candidates
            }

        send_high_priority(build_label(*names, same=False))
        assert (key, match.other_account) not in deployment.get_partners()
        assert match.other_account not in [row.account for row in deployment.tables["candidates"][key].candidates]

        assert {match.account, match.other_account} <= list_candidates()
        send_high_priority(build_profile(names[0], LATE_DAY, discoverable=False))
        send_high_priority(build_event("erase", names[1], None))
        assert not {match.account, match.other_account} & list_candidates()
        assert key not in deployment.get_rows("candidates")
        deployment.settle()
        deployment.assert_consistent()
        assert not deployment.get_rows("similar").keys() & names
