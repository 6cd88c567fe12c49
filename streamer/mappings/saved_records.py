"""Applies mappings to the values of a topic's records that were saved to files, as JSON."""

from collections import defaultdict
from collections.abc import Sequence

from streamer.errors import UsageError
from streamer.mappings import debezium
from streamer.mappings.batches import MappedBatch, SourceRecord
from streamer.mappings.connect_json import decode_connect_json
from streamer.mappings.cursor import PartitionCursor
from streamer.mappings.deletions import DeletionLog
from streamer.mappings.expressions import Row
from streamer.mappings.topic_mappers import TopicMapper, create_topic_mappers
from streamer.settings import Settings

_SAMPLE_SIZE = 100
_MIN_COLUMN_SHARE = 0.5
"""A file is a topic's by its columns only if it has more than this share of those that the mappings read."""


class SavedRecordMapper:
    """Maps the files of one command. A topic's files are read as one partition."""

    def __init__(self, settings: Settings, deletions: DeletionLog | None = None) -> None:
        self._mappers = create_topic_mappers(settings, is_json=True)
        self._deletions = deletions or DeletionLog()
        self._cursors = defaultdict[str, PartitionCursor](PartitionCursor)

    def check_topic(self, topic: str) -> None:
        """Raise UsageError unless `topic` is mapped."""
        if topic not in self._mappers:
            alternatives = f"they name {', '.join(self._mappers)}" if self._mappers else "there are none: give --config"
            raise UsageError(f"the topic {topic!r} is not in the `mappings`: {alternatives}")

    def find_topic_by_name(self, file_name: str) -> str | None:
        """Return the topic after which a file is named, as `app.users.jsonl` and `app.users-2.json` are."""
        name = file_name.lower()
        matching_topics = [
            topic
            for topic in self._mappers
            if name.startswith(topic.lower()) and name[len(topic) : len(topic) + 1] in ("", ".", "-", "+")
        ]
        return max(matching_topics, key=len, default=None)

    def find_topic_by_content(self, file_name: str, values: Sequence[bytes]) -> str | None:
        """Return the topic whose mappings fit `values` best, if any does. Raises UsageError if several fit equally."""
        rows, tables = _sample_rows(values)
        columns = {column for row in rows for column in row}
        scores = {}
        for topic, mapper in self._mappers.items():
            is_table_topic = topic.rpartition(".")[2] in tables
            share = _compute_column_share(mapper, columns)
            if is_table_topic or share > _MIN_COLUMN_SHARE:
                is_named = topic.rpartition(".")[2].lower() == file_name.partition(".")[0]
                scores[topic] = (is_table_topic, is_named, share)
        best_topics = [topic for topic, score in scores.items() if score == max(scores.values())]
        if len(best_topics) > 1:
            raise UsageError(f"{file_name} fits the mappings of {' and '.join(best_topics)}: name one with --topic")
        return best_topics[0] if best_topics else None

    def map_values(self, topic: str, values: Sequence[bytes]) -> MappedBatch:
        """Return the events of the next `values` of `topic`."""
        records = [SourceRecord(None, value) for value in values]
        return self._mappers[topic].map_records(records, self._cursors[topic], self._deletions)


def _sample_rows(values: Sequence[bytes]) -> tuple[list[Row], set[str]]:
    """Return the first rows in `values`, and the tables that any envelopes around them name."""
    rows = []
    tables = set()
    for value in values[:_SAMPLE_SIZE]:
        try:
            fields = decode_connect_json(value)
            if type(fields) is not dict:
                continue
            change = debezium.parse_change(fields)
        except ValueError, RecursionError:
            continue
        rows += [fields, change.row] if change else []
        if debezium.is_envelope(fields) and type(fields.get("source")) is dict:
            tables.add(str(fields["source"].get("table")))
    return rows, tables


def _compute_column_share(mapper: TopicMapper, columns: set[str]) -> float:
    """Return the greatest share of a mapping's columns that are in `columns`, among mappings whose identity is."""
    shares = [0.0]
    for builder in mapper.builders:
        identity_columns = {column for name in builder.identity_names for column in builder.expressions[name].columns}
        mapped_columns = {column for expression in builder.expressions.values() for column in expression.columns}
        if mapped_columns and (identity_columns & columns or not identity_columns):
            shares.append(len(mapped_columns & columns) / len(mapped_columns))
    return max(shares)
