"""Blocks and agglomerative clustering, on given scores."""

import numpy as np
import pytest

from streamer.duplicates.clustering import assign_blocks, cluster_blocks, list_block_pairs

CONFIRMED = np.inf
REJECTED = -np.inf


def cluster_rows(size, scores_by_pair, default_score=-7.0):
    """Return the clusters of one block, and the linkage of each."""
    pairs = zip(*list_block_pairs(np.array([size])), strict=True)
    scores = np.array([scores_by_pair.get(f"{first}{second}", default_score) for first, second in pairs])
    leaders, linkages = cluster_blocks(np.array([size]), scores, 2.0)
    return {"".join(map(str, np.flatnonzero(leaders == leader))): linkages[leader] for leader in np.unique(leaders)}


@pytest.mark.parametrize(
    ("size", "scores", "expected_clusters"),
    [
        (4, {"01": 9, "23": 8, "12": 7}, {"01": 9, "23": 8}),
        (4, {"01": 9, "23": 8, "02": 3, "03": 3, "12": 5, "13": 1}, {"0123": 3}),
        (3, {"01": 12, "12": 10}, {"012": 5.75}),
        (5, {"01": 12, "34": 12, "12": 11, "23": 10}, {"012": 6.5, "34": 12}),
        (3, {"01": 9, "12": 8, "02": REJECTED}, {"01": 9, "2": np.inf}),
        (3, {"01": CONFIRMED, "12": CONFIRMED, "02": REJECTED}, {"01": np.inf, "2": np.inf}),
        (4, {"01": 9, "23": 8, "12": CONFIRMED}, {"0123": 3}),
        (3, {"01": CONFIRMED, "12": 4, "02": np.nan}, {"012": 4}),
    ],
    ids=["one link", "many links", "chain", "bridge", "rejection", "conflict", "label", "no evidence"],
)
def test_clusters_and_their_lowest_linkage(size, scores, expected_clusters):
    assert cluster_rows(size, scores) == pytest.approx(expected_clusters)


def test_blocks_are_clustered_separately():
    block_sizes = np.array([2, 1, 3])
    assert np.transpose(list_block_pairs(block_sizes)).tolist() == [[0, 1], [3, 4], [3, 5], [4, 5]]
    leaders, _ = cluster_blocks(block_sizes, np.array([5.0, -9, -9, 5]), 0.0)
    assert leaders.tolist() == [0, 0, 2, 3, 4, 4]


def test_an_edge_that_would_exceed_the_block_size_is_skipped():
    first_rows = np.array([3, 0, 1, 2])
    second_rows = np.array([4, 1, 2, 3])
    assert assign_blocks(first_rows, second_rows, np.ones(5, np.int64), 3).tolist() == [0, 0, 0, 3, 3]
