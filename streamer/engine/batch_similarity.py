"""Batch similarity over files: each account's ten most similar accounts, or given pairs, by either method."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct

from streamer.arrays import Ragged, split_batches
from streamer.arrays.ragged_operations import concatenate_ragged
from streamer.arrays.top_k import select_top_k
from streamer.arrays.types import Indices, Scores
from streamer.decoding import Rejection
from streamer.papers.behaviour import BehaviourMethod
from streamer.papers.behaviour.method import parse_weight_settings
from streamer.papers.behaviour.reply_targets import ReplyTargetEncoder
from streamer.progress import ProgressCallback
from streamer.settings import Settings, parse_duration
from streamer.similarity.knn_graph import NEIGHBOUR_COUNT, KnnGraph
from streamer.similarity.projection import LsaProjection, fit_projection
from streamer.similarity.vectors import VECTOR_DTYPE, compute_similarities, convert_to_similarity
from streamer.state.account_features import AccountFeatures
from streamer.state.account_registry import AccountRegistry
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import Shard

SimilarityMethod = Literal["fused", "behaviour"]
MAX_EXHAUSTIVE_ACCOUNTS = 1000
"""With more accounts, the behaviour method compares only those within two hops in the fused method's k-NN graph."""
_BATCH_SIZE = 2000


class SimilarPair(Struct, gc=False):
    """An output row: two accounts and their similarity."""

    network: str
    account: str
    other_network: str
    other_account: str
    similarity: float


class AccountLoader:
    """Loads event records into one shard, as the input of `BatchSimilarity`."""

    def __init__(self, settings: Settings, method: SimilarityMethod) -> None:
        parse_weight_settings(settings)  # Reports an invalid setting before any file is read.
        self.encoder = ReplyTargetEncoder() if method == "behaviour" else EventEncoder()
        self.shard = Shard(parse_duration(settings.window), parse_duration(settings.max_age))

    def add_records(self, records: Sequence[bytes]) -> list[Rejection]:
        """Apply the valid `records`, and return the rejections of the others."""
        updates, rejections = self.encoder.encode_records(records)
        self.shard.apply_updates(updates)
        return rejections


class BatchSimilarity:
    """Computes similarities between the discoverable accounts. An account's row is its rank in name order."""

    def __init__(self, loader: AccountLoader) -> None:
        self._encoder = loader.encoder
        self._shard = loader.shard
        self._registry = AccountRegistry()
        accounts = AccountFeatures.from_shard(self._shard, self._shard.get_all_indices(), "", {})
        self._registry.update_accounts(self._registry.register_keys(self._shard.key_index.keys), accounts)
        account_indices = np.flatnonzero(self._registry.is_discoverable).tolist()
        account_indices.sort(key=accounts.names.__getitem__)
        self._account_indices = np.array(account_indices, np.int64)
        self._names: list[tuple[str, str]] = []
        for account_index in account_indices:
            network, _, account = accounts.names[account_index].partition("/")
            self._names.append((network, account))
        self.row_by_account = {name: row for row, name in enumerate(self._names)}

    def get_profile(self, network: str, account: str) -> dict[str, object]:
        """Return the profile fields of an account that have a value."""
        return self._registry.get_profile(self._account_indices[self.row_by_account[network, account]])

    def compute_fused_similarities(self, first_rows: Indices, second_rows: Indices) -> Scores:
        """Return each pair's similarity by the fused method, or 0 if either account has no behaviour vector."""
        has_vector = self._vectors.size > 0
        vector_indices = np.cumsum(has_vector) - 1
        is_comparable = has_vector[first_rows] & has_vector[second_rows]
        similarities = np.zeros(len(first_rows))
        similarities[is_comparable] = compute_similarities(
            self._vectors.data.view(VECTOR_DTYPE),
            vector_indices[first_rows[is_comparable]],
            vector_indices[second_rows[is_comparable]],
        )
        return similarities

    def compute_behaviour_similarities(self, first_rows: Indices, second_rows: Indices, settings: Settings) -> Scores:
        """Return each pair's similarity by the behaviour paper's method."""
        return self.behaviour_method.compute_similarities(first_rows, second_rows, settings)

    def find_fused_neighbours(self, report_progress: ProgressCallback) -> tuple[Indices, Indices, Scores]:
        """Return the fused method's k-NN edges, by row and best first: rows, neighbour rows and similarities."""
        rows = np.flatnonzero(self._vectors.size)
        graph_rows = np.arange(len(rows))
        graph = KnnGraph()
        graph.set_vectors(graph_rows, self._vectors.data.view(VECTOR_DTYPE))
        for searched_count in range(0, len(rows), _BATCH_SIZE):
            report_progress("Comparing", searched_count, len(rows))
            graph.search_pending_rows(_BATCH_SIZE)
        neighbours, cosines = graph.read_neighbours(graph_rows)
        is_filled = neighbours >= 0
        sources, _ = np.nonzero(is_filled)
        return rows[sources], rows[neighbours[is_filled]], convert_to_similarity(cosines[is_filled])

    def find_behaviour_neighbours(
        self, settings: Settings, report_progress: ProgressCallback
    ) -> tuple[Indices, Indices, Scores]:
        """Return the behaviour method's k-NN edges, in the form of `find_fused_neighbours`."""
        rows = np.flatnonzero(self.behaviour_method.has_items)
        if len(rows) <= MAX_EXHAUSTIVE_ACCOUNTS:
            first_rows, second_rows = rows[np.array(np.triu_indices(len(rows), 1))]
        else:
            sources, targets, _ = self.find_fused_neighbours(report_progress)
            first_rows, second_rows = _find_pairs_within_two_hops(sources, targets, len(self._account_indices))
        similarities = np.zeros(len(first_rows))
        for batch in split_batches(np.arange(len(first_rows)), _BATCH_SIZE):
            report_progress("Comparing behaviours", batch[0], len(first_rows))
            similarities[batch] = self.compute_behaviour_similarities(first_rows[batch], second_rows[batch], settings)

        sources = np.append(first_rows, second_rows)
        targets = np.append(second_rows, first_rows)
        similarities = np.append(similarities, similarities)
        edges = select_top_k(sources, similarities, NEIGHBOUR_COUNT, tie_breakers=targets)
        edges = edges[similarities[edges] > 0]
        return sources[edges], targets[edges], similarities[edges]

    def build_similar_pairs(self, first_rows: Indices, second_rows: Indices, similarities: Scores) -> list[SimilarPair]:
        """Return an output row for each pair of rows."""
        columns = (first_rows.tolist(), second_rows.tolist(), similarities.round(6).tolist())
        pairs = []
        for first_row, second_row, similarity in zip(*columns, strict=True):
            network, account = self._names[first_row]
            other_network, other_account = self._names[second_row]
            pairs.append(SimilarPair(network, account, other_network, other_account, similarity))
        return pairs

    @cached_property
    def _vectors(self) -> Ragged:
        projection = LsaProjection(fit_projection([self._shard]))
        batches = split_batches(self._account_indices, _BATCH_SIZE)
        vector_batches = [projection.compute_vectors(self._shard, batch) for batch in batches]
        return concatenate_ragged([Ragged.empty(0, np.uint8), *vector_batches])

    @cached_property
    def behaviour_method(self) -> BehaviourMethod:
        """The behaviour paper's method, on the rows of this object."""
        assert isinstance(self._encoder, ReplyTargetEncoder)
        return BehaviourMethod(self._shard, self._account_indices, self._encoder.entry_references)


def _find_pairs_within_two_hops(sources: Indices, targets: Indices, row_count: int) -> tuple[Indices, Indices]:
    """Return the distinct pairs of rows, smaller row first, that one or two edges connect. `sources` are sorted."""
    adjacency = Ragged.from_sizes(np.bincount(sources, minlength=row_count), targets)
    second_hops = adjacency.take(targets)
    sources = np.append(sources, np.repeat(sources, second_hops.size))
    targets = np.append(targets, second_hops.data)
    pair_keys = np.minimum(sources, targets) * row_count + np.maximum(sources, targets)
    return np.divmod(np.unique(pair_keys[sources != targets]), row_count)
