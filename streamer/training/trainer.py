"""Trains the collective linker: on held-out labels, or with too few labels by co-training on its own matches."""

from functools import partial

import numpy as np

from streamer.arrays import Array
from streamer.assignment.constraints import AccountIndexPair, sort_pair
from streamer.comparison.graph.comparator import GraphComparator
from streamer.comparison.interests import IGNORE_NGRAMS_PARAMETER, InterestComparator
from streamer.comparison.names.comparator import NameComparator
from streamer.comparison.translation.comparator import TranslationComparator
from streamer.scoring import mlp
from streamer.scoring.collective_linker import CollectiveLinker
from streamer.scoring.model import Model, ModelParameters
from streamer.scoring.resource_limits import ResourceLimits
from streamer.state.account_keys import build_key_hasher
from streamer.state.evidence_level import EvidenceLevel
from streamer.training.cross_validation import (
    LABELS_PER_FOLD,
    Fold,
    collect_calibration_samples,
    collect_examples,
    create_folds,
    link_with_holdout,
)
from streamer.training.graph_role import GraphRole, classify_graph_role
from streamer.training.logistic_regression import fit_calibration
from streamer.training.priors import estimate_edge_overlap, estimate_match_rates, estimate_miss_rate, find_main_level
from streamer.training.ranking_loss import RankingExamples, fit_mlps
from streamer.training.translations import build_initial_mlp, learn_translation_table
from streamer.training.validation import (
    LABELS_PER_VALIDATION_LABEL,
    SCORES_GROUP,
    VALIDATION_GROUP,
    exclude_labels,
    get_validation_mlps,
    is_worse_on_labels,
    score_on_labels,
)

MIN_LABELS = 30
"""Fewer labels serve only as anchor links, and the MLPs are co-trained as if there were none."""
BASE_L2_STRENGTH = 15.0
FEW_LABELS_L2_STRENGTH = 2000.0
"""The L2 strength towards the pretrained MLPs is BASE_L2_STRENGTH, plus this divided by the number of labels.

With less, the MLPs overfit their few labels, and the calibration on those labels is overconfident.
"""
MAX_OPTIMIZER_ITERATIONS = 40
LOW_MATCH_RATE = 0.5
MAX_NAME_DISCOUNT = 2.7
"""The log-odds that the name MLP loses at a match rate of 0. The discount falls linearly to 0 at LOW_MATCH_RATE.

About one account in a hundred has a similar name that belongs to another owner. The labels hold so few of those that
the MLP fits them one by one, and so the calibration does not see them. They matter where few accounts have a match.
"""

MIN_CONFIDENT_PROBABILITY = 0.7
"""The translation table is learned from the matches above this, as well as from the labels."""

CO_TRAINING_VIEWS = (("name", "translation", "profile", "declared"), ("interests", "friends"))
"""Self-description and behaviour. For two accounts of one owner, each view is independent of the other."""
CO_TRAINING_ITERATIONS = 4
"""The iterations of fitting and matching again, where that needs no new anchor links."""
MIN_VIEW_WEIGHT = 0.0
"""A view supports a pair if its match weights sum to more than this."""
MIN_PSEUDO_LABEL_PROBABILITY = 0.35
FULL_WEIGHT_PROBABILITY = 0.65
"""A pseudo-label's weight rises from 0 to 1 between those two, so that the MLPs change smoothly with the data."""
MAX_VERTICES_PER_PSEUDO_LABEL = 40
"""Pseudo-labels that are rarer than one in this many vertices could be coincidences, and are not used."""
PSEUDO_LABEL_L2_STRENGTH = 70.0
"""Pseudo-labels are the easy matches, so they get more regularisation than labels."""

_hash_bytes = build_key_hasher(b"")


def train_collective_linker(linker: CollectiveLinker, live_model: Model) -> ModelParameters:
    """Return the parameters learned from the accounts of `linker`, and leave it scoring with them and with all labels.

    `linker` must hold every account, as a sample would have too few anchor links and competitors.
    """
    labels = get_confirmed_pairs(linker)
    initial_parameters = linker.model.parameters
    with linker.link_publisher.defer_links():  # The MLPs must give the probability of a direct link.
        if len(labels) >= MIN_LABELS:
            _train_on_labels(linker, labels, live_model)
        elif not _train_on_pseudo_labels(linker) and ResourceLimits.from_model(linker.model).has_text_ngrams:
            _restart_without_ngrams(linker, initial_parameters)
            _train_on_pseudo_labels(linker)
    if linker.has_graph_evidence and not ResourceLimits.from_model(linker.model).use_approximation:
        linker.reset_anchors()  # In a small graph, the anchor links of the pretrained MLPs would bias the result.
    return linker.model.parameters


def get_confirmed_pairs(linker: CollectiveLinker) -> list[AccountIndexPair]:
    """Return the confirmed labels between discoverable accounts, which could be inferred, in a fixed random order."""
    is_discoverable = linker.registry.is_discoverable
    pairs = [
        (index, other_index)
        for (index, _), (other_index, probability) in linker.matcher.constraints.must_links.items()
        if index < other_index and probability == 1 and is_discoverable[index] and is_discoverable[other_index]
    ]
    return _shuffle_pairs(linker, pairs)


def _train_on_labels(linker: CollectiveLinker, labels: list[AccountIndexPair], live_model: Model) -> None:
    """Fit the MLPs, the priors and the calibration. If the MLPs of `live_model` validate better, they are kept."""
    prior_mlps = _add_initial_mlps(linker.model.parameters["nets"])
    l2_strength = BASE_L2_STRENGTH + FEW_LABELS_L2_STRENGTH / len(labels)
    folds = create_folds(labels, classify_graph_role(linker))
    estimate_edge_overlap(linker, labels)
    examples, calibration, match_rate = _cross_validate(linker, labels, folds, prior_mlps, l2_strength)

    validation_labels = [pair for pair in labels if _hash_pair(linker, pair) % LABELS_PER_VALIDATION_LABEL == 0]
    training_examples = exclude_labels(examples, validation_labels)
    validation_mlps = fit_mlps(training_examples, prior_mlps, prior_mlps, l2_strength, MAX_OPTIMIZER_ITERATIONS)
    live_validation_mlps = _add_initial_mlps(get_validation_mlps(live_model))
    if is_worse_on_labels(validation_mlps, live_validation_mlps, examples, validation_labels):
        validation_mlps = live_validation_mlps
        linker.update_parameters({"nets": _add_initial_mlps(live_model.parameters["nets"])})
        _, calibration, _ = _cross_validate(linker, labels, folds, prior_mlps, l2_strength=None)
        mlps = linker.model.parameters["nets"]
    else:
        mlps = _discount_names(linker.model.parameters["nets"], match_rate)
    linker.hold_out_labels(set(), excluded_labels=set())
    validation_parameters = {
        VALIDATION_GROUP: validation_mlps,
        SCORES_GROUP: score_on_labels(validation_mlps, examples, validation_labels),
    }
    linker.update_parameters({"nets": mlps | {"calibration": calibration}} | validation_parameters)


def _discount_names(mlps: dict[str, Array], match_rate: float) -> dict[str, Array]:
    """Return `mlps` with lower name weights if `match_rate` is low. See MAX_NAME_DISCOUNT."""
    discount = MAX_NAME_DISCOUNT * max(1 - match_rate / LOW_MATCH_RATE, 0)
    return mlps | {NameComparator.name: mlp.shift_output(mlps[NameComparator.name], -discount)}


def _cross_validate(
    linker: CollectiveLinker,
    labels: list[AccountIndexPair],
    folds: list[Fold],
    prior_mlps: dict[str, Array],
    l2_strength: float | None,
) -> tuple[RankingExamples, Array, float]:
    """Hold out each fold in turn, and update the linker's priors.

    Unless `l2_strength` is None, it also updates the MLPs, and the translation table from the first fold's matches.
    Returns the examples of all folds, the calibration, and the mean match rate of the held-out labels' networks.
    """
    examples: list[RankingExamples] = []
    samples = []
    for fold in folds:
        fold_examples = link_with_holdout(linker, fold)
        if l2_strength is not None and not examples and _update_translation_table(linker, labels):
            fold_examples = link_with_holdout(linker, fold)
        examples += fold_examples
        if l2_strength is not None:
            _update_mlps(linker, examples, prior_mlps, l2_strength)
        miss_rate = estimate_miss_rate(examples[-1])  # The positive queries of the fold's last round.
        match_rates = estimate_match_rates(linker, [*fold.positive_labels, *fold.negative_labels], miss_rate)
        samples += collect_calibration_samples(linker, fold, match_rates)
    log_odds, is_match, weights = map(np.concatenate, zip(*samples, strict=True))
    calibration = fit_calibration(log_odds, is_match, weights, prior_mlps["calibration"])
    first_networks, second_networks = linker.registry.network_indices[np.array(folds[-1].positive_labels)].T
    match_rate = np.maximum(match_rates, match_rates.T)[first_networks, second_networks].mean()
    return RankingExamples.concatenate(examples), calibration, float(match_rate)


def _train_on_pseudo_labels(linker: CollectiveLinker) -> bool:
    """Fit the MLPs and the match rates by co-training. Returns whether every iteration had enough pseudo-labels.

    Wrong anchor links sustain each other, so the match rates from before any have formed bound the bias.
    """
    prior_mlps = _add_initial_mlps(linker.model.parameters["nets"])
    graph_role = classify_graph_role(linker)
    network_count = len(linker.registry.networks)
    max_bias = np.full((network_count, network_count), np.inf)
    linker.reset_anchors()
    linker.finish_round()
    if graph_role is GraphRole.WITH_OTHER_EVIDENCE:
        estimate_match_rates(linker)
        max_bias = linker.scorer.network_statistics.bias[EvidenceLevel.DESCRIBED, :network_count, :network_count] + 1
    if linker.has_graph_evidence:
        link_with_holdout(linker, Fold([], []))
    if _update_translation_table(linker, get_confirmed_pairs(linker)):
        link_with_holdout(linker, Fold([], []))
    for _ in range(CO_TRAINING_ITERATIONS if graph_role is GraphRole.ABSENT else 1):
        estimate_match_rates(linker, max_bias=max_bias)
        pseudo_labels = _select_pseudo_labels(linker, graph_role)
        if not pseudo_labels:
            return False
        examples = collect_examples(
            linker, Fold(pseudo_labels, pseudo_labels), _compute_query_weights(linker, pseudo_labels)
        )
        _update_mlps(linker, examples, prior_mlps, PSEUDO_LABEL_L2_STRENGTH)
    estimate_match_rates(linker, max_bias=max_bias)
    return True


def _restart_without_ngrams(linker: CollectiveLinker, initial_parameters: ModelParameters) -> None:
    """Restore the MLPs and the priors, and compare interests without n-grams, which the pretrained MLP has not seen."""
    interests = initial_parameters[InterestComparator.name] | {IGNORE_NGRAMS_PARAMETER: np.array(True)}
    mlps = _add_initial_mlps(initial_parameters["nets"])
    population = initial_parameters["population"]
    linker.update_parameters({InterestComparator.name: interests, "nets": mlps, "population": population})


def _add_initial_mlps(mlps: dict[str, Array]) -> dict[str, Array]:
    """Return `mlps` with the MLP that the pretrained model lacks, unless they have it."""
    return {TranslationComparator.name: build_initial_mlp()} | mlps


def _update_translation_table(linker: CollectiveLinker, labels: list[AccountIndexPair]) -> bool:
    """Learn a translation table from `labels` and the confident matches. Returns whether the linker received one."""
    name_kind = linker.evidence_kinds.index(NameComparator.name)
    if name_kind not in linker.scorer.active_kinds or TranslationComparator.name in linker.disabled_kinds:
        return False
    graph = linker.matcher.graph
    pairs = graph.get_all_pairs()
    confident_accounts = graph.get_pair_accounts(pairs[graph.probabilities[pairs] > MIN_CONFIDENT_PROBABILITY])
    matches = {sort_pair(*accounts) for accounts in confident_accounts.tolist()}.difference(labels)
    table = learn_translation_table(linker.registry, labels + _shuffle_pairs(linker, list(matches)))
    if table:
        mlps = _add_initial_mlps(linker.model.parameters["nets"])
        linker.update_parameters({TranslationComparator.name: table, "nets": mlps})
    return bool(table)


def _update_mlps(
    linker: CollectiveLinker, examples: list[RankingExamples], prior_mlps: dict[str, Array], l2_strength: float
) -> None:
    current_mlps = linker.model.parameters["nets"]
    mlps = fit_mlps(
        RankingExamples.concatenate(examples), current_mlps, prior_mlps, l2_strength, MAX_OPTIMIZER_ITERATIONS
    )
    linker.update_parameters({"nets": mlps})


def _select_pseudo_labels(linker: CollectiveLinker, graph_role: GraphRole) -> list[AccountIndexPair]:
    """Return probable pairs that both views support, or none if they are few enough to be coincidences.

    A view that most probable pairs lack is required only of those that have it.
    """
    graph = linker.matcher.graph
    pairs = graph.get_all_pairs()
    pairs = pairs[graph.probabilities[pairs] > MIN_PSEUDO_LABEL_PROBABILITY]
    kind_by_name = {linker.evidence_kinds[kind]: kind for kind in linker.scorer.active_kinds}
    if graph_role is GraphRole.ABSENT:
        kind_by_name.pop(GraphComparator.name, None)
    is_supported = np.ones(len(pairs), bool)
    for view in CO_TRAINING_VIEWS:
        kinds = [kind_by_name[name] for name in view if name in kind_by_name]
        weights = graph.match_weights[pairs][:, kinds]
        lacks_view = np.isnan(weights).all(axis=1)
        is_view_optional = 2 * np.count_nonzero(lacks_view) > len(pairs)
        is_supported &= (np.nansum(weights, axis=1) > MIN_VIEW_WEIGHT) | (lacks_view & is_view_optional)
    pairs = pairs[is_supported]
    levels = linker.scorer.evidence_levels
    main_level = find_main_level(linker, graph.get_pair_accounts(pairs).ravel())
    vertex_count = np.count_nonzero(levels[graph.get_accounts(graph.get_all_vertices())] <= main_level)
    if len(pairs) < max(MIN_LABELS, vertex_count / MAX_VERTICES_PER_PSEUDO_LABEL):
        return []
    account_pairs = [(index, other_index) for index, other_index in graph.get_pair_accounts(pairs).tolist()]
    return _shuffle_pairs(linker, account_pairs)[:LABELS_PER_FOLD]


def _compute_query_weights(linker: CollectiveLinker, pseudo_labels: list[AccountIndexPair]) -> Array:
    """Return the weights of the queries of `pseudo_labels`: those of all first accounts, then of all second ones."""
    graph = linker.matcher.graph
    probabilities = graph.probabilities[graph.find_pairs(*np.array(pseudo_labels).T.copy())]
    weights = np.interp(probabilities, (MIN_PSEUDO_LABEL_PROBABILITY, FULL_WEIGHT_PROBABILITY), (0, 1))
    return np.tile(weights, 2)


def _shuffle_pairs(linker: CollectiveLinker, pairs: list[AccountIndexPair]) -> list[AccountIndexPair]:
    return sorted(pairs, key=partial(_hash_pair, linker))


def _hash_pair(linker: CollectiveLinker, pair: AccountIndexPair) -> int:
    """Return a hash of the two accounts' names.

    It depends neither on arrival nor on the secret, so `link` and a worker hold out the same labels.
    """
    first_name, second_name = map(linker.registry.get_name, pair)
    return _hash_bytes(first_name.encode()) ^ _hash_bytes(second_name.encode())
