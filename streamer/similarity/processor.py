"""The stream processor that turns behaviour vectors into changes to the `similar` table."""

import numpy as np

from streamer.arrays import KeyIndex, Ragged, ensure_capacity
from streamer.arrays.types import AccountIndices, Indices
from streamer.outputs import Alike, Output, Similar
from streamer.similarity.knn_graph import NEIGHBOUR_COUNT, KnnGraph
from streamer.similarity.vectors import VECTOR_DTYPE, convert_to_similarity
from streamer.state.account_registry import AccountRegistry

REPUBLISH_TOLERANCE = 0.005
"""A list with the same accounts in the same order is republished only when a similarity changes by this much."""
_MAX_OUTPUT_BATCH_SIZE = 4096

# The columns of `_names`.
_NETWORK, _ACCOUNT_ID = range(2)


class SimilarityProcessor:
    """Maintains each account's ten most similar accounts, on any network."""

    def __init__(self, registry: AccountRegistry) -> None:
        self._registry = registry
        self._graph = KnnGraph()
        self._row_index = KeyIndex()  # From account index to graph row.
        # An erased account's name is needed until its removal is published, by which time the registry has dropped it.
        self._names = np.zeros((0, 2), object)
        self._removed_rows: set[int] = set()  # Those whose names are still held.
        self._published_neighbours = np.zeros((0, NEIGHBOUR_COUNT), np.int32)
        self._published_similarities = np.zeros((0, NEIGHBOUR_COUNT), np.float16)

    @property
    def is_converged(self) -> bool:
        """Whether no account needs a neighbour search."""
        return self._graph.is_converged

    @property
    def queued_count(self) -> int:
        """The number of possible changes of a list so far."""
        return self._graph.touched_rows.pushed_count

    @property
    def completed_count(self) -> int:
        """How many of those, oldest first, `pop_outputs` has handled. It handles removals before any of them."""
        return -1 if len(self._graph.shortened_rows) else self._graph.touched_rows.popped_count

    def apply_vectors(self, account_indices: AccountIndices, vectors: Ragged) -> None:
        """Update distinct accounts. One that is not discoverable, or has an empty vector, is removed from the table."""
        registry = self._registry
        is_included = registry.is_discoverable[account_indices] & (vectors.size > 0)
        removed_rows = self._row_index.get(account_indices[~is_included])
        self._remove_rows(removed_rows[removed_rows >= 0])

        included_indices = account_indices[is_included]
        rows = self._row_index.add(included_indices)
        row_count = len(self._row_index)
        self._names = ensure_capacity(self._names, row_count)
        self._names[rows, _NETWORK] = np.array(registry.networks, object)[registry.network_indices[included_indices]]
        self._names[rows, _ACCOUNT_ID] = registry.account_ids[included_indices]
        self._removed_rows.difference_update(rows.tolist())
        self._published_neighbours = ensure_capacity(self._published_neighbours, row_count, -1)
        self._published_similarities = ensure_capacity(self._published_similarities, row_count)
        self._graph.set_vectors(rows, vectors.take(is_included).data.view(VECTOR_DTYPE))

    def search_neighbours(self, limit: int = 2000) -> None:
        """Run the pending neighbour searches of up to `limit` accounts."""
        self._graph.search_pending_rows(limit)

    def pop_outputs(self, limit: int | None = None) -> list[Output]:
        """Return up to `limit` unpublished changes, removals first. Fewer are returned only if no more are ready."""
        graph = self._graph
        outputs: list[Output] = []
        while (len(graph.shortened_rows) or len(graph.touched_rows)) and len(outputs) != limit:
            batch_size = _MAX_OUTPUT_BATCH_SIZE if limit is None else min(limit - len(outputs), _MAX_OUTPUT_BATCH_SIZE)
            rows = graph.pop_changed_rows(batch_size)
            if len(rows):
                outputs += self._build_outputs(rows)
        self._drop_removed_names()
        return outputs

    def _remove_rows(self, rows: Indices) -> None:
        """Remove `rows` from the graph, and have every published list that has one of them published next."""
        rows = self._graph.remove_rows(rows)
        if len(rows):
            self._removed_rows.update(rows.tolist())
            # A small change is not published, so a published list can have a row that the graph's list has dropped.
            positions = np.flatnonzero(np.isin(self._published_neighbours, rows))
            self._graph.shortened_rows.push_indices(positions // NEIGHBOUR_COUNT)

    def _drop_removed_names(self) -> None:
        """Drop the names of the removed accounts that no longer have a published row."""
        unpublished_rows = [row for row in self._removed_rows if self._published_neighbours[row, 0] < 0]
        for row in unpublished_rows:
            self._removed_rows.remove(row)
            self._names[row] = ""

    def _build_outputs(self, rows: Indices) -> list[Output]:
        """Return an output for each of `rows` whose list differs from the published one, and record it as published."""
        neighbours, cosines = self._graph.read_neighbours(rows)
        similarities = convert_to_similarity(cosines).round(4)
        has_new_neighbour = neighbours != self._published_neighbours[rows]
        has_new_similarity = abs(similarities - self._published_similarities[rows]) >= REPUBLISH_TOLERANCE
        is_changed = (has_new_neighbour | (has_new_similarity & (neighbours >= 0))).any(1)
        rows = rows[is_changed]
        neighbours = neighbours[is_changed]
        similarities = similarities[is_changed]
        self._published_neighbours[rows] = neighbours
        self._published_similarities[rows] = similarities

        is_filled = neighbours >= 0
        networks, account_ids = self._names[neighbours[is_filled]].T.tolist()
        similar_accounts = list(map(Alike, networks, account_ids, similarities[is_filled].tolist(), strict=True))
        ends = np.cumsum(is_filled.sum(1)).tolist()
        outputs = []
        start = 0
        for (network, account), end in zip(self._names[rows].tolist(), ends, strict=True):
            value = Similar(network, account, similar_accounts[start:end]) if start < end else None
            outputs.append(Output("similar", f"{network}/{account}", value))
            start = end
        return outputs
