"""Adds to an explanation what follows from the setting `duplicates`."""

import numpy as np
from msgspec.structs import replace

from streamer.arrays.probabilities import compute_probabilities
from streamer.duplicates.finder import DuplicateFinder
from streamer.engine.explain import compute_displayed_log_odds
from streamer.explanation import Evidence, Explanation, Override, OverrideCause

_CAUSE_BY_LABEL: dict[bool | None, OverrideCause] = {True: "confirmed", False: "rejected"}


def revise_explanation(
    finder: DuplicateFinder, explanation: Explanation, first_index: int, second_index: int
) -> Explanation:
    """Return the explanation of two active accounts, given the result of `explain_pair`."""
    network = explanation.account.network
    if network == explanation.other.network and network in finder.scorer.list_networks():
        is_one_account = first_index == second_index
        return explanation if is_one_account else _explain_duplicates(finder, explanation, first_index, second_index)
    constraints = finder.method.matcher.constraints
    if constraints.are_suppressed(np.array([first_index]), np.array([second_index]))[0] and not explanation.matched:
        return replace(explanation, reason="One of them has a duplicate, which is the other's candidate instead.")
    return explanation


def _explain_duplicates(
    finder: DuplicateFinder, explanation: Explanation, first_index: int, second_index: int
) -> Explanation:
    """Return `explanation` with the evidence within one network. The accounts are `matched` if one group has both."""
    cause = _CAUSE_BY_LABEL.get(explanation.label)
    prior = 0.0
    evidence: list[Evidence] = []
    if explanation.account.discoverable and explanation.other.discoverable:
        prior, evidence = _explain_match_weights(finder, first_index, second_index)
    else:
        cause = cause or "undiscoverable"
    score = prior + sum(kind.weight or 0 for kind in evidence)
    probability = float(cause == "confirmed" if cause else compute_probabilities(np.array(score)))
    groups = (finder.table.get_group(first_index), finder.table.get_group(second_index))
    is_grouped = groups[0] is not None and groups[0] == groups[1]
    return replace(
        explanation,
        matched=is_grouped,
        reason=_describe_decision(cause, probability >= finder.threshold, is_grouped, any(groups), finder.threshold),
        probability=round(probability, 4),
        prior=prior,
        evidence=evidence,
        override=Override(cause, round(compute_displayed_log_odds(probability, score) - score, 2)) if cause else None,
    )


def _describe_decision(
    cause: OverrideCause | None, reaches_threshold: bool, is_grouped: bool, has_group: bool, threshold: float
) -> str:
    """Return the sentence that says why the accounts are duplicates or not. `has_group` is true if either has one."""
    match cause:
        case "confirmed" if is_grouped:
            return "They are duplicates: a label confirms it."
        case "confirmed":
            return "A label confirms the pair, but their group would have a rejected pair or too many accounts."
        case "rejected":
            return "A label says that they have different owners."
        case "undiscoverable" if not is_grouped:
            return "One of them is not discoverable, so only a label can make them duplicates."
    if is_grouped and reaches_threshold:
        return "They are duplicates: the probability reaches the threshold."
    if is_grouped:
        return "They are duplicates through the other accounts of their group."
    if not reaches_threshold:
        return f"They are not duplicates: the probability is below the threshold of {threshold:g}."
    if has_group:
        return "The probability reaches the threshold, but their groups as a whole do not, or have a rejected pair."
    return "They have too little in common for either to be a candidate of the other."


def _explain_match_weights(
    finder: DuplicateFinder, first_index: int, second_index: int
) -> tuple[float, list[Evidence]]:
    """Return the prior log-odds, and each kind's match weight, comparison vector and shared items."""
    scorer = finder.scorer
    pairs = scorer.compare_pairs(np.array([first_index]), np.array([second_index]))
    weights = scorer.compute_weights(pairs)[0].tolist()
    evidence = []
    for kind, (comparator, weight) in enumerate(zip(scorer.comparators, weights, strict=True)):
        if np.isnan(weight):
            evidence.append(Evidence(comparator.name, None, {}, []))
            continue
        features = {}
        if kind in pairs.vectors_by_kind:
            vector = pairs.vectors_by_kind[kind].vectors[0].astype(float).round(2).tolist()
            features = dict(zip(comparator.feature_names, vector, strict=True))
        items = sorted(scorer.list_shared_items(kind, first_index, second_index), key=lambda item: -item.weight)
        evidence.append(Evidence(comparator.name, round(weight, 2), features, items))
    return round(float(scorer.get_priors(pairs)[0]), 2), evidence
