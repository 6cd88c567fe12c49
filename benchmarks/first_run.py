"""The time to the first match with nothing cached: of `make demo` in a fresh clone, and of a new container."""

import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.cluster import create_cluster
from benchmarks.commands import run_command
from benchmarks.datasets import get_simulated_dataset
from benchmarks.report import print_heading, print_note, print_result
from streamer.local.process import ChildProcess

PROJECT_ROOT = Path(__file__).parent.parent
TIMEOUT_SECONDS = 1800
POLL_INTERVAL_SECONDS = 0.1
DEMO_MILESTONES = {
    "the packages are installed": r"Starting Kafka",
    "the servers are installed and running": r"Dashboard: ",
    "the worker is warm": r"Sending ",
    "the first match": r"new +\S+ .*= ",
}
"""Patterns in the output of `make demo`, in order."""


def measure_fresh_clone() -> None:
    """Time `make demo` in a clone of the last commit, with empty caches. A Java or Redis on PATH is used."""
    print_heading("A fresh clone, from the start of `make demo`")
    with TemporaryDirectory(prefix="streamer-benchmark-") as temporary_directory:
        directory = Path(temporary_directory)
        run_command("git", "clone", "--quiet", PROJECT_ROOT, directory / "clone")
        log_path = directory / "demo.log"
        environment = {
            "XDG_CACHE_HOME": str(directory / "cache"),
            "MAVEN_OPTS": f"{os.environ.get('MAVEN_OPTS', '')} -Dmaven.repo.local={directory / 'maven'}",
            "NUMBA_CACHE_DIR": "",
            "PYTHONPATH": "",
        }
        command = ["make", "-C", directory / "clone", "demo", f"PYTHON={sys.executable}", "ARGS=--state ../state"]
        start_time = time.monotonic()
        with ChildProcess("make demo", command, log_path, environment) as demo:
            for milestone, pattern in DEMO_MILESTONES.items():
                _wait_for_process(
                    demo, lambda pattern=pattern: re.search(pattern, log_path.read_text(errors="replace"))
                )
                print_result(milestone, time.monotonic() - start_time, "s")
            print_note((directory / "state" / "compile.log").read_text().strip() or "It is still compiling")


def measure_new_container() -> None:
    """Time a worker that starts as in a new container: by the image's entry point, with only the image's kernels."""
    print_heading("The image's entry point, without a container")
    dataset = get_simulated_dataset(600, 20_000)
    with TemporaryDirectory(prefix="streamer-benchmark-") as temporary_directory:
        entry_point = Path(temporary_directory, "bin", "entrypoint.sh")
        image_kernels = Path(temporary_directory, "kernels")
        container_kernels = Path(temporary_directory, "numba")
        entry_point.parent.mkdir()
        shutil.copy(PROJECT_ROOT / "deploy" / "entrypoint.sh", entry_point)
        environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        build = run_command(entry_point, "compile", environment=environment | {"NUMBA_CACHE_DIR": str(image_kernels)})
        print_result("compiling, when the image is built", build.seconds, "s")

        with create_cluster() as cluster:
            cluster.run_cli("send", *dataset.input_paths)
            [worker] = cluster.workers
            worker.command = [entry_point, "worker"]
            worker.environment = cluster.environment | environment | {"NUMBA_CACHE_DIR": str(container_kernels)}
            start_time = time.monotonic()
            worker.start()
            _wait_for_process(worker, lambda: cluster.deployment.scan_table("matches")[0])
            print_result("from the start of the worker to its first match", time.monotonic() - start_time, "s")
            cluster.run_cli("send", "--wait")
            print_result("  to the return of send --wait", time.monotonic() - start_time, "s")
        print_result("kernels in the image", _count_kernels(image_kernels))
        print_result(
            "  compiled by the worker", _count_kernels(container_kernels) - _count_kernels(image_kernels), maximum=0
        )


def _count_kernels(cache_directory: Path) -> int:
    """Return the number of compiled signatures in a Numba cache."""
    return len(list(cache_directory.rglob("*.nbc")))


def _wait_for_process(process: ChildProcess, condition: Callable[[], object]) -> None:
    """Return once `condition` holds. Raises StreamerError if `process` exits first, or after TIMEOUT_SECONDS."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if not process.is_running:
            raise process.build_error("exited before its first match")
        if time.monotonic() > deadline:
            raise process.build_error(f"had no match after {TIMEOUT_SECONDS} s")
        time.sleep(POLL_INTERVAL_SECONDS)
