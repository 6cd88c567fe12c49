"""The reconciler's schedule of minor changes and its `published_time`, against a real Redis."""

import time

import numpy as np
import pytest

from streamer.assignment.constraints import DECLARED_PROBABILITY
from streamer.engine.linker import Linker
from streamer.engine.training import load_accounts
from streamer.runtime.output import reconciler as reconciler_module
from streamer.runtime.output.reconciler import OutputReconciler
from streamer.runtime.output.tables import OutputTables
from streamer.runtime.storage.keys import SCORING_CHANGED_FIELD
from streamer.runtime.storage.transaction import Transaction
from tests.engine.harness import EngineHarness
from tests.waiting import wait_until

pytestmark = pytest.mark.live


class Publisher:
    """A converged Linker of a simulated population, and the stages that publish its outputs."""

    def __init__(self, store):
        engine = EngineHarness().engine
        self.linker = Linker(engine.settings, engine.model, similar=False)
        load_accounts(self.linker, engine.shard, engine.shard.get_all_indices())
        while not self.linker.is_converged:
            self.linker.run_step()
        self.store = store
        self.tables = OutputTables(store, store.commit)
        self.reconciler = OutputReconciler(self.linker, self.tables)

    def publish_batch(self):
        """Publish one batch, and return its number of rows."""
        outputs = self.reconciler.pop_outputs(20, budget_seconds=60)
        transaction = Transaction()
        self.tables.publish_outputs(transaction, outputs)
        self.store.commit(transaction)
        return len(outputs)

    def drain_outputs(self):
        """Publish until no change is due, and return the number of rows."""
        row_count = self.publish_batch()
        while not self.reconciler.is_drained:
            row_count += self.publish_batch()
        return row_count

    def set_probabilities(self, probability):
        """Give every pair under 0.01 this probability."""
        matcher = self.linker.method.matcher
        pairs = matcher.graph.get_all_pairs()
        pairs = pairs[matcher.graph.probabilities[pairs] < 0.01]
        matcher.graph.probabilities[pairs] = probability
        matcher.update_matching(matcher.graph.get_all_vertices())

    def limit_probabilities(self, max_probability):
        """Lower the probability of every pair to at most `max_probability`."""
        matcher = self.linker.method.matcher
        np.minimum(matcher.graph.probabilities, max_probability, out=matcher.graph.probabilities)
        matcher.update_matching(matcher.graph.get_all_vertices())

    def read_min_probability(self):
        """Return the least probability in the published `candidates`."""
        rows = self.tables.read_values("candidates", [*self.tables.read_keys("candidates")])
        return min(candidate.probability for row in rows.values() for candidate in row.candidates)


@pytest.fixture
def publisher(store):
    return Publisher(store)


def test_published_time_passes_a_change_only_once_it_is_published(publisher):
    reconciler = publisher.reconciler
    publisher.publish_batch()
    assert reconciler.published_time == 0
    publisher.drain_outputs()

    publisher.set_probabilities(0.3)
    change_time = time.monotonic()
    matcher = publisher.linker.method.matcher
    while reconciler.published_time < change_time:
        publisher.publish_batch()
        matcher.update_matching(matcher.graph.get_all_vertices())  # Scoring continues.
    assert publisher.read_min_probability() >= 0.01


@pytest.mark.parametrize("cause", ["rate", "idle", "flush"])
def test_minor_changes_are_deferred_until_they_are_due(publisher, monkeypatch, cause):
    reconciler = publisher.reconciler
    monkeypatch.setattr(reconciler_module, "MINOR_CHANGES_PER_SECOND", 0)
    monkeypatch.setattr(reconciler_module, "IDLE_SECONDS", 1000)
    publisher.drain_outputs()
    publisher.set_probabilities(0)
    publisher.drain_outputs()
    assert reconciler.has_held_changes
    assert publisher.read_min_probability() < 0.01

    if cause == "rate":
        monkeypatch.setattr(reconciler_module, "MINOR_CHANGES_PER_SECOND", 500)
    elif cause == "idle":
        monkeypatch.setattr(reconciler_module, "IDLE_SECONDS", 0)
    else:
        reconciler.is_flushing = True
    wait_until(lambda: not publisher.drain_outputs() and not reconciler.has_held_changes)
    assert publisher.read_min_probability() >= 0.01


@pytest.mark.parametrize("has_scoring_changed", [False, True])
def test_rebuilt_linker_keeps_matches_that_are_still_probable_unless_scoring_has_changed(
    publisher, store, has_scoring_changed
):
    def read_match_keys():
        return publisher.tables.read_keys("matches")

    publisher.drain_outputs()
    initial_keys = read_match_keys()
    identity_keys = publisher.tables.read_keys("identities")
    if has_scoring_changed:
        store.redis.hset(store.keys.metadata, SCORING_CHANGED_FIELD, 1)

    rebuilt = Publisher(store)
    rebuilt.reconciler.is_flushing = True
    rebuilt.limit_probabilities(0.7)
    rebuilt.drain_outputs()
    rebuilt.drain_outputs()
    rebuilt_keys = read_match_keys()
    assert (rebuilt_keys == initial_keys) != has_scoring_changed
    assert (publisher.tables.read_keys("identities") == identity_keys) != has_scoring_changed
    assert not rebuilt.reconciler.has_held_changes
    assert SCORING_CHANGED_FIELD not in store.read_metadata()

    rebuilt.limit_probabilities(0.3)
    rebuilt.drain_outputs()
    remaining_matches = publisher.tables.read_matches([*read_match_keys()])
    assert len(remaining_matches) < len(initial_keys)
    assert all(match.probability >= DECLARED_PROBABILITY for match in remaining_matches.values())
