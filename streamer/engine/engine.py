"""Runs every stage in one process, with no servers."""

from collections.abc import Iterable
from itertools import starmap
from typing import Any, Unpack

from streamer.clustering.identities import IdentityClusterer
from streamer.connectors.python_values import TableOptions, encode_records, is_table
from streamer.decoding import Rejection
from streamer.engine.linker import Linker
from streamer.engine.model_scrubbing import scrub_models
from streamer.engine.reconciliation import LINKER_TABLES, build_stale_removals
from streamer.engine.resolve import resolve_account
from streamer.engine.training import (
    load_accounts,
    load_initial_model,
    measure_training_data,
    train_linker,
)
from streamer.errors import UsageError
from streamer.events import Event
from streamer.network_names import normalize_network_name
from streamer.outputs import TABLES, Output
from streamer.progress import ProgressCallback, ignore_progress
from streamer.resolution import Resolution
from streamer.scoring.model import Model
from streamer.settings import Settings, parse_duration
from streamer.state.event_encoder import EventEncoder
from streamer.state.shard import ACCOUNT_BATCH_SIZE, Shard
from streamer.state.update_batch import UpdateBatch


class Engine:
    """Takes events with `add`, and brings `tables` up to date with `settle`. Both can be called repeatedly."""

    def __init__(self, settings: Settings | None = None, similar: bool = False) -> None:
        """With `similar`, the engine also maintains the table of accounts that behave alike."""
        settings = settings or Settings()
        self.settings = settings
        self.shard = Shard(parse_duration(settings.window), parse_duration(settings.max_age))
        self._model = load_initial_model(settings)
        self._has_unscrubbed_erasures = False
        self.linker = Linker(settings, self._model, similar)
        self.tables: dict[str, dict[str, Any]] = {table: {} for table in TABLES}
        self._encoder = EventEncoder(
            settings.secret.encode(), settings.networks, settings.duplicates, settings.attributes
        )
        self._clusterer = IdentityClusterer()
        self._version = 0

    @property
    def model(self) -> Model:
        """The current model, without the terms that only erased accounts used. Removing those reads every account."""
        if self._has_unscrubbed_erasures:
            [self._model] = scrub_models([self._model], [self.shard])
            self._has_unscrubbed_erasures = False
        return self._model

    def add(
        self, records: Iterable[bytes | str | dict[str, Any] | Event] | Any, **options: Unpack[TableOptions]
    ) -> list[Rejection]:
        """Apply events, given as JSON, dicts or the classes of `streamer.events`, or as the rows of a DataFrame.

        Returns the position and the cause of each rejected record. `options` say how to read a DataFrame. Raises
        `UsageError`, and applies nothing, if its columns cannot be mapped.
        """
        if is_table(records):
            return self._add_table(records, options)
        if options:
            raise UsageError(f"`{min(options)}` applies only to a DataFrame or an Arrow table")
        # A record that has no JSON form is empty, so the encoder rejects it at the same position.
        json_records, serialization_errors = encode_records(records)
        updates, rejections = self._encoder.encode_records(json_records)
        self.shard.apply_updates(updates)
        self._has_unscrubbed_erasures |= len(updates.erasures) > 0
        if erased_entries := self.shard.pop_erased_entries():
            entry_erasures = self._encoder.build_entry_erasures(erased_entries)
            self._encoder.erasures.add(entry_erasures)
            self.shard.apply_updates(UpdateBatch.from_erasures(entry_erasures))
        self._encoder.decoder.reset_networks(self.shard.get_networks())
        return [Rejection(position, serialization_errors.get(position, cause)) for position, cause in rejections]

    def _add_table(self, table: Any, options: TableOptions) -> list[Rejection]:
        from streamer.connectors.frames import read_frame  # It imports PyArrow.

        rejections: list[Rejection] = []
        for batch in read_frame(table, options, self.shard.get_networks()):
            rejections += starmap(Rejection, batch.list_rejections(self.add(batch.records)))
        return rejections

    def to_arrow(self, table_name: str) -> Any:
        """Return one of `tables` as a `pyarrow.Table`, ordered by key. Its schema does not depend on its rows."""
        from streamer.export.arrow_tables import build_arrow_table  # It imports PyArrow.

        if table_name not in TABLES:
            raise UsageError(f"`table_name` is {table_name!r}, which is not one of {', '.join(TABLES)}")
        rows = self.tables[table_name]
        return build_arrow_table(TABLES[table_name], [rows[key] for key in sorted(rows)])

    def resolve(self, events: Iterable[bytes | str | dict[str, Any] | Event]) -> Resolution:
        """Return the accounts that look like the one that `events` describe, as of the last `settle`.

        It stores and changes nothing. Raises `UsageError` unless all events are valid, and of one account.
        """
        json_records, serialization_errors = encode_records(events)
        for position, cause in serialization_errors.items():
            raise UsageError(f"events[{position}] is not valid: {cause}")
        return resolve_account(self.linker, self.settings, self.settings.secret.encode(), json_records)

    def key(self, network: str, account: str) -> int:
        """Return the key by which `linker` identifies an account."""
        return self._encoder.compute_account_key(normalize_network_name(network), account)

    def settle(self, progress: ProgressCallback | None = None) -> list[Output]:
        """Refit the model if that is due, and score until convergence. Returns the changes to `tables`."""
        self.shard.expire_entries()
        return self.update_tables(self.is_refit_due(is_barrier=True), progress)

    def is_refit_due(self, is_barrier: bool) -> bool:
        """Return whether the data has changed enough for a new model. A barrier refits after a smaller change."""
        if self.settings.model:
            return False
        return self.linker.model.is_refit_due(*measure_training_data([self.shard]), is_barrier)

    def update_tables(self, refit: bool, progress: ProgressCallback | None = None) -> list[Output]:
        """Score until convergence, with a new model if `refit`. Returns the changes to `tables`."""
        report_progress = progress or ignore_progress
        shard = self.shard
        # Scoring continues with the unscrubbed model: a model file's terms may belong to accounts that are yet to come.
        model = self.linker.model
        has_similarity = self.linker.has_similarity
        previous_linker = self.linker
        if refit:
            self.linker = train_linker([shard], self.settings, has_similarity, model, report_progress)
            self._model = self.linker.model
            self._has_unscrubbed_erasures = False
        elif set(self.linker.registry.networks).issubset(shard.get_networks()):
            load_accounts(self.linker, shard, shard.get_dirty_indices(), report_progress)
        else:  # A Linker never frees a network's index, so it is replaced once a network has lost its last account.
            self.linker = Linker(self.settings, model, has_similarity)
            load_accounts(self.linker, shard, shard.get_all_indices(), report_progress)
        while not self.linker.is_converged:
            report_progress("Linking", 0, None)
            self.linker.run_step(ACCOUNT_BATCH_SIZE)
        return self._apply_outputs(self.linker.pop_outputs(), is_snapshot=self.linker is not previous_linker)

    def _apply_outputs(self, outputs: list[Output], is_snapshot: bool) -> list[Output]:
        """Apply the linker's `outputs` to `tables`, and return them with the changes that they imply.

        If `is_snapshot`, `outputs` holds every row, so any other key is removed.
        """
        if is_snapshot and any(self.tables.values()):
            stale_keys = {table: set(self.tables[table]) for table in LINKER_TABLES}
            for table, key, _ in outputs:
                stale_keys[table].discard(key)
            tombstones = build_stale_removals(
                self.linker,
                self.key,
                stale_keys,
                lambda keys: {key: self.tables["matches"][key] for key in keys},
            )
            outputs = tombstones + outputs
        outputs += self._clusterer.apply_outputs(outputs, self.linker.get_rejected_pairs())
        self._version += 1
        for table, key, value in outputs:
            if value is None:
                self.tables[table].pop(key, None)
            else:
                value.version = self._version
                self.tables[table][key] = value
        return outputs
