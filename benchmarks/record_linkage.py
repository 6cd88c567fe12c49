"""`link` against Splink on records with attributes: across two networks, and for duplicates within one."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from benchmarks.accuracy import compute_duplicate_f1, compute_match_f1
from benchmarks.commands import STREAMER_COMMAND, run_command
from benchmarks.datasets import Dataset, read_lines
from benchmarks.report import MB, print_heading, print_result

MIN_F1_BY_DATASET = {"historical": 0.93, "historical-duplicates": 0.82}
MIN_SPEEDUP = 2
_SPLINK_SCRIPT = Path(__file__).parent / "peers" / "splink_people.py"
_WARM_UP_EVENT_COUNT = 3000


def compare_with_splink(dataset: Dataset) -> None:
    """Time both programs from their start to their output files, training included."""
    print_heading(f"link on {dataset.directory.name} against Splink")
    has_duplicates = dataset.entities_path.exists()
    compute_f1 = compute_duplicate_f1 if has_duplicates else compute_match_f1
    events = read_lines(dataset.events_path)
    arguments = ["--duplicates", msgspec.json.decode(events[0])["network"]] if has_duplicates else [dataset.labels_path]
    with TemporaryDirectory() as temporary_directory:
        link_directory = Path(temporary_directory, "link")
        splink_directory = Path(temporary_directory, "splink")
        link_command = [*STREAMER_COMMAND, "link", "--threshold", 0.5, "--out", link_directory, *arguments]
        # A short run compiles the kernels, and an import loads Splink's files into the page cache.
        warm_up_path = Path(temporary_directory, "warm-up.jsonl")
        warm_up_path.write_bytes(b"\n".join(events[:_WARM_UP_EVENT_COUNT] if has_duplicates else events))
        run_command(*link_command, warm_up_path)
        run_command(sys.executable, "-c", "import pandas, splink")

        link_result = run_command(*link_command, dataset.events_path)
        splink_result = run_command(sys.executable, _SPLINK_SCRIPT, dataset.directory, splink_directory)
        link_f1 = compute_f1(dataset, link_directory)
        splink_f1 = compute_f1(dataset, splink_directory)
    min_f1 = MIN_F1_BY_DATASET[dataset.directory.name]
    for name, result, f1, minimum in (
        ("link", link_result, link_f1, min_f1),
        ("Splink", splink_result, splink_f1, None),
    ):
        print_result(name, result.seconds, "s")
        print_result("  CPU time", result.cpu_seconds, "s")
        print_result("  peak memory", result.peak_bytes / MB, "MB")
        print_result("  F1", f1, minimum=minimum)
    print_result("link is ahead in F1 by", link_f1 - splink_f1, minimum=0)
    print_result("link is faster by", splink_result.seconds / link_result.seconds, "x", minimum=MIN_SPEEDUP)
    print_result("  in CPU time", splink_result.cpu_seconds / link_result.cpu_seconds, "x")
