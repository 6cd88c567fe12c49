"""The entry points by which installed packages add comparators."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

COMPARATOR_GROUP = "streamer.comparators"


@cache
def find_comparator_entry_points() -> tuple[EntryPoint, ...]:
    """Return the entry points of COMPARATOR_GROUP in the order of their names, without loading them."""
    from importlib.metadata import entry_points  # `--help` does not need it.

    return tuple(sorted(entry_points(group=COMPARATOR_GROUP), key=lambda entry_point: entry_point.name))
