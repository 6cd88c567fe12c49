"""The metrics of every published match."""

import pytest

from streamer.evaluation.ground_truth import AccountRef
from streamer.evaluation.pairs import create_pair
from streamer.evaluation.publications import PublicationMetrics, PublicationTracker
from streamer.outputs import Match


def build_pair(account):
    return create_pair(AccountRef("forum", account), AccountRef("chat", account))


def test_each_pair_counts_once_and_labels_do_not_count():
    tracker = PublicationTracker({build_pair(account) for account in "abcde"}, labels={build_pair("e")})
    assert tracker.compute_metrics() == PublicationMetrics(0, None, None, 0, None, 0)
    changes = [
        *[("a", "a", 0.9), ("a", "a", 1)],  # An update.
        *[("b", "b", 0.9), ("b", None, 0), ("b", "b", 1), ("b", None, 0)],  # Withdrawn twice.
        *[("c", "x", 0.9), ("c", "c", 1)],  # A false match is replaced.
        *[("e", "e", 1), ("e", None, 0)],
    ]
    for account, other_account, probability in changes:
        match = other_account and Match("forum", account, "chat", other_account, probability, {}, "model")
        tracker.apply_change(f"forum/{account}/chat", match)
    assert tracker.compute_metrics() == PublicationMetrics(4, 0.75, pytest.approx(0.925), 1, 0.25, 0.5)
