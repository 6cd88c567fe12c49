"""Clusters matches into identities: sets of accounts with one owner and at most one account on each network.

An account's name is "network/account".
"""

from collections.abc import Iterable
from collections.abc import Set as AbstractSet
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest, xxh32_intdigest

from streamer.outputs import MAX_ROW_BYTES, Identity, IdentityTombstone, Match, Member, Output, split_row_key

AccountNamePair = tuple[str, str]
"""The names of two accounts."""

_MAX_LIST_BYTES = MAX_ROW_BYTES - 256  # The rest is for the key, the id, the field names, the counts and the version.


class _AccountState(Struct, array_like=True, gc=False):
    """An account's matches, and the published identity whose id derives from that account, if there is one."""

    probabilities: dict[str, float]  # By the name of the matched account.
    identity_digest: int = 0
    identity_size: int = 0  # The number of accounts, or 0 if no id derives from this one.
    has_conflict: bool = False  # Whether its component is inconsistent. Only then do probabilities matter.
    member_hashes: tuple[int, ...] = ()  # Of the names of that identity's accounts.


_encode_state = msgspec.msgpack.Encoder().encode
_decode_state = msgspec.msgpack.Decoder(_AccountState).decode
_encode_json = msgspec.json.Encoder().encode


class _AccountStates(dict[str, _AccountState]):
    """Account states by name. Between two updates they are stored encoded, which takes a third of the memory."""

    def __init__(self) -> None:
        self._encoded_states: dict[str, bytes] = {}

    def __missing__(self, name: str) -> _AccountState:
        encoded_state = self._encoded_states.get(name)
        state = _decode_state(encoded_state) if encoded_state else _AccountState({})
        self[name] = state
        return state

    def encode_states(self) -> None:
        """Store the states that were accessed since the last call, and drop the empty ones."""
        for name, state in self.items():
            if state.probabilities or state.identity_size:
                self._encoded_states[name] = _encode_state(state)
            else:
                self._encoded_states.pop(name, None)
        self.clear()


class _Cluster(NamedTuple):
    """The accounts of one identity, and the matches at them that were left out to keep it consistent."""

    names: list[str]
    left_out: list[AccountNamePair]


class IdentityClusterer:
    """Derives the `identities` table incrementally from the changes to the `matches` table.

    An identity's id is the digest of one of its current accounts. The id is stable while that account is a member,
    and so never derives from an erased account.
    """

    def __init__(self) -> None:
        self._states = _AccountStates()
        self._rejected_pairs: set[AccountNamePair] = set()
        self._dirty_names: set[str] = set()

    def load_identities(self, published: Iterable[Identity]) -> None:
        """Preserve the ids in `published`. Every match must be stored by the end of the first `apply_outputs`."""
        for identity in published:
            for name in map(_format_member, identity.accounts):
                if _compute_id(name) == identity.id:
                    state = self._states[name]
                    state.identity_digest = xxh3_64_intdigest(_encode_json(replace(identity, version=0)))
                    state.identity_size = len(identity.accounts) + identity.omitted_accounts
                    state.member_hashes = _hash_names(map(_format_member, identity.accounts))
                    self._dirty_names.add(name)

    def store_matches(self, outputs: Iterable[Output]) -> None:
        """Apply the changes to `matches` in `outputs`. The next `apply_outputs` returns their effect."""
        for table, key, match in outputs:
            if table != "matches":
                continue
            name, other_network = split_row_key(key)
            state = self._states[name]
            old_names = {partner for partner in state.probabilities if _get_network(partner) == other_network}
            new_probabilities = {}
            if type(match) is Match:
                new_probabilities[f"{other_network}/{match.other_account}"] = match.probability
            if state.has_conflict or old_names != new_probabilities.keys():
                self._dirty_names.update([name], old_names)
            for old_name in old_names:
                del state.probabilities[old_name]
            state.probabilities |= new_probabilities
        self._states.encode_states()

    def apply_outputs(
        self, outputs: Iterable[Output], rejected_pairs: AbstractSet[AccountNamePair] = frozenset()
    ) -> list[Output]:
        """Apply the changes to `matches` in `outputs`, and return the changes to `identities`.

        `rejected_pairs` holds all pairs that a label rejects, each in either order.
        """
        self.store_matches(outputs)
        if rejected_pairs != self._rejected_pairs:
            self._dirty_names.update(*(self._rejected_pairs ^ rejected_pairs))
            self._rejected_pairs = set(rejected_pairs)
        dirty_names = self._dirty_names
        self._dirty_names = set()
        changes = []
        for name in sorted(dirty_names):
            if name in dirty_names:
                component = self._find_component(name)
                dirty_names.difference_update(component)
                changes += self._update_component(component)
                self._states.encode_states()
        return sorted(changes, key=lambda change: change.value is not None)

    def _update_component(self, component: list[str]) -> list[Output]:
        """Return the changes to the identities of a connected component, and record them as published."""
        states = self._states
        previous_names = {name for name in component if states[name].identity_size}
        has_conflict = not self._is_consistent(component)
        for name in component:
            states[name].has_conflict = has_conflict
        clusters = self._split_component(component) if has_conflict else [_Cluster(component, [])]
        changes = []
        surviving_ids = {}  # By the name from which a merged identity's id derives.
        for names, left_out in clusters:
            if len(names) == 1:
                continue
            # Of two identities that merge, the larger keeps its id.
            id_name = max(names, key=lambda name: states[name].identity_size)
            previous_names.discard(id_name)
            identity, digest = _build_identity(id_name, names, left_out)
            member_hashes = _hash_names(names)
            for name in previous_names.intersection(names):
                if _is_mostly_contained(states[name].member_hashes, member_hashes):
                    surviving_ids[name] = identity.id
            state = states[id_name]
            if not state.identity_size or state.identity_digest != digest:
                state.identity_digest = digest
                state.identity_size = len(names)
                state.member_hashes = member_hashes
                changes.append(Output("identities", identity.id, identity))
        for name in sorted(previous_names):
            states[name].identity_size = 0
            states[name].member_hashes = ()
            changes.append(IdentityTombstone(_compute_id(name), surviving_ids.get(name)))
        return changes

    def _list_edges(self, name: str) -> list[tuple[str, float]]:
        """Return the name and probability of each account that is matched with `name`.

        A match's two rows may arrive in different updates, so it is an edge only while both exist.
        """
        states = self._states
        return [edge for edge in states[name].probabilities.items() if name in states[edge[0]].probabilities]

    def _find_component(self, start_name: str) -> list[str]:
        """Return the sorted names in the connected component of `start_name`."""
        queue = [start_name]
        visited = {start_name}
        for name in queue:
            for other_name, _ in self._list_edges(name):
                if other_name not in visited:
                    visited.add(other_name)
                    queue.append(other_name)
        return sorted(queue)

    def _is_consistent(self, names: list[str]) -> bool:
        """Return whether `names` are on distinct networks and include no rejected pair."""
        if len(set(map(_get_network, names))) < len(names):
            return False
        if not self._rejected_pairs:
            return True
        return self._rejected_pairs.isdisjoint((name, other_name) for name in names for other_name in names)

    def _split_component(self, component: list[str]) -> list[_Cluster]:
        """Split `component` into consistent clusters by Kruskal's algorithm.

        Edges are taken in descending order of probability, and one that would make a cluster inconsistent is left out.
        """
        clusters = {name: _Cluster([name], []) for name in component}
        edges = [
            (-probability, name, other_name)
            for name in component
            for other_name, probability in self._list_edges(name)
            if name < other_name
        ]
        left_out = []
        for _, name, other_name in sorted(edges):
            if clusters[name] is clusters[other_name]:
                continue
            merged_names = sorted(clusters[name].names + clusters[other_name].names)
            if self._is_consistent(merged_names):
                clusters |= dict.fromkeys(merged_names, _Cluster(merged_names, []))
            else:
                left_out.append((name, other_name))
        for pair in sorted(left_out):
            for name in pair:
                clusters[name].left_out.append(pair)
        return [cluster for name, cluster in clusters.items() if cluster.names[0] == name]


def compute_possible_ids(names: Iterable[str]) -> list[str]:
    """Return the id that an identity would derive from each of these accounts."""
    return [_compute_id(name) for name in names]


def _compute_id(name: str) -> str:
    return xxh3_128_hexdigest(name.encode())


def _hash_names(names: Iterable[str]) -> tuple[int, ...]:
    return tuple(xxh32_intdigest(name.encode()) for name in names)


def _is_mostly_contained(member_hashes: tuple[int, ...], other_hashes: tuple[int, ...]) -> bool:
    """Return whether more than half of `member_hashes` are in `other_hashes`."""
    return 2 * len(set(member_hashes).intersection(other_hashes)) > len(member_hashes)


def _build_identity(id_name: str, names: list[str], left_out: list[AccountNamePair]) -> tuple[Identity, int]:
    """Return the row whose id derives from the account `id_name`, within MAX_ROW_BYTES, and the row's digest."""
    member_pairs = [(_parse_member(name), _parse_member(other_name)) for name, other_name in left_out]
    identity = Identity(_compute_id(id_name), [_parse_member(name) for name in names], member_pairs)
    encoded_identity = _encode_json(identity)
    if len(encoded_identity) > _MAX_LIST_BYTES:
        identity = _truncate_identity(identity, _parse_member(id_name))
        encoded_identity = _encode_json(identity)
    return identity, xxh3_64_intdigest(encoded_identity)


def _truncate_identity(identity: Identity, id_member: Member) -> Identity:
    """Return the row within MAX_ROW_BYTES. Accounts take precedence over `left_out`.

    `id_member`, from which the id derives, is always kept, as a restart finds the row through it.
    """
    prioritized_members = sorted(identity.accounts, key=lambda member: member != id_member)
    members, free_bytes = _take_prefix(prioritized_members, _MAX_LIST_BYTES)
    members.sort(key=_format_member)
    pairs, _ = _take_prefix(identity.left_out, free_bytes)
    return Identity(
        identity.id, members, pairs, len(identity.accounts) - len(members), len(identity.left_out) - len(pairs)
    )


def _take_prefix[Item](items: Iterable[Item], free_bytes: int) -> tuple[list[Item], int]:
    """Return the first `items` that fit in `free_bytes` as elements of a JSON array, and the bytes that remain."""
    prefix = []
    for item in items:
        byte_count = len(_encode_json(item)) + 1
        if byte_count > free_bytes:
            break
        prefix.append(item)
        free_bytes -= byte_count
    return prefix, free_bytes


def _get_network(name: str) -> str:
    return name.partition("/")[0]


def _format_member(member: Member) -> str:
    return f"{member.network}/{member.account}"


def _parse_member(name: str) -> Member:
    return Member(*name.split("/", 1))
