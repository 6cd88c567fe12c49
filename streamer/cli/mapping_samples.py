"""The records that `streamer mappings test` shows, each with its events."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct

from streamer.cli.terminal import print_to_stderr
from streamer.connectors.batches import ReadStatistics, Source
from streamer.connectors.files.reader import read_source
from streamer.decoding import EventDecoder
from streamer.errors import UsageError
from streamer.escaping import escape_control_characters
from streamer.mappings.batches import MappedBatch
from streamer.mappings.cursor import PartitionCursor
from streamer.mappings.deletions import DeletionLog
from streamer.mappings.record_decoders import RecordDecoder
from streamer.mappings.saved_records import SavedRecordMapper
from streamer.mappings.topic_mappers import create_topic_mappers
from streamer.settings import Settings

_EPOCH = datetime.fromtimestamp(0, UTC)


class Sample(Struct, omit_defaults=True):
    """A record and its outcome. The field names are public: `--json` prints them."""

    origin: str
    record: Any
    events: list[dict[str, Any]]
    skipped: str = ""
    rejected: str = ""

    def format_json(self) -> str:
        """Return one line of JSON."""
        return _encode_json(self)

    def format_text(self) -> str:
        """Return a line for the record, and an indented one for each event, and for the reason of a missing one."""
        lines = [f"{self.origin} {_encode_json(self.record)}"]
        lines += [f"  -> {_encode_json(event)}" for event in self.events]
        if self.skipped:
            lines.append(f"  skipped: {self.skipped}")
        if self.rejected:
            lines.append(f"  rejected: {self.rejected}")
        return "\n".join(map(escape_control_characters, lines))


class _FileSampler(SavedRecordMapper):
    """Keeps the first `count` records that it maps."""

    def __init__(self, settings: Settings, path: str, count: int) -> None:
        super().__init__(settings)
        self.samples: list[Sample] = []
        self._settings = settings
        self._path = path
        self._count = count

    def map_values(self, topic: str, values: Sequence[bytes]) -> MappedBatch:
        values = values[: self._count - len(self.samples)]
        batch = super().map_values(topic, values)
        origins = [f"{self._path}#{len(self.samples) + index + 1}" for index in range(len(values))]
        self.samples += _build_samples(self._settings, self._mappers[topic].decoder, origins, values, batch)
        return batch


def sample_file(settings: Settings, path: str, topic: str | None, count: int) -> list[Sample]:
    """Return the first `count` records of a file of saved records."""
    mapped_topics = {mapping.topic for mapping in settings.mappings}
    if len(mapped_topics) == 1:
        [topic] = mapped_topics
    sampler = _FileSampler(settings, path, count)
    for batch in read_source(Source(path, topic=topic, mapper=sampler), ReadStatistics()):
        if not sampler.samples and (batch.records or batch.errors):
            suggested_fix = "it must be JSON" if topic else "name its topic with --topic"
            raise UsageError(f"no mapping applies to {path}: {suggested_fix}")
        if len(sampler.samples) == count:
            break
    return sampler.samples


def sample_topic(settings: Settings, topic: str, count: int) -> list[Sample]:
    """Return the latest `count` records of a mapped topic."""
    from streamer.runtime.admin.topic_samples import read_latest_records

    mapper = create_topic_mappers(settings)[topic]
    latest_records = read_latest_records(settings, topic, count)
    if not latest_records:
        state = "does not exist" if latest_records is None else "has no records"
        print_to_stderr(f"The topic {topic} {state} on Kafka at {settings.kafka}")
        return []
    samples = []
    for partition_index, partition_records in groupby(latest_records, attrgetter("partition")):
        records = list(partition_records)
        batch = mapper.map_records(records, PartitionCursor(), DeletionLog())
        origins = [f"{topic}:{partition_index}:{record.offset}" for record in records]
        samples += _build_samples(settings, mapper.decoder, origins, [record.value for record in records], batch)
    return samples


def _build_samples(
    settings: Settings, decoder: RecordDecoder, origins: list[str], values: Sequence[bytes | None], batch: MappedBatch
) -> list[Sample]:
    """Return a sample for each of `values`, whose events in `batch` are validated as a worker would."""
    samples = []
    for position, row in enumerate(decoder.decode_values(values)):
        record = (values[position] or b"").decode(errors="backslashreplace") if isinstance(row, ValueError) else row
        samples.append(Sample(origins[position], record, [], batch.skip_reasons.get(position, "")))
    rejections = EventDecoder(settings.networks, settings.duplicates).decode(batch.values, batch.timestamps).rejections
    for position, reason in batch.list_rejections(rejections):
        samples[position].rejected = reason
    rejected_indices = {index for index, _ in rejections}
    for index, value in enumerate(batch.values):
        if index not in rejected_indices:
            event = msgspec.json.decode(value)
            if event.get("time") is not None and event["time"] >= 0:
                event["time"] = _EPOCH + timedelta(seconds=event["time"])
            samples[batch.positions[index]].events.append(event)
    return samples


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
