"""Benchmarks of `link`, which needs no servers: against batch programs, and its start-up time."""

import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.accuracy import compute_accuracy
from benchmarks.commands import STREAMER_COMMAND, run_command, run_link
from benchmarks.datasets import Dataset, get_simulated_dataset
from benchmarks.report import MB, print_heading, print_result


def compare_with_reference(dataset: Dataset, script: Path, min_speedup: float, max_mb: int | None = None) -> None:
    """Time `link` against `script DATA_DIRECTORY OUTPUT_DIRECTORY`, which writes the same files."""
    print_heading(f"link on {dataset.directory.name}, training included, against {script.name}")
    with TemporaryDirectory() as temporary_directory:
        link_directory = Path(temporary_directory, "link")
        reference_directory = Path(temporary_directory, "reference")
        run_link(get_simulated_dataset(600, 20_000), link_directory)  # Compiles the kernels.
        link_result = run_link(dataset, link_directory, "--threshold", 0.5)
        reference_result = run_command(sys.executable, script, dataset.directory, reference_directory)
        for name, result, output_directory, target_mb in (
            ("link", link_result, link_directory, max_mb),
            (script.name, reference_result, reference_directory, None),
        ):
            print_result(name, result.seconds, "s")
            print_result("  peak memory", result.peak_bytes / MB, "MB", maximum=target_mb)
            for metric, value in compute_accuracy(dataset, output_directory).items():
                print_result(f"  {metric}", value)
    print_result("link is faster by", reference_result.seconds / link_result.seconds, "x", minimum=min_speedup)


def measure_startup(repeat_count: int) -> None:
    print_heading(f"Start-up, the median of {repeat_count} runs")
    events_path = get_simulated_dataset(20, 100).events_path
    with TemporaryDirectory() as temporary_directory:
        command = (*STREAMER_COMMAND, "link", events_path, "--out", temporary_directory)
        environment = {"NUMBA_CACHE_DIR": f"{temporary_directory}/kernels"}
        first_run = run_command(*command, environment=environment)
        print_result("link on 100 events, the first run, which compiles", first_run.seconds, "s")
        link_seconds = [run_command(*command, environment=environment).seconds for _ in range(repeat_count)]
        print_result("link on 100 events", median(link_seconds), "s", maximum=1.5)
    help_seconds = [run_command(*STREAMER_COMMAND, "--help").seconds for _ in range(repeat_count)]
    print_result("--help", median(help_seconds), "s", maximum=0.3)
