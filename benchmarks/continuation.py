"""New events that continue a simulated data set, stored in a form that is cheap to send.

They are simulated for the same population, so each account keeps its interests, style and community. Entries have new
ids, follows are new edges, and time advances at the data set's rate. The file is cached beside the data set.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice
from pathlib import Path

import click

from benchmarks.datasets import Dataset
from streamer.simulation import Shape, World

DATASET_SEED = 1
"""The default seed of `get_simulated_dataset`, which determines the population."""
FIELD_SEPARATOR = b"\t"
"""Separates a line's event type, Kafka key and JSON record."""
_SURPLUS_FACTOR = 1.1
_FOLLOW_SURPLUS_FACTOR = 1.3
"""More follows are simulated than needed, as the simulator repeats some edges."""
_DEFAULT_SHAPE = Shape()
_SECONDS_PER_DAY = 86_400
_EVENT_PATTERN = re.compile(
    rb'\{"type":"(?P<type>\w+)","network":"(?P<network>\w+)","account":"(?P<account>\w+)","time":"(?P<time>[^"]+)"'
    rb'(?:,"target":"(?P<target>\w+)")?'
)


def get_continuation_path(dataset: Dataset, event_count: int) -> Path:
    """Return a file with at least `event_count` events that follow `dataset`, after simulating it if necessary."""
    paths_by_count = {int(path.suffix[1:]): path for path in dataset.directory.glob("continuation.*")}
    if max(paths_by_count, default=-1) >= event_count:
        return paths_by_count[max(paths_by_count)]
    partial_path = dataset.directory / "partial-continuation"
    lines = _generate_lines(dataset, round(event_count * _SURPLUS_FACTOR))
    with partial_path.open("wb") as file:
        file.writelines(islice(lines, event_count))
    if event_count and not next(lines, None):
        raise click.ClickException(f"the simulation gave fewer than {event_count:,} new events: raise _SURPLUS_FACTOR")
    for smaller_path in paths_by_count.values():
        smaller_path.unlink()
    return partial_path.rename(dataset.directory / f"continuation.{event_count}")


def _generate_lines(dataset: Dataset, event_count: int) -> Iterator[bytes]:
    """Yield about `event_count` lines, in time order, with at most the default share of follows."""
    existing_edges, end_time = _scan_dataset(dataset)
    shape = _build_shape(dataset, event_count, len(existing_edges), end_time)
    line_count = 0
    follow_count = 0
    for record in chain.from_iterable(World(shape).batches()):
        event = _parse_event(record)
        if event["type"] == b"profile":  # Every account has its profile already.
            continue
        if event["type"] == b"follow":
            edge = _get_edge(event)
            if edge in existing_edges or follow_count > _DEFAULT_SHAPE.follows * line_count:
                continue
            existing_edges.add(edge)
            follow_count += 1
        if event["type"] in (b"share", b"like", b"comment"):
            record = record.replace(b'"target":"', b'"target":"next-', 1)
        record = record.replace(b'"id":"', b'"id":"next-', 1)
        key = b"%b/%b" % event.group("network", "account")
        line_count += 1
        yield FIELD_SEPARATOR.join([event["type"], key, record]) + b"\n"


def _scan_dataset(dataset: Dataset) -> tuple[set[bytes], int]:
    """Return the edges that the events of `dataset` follow, and the Unix time of its last event."""
    edges = set()
    with dataset.events_path.open("rb") as records:
        for record in records:
            if record.startswith(b'{"type":"follow"'):
                edges.add(_get_edge(_parse_event(record)))
    return edges, int(datetime.fromisoformat(_parse_event(record)["time"].decode()).timestamp())


def _build_shape(dataset: Dataset, event_count: int, existing_edge_count: int, start_time: int) -> Shape:
    """Return the shape that leaves `event_count` events in the default mix, without profiles and existing edges.

    The simulator extends each account's edges in a fixed order, so a larger graph contains the existing one.
    """
    defaults = _DEFAULT_SHAPE
    account_count = dataset.counts["accounts"]
    content_count = defaults.posts * event_count
    follow_count = _FOLLOW_SURPLUS_FACTOR * (defaults.follows * event_count + existing_edge_count)
    activity_count = content_count + follow_count
    days = (start_time - defaults.start) / _SECONDS_PER_DAY * event_count / dataset.counts["records"]
    return Shape(
        accounts=account_count,
        seed=DATASET_SEED,
        events=round(activity_count) + 2 * account_count,  # An account has at most two profile events.
        posts=content_count / activity_count,
        follows=follow_count / activity_count,
        start=start_time,
        days=days,
        drift=min(1, defaults.drift * days / defaults.days),
    )


def _parse_event(record: bytes) -> re.Match[bytes]:
    event = _EVENT_PATTERN.match(record)
    if not event:
        raise click.ClickException(f"the simulator's record does not match {_EVENT_PATTERN.pattern!r}: {record!r}")
    return event


def _get_edge(event: re.Match[bytes]) -> bytes:
    return b"%b/%b" % event.group("account", "target")
