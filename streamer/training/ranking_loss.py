"""Fits the MLPs by a listwise softmax loss over each query's candidates and the option of no match."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.arrays import Array, map_prefetched
from streamer.arrays.types import AccountIndices, FeatureMatrix, Indices, LogOdds, Mask
from streamer.scoring import mlp

CANDIDATES_PER_QUERY = 10


class KindInputs(NamedTuple):
    """The MLP inputs of the candidates that have one kind of evidence."""

    positions: Indices  # In the flattened `RankingExamples.offsets`.
    rows: FeatureMatrix


class RankingExamples(NamedTuple):
    """Listwise training examples.

    A query is a vertex whose true match is known. It has a row of CANDIDATES_PER_QUERY candidates, of which either the
    first or none is the match.
    """

    offsets: LogOdds  # By query and candidate, the part of the log-odds that is not learned. -inf pads a short row.
    has_positive: Mask  # By query, whether its first candidate is the match.
    inputs: dict[str, KindInputs]  # By kind of evidence.
    query_weights: Array
    query_accounts: AccountIndices

    @staticmethod
    def concatenate(batches: Sequence[RankingExamples]) -> RankingExamples:
        """Return the queries of all `batches`, in order."""
        inputs_by_kind: dict[str, list[KindInputs]] = {}
        start = 0
        for batch in batches:
            for kind, (positions, rows) in batch.inputs.items():
                inputs_by_kind.setdefault(kind, []).append(KindInputs(positions + start, rows))
            start += batch.offsets.size
        inputs = {
            kind: KindInputs(
                np.concatenate([part.positions for part in parts]), np.vstack([part.rows for part in parts])
            )
            for kind, parts in inputs_by_kind.items()
        }
        return RankingExamples(
            np.vstack([batch.offsets for batch in batches]),
            np.concatenate([batch.has_positive for batch in batches]),
            inputs,
            np.concatenate([batch.query_weights for batch in batches]),
            np.concatenate([batch.query_accounts for batch in batches]),
        )


def fit_mlps(
    examples: RankingExamples,
    initial_mlps: dict[str, Array],
    prior_mlps: dict[str, Array],
    l2_strength: float,
    max_iterations: int,
) -> dict[str, Array]:
    """Return the MLPs that maximise the likelihood of each query's match, or of its having none.

    The search is by L-BFGS from `initial_mlps`, with an L2 penalty on the distance from `prior_mlps`. An MLP with no
    examples is returned unchanged.
    """
    from scipy.optimize import minimize
    from threadpoolctl import threadpool_limits

    kinds = [kind for kind, inputs in examples.inputs.items() if len(inputs.positions)]
    if not kinds:
        return initial_mlps
    boundaries = np.cumsum([initial_mlps[kind].size for kind in kinds])[:-1]

    def flatten_mlps(mlps: dict[str, Array]) -> Array:
        return np.concatenate([mlps[kind].ravel() for kind in kinds]).astype(float)

    def unflatten_mlps(vector: Array) -> dict[str, Array]:
        parts = np.split(vector.astype(np.float32), boundaries)
        return {kind: part.reshape(initial_mlps[kind].shape) for kind, part in zip(kinds, parts, strict=True)}

    prior_vector = flatten_mlps(prior_mlps)

    def compute_objective(vector: Array) -> tuple[float, Array]:
        loss, gradient = _compute_loss_and_gradient(examples, unflatten_mlps(vector))
        deviation = vector - prior_vector
        return loss + l2_strength * (deviation @ deviation) / 2, gradient + l2_strength * deviation

    initial_vector = flatten_mlps(initial_mlps)
    with threadpool_limits(1, "blas"):  # The matrices are so small that further threads only busy-wait.
        result = minimize(
            compute_objective, initial_vector, jac=True, method="L-BFGS-B", options={"maxiter": max_iterations}
        )
    return initial_mlps | unflatten_mlps(result.x)


def compute_query_losses(examples: RankingExamples, mlps: dict[str, Array]) -> Array:
    """Return each query's negative log-likelihood."""
    query_losses, _, _ = _run_softmax(examples, {kind: mlps[kind] for kind in examples.inputs})
    return query_losses


def find_best_candidates(examples: RankingExamples, mlps: dict[str, Array]) -> Indices:
    """Return the index of each query's most probable candidate."""
    _, probabilities, _ = _run_softmax(examples, {kind: mlps[kind] for kind in examples.inputs})
    return probabilities.argmax(axis=1)


def _run_softmax(examples: RankingExamples, mlps: dict[str, Array]) -> tuple[Array, Array, dict[str, Array]]:
    """Return each query's negative log-likelihood, its candidates' probabilities, and each MLP's activations."""
    log_odds = examples.offsets.copy()
    activations = {}
    results = map_prefetched(lambda kind: mlp.run_forward_pass(mlps[kind], examples.inputs[kind].rows), mlps)
    for kind, (match_weights, kind_activations) in zip(mlps, results, strict=True):
        activations[kind] = kind_activations
        log_odds.ravel()[examples.inputs[kind].positions] += match_weights

    # A stable softmax, in which having no match has log-odds 0. Reducing a transposed copy is faster for short rows.
    shifts = np.maximum(log_odds.T.copy().max(axis=0), 0)
    odds = np.exp(log_odds - shifts[:, None])
    totals = odds @ np.ones(CANDIDATES_PER_QUERY, np.float32) + np.exp(-shifts)
    query_losses = np.log(totals) + shifts - np.where(examples.has_positive, log_odds[:, 0], 0)
    return query_losses, odds / totals[:, None], activations


def _compute_loss_and_gradient(examples: RankingExamples, mlps: dict[str, Array]) -> tuple[float, Array]:
    """Return the weighted negative log-likelihood, and its gradient with respect to the flattened `mlps`."""
    query_losses, probabilities, activations = _run_softmax(examples, mlps)
    loss = float(examples.query_weights @ query_losses.astype(float))

    output_gradients = probabilities * examples.query_weights[:, None]
    output_gradients[:, 0] -= examples.query_weights * examples.has_positive

    def compute_gradient(kind: str) -> Array:
        positions, rows = examples.inputs[kind]
        return mlp.compute_gradient(mlps[kind], rows, activations[kind], output_gradients.take(positions)).ravel()

    return loss, np.concatenate(list(map_prefetched(compute_gradient, mlps)))
