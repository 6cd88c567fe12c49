"""Lists the labels that a matcher holds, and counts those that measure the precision of its matches."""

import heapq
from itertools import chain

import numpy as np

from streamer.arrays.types import AccountIndices, Timestamps
from streamer.assignment.matcher import Matcher
from streamer.decoding import SECOND, UNDATED
from streamer.explanation import LabelPage, LabelQuery, LabelRecord
from streamer.precision import Precision, estimate_precision

MAX_SAMPLED_LABELS = 500
"""Precision is measured on the latest this many labels of random matches, so that it follows the live model."""


def list_labels(matcher: Matcher, query: LabelQuery) -> LabelPage:
    """Return a page of the labels between active accounts that `query` selects, newest first."""
    first_indices, second_indices, times = _select_labels(matcher, query)
    keys = matcher.registry.key_index.keys
    tie_breakers = keys[first_indices] ^ keys[second_indices]  # Unlike indices, keys outlast a refit.
    rows = np.lexsort((tie_breakers, times))[::-1]
    if query.cursor:
        last_time, last_tie_breaker = map(int, query.cursor.split(":"))
        is_remaining = (times < last_time) | (times == last_time) & (tie_breakers < last_tie_breaker)
        rows = rows[is_remaining[rows]]
    page = rows[: query.limit]
    next_cursor = f"{times[page[-1]]}:{tie_breakers[page[-1]]}" if len(page) < len(rows) else None
    records = [describe_label(matcher, int(first_indices[row]), int(second_indices[row])) for row in page]
    return LabelPage(records, len(times), next_cursor)


def describe_label(matcher: Matcher, first_index: int, second_index: int) -> LabelRecord:
    """Return the label of two accounts, which must have one."""
    registry = matcher.registry
    label = matcher.constraints.labels[first_index][second_index]
    first_network = int(registry.network_indices[first_index])
    second_network = int(registry.network_indices[second_index])
    must_links = matcher.constraints.must_links
    first_partner, _ = must_links.get((first_index, second_network), (second_index, 0))
    second_partner, _ = must_links.get((second_index, first_network), (first_index, 0))
    return LabelRecord(
        network=registry.networks[first_network],
        account=registry.account_ids[first_index],
        other_network=registry.networks[second_network],
        other_account=registry.account_ids[second_index],
        same=label.is_same,
        time=None if label.time == UNDATED else label.time / SECOND,
        author=label.author or None,
        reason=label.reason or None,
        sampled=label.is_sampled,
        superseded=label.is_same and (first_partner, second_partner) != (second_index, first_index),
    )


def measure_precision(matcher: Matcher) -> Precision | None:
    """Return the share of the latest labels of random matches that confirm them, or None if there is none."""
    labels = heapq.nlargest(MAX_SAMPLED_LABELS, matcher.constraints.sampled_labels.values())
    return estimate_precision(sum(label.is_same for label in labels), len(labels)) if labels else None


def _select_labels(matcher: Matcher, query: LabelQuery) -> tuple[AccountIndices, AccountIndices, Timestamps]:
    """Return the two accounts and the time of each selected label.

    The first account is one that `query` selects or, if it selects both, the first by network name and then by key.
    """
    registry = matcher.registry
    labels_by_account = matcher.constraints.labels
    indices = np.fromiter(labels_by_account, np.int64)
    indices = indices[registry.is_active[indices]]
    if query.account:
        indices = indices[registry.account_ids[indices] == query.account]
    if query.network:
        indices = indices[np.array(registry.networks, object)[registry.network_indices[indices]] == query.network]

    author = query.author.casefold()
    rows = (
        (index, other_index, label.time)
        for index in indices.tolist()
        for other_index, label in labels_by_account[index].items()
        if query.same in (None, label.is_same) and author in label.author.casefold()
    )
    first_indices, second_indices, times = np.fromiter(chain.from_iterable(rows), np.int64).reshape(-1, 3).T

    network_ranks = np.argsort(np.argsort(registry.networks))
    first_ranks, second_ranks = network_ranks[registry.network_indices[np.stack([first_indices, second_indices])]]
    has_smaller_key = registry.key_index.keys[first_indices] <= registry.key_index.keys[second_indices]
    is_in_order = np.where(first_ranks == second_ranks, has_smaller_key, first_ranks < second_ranks)
    is_listed = registry.is_active[second_indices] & (is_in_order | ~np.isin(second_indices, indices))
    return first_indices[is_listed], second_indices[is_listed], times[is_listed]
