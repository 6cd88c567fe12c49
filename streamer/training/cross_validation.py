"""Holds labels out, links without them, and turns their accounts' candidates into training examples.

Every labelled account has a match and many other accounts have none. So each held-out label gives positive queries,
which keep the true match among their candidates, or negative queries, from which it is removed.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from streamer.arrays import EMPTY_INDICES, Array, union_sorted
from streamer.arrays.types import LogOdds, Mask, PairIndices, VertexIndices
from streamer.assignment.candidate_graph import CandidateGraph
from streamer.assignment.constraints import AccountIndexPair
from streamer.comparison.comparator import get_rule_columns
from streamer.scoring.collective_linker import CollectiveLinker
from streamer.training.graph_role import GraphRole
from streamer.training.ranking_loss import CANDIDATES_PER_QUERY, KindInputs, RankingExamples

FOLD_COUNT = 3
LABELS_PER_FOLD = 800
"""The number of held-out labels at which a fold is large enough."""
MAX_HELD_OUT_LABELS = FOLD_COUNT * LABELS_PER_FOLD
EARLY_ROUND = 2
"""Examples are also collected after this round, as the MLPs must score graph evidence with few anchor links too."""
EARLY_ROUND_WEIGHT = 0.5
MAX_ROUNDS = 6

_HARD_NEGATIVE_COUNT = 4
"""This many of a query's best wrong candidates are all kept. The rest are sampled."""
_MIN_CALIBRATION_LOG_ODDS = -3
_MAX_CALIBRATION_LOG_ODDS = 12


class Fold(NamedTuple):
    """Held-out labels: those that give positive queries, and those that give negative queries.

    The two lists may be equal. But a wrong pair gains from the anchor links that it causes, and it causes them only if
    the true pair is never a candidate. So a label that is only in `negative_labels` is excluded from the start.
    """

    positive_labels: list[AccountIndexPair]
    negative_labels: list[AccountIndexPair]

    @staticmethod
    def from_labels(labels: list[AccountIndexPair], graph_role: GraphRole) -> Fold:
        """Split `labels` in two if there is graph evidence and another kind, or else use each label both ways."""
        if graph_role is not GraphRole.WITH_OTHER_EVIDENCE:
            return Fold(labels, labels)
        middle = len(labels) // 2
        return Fold(labels[:middle], labels[middle:])


class CalibrationSamples(NamedTuple):
    """Candidate pairs on which to fit the calibration."""

    log_odds: LogOdds  # Normalised, and not calibrated.
    is_match: Mask
    weights: Array


def create_folds(labels: list[AccountIndexPair], graph_role: GraphRole) -> list[Fold]:
    """Return the folds to hold out in turn.

    A label helps to find other matches only through graph evidence. Without that, one fold holds all labels out.
    """
    if graph_role is GraphRole.ABSENT:
        return [Fold.from_labels(labels[:MAX_HELD_OUT_LABELS], graph_role)]
    if len(labels) >= MAX_HELD_OUT_LABELS:
        return [Fold.from_labels(labels[: min(len(labels) // FOLD_COUNT, MAX_HELD_OUT_LABELS)], graph_role)]
    fold_size = math.ceil(len(labels) / FOLD_COUNT)
    starts = range(0, min(len(labels), LABELS_PER_FOLD + 1), fold_size)
    return [Fold.from_labels(labels[start : start + fold_size], graph_role) for start in starts]


def link_with_holdout(
    linker: CollectiveLinker, fold: Fold, unused_labels: Sequence[AccountIndexPair] = ()
) -> list[RankingExamples]:
    """Link without the labels of `fold` and without `unused_labels`, and return the examples that `fold` gives."""
    held_out_labels = {*fold.positive_labels, *fold.negative_labels, *unused_labels}
    linker.hold_out_labels(held_out_labels, excluded_labels={*fold.negative_labels} - {*fold.positive_labels})
    linker.reset_anchors()
    examples = []
    for round_number in range(1, MAX_ROUNDS + 1):
        linker.finish_round()
        is_nearly_converged = not linker.has_graph_evidence or linker.pending_count < len(linker.registry) / 4
        is_last_round = round_number == MAX_ROUNDS or is_nearly_converged
        if fold.positive_labels and (is_last_round or round_number == EARLY_ROUND):
            examples += collect_examples(linker, fold, 1 if is_last_round else EARLY_ROUND_WEIGHT)
        if is_last_round:
            break
    return examples


def collect_examples(linker: CollectiveLinker, fold: Fold, weight: float | Array) -> list[RankingExamples]:
    """Return the fold's negative queries and then its positive queries, each query with half of `weight`."""
    with _mirror_fold(linker, fold):
        return [
            _build_examples(linker, fold.negative_labels, is_positive=False, weight=weight / 2),
            _build_examples(linker, fold.positive_labels, is_positive=True, weight=weight / 2),
        ]


def collect_calibration_samples(linker: CollectiveLinker, fold: Fold, match_rates: Array) -> list[CalibrationSamples]:
    """Return the plausible candidates of the fold's queries, weighted so that the queries have `match_rates`."""
    with _mirror_fold(linker, fold):
        return [
            _sample_candidates(linker, fold.positive_labels, match_rates, is_positive=True),
            _sample_candidates(linker, fold.negative_labels, match_rates, is_positive=False),
        ]


def _mirror_fold(linker: CollectiveLinker, fold: Fold) -> AbstractContextManager[None]:
    """Return a context in which the resolver has all candidates of the fold's accounts."""
    return linker.scorer.mirrors.mirror_accounts(np.ravel([*fold.positive_labels, *fold.negative_labels]))


def _sample_candidates(
    linker: CollectiveLinker, labels: list[AccountIndexPair], match_rates: Array, is_positive: bool
) -> CalibrationSamples:
    graph = linker.matcher.graph
    vertices, true_pairs = _find_queries(linker, labels)
    rows, pairs, _ = graph.list_incident_pairs(vertices)
    networks = linker.registry.network_indices[graph.get_accounts(vertices)]
    pair_match_rates = match_rates[networks, graph.get_target_networks(vertices)][rows]
    ignored_pairs = EMPTY_INDICES if is_positive else union_sorted(true_pairs[true_pairs >= 0])
    with linker.scorer.ignore_evidence(ignored_pairs):
        log_odds = linker.scorer.normalizer.compute_log_odds(pairs)
    is_match = pairs == true_pairs[rows]
    is_sampled = (log_odds > _MIN_CALIBRATION_LOG_ODDS) & (is_positive | ~is_match)
    weights = pair_match_rates if is_positive else 1 - pair_match_rates
    return CalibrationSamples(
        log_odds[is_sampled].clip(max=_MAX_CALIBRATION_LOG_ODDS), is_match[is_sampled], weights[is_sampled] / 2
    )


def _find_queries(linker: CollectiveLinker, labels: list[AccountIndexPair]) -> tuple[VertexIndices, PairIndices]:
    """Return both vertices of each label, and for each vertex its label's pair, or -1 if that is not a candidate."""
    graph = linker.matcher.graph
    first_indices, second_indices = np.array(labels).T
    first_vertices, second_vertices = graph.get_or_add_endpoints(first_indices, second_indices)
    linker.matcher.ensure_capacity()
    true_pairs = graph.find_pairs(first_indices, second_indices)
    return np.concatenate([first_vertices, second_vertices]), np.tile(true_pairs, 2)


def _sample_negatives(
    graph: CandidateGraph, vertices: VertexIndices, true_pairs: PairIndices
) -> tuple[PairIndices, Array]:
    """Return a row for each vertex with its best wrong pairs and a systematic sample of the rest, padded with -1.

    The second array gives the number of pairs that each sampled pair represents.
    """
    negative_count = CANDIDATES_PER_QUERY - 1
    rows, pairs, _ = graph.list_incident_pairs(vertices)
    is_wrong = pairs != true_pairs[rows]
    rows = rows[is_wrong]
    pairs = pairs[is_wrong]
    pairs = pairs[np.lexsort((-graph.scores[pairs], rows))]
    pair_counts = np.bincount(rows, minlength=len(vertices))[:, None]
    row_starts = pair_counts.cumsum()[:, None] - pair_counts
    sampling_strides = np.maximum((pair_counts - _HARD_NEGATIVE_COUNT) / (negative_count - _HARD_NEGATIVE_COUNT), 1)
    strides = np.where(np.arange(negative_count) < _HARD_NEGATIVE_COUNT, 1, sampling_strides)
    ranks = (strides.cumsum(axis=1) - strides / 2).astype(np.int64)
    positions = np.where(ranks < pair_counts, row_starts + ranks, -1)
    return np.append(pairs, -1)[positions], strides


def _build_examples(
    linker: CollectiveLinker, labels: list[AccountIndexPair], is_positive: bool, weight: float | Array
) -> RankingExamples:
    """Return a query for each vertex of `labels`. Unless `is_positive`, it is as if the true pair did not exist."""
    graph = linker.matcher.graph
    scorer = linker.scorer
    vertices, true_pairs = _find_queries(linker, labels)
    negative_pairs, strides = _sample_negatives(graph, vertices, true_pairs)
    candidates = np.column_stack([np.where(is_positive, true_pairs, -1), negative_pairs])
    log_strides = np.column_stack([np.zeros(len(vertices)), np.log(strides)]).ravel()

    positions = np.flatnonzero(candidates >= 0)
    pairs = candidates.ravel()[positions]
    log_population_sizes = scorer.calculator.get_log_population_sizes(pairs)
    offsets = np.full(candidates.size, -np.inf, np.float32)
    offsets[positions] = log_strides[positions] - log_population_sizes
    inputs = {}
    for kind in scorer.active_kinds:
        store = scorer.stores[kind]
        kind_name = linker.evidence_kinds[kind]
        store.update_statistics(vertices, EMPTY_INDICES if is_positive else true_pairs)
        has_evidence = store.has_vectors(pairs)
        if kind_name in linker.model.parameters["nets"]:
            rows = store.build_inputs(pairs[has_evidence], log_population_sizes[has_evidence])
            rows = np.delete(rows, get_rule_columns(scorer.comparators[kind]), axis=1)
            inputs[kind_name] = KindInputs(positions[has_evidence], rows)
        else:
            offsets[positions] += np.nan_to_num(graph.match_weights[pairs, kind])
        store.update_statistics(vertices, EMPTY_INDICES)
    return RankingExamples(
        offsets=offsets.reshape(candidates.shape),
        has_positive=candidates[:, 0] >= 0,
        inputs=inputs,
        query_weights=np.full(len(vertices), weight, np.float32),
        query_accounts=graph.get_accounts(vertices),
    )
