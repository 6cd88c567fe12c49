"""The cost of one event to the library, which should not grow with the number of accounts."""

import time
from itertools import batched, islice
from statistics import median

from benchmarks.datasets import Dataset, get_simulated_dataset
from benchmarks.report import compute_99th_percentile, print_heading, print_result

EVENTS_PER_ACCOUNT = 50
LOAD_BATCH_SIZE = 50_000
WARM_UP_EVENT_COUNT = 20
MAX_TIME_RATIO = 1.5


def measure_single_events(account_count: int, event_count: int) -> None:
    """Compare the time of one `add` and `settle` at `account_count` accounts with that at a tenth as many."""
    print_heading(f"Engine.add of one event and settle, over {event_count} different events")
    medians = []
    for size in (account_count // 10, account_count):
        milliseconds = _time_single_events(get_simulated_dataset(size, EVENTS_PER_ACCOUNT * size), event_count)
        medians.append(median(milliseconds))
        print_result(f"{size:,} accounts: median", medians[-1], "ms")
        print_result("  99th percentile", compute_99th_percentile(milliseconds), "ms")
    print_result("the median grows", medians[1] / medians[0], "x", maximum=MAX_TIME_RATIO)


def _time_single_events(dataset: Dataset, event_count: int) -> list[float]:
    """Return the milliseconds for each of `event_count` held-back events, on an engine that has settled `dataset`."""
    from streamer.engine import Engine

    engine = Engine()
    for path in dataset.input_paths:
        with path.open("rb") as records:
            for batch in batched(records, LOAD_BATCH_SIZE, strict=False):
                engine.add(batch)
    engine.settle()
    milliseconds = []
    with dataset.stream_path.open("rb") as records:
        for record in islice(records, WARM_UP_EVENT_COUNT + event_count):
            start_time = time.perf_counter()
            engine.add([record])
            engine.settle()
            milliseconds.append(1000 * (time.perf_counter() - start_time))
    return milliseconds[WARM_UP_EVENT_COUNT:]
