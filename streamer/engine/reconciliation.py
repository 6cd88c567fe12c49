"""Reconciliation of published tables with the outputs of a new Linker, which has no record of what is published."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from streamer.assignment.withdrawals import classify_withdrawals
from streamer.engine.hysteresis import is_constraint
from streamer.engine.linker import Linker
from streamer.outputs import TABLES, Match, MatchTombstone, Output, TombstoneReason
from streamer.scoring.method import PreviousMatches

LINKER_TABLES = tuple(table for table in TABLES if table != "identities")
"""The tables that a Linker outputs. An IdentityClusterer derives and reconciles the remaining one."""

type AccountKeyFunction = Callable[[str, str], int]
"""Takes a network and an account id, and returns the account's key."""


def resume_from_matches(linker: Linker, compute_account_key: AccountKeyFunction, matches: Iterable[Match]) -> None:
    """Have a new `linker`, which has every account, start from the published `matches` of its own model."""
    account_keys = []
    probabilities = []
    constraint_flags = []
    for match in matches:
        if match.network < match.other_network:  # A pair has two rows.
            account_keys.append(compute_account_key(match.network, match.account))
            account_keys.append(compute_account_key(match.other_network, match.other_account))
            probabilities.append(match.probability)
            constraint_flags.append(is_constraint(match))
    account_indices = linker.registry.find_account_indices(np.array(account_keys, np.int64)).reshape(-1, 2)
    is_known = (account_indices >= 0).all(axis=1)
    is_known[is_known] = linker.registry.is_active[account_indices[is_known]].all(axis=1)
    if is_known.any():
        first_indices, second_indices = account_indices[is_known].T.copy()
        linker.method.resume_from_matches(
            PreviousMatches(
                first_indices, second_indices, np.array(probabilities)[is_known], np.array(constraint_flags)[is_known]
            )
        )


def build_stale_removals(
    linker: Linker,
    compute_account_key: AccountKeyFunction,
    stale_keys: Mapping[str, Collection[str]],
    read_matches: Callable[[Sequence[str]], Mapping[str, Match]],
) -> list[Output]:
    """Return a tombstone for each published row that `linker` did not output.

    `stale_keys` has their keys for each of `LINKER_TABLES`. `read_matches` takes keys of the published `matches` table.
    """
    removals: list[Output] = []
    for table in LINKER_TABLES:
        keys = sorted(stale_keys[table])
        if table == "matches":
            removals += build_match_tombstones(linker, compute_account_key, read_matches(keys))
        else:
            removals += [Output(table, key, None) for key in keys]
    return removals


def build_match_tombstones(
    linker: Linker,
    compute_account_key: AccountKeyFunction,
    stale_matches: Mapping[str, Match],
    unknown_account_reason: TombstoneReason = "removed",
) -> list[Output]:
    """Return a tombstone for each key of `stale_matches`: rows from an earlier Linker that `linker` does not have.

    `unknown_account_reason` applies to a match with an account that `linker` lacks. Once it has received every
    account, such an account is an erased one.
    """
    known_matches = {}
    account_indices = []
    for key, match in stale_matches.items():
        index = linker.registry.find_account_index(compute_account_key(match.network, match.account))
        other_index = linker.registry.find_account_index(compute_account_key(match.other_network, match.other_account))
        if index is not None and other_index is not None:
            known_matches[key] = match
            account_indices.append((index, other_index))
    reasons = dict.fromkeys(stale_matches, unknown_account_reason)
    if known_matches:
        matcher = linker.method.matcher
        accounts = np.array(account_indices).T
        networks = linker.registry.network_indices[accounts]
        vertices = matcher.graph.get_or_add_vertices(accounts[0], networks[1])
        partner_vertices = matcher.graph.get_or_add_vertices(accounts[1], networks[0])
        matcher.ensure_capacity()
        were_labelled = np.array([match.probability == 1 and not match.evidence for match in known_matches.values()])
        current_reasons = classify_withdrawals(matcher, vertices, partner_vertices, were_labelled)
        for (key, match), reason in zip(known_matches.items(), current_reasons, strict=True):
            reasons[key] = _refine_reason(linker, match, reason)
    return [MatchTombstone(key, reason) for key, reason in reasons.items()]


def _refine_reason(linker: Linker, match: Match, reason: TombstoneReason) -> TombstoneReason:
    """Return `reason`, unless the settings or the model have changed since `match` was published and explain it."""
    if reason in ("removed", "label"):
        return reason
    if match.probability < linker.get_threshold(match.network, match.other_network):
        return "policy"
    return "model" if reason == "evidence" and match.model != linker.model.id else reason
