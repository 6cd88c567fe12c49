"""Throughput of mapped topics against that of native events: the CPU time of mapping, and the whole job."""

import io
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime
from itertools import batched, chain, islice
from typing import Any

import fastavro
import msgspec

from benchmarks.cluster import compile_kernels, create_cluster
from benchmarks.datasets import Dataset
from benchmarks.report import print_heading, print_result
from streamer.mappings.batches import SourceRecord
from streamer.mappings.cursor import PartitionCursor
from streamer.mappings.deletions import DeletionLog
from streamer.mappings.topic_mappers import create_topic_mappers
from streamer.runtime.kafka.batch_producer import BatchProducer
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.settings import Settings, TopicMapping
from tests.mappings.registry import LoopbackRegistry

FORMATS = ("json", "avro")
MIN_RATE_RATIO = 0.5
CPU_SAMPLE_SIZE = 100_000
BATCH_SIZE = 20_000
_COMMON_PATHS = {"network": "actor.site", "account": "actor.id", "time": "created_at"}
_AVRO_TYPES = {str: "string", bool: "boolean", list: {"type": "array", "items": "string"}}

type Encoder = Callable[[dict[str, Any]], bytes]


class MappedDataset:
    """A data set as an application would write it: a topic for each event type, with nested records."""

    def __init__(self, dataset: Dataset, record_format: str, registry: LoopbackRegistry, limit: int | None) -> None:
        self._dataset = dataset
        self._limit = limit
        column_types = defaultdict[str, dict[str, type]](dict)
        for event in self._read_events():
            column_types[event["type"]] |= {name: type(value) for name, value in event.items() if value is not None}
        self.mappings = []
        self._encoders: dict[str, Encoder] = {}
        for event_type, types in column_types.items():
            columns = {name: types[name] for name in types if name not in ("type", *_COMMON_PATHS)}
            fields = _COMMON_PATHS | {name: name for name in columns}
            topic = f"app.{event_type}"
            self.mappings.append(TopicMapping(topic=topic, format=record_format, type=event_type, fields=fields))
            is_avro = record_format == "avro"
            self._encoders[topic] = _build_avro_encoder(topic, columns, registry) if is_avro else msgspec.json.encode

    def encode_batches(self) -> Iterator[dict[str, list[bytes]]]:
        """Yield batches of record values, by topic."""
        for events in batched(self._read_events(), BATCH_SIZE, strict=False):
            values_by_topic = defaultdict(list)
            for event in events:
                topic = f"app.{event.pop('type')}"
                event["actor"] = {"site": event.pop("network"), "id": event.pop("account")}
                event["created_at"] = event.pop("time")
                values_by_topic[topic].append(self._encoders[topic](event))
            yield values_by_topic

    def _read_events(self) -> Iterator[dict[str, Any]]:
        with self._dataset.events_path.open("rb") as events_file, self._dataset.labels_path.open("rb") as labels_file:
            yield from map(msgspec.json.decode, islice(chain(events_file, labels_file), self._limit))


def measure_mappings(dataset: Dataset, include_whole_job: bool) -> None:
    with LoopbackRegistry() as registry:
        print_heading("CPU time that a mapping of plain paths adds")
        for record_format in FORMATS:
            mapped_dataset = MappedDataset(dataset, record_format, registry, CPU_SAMPLE_SIZE)
            print_result(record_format, _measure_cpu_microseconds(mapped_dataset, registry), "µs/record")
        if not include_whole_job:
            return
        compile_kernels()
        record_count = dataset.counts["records"]
        print_heading(f"Whole job: {record_count:,} events of {dataset.counts['accounts']:,} accounts, one worker")
        with create_cluster() as cluster:
            cluster.run_cli("send", *dataset.input_paths)
            native_seconds = cluster.process_backlog()
        print_result("native events", record_count / native_seconds, "events/s")
        for record_format in FORMATS:
            seconds = _measure_whole_job(MappedDataset(dataset, record_format, registry, None), registry)
            print_result(f"mapped {record_format}", record_count / seconds, "events/s")
            print_result("  against native events", native_seconds / seconds, "x", minimum=MIN_RATE_RATIO)


def _measure_cpu_microseconds(dataset: MappedDataset, registry: LoopbackRegistry) -> float:
    mappers = create_topic_mappers(Settings(mappings=dataset.mappings, schema_registry=registry.url))
    seconds = 0.0
    event_count = 0
    for values_by_topic in dataset.encode_batches():
        for topic, values in values_by_topic.items():
            records = [SourceRecord(None, value, 0) for value in values]
            start_time = time.process_time()
            batch = mappers[topic].map_records(records, PartitionCursor(), DeletionLog())
            seconds += time.process_time() - start_time
            assert len(batch.values) == len(records), batch.errors
            event_count += len(records)
    return seconds / event_count * 1e6


def _measure_whole_job(dataset: MappedDataset, registry: LoopbackRegistry) -> float:
    """Return the seconds from starting a worker on the full topics to the return of `send --wait`."""
    with create_cluster(mappings=dataset.mappings, schema_registry=registry.url) as cluster:
        partition_count = cluster.settings.shards
        topic_names = [mapping.topic for mapping in dataset.mappings]
        with connect_admin_client(cluster.settings) as admin_client:
            admin_client.create_topics({name: {"num_partitions": partition_count} for name in topic_names})
            admin_client.wait_for_topics(topic_names)
        with closing(BatchProducer(cluster.settings)) as producer:
            for values_by_topic in dataset.encode_batches():
                records_by_partition = defaultdict(list)
                for topic, values in values_by_topic.items():
                    for index, value in enumerate(values):
                        records_by_partition[topic, index % partition_count].append((None, value, []))
                producer.send_records(records_by_partition)
        seconds = cluster.process_backlog()
        assert not cluster.deployment.list_rejections()
        return seconds


def _build_avro_encoder(topic: str, columns: dict[str, type], registry: LoopbackRegistry) -> Encoder:
    actor_fields = [{"name": name, "type": "string"} for name in ("site", "id")]
    fields = [
        {"name": "actor", "type": {"type": "record", "name": "Actor", "fields": actor_fields}},
        {"name": "created_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        *({"name": name, "type": ["null", _AVRO_TYPES[columns[name]]], "default": None} for name in columns),
    ]
    schema = {"type": "record", "name": "Value", "fields": fields}
    header = registry.register_schema(f"{topic}-value", {"schema": json.dumps(schema)})["id"].to_bytes(5)
    parsed_schema = fastavro.parse_schema(schema)

    def encode_row(row: dict[str, Any]) -> bytes:
        stream = io.BytesIO()
        fastavro.schemaless_writer(
            stream, parsed_schema, row | {"created_at": datetime.fromisoformat(row["created_at"])}
        )
        return header + stream.getvalue()

    return encode_row
