"""Hysteresis of the published matches, for the periods in which their probabilities are unstable."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from streamer.assignment.constraints import DECLARED_PROBABILITY
from streamer.outputs import Candidates, Match, MatchTombstone, Output, format_match_key, format_reverse_key

ENTRY_ODDS_FACTOR = 10
"""A new match is published at once if its odds are this multiple of the threshold's."""
MIN_RETENTION_PROBABILITY = 0.5
_RETAINABLE_REASONS = ("evidence", "competitor", "model")

type RowReader = Callable[[str, Sequence[str]], Mapping[str, Any]]
"""Takes a table's name and keys, and returns the published rows of those keys that have one."""


class HysteresisFilter:
    """Delays the marginal changes to `matches` among one Linker's outputs, while it `is_enabled`.

    A new match is held until it has ENTRY_ODDS_FACTOR times the odds of the threshold. A tombstone is held while the
    pair is under the threshold, but still the best candidate of both accounts and more probable than not. Constraints
    are never delayed. Only the latest output of a key is held, so once all are released the tables equal the
    Linker's.

    The exception is an *inherited* match: one that an earlier Linker of the same model published. Anchor propagation
    has several fixed points, so a rebuilt Linker can score it lower on the same data. Its tombstone is held by the
    same rule even while the filter is disabled.

    Publish the result of each call before the next call, as the filter reads the tables with `read_rows`.
    """

    def __init__(
        self,
        get_threshold: Callable[[str, str], float],
        read_rows: RowReader,
        build_tombstones: Callable[[Mapping[str, Match]], list[Output]],
    ) -> None:
        """`get_threshold` takes two networks. `build_tombstones` gives published matches their current reasons."""
        self.is_enabled = False
        self._get_threshold = get_threshold
        self._read_rows = read_rows
        self._build_tombstones = build_tombstones
        self._held_outputs: dict[str, Output] = {}  # By key of `matches`.
        self._inherited_keys: set[str] = set()  # A subset of the keys of `_held_outputs`.

    @property
    def held_count(self) -> int:
        """The number of rows of `matches` whose latest output is held, other than inherited matches."""
        return len(self._held_outputs) - len(self._inherited_keys)

    @property
    def is_release_due(self) -> bool:
        """Whether it is disabled, and still holds outputs."""
        return not self.is_enabled and self.held_count > 0

    def filter_outputs(
        self, outputs: list[Output], release_limit: int | None = 0, inherited_keys: Collection[str] = ()
    ) -> list[Output]:
        """Return the changes to publish for the Linker's `outputs`, including any held outputs that they release.

        While the filter is disabled, about `release_limit` further outputs are released, or all if it is None.
        `inherited_keys` are those of the tombstones in `outputs` that remove an inherited match.
        """
        if not (self.is_enabled or inherited_keys or self._affects_held_outputs(outputs)):
            return outputs
        releasable_keys = (key for key in self._held_outputs if key not in self._inherited_keys)
        keys = [] if self.is_enabled else list(islice(releasable_keys, release_limit))
        new_keys = set()
        other_outputs = []
        candidate_rows = {}
        for output in outputs:
            if output.table == "matches":
                self._held_outputs[output.key] = output
                new_keys.add(output.key)
                keys.append(output.key)
            else:
                other_outputs.append(output)
                if output.table == "candidates":
                    candidate_rows[output.key] = output.value
        keys += [key for key in candidate_rows if key in self._held_outputs]
        self._inherited_keys -= new_keys
        self._inherited_keys.update(inherited_keys)

        matches = _TableView("matches", self._read_rows, {})
        candidates = _TableView("candidates", self._read_rows, candidate_rows)
        match_outputs: dict[str, Output] = {}
        while keys:
            keys = self._evaluate_keys([*dict.fromkeys(keys)], matches, candidates, match_outputs)

        # The reason of a held tombstone can be out of date, as when an account was erased in the meantime.
        delayed_keys = {key for key, output in match_outputs.items() if not output.value} - new_keys
        delayed_matches = {key: match for key in delayed_keys if (match := matches.published_rows.get(key))}
        match_outputs |= {tombstone.key: tombstone for tombstone in self._build_tombstones(delayed_matches)}
        return [*match_outputs.values(), *other_outputs]

    def get_retained_keys(self) -> list[str]:
        """Return the keys of the published matches whose tombstones are held."""
        return [key for key, output in self._held_outputs.items() if output.value is None]

    def _affects_held_outputs(self, outputs: list[Output]) -> bool:
        """Return whether the disabled filter may release an output, given the Linker's `outputs`."""
        if self.held_count:
            return True
        return bool(self._inherited_keys) and any(output.key in self._inherited_keys for output in outputs)

    def _evaluate_keys(
        self, keys: list[str], matches: _TableView, candidates: _TableView, match_outputs: dict[str, Output]
    ) -> list[str]:
        """Move the held outputs of `keys` that are not marginal to `match_outputs`.

        Returns the keys to evaluate next: those of the other rows of the pairs that changed, if they are held.
        """
        held_outputs = [self._held_outputs[key] for key in keys if key in self._held_outputs]
        matches.load_rows(keys)
        matches.load_rows(key for output in held_outputs for key in _list_reverse_keys(output, matches))
        candidates.load_rows(output.key for output in held_outputs if not output.value and matches.rows[output.key])
        next_keys = []
        for output in held_outputs:
            key = output.key
            old_match = matches.rows[key]
            new_match = output.value
            is_retainable = output.reason in _RETAINABLE_REASONS
            if isinstance(new_match, Match) and not self._can_publish(new_match, matches):
                if not old_match:
                    continue
                output = MatchTombstone(key, "competitor")
            elif old_match and is_retainable and self._can_retain(old_match, matches, candidates.rows[key]):
                continue
            else:
                del self._held_outputs[key]
                self._inherited_keys.discard(key)
            if old_match or new_match:
                next_keys += _list_reverse_keys(output, matches)
                matches.rows[key] = output.value
                match_outputs[key] = output
        return [key for key in next_keys if key in self._held_outputs]

    def _can_publish(self, match: Match, matches: _TableView) -> bool:
        """Return whether `match` is far enough above the threshold, or either row of its pair is published."""
        if not self.is_enabled:
            return True
        threshold = self._get_threshold(match.network, match.other_network)
        entry_probability = ENTRY_ODDS_FACTOR * threshold / (ENTRY_ODDS_FACTOR * threshold + 1 - threshold)
        if match.probability >= min(entry_probability, DECLARED_PROBABILITY):
            return True
        old_match = matches.rows[format_match_key(match)]
        return (old_match and old_match.other_account == match.other_account) or _has_reverse_row(match, matches)

    def _can_retain(self, match: Match, matches: _TableView, candidate_row: Candidates | None) -> bool:
        """Return whether the published `match` is inferred, and has only slipped under the threshold."""
        is_applicable = self.is_enabled or format_match_key(match) in self._inherited_keys
        if not is_applicable or is_constraint(match) or not candidate_row or not _has_reverse_row(match, matches):
            return False
        best_candidate = candidate_row.candidates[0]
        threshold = self._get_threshold(match.network, match.other_network)
        return (
            best_candidate.account == match.other_account
            and MIN_RETENTION_PROBABILITY <= best_candidate.probability <= threshold <= match.probability
        )


class _TableView:
    """A published table as it is after the changes of one call. `rows` has None for a key with no row."""

    def __init__(self, table: str, read_rows: RowReader, changed_rows: dict[str, Any]) -> None:
        self.rows = changed_rows
        self.published_rows: dict[str, Any] = {}  # Those that were read, without the changes.
        self._table = table
        self._read_rows = read_rows

    def load_rows(self, keys: Iterable[str]) -> None:
        """Add the published rows of those `keys` that are not in `rows`."""
        missing_keys = [key for key in keys if key not in self.rows]
        published_rows = self._read_rows(self._table, missing_keys)
        self.published_rows |= published_rows
        self.rows |= {key: published_rows.get(key) for key in missing_keys}


def is_constraint(match: Match) -> bool:
    """Return whether a label or links that both accounts declare made `match`."""
    return match.probability >= DECLARED_PROBABILITY and match.evidence.keys() <= {"declared"}


def _list_reverse_keys(output: Output, matches: _TableView) -> list[str]:
    """Return the reverse keys of the match in `output` and of the published one that it replaces."""
    return [format_reverse_key(match) for match in (output.value, matches.rows[output.key]) if isinstance(match, Match)]


def _has_reverse_row(match: Match, matches: _TableView) -> bool:
    reverse_match = matches.rows[format_reverse_key(match)]
    return reverse_match is not None and reverse_match.other_account == match.account
