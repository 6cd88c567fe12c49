"""The graph of the probable duplicate pairs."""

from typing import NamedTuple

import numpy as np

from streamer.arrays import EMPTY_INDICES, union_sorted
from streamer.arrays.pair_codes import PairCodes, decode_pairs, encode_pairs
from streamer.arrays.ragged_operations import concatenate_ranges
from streamer.arrays.types import AccountIndices, Indices, LogOdds


class Edges(NamedTuple):
    """Pairs of accounts, each with its score."""

    first_indices: AccountIndices
    second_indices: AccountIndices
    scores: LogOdds


class EdgeStore:
    """The pairs whose score reaches the threshold. Each is stored in both directions, in one sorted array."""

    def __init__(self) -> None:
        self._codes: PairCodes = EMPTY_INDICES
        self._scores = np.zeros(0, np.float32)

    def list_edges(self, account_indices: AccountIndices) -> Edges:
        """Return the edges that start at these accounts."""
        positions = self._find_positions(account_indices)
        return Edges(*decode_pairs(self._codes[positions]), self._scores[positions])

    def get_scores(self, first_indices: AccountIndices, second_indices: AccountIndices) -> LogOdds:
        """Return the score of each pair, or NaN if it is not an edge."""
        if not len(self._codes):
            return np.full(len(first_indices), np.nan, np.float32)
        codes = encode_pairs(first_indices, second_indices)
        positions = self._codes.searchsorted(codes).clip(max=len(self._codes) - 1)
        return np.where(self._codes[positions] == codes, self._scores[positions], np.float32(np.nan))

    def remove_edges(self, account_indices: AccountIndices) -> Edges:
        """Remove the edges at these accounts, and return them as `list_edges` did."""
        edges = self.list_edges(account_indices)
        if len(edges.scores):
            positions = self._codes.searchsorted(_encode_both_directions(edges))
            self._codes = np.delete(self._codes, positions)
            self._scores = np.delete(self._scores, positions)
        return edges

    def add_edges(self, edges: Edges) -> None:
        """Add `edges`, which must be distinct and absent in both directions."""
        if not len(edges.scores):
            return
        codes = _encode_both_directions(edges)
        order = np.argsort(codes)
        positions = self._codes.searchsorted(codes[order])
        self._codes = np.insert(self._codes, positions, codes[order])
        self._scores = np.insert(self._scores, positions, np.tile(edges.scores, 2)[order])

    def find_connected_accounts(self, account_indices: AccountIndices) -> AccountIndices:
        """Return these accounts and all others in their connected components, in ascending order."""
        visited_indices = frontier = union_sorted(account_indices)
        while len(frontier):
            neighbours = union_sorted(self.list_edges(frontier).second_indices)
            frontier = np.setdiff1d(neighbours, visited_indices, assume_unique=True)
            visited_indices = union_sorted(visited_indices, frontier)
        return visited_indices

    def _find_positions(self, account_indices: AccountIndices) -> Indices:
        zeros = np.zeros_like(account_indices)
        starts = self._codes.searchsorted(encode_pairs(account_indices, zeros))
        ends = self._codes.searchsorted(encode_pairs(account_indices + 1, zeros))
        return concatenate_ranges(starts, ends - starts)


def _encode_both_directions(edges: Edges) -> PairCodes:
    first_indices, second_indices, _ = edges
    return np.concatenate([encode_pairs(first_indices, second_indices), encode_pairs(second_indices, first_indices)])
