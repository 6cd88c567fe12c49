"""The interface through which a Linker finds duplicates."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import numpy as np

from streamer.duplicates.finder import DuplicateFinder
from streamer.duplicates.match_selection import MatchSelector
from streamer.outputs import DuplicateGroup, Output
from streamer.scoring.collective_linker import CollectiveLinker
from streamer.scoring.method import LinkingMethod
from streamer.scoring.model import ModelParameters
from streamer.settings import Settings
from streamer.state.account_features import AccountFeatures


class DuplicateStage:
    """Maintains the `duplicates` table, and keeps duplicates from competing in the matches of `method`."""

    def __init__(self, method: LinkingMethod, settings: Settings) -> None:
        self._method = method
        self.finder = DuplicateFinder(cast(CollectiveLinker, method), settings)  # `Settings` allows no other method.
        self._selector = MatchSelector(method, self.finder.table)

    @property
    def pending_count(self) -> int:
        """The approximate number of accounts to process."""
        return self.finder.pending_count

    @property
    def has_high_priority_work(self) -> bool:
        """Whether any high-priority account is still to be processed."""
        return self.finder.has_high_priority_work

    def apply_features(self, batch: AccountFeatures, is_high_priority: bool) -> None:
        """Apply a batch that the linking method has applied."""
        self.finder.apply_features(batch, is_high_priority)
        self._selector.record_changes(np.concatenate([batch.keys, *batch.partial_keys.values()]))

    def fit_parameters(self) -> ModelParameters:
        """Return the parameters learned from the current accounts, and continue with them."""
        return self.finder.fit_parameters()

    @contextmanager
    def run_step(self, batch_size: int) -> Iterator[None]:
        """Run a step around one of the linking method, which is the body.

        The groups are updated first, so that a new duplicate never competes with a match.
        """
        method = self._method
        is_high_priority = self.has_high_priority_work or method.has_high_priority_work
        if self.has_high_priority_work or not is_high_priority:
            self.finder.run_step(batch_size)
        if self._selector.has_new_groups():
            self._selector.update_selection(is_high_priority)
        round_count = method.finished_round_count
        yield
        if is_high_priority or method.finished_round_count > round_count or not method.pending_count:
            self._selector.update_selection(is_high_priority)
        self._selector.keeps_matches |= not (method.pending_count or self.pending_count)

    def pop_outputs(self, limit: int | None, high_priority_only: bool) -> list[Output]:
        """Return about `limit` of the changes to `duplicates`. It is empty only if none remain."""
        return self.finder.pop_outputs(limit, high_priority_only)

    def build_group_row(self, account_index: int) -> DuplicateGroup | None:
        """Return the group that has the account, if there is one."""
        table = self.finder.table
        group = table.get_group(account_index)
        return table.build_row(group) if group else None
