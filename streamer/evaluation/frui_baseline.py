"""Runs FRUI, the baseline of the friends paper, on the graphs and labels of a `FriendsMethod`."""

import math

import numpy as np

from streamer.arrays import Array
from streamer.evaluation.ground_truth import AccountRef
from streamer.evaluation.pairs import MAX_RANK, Pair, Query
from streamer.evaluation.results import Predictions
from streamer.papers.friends.frui import MAX_FRUI_PAIRS, link_with_frui
from streamer.papers.friends.method import FriendsMethod


def is_frui_feasible(method: FriendsMethod) -> bool:
    """Return whether FRUI's matrix of counts for the two largest networks is within its size limit."""
    network_sizes = sorted(len(members) for members in method.accounts_by_network)
    return math.prod(network_sizes[-2:]) <= MAX_FRUI_PAIRS


def run_frui(method: FriendsMethod, first_indices: Array, second_indices: Array) -> Predictions:
    """Return FRUI's predictions, in which a pair's score is its number of matched common neighbours.

    `first_indices` and `second_indices` are the account indices of the balanced pairs, with -1 for an unknown account.
    """
    registry = method.registry
    matches: dict[Pair, float] = {}
    candidate_lists: dict[Query, dict[str, float]] = {}
    pair_scores = np.zeros(len(first_indices))
    for (first_network, second_network), labels in method.get_labels_by_network_pair().items():
        links, counts = link_with_frui(
            (method.graphs[first_network].friends, method.graphs[second_network].friends), labels
        )

        mask = (first_indices >= 0) & (second_indices >= 0)
        mask &= (registry.network_indices[first_indices] == first_network) & (
            registry.network_indices[second_indices] == second_network
        )
        pair_scores[mask] = counts[method.node_indices[first_indices[mask]], method.node_indices[second_indices[mask]]]

        row_accounts = _list_accounts(method, first_network)
        column_accounts = _list_accounts(method, second_network)
        column_by_row = {}
        row_by_column = {}
        for row, column, count in links.tolist():
            matches[Pair(row_accounts[row], column_accounts[column])] = count
            column_by_row[row] = column
            row_by_column[column] = row

        labelled_rows, labelled_columns = labels
        counts[labelled_rows] = 0
        counts[:, labelled_columns] = 0
        candidate_lists |= _rank_candidates(counts, row_accounts, column_accounts, column_by_row)
        candidate_lists |= _rank_candidates(counts.T, column_accounts, row_accounts, row_by_column)
    return Predictions(matches, candidate_lists, pair_scores, has_probabilities=False)


def _list_accounts(method: FriendsMethod, network: int) -> list[AccountRef]:
    registry = method.registry
    return [
        AccountRef(registry.networks[network], account_id)
        for account_id in registry.account_ids[method.accounts_by_network[network]]
    ]


def _rank_candidates(
    counts: Array, row_accounts: list[AccountRef], column_accounts: list[AccountRef], matched_columns: dict[int, int]
) -> dict[Query, dict[str, float]]:
    """Return the candidates of each row of `counts`: its matched column, then the others by descending count."""
    target_network = column_accounts[0].network
    candidate_lists = {}
    for row, row_counts in enumerate(counts):
        columns = np.flatnonzero(row_counts)
        order = np.lexsort((-row_counts[columns].astype(int), columns != matched_columns.get(row)))
        candidate_lists[Query(row_accounts[row], target_network)] = {
            column_accounts[column].id: row_counts[column].item() for column in columns[order[:MAX_RANK]]
        }
    return candidate_lists
