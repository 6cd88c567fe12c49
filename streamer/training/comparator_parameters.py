"""Fits the parameters of the comparators whose match weights come from no MLP."""

import numpy as np

from streamer.assignment.constraints import AccountIndexPair
from streamer.assignment.corroboration import BEHAVIOUR_KINDS, is_corroborated
from streamer.scoring.collective_linker import CollectiveLinker

MIN_BEHAVIOUR_MATCH_SCORE = 3.0
"""A pair that behaviour corroborates serves as a label if it has these log-odds without the fitted kind of evidence."""


def fit_comparator_parameters(linker: CollectiveLinker) -> None:
    """Update the model with the result of `estimate_parameters` of each active comparator that has parameters."""
    scorer = linker.scorer
    kinds = [kind for kind in scorer.active_kinds if scorer.comparators[kind].has_parameters]
    if not kinds or len(linker.registry.networks) < 2:
        return
    has_behaviour = any(linker.evidence_kinds[kind] in BEHAVIOUR_KINDS for kind in scorer.active_kinds)
    if has_behaviour:
        linker.finish_round()
    registry = linker.registry
    disabled_masks = linker.matcher.policy.disabled_network_masks[registry.network_indices]
    masks = np.where(registry.is_discoverable, ~(disabled_masks | 1 << registry.network_indices), 0)
    for kind in kinds:
        labels = dict.fromkeys(_find_behaviour_matches(linker, kind) if has_behaviour else [], True)
        labels |= _collect_constraints(linker)
        comparator = scorer.comparators[kind]
        linker.update_parameters({comparator.name: comparator.estimate_parameters(masks, labels)})


def _collect_constraints(linker: CollectiveLinker) -> dict[AccountIndexPair, bool]:
    """Return whether the owner is the same, for the pairs that a label or a mutual link decides."""
    constraints = linker.matcher.constraints
    must_links = [(index, other) for (index, _), (other, _) in constraints.must_links.items() if index < other]
    return dict.fromkeys(must_links, True) | dict.fromkeys(constraints.cannot_links, False)


def _find_behaviour_matches(linker: CollectiveLinker, ignored_kind: int) -> list[AccountIndexPair]:
    """Return the pairs that behaviour corroborates, and that are matches without the evidence of `ignored_kind`."""
    graph = linker.matcher.graph
    pairs = graph.get_all_pairs()
    scores = graph.scores[pairs] - np.nan_to_num(graph.match_weights[pairs, ignored_kind])
    pairs = pairs[scores >= MIN_BEHAVIOUR_MATCH_SCORE]
    pairs = pairs[is_corroborated(graph.match_weights[pairs], linker.evidence_kinds)]
    return [(min(pair), max(pair)) for pair in graph.get_pair_accounts(pairs).tolist()]
