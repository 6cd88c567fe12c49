"""The times at which rows were deleted, by which a row that is created again is recognised."""

from collections.abc import Iterable


class DeletionLog:
    """A log in memory, which suits one input of files. A row's name is that of `row_events.get_row_name`."""

    def __init__(self) -> None:
        self._times: dict[str, int] = {}

    def load_times(self, row_names: Iterable[str]) -> None:
        """Prepare for calls of `get_time` with `row_names`. A log that is stored elsewhere reads them at once."""

    def get_time(self, row_name: str) -> int | None:
        """Return the time of the row's latest delete, or None."""
        return self._times.get(row_name)

    def set_time(self, row_name: str, time: int) -> None:
        """Record the row's latest delete."""
        self._times[row_name] = time

    def get_erase_time(self, network: str, account: str) -> int | None:
        """Return the time of the account's latest erase, whatever its origin, if it is known to be erased."""
        return None
