"""Determines why pairs that were published as matches are not matches in a matcher's current state."""

import numpy as np

from streamer.arrays.types import Mask, PairIndices, Probabilities, VertexIndices
from streamer.assignment.matcher import Matcher
from streamer.outputs import TombstoneReason

MIN_TIE_PROBABILITY = 0.1
"""A tie with competitors that have less than this probability in total does not explain a withdrawal."""
_MAX_TIE_RATIO = 2
"""A competitor ties with a pair if their probabilities differ by at most this factor."""


def classify_withdrawals(
    matcher: Matcher, vertices: VertexIndices, partner_vertices: VertexIndices, were_labelled: Mask
) -> list[TombstoneReason]:
    """Return why each of `vertices` is not matched with its former partner. The reason is never "model".

    `were_labelled` is whether a label confirmed the match. Both rows of a pair get the same reason.
    """
    graph = matcher.graph
    registry = matcher.registry
    policy = matcher.policy
    endpoints = np.stack([vertices, partner_vertices])
    accounts = graph.get_accounts(endpoints)
    networks = graph.get_target_networks(endpoints)
    pairs = graph.find_pairs(*accounts)
    probabilities = np.zeros(len(pairs), np.float32)
    probabilities[pairs >= 0] = graph.probabilities[pairs[pairs >= 0]]
    reaches_threshold = (pairs >= 0) & (probabilities >= policy.get_thresholds(*networks))

    must_link_vertices = matcher.must_link_vertices[endpoints]
    has_must_link = must_link_vertices >= 0
    has_label = has_must_link & (matcher.must_link_probabilities[endpoints] == 1)
    matched_vertices = matcher.matched_vertices[endpoints]
    is_taken = has_must_link | ((matched_vertices >= 0) & (matched_vertices != endpoints[::-1]))
    lacks_corroboration = policy.require_corroboration & ~matcher.are_corroborated(pairs)

    # The first condition that holds gives the reason.
    conditions: list[tuple[Mask, TombstoneReason]] = [
        (~registry.is_active[accounts].all(axis=0), "removed"),
        (policy.are_disabled(*networks), "policy"),
        (matcher.constraints.are_suppressed(*accounts) & ~were_labelled, "competitor"),
        (were_labelled | has_label.any(axis=0) | matcher.are_cannot_links(*accounts), "label"),
        (must_link_vertices[0] == partner_vertices, "policy"),  # The threshold exceeds a declared link's probability.
        (~registry.is_discoverable[accounts].all(axis=0), "removed"),
        (is_taken.any(axis=0), "competitor"),
        (reaches_threshold & lacks_corroboration, "policy"),
        (reaches_threshold, "competitor"),  # It is tied.
        (matcher.constraints.are_mutual_links(*accounts), "competitor"),  # An endpoint has a second mutual link.
        (_are_contested(matcher, vertices, pairs, probabilities), "competitor"),
        (_are_contested(matcher, partner_vertices, pairs, probabilities), "competitor"),
    ]
    masks, reasons = zip(*conditions, strict=True)
    selected_reasons: list[TombstoneReason] = np.select(masks, reasons, "evidence").tolist()
    return selected_reasons


def _are_contested(matcher: Matcher, vertices: VertexIndices, pairs: PairIndices, probabilities: Probabilities) -> Mask:
    """Return whether the competitors at each vertex tie with its pair, or hold most of the remaining probability."""
    rows, incident_pairs, _ = matcher.graph.list_incident_pairs(vertices)
    is_competitor = incident_pairs != pairs[rows]
    rows = rows[is_competitor]
    competitor_probabilities = matcher.graph.probabilities[incident_pairs[is_competitor]]
    is_tied = (competitor_probabilities <= _MAX_TIE_RATIO * probabilities[rows]) & (
        probabilities[rows] <= _MAX_TIE_RATIO * competitor_probabilities
    )
    total_probabilities = np.bincount(rows, competitor_probabilities, len(vertices))
    tied_probabilities = np.bincount(rows, competitor_probabilities * is_tied, len(vertices))
    return (total_probabilities > (1 - probabilities) / 2) | (tied_probabilities >= MIN_TIE_PROBABILITY)
