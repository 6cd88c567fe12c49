"""A deployment's status as Prometheus metrics. Every label has a small, fixed set of values."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from streamer.events import Event
from streamer.precision import Precision
from streamer.runtime.admin.status import Histogram, Status
from streamer.runtime.execution.stalls import STAGES

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_EVENT_TYPES = [event_class.__struct_config__.tag for event_class in get_args(Event)]


def render_metrics(status: Status | None, request_metrics: CollectorRegistry) -> bytes:
    """Return the metrics in the Prometheus text format. `status` is None if Kafka or Redis did not respond."""
    return generate_latest(_StatusCollector(status)) + generate_latest(request_metrics)


class _StatusCollector(Collector):
    """The metrics of one status."""

    def __init__(self, status: Status | None) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("streamer_reachable", "Whether Kafka and Redis respond.", self._status is not None)
        if self._status:
            yield from _collect_pipeline_metrics(self._status)
            yield from _collect_state_metrics(self._status)


def _collect_pipeline_metrics(status: Status) -> Iterator[Metric]:
    yield _build_event_counters(status)

    changes = CounterMetricFamily("streamer_match_changes", "Matches made, changed and withdrawn.", labels=["change"])
    for change_kind, count in status.matches.items():
        changes.add_metric([change_kind], count)
    yield changes

    yield _build_gauges(
        "streamer_lag",
        "Records to ingest, accounts awaiting feature extraction or scoring, and batches to publish.",
        "stage",
        status.lag,
    )
    yield GaugeMetricFamily(
        "streamer_oldest_pending_change_seconds",
        "The age of the oldest accepted event whose effect is not yet published, or 0.",
        status.oldest_pending_change_seconds,
    )
    stall_seconds = dict.fromkeys(STAGES, 0.0) | {stall.stage: stall.seconds for stall in status.stalls}
    yield _build_gauges("streamer_stall_seconds", "How long a stage has been stalled, or 0.", "stage", stall_seconds)
    yield CounterMetricFamily(
        "streamer_oversized_records", "Output records that a topic rejected as too large.", status.oversized_records
    )
    upper_bounds = [*map(floatToGoString, status.latency.bounds), "+Inf"]
    yield HistogramMetricFamily(
        "streamer_output_latency_seconds",
        "The time from sending a profile, label or erase to Kafka's acknowledgement of its outputs.",
        buckets=list(zip(upper_bounds, status.latency.counts, strict=True)),
        sum_value=status.latency.sum,
    )


def _collect_state_metrics(status: Status) -> Iterator[Metric]:
    yield GaugeMetricFamily("streamer_workers", "Workers with a recent heartbeat.", len(status.workers))
    owned_shards = {shard_index for worker in status.workers for shard_index in worker.shards}
    has_leader = any(worker.leads for worker in status.workers)
    unassigned_counts = {"shard": status.shards - len(owned_shards), "leader": int(not has_leader)}
    yield _build_gauges("streamer_unassigned_roles", "Roles that no worker has.", "role", unassigned_counts)
    yield CounterMetricFamily("streamer_rebalances", "New assignments of the shard group.", status.rebalances)
    yield GaugeMetricFamily(
        "streamer_state_bytes", "The size of the shards' snapshots and changelogs in Redis.", status.state_bytes
    )
    yield _build_gauges("streamer_accounts", "Active accounts.", "network", status.accounts)
    yield _build_gauges("streamer_table_rows", "Keys in each output table.", "table", status.rows)
    # These are gauges and not a histogram, because withdrawals decrease the counts.
    pair_counts = _count_by_interval(status.probabilities)
    yield _build_gauges("streamer_matched_pairs", "Current matches, by probability range.", "probability", pair_counts)
    yield from _collect_precision_metrics(status.precision)
    if model := status.model:
        yield GaugeMetricFamily(
            "streamer_model_trained_timestamp_seconds", "When the live model was trained.", model.trained
        )
        yield GaugeMetricFamily("streamer_model_labels", "Labels that the live model was trained on.", model.labels)


def _collect_precision_metrics(precision: Precision | None) -> Iterator[Metric]:
    yield GaugeMetricFamily(
        "streamer_precision_labels",
        "The labels of random matches on which precision is measured.",
        precision.labelled if precision else 0,
    )
    if precision:
        yield _build_gauges(
            "streamer_precision_ratio",
            "The share of random matches that reviewers confirmed, and the bounds of its 95% interval.",
            "statistic",
            {"estimate": precision.estimate, "lower": precision.lower, "upper": precision.upper},
        )


def _build_event_counters(status: Status) -> Metric:
    # A series must start at zero, or `rate` misses its first increase.
    counts = {(event_type, outcome): 0 for event_type in _EVENT_TYPES for outcome in ("accepted", "ignored")}
    counts["unknown", "rejected"] = 0
    for event_type, counts_by_outcome in status.events.items():
        for outcome, count in counts_by_outcome.items():
            counts[event_type, outcome] = count

    family = CounterMetricFamily("streamer_events", "Input records that were read.", labels=["type", "outcome"])
    for label_values, count in counts.items():
        family.add_metric(label_values, count)
    return family


def _count_by_interval(histogram: Histogram) -> dict[str, int]:
    """Return the count of each bounded bucket of a cumulative histogram, by "lower-upper"."""
    intervals = pairwise([0, *histogram.bounds])
    bucket_counts = (upper_count - lower_count for lower_count, upper_count in pairwise([0, *histogram.counts]))
    # `counts` also has the unbounded last bucket.
    return {f"{lower:.3f}-{upper:.3f}": count for (lower, upper), count in zip(intervals, bucket_counts, strict=False)}


def _build_gauges(name: str, help_text: str, label_name: str, values_by_label: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, help_text, labels=[label_name])
    for label_value, value in values_by_label.items():
        family.add_metric([label_value], value)
    return family
