"""Replays events through the engine in time order, with a worker's refit rule and hysteresis."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from streamer.decoding import EventDecoder
from streamer.engine.burst_detector import BurstDetector
from streamer.engine.engine import Engine
from streamer.engine.hysteresis import HysteresisFilter
from streamer.engine.reconciliation import build_match_tombstones
from streamer.evaluation.publications import PublicationMetrics, PublicationTracker
from streamer.evaluation.splits import Split
from streamer.events import Label
from streamer.outputs import Match, Output
from streamer.progress import ProgressCallback
from streamer.settings import Settings

BATCH_INTERVAL_SECONDS = 3
"""The simulated time from one batch to the next."""
_DECODING_BATCH_SIZE = 10_000


class ReplayInput(NamedTuple):
    """Event records in the order of a replay: all `labels`, and then each of `batches`."""

    labels: list[bytes]
    batches: list[list[bytes]]


def split_records(records: Sequence[bytes], batch_count: int) -> ReplayInput:
    """Separate the labels, and split the other valid `records` by time into `batch_count` batches of equal size."""
    decoder = EventDecoder(duplicate_networks=None)
    labels = []
    timed_records = []
    for start in range(0, len(records), _DECODING_BATCH_SIZE):
        chunk = records[start : start + _DECODING_BATCH_SIZE]
        decoded = decoder.decode(chunk)
        rejected_positions = {rejection.position for rejection in decoded.rejections}
        valid_records = [record for position, record in enumerate(chunk) if position not in rejected_positions]
        for record, event, event_time in zip(valid_records, decoded.events, decoded.times, strict=True):
            if isinstance(event, Label):
                labels.append(record)
            else:
                timed_records.append((event_time, record))
    timed_records.sort(key=lambda timed_record: timed_record[0])
    batches: list[list[bytes]] = [[] for _ in range(batch_count)]
    for rank, (_, record) in enumerate(timed_records):
        batches[rank * batch_count // len(timed_records)].append(record)
    return ReplayInput(labels, batches)


def replay_methods(
    records: Sequence[bytes],
    batch_count: int,
    split: Split,
    settings: Settings,
    method_names: Sequence[str],
    show_progress: ProgressCallback,
) -> dict[str, PublicationMetrics]:
    """Return the metrics of a replay of `records` with each method. `settings.model` applies to fused alone."""
    replay_input = split_records(records, batch_count)
    metrics_by_method = {}
    for name in method_names:
        method_settings = replace(settings, method=name, model=settings.model if name == "fused" else "")
        metrics_by_method[name] = _replay_events(replay_input, split, method_settings, show_progress)
    return metrics_by_method


def _replay_events(
    replay_input: ReplayInput, split: Split, settings: Settings, show_progress: ProgressCallback
) -> PublicationMetrics:
    """Return the metrics of what a worker would publish, if the only barrier follows the last batch."""
    engine = Engine(settings)
    tracker = PublicationTracker(set(split.test_pairs), split.labels)
    burst_detector = BurstDetector(settings.staleness)

    def read_rows(table: str, keys: Sequence[str]) -> dict[str, Any]:
        rows = tracker.matches if table == "matches" else engine.tables[table]
        return {key: rows[key] for key in keys if key in rows}

    hysteresis = HysteresisFilter(
        lambda network, other_network: engine.linker.get_threshold(network, other_network),
        read_rows,
        lambda matches: build_match_tombstones(engine.linker, engine.key, matches),
    )

    def publish_outputs(outputs: list[Output]) -> None:
        for output in hysteresis.filter_outputs(outputs, release_limit=None):
            if output.table == "matches":
                tracker.apply_change(output.key, cast(Match | None, output.value))

    engine.add(replay_input.labels)
    event_count = len(replay_input.labels)
    for batch_index, batch in enumerate(replay_input.batches):
        show_progress(f"Replaying {settings.method}", batch_index, len(replay_input.batches))
        engine.add(batch)
        engine.shard.expire_entries()
        event_count += len(batch)
        now = batch_index * BATCH_INTERVAL_SECONDS
        hysteresis.is_enabled = burst_detector.detect_burst(now, event_count, engine.shard.compute_training_size())
        publish_outputs(engine.update_tables(refit=False))  # The old model serves while a worker trains.
        if engine.is_refit_due(is_barrier=burst_detector.detect_pause(now)):
            publish_outputs(engine.update_tables(refit=True))
    hysteresis.is_enabled = False
    publish_outputs(engine.settle())
    return tracker.compute_metrics()
