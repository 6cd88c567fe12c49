"""The `similar` table, as a subscriber to the similarity processor sees it."""

import pytest

from streamer.decoding import DAY
from streamer.similarity import knn_graph
from streamer.similarity.knn_graph import KnnGraph
from streamer.similarity.processor import SimilarityProcessor
from streamer.similarity.projection import LsaProjection, fit_projection
from streamer.state.account_features import AccountFeatures
from streamer.state.account_registry import AccountRegistry
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import Shard
from tests.events import encode_json_records
from tests.similarity.datasets import build_shard, generate_population, generate_posts


class SimilarityPipeline:
    """The stages from events to the processor, and the table that its outputs build."""

    def __init__(self):
        self.table = {}
        self._encoder = EventEncoder()
        self._shard = Shard(30 * DAY)
        self._registry = AccountRegistry()
        self._processor = SimilarityProcessor(self._registry)
        self._projection = LsaProjection(fit_projection([build_shard(generate_population())]))
        self.process_events(generate_population())

    def process_events(self, events):
        """Run `events` to convergence, apply the outputs to `table`, and return them."""
        shard = self._shard
        updates, _ = self._encoder.encode_records(encode_json_records(events))
        shard.apply_updates(updates)
        dirty_indices = shard.get_dirty_indices()
        shard.pop_changes(dirty_indices)
        registry_indices = self._registry.register_keys(shard.key_index.keys[dirty_indices])
        self._registry.update_accounts(registry_indices, AccountFeatures.from_shard(shard, dirty_indices, "", {}))
        self._processor.apply_vectors(registry_indices, self._projection.compute_vectors(shard, dirty_indices))
        while not self._processor.is_converged:
            self._processor.search_neighbours(7)

        outputs = []
        while batch := self._processor.pop_outputs(5):
            outputs += batch
        for _, key, value in outputs:
            assert value != self.table.pop(key, None)
            if value:
                self.table[key] = value
        return outputs

    def get_neighbours(self, name):
        return [f"{neighbour.network}/{neighbour.account}" for neighbour in self.table[name].similar]

    def is_referenced(self, name):
        return name in self.table or any(name in self.get_neighbours(key) for key in self.table)


@pytest.fixture
def pipeline():
    return SimilarityPipeline()


def test_row_lists_top_ten_accounts_across_networks_best_first(pipeline):
    neighbours = pipeline.get_neighbours("forum/garden0")
    similarities = [neighbour.similarity for neighbour in pipeline.table["forum/garden0"].similar]
    assert len(neighbours) == 10
    assert {name[:-1] for name in neighbours} == {"forum/garden", "chat/garden"}
    assert "forum/garden0" not in neighbours
    assert similarities == sorted(similarities, reverse=True)


def test_neighbours_are_updated_when_an_account_changes_interest(pipeline):
    pipeline.process_events(generate_posts("forum", "garden0", "baking", first_day=100))
    assert all("baking" in name for name in pipeline.get_neighbours("forum/garden0"))
    assert not any("forum/garden0" in pipeline.get_neighbours(name) for name in pipeline.table if "garden" in name)


@pytest.mark.parametrize(
    "fields", [{"type": "erase"}, {"type": "profile", "active": False}, {"type": "profile", "discoverable": False}]
)
def test_erased_or_opted_out_account_is_replaced_in_every_list(pipeline, fields):
    pipeline.process_events([{"network": "chat", "account": "garden1", **fields}])
    assert not pipeline.is_referenced("chat/garden1")
    assert all(len(pipeline.get_neighbours(name)) == 10 for name in pipeline.table)


def test_erased_account_leaves_a_published_list_whose_change_was_too_small_to_publish(pipeline, monkeypatch):
    monkeypatch.setattr(KnnGraph, "_is_approximate", True)
    monkeypatch.setattr(knn_graph, "CHANGE_THRESHOLD", 1000.0)
    pipeline.process_events([post for n in range(6, 30) for post in generate_posts("chat", f"garden{n}", "garden")])
    assert pipeline.is_referenced("chat/garden1")
    pipeline.process_events([{"network": "chat", "account": "garden1", "type": "erase"}])
    assert not pipeline.is_referenced("chat/garden1")


def test_reactivated_account_regains_its_neighbours(pipeline):
    expected = set(pipeline.get_neighbours("chat/garden1"))
    profile = {"type": "profile", "network": "chat", "account": "garden1"}
    pipeline.process_events([profile | {"time": 0, "active": False}])
    pipeline.process_events([profile | {"time": 1, "active": True}])
    assert set(pipeline.get_neighbours("chat/garden1")) == expected


def test_duplicate_events_produce_no_output(pipeline):
    assert pipeline.process_events(generate_population()) == []
