"""Pauses a partition until the schemas of its records are loaded, so that the registry delays no other input."""

import threading
from typing import Any

from streamer.mappings.record_decoders import HEADER_BYTES, is_header
from streamer.mappings.schema_registry import get_schema_registry
from streamer.runtime.execution.retry import RetryHandler
from streamer.runtime.ingest.fetched_records import FetchedRecords
from streamer.settings import Settings


class SchemaGate:
    """Holds back fetched records that name an unloaded schema, and loads it in a background thread."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._mappings = {mapping.topic: mapping for mapping in settings.mappings if mapping.needs_registry}
        self._loaders: dict[str, threading.Thread] = {}  # By topic.

    def resume_partitions(self, consumer: Any) -> None:
        """Resume those partitions of the aiokafka `consumer` whose schemas have been loaded."""
        if self._loaders:
            self._loaders = {topic: loader for topic, loader in self._loaders.items() if loader.is_alive()}
            consumer.resume(*(partition for partition in consumer.paused() if partition.topic not in self._loaders))

    def hold_back_records(self, consumer: Any, records_by_partition: dict[Any, FetchedRecords]) -> None:
        """Remove the partitions that cannot be decoded yet from a fetch, and rewind and pause them."""
        for partition, records in list(records_by_partition.items()):
            mapping = self._mappings.get(partition.topic)
            if not mapping:
                continue
            prefixes = records.list_prefixes(HEADER_BYTES, include_keys=mapping.envelope == "debezium")
            schema_ids = {int.from_bytes(prefix) for prefix in prefixes if is_header(prefix)}
            if all(map(get_schema_registry(self._settings).is_loaded, schema_ids)):
                continue
            del records_by_partition[partition]
            consumer.seek(partition, records[0].offset)
            consumer.pause(partition)
            if partition.topic not in self._loaders:
                loader = threading.Thread(target=self._load_schemas, args=(schema_ids,), daemon=True)
                self._loaders[partition.topic] = loader
                loader.start()

    def _load_schemas(self, schema_ids: set[int]) -> None:
        retry_handler = RetryHandler(self._settings, "loading schemas")
        while True:
            with retry_handler:
                return get_schema_registry(self._settings).load_schemas(schema_ids)
