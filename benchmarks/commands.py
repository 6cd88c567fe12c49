"""Running commands as a user would, and measuring them from outside."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import click

from benchmarks.datasets import Dataset

STREAMER_COMMAND = [sys.executable, "-m", "streamer"]


class CommandResult(NamedTuple):
    """A command's duration, its CPU time, its peak memory, and its standard output split at whitespace."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    output_words: list[str]


def run_command(*command: Any, environment: Mapping[str, str] | None = None) -> CommandResult:
    """Run `command` with the additional variables in `environment`. Raises ClickException if it fails."""
    arguments = list(map(str, command))
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks.measure_command", *arguments],
        capture_output=True,
        text=True,
        env={**os.environ, **(environment or {})},
    )
    if result.returncode:
        raise click.ClickException(f"{' '.join(arguments)} failed:\n{result.stderr[-2000:]}")
    *output_words, seconds, cpu_seconds, peak_bytes = result.stdout.split()
    return CommandResult(float(seconds), float(cpu_seconds), int(peak_bytes), output_words)


def run_link(dataset: Dataset, output_directory: Path, *flags: Any) -> CommandResult:
    return run_command(*STREAMER_COMMAND, "link", *dataset.input_paths, "--out", output_directory, *flags)
