"""A synthetic data set: its events, labels and ground truth."""

import csv
import gzip
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, combinations
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamer.arrays import Array
from streamer.simulation.activity import ActivityGenerator, EventColumns
from streamer.simulation.bare_ids import BareFollowGenerator
from streamer.simulation.config import Shape
from streamer.simulation.labels import select_labelled_owners
from streamer.simulation.population import NO_ACCOUNT, SyntheticPopulation
from streamer.simulation.profiles import ProfileFields, generate_profiles
from streamer.simulation.random import RandomStream, create_rng
from streamer.simulation.text import TextGenerator

_EVENTS_PER_INTERVAL = 20_000
_MAX_BARE_FOLLOWS_PER_INTERVAL = 10 * _EVENTS_PER_INTERVAL
_MAX_BATCH_SIZE = 2 * _EVENTS_PER_INTERVAL
_SIGN_UP_FRACTION = 0.1
"""The initial fraction of the time span in which profiles are created, if there are other events too."""
_SECONDS_PER_DAY = 86_400
_TRUTH_COLUMNS = ("network", "account", "other_network", "other_account")
_ENTITY_COLUMNS = ("network", "account", "entity")

type TruePair = tuple[str, str, str, str]
"""Two accounts of one owner, as the values of `_TRUTH_COLUMNS`."""
type AccountName = tuple[str, str]
"""A network and an account id."""


class Clone(NamedTuple):
    """An account that copies the profile of `victim`. If `is_silent`, that profile is its only event."""

    account: AccountName
    victim: AccountName
    is_silent: bool


class World:
    """The synthetic data set that `shape` configures. Equal shapes give equal events.

    Events are generated on demand, so memory grows with the number of accounts and not with the number of events.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self._population = SyntheticPopulation(shape)
        self._text_generator = TextGenerator(shape, self._population)
        self._account_json_fields = _encode_account_fields(self._population)
        rng = create_rng(shape.seed, RandomStream.DATASET)
        profiles = generate_profiles(shape, self._population, self._text_generator)
        label_draws = rng.random(self._population.owner_count)
        self._is_owner_labelled = select_labelled_owners(shape, self._population, profiles, label_draws)

        has_activity = shape.posts + shape.follows > 0
        event_count = shape.events - shape.bare_id_count
        self._profile_events = self._generate_profile_events(profiles, event_count, rng, has_activity)
        self._activity_count = event_count - len(self._profile_events.accounts) if has_activity else 0
        placeholder_accounts = np.array(profiles.placeholder_accounts, np.int64)
        self._placeholder_accounts = np.intersect1d(placeholder_accounts, self._profile_events.accounts)

        # By account, whether an event names it. Unless all have a profile, this is known only after a full pass.
        self._is_in_events: Array | None = None
        if len(np.unique(self._profile_events.accounts)) == shape.accounts:
            self._is_in_events = np.ones(shape.accounts, bool)

    def __len__(self) -> int:
        """Return the number of events, excluding labels."""
        return len(self._profile_events.accounts) + self._activity_count + self.shape.bare_id_count

    def batches(self) -> Iterator[list[bytes]]:
        """Yield the events as batches of JSON records, in time order."""
        for interval_events in self._generate_intervals():
            records = [record for events in interval_events for record in self._encode_events(events)]
            days = np.concatenate([events.days for events in interval_events])
            time_order = np.argsort(days, kind="stable").tolist()
            for indices in batched(time_order, _MAX_BATCH_SIZE, strict=False):
                yield [records[index] for index in indices]

    def records(self) -> list[bytes]:
        """Return all events as JSON records, in time order."""
        return [record for batch in self.batches() for record in batch]

    def pairs(self) -> list[TruePair]:
        """Return every pair of accounts that have the same owner and both appear in the events."""
        return self._list_true_pairs(np.ones_like(self._is_owner_labelled))

    def truth(self) -> list[TruePair]:
        """Return the held-out pairs: those of `pairs` that are not in `labels`."""
        return self._list_true_pairs(~self._is_owner_labelled)

    def labels(self) -> list[bytes]:
        """Return the pairs of the labelled owners as JSON `label` events."""
        [start_time] = self._format_times(np.zeros(1))
        return [
            f'{{"type":"label","network":"{network}","account":"{account}","time":"{start_time}Z",'
            f'"other_network":"{other_network}","other_account":"{other_account}","same":true}}'.encode()
            for network, account, other_network, other_account in self._list_true_pairs(self._is_owner_labelled)
        ]

    def list_entities(self) -> list[tuple[str, str, str]]:
        """Return the network, the id and the owner of each account that appears in the events."""
        accounts = np.flatnonzero(self._get_observed_mask()).tolist()
        return sorted((*self._get_name(account), str(self._population.owner[account])) for account in accounts)

    def list_clones(self) -> list[Clone]:
        """Return the clones that appear in the events. They are in no true pair."""
        roles = self._population.roles
        clones = np.flatnonzero(roles.is_clone & self._get_observed_mask()).tolist()
        return [
            Clone(self._get_name(clone), self._get_name(roles.victims[clone]), is_silent=not roles.is_scammer[clone])
            for clone in clones
        ]

    def list_bots(self) -> list[AccountName]:
        """Return the bots that appear in the events. They are in no true pair."""
        bots = np.flatnonzero(self._population.roles.is_bot & self._get_observed_mask())
        return [self._get_name(bot) for bot in bots.tolist()]

    def list_placeholders(self) -> list[AccountName]:
        """Return the accounts whose handle or display name is a placeholder. They keep their true pairs."""
        return [self._get_name(account) for account in self._placeholder_accounts.tolist()]

    def write(self, output_directory: Path, on_progress: Callable[[int], None] = lambda event_count: None) -> None:
        """Write `events.jsonl.gz`, `labels.jsonl` and `truth.csv` to `output_directory`.

        With `Shape.duplicates` it also writes `entities.csv`.
        `on_progress` is called after each batch with the number of events so far.
        """
        output_directory.mkdir(parents=True, exist_ok=True)
        self._write_events(output_directory / "events.jsonl.gz", on_progress)
        (output_directory / "labels.jsonl").write_bytes(_join_lines(self.labels()))
        _write_csv(output_directory / "truth.csv", [_TRUTH_COLUMNS, *self.truth()])
        if self.shape.duplicates:
            _write_csv(output_directory / "entities.csv", [_ENTITY_COLUMNS, *self.list_entities()])

    def _write_events(self, path: Path, on_progress: Callable[[int], None]) -> None:
        """Write the events to `path`, compressing each batch in a second thread while the next is generated."""
        with gzip.GzipFile(path, "wb", compresslevel=1, mtime=0) as file, ThreadPoolExecutor(1) as executor:
            event_count = 0
            pending_write = executor.submit(file.write, b"")
            for batch in self.batches():
                pending_write.result()
                pending_write = executor.submit(file.write, _join_lines(batch))
                event_count += len(batch)
                on_progress(event_count)
            pending_write.result()

    def _generate_profile_events(
        self, profiles: ProfileFields, event_count: int, rng: np.random.Generator, has_activity: bool
    ) -> EventColumns:
        """Return first profiles and renames. If `has_activity`, first profiles are at most half of `event_count`."""
        config = self.shape
        max_profile_count = event_count // 2 if has_activity else event_count
        accounts = rng.permutation(np.array(list(profiles.initial), np.int64))[:max_profile_count]
        max_rename_count = event_count - len(accounts) if has_activity else 0
        renamed_accounts = np.intersect1d(np.array(list(profiles.renames), np.int64), accounts)[:max_rename_count]

        sign_up_end = _SIGN_UP_FRACTION if has_activity else 1
        sign_up_times = self._delay_clones(accounts, rng.uniform(0, sign_up_end, len(accounts)), sign_up_end)
        rename_times = rng.uniform(_SIGN_UP_FRACTION, 1, len(renamed_accounts))
        days = np.concatenate([sign_up_times, rename_times]) * config.days
        json_fields = [profiles.initial[account] for account in accounts.tolist()]
        json_fields += [profiles.renames[account] for account in renamed_accounts.tolist()]
        return EventColumns("profile", np.concatenate([accounts, renamed_accounts]), days, json_fields)

    def _delay_clones(self, accounts: Array, sign_up_times: Array, sign_up_end: float) -> Array:
        """Return the `sign_up_times` of `accounts`, as fractions of the time span, with each clone after its victim.

        A silent clone signs up at any later time, and a scam clone before `sign_up_end`.
        """
        roles = self._population.roles
        times = np.zeros(self.shape.accounts)
        times[accounts] = sign_up_times
        clones = list(roles.victims)
        latest_times = np.where(roles.is_scammer[clones], sign_up_end, 1)
        rng = create_rng(self.shape.seed, RandomStream.CLONE_TIMES)
        times[clones] = rng.uniform(times[list(roles.victims.values())], latest_times)
        return times[accounts]

    def _generate_intervals(self) -> Iterator[list[EventColumns]]:
        """Yield the events of each of several equal time intervals, and finally set `_is_in_events`."""
        config = self.shape
        follow_count = 0
        if self._activity_count:
            follow_count = round(self._activity_count * config.follows / (config.posts + config.follows))
        generator = ActivityGenerator(config, self._population, self._text_generator, follow_count)
        bare_follow_generator = BareFollowGenerator(config, self._population)

        interval_count = max(
            ceil((len(self) - config.bare_id_count) / _EVENTS_PER_INTERVAL),
            ceil(config.bare_id_count / _MAX_BARE_FOLLOWS_PER_INTERVAL),
            1,
        )
        boundaries = np.linspace(0, config.days, interval_count + 1)
        follow_counts = _split_evenly(follow_count, interval_count)
        content_counts = _split_evenly(self._activity_count - follow_count, interval_count)
        bare_follow_counts = _split_evenly(config.bare_id_count, interval_count)
        profile_intervals = np.searchsorted(boundaries[1:-1], self._profile_events.days)

        has_event = np.zeros(config.accounts, bool)
        for interval in range(interval_count):
            start = boundaries[interval]
            end = boundaries[interval + 1]
            interval_events = [
                _select_events(self._profile_events, np.flatnonzero(profile_intervals == interval)),
                *generator.generate_follows(follow_counts[interval], start, end),
                *generator.generate_content(content_counts[interval], start, end),
                bare_follow_generator.generate_follows(bare_follow_counts[interval], start, end),
            ]
            for events in interval_events:
                has_event[events.accounts] = True
            yield interval_events
        self._is_in_events = has_event | generator.is_followed

    def _encode_events(self, events: EventColumns) -> list[bytes]:
        type_field = f'"type":"{events.event_type}"'
        account_fields = self._account_json_fields[events.accounts].tolist()
        rows = zip(account_fields, self._format_times(events.days), events.json_fields, strict=True)
        return [f'{{{type_field},{account},"time":"{time}Z"{fields}}}'.encode() for account, time, fields in rows]

    def _format_times(self, days: Array) -> list[str]:
        """Return the times `days` after the start in ISO 8601, without a time zone."""
        unix_seconds = (self.shape.start + days * _SECONDS_PER_DAY).astype(np.int64)
        return np.datetime_as_string(unix_seconds.astype("datetime64[s]")).tolist()

    def _get_name(self, account: int) -> AccountName:
        population = self._population
        return population.network_names[population.network[account]], population.account_ids[account]

    def _get_observed_mask(self) -> Array:
        """Return, by account, whether an event names it. The first call may generate all events."""
        if self._is_in_events is None:
            for _ in self._generate_intervals():
                pass
        assert self._is_in_events is not None
        return self._is_in_events

    def _list_true_pairs(self, owner_mask: Array) -> list[TruePair]:
        is_observed = self._get_observed_mask()
        population = self._population
        owner_accounts = population.account[owner_mask]
        if self.shape.duplicates:  # An owner's second account on the first network is in no pair.
            first_accounts = owner_accounts[:, 0]
            has_first_account = (first_accounts != NO_ACCOUNT) & is_observed[first_accounts]
            owner_accounts[:, 0] = np.where(has_first_account, first_accounts, owner_accounts[:, -1])
            owner_accounts = owner_accounts[:, :-1]
        pairs = []
        for network, other_network in combinations(range(owner_accounts.shape[1]), 2):
            accounts = owner_accounts[:, [network, other_network]]
            is_pair = ((accounts != NO_ACCOUNT) & is_observed[accounts]).all(axis=1)
            pairs += [
                (population.network_names[network], account_id, population.network_names[other_network], other_id)
                for account_id, other_id in population.account_ids[accounts[is_pair]].tolist()
            ]
        return sorted(pairs)


def _encode_account_fields(population: SyntheticPopulation) -> Array:
    """Return, by account index, the JSON members that identify the account in an event."""
    json_fields = [
        f'"network":"{population.network_names[network]}","account":"{account_id}"'
        for network, account_id in zip(population.network.tolist(), population.account_ids, strict=True)
    ]
    return np.array(json_fields, object)


def _select_events(events: EventColumns, indices: Array) -> EventColumns:
    json_fields = [events.json_fields[index] for index in indices.tolist()]
    return EventColumns(events.event_type, events.accounts[indices], events.days[indices], json_fields)


def _split_evenly(total: int, part_count: int) -> list[int]:
    """Return `part_count` integers that sum to `total` and differ by at most 1."""
    return np.diff(np.arange(part_count + 1) * total // part_count).tolist()


def _write_csv(path: Path, rows: list[tuple[str, ...]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _join_lines(records: list[bytes]) -> bytes:
    return b"\n".join([*records, b""])
