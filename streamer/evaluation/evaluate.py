"""Evaluates the linking methods against true pairs, and the similarity methods against triplets."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

import numpy as np
from msgspec.structs import replace

from streamer.arrays.types import FeatureMatrix, Scores
from streamer.engine.batch_similarity import BatchSimilarity
from streamer.errors import UsageError
from streamer.evaluation.behaviour_weights import MIN_TRIPLETS, TunedWeights, tune_weights
from streamer.evaluation.experiments import ExperimentRunner
from streamer.evaluation.ground_truth import Triplet
from streamer.evaluation.metrics import compute_correct_ratio
from streamer.evaluation.results import ExperimentResult, compute_result
from streamer.evaluation.splits import Split, create_training_shard
from streamer.papers.behaviour.method import BEHAVIOURS, ENTRY_FEATURES, parse_weight_settings
from streamer.progress import ProgressCallback
from streamer.settings import Settings
from streamer.state.shard import Shard

_SIMILARITY_DECIMALS = 6
"""The precision with which `streamer similar` writes scores."""


def evaluate_linking(
    shard: Shard,
    splits: list[Split],
    settings: Settings,
    method_names: Sequence[str],
    include_variants: bool,
    show_progress: ProgressCallback,
) -> list[ExperimentResult]:
    """Return a result for each method that applies to the data and, if `include_variants`, each of its variants."""
    runs_by_name = defaultdict(list)
    for split_index, split in enumerate(splits):
        runner = ExperimentRunner(create_training_shard(shard, split), split, settings)
        for method_name in method_names:
            for experiment in islice(runner.generate_experiments(method_name), None if include_variants else 1):
                show_progress(f"Running {experiment.name}", split_index, len(splits) if split.is_fold else None)
                runs_by_name[experiment.name].append((split, experiment.run()))
    return [compute_result(name, runs) for name, runs in runs_by_name.items()]


def evaluate_similarity(
    comparison: BatchSimilarity,
    triplets: list[Triplet],
    settings: Settings,
    method_names: Sequence[str],
    include_variants: bool,
) -> tuple[dict[str, float], TunedWeights | None]:
    """Return the correct ratio of each method and variant, and the weights of "behaviour, tuned" if that is one.

    A pair with an unknown or hidden account scores 0.
    """
    pairs = [(triplet.account, triplet.closer) for triplet in triplets]
    pairs += [(triplet.account, triplet.farther) for triplet in triplets]
    first_rows = np.array([comparison.row_by_account.get(account, -1) for account, _ in pairs])
    second_rows = np.array([comparison.row_by_account.get(account, -1) for _, account in pairs])
    is_known = (first_rows >= 0) & (second_rows >= 0)
    if not is_known.any():
        raise UsageError("there is nothing to score: no triplet names two accounts of the input")
    first_rows = first_rows[is_known]
    second_rows = second_rows[is_known]

    similarities_by_name = {}
    if "fused" in method_names:
        similarities_by_name["fused"] = comparison.compute_fused_similarities(first_rows, second_rows)
    if "behaviour" in method_names:
        similarities_by_name["behaviour"] = comparison.compute_behaviour_similarities(first_rows, second_rows, settings)
        if include_variants:
            for name, variant_settings in _create_behaviour_variants(settings).items():
                similarities = comparison.compute_behaviour_similarities(first_rows, second_rows, variant_settings)
                if similarities.any():
                    similarities_by_name[name] = similarities

    correct_ratios = {}
    for name, similarities in similarities_by_name.items():
        scores = np.zeros(len(pairs))
        scores[is_known] = similarities.round(_SIMILARITY_DECIMALS)
        closer_scores, farther_scores = np.split(scores, 2)
        correct_ratios[name] = compute_correct_ratio(closer_scores, farther_scores)

    def compare_behaviours(entry_weights: Scores) -> FeatureMatrix:
        rows = np.zeros((len(pairs), len(BEHAVIOURS)))
        rows[is_known] = comparison.behaviour_method.compare_behaviours(first_rows, second_rows, entry_weights)
        return rows

    tuned_weights = None
    if "behaviour" in method_names and include_variants and len(triplets) >= MIN_TRIPLETS:
        entry_weights, _ = parse_weight_settings(settings)
        tuned_weights = tune_weights(compare_behaviours, entry_weights)
        correct_ratios["behaviour, tuned"] = tuned_weights.correct_ratio
    return correct_ratios, tuned_weights


def _create_behaviour_variants(settings: Settings) -> dict[str, Settings]:
    """Return, by name, the settings that give all weight to one entry feature or to one behaviour."""
    variants = {}
    for feature in ENTRY_FEATURES:
        variants[f"behaviour, {feature} alone"] = replace(settings, entry_weights=f"{feature}=1")
    for behaviour in BEHAVIOURS:
        variants[f"behaviour, {behaviour}s alone"] = replace(settings, behaviour_weights=f"{behaviour}=1")
    return variants
