"""The checks that every comparator must pass, whether it is built in or a plugin."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, NetworkMasks
from streamer.comparison.comparator import Comparator
from streamer.comparison.plugin_adapter import PluginComparator
from streamer.engine import Engine
from streamer.errors import UsageError
from streamer.events import Erase, Profile
from streamer.scoring.collective_linker import CollectiveLinker

MAX_FEATURE_MAGNITUDE = 32
"""The range of a stored feature."""
MAX_WEIGHT_MAGNITUDE = 40
_TOP_K = 2
_RANDOM_PAIR_COUNT = 500
_TOLERANCE = 1e-3
_EMPTY_ACCOUNT_ID = "account without data"


def find_violations(engine: Engine, name: str) -> list[str]:
    """Return a sentence for each rule that the comparator `name` breaks on the accounts of `engine`.

    The accounts must be on at least two networks, and some must have that evidence. The engine is changed: it gains an
    account without data, and one with evidence is erased.
    """
    engine.settle()
    method = engine.linker.method
    if not isinstance(method, CollectiveLinker) or name not in method.evidence_kinds:
        raise UsageError(f"the method {engine.settings.method} has no comparator named {name!r}")
    kind = method.evidence_kinds.index(name)
    comparator = method.scorer.comparators[kind]
    registry = method.registry
    accounts = np.flatnonzero(registry.is_discoverable)
    accounts = accounts[comparator.has_evidence(accounts)]
    if len(set(registry.network_indices[accounts].tolist())) < 2:
        return ["Fewer than two networks have an account with this evidence."]

    candidates = comparator.find_candidates(accounts, _build_masks(method), _TOP_K)
    pairs = np.hstack([np.array(candidates), np.random.default_rng(0).choice(accounts, (2, _RANDOM_PAIR_COUNT))])
    pairs = pairs[:, registry.network_indices[pairs[0]] != registry.network_indices[pairs[1]]]
    violations = [
        *_check_candidates(method, comparator, candidates),
        *_check_vectors(comparator, *pairs),
        *_check_weights(method, kind, *pairs),
        *_check_missing_data(engine, method, kind, pairs[:, 0]),
    ]
    if isinstance(comparator, PluginComparator) and comparator.loaded_plugin.first_error:
        violations.append(f"It raised {comparator.loaded_plugin.first_error}.")
    return violations


def _build_masks(method: CollectiveLinker) -> NetworkMasks:
    """Return masks by which each account is eligible for every other network, whatever its labels."""
    return ~(1 << method.registry.network_indices)


def _check_candidates(method: CollectiveLinker, comparator: Comparator, candidates: CandidateLists) -> Iterator[str]:
    queries, candidate_indices = candidates
    networks = method.registry.network_indices
    if (networks[queries] == networks[candidate_indices]).any() or not comparator.has_evidence(candidate_indices).all():
        yield "A candidate is on an ineligible network, or has no evidence."
    list_lengths = Counter(zip(queries.tolist(), networks[candidate_indices].tolist(), strict=True))
    if max(list_lengths.values(), default=0) > _TOP_K:
        yield "A candidate list is longer than `top_k`."


def _check_vectors(
    comparator: Comparator, first_indices: AccountIndices, second_indices: AccountIndices
) -> Iterator[str]:
    """Swapping the accounts may swap the features that describe one side, so symmetry is checked after sorting."""
    vectors = comparator.compare_pairs(first_indices, second_indices)
    has_evidence = ~np.isnan(vectors[:, 0])
    if not (np.abs(vectors[has_evidence]) <= MAX_FEATURE_MAGNITUDE).all():
        yield f"A feature is not finite, or its magnitude exceeds {MAX_FEATURE_MAGNITUDE}."
    swapped_vectors = comparator.compare_pairs(second_indices, first_indices)
    is_symmetric = np.allclose(np.sort(vectors), np.sort(swapped_vectors), atol=_TOLERANCE, equal_nan=True)
    if not is_symmetric and not comparator.is_directional:
        yield "The comparison is not symmetric."
    reversed_vectors = comparator.compare_pairs(first_indices[::-1].copy(), second_indices[::-1].copy())
    if not np.allclose(vectors, reversed_vectors[::-1], atol=_TOLERANCE, equal_nan=True):
        yield "The comparison of a pair depends on the order of the calls."


def _check_weights(
    method: CollectiveLinker, kind: int, first_indices: AccountIndices, second_indices: AccountIndices
) -> Iterator[str]:
    _, weights, _ = method.scorer.evaluate_pairs(first_indices, second_indices)
    if (np.abs(weights[:, kind]) > MAX_WEIGHT_MAGNITUDE).any():
        yield f"A match weight is infinite, or its magnitude exceeds {MAX_WEIGHT_MAGNITUDE}."
    _, swapped_weights, _ = method.scorer.evaluate_pairs(second_indices, first_indices)
    if not np.allclose(weights[:, kind], swapped_weights[:, kind], atol=_TOLERANCE, equal_nan=True):
        yield "The match weight is not symmetric."


def _check_missing_data(engine: Engine, method: CollectiveLinker, kind: int, pair: AccountIndices) -> Iterator[str]:
    """Check an account without data, and the first account of `pair` after its erasure."""
    registry = method.registry
    network, _, account_id = registry.get_name(pair[0]).partition("/")
    engine.add(
        [Profile(network=network, account=_EMPTY_ACCOUNT_ID, bio=None), Erase(network=network, account=account_id)]
    )
    engine.update_tables(refit=False)
    comparator = method.scorer.comparators[kind]
    empty_index = registry.key_index.get_index(engine.key(network, _EMPTY_ACCOUNT_ID))
    for description, index in (("An account without data", empty_index), ("An erased account", pair[0])):
        if comparator.has_evidence(np.array([index])).any():
            yield f"{description} has evidence."
        if index in comparator.find_candidates(pair[1:], _build_masks(method), _TOP_K).candidate_indices:
            yield f"{description} is a candidate."
