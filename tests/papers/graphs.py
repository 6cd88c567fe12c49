"""Converts NetworkX graphs for the tests of the friends paper."""

import numpy as np

from streamer.papers.friends.graph import FriendshipGraph, build_undirected_adjacency


def build_friendship_graph(reference_graph):
    sources, targets = np.array(reference_graph.edges, np.int64).reshape(-1, 2).T
    return FriendshipGraph(build_undirected_adjacency(len(reference_graph), sources, targets))
