"""Keeps the groups of duplicates up to date."""

import numpy as np

from streamer import limits
from streamer.arrays import EMPTY_INDICES, Ragged, ensure_capacity, union_sorted
from streamer.arrays.index_queue import IndexQueue
from streamer.arrays.pair_codes import PairCodes, decode_pairs, encode_pairs, encode_unordered_pairs
from streamer.arrays.probabilities import compute_log_odds, compute_probabilities
from streamer.arrays.types import AccountIndices, CountArray, Indices, LogOdds
from streamer.duplicates.account_order import sort_accounts
from streamer.duplicates.clustering import assign_blocks, cluster_blocks, list_block_pairs
from streamer.duplicates.edge_store import Edges, EdgeStore
from streamer.duplicates.follows import FollowComparator
from streamer.duplicates.group_table import GroupTable
from streamer.duplicates.parameters import ATTRIBUTES_GROUP_NAME, DuplicateParameters
from streamer.duplicates.scorer import DuplicateScorer
from streamer.duplicates.training import fit_duplicate_parameters
from streamer.outputs import MAX_ROW_BYTES, Output
from streamer.scoring.collective_linker import CollectiveLinker
from streamer.scoring.model import REFIT_GROWTH_FACTOR, ModelParameters
from streamer.settings import Settings
from streamer.state.account_features import AccountFeatures

TOP_K = 6
"""The number of an account's candidates for each kind of evidence."""
_ID_LENGTH_PER_ACCOUNT = MAX_ROW_BYTES // limits.MAX_DUPLICATE_GROUP_SIZE // 7
"""A longer id counts as several accounts of a block, so that a row fits even if JSON escapes every character."""
_ACCOUNTS_PER_CLUSTERED_ACCOUNT = 4
"""Clustering an account, with its component, takes about as long as searching for this many."""
_UNCLUSTERED = 0


class DuplicateFinder:
    """Groups the accounts of one owner on each network of the setting `duplicates`.

    A changed account is searched for candidates, and its pairs that reach the threshold replace its edges. The
    connected components around it are then divided into blocks of bounded size. In each block that changed, every
    pair is scored, and the accounts are clustered.
    """

    def __init__(self, method: CollectiveLinker, settings: Settings) -> None:
        self.method = method
        self.threshold = settings.threshold
        self.scorer = DuplicateScorer(method, settings)
        self.table = GroupTable(method.registry)
        self._registry = method.registry
        self._min_score = compute_log_odds(settings.threshold)
        self._edges = EdgeStore()
        self._high_priority_queue = IndexQueue()
        self._search_queue = IndexQueue()
        self._cluster_queue = IndexQueue()
        self._round_end_count = 0  # Accounts are clustered once the search queue has this `popped_count`.
        self._has_high_priority_outputs = False
        self._model_networks = self.scorer.parameters.networks  # Those for which the model has parameters.
        self._fitted_account_count = 0  # As of the last `_fit_missing_parameters`.
        self._search_count = 0
        self._full_search_count = 0  # `_search_count` when every account was last queued.
        self._changed_batches: list[AccountIndices] = []  # From the linking method, since the last `apply_features`.
        method.change_listener = self._record_changes
        # By account:
        self._visibilities = np.zeros(0, np.int8)  # 0 if it is inactive, 2 if it is discoverable, and otherwise 1.
        self._changed_counts = np.zeros(0, np.int64)  # `_search_count` at its last change.
        self._searched_counts = np.zeros(0, np.int64)  # `_search_count` after its last search.
        self._needs_clustering = np.zeros(0, bool)  # It is false once another account's component has included it.
        self._block_digests = np.zeros(0, np.uint64)  # Of the block in which it was last clustered, or _UNCLUSTERED.

    @property
    def pending_count(self) -> int:
        """The approximate number of accounts to search or to cluster."""
        return len(self._high_priority_queue) + len(self._search_queue) + len(self._cluster_queue)

    @property
    def has_high_priority_work(self) -> bool:
        """Whether any high-priority account is still to be searched."""
        return len(self._high_priority_queue) > 0

    def apply_features(self, batch: AccountFeatures, is_high_priority: bool) -> None:
        """Queue the accounts of a batch that the linking method has applied."""
        self.scorer.ensure_capacity()
        self.table.ensure_capacity()
        self._visibilities = ensure_capacity(self._visibilities, len(self._registry))
        self._changed_counts = ensure_capacity(self._changed_counts, len(self._registry))
        self._searched_counts = ensure_capacity(self._searched_counts, len(self._registry))
        self._needs_clustering = ensure_capacity(self._needs_clustering, len(self._registry))
        self._block_digests = ensure_capacity(self._block_digests, len(self._registry))
        self._update_accounts(self._registry.key_index.get(batch.keys), batch.features, is_high_priority)
        for kind_name, keys in batch.partial_keys.items():
            account_indices = self._registry.find_account_indices(keys)
            self._update_accounts(account_indices, batch.partial_features[kind_name], is_high_priority)
        changed_indices = union_sorted(EMPTY_INDICES, *self._changed_batches)
        self._changed_batches = []
        changed_indices = changed_indices[self._visibilities[changed_indices] > 0]
        is_in_batch = np.isin(changed_indices, self._registry.key_index.get(batch.keys), kind="table")
        self._queue_accounts(changed_indices[~is_in_batch], is_high_priority=False)

    def fit_parameters(self) -> ModelParameters:
        """Return the parameters learned from the current accounts, and score every account with them."""
        self._refit_parameters()
        self._model_networks = self.scorer.parameters.networks
        return {
            DuplicateParameters.GROUP_NAME: self.scorer.parameters.arrays,
            ATTRIBUTES_GROUP_NAME: self.scorer.attribute_parameters,
        }

    def run_step(self, batch_size: int) -> None:
        """Do about as much work as searching for `batch_size` accounts, high-priority accounts first."""
        if not self.pending_count:
            return
        self._fit_missing_parameters()
        if self.has_high_priority_work:
            self._cluster_accounts(self._search_accounts(self._high_priority_queue.pop_indices(batch_size)))
            self._has_high_priority_outputs = True
            return
        queue = self._search_queue
        if not self._cluster_queue:
            self._round_end_count = queue.pushed_count
        search_count = min(self._round_end_count - queue.popped_count, batch_size)
        if search_count:
            self._cluster_queue.push_indices(self._search_accounts(queue.pop_indices(search_count)))
        if queue.popped_count == self._round_end_count:
            self._cluster_accounts(self._cluster_queue.pop_indices(batch_size // _ACCOUNTS_PER_CLUSTERED_ACCOUNT + 1))

    def pop_outputs(self, limit: int | None, high_priority_only: bool) -> list[Output]:
        """Return about `limit` of the changes to `duplicates`. It is empty only if none remain."""
        if not high_priority_only:
            return self.table.pop_outputs(limit)
        if not self._has_high_priority_outputs:
            return []
        self._has_high_priority_outputs = False
        return self.table.pop_outputs(None)

    def _record_changes(self, kind_name: str, account_indices: AccountIndices) -> None:
        """Record accounts whose evidence changed. They can be outside the batch, as when a value became frequent."""
        if kind_name != FollowComparator.name:
            self._changed_batches.append(account_indices)

    def _update_accounts(
        self, account_indices: AccountIndices, features: dict[str, Ragged], is_high_priority: bool
    ) -> None:
        """Apply an update with a row for each of `account_indices`, in which -1 is an unknown account."""
        rows = np.flatnonzero(account_indices >= 0)
        rows = rows[self.scorer.are_in_scope(account_indices[rows])]
        if not len(rows):
            return
        account_indices = account_indices[rows]
        self.scorer.update_accounts(account_indices, features["ties"].take(rows) if "ties" in features else None)
        self._queue_accounts(account_indices, is_high_priority)

        registry = self._registry
        visibilities = registry.is_active[account_indices].astype(np.int8) + registry.is_discoverable[account_indices]
        hidden_indices = account_indices[visibilities < self._visibilities[account_indices]]
        self._visibilities[account_indices] = visibilities
        if len(hidden_indices):  # No later output may list them. Their neighbours need another search.
            self.table.remove_accounts(hidden_indices)
            self._queue_accounts(self._edges.remove_edges(hidden_indices).second_indices, is_high_priority)

    def _fit_missing_parameters(self) -> None:
        """Fit the parameters as the data grows, if the model has none for some network, as a pinned one may not."""
        if set(self.scorer.list_networks()).issubset(self._model_networks):
            return
        account_count = int(np.count_nonzero(self._visibilities))
        if account_count > REFIT_GROWTH_FACTOR * self._fitted_account_count:
            self._fitted_account_count = account_count
            self._refit_parameters()

    def _refit_parameters(self) -> None:
        fit_duplicate_parameters(self.scorer, self.method)
        self._full_search_count = self._search_count
        self._queue_accounts(np.flatnonzero(self._visibilities), is_high_priority=False)

    def _queue_accounts(self, account_indices: AccountIndices, is_high_priority: bool) -> None:
        """Schedule a search for these accounts, whose scores may have changed."""
        queue = self._high_priority_queue if is_high_priority else self._search_queue
        queue.push_indices(account_indices)
        self._changed_counts[account_indices] = self._search_count

    def _search_accounts(self, account_indices: AccountIndices) -> AccountIndices:
        """Replace the edges of these accounts. Returns the accounts around which the groups may have changed."""
        previous_edges = self._edges.remove_edges(account_indices)
        previous_codes = encode_unordered_pairs(previous_edges.first_indices, previous_edges.second_indices)
        confirmed_codes = self._list_confirmed_pairs(account_indices)
        is_in_full_search = self._changed_counts[account_indices] == self._full_search_count
        candidate_codes = encode_unordered_pairs(
            *self.scorer.find_candidates(account_indices, TOP_K, is_in_full_search)
        )
        codes = union_sorted(previous_codes, confirmed_codes, candidate_codes)
        first_indices, second_indices = decode_pairs(codes)

        # An edge keeps its score if its other account was searched after the last change of both.
        last_changes = self._changed_counts[np.stack(previous_edges[:2])].max(axis=0)
        is_current = self._searched_counts[previous_edges.second_indices] > last_changes
        scores = np.full(len(codes), np.nan, np.float32)
        scores[codes.searchsorted(previous_codes[is_current])] = previous_edges.scores[is_current]
        scores[codes.searchsorted(confirmed_codes)] = np.inf
        self._complete_scores(first_indices, second_indices, scores)
        is_edge = scores >= self._min_score
        self._edges.add_edges(Edges(first_indices[is_edge], second_indices[is_edge], scores[is_edge]))

        self._search_count += 1
        self._searched_counts[account_indices] = self._search_count
        self._block_digests[account_indices] = _UNCLUSTERED
        affected_indices = union_sorted(account_indices, previous_edges.second_indices)
        self._needs_clustering[affected_indices] = True
        return affected_indices

    def _list_confirmed_pairs(self, account_indices: AccountIndices) -> PairCodes:
        """Return the pairs of active accounts on one network that have one of these, and that a label confirms."""
        first_indices, second_indices = self.method.matcher.constraints.list_confirmed_pairs(account_indices)
        registry = self._registry
        is_valid = registry.is_active[first_indices] & registry.is_active[second_indices]
        is_valid &= registry.network_indices[first_indices] == registry.network_indices[second_indices]
        return encode_unordered_pairs(first_indices[is_valid], second_indices[is_valid])

    def _complete_scores(self, first_indices: AccountIndices, second_indices: AccountIndices, scores: LogOdds) -> None:
        """Score the pairs that have NaN in `scores`, and give minus infinity to those that a label rejects."""
        rows = np.flatnonzero(np.isnan(scores))
        scores[rows] = self.scorer.score_pairs(first_indices[rows], second_indices[rows])
        scores[self.method.matcher.are_cannot_links(first_indices, second_indices)] = -np.inf

    def _cluster_accounts(self, account_indices: AccountIndices) -> None:
        """Update the groups in the connected components of these accounts."""
        account_indices = self._edges.find_connected_accounts(account_indices[self._needs_clustering[account_indices]])
        self._needs_clustering[account_indices] = False
        members, block_sizes = self._select_changed_blocks(account_indices)
        if not len(members):
            return
        first_rows, second_rows = list_block_pairs(block_sizes)
        first_indices = members[first_rows]
        second_indices = members[second_rows]
        scores = self._edges.get_scores(first_indices, second_indices)
        self._complete_scores(first_indices, second_indices, scores)
        leader_rows, linkages = cluster_blocks(block_sizes, scores, self._min_score)
        self.table.replace_groups(members, leader_rows, compute_probabilities(linkages))

    def _select_changed_blocks(self, account_indices: AccountIndices) -> tuple[AccountIndices, CountArray]:
        """Divide whole components into blocks. Returns the accounts and the sizes of those that have changed.

        The accounts of a block are consecutive, and in the order of `sort_accounts`.
        """
        members = sort_accounts(self._registry, account_indices)
        blocks = self._assign_blocks(members)
        digests = np.ones(len(members), np.uint64)
        np.add.at(digests, blocks, self.scorer.get_id_hashes(members))
        is_changed_block = np.zeros(len(members), bool)
        is_changed_block[blocks[self._block_digests[members] != digests[blocks]]] = True
        self._block_digests[members] = digests[blocks]
        rows = np.flatnonzero(is_changed_block[blocks])
        rows = rows[np.argsort(blocks[rows], kind="stable")]
        _, block_sizes = np.unique(blocks[rows], return_counts=True)
        return members[rows], block_sizes

    def _assign_blocks(self, members: AccountIndices) -> Indices:
        """Return the block of each account of whole components. The weakest edges are cut to bound a block's size."""
        edges = self._edges.list_edges(members)
        rows_by_index = np.argsort(members)
        first_rows, second_rows = rows_by_index[members[rows_by_index].searchsorted(edges[:2])]
        is_forward = first_rows < second_rows
        codes = encode_pairs(first_rows[is_forward], second_rows[is_forward])
        codes = codes[np.lexsort((codes, -edges.scores[is_forward]))]
        id_lengths = np.fromiter(map(len, self._registry.account_ids[members]), np.int64, len(members))
        costs = id_lengths // _ID_LENGTH_PER_ACCOUNT + 1
        return assign_blocks(*decode_pairs(codes), costs, limits.MAX_DUPLICATE_GROUP_SIZE)
