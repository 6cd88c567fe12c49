"""Reconciliation of the published tables with the outputs of a model epoch's Linker."""

import time
from collections import deque
from collections.abc import Collection
from functools import partial

from streamer.clustering.identities import IdentityClusterer
from streamer.engine.hysteresis import HysteresisFilter
from streamer.engine.linker import Linker
from streamer.engine.output_collector import OutputPosition
from streamer.engine.reconciliation import LINKER_TABLES, build_match_tombstones, build_stale_removals
from streamer.outputs import Match, Output, TombstoneReason, format_row_key
from streamer.runtime.output.tables import OutputTables

MINOR_CHANGES_PER_SECOND = 500
"""The number of vertices whose minor changes are published each second while scoring continues."""
IDLE_SECONDS = 5
"""Once the Linker has changed nothing for this long, all minor changes are published."""
_MINOR_SCHEDULE_INTERVAL_SECONDS = 0.25


class OutputReconciler:
    """Converts a Linker's outputs to the changes that make the published tables equal to them.

    A new Linker has no record of what is published. So the published keys that it has not output are tracked until it
    is first drained. Then comes the cutover: their rows are removed, and the identities are derived from its matches.

    Every change passes `hysteresis` before identities are derived from it. Minor changes, which the Linker defers,
    are published at a limited rate, unless it is idle or `is_flushing`.
    """

    def __init__(self, linker: Linker, tables: OutputTables) -> None:
        self._linker = linker
        self._tables = tables
        self.hysteresis = HysteresisFilter(
            linker.get_threshold,
            tables.read_values,
            partial(build_match_tombstones, linker, tables.compute_account_key),
        )
        self.has_cut_over = False  # Whether the removal of earlier epochs' rows has been scheduled.
        self._is_cutover_published = False
        self.is_flushing = False  # Whether no minor change may be deferred.
        self._clusterer = IdentityClusterer()
        self._stale_keys: dict[str, set[str]] = {}  # By table, until the cutover. See `_load_stale_keys`.
        self._queued_outputs: deque[Output] = deque()
        self._deferred_outputs: dict[tuple[str, str], Output] = {}  # By table and key.
        self.is_drained = False  # Whether the last `pop_outputs` left no change.
        self.published_time = 0.0
        """A `time.monotonic()`: `pop_outputs` has returned the changes of all that was scored before it."""
        self._checkpoints: deque[tuple[float, OutputPosition]] = deque()  # Later values of `published_time`.
        self._last_position = linker.output_position
        self._last_change_time = time.monotonic()  # When `_last_position` was first seen.
        self._minor_schedule_time = time.monotonic()

    @property
    def has_held_changes(self) -> bool:
        """Whether hysteresis holds a change, or the Linker defers a minor one."""
        return bool(self.hysteresis.held_count or self._linker.minor_change_count)

    def pop_outputs(self, limit: int, budget_seconds: float) -> list[Output]:
        """Return about `limit` of the remaining changes, or as many as can be computed in `budget_seconds`."""
        if self.has_cut_over and not (self._queued_outputs or self._is_cutover_published):
            self._tables.finish_cutover(self._linker.model.id)
            self._is_cutover_published = True
        start_time = time.monotonic()
        deadline = start_time + budget_seconds
        self._record_position(start_time)
        self._schedule_minor_changes(start_time)
        self._queued_outputs += self._deferred_outputs.values()
        self._deferred_outputs.clear()
        self.is_drained = False
        outputs: list[Output] = []
        while not (self._queued_outputs or self.is_drained) and len(outputs) < limit and time.monotonic() < deadline:
            linker_outputs = self._linker.pop_outputs(limit, defer_minor=not self.is_flushing)
            outputs += linker_outputs
            self.is_drained = not linker_outputs
        if self.is_drained and not self.has_cut_over:
            self._cut_over(outputs)
            outputs = []
        elif not self._queued_outputs:
            outputs = self._prepare_outputs(outputs, release_limit=limit)
        outputs += [self._queued_outputs.popleft() for _ in range(min(limit, len(self._queued_outputs)))]
        if self._queued_outputs or self.hysteresis.is_release_due:
            self.is_drained = False
        if self.has_cut_over and not self._queued_outputs:
            while self._checkpoints and self._linker.has_output_up_to(self._checkpoints[0][1]):
                self.published_time, _ = self._checkpoints.popleft()
        return outputs

    def pop_high_priority_outputs(self) -> list[Output]:
        """Return the changes that high-priority events have caused, unless earlier outputs must precede them."""
        if self._queued_outputs or self._deferred_outputs:
            return []
        return self._prepare_outputs(self._linker.pop_outputs(high_priority_only=True))

    def pop_early_matches(self, account_names: set[str]) -> list[Output]:
        """Return the match changes of `account_names`, which have high-priority changes, while no epoch is serving.

        A published match that has not been found yet stays, as its evidence may still arrive. A rejected one is
        removed. The other tables' outputs are deferred, as candidate lists may be incomplete.
        """
        rejected_pairs = []
        for first_name, second_name in self._linker.get_rejected_pairs():
            if first_name in account_names or second_name in account_names:
                rejected_pairs += [(first_name, second_name), (second_name, first_name)]
        outputs = self._linker.pop_outputs(high_priority_only=True)
        self._record_outputs(outputs)
        outputs += self._withdraw_displaced_matches(outputs, unknown_account_reason="competitor")
        outputs = self._apply_hysteresis(
            self._withdraw_matches(rejected_pairs, unknown_account_reason="label") + outputs
        )
        for output in outputs:
            if output.table != "matches":
                self._deferred_outputs[output.table, output.key] = output
        return _filter_matches(outputs)

    def _record_position(self, now: float) -> None:
        """Record the position in the Linker's outputs that covers all that was scored before `now`."""
        position = self._linker.output_position
        if self._checkpoints and position == self._last_position:
            self._checkpoints.pop()
        self._checkpoints.append((now, position))
        if position != self._last_position or not self._linker.is_converged:
            self._last_position = position
            self._last_change_time = now

    def _schedule_minor_changes(self, now: float) -> None:
        """Make as many of the Linker's minor changes due as the time since the last such call allows."""
        elapsed_seconds = now - self._minor_schedule_time
        if elapsed_seconds < _MINOR_SCHEDULE_INTERVAL_SECONDS:
            return
        self._minor_schedule_time = now
        if now - self._last_change_time > IDLE_SECONDS:
            self._linker.schedule_minor_changes(self._linker.minor_change_count)
        else:
            self._linker.schedule_minor_changes(int(min(elapsed_seconds, IDLE_SECONDS) * MINOR_CHANGES_PER_SECOND))

    def _prepare_outputs(self, outputs: list[Output], release_limit: int = 0) -> list[Output]:
        """Return the changes to publish for `outputs`, with those to identities or, before the cutover, withdrawals."""
        if self.has_cut_over:
            outputs = self.hysteresis.filter_outputs(outputs, release_limit)
            return outputs + self._clusterer.apply_outputs(outputs, self._linker.get_rejected_pairs())
        self._record_outputs(outputs)
        withdrawals = self._withdraw_displaced_matches(outputs, unknown_account_reason="removed")
        return self._apply_hysteresis(outputs + withdrawals, release_limit)

    def _apply_hysteresis(
        self, outputs: list[Output], release_limit: int = 0, inherited_keys: Collection[str] = ()
    ) -> list[Output]:
        """Filter `outputs` before the cutover, and store the matches from which it derives the identities."""
        outputs = self.hysteresis.filter_outputs(outputs, release_limit, inherited_keys)
        self._clusterer.store_matches(outputs)
        return outputs

    def _load_stale_keys(self, table: str) -> set[str]:
        """Return the keys of `table` that an earlier epoch published, and that the Linker has not output."""
        if table not in self._stale_keys:
            self._stale_keys[table] = self._tables.read_keys(table)
        return self._stale_keys[table]

    def _record_outputs(self, outputs: list[Output]) -> None:
        for table, key, _ in outputs:
            self._load_stale_keys(table).discard(key)

    def _withdraw_displaced_matches(
        self, outputs: list[Output], unknown_account_reason: TombstoneReason
    ) -> list[Output]:
        """Return removals of an earlier epoch's matches to the accounts whose partner changes in `outputs`."""
        if not self._load_stale_keys("matches"):
            return []
        match_outputs = _filter_matches(outputs)
        published_matches = self._tables.read_matches([output.key for output in match_outputs])
        displaced_pairs = []
        for _, key, new_match in match_outputs:
            old_match = published_matches.get(key)
            if not old_match:
                continue
            if not isinstance(new_match, Match) or new_match.other_account != old_match.other_account:
                partner_name = f"{old_match.other_network}/{old_match.other_account}"
                displaced_pairs.append((partner_name, f"{old_match.network}/{old_match.account}"))
        return self._withdraw_matches(displaced_pairs, unknown_account_reason)

    def _withdraw_matches(self, pairs: list[tuple[str, str]], unknown_account_reason: TombstoneReason) -> list[Output]:
        """Return a removal of each pair's match from its first account, where an earlier epoch published one."""
        partners_by_key = {}
        for account_name, partner_name in pairs:
            partner_network, _, partner_account = partner_name.partition("/")
            network, _, account = account_name.partition("/")
            partners_by_key[format_row_key(network, account, partner_network)] = partner_account
        published_matches = self._tables.read_matches([*partners_by_key.keys() & self._load_stale_keys("matches")])
        stale_matches = {
            key: match for key, match in published_matches.items() if match.other_account == partners_by_key[key]
        }
        return build_match_tombstones(
            self._linker, self._tables.compute_account_key, stale_matches, unknown_account_reason
        )

    def _cut_over(self, last_outputs: list[Output]) -> None:
        """Queue the Linker's `last_outputs`, the removal of all rows that it has not output, and the identities."""
        tables = self._tables
        self._record_outputs(last_outputs)
        stale_keys = {table: self._load_stale_keys(table) for table in LINKER_TABLES}
        removals = build_stale_removals(self._linker, tables.compute_account_key, stale_keys, tables.read_matches)
        # Tombstones go first, as the queue is published in several transactions.
        inherited_keys = tables.select_inherited_keys(stale_keys["matches"], self._linker.model.id)
        outputs = self._apply_hysteresis(last_outputs + removals, inherited_keys=inherited_keys)
        self._queued_outputs += sorted(outputs, key=_has_value)
        retained_matches = tables.read_matches(self.hysteresis.get_retained_keys())
        retained_outputs = [Output("matches", key, match) for key, match in retained_matches.items()]
        self._clusterer.load_identities(tables.read_identities())
        self._queued_outputs += self._clusterer.apply_outputs(retained_outputs, self._linker.get_rejected_pairs())
        self._stale_keys.clear()
        self.has_cut_over = True


def _has_value(output: Output) -> bool:
    return output.value is not None


def _filter_matches(outputs: list[Output]) -> list[Output]:
    return [output for output in outputs if output.table == "matches"]
