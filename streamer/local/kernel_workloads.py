"""Runs of the real stages on a small simulation, which between them call every kernel of a worker and of `link`.

Numba compiles a kernel for each combination of argument types. Those depend on the path that the data has taken, so
the deployment's workload serializes its data wherever a worker does.
"""

from collections.abc import Sequence
from functools import cache

import msgspec
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from streamer.arrays import deserialize_arrays, serialize_arrays
from streamer.columnar.event_table import EventTable, RecordBatch
from streamer.engine import Engine
from streamer.engine.feature_extraction import extract_changed_features
from streamer.engine.linker import Linker
from streamer.engine.model_scrubbing import scrub_models
from streamer.engine.resolve import resolve_account
from streamer.engine.training import fit_feature_model, fit_missing_topics, load_initial_model
from streamer.mappings.unmapped_records import MARKER_PREFIX
from streamer.partition.communicator import RESOLVER
from streamer.partition.threads import start_tasks
from streamer.runtime.ingest.fetched_records import FetchedRecords, parse_record_batches
from streamer.runtime.storage.checkpoint import create_empty_shard
from streamer.scoring.model import Model
from streamer.settings import Settings
from streamer.simulation import Shape, World
from streamer.state.account_features import AccountFeatures
from streamer.state.event_encoder import EventEncoder
from streamer.state.network_counts import count_accounts_by_network
from streamer.state.shard import SEGMENT_COUNT, Shard
from streamer.state.update_batch import UpdateBatch
from streamer.topics.timeline import build_timeline
from streamer.training.shard_summary import ShardSummary, summarize_shard

SHAPE = Shape(accounts=300, events=8000, labelled=0.5, churn=0.05, attributes=0.3)
UPDATE_BATCH_SIZES = (800, 50, 1)
"""The last events arrive in batches of these sizes, after a model is trained on the others."""
SHARD_COUNT = 2
PARTITIONED_SHARD_OWNERS = (1, 2)
"""The resolver owns no shard, so it has a mirror of every pair."""
MAX_KAFKA_BATCH_BYTES = 1 << 26
DESCRIBED_ACCOUNT_COUNT = 5


def run_link_workload() -> None:
    """Train and link as `link` does, and then update the result as the library's `Engine` does."""
    engine = Engine(Settings(window="all"))
    for batch in _create_batches():
        engine.add(batch)
        engine.settle()


def run_deployment_workload() -> None:
    """Run a worker's stages.

    The method `declared` goes first: it reaches the matching, similarity and topic kernels at once, while the other
    workload compiles those of feature extraction and comparison.
    """
    for settings in (Settings(method="declared"), Settings()):
        _run_worker_stages(settings)


def run_partitioned_workload() -> None:
    """Run the stages as several workers do, with a search for duplicates."""
    _run_worker_stages(Settings(duplicates=("forum",)), PARTITIONED_SHARD_OWNERS)


WORKLOADS = (run_link_workload, run_deployment_workload, run_partitioned_workload)


@cache
def _create_batches() -> list[list[bytes]]:
    """Return the initial events, the batches that update them, and a batch that removes accounts and a label."""
    world = World(SHAPE)
    records = world.records()
    start = len(records) - sum(UPDATE_BATCH_SIZES)
    batches = [world.labels() + records[:start]]
    for batch_size in UPDATE_BATCH_SIZES:
        batches.append(records[start : start + batch_size])
        start += batch_size
    first_label, second_label, third_label = (msgspec.json.decode(label) for label in world.labels()[:3])
    removals = [
        {"type": "erase", "network": first_label["network"], "account": first_label["account"]},
        {"type": "profile", "network": second_label["network"], "account": second_label["account"], "active": False},
        third_label | {"same": False},
    ]
    removal_time = SHAPE.start + SHAPE.days * 86_400
    batches.append([msgspec.json.encode(event | {"time": removal_time}) for event in removals])
    return batches


def _run_worker_stages(settings: Settings, shard_owners: Sequence[int] = (RESOLVER,)) -> None:
    encoder = EventEncoder()
    shards = [create_empty_shard(settings) for _ in range(SHARD_COUNT)]
    initial_batch, *update_batches = _create_batches()
    _ingest_records(encoder, shards, initial_batch)
    initial_model = load_initial_model(settings)
    initial_linker = Linker(settings, initial_model)
    _send_features(initial_linker, shards, is_high_priority=True)
    _drain_linker(initial_linker)

    shards = [_restore_snapshot(shard, settings) for shard in shards]
    summaries = [_summarize_shard(shard) for shard in shards]
    feature_model = Model.decode(fit_feature_model(summaries, shards, settings.method).encode())
    with start_tasks(shard_owners, lambda task: Linker(settings, feature_model, task=task)) as (linker, *_):
        _send_features(linker, shards, is_high_priority=False)
        linker.complete_model(linker.fit_parameters(initial_model) | fit_missing_topics(feature_model, shards))
        _drain_linker(linker)
        _serve_requests(linker, shards[0])
        if settings.method == "fused":
            resolve_account(linker, settings, b"", _select_first_account(initial_batch))
        for batch in update_batches:
            _ingest_records(encoder, shards, batch)
            _send_features(linker, shards, is_high_priority=batch is update_batches[-1])
            _drain_linker(linker)
    scrub_models([linker.model], [_restore_snapshot(shard, settings) for shard in shards])


def _select_first_account(records: list[bytes]) -> list[bytes]:
    """Return those `records` that describe the account of the first one."""
    events = list(map(msgspec.json.decode, records))
    return [
        record
        for record, event in zip(records, events, strict=True)
        if event["account"] == events[0]["account"] and event["type"] not in ("label", "erase", "restore")
    ]


def _ingest_records(encoder: EventEncoder, shards: list[Shard], records: list[bytes]) -> None:
    fetched_records = _fetch_records(records)
    fetched_records.may_contain(MARKER_PREFIX)
    table = EventTable(encoder.decoder, RecordBatch.concatenate([fetched_records.get_values()]))
    updates = encoder.encode_events(table)
    encoder.erasures.add(updates.erasures)
    updates.find_erased_entries(encoder.erasures, before_erase_only=True)
    encoder.find_erased_events(table, encoder.erasures)
    updates = updates.drop_erased(encoder.erasures)
    count_accounts_by_network(updates.names)
    for shard_index, shard_updates in updates.split_by_shard(SHARD_COUNT).items():
        shards[shard_index].apply_updates(UpdateBatch.decode(shard_updates.encode()))


def _fetch_records(records: list[bytes]) -> FetchedRecords:
    """Encode `records` as a Kafka record batch, and parse that as the input consumer does."""
    builder = DefaultRecordBatchBuilder(
        magic=2,
        compression_type=0,
        is_transactional=0,
        producer_id=-1,
        producer_epoch=-1,
        base_sequence=-1,
        batch_size=MAX_KAFKA_BATCH_BYTES,
    )
    for offset, record in enumerate(records):
        builder.append(offset, timestamp=None, key=None, value=record, headers=[])
    result = parse_record_batches(bytes(builder.build()), min_offset=0)
    assert result
    return result[0]


def _summarize_shard(shard: Shard) -> ShardSummary:
    return ShardSummary(*deserialize_arrays(serialize_arrays(summarize_shard(shard))))


def _restore_snapshot(shard: Shard, settings: Settings) -> Shard:
    restored_shard = create_empty_shard(settings)
    for segment_index in reversed(range(SEGMENT_COUNT)):
        restored_shard.apply_updates(UpdateBatch.decode(shard.build_segment(segment_index).encode()))
    return restored_shard


def _send_features(linker: Linker, shards: list[Shard], *, is_high_priority: bool) -> None:
    parts = []
    for shard in shards:
        account_indices = shard.get_dirty_indices()
        if len(account_indices):
            changes = shard.pop_changes(account_indices)
            parts.append(extract_changed_features(shard, account_indices, changes, linker.model))
    if parts:
        linker.apply_features(AccountFeatures.decode(AccountFeatures.concatenate(parts).encode()), is_high_priority)


def _drain_linker(linker: Linker) -> None:
    while not linker.is_converged:
        linker.run_step()
        linker.pop_outputs(high_priority_only=True)
        linker.pop_outputs(defer_minor=True)
    linker.schedule_minor_changes(linker.minor_change_count)
    linker.pop_outputs(defer_minor=True)
    linker.pop_outputs()


def _serve_requests(linker: Linker, shard: Shard) -> None:
    keys = shard.key_index.keys.tolist()
    for account_index, key in enumerate(keys[:DESCRIBED_ACCOUNT_COUNT]):
        build_timeline(shard, account_index, linker.model)
        linker.describe(key)
        for other_key in keys[-DESCRIBED_ACCOUNT_COUNT:]:
            linker.explain(key, other_key)
    linker.review(DESCRIBED_ACCOUNT_COUNT)
