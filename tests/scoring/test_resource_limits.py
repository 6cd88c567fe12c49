"""The approximations for a large population, forced on a small one."""

import math

import pytest

from streamer.comparison.graph.comparator import GraphComparator
from streamer.engine import Engine
from streamer.scoring import resource_limits
from streamer.settings import Settings
from streamer.simulation import Shape, World

DATASET = World(Shape(accounts=1000, events=50_000, seed=4, networks=2))


def link_incrementally(tmp_path, batch_count):
    """Train on the first half of the events, then add the rest in `batch_count` batches with no refit."""
    records = DATASET.records()
    middle = len(records) // 2
    early_records = records[:middle] + DATASET.labels()
    late_records = records[middle:]

    training_engine = Engine(Settings(window="all"))
    training_engine.add(early_records)
    training_engine.settle()
    model_path = tmp_path / "model.npz"
    model_path.write_bytes(training_engine.model.encode())

    engine = Engine(Settings(window="all", model=str(model_path)))
    batch_size = math.ceil(len(late_records) / batch_count)
    late_batches = [late_records[start : start + batch_size] for start in range(0, len(late_records), batch_size)]
    for batch in (early_records, *late_batches):
        engine.add(batch)
        engine.settle()
    return engine


def compute_f1(engine):
    true_pairs = {frozenset([row[:2], row[2:]]) for row in DATASET.truth()}
    inferred_pairs = {
        frozenset([(match.network, match.account), (match.other_network, match.other_account)])
        for match in engine.tables["matches"].values()
        if match.probability < 1
    }
    return 2 * len(inferred_pairs & true_pairs) / (len(inferred_pairs) + len(true_pairs))


def test_many_small_approximate_updates_give_the_f1_of_one_exact_update(tmp_path, monkeypatch):
    exact_f1 = compute_f1(link_incrementally(tmp_path, 1))
    assert exact_f1 > 0.7
    monkeypatch.setattr(resource_limits, "APPROXIMATION_THRESHOLD", 0)
    assert compute_f1(link_incrementally(tmp_path, 25)) == pytest.approx(exact_f1, abs=0.03)


def test_new_edges_change_weights_at_once_and_trigger_a_search_when_they_accumulate(tmp_path, monkeypatch):
    monkeypatch.setattr(resource_limits, "APPROXIMATION_THRESHOLD", 0)
    engine = link_incrementally(tmp_path, 1)
    method = engine.linker.method
    searched_accounts = []
    find_candidates = GraphComparator.find_candidates

    def record_search(comparator, account_indices, *arguments):
        searched_accounts.extend(account_indices)
        return find_candidates(comparator, account_indices, *arguments)

    monkeypatch.setattr(GraphComparator, "find_candidates", record_search)

    def get_index(network, account):
        return method.registry.find_account_index(engine.key(network, account))

    match = next(
        match
        for match in engine.tables["matches"].values()
        if "friends" in match.evidence
        and 20 <= len(method.get_neighbours(get_index(match.network, match.account))) <= 40
    )
    account_index = get_index(match.network, match.account)
    partner_index = get_index(match.other_network, match.other_account)

    def compute_weights():
        _, evidence = method.explain_match_weights(account_index, partner_index)
        return [kind.weight for kind in evidence]

    weights_by_edge_count = [compute_weights()]
    has_searched = []
    for number in range(10):
        engine.add([{"type": "follow", "network": match.network, "account": match.account, "target": f"new{number}"}])
        engine.settle()
        weights_by_edge_count.append(compute_weights())
        has_searched.append(account_index in searched_accounts)
    assert weights_by_edge_count[0] != weights_by_edge_count[2]
    assert not any(has_searched[:2])
    assert has_searched[-1]
