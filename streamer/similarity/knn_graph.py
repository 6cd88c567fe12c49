"""An incremental k-nearest-neighbour graph over behaviour vectors, with bounded work for each update.

With few rows, a search is exhaustive. With many, it is approximate: it starts from the rows that were last seen with
one of the query's top terms or with its embedding's signs, and traverses the graph best first within a budget.
"""

from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, ensure_capacity, hash_int64, kernel_no_alloc
from streamer.arrays.index_queue import IndexQueue, QueueArrays, push_index
from streamer.arrays.types import Indices, Scores
from streamer.similarity.vectors import (
    EMBEDDING_SIZE,
    MAX_VECTOR_TERMS,
    TERM_WEIGHT_BITS,
    VECTOR_DTYPE,
    BehaviourVectors,
    compute_cosine,
    compute_squared_distances,
    create_term_table,
    fill_term_table,
)

NEIGHBOUR_COUNT = 10
MAX_EXACT_SEARCH_ROWS = 2048

# These apply only above MAX_EXACT_SEARCH_ROWS.
SEARCH_BUDGET = 128
"""A full search stops after this many comparisons or expansions."""
FULL_SEARCH_SQUARED_DISTANCE = 0.1
"""A row gets a full search once the squared distances of its moves add up to this, and a share of one for less."""
MIN_SEARCH_EFFORT = 0.25
"""A smaller share of a search waits for further moves. The cosines of the row's edges are updated at once."""
SEARCH_MARGIN = 0.15
"""A row is searched again only when a neighbour's cosine falls this far below the best excluded cosine."""
CHANGE_THRESHOLD = 0.3
"""A neighbour list counts as changed when its cosines have changed by this much in total."""

# The seed table: for each of a row's locality-sensitive keys, a bucket of the rows last searched with that key.
_SEED_BUCKET_COUNT = 1 << 17
_SEED_BUCKET_SIZE = 4
_TERM_KEY_COUNT = 8
_SIGN_KEY_COUNT = 4
_SIGN_BITS_PER_KEY = 4

_MAX_REVERSE_NEIGHBOURS = 8  # For each expansion.
_MIN_CHANGE = 1e-6  # Every write to a list counts as a change, even if the cosine is the same.
_NONE = -1  # No row, or no edge.


class _GraphArrays(NamedTuple):
    """The graph's arrays, by row, for passing to kernels.

    Position `i` of a row's neighbour list is edge `row * NEIGHBOUR_COUNT + i`. The edges that point at one row form a
    doubly linked list.
    """

    embeddings: Array
    terms: Array
    neighbours: Array  # By row and position, unsorted. _NONE where empty.
    cosines: Array
    previous_edges: Array
    next_edges: Array
    first_incoming_edges: Array
    min_cosines: Array  # The cosine that a row must exceed to enter this row's list.
    best_excluded_cosines: Array  # The greatest known cosine of a row that is not in the list.
    last_search_ids: Array  # The last search that visited the row.
    is_present: Array
    search_efforts: Array  # The share of a full search that the row is due.
    accumulated_changes: Array  # The change in the list's cosines since it was read.


_FIELDS_PADDED_WITH_NONE = frozenset({"neighbours", "previous_edges", "next_edges", "first_incoming_edges"})
_FILL_VALUES = [_NONE if field in _FIELDS_PADDED_WITH_NONE else 0 for field in _GraphArrays._fields]


class KnnGraph:
    """Maintains each row's NEIGHBOUR_COUNT nearest rows among those with a positive cosine.

    Rows are numbered from 0 without gaps.
    """

    def __init__(self) -> None:
        self._graph = _GraphArrays(
            embeddings=np.zeros((0, EMBEDDING_SIZE), np.int16),
            terms=np.zeros((0, MAX_VECTOR_TERMS), np.uint32),
            neighbours=np.zeros((0, NEIGHBOUR_COUNT), np.int32),
            cosines=np.zeros((0, NEIGHBOUR_COUNT), np.float32),
            previous_edges=np.zeros((0, NEIGHBOUR_COUNT), np.int32),
            next_edges=np.zeros((0, NEIGHBOUR_COUNT), np.int32),
            first_incoming_edges=np.zeros(0, np.int32),
            min_cosines=np.zeros(0, np.float32),
            best_excluded_cosines=np.zeros(0, np.float32),
            last_search_ids=np.zeros(0, np.int64),
            is_present=np.zeros(0, bool),
            search_efforts=np.zeros(0, np.float32),
            accumulated_changes=np.zeros(0, np.float32),
        )
        self._seed_table = np.zeros((_SEED_BUCKET_COUNT, _SEED_BUCKET_SIZE), np.int32)  # A row plus 1, or 0.
        self._term_table = create_term_table()
        self._row_count = 0
        self._search_count = 0
        self._pending_rows = IndexQueue()  # They need a search.
        self.touched_rows = IndexQueue()  # Their lists may have changed.
        self.shortened_rows = IndexQueue()  # They were removed, or their lists lost a removed row.

    @property
    def is_converged(self) -> bool:
        """Whether no row needs a search."""
        return not len(self._pending_rows)

    @property
    def _is_approximate(self) -> bool:
        return self._row_count > MAX_EXACT_SEARCH_ROWS

    def set_vectors(self, rows: Indices, vectors: BehaviourVectors) -> None:
        """Insert or update the vectors of distinct `rows`."""
        if not len(rows):
            return
        self._reserve_rows(int(rows.max()) + 1)
        graph = self._graph
        is_changed = (graph.embeddings[rows] != vectors["embedding"]).any(1)
        is_changed |= (graph.terms[rows] != vectors["terms"]).any(1)
        rows = rows[is_changed]
        vectors = vectors[is_changed]

        is_moved = graph.is_present[rows] & self._is_approximate
        graph.search_efforts[rows[~is_moved]] = 1
        if is_moved.any():
            moved_rows = rows[is_moved]
            distances = compute_squared_distances(self._get_vectors(moved_rows), vectors[is_moved])
            graph.search_efforts[moved_rows] += distances / FULL_SEARCH_SQUARED_DISTANCE
        self._pending_rows.push_indices(rows[graph.search_efforts[rows] >= MIN_SEARCH_EFFORT])

        graph.embeddings[rows] = vectors["embedding"]
        graph.terms[rows] = vectors["terms"]
        # A new row's first list counts as changed, however small its cosines are.
        graph.accumulated_changes[rows] += CHANGE_THRESHOLD * ~graph.is_present[rows]
        graph.is_present[rows] = True
        margin = SEARCH_MARGIN if self._is_approximate else 0.0
        _refresh_edges(graph, rows, self._term_table, margin, self._pending_rows.arrays, self.touched_rows.arrays)

    def remove_rows(self, rows: Indices) -> Indices:
        """Remove `rows` from every list immediately, and return those that were present. Searches refill the lists."""
        graph = self._graph
        rows = rows[graph.is_present[rows]]
        if not len(rows):
            return rows
        graph.embeddings[rows] = 0
        graph.terms[rows] = 0
        graph.is_present[rows] = False
        _refresh_edges(graph, rows, self._term_table, 0.0, self._pending_rows.arrays, self.shortened_rows.arrays)
        return rows

    def search_pending_rows(self, limit: int) -> None:
        """Search for the neighbours of up to `limit` pending rows, oldest first."""
        rows = self._pending_rows.pop_indices(limit)
        rows = rows[self._graph.is_present[rows]]
        if not len(rows):
            return
        candidates, expanded_rows = np.empty((2, MAX_EXACT_SEARCH_ROWS), np.int64)
        _search_rows(
            self._graph,
            rows,
            self._row_count,
            self._search_count,
            self._seed_table,
            self._term_table,
            self.touched_rows.arrays,
            candidates,
            expanded_rows,
        )
        self._search_count += len(rows)

    def pop_changed_rows(self, limit: int) -> Indices:
        """Remove up to `limit` of `shortened_rows` or, if there are none, of `touched_rows`.

        Of the latter, only those are returned whose lists have changed enough and need no search.
        """
        if len(self.shortened_rows):
            return self.shortened_rows.pop_indices(limit)
        rows = self.touched_rows.pop_indices(limit)
        rows = rows[self._graph.accumulated_changes[rows] > (CHANGE_THRESHOLD if self._is_approximate else 0.0)]
        return rows[~self._pending_rows.are_queued(rows)]

    def read_neighbours(self, rows: Indices) -> tuple[Indices, Scores]:
        """Return the neighbours of `rows`, best first and padded with -1, and their cosines. Resets their changes."""
        graph = self._graph
        graph.accumulated_changes[rows] = 0
        positions = np.argsort(-graph.cosines[rows], axis=1, kind="stable")
        return graph.neighbours[rows[:, None], positions], graph.cosines[rows[:, None], positions]

    def _get_vectors(self, rows: Indices) -> BehaviourVectors:
        vectors = np.empty(len(rows), VECTOR_DTYPE)
        vectors["embedding"] = self._graph.embeddings[rows]
        vectors["terms"] = self._graph.terms[rows]
        return vectors

    def _reserve_rows(self, row_count: int) -> None:
        if row_count <= self._row_count:
            return
        self._row_count = row_count
        arrays_and_fills = zip(self._graph, _FILL_VALUES, strict=True)
        self._graph = _GraphArrays(*(ensure_capacity(array, row_count, fill) for array, fill in arrays_and_fills))
        for queue in (self._pending_rows, self.touched_rows, self.shortened_rows):
            queue.reserve_indices(row_count)


@kernel_no_alloc
def _set_edge(graph: _GraphArrays, row: int, position: int, neighbour: int, cosine: float) -> None:
    """Write `neighbour`, which may be _NONE, to `position` in the list of `row`."""
    edge = row * NEIGHBOUR_COUNT + position
    old_neighbour = graph.neighbours[row, position]
    if old_neighbour != neighbour:
        previous_edge = graph.previous_edges[row, position]
        next_edge = graph.next_edges[row, position]
        if old_neighbour >= 0:  # Unlink the edge from the old neighbour's incoming edges.
            if previous_edge >= 0:
                graph.next_edges[previous_edge // NEIGHBOUR_COUNT, previous_edge % NEIGHBOUR_COUNT] = next_edge
            else:
                graph.first_incoming_edges[old_neighbour] = next_edge
            if next_edge >= 0:
                graph.previous_edges[next_edge // NEIGHBOUR_COUNT, next_edge % NEIGHBOUR_COUNT] = previous_edge
        if neighbour >= 0:  # Prepend it to the new neighbour's.
            next_edge = graph.first_incoming_edges[neighbour]
            graph.previous_edges[row, position] = _NONE
            graph.next_edges[row, position] = next_edge
            graph.first_incoming_edges[neighbour] = edge
            if next_edge >= 0:
                graph.previous_edges[next_edge // NEIGHBOUR_COUNT, next_edge % NEIGHBOUR_COUNT] = edge
    graph.accumulated_changes[row] += abs(cosine - graph.cosines[row, position]) + _MIN_CHANGE
    graph.neighbours[row, position] = neighbour
    graph.cosines[row, position] = cosine
    graph.min_cosines[row] = graph.cosines[row, _find_min_position(graph.cosines, row)]


@kernel_no_alloc
def _find_min_position(cosines: Array, row: int) -> int:
    min_position = 0
    for position in range(1, NEIGHBOUR_COUNT):
        if cosines[row, position] < cosines[row, min_position]:
            min_position = position
    return min_position


@kernel_no_alloc
def _insert_neighbour(graph: _GraphArrays, row: int, neighbour: int, cosine: float) -> None:
    """Replace the worst neighbour of `row` with `neighbour`, unless that is already in the list.

    This cannot be a sorted insertion, as in `arrays.top_k`, because an edge's position is its id in a linked list.
    """
    for position in range(NEIGHBOUR_COUNT):
        if graph.neighbours[row, position] == neighbour:
            return
    _set_edge(graph, row, _find_min_position(graph.cosines, row), neighbour, cosine)
    graph.best_excluded_cosines[row] = max(graph.best_excluded_cosines[row], graph.min_cosines[row])


@kernel_no_alloc
def _refresh_edges(
    graph: _GraphArrays,
    rows: Array,
    term_table: Array,
    search_margin: float,
    pending_rows: QueueArrays,
    touched_rows: QueueArrays,
) -> None:
    """Recompute the cosine of every edge from or to `rows`, and drop the edges whose cosine is not positive.

    The rows whose lists this writes are added to `touched_rows`, and those that need a search to `pending_rows`.
    """
    for row in rows:
        fill_term_table(graph.terms[row], term_table)
        graph.best_excluded_cosines[row] = 0
        push_index(touched_rows, row)
        for position in range(NEIGHBOUR_COUNT):
            neighbour = graph.neighbours[row, position]
            if neighbour >= 0:
                cosine = compute_cosine(graph.embeddings, graph.terms, row, term_table, neighbour)
                _set_edge(graph, row, position, neighbour if cosine > 0 else _NONE, max(cosine, 0.0))

        edge = graph.first_incoming_edges[row]
        while edge >= 0:
            reverse_neighbour = edge // NEIGHBOUR_COUNT
            position = edge % NEIGHBOUR_COUNT
            edge = graph.next_edges[reverse_neighbour, position]
            cosine = compute_cosine(graph.embeddings, graph.terms, row, term_table, reverse_neighbour)
            _set_edge(graph, reverse_neighbour, position, row if cosine > 0 else _NONE, max(cosine, 0.0))
            push_index(touched_rows, reverse_neighbour)
            if np.float32(cosine) < graph.best_excluded_cosines[reverse_neighbour] - search_margin:
                graph.search_efforts[reverse_neighbour] = 1
                push_index(pending_rows, reverse_neighbour)


@kernel_no_alloc
def _collect_seeds(graph: _GraphArrays, row: int, seed_table: Array, candidates: Array) -> int:
    """Write the rows in each of the seed buckets of `row` to `candidates`, and return their number.

    `row` moves to the front of each bucket, evicting the oldest row if it was not there yet.
    """
    candidate_count = 0
    sign_bits = 1
    for key in range(_TERM_KEY_COUNT + _SIGN_KEY_COUNT):
        if key < _SIGN_KEY_COUNT:
            for i in range(_SIGN_BITS_PER_KEY * key, _SIGN_BITS_PER_KEY * (key + 1)):
                sign_bits = 2 * sign_bits + (graph.embeddings[row, i] > 0)
            bucket = hash_int64(-sign_bits) % _SEED_BUCKET_COUNT
        elif graph.terms[row, key - _SIGN_KEY_COUNT]:
            bucket = hash_int64(graph.terms[row, key - _SIGN_KEY_COUNT] >> TERM_WEIGHT_BITS) % _SEED_BUCKET_COUNT
        else:
            break
        shifted_seed = row + 1
        for position in range(_SEED_BUCKET_SIZE):
            seed = seed_table[bucket, position]
            candidates[candidate_count] = seed - 1
            candidate_count += 1
            if shifted_seed:
                seed_table[bucket, position] = shifted_seed
                shifted_seed = 0 if seed == row + 1 else seed
    return candidate_count


@kernel_no_alloc
def _expand_best_neighbour(
    graph: _GraphArrays, row: int, expanded_rows: Array, expansion_count: int, candidates: Array
) -> int:
    """Expand the best neighbour of `row` that is not among the first `expansion_count` of `expanded_rows`.

    Writes its neighbours and some of its reverse neighbours to `candidates`, and returns their number.
    """
    best_neighbour = _NONE
    best_cosine = 0.0
    for position in range(NEIGHBOUR_COUNT):
        is_better = graph.cosines[row, position] > best_cosine
        for i in range(expansion_count):
            is_better &= expanded_rows[i] != graph.neighbours[row, position]
        if is_better:
            best_neighbour = graph.neighbours[row, position]
            best_cosine = graph.cosines[row, position]
    if best_neighbour < 0:
        return 0

    expanded_rows[expansion_count] = best_neighbour
    for position in range(NEIGHBOUR_COUNT):
        candidates[position] = graph.neighbours[best_neighbour, position]
    candidate_count = NEIGHBOUR_COUNT
    edge = graph.first_incoming_edges[best_neighbour]
    while edge >= 0 and candidate_count < NEIGHBOUR_COUNT + _MAX_REVERSE_NEIGHBOURS:
        candidates[candidate_count] = edge // NEIGHBOUR_COUNT
        candidate_count += 1
        edge = graph.next_edges[edge // NEIGHBOUR_COUNT, edge % NEIGHBOUR_COUNT]
    return candidate_count


@kernel_no_alloc
def _search_rows(
    graph: _GraphArrays,
    rows: Array,
    row_count: int,
    search_id: int,
    seed_table: Array,
    term_table: Array,
    touched_rows: QueueArrays,
    candidates: Array,
    expanded_rows: Array,
) -> None:
    """Search for the neighbours of each of `rows`, and also insert it into the lists of the rows that it visits.

    `search_id` is that of the previous search. `candidates` and `expanded_rows` are scratch arrays.
    """
    embeddings = graph.embeddings
    terms = graph.terms
    last_search_ids = graph.last_search_ids
    is_present = graph.is_present
    min_cosines = graph.min_cosines
    best_excluded_cosines = graph.best_excluded_cosines
    is_exhaustive = row_count <= MAX_EXACT_SEARCH_ROWS
    for row in rows:
        search_id += 1
        fill_term_table(terms[row], term_table)
        last_search_ids[row] = search_id
        budget = SEARCH_BUDGET * min(graph.search_efforts[row], 1)
        graph.search_efforts[row] = 0
        push_index(touched_rows, row)
        candidate_count = _collect_seeds(graph, row, seed_table, candidates)
        if is_exhaustive:
            candidate_count = row_count
            for other in range(row_count):
                candidates[other] = other

        comparison_count = 0
        expansion_count = 0
        while candidate_count:
            # Prefetch: these reads are independent, so their cache misses overlap. Storing their sum in an unused
            # element keeps the compiler from removing them.
            for i in range(candidate_count):
                other = max(candidates[i], 0)
                expanded_rows[-1] += embeddings[other, 0] + embeddings[other, -1]
                expanded_rows[-1] += terms[other, 0] + terms[other, MAX_VECTOR_TERMS // 2] + terms[other, -1]
                expanded_rows[-1] += last_search_ids[other] + (min_cosines[other] > best_excluded_cosines[other])
            for i in range(candidate_count):
                other = candidates[i]
                if other >= 0 and last_search_ids[other] != search_id and is_present[other]:
                    last_search_ids[other] = search_id
                    comparison_count += 1
                    cosine = float(np.float32(compute_cosine(embeddings, terms, row, term_table, other)))
                    if cosine > min_cosines[row]:
                        _insert_neighbour(graph, row, other, cosine)
                    if cosine > min_cosines[other]:
                        _insert_neighbour(graph, other, row, cosine)
                        push_index(touched_rows, other)
                    elif cosine > best_excluded_cosines[other]:
                        best_excluded_cosines[other] = cosine
            if is_exhaustive or max(comparison_count, expansion_count) >= budget:
                break
            candidate_count = _expand_best_neighbour(graph, row, expanded_rows, expansion_count, candidates)
            expansion_count += 1
        best_excluded_cosines[row] = min_cosines[row]
