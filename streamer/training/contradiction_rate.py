"""Estimates how often text contradicts a true pair, which sets the ceiling on the score of a contradicted pair."""

from collections.abc import Sequence

import numpy as np

from streamer.arrays import union_sorted
from streamer.arrays.types import PairIndices
from streamer.assignment.constraints import AccountIndexPair
from streamer.scoring.collective_linker import CollectiveLinker
from streamer.scoring.impostors import DEFAULT_CONTRADICTION_CEILING, get_contradiction_ceiling

IMPOSTOR_RATE = 0.02
"""The assumed number of impostors for each true pair."""
NAME_COLLISION_RATE = 0.15
"""The assumed maximum number of same-name pairs with different owners per true pair. Text contradicts those too."""
MIN_COPYABLE_SCORE = 2.0
"""A pair is a sample of the true pairs and the impostors if its score without behaviour is at least this."""
AGREEING_PSEUDO_COUNT = 10
"""The estimate is smoothed with this many pairs that are not contradicted."""
CEILING_TOLERANCE = 0.5
"""A smaller change of the ceiling is not applied, because that scores every pair again."""

_MAX_SAMPLED_PAIRS = 100


def estimate_contradiction_ceiling(linker: CollectiveLinker, held_out_labels: Sequence[AccountIndexPair] = ()) -> None:
    """Estimate the log-odds that a contradicted pair is a true pair and not an impostor, and update the model.

    It takes the greater of the estimates from `held_out_labels` and from all pairs. The latter does not count the
    contradicted pairs that have bulk text, which is the mark of a campaign of impostors.
    """
    mirrors = linker.scorer.mirrors
    labelled_accounts = np.array(held_out_labels, np.int64)
    with mirrors.mirror_accounts(
        union_sorted(labelled_accounts, *mirrors.gather_copyable_accounts(MIN_COPYABLE_SCORE))
    ):
        odds = _estimate_true_pair_odds(linker, held_out_labels)
    ceiling = np.log(max(odds / IMPOSTOR_RATE, np.exp(DEFAULT_CONTRADICTION_CEILING)))
    if abs(ceiling - get_contradiction_ceiling(linker.model)) > CEILING_TOLERANCE:
        linker.update_parameters({"impostors": {"ceiling": np.array(ceiling, np.float32)}})


def _estimate_true_pair_odds(linker: CollectiveLinker, held_out_labels: Sequence[AccountIndexPair]) -> float:
    """Return the odds that a true pair is contradicted."""
    graph = linker.matcher.graph
    contradicted_pairs, agreeing_count = _split_pairs(linker, graph.get_all_pairs())
    odds = _estimate_odds(len(contradicted_pairs), agreeing_count, NAME_COLLISION_RATE)
    if odds > 0:
        non_bulk_count = len(contradicted_pairs) * (1 - _estimate_bulk_fraction(linker, contradicted_pairs))
        odds = _estimate_odds(non_bulk_count, agreeing_count, NAME_COLLISION_RATE)
    if held_out_labels:
        labelled_pairs = graph.find_pairs(*np.array(held_out_labels).T)
        linker.matcher.ensure_capacity()
        contradicted_pairs, agreeing_count = _split_pairs(linker, np.unique(labelled_pairs[labelled_pairs >= 0]))
        odds = max(odds, _estimate_odds(len(contradicted_pairs), agreeing_count, false_pair_rate=0))
    return odds


def _estimate_odds(contradicted_count: float, agreeing_count: int, false_pair_rate: float) -> float:
    """Return a lower bound on the odds that a true pair is contradicted. It is negative if there is no sign of that.

    `false_pair_rate` is the number of contradicted pairs to expect for each agreeing one if no true pair is.
    """
    standard_error = contradicted_count**0.5
    true_count = contradicted_count - standard_error - false_pair_rate * agreeing_count
    return true_count / (agreeing_count + AGREEING_PSEUDO_COUNT)


def _split_pairs(linker: CollectiveLinker, pairs: PairIndices) -> tuple[PairIndices, int]:
    """Of the `pairs` with matching profiles and enough text, return the contradicted ones and the number of others."""
    rules = linker.scorer.impostor_rules
    pairs = pairs[rules.compute_copyable_scores(pairs) >= MIN_COPYABLE_SCORE]
    has_enough_text, is_contradicted = rules.detect_contradictions(pairs)
    return pairs[is_contradicted], int(np.count_nonzero(has_enough_text & ~is_contradicted))


def _estimate_bulk_fraction(linker: CollectiveLinker, pairs: PairIndices) -> float:
    """Return the fraction of a systematic sample of `pairs` in which either account has bulk text."""
    if not len(pairs):
        return 0
    sample = pairs[:: len(pairs) // _MAX_SAMPLED_PAIRS + 1]
    accounts, positions = np.unique(linker.matcher.graph.get_pair_accounts(sample), return_inverse=True)
    with linker.exchange.borrow_payloads(accounts):
        return float(linker.interest_comparator.detect_bulk_text(accounts)[positions].any(axis=1).mean())
