"""The comparator for declared links: addresses in a profile that identify an account elsewhere."""

import numpy as np
from xxhash import xxh3_64_intdigest

from streamer.arrays import EMPTY_INDICES, Array, Ragged, RaggedBuffer, ensure_capacity, kernel
from streamer.arrays.candidate_lists import CandidateLists
from streamer.arrays.types import AccountIndices, FeatureMatrix, LogOdds, Mask, NetworkMasks
from streamer.comparison.comparator import ChangedAccounts, Comparator
from streamer.comparison.declared_links.addresses import (
    MAX_DECLARED_LINKS,
    derive_own_addresses,
    extract_declared_addresses,
)
from streamer.comparison.declared_links.exact_names import ExactNameIndex
from streamer.comparison.declared_links.link_kinds import LinkKind
from streamer.comparison.index.inverted_index import InvertedIndex
from streamer.comparison.index.sparse_vectors import WEIGHT_CODE_BITS, WEIGHT_CODE_MASK
from streamer.explanation import Item
from streamer.state.account_registry import AccountRegistry
from streamer.state.attributes import ProfileAttributes

_DECLARED_FLAG = 1 << WEIGHT_CODE_BITS
"""This bit of an address's hash is set for a declared link, and clear for the account's own address.

A search flips it, so that declared links retrieve the owners of the addresses, and the reverse.
"""
_KIND_MASK = WEIGHT_CODE_MASK
"""These bits of a declared link's hash are its `LinkKind`."""
_DISCLAIMED_WEIGHT = -9.0
_MAX_DOCUMENT_FREQUENCY = 64
_INDEXED_TERM_COUNT = 2 * MAX_DECLARED_LINKS

# The columns of a comparison vector.
_LINKS = slice(2)
_IS_CLAIMED_BY_BOTH = 2
_IS_DISCLAIMED = 3


class DeclaredLinkComparator(Comparator):
    """Tests whether either account of a pair links to the other. See `Comparator` for the methods' contracts."""

    name = "declared"
    feature_names = ("first names second", "second names first", "both claim ownership", "disclaimed")
    rule_feature_count = 2
    relative_feature_count = 0
    overlap_feature_count = 0
    has_mlp = False

    def __init__(self, registry: AccountRegistry) -> None:
        self._registry = registry
        self._address_hashes = RaggedBuffer(np.int64)
        self._index = InvertedIndex(registry, _MAX_DOCUMENT_FREQUENCY)
        self._name_index = ExactNameIndex(registry)
        self._has_seen_links = False
        self._other_network_masks = np.zeros(0, np.int64)  # By account, all networks but its own. 0 if it is inactive.

    @staticmethod
    def extract_features(names: list[str], profiles: list[ProfileAttributes]) -> dict[str, Ragged]:
        """Return the hashes of each account's addresses and names. Each of `names` is "network/account"."""
        sizes = []
        addresses: list[str] = []
        flags: list[int] = []
        for name, profile in zip(names, profiles, strict=True):
            network, _, account_id = name.partition("/")
            row_start = len(addresses)
            if profile:
                own = derive_own_addresses(network, profile.get("handle", ""), account_id)
                addresses += own
                flags += [0] * len(own)
                for address, kind in extract_declared_addresses(profile).items():
                    if address not in own:
                        addresses.append(address)
                        flags.append(_DECLARED_FLAG | kind)
            sizes.append(len(addresses) - row_start)
        digests = np.fromiter(map(xxh3_64_intdigest, map(str.encode, addresses)), np.uint64)
        hashes = digests.view(np.int64) & ~(_DECLARED_FLAG | _KIND_MASK) | np.array(flags, np.int64)
        return {
            "addresses": Ragged.from_sizes(np.array(sizes), hashes),
            "name_hashes": ExactNameIndex.hash_names(profiles),
        }

    def update_accounts(self, account_indices: AccountIndices, features: dict[str, Ragged]) -> ChangedAccounts:
        """Store and index the accounts' addresses. No change is reported until some account has declared a link."""
        self._address_hashes.ensure_row_count(len(self._registry))
        self._other_network_masks = ensure_capacity(self._other_network_masks, len(self._registry))
        own_network_masks = 1 << self._registry.network_indices[account_indices]
        self._other_network_masks[account_indices] = ~own_network_masks * self._registry.is_active[account_indices]
        is_changed = self._address_hashes.update_rows(account_indices, features["addresses"])
        changed_indices = account_indices[is_changed]
        starts, sizes, hashes = features["addresses"].take(is_changed)
        equal_weight_vectors = Ragged(starts, sizes, (hashes | WEIGHT_CODE_MASK).astype(np.uint32))
        self._index.update_accounts(changed_indices, equal_weight_vectors, _INDEXED_TERM_COUNT)
        self._name_index.update_accounts(account_indices, features["name_hashes"])
        self._has_seen_links |= bool((hashes & _DECLARED_FLAG).any())
        return ChangedAccounts(changed_indices if self._has_seen_links else EMPTY_INDICES)

    def has_evidence(self, account_indices: AccountIndices) -> Mask:
        """Return whether each account has an address. It is false for all until some account has declared a link."""
        return (self._address_hashes.size[account_indices] > 0) & self._has_seen_links

    def find_candidates(
        self, account_indices: AccountIndices, eligible_network_masks: NetworkMasks, top_k: int
    ) -> CandidateLists:
        """Return the accounts that each account links to or is linked from."""
        queries, candidates = self._index.find_candidates(
            account_indices, eligible_network_masks, top_k, _DECLARED_FLAG
        )
        # The index holds only 26 bits of each hash, so its results include false positives.
        is_linked = self.compare_pairs(queries, candidates).any(axis=1)
        return CandidateLists(queries[is_linked], candidates[is_linked])

    def compare_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> FeatureMatrix:
        """Return the comparison vector of each pair, in the order of `feature_names`. Each feature is 0 or 1.

        A pair is disclaimed if one account denies a common owner, unless the other claims it or has a disclaimer too.
        """
        address_hashes = self._address_hashes.view
        forward_kinds = _find_link_kinds(address_hashes, first_indices, second_indices)
        backward_kinds = _find_link_kinds(address_hashes, second_indices, first_indices)
        has_claim = np.maximum(forward_kinds, backward_kinds) == LinkKind.CLAIM
        is_claimed_by_both = np.minimum(forward_kinds, backward_kinds) == LinkKind.CLAIM
        is_disclaimed = ((forward_kinds == LinkKind.DISCLAIMED) ^ (backward_kinds == LinkKind.DISCLAIMED)) & ~has_claim
        features = [forward_kinds > 0, backward_kinds > 0, is_claimed_by_both, is_disclaimed]
        return np.column_stack(features).astype(np.float32)

    def compute_weights(self, vectors: FeatureMatrix, log_population_sizes: LogOdds) -> LogOdds:
        """Return the weight that gives even odds to a pair with a link in either direction."""
        return np.where(vectors[:, _LINKS].any(axis=1), log_population_sizes, np.nan)

    def adjust_weights(
        self, match_weights: LogOdds, vectors: FeatureMatrix, baseline_margins: FeatureMatrix
    ) -> LogOdds:
        """Make a disclaimed link evidence against the pair."""
        return np.where(vectors[:, _IS_DISCLAIMED] > 0, _DISCLAIMED_WEIGHT, match_weights)

    @staticmethod
    def classify_mutual_links(vectors: FeatureMatrix) -> tuple[Mask, Mask]:
        """Return whether each pair has undisclaimed links in both directions, and whether both claim ownership."""
        return vectors[:, _LINKS].all(axis=1) & (vectors[:, _IS_DISCLAIMED] == 0), vectors[:, _IS_CLAIMED_BY_BOTH] > 0

    def find_affected_accounts(self) -> AccountIndices:
        """Return the accounts whose mutual links may have changed with a same-name account in the latest update."""
        return self._name_index.find_affected_accounts()

    def find_mutual_links(self, account_indices: AccountIndices) -> list[tuple[int, int]]:
        """Return the pairs of active accounts that link to each other, with the first from `account_indices`.

        A pair is omitted if it is disclaimed, or if it rests on a mention and the accounts' names contradict it.
        """
        account_indices = account_indices[self.has_evidence(account_indices)]
        if not account_indices.size:
            return []
        queries, candidates = self._index.find_candidates(
            account_indices, self._other_network_masks, MAX_DECLARED_LINKS, _DECLARED_FLAG
        )
        is_mutual, is_claimed_by_both = self.classify_mutual_links(self.compare_pairs(queries, candidates))
        rows = np.flatnonzero(is_mutual & ~is_claimed_by_both)
        is_mutual[rows] = ~self._name_index.detect_contradictions(
            queries[rows], candidates[rows], self._other_network_masks
        )
        return list(zip(queries[is_mutual].tolist(), candidates[is_mutual].tolist(), strict=True))

    def list_shared_items(self, first_index: int, second_index: int) -> list[Item]:
        """Return one item for each direction in which one account links to the other."""
        items = []
        for source, target in ((first_index, second_index), (second_index, first_index)):
            summary = self._registry.get_card(target)
            target_addresses = derive_own_addresses(summary.network, summary.handle or "", summary.account)
            declared_addresses = extract_declared_addresses(self._registry.get_profile(source))
            matching_addresses = set(declared_addresses) & set(target_addresses)
            if matching_addresses:
                items.append(Item(f"{self._registry.get_name(source)} names {min(matching_addresses)}", 1))
        return items


@kernel
def _find_link_kinds(address_hashes: Ragged, source_indices: AccountIndices, target_indices: AccountIndices) -> Array:
    """Return for each pair the highest `LinkKind` with which the source declares one of the target's own addresses."""
    starts, sizes, hashes = address_hashes
    kinds = np.zeros(len(source_indices), np.int64)
    for pair in range(len(source_indices)):
        source = source_indices[pair]
        target = target_indices[pair]
        for i in range(starts[source], starts[source] + sizes[source]):
            if hashes[i] & _DECLARED_FLAG:
                for j in range(starts[target], starts[target] + sizes[target]):
                    if hashes[j] == hashes[i] & ~(_DECLARED_FLAG | _KIND_MASK):
                        kinds[pair] = max(kinds[pair], hashes[i] & _KIND_MASK)
    return kinds
