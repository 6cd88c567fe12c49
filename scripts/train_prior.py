"""Rebuild the pretrained model, streamer/scoring/prior.npz, from varied simulated datasets. It reads no real data."""

import argparse
from pathlib import Path

import numpy as np

from streamer.comparison.graph.comparator import GraphComparator
from streamer.comparison.interests import InterestComparator
from streamer.comparison.names.comparator import NameComparator
from streamer.comparison.profiles import ProfileComparator
from streamer.engine.feature_extraction import extract_features
from streamer.scoring.collective_linker import CollectiveLinker
from streamer.scoring.comparison_store import count_inputs
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.simulation import Shape, World
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import Shard
from streamer.training.corpus_statistics import fit_corpus_statistics
from streamer.training.cross_validation import Fold, link_with_holdout
from streamer.training.graph_role import classify_graph_role
from streamer.training.priors import estimate_edge_overlap
from streamer.training.ranking_loss import CANDIDATES_PER_QUERY, RankingExamples, fit_mlps
from streamer.training.shard_summary import summarize_shard
from streamer.training.trainer import get_confirmed_pairs

HIDDEN_UNIT_COUNT = 15
HELD_OUT_LABEL_COUNT = 400
"""The labels to hold out of each dataset. A large dataset holds out one for every 40 accounts."""
LARGE_ACCOUNT_COUNTS = (20_000, 60_000)
"""The sizes of some further datasets, in which candidate lists are much shorter."""
GIVEN_LABEL_FRACTIONS = (0, 0.03, 0.2)
"""The fraction of its labels with which a dataset is linked, by its seed. One with no profiles gets the last."""
L2_STRENGTH = 3
MAX_OPTIMIZER_ITERATIONS = 150

NO_PROFILES = {"profiles": 0}
NO_POSTS = {"posts": 0}
NO_FOLLOWS = {"follows": 0}
BRANDS = {"organisations": 1, "names": 0, "bios": 0, "locations": 0, "declared": 0, "pseudonyms": 0.03}
LONG_POSTS = {"words": 40, "personal": 0.02, "jargon": 0.02, "cross_posts": 0.002}
SCENARIOS = [
    {},
    NO_POSTS | NO_FOLLOWS,
    NO_PROFILES | NO_POSTS,
    NO_PROFILES | NO_FOLLOWS,
    NO_POSTS | NO_FOLLOWS | BRANDS,
    NO_PROFILES | NO_POSTS | {"mutual": 1},
    NO_FOLLOWS,
    {},
    NO_POSTS,
    NO_PROFILES | NO_FOLLOWS | LONG_POSTS,
    NO_PROFILES | NO_FOLLOWS | LONG_POSTS | {"period_overlap": 0},
    NO_PROFILES | NO_FOLLOWS | {"period_overlap": 0},
]
"""Overrides of the sampled simulation parameters. Consecutive seeds cycle through them."""


def sample_shape(seed: int, is_tiny: bool) -> Shape:
    """Return random simulation parameters for the scenario that `seed` selects."""
    rng = np.random.default_rng(seed)

    def sample_log_uniform(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    scenario = SCENARIOS[seed % len(SCENARIOS)]
    has_posts = scenario.get("posts") != 0
    if is_tiny:
        account_range = (4, 60)
    elif has_posts:
        account_range = (200, 1200)
    else:
        account_range = (200, 8000 if "follows" in scenario else 2500)
    account_count = int(sample_log_uniform(*account_range))
    parameters = {
        "networks": 2,
        "paired": rng.uniform(0.4 if "profiles" in scenario else 0.1, 1),
        "labelled": 1,
        "handles": rng.choice([1, 1, 0.5, 0]),
        "names": rng.choice([1, 0.8, 0.3]),
        "organisations": rng.uniform(0, 0.3),
        "common_names": rng.uniform(0.2, 0.7),
        "alteration": rng.uniform(0.2, 0.8),
        "pseudonyms": sample_log_uniform(0.02, 0.3),
        "words": sample_log_uniform(10, 35),
        "activity_spread": rng.uniform(0.6, 1.3),
        "period_overlap": rng.choice([1, 1, 0.5]),
        "personal": sample_log_uniform(0.03, 0.2),
        "jargon": sample_log_uniform(0.03, 0.2),
        "drift": rng.uniform(0.1, 0.6),
        "facets": rng.uniform(0.05, 0.4),
        "cross_posts": sample_log_uniform(0.002, 0.15),
        "community": int(sample_log_uniform(10, 200)),
        "clustering": rng.uniform(0.2, 0.8),
        "triangles": rng.uniform(0, 0.3),
        "degree_spread": rng.uniform(0.5, 1.2),
        "edge_overlap": rng.uniform(0.4, 0.7) if "profiles" not in scenario else rng.uniform(0.45, 1),
        "density_ratio": sample_log_uniform(1, 6),
        "engagement_spread": rng.uniform(0, 0.6),
        "mutual": rng.uniform(0, 1),
    }
    if not has_posts:
        events_per_account = sample_log_uniform(5, 25)
    elif "words" in scenario:
        events_per_account = sample_log_uniform(30, 120)
    else:
        events_per_account = sample_log_uniform(8, 90)
    python_values = {name: np.array(value).item() for name, value in (parameters | scenario).items()}
    return Shape(accounts=account_count, events=int(account_count * events_per_account), seed=seed, **python_values)


def generate_examples(shape: Shape, mlps: dict[str, np.ndarray]) -> list[RankingExamples]:
    """Simulate a dataset, link it with `mlps`, and return the training examples from its held-out labels."""
    dataset = World(shape)
    shard = Shard()
    updates, _ = EventEncoder().encode_records(dataset.records() + dataset.labels())
    shard.apply_updates(updates)
    model = Model("fused", fit_corpus_statistics([summarize_shard(shard)], [shard]) | {"nets": mlps})
    linker = CollectiveLinker(model, Settings(without=("transitive",)))
    linker.apply_features(extract_features(shard, shard.get_all_indices(), model, similar=False))

    labels = get_confirmed_pairs(linker)
    given_fraction = GIVEN_LABEL_FRACTIONS[shape.seed % len(GIVEN_LABEL_FRACTIONS) if shape.profiles else -1]
    given_count = int(len(labels) * given_fraction)
    estimate_edge_overlap(linker, labels[:given_count])
    withheld_labels = labels[given_count:]
    held_out_labels = withheld_labels[: max(HELD_OUT_LABEL_COUNT, shape.accounts // 40)]
    fold = Fold.from_labels(held_out_labels, classify_graph_role(linker))
    return link_with_holdout(linker, fold, withheld_labels)


def initialize_mlps() -> dict[str, np.ndarray]:
    """Return MLPs that suffice to find anchor links: the weight rises with the first feature and its margins."""
    rng = np.random.default_rng(0)
    mlps = {"calibration": np.array([1, 0], np.float32)}
    for comparator in (NameComparator, ProfileComparator, InterestComparator, GraphComparator):
        feature_count = len(comparator.feature_names) - comparator.rule_feature_count
        input_count = count_inputs(feature_count, comparator.relative_feature_count)
        unit_count = 0 if comparator is GraphComparator else HIDDEN_UNIT_COUNT
        parameters = rng.normal(0, 0.1, (input_count + 2, 1 + unit_count)).astype(np.float32)
        parameters[:, 0] = 0
        parameters[[0, feature_count, feature_count + 1], 0] = 1
        mlps[comparator.name] = parameters
    return mlps


def add_untrained_units(parameters: np.ndarray, examples: RankingExamples, kind: str) -> np.ndarray:
    """Return an MLP with added ReLU units, centred on the positive examples, whose output weights are 0.

    A user's labels train those weights. The graph MLP is pretrained without such units, as they would fit the
    simulator's graphs and not real ones.
    """
    positions, inputs = examples.inputs[kind]
    queries, columns = np.divmod(positions, CANDIDATES_PER_QUERY)
    positive_inputs = inputs[(columns == 0) & examples.has_positive[queries]]
    input_weights = np.random.default_rng(1).normal(0, 0.15, (inputs.shape[1], HIDDEN_UNIT_COUNT))
    input_weights /= positive_inputs.std(axis=0)[:, None] + 0.1
    biases = -positive_inputs.mean(axis=0) @ input_weights
    units = np.vstack([input_weights, biases, np.zeros(HIDDEN_UNIT_COUNT)])
    return np.hstack([parameters, units], dtype=np.float32)


def sample_pass_shapes(pass_index: int, dataset_count: int) -> list[Shape]:
    """Return the datasets of one pass. The first pass has a third of `dataset_count`, and no large ones."""
    first_seed = 1000 * pass_index
    if pass_index == 0:
        dataset_count //= 3
    shapes = [sample_shape(first_seed + i, is_tiny=i >= dataset_count) for i in range(3 * dataset_count)]
    if pass_index > 0:
        # In the second pass these seeds are multiples of 3, so `generate_examples` links them with no labels.
        shapes += [
            Shape(accounts=account_count, events=40 * account_count, seed=first_seed + 3 * i + 2, labelled=1)
            for i, account_count in enumerate(LARGE_ACCOUNT_COUNTS)
        ]
    return shapes


def main() -> None:
    """Alternate between generating examples and fitting the MLPs, and write the model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=60, help="Datasets per pass, besides twice as many tiny ones.")
    parser.add_argument("--passes", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "streamer/scoring/prior.npz")
    options = parser.parse_args()

    mlps = initialize_mlps()
    zero_mlps = {kind: np.zeros_like(parameters) for kind, parameters in mlps.items()}
    batches: list[RankingExamples] = []
    for pass_index in range(options.passes):
        if pass_index == 1:  # The first pass's examples came from the untrained MLPs.
            batches = []
        for shape in sample_pass_shapes(pass_index, options.worlds):
            batches += generate_examples(shape, mlps)
        mlps = fit_mlps(RankingExamples.concatenate(batches), mlps, zero_mlps, L2_STRENGTH, MAX_OPTIMIZER_ITERATIONS)
        query_count = sum(len(batch.query_weights) for batch in batches)
        print(f"Pass {pass_index + 1}: trained on {query_count:,} queries", flush=True)
    graph_kind = GraphComparator.name
    mlps[graph_kind] = add_untrained_units(mlps[graph_kind], RankingExamples.concatenate(batches), graph_kind)
    options.out.write_bytes(Model("fused", {"nets": mlps}).encode())


if __name__ == "__main__":
    main()
