"""Counters and histograms in Redis. They are exact, because each is committed with the work that it counts."""

from bisect import bisect_left
from collections import defaultdict

from streamer.runtime.storage.store import StateStore
from streamer.runtime.storage.transaction import Transaction

# The inclusive upper bounds of the histograms' buckets. Latencies are in seconds.
LATENCY_BOUNDS = (0.025, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 300, float("inf"))
PROBABILITY_BOUNDS = (0.5, 0.8, 0.9, 0.925, 0.95, 0.975, 0.99, 0.999, 1, float("inf"))


class CounterIncrements:
    """A buffer of increments to counters, each of which is identified by a family and a label."""

    def __init__(self) -> None:
        self._amounts: defaultdict[tuple[str, str], float] = defaultdict(float)

    def increment_counter(self, family: str, label: str, amount: float = 1) -> None:
        """Add `amount`, which may be negative, to a counter."""
        self._amounts[family, label] += amount

    def observe_value(self, family: str, bounds: tuple[float, ...], value: float, count: int = 1) -> None:
        """Add `count` observations of `value` to the histogram `family`. A negative `count` removes them."""
        upper_bound = bounds[bisect_left(bounds, value)]
        self.increment_counter(family, str(upper_bound), count)
        self.increment_counter(family, "sum", value * count)

    def write_increments(self, store: StateStore, transaction: Transaction) -> None:
        """Move the buffered increments to `transaction`."""
        for (family, label), amount in self._amounts.items():
            if amount:
                transaction.add_command("HINCRBYFLOAT", store.keys.counters, f"{family}/{label}", amount)
        self._amounts.clear()


def read_counters(store: StateStore) -> defaultdict[str, dict[str, float]]:
    """Return the value of every counter, by family and then by label."""
    families: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for field, value in store.redis.hgetall(store.keys.counters).items():
        family, _, label = field.decode().partition("/")
        families[family][label] = float(value)
    return families
