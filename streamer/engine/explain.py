"""Explains a pair, and describes an account."""

from math import log
from typing import NamedTuple

import numpy as np

from streamer.assignment.candidate_ranking import find_matches, rank_candidates
from streamer.assignment.matcher import Matcher
from streamer.engine.labels import describe_label
from streamer.explanation import Conflict, Description, Evidence, Explanation, Override, OverrideCause, Rival
from streamer.scoring.method import LinkingMethod

MAX_NEIGHBOURS_SHOWN = 50
MAX_COMPETITORS_SHOWN = 3
"""For each of a pair's two accounts."""
MAX_CONFLICTS_SHOWN = 5
"""For each of a pair's two accounts."""
CERTAIN_LOG_ODDS = 10.0
"""Log-odds of at least this magnitude give a probability that rounds to 0 or 1."""
_PROBABILITY_DIGITS = 4


class _PairState(NamedTuple):
    """What the matcher holds for two accounts."""

    probability: float
    threshold: float
    label: bool | None
    is_matched: bool = False
    is_corroborated: bool = False
    has_matched_account: bool = False
    override_cause: OverrideCause | None = None  # Why `probability` is not that of the evidence.
    vertices: tuple[int, ...] = ()  # Empty if the two networks are not linked.


def explain_pair(method: LinkingMethod, first_index: int, second_index: int) -> Explanation:
    """Return why two accounts match or do not."""
    registry = method.registry
    matcher = method.matcher
    first_card = registry.get_card(first_index)
    second_card = registry.get_card(second_index)
    state = _read_pair_state(matcher, first_index, second_index)

    prior = 0.0
    evidence: list[Evidence] = []
    is_must_link = state.override_cause in ("confirmed", "declared")
    if state.vertices and (is_must_link or (first_card.discoverable and second_card.discoverable)):
        prior, evidence = method.explain_match_weights(first_index, second_index)
    prior = round(prior, 2)
    score = prior + sum(kind.weight or 0 for kind in evidence)
    remainder = round(compute_displayed_log_odds(state.probability, score) - score, 2)

    competitors = []
    for vertex, other_card in zip(state.vertices, (second_card, first_card), strict=False):
        others = [candidate for candidate in _list_candidates(method, vertex) if candidate.account != other_card]
        competitors += others[:MAX_COMPETITORS_SHOWN]

    has_label = second_index in matcher.constraints.labels.get(first_index, ())
    return Explanation(
        account=first_card,
        other=second_card,
        matched=state.is_matched,
        reason=_describe_decision(matcher, state, first_card.network, second_card.network),
        probability=round(state.probability, _PROBABILITY_DIGITS),
        threshold=state.threshold,
        corroborated=state.is_corroborated,
        label=state.label,
        prior=prior,
        evidence=evidence,
        competition=0 if state.override_cause else remainder,
        override=Override(state.override_cause, remainder) if state.override_cause else None,
        label_record=describe_label(matcher, first_index, second_index) if has_label else None,
        conflicts=[
            *_list_conflicts(matcher, first_index, second_index),
            *_list_conflicts(matcher, second_index, first_index),
        ],
        rivals=competitors,
        model=method.model.id,
    )


def describe_account(method: LinkingMethod, account_index: int) -> Description:
    """Return an account's profile, top words, active neighbours and candidates."""
    registry = method.registry
    neighbours = method.get_neighbours(account_index)
    neighbours = neighbours[registry.is_active[neighbours]]
    vertices = method.matcher.graph.get_account_vertices(np.array([account_index]))
    return Description(
        account=registry.get_card(account_index),
        words=method.get_top_words(account_index),
        neighbour_count=len(neighbours),
        neighbours=[registry.get_card(index) for index in neighbours[:MAX_NEIGHBOURS_SHOWN].tolist()],
        candidates=[candidate for vertex in vertices.tolist() for candidate in _list_candidates(method, vertex)],
    )


def _read_pair_state(matcher: Matcher, first_index: int, second_index: int) -> _PairState:
    registry = matcher.registry
    account_indices = np.array([first_index, second_index])
    network_indices = registry.network_indices[account_indices]
    networks = [registry.networks[index] for index in network_indices]
    label = matcher.constraints.get_label(first_index, second_index)
    if networks[0] == networks[1] or not matcher.policy.is_enabled(*networks):
        return _PairState(0, matcher.threshold, label, override_cause="not_linked")

    pairs = matcher.graph.find_pairs(account_indices[:1], account_indices[1:])
    vertices = matcher.graph.get_or_add_vertices(account_indices, network_indices[::-1])
    matcher.ensure_capacity()
    matched_vertices = find_matches(matcher, vertices).partner_vertices
    is_must_link = bool(matcher.must_link_vertices[vertices[0]] == vertices[1])
    probability = float(matcher.graph.probabilities[pairs[0]]) if pairs[0] >= 0 else 0.0

    cause: OverrideCause | None = None
    if is_must_link:
        probability = float(matcher.must_link_probabilities[vertices[0]])
        cause = "confirmed" if label else "declared"
    elif label is False:
        cause = "rejected"
    elif (matcher.must_link_vertices[vertices] >= 0).any():
        cause = "other_partner"
    elif not registry.is_discoverable[account_indices].all():
        cause = "undiscoverable"
    elif probability == 0:
        cause = "not_candidate"
    return _PairState(
        probability=probability,
        threshold=matcher.policy.get_threshold(*networks),
        label=label,
        is_matched=bool(matched_vertices[0] == vertices[1]),
        is_corroborated=is_must_link or bool(matcher.are_corroborated(pairs)[0]),
        has_matched_account=bool((matched_vertices >= 0).any()),
        override_cause=cause,
        vertices=tuple(vertices.tolist()),
    )


def compute_displayed_log_odds(probability: float, score: float) -> float:
    """Return the log-odds of `probability`. For 0 and 1, return the nearest to `score` that round to them."""
    if probability == 0:
        return min(score, -CERTAIN_LOG_ODDS)
    if probability == 1:
        return max(score, CERTAIN_LOG_ODDS)
    return log(probability / (1 - probability))


def _describe_decision(matcher: Matcher, state: _PairState, first_network: str, second_network: str) -> str:
    """Return the sentence that says why the pair matches or does not."""
    match state.override_cause:
        case "confirmed" if state.is_matched:
            return "They match: a label confirms it."
        case "declared" if state.is_matched:
            return "They match: each declares a link to the other."
        case "rejected":
            return "A label says that they have different owners."
        case "other_partner":
            return "A label or a two-sided declared link gives one of them another partner."
        case "undiscoverable":
            return "One of them is not discoverable, so only a label or links declared on both sides can match them."
        case "not_candidate":
            return "They have too little in common for either to be a candidate of the other."
        case "not_linked" if first_network == second_network:
            return "They are on the same network, and accounts are only matched across networks."
        case "not_linked":
            return f"The setting network_pairs disables linking between {first_network} and {second_network}."
    if state.is_matched:
        return "They match: the probability reaches the threshold, and neither has a better candidate."
    if state.has_matched_account:
        return "One of them is matched with a likelier candidate."
    if state.probability < state.threshold:
        return f"The probability is below the threshold of {state.threshold:g}."
    if matcher.policy.require_corroboration and not state.is_corroborated:
        return "No behaviour, identifier, two-sided link or label supports the pair, and require_corroboration is set."
    return "A competing candidate fits as well or better, and a tie is never a match."


def _list_conflicts(matcher: Matcher, account_index: int, other_index: int) -> list[Conflict]:
    """Return the other partners that labels or declared links give an account on the network of `other_index`.

    The one in effect is first, and the rest are in descending order of time.
    """
    registry = matcher.registry
    network = int(registry.network_indices[other_index])
    if network == registry.network_indices[account_index]:
        return []
    labels = matcher.constraints.labels.get(account_index, {})
    partners = [index for index in labels if labels[index].is_same and registry.network_indices[index] == network]
    partners.sort(key=labels.__getitem__, reverse=True)
    must_link = matcher.constraints.must_links.get((account_index, network))
    if must_link:
        partners.insert(0, must_link[0])
    partners = [index for index in dict.fromkeys(partners) if index != other_index and registry.is_active[index]]
    return [
        Conflict(
            registry.get_card(account_index),
            registry.get_card(index),
            describe_label(matcher, account_index, index) if index in labels else None,
        )
        for index in partners[:MAX_CONFLICTS_SHOWN]
    ]


def _list_candidates(method: LinkingMethod, vertex: int) -> list[Rival]:
    """Return the best candidates at `vertex`, most probable first."""
    graph = method.matcher.graph
    registry = method.registry
    vertices = np.array([vertex])
    ranked = rank_candidates(method.matcher, vertices)
    name = registry.get_name(int(graph.get_accounts(vertices)[0]))
    is_listed = ranked.vertices >= 0
    candidate_vertices = ranked.vertices[is_listed]
    rows = zip(
        graph.get_accounts(candidate_vertices).tolist(),
        ranked.probabilities[is_listed].tolist(),
        (candidate_vertices == find_matches(method.matcher, vertices).partner_vertices[0]).tolist(),
        strict=True,
    )
    return [
        Rival(name, registry.get_card(index), round(probability, 4), is_matched)
        for index, probability, is_matched in rows
    ]
