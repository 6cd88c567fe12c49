"""The gate that keeps newly fitted MLPs from replacing better ones.

A fixed subset of the labels is the validation set. Besides its own MLPs, a model stores MLPs that were fitted in the
same way without that subset. Those of two models can be compared on it, as neither has seen it.
"""

from collections.abc import Sequence

import numpy as np

from streamer.arrays import Array
from streamer.assignment.constraints import AccountIndexPair
from streamer.scoring.model import Model
from streamer.training.ranking_loss import RankingExamples, compute_query_losses, find_best_candidates

VALIDATION_GROUP = "validation_nets"
"""The parameter group with the MLPs that were fitted without the validation labels."""
SCORES_GROUP = "validation_scores"
"""The parameter group with the result of `score_on_labels`. It is only displayed."""
LABELS_PER_VALIDATION_LABEL = 5
MIN_VALIDATION_LABELS = 6
MAX_STANDARD_ERRORS = 2
"""New MLPs are worse if their mean validation loss is higher by more than this many standard errors."""


def get_validation_mlps(model: Model) -> dict[str, Array]:
    """Return the MLPs that represent `model` on the validation labels: its own, unless it stores separate ones."""
    return model.parameters.get(VALIDATION_GROUP, model.parameters["nets"])


def exclude_labels(examples: RankingExamples, labels: Sequence[AccountIndexPair]) -> RankingExamples:
    """Return `examples` with no weight on the queries of the accounts in `labels`."""
    is_excluded = np.isin(examples.query_accounts, labels)
    return examples._replace(query_weights=examples.query_weights * ~is_excluded)


def score_on_labels(
    mlps: dict[str, Array], examples: RankingExamples, labels: Sequence[AccountIndexPair]
) -> dict[str, Array]:
    """Return the scores of `mlps` on the queries of `labels`, or none if too few labels have a query.

    "log_loss" is the mean negative log-likelihood of a query's partner or, where that is hidden, of no match.
    "hits_at_1" is how often the partner ranks first, where it is a candidate.
    """
    weights = examples.query_weights * np.isin(examples.query_accounts, labels)
    label_count = np.count_nonzero(np.isin(labels, examples.query_accounts[weights > 0]).reshape(-1, 2).any(axis=1))
    positive_weights = weights * examples.has_positive
    if label_count < MIN_VALIDATION_LABELS or not positive_weights.any():
        return {}
    scores = {
        "labels": label_count,
        "hits_at_1": np.average(find_best_candidates(examples, mlps) == 0, weights=positive_weights),
        "log_loss": np.average(compute_query_losses(examples, mlps), weights=weights),
    }
    return {name: np.array(round(float(score), 3)) for name, score in scores.items()}


def get_validation_scores(model: Model) -> dict[str, float]:
    """Return the scores that `model` had on its validation labels. A model with too few labels has none."""
    return {name: float(score) for name, score in model.parameters.get(SCORES_GROUP, {}).items()}


def is_worse_on_labels(
    mlps: dict[str, Array], live_mlps: dict[str, Array], examples: RankingExamples, labels: Sequence[AccountIndexPair]
) -> bool:
    """Return whether `mlps` have a significantly higher loss than `live_mlps` on the queries of `labels`.

    The queries of one label are correlated, so each label is one observation.
    """
    differences = compute_query_losses(examples, mlps) - compute_query_losses(examples, live_mlps)
    first_indices, second_indices = np.array(labels, np.int64).reshape(-1, 2).T
    account_count = max(examples.query_accounts.max(), np.max(labels, initial=0)) + 1
    account_weights = np.bincount(examples.query_accounts, examples.query_weights, account_count)
    account_differences = np.bincount(examples.query_accounts, differences * examples.query_weights, account_count)
    label_differences = account_differences[first_indices] + account_differences[second_indices]
    label_differences = label_differences[account_weights[first_indices] > 0]
    if len(label_differences) < MIN_VALIDATION_LABELS:
        return False
    standard_error = label_differences.std(ddof=1) / np.sqrt(len(label_differences))
    return bool(label_differences.mean() > MAX_STANDARD_ERRORS * standard_error)
