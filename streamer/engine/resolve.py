"""Finds the accounts that look like one which is given only by its events. Nothing is stored or changed."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import msgspec
import numpy as np
from msgspec.structs import replace

from streamer import limits
from streamer.assignment.candidate_ranking import MAX_LISTED_CANDIDATES
from streamer.decoding import EventDecoder
from streamer.engine.feature_extraction import extract_features
from streamer.engine.linker import Linker
from streamer.errors import UsageError
from streamer.events import Erase, Label, Profile, Restore
from streamer.resolution import Resolution, ResolvedCandidate
from streamer.scoring.account_query import ScoredCandidates, load_scratch_account, score_candidates
from streamer.scoring.collective_linker import CollectiveLinker
from streamer.scoring.model import Model
from streamer.settings import Settings, parse_duration
from streamer.state.account_features import AccountFeatures
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import Shard

_SCRATCH_KEYS = np.array([0])
"""The key under which a linker holds the queried account. Between queries, it is that of an erased account."""


def resolve_account(linker: Linker, settings: Settings, secret: bytes, records: Sequence[bytes]) -> Resolution:
    """Return the candidates of the account that the JSON events in `records` describe, on the other networks.

    Its own network is searched too if `duplicates` names it. Raises UsageError unless all events are of one account.
    """
    method = linker.method
    if not isinstance(method, CollectiveLinker):
        raise UsageError(f"resolve needs the method fused, but the method is {linker.model.method}")
    network, account_id = _identify_account(settings, records)
    registry = linker.registry
    target_networks = [
        index
        for index, name in enumerate(registry.networks)
        if (name in settings.duplicates if name == network else method.matcher.policy.is_enabled(network, name))
    ]
    if not target_networks:
        return Resolution(candidates=[])

    encoder = EventEncoder(secret, settings.networks, settings.duplicates, settings.attributes)
    key = encoder.compute_account_key(network, account_id)
    account = _extract_account(linker, settings, encoder, key, records)
    erased_account = _extract_erased_account(linker.model)
    if network not in registry.networks:  # It has no index, so the account takes the priors of another.
        account.names = [f"{registry.networks[target_networks[0]]}/{account_id}"]
    if registry.key_index.get(_SCRATCH_KEYS)[0] < 0:
        if not registry.free_capacity:
            raise UsageError(limits.format_limit_error("MAX_ACCOUNTS", "the number of accounts, with this one,"))
        linker.apply_features(erased_account, is_high_priority=False)
    stored_index = registry.key_index.get_index(key)
    with load_scratch_account(method, account, erased_account) as query_indices:
        return _build_resolution(method, score_candidates(method, query_indices, target_networks, stored_index))


def _identify_account(settings: Settings, records: Sequence[bytes]) -> tuple[str, str]:
    """Return the network and the id of the account that all of `records` describe."""
    if len(records) > limits.MAX_RESOLVE_EVENTS:
        raise UsageError(limits.format_limit_error("MAX_RESOLVE_EVENTS", f"the number of events, {len(records):,},"))
    if sum(map(len, records)) > limits.MAX_RECORD_BYTES:
        raise UsageError(limits.format_limit_error("MAX_RECORD_BYTES", "the total size of the events"))
    decoded = EventDecoder(settings.networks).decode(records)
    if decoded.rejections:
        position, reason = decoded.rejections[0]
        raise UsageError(f"events[{position}] is not valid: {reason}")
    for position, event in enumerate(decoded.events):
        if isinstance(event, (Label, Erase, Restore)):
            type_name = type(event).__name__.lower()
            raise UsageError(f"events[{position}] has the type {type_name}, which does not describe an account")
    accounts = {(event.network, str(event.account)) for event in decoded.events}
    if len(accounts) != 1:
        raise UsageError(f"the events must all be of one account, but they are of {len(accounts)}")
    return accounts.pop()


def _extract_account(
    linker: Linker, settings: Settings, encoder: EventEncoder, key: int, records: Sequence[bytes]
) -> AccountFeatures:
    """Return the features of the account with `key` under the scratch key, without its edges to unknown accounts."""
    shard = Shard(parse_duration(settings.window), parse_duration(settings.max_age))
    shard.apply_updates(encoder.encode_records(records)[0])
    shard.expire_entries()
    account = extract_features(shard, shard.key_index.get(np.array([key])), linker.model, similar=False)
    followed_keys = account.features["ties"]
    account.features["ties"] = followed_keys.filter_items(linker.registry.key_index.get(followed_keys.data) >= 0)
    return replace(account, keys=_SCRATCH_KEYS)


@lru_cache(1)
def _extract_erased_account(model: Model) -> AccountFeatures:
    """Return the features of an erased account, under the scratch key."""
    encoder = EventEncoder()
    shard = Shard()
    for event_type in (Profile, Erase):
        record = msgspec.json.encode(event_type(network="scratch", account="scratch"))
        shard.apply_updates(encoder.encode_records([record])[0])
    return replace(extract_features(shard, np.array([0]), model), keys=_SCRATCH_KEYS)


def _build_resolution(method: CollectiveLinker, scored: ScoredCandidates) -> Resolution:
    registry = method.registry
    candidates = []
    counts_by_network: Counter[str] = Counter()
    for row in np.argsort(-scored.probabilities, kind="stable").tolist():
        network, _, account_id = registry.get_name(scored.account_indices[row]).partition("/")
        counts_by_network[network] += 1
        if counts_by_network[network] <= MAX_LISTED_CANDIDATES:
            weights = zip(method.evidence_kinds, scored.match_weights[row].tolist(), strict=True)
            evidence = {kind: round(weight, 2) for kind, weight in weights if not np.isnan(weight)}
            probability = round(float(scored.probabilities[row]), 4)
            candidates.append(
                ResolvedCandidate(network=network, account=account_id, probability=probability, evidence=evidence)
            )
    return Resolution(candidates=candidates)
