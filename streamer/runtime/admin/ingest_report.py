"""The input records that the workers rejected or ignored, for `send --wait` to report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

from streamer.runtime.admin import dead_letters
from streamer.runtime.common.errors import translate_errors
from streamer.runtime.common.topic_roles import DEAD_LETTERS_ROLE
from streamer.runtime.kafka import offsets, topics
from streamer.runtime.kafka.batch_producer import TopicAndPartition
from streamer.runtime.kafka.clients import connect_admin_client
from streamer.runtime.storage.counters import read_counters
from streamer.runtime.storage.store import StateStore
from streamer.settings import Settings


class IngestReport(NamedTuple):
    """The records that the workers read in a period and did not apply. Rejections are counted by cause."""

    own_rejections: Counter[str]
    other_rejections: Counter[str]  # Of other producers' records.
    ignored_count: int  # Events of erased accounts, from any producer.


class IngestMonitor:
    """Builds an IngestReport for the period since its creation."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        with connect_admin_client(settings) as admin_client, translate_errors(settings):
            partitions = offsets.list_partitions(admin_client, [topics.get_topic_name(settings, DEAD_LETTERS_ROLE)])
            self._start_offsets = offsets.get_end_offsets(admin_client, partitions)
        self._initial_ignored_count = self._get_ignored_count()

    def build_report(self, own_offsets: Mapping[TopicAndPartition, Sequence[range]]) -> IngestReport:
        """Return the report, after a barrier. `own_offsets` are those of the caller's records, by input partition."""
        report = IngestReport(Counter(), Counter(), max(0, self._get_ignored_count() - self._initial_ignored_count))
        for dead_letter in dead_letters.read_dead_letters(self._settings, self._start_offsets):
            ranges = own_offsets.get((dead_letter.topic, dead_letter.partition or 0), ())
            is_own = dead_letter.offset is not None and any(
                dead_letter.offset in offset_range for offset_range in ranges
            )
            rejections = report.own_rejections if is_own else report.other_rejections
            rejections[dead_letter.reason] += 1
        return report

    def _get_ignored_count(self) -> int:
        with closing(StateStore(self._settings)) as store, translate_errors(self._settings):
            event_counts = read_counters(store)["events"]
        return round(sum(count for label, count in event_counts.items() if label.endswith("/ignored")))
