"""Messages and progress bars on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from streamer.escaping import escape_control_characters
from streamer.progress import ProgressCallback


def print_to_stderr(*lines: str) -> None:
    """Print `lines` above any progress bar, with control characters escaped."""
    if lines:
        click.echo("\n".join(map(escape_control_characters, lines)), file=sys.stderr)


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return text such as "1 record" or "2,000 records". The default `plural` is `noun` with an s."""
    if count == 1:
        return f"{count:,} {noun}"
    return f"{count:,} {plural or noun + 's'}"


@contextmanager
def open_progress_bar() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a progress bar, if standard error is a terminal. The bar is erased afterwards."""
    if not sys.stderr.isatty():
        yield lambda step, completed, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    task_by_step: dict[str, TaskID] = {}  # Holds only the current step.

    def show_progress(step: str, completed: float, total: float | None) -> None:
        if step not in task_by_step:
            if task_by_step:
                _, previous_task = task_by_step.popitem()
                progress.remove_task(previous_task)
            task_by_step[step] = progress.add_task(escape_control_characters(step), total=total)
        progress.update(task_by_step[step], completed=completed, total=total)

    with progress:
        yield show_progress
