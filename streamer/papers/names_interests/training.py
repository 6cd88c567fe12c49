"""The classifier of algorithm 3: a logistic regression on a pair's name similarity and interest similarity."""

from collections.abc import Sequence

import numpy as np

from streamer.arrays import Array, split_batches
from streamer.arrays.types import AccountIndices, FeatureMatrix, Indices, LogOdds, NetworkIndices
from streamer.assignment.constraints import Constraints
from streamer.papers.calibration import (
    compute_competitor_scores,
    compute_top_two_scores,
    fit_score_calibration,
    select_best_candidates,
)
from streamer.papers.names_interests.accounts import AblationScheme, NameInterestStore, extract_stable_interests
from streamer.state.account_features import AccountFeatures
from streamer.state.account_registry import AccountRegistry
from streamer.state.shard import Shard
from streamer.topics.lda import TopicModel
from streamer.training.logistic_regression import fit_logistic_regression

PRIOR_COEFFICIENTS = np.array([-6.0, 24, 0, 4, 0])
"""The intercept; then, for names and for interests, the coefficients of the similarity and of its presence."""
INTERCEPT = 0
_SIMILARITY_COLUMNS = slice(1, None, 2)
_PRESENCE_COLUMNS = slice(2, None, 2)
_NEUTRAL_SIMILARITIES = np.array([0.6, 0.5])

MAX_TRAINING_QUERIES = 1000
MAX_SAMPLED_ACCOUNTS = 50_000
_CALIBRATION_CANDIDATES_PER_QUERY = 6
_LOAD_BATCH_SIZE = 2000
_QUERY_BATCH_SIZE = 500
_KEY_RANGE = 2.0**63


def compute_log_odds(similarities: FeatureMatrix, coefficients: Array) -> tuple[LogOdds, LogOdds]:
    """Return each pair's log-odds, and the match weights of its two similarities.

    A missing similarity has a weight of NaN. A pair with neither has log-odds of minus infinity.
    """
    summands = _build_design_matrix(similarities) * coefficients
    is_missing = np.isnan(similarities)
    log_odds = np.where(is_missing.all(axis=1), -np.inf, summands.sum(axis=1))
    match_weights = np.where(is_missing, np.nan, summands[:, _SIMILARITY_COLUMNS] + summands[:, _PRESENCE_COLUMNS])
    return log_odds, match_weights


def train_classifier(shards: Sequence[Shard], topic_model: TopicModel, scheme: AblationScheme) -> dict[str, Array]:
    """Return the coefficients and the calibration, fitted on the candidates of labelled accounts in a bounded sample.

    The result is empty if no labelled account has a candidate with evidence.
    """
    registry = AccountRegistry()
    labelled_indices = [
        _register_accounts(registry, shard, shard.get_labelled_indices()[:MAX_SAMPLED_ACCOUNTS]) for shard in shards
    ]
    constraints = Constraints(registry)
    labelled_pairs = constraints.read_labels(np.concatenate(labelled_indices))
    if not labelled_pairs:
        return {}
    store = _load_sample(registry, shards, topic_model, scheme)
    constraints.resolve_pairs(labelled_pairs)

    # A vertex is a labelled account and the network of its match.
    must_links = constraints.must_links
    vertices = sorted(must_links, key=lambda vertex: registry.key_index.keys[vertex[0]])[:MAX_TRAINING_QUERIES]
    if not vertices:
        return {}
    labelled_accounts, target_networks = np.array(vertices).T
    partners = np.array([must_links[vertex][0] for vertex in vertices])

    masks = store.build_unconstrained_masks()
    queries, candidates = store.find_candidates(np.unique(labelled_accounts), masks)
    for batch in split_batches(np.union1d(queries, candidates), _QUERY_BATCH_SIZE):
        store.update_name_weights(batch, masks)

    network_indices = registry.network_indices
    is_labelled_vertex = np.isin(
        _encode_vertices(registry, queries, network_indices[candidates]),
        _encode_vertices(registry, labelled_accounts, target_networks),
    )
    queries = queries[is_labelled_vertex]
    candidates = candidates[is_labelled_vertex]
    similarities = store.compute_similarities(queries, candidates)
    is_match = np.isin(queries * len(registry) + candidates, labelled_accounts * len(registry) + partners)
    has_evidence = ~np.isnan(similarities).all(axis=1)
    design_matrix = _build_design_matrix(similarities[has_evidence])
    coefficients = fit_logistic_regression(design_matrix, is_match[has_evidence], PRIOR_COEFFICIENTS)

    scores, _ = compute_log_odds(similarities, coefficients)
    rows = select_best_candidates(queries, candidates, scores, network_indices, _CALIBRATION_CANDIDATES_PER_QUERY)
    if not len(rows):
        return {}
    queries = queries[rows]
    candidates = candidates[rows]
    top_two_scores = _compute_vertex_top_two(registry, store, np.union1d(queries, candidates), coefficients)
    competitor_scores = compute_competitor_scores(
        scores[rows],
        top_two_scores[_encode_vertices(registry, queries, network_indices[candidates])],
        top_two_scores[_encode_vertices(registry, candidates, network_indices[queries])],
    )
    calibration = fit_score_calibration(scores[rows], competitor_scores, is_match[rows])
    return {"coefficients": coefficients, "calibration": calibration}


def _build_design_matrix(similarities: FeatureMatrix) -> FeatureMatrix:
    """Return the columns that PRIOR_COEFFICIENTS describes. Both columns of a missing similarity are 0."""
    design_matrix = np.ones((len(similarities), len(PRIOR_COEFFICIENTS)))
    design_matrix[:, _SIMILARITY_COLUMNS] = np.nan_to_num(similarities - _NEUTRAL_SIMILARITIES)
    design_matrix[:, _PRESENCE_COLUMNS] = ~np.isnan(similarities)
    return design_matrix


def _register_accounts(registry: AccountRegistry, shard: Shard, shard_indices: AccountIndices) -> AccountIndices:
    """Copy accounts of `shard` to `registry`, and return their indices there."""
    account_indices = registry.register_keys(shard.key_index.keys[shard_indices])
    registry.update_accounts(account_indices, AccountFeatures.from_shard(shard, shard_indices, "", {}))
    return account_indices


def _load_sample(
    registry: AccountRegistry, shards: Sequence[Shard], topic_model: TopicModel, scheme: AblationScheme
) -> NameInterestStore:
    """Return a store of the accounts in `registry`, and of about MAX_SAMPLED_ACCOUNTS others with the smallest keys."""
    registered_keys = registry.key_index.keys.copy()
    sampled_fraction = min(1, MAX_SAMPLED_ACCOUNTS / sum(map(len, shards)))
    store = NameInterestStore(registry, scheme)
    for shard in shards:
        keys = shard.key_index.keys
        is_sampled = (keys <= sampled_fraction * _KEY_RANGE) | np.isin(keys, registered_keys)
        for batch in split_batches(np.flatnonzero(is_sampled), _LOAD_BATCH_SIZE):
            account_indices = _register_accounts(registry, shard, batch)
            store.update_accounts(account_indices, extract_stable_interests(shard, batch, topic_model))
    return store


def _encode_vertices(
    registry: AccountRegistry, account_indices: AccountIndices, target_networks: NetworkIndices
) -> Indices:
    """Return one integer key for each pair of an account and a target network."""
    return account_indices * len(registry.networks) + target_networks


def _compute_vertex_top_two(
    registry: AccountRegistry, store: NameInterestStore, account_indices: AccountIndices, coefficients: Array
) -> LogOdds:
    """Return the scores of these accounts' two best candidates on each network, indexed by `_encode_vertices`."""
    network_indices = registry.network_indices
    masks = store.build_unconstrained_masks()
    vertex_keys = []
    best_scores = []
    for batch in split_batches(account_indices, _QUERY_BATCH_SIZE):
        queries, candidates = store.find_candidates(batch, masks)
        scores, _ = compute_log_odds(store.compute_similarities(queries, candidates), coefficients)
        rows = select_best_candidates(queries, candidates, scores, network_indices, top_k=2)
        vertex_keys.append(_encode_vertices(registry, queries[rows], network_indices[candidates[rows]]))
        best_scores.append(scores[rows])
    vertex_count = len(registry) * len(registry.networks)
    return compute_top_two_scores(np.concatenate(vertex_keys), np.concatenate(best_scores), vertex_count)
