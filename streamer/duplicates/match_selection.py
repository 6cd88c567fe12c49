"""Keeps the duplicates of an account from competing with it for its match on another network."""

from collections import defaultdict
from itertools import product

import numpy as np

from streamer.arrays import EMPTY_INDICES, union_sorted
from streamer.arrays.pair_codes import PairCodes, decode_pairs, encode_unordered_pairs
from streamer.arrays.probabilities import compute_log_odds
from streamer.arrays.types import AccountIndices, AccountKeys, Mask, PairIndices
from streamer.assignment.candidate_ranking import find_matches
from streamer.assignment.constraints import AccountIndexPair, sort_pair
from streamer.duplicates.account_order import get_age_key
from streamer.duplicates.group_table import NO_GROUP, GroupTable
from streamer.scoring.method import LinkingMethod

MIN_CONTENDER_PROBABILITY = 0.005
"""A pair with a lower probability lowers that of no competitor noticeably."""
SCORE_TOLERANCE = 1.0
"""An older pair is selected if its score is at most this much below that of the best."""


class MatchSelector:
    """Selects one cross-network pair between a group of duplicates and another account or group.

    The other pairs between them are suppressed, so the matching never sees them. A match stays selected. Otherwise the
    oldest accounts are, among those whose score reaches the threshold or is about the best.
    """

    def __init__(self, method: LinkingMethod, table: GroupTable) -> None:
        self._method = method
        self._table = table
        self._selected_codes: PairCodes = EMPTY_INDICES
        self._changed_leaders: set[int] = set()  # Of the accounts updated since the linking method last converged.
        self._table_version = 0
        self.keeps_matches = False  # Until all stages have converged once, a match may be due to the order of scoring.

    def record_changes(self, keys: AccountKeys) -> None:
        """Have the selected pairs of these accounts' groups selected again, unless they are matches."""
        if len(self._selected_codes):
            account_indices = self._method.registry.key_index.get(keys)
            leaders = self._get_leaders(account_indices[account_indices >= 0])
            is_affected = np.isin(leaders, self._get_leaders(np.concatenate(decode_pairs(self._selected_codes))))
            self._changed_leaders.update(leaders[is_affected].tolist())

    def has_new_groups(self) -> bool:
        """Return whether a group has changed since the last `update_selection`."""
        return self._table_version != self._table.version

    def update_selection(self, is_high_priority: bool) -> None:
        """Select pairs from the current groups and scores, and pass the suppressed pairs to the linking method."""
        method = self._method
        has_new_groups = self.has_new_groups()
        self._table_version = self._table.version
        if len(method.registry.networks) < 2:
            return
        self._table.ensure_capacity()
        kept_codes = self._filter_selected_pairs()
        selected_codes = union_sorted(kept_codes, self._select_new_pairs(kept_codes))
        if has_new_groups or not np.array_equal(selected_codes, self._selected_codes):
            self._selected_codes = selected_codes
            method.suppress_pairs(self._list_suppressed_pairs(), is_high_priority)
        if not method.pending_count:
            self._changed_leaders.clear()

    def _get_leaders(self, account_indices: AccountIndices) -> AccountIndices:
        """Return the leader of each account's group, or the account itself if it has none."""
        leaders = self._table.leader_indices[account_indices]
        return np.where(leaders == NO_GROUP, account_indices, leaders)

    def _encode_group_pairs(self, first_indices: AccountIndices, second_indices: AccountIndices) -> PairCodes:
        return encode_unordered_pairs(self._get_leaders(first_indices), self._get_leaders(second_indices))

    def _are_matched(self, first_indices: AccountIndices, second_indices: AccountIndices) -> Mask:
        matcher = self._method.matcher
        networks = matcher.registry.network_indices
        first_vertices = matcher.graph.get_or_add_vertices(first_indices, networks[second_indices])
        second_vertices = matcher.graph.get_or_add_vertices(second_indices, networks[first_indices])
        return find_matches(matcher, first_vertices).partner_vertices == second_vertices

    def _filter_selected_pairs(self) -> PairCodes:
        """Return the selected pairs that stay: at most one for two groups, and none that a change has unmatched."""
        codes = self._selected_codes
        account_indices = np.stack(decode_pairs(codes))
        leaders = self._get_leaders(account_indices)
        is_matched = self._are_matched(*account_indices)
        is_kept = is_matched | ~np.isin(leaders, list(self._changed_leaders)).any(axis=0)
        is_kept &= (self._table.leader_indices[account_indices] != NO_GROUP).any(axis=0)
        self._changed_leaders.difference_update(leaders[:, ~is_kept].ravel().tolist())
        rows = np.concatenate([np.flatnonzero(is_kept & is_matched), np.flatnonzero(is_kept & ~is_matched)])
        _, first_positions = np.unique(encode_unordered_pairs(*leaders[:, rows]), return_index=True)
        return codes[rows[first_positions]]

    def _select_new_pairs(self, selected_codes: PairCodes) -> PairCodes:
        """Return a pair for each two groups that have none in `selected_codes`, and have a match or several pairs."""
        graph = self._method.matcher.graph
        grouped_indices = np.flatnonzero(self._table.leader_indices != NO_GROUP)
        pairs = graph.get_unpruned_pairs_at(graph.get_account_vertices(grouped_indices))
        pairs = pairs[graph.probabilities[pairs] >= MIN_CONTENDER_PROBABILITY]
        group_codes = self._encode_group_pairs(*graph.get_pair_accounts(pairs).T)
        is_new = ~np.isin(group_codes, self._encode_group_pairs(*decode_pairs(selected_codes)))
        pairs = pairs[is_new]
        group_codes = group_codes[is_new]
        is_matched = self._are_matched(*graph.get_pair_accounts(pairs).T)
        _, inverse, counts = np.unique(group_codes, return_inverse=True, return_counts=True)

        rows_by_group_code = defaultdict(list)
        for row in np.flatnonzero(is_matched | (counts[inverse] > 1)).tolist():
            rows_by_group_code[group_codes[row]].append(row)
        new_pairs = [self._select_pair(pairs[rows], is_matched[rows]) for rows in rows_by_group_code.values()]
        return encode_unordered_pairs(*graph.get_pair_accounts(np.array(new_pairs, np.int64)).T)

    def _select_pair(self, pairs: PairIndices, is_matched: Mask) -> int:
        """Return the one of `pairs` to keep. All join the same two groups."""
        matcher = self._method.matcher
        graph = matcher.graph
        if self.keeps_matches and is_matched.any():
            pairs = pairs[is_matched]
        scores = graph.scores[pairs]
        threshold = float(matcher.get_thresholds(graph.get_endpoints(pairs)[:, 0])[0])
        pairs = pairs[scores >= min(float(scores.max()) - SCORE_TOLERANCE, compute_log_odds(threshold))]
        age_keys = [
            [get_age_key(matcher.registry, account_index) for account_index in account_indices]
            for account_indices in graph.get_pair_accounts(pairs).tolist()
        ]
        return int(pairs[age_keys.index(min(age_keys))])

    def _list_suppressed_pairs(self) -> set[AccountIndexPair]:
        suppressed_pairs = set()
        for selected_pair in zip(*(indices.tolist() for indices in decode_pairs(self._selected_codes)), strict=True):
            for pair in product(*map(self._get_members, selected_pair)):
                if pair != selected_pair:
                    suppressed_pairs.add(sort_pair(*pair))
        return suppressed_pairs

    def _get_members(self, account_index: int) -> tuple[int, ...]:
        group = self._table.get_group(account_index)
        return group.members if group else (account_index,)
