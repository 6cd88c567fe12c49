"""Progress reporting for long-running work."""

from collections.abc import Callable

ProgressCallback = Callable[[str, float, float | None], None]
"""Receives the step's name, the amount completed, and the total amount or None if that is unknown."""


def ignore_progress(step_name: str, done: float, total: float | None) -> None:
    """The ProgressCallback that does nothing."""
