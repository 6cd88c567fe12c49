"""Compares Constraints with a reference implementation, and checks its complexity for one account with many links."""

import random
import sys

import numpy as np
import pytest

from streamer.assignment.constraints import DECLARED_PROBABILITY, Constraints, sort_pair
from streamer.state.account_features import AccountFeatures
from streamer.state.account_registry import AccountRegistry
from streamer.state.attributes import EMPTY_ATTRIBUTES, LABEL_PREFIX, AttributeUpdate, merge_attributes


class ConstraintsDriver:
    """Drives a Constraints as a linking method does. An account's key is its index, and `networks` has its network."""

    def __init__(self, networks):
        self.networks = networks
        self.registry = AccountRegistry()
        self.registry.register_keys(np.arange(len(networks)))
        self.constraints = Constraints(self.registry)
        self.attributes = [EMPTY_ATTRIBUTES] * len(networks)
        self.erased_accounts = set()
        self.update_accounts(range(len(networks)))

    def update_accounts(self, accounts, links=()):
        """Apply these accounts' attributes and declared links. Returns the vertices whose must-link changed."""
        names = ["" if index in self.erased_accounts else f"{self.networks[index]}/{index}" for index in accounts]
        attributes = [self.attributes[index] for index in accounts]
        indices = np.array(accounts, np.int64)
        changed_indices = self.registry.update_accounts(indices, AccountFeatures("", indices, names, attributes, {}))
        changed_labels = self.constraints.read_labels(changed_indices)
        changed_links = self.constraints.replace_declared_links(indices, links)
        return self.constraints.resolve_pairs(changed_labels | changed_links)

    def store_labels(self, labels):
        """Store labels, given as (account, account, time, is_same). Returns the accounts that hold them."""
        updates_by_holder = {}
        for first, second, time, is_same in labels:
            holder, other = sort_pair(first, second)
            update = AttributeUpdate(holder, f"{LABEL_PREFIX}{other}", time, is_same)
            updates_by_holder.setdefault(holder, []).append(update)
        for holder, updates in updates_by_holder.items():
            self.attributes[holder] = merge_attributes(self.attributes[holder], updates)
        return list(updates_by_holder)


def compute_expected_must_links(driver, labels, links):
    """Take confirmed labels, latest first, and then each declared link that is the only one at both of its vertices."""
    networks = driver.registry.network_indices.tolist()

    def get_vertices(first, second):
        return (first, networks[second]), (second, networks[first])

    labels = {pair: label for pair, label in labels.items() if driver.erased_accounts.isdisjoint(pair)}
    confirmed_pairs = [pair for pair, (_, is_same) in labels.items() if is_same]
    confirmed_pairs.sort(key=labels.get, reverse=True)
    links = [pair for pair in links if labels.get(pair, (0, None))[1] is not False]
    linked_vertices = [vertex for pair in links for vertex in get_vertices(*pair)]
    sole_links = [pair for pair in links if all(linked_vertices.count(vertex) == 1 for vertex in get_vertices(*pair))]
    expected = {}
    for pairs, probability in ((confirmed_pairs, 1.0), (sole_links, DECLARED_PROBABILITY)):
        for first, second in pairs:
            first_vertex, second_vertex = get_vertices(first, second)
            if first_vertex not in expected and second_vertex not in expected:
                expected[first_vertex] = (second, probability)
                expected[second_vertex] = (first, probability)
    return expected


@pytest.mark.parametrize("seed", range(8))
def test_constraints_equal_reference_under_labels_links_and_erasures(seed):
    rng = random.Random(seed)
    networks = "abc" * 4
    driver = ConstraintsDriver(networks)
    labels = {}
    links = set()
    times = rng.sample(range(10_000), 10_000)
    seen_probabilities = set()
    for _ in range(300):
        account = rng.randrange(len(networks))
        others = [other for other in range(len(networks)) if networks[other] != networks[account]]
        action = rng.random()
        updated_accounts = [account]
        if action < 0.5:
            is_same = rng.choice([True, False, None, None])
            batch = [(account, other, times.pop(), is_same) for other in rng.sample(others, 3)]
            updated_accounts = driver.store_labels(batch)
            for _, other, time, _ in batch:
                pair = sort_pair(account, other)
                labels[pair] = max(labels.get(pair, (-1, None)), (time, is_same))
        elif action < 0.9:
            links = {pair for pair in links if account not in pair}
            links |= {sort_pair(account, other) for other in rng.sample(others, rng.randrange(3))}
        elif account in driver.erased_accounts or len(driver.erased_accounts) < 2:
            driver.erased_accounts ^= {account}
        links = {pair for pair in links if driver.erased_accounts.isdisjoint(pair)}

        previous = dict(driver.constraints.must_links)
        updated_links = [pair for pair in links if set(pair) & set(updated_accounts)]
        changed_vertices = driver.update_accounts(updated_accounts, updated_links)
        expected = compute_expected_must_links(driver, labels, links)
        assert driver.constraints.must_links == expected
        assert changed_vertices == sorted(
            vertex for vertex in previous | expected if previous.get(vertex) != expected.get(vertex)
        )
        rejected_pairs = {pair for pair, (_, is_same) in labels.items() if is_same is False}
        assert set(driver.constraints.cannot_links) == set(filter(driver.erased_accounts.isdisjoint, rejected_pairs))
        seen_probabilities.update(probability for _, probability in expected.values())
    assert seen_probabilities == {1.0, DECLARED_PROBABILITY}


def count_executed_lines(function):
    line_count = 0

    def count_line(frame, event, argument):
        nonlocal line_count
        line_count += event == "line"
        return count_line

    previous_trace = sys.gettrace()
    sys.settrace(count_line)
    try:
        function()
    finally:
        sys.settrace(previous_trace)
    return line_count


def count_label_work(size, is_same, hub_holds_labels, batch_size):
    """Count the lines executed for two hubs, each labelled with the other and with `size` accounts of its network."""
    networks = "ab" * (size + 1)
    hubs = (0, 1) if hub_holds_labels else (2 * size, 2 * size + 1)
    driver = ConstraintsDriver(networks)
    pairs = {
        sort_pair(hub, account) for hub in hubs for account, network in enumerate(networks) if network != networks[hub]
    }
    labels = [(*pair, time, is_same) for time, pair in enumerate(sorted(pairs))]

    batch_size = batch_size or len(labels)
    line_count = 0
    for start in range(0, len(labels), batch_size):
        holders = driver.store_labels(labels[start : start + batch_size])
        line_count += count_executed_lines(lambda holders=holders: driver.update_accounts(holders))
    assert len(driver.constraints.cannot_links) == (0 if is_same else len(labels))
    assert bool(driver.constraints.must_links) == is_same
    return line_count


@pytest.mark.parametrize("is_same", [True, False])
@pytest.mark.parametrize(("hub_holds_labels", "batch_size"), [(True, None), (False, None), (False, 2)])
def test_work_is_linear_in_the_labels_on_one_account(is_same, hub_holds_labels, batch_size):
    small_count = count_label_work(50, is_same, hub_holds_labels, batch_size)
    large_count = count_label_work(400, is_same, hub_holds_labels, batch_size)
    assert large_count < 9 * small_count


@pytest.mark.parametrize("batch_size", [1, 1000])
def test_work_is_linear_in_the_declared_links_to_one_account(batch_size):
    def count_link_work(size):
        driver = ConstraintsDriver("a" + "b" * size)

        def declare_links():
            for start in range(1, size + 1, batch_size):
                accounts = range(start, min(start + batch_size, size + 1))
                driver.update_accounts(accounts, [(0, account) for account in accounts])

        line_count = count_executed_lines(declare_links)
        assert driver.constraints.must_links == {}
        return line_count

    assert count_link_work(400) < 9 * count_link_work(50)
