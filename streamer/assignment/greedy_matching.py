"""A greedy matching over ranked edges, updated incrementally."""

from collections import defaultdict
from collections.abc import Collection
from heapq import heapify_max, heappop_max, heappush_max
from typing import NamedTuple

VertexKey = tuple[int, int]
"""An account index and a target network index."""


class ConstraintEdge(NamedTuple):
    """A possible match of two vertices, the smaller first. Of two edges, the greater tuple has priority."""

    rank: tuple[int, int, int]
    vertices: tuple[VertexKey, VertexKey]
    probability: float


class GreedyMatching:
    """The matching that results from taking edges in descending order, skipping each that has a matched vertex.

    An update reads the edges that it adds and those of the vertices that it frees, and no others.
    """

    def __init__(self) -> None:
        self.matched_edges: dict[VertexKey, ConstraintEdge] = {}
        self._edges: defaultdict[VertexKey, set[ConstraintEdge]] = defaultdict(set)

    def update_edges(self, removed: Collection[ConstraintEdge], added: Collection[ConstraintEdge]) -> set[VertexKey]:
        """Remove and add edges. Returns the vertices whose entry in `matched_edges` may have changed."""
        changed_vertices: set[VertexKey] = set()
        for edge in removed:
            for vertex in edge.vertices:
                self._edges[vertex].remove(edge)
                if self.matched_edges.get(vertex) == edge:
                    del self.matched_edges[vertex]
                    changed_vertices.add(vertex)
        for edge in added:
            for vertex in edge.vertices:
                self._edges[vertex].add(edge)

        heap = [*added, *(edge for vertex in changed_vertices for edge in self._edges[vertex])]
        heapify_max(heap)
        while heap:
            edge = heappop_max(heap)
            if all(vertex not in self.matched_edges or self.matched_edges[vertex] < edge for vertex in edge.vertices):
                freed_vertices = self._match_edge(edge)
                changed_vertices.update(edge.vertices, freed_vertices)
                for vertex in freed_vertices:
                    for alternative in self._edges[vertex]:
                        heappush_max(heap, alternative)
        return changed_vertices

    def _match_edge(self, edge: ConstraintEdge) -> list[VertexKey]:
        """Match the vertices of `edge` with each other. Returns the vertices of their previous partners."""
        displaced = {self.matched_edges[vertex] for vertex in edge.vertices if vertex in self.matched_edges}
        freed_vertices = [
            vertex for previous in displaced for vertex in previous.vertices if vertex not in edge.vertices
        ]
        for vertex in freed_vertices:
            del self.matched_edges[vertex]
        for vertex in edge.vertices:
            self.matched_edges[vertex] = edge
        return freed_vertices
