"""The memory and CPU time of a process and its descendants, measured from outside."""

from collections import Counter
from contextlib import suppress

import psutil

MAIN_PROCESS_NAME = "main"
EXITED_PROCESSES_NAME = "exited"


class UsageMonitor:
    """The peak memory and the CPU time, by process name, of the process `pid` and its descendants since construction.

    Attributes:
        peak_bytes: The memory at the sample where its total was greatest.
    """

    def __init__(self, pid: int) -> None:
        self.peak_bytes = Counter[str]()
        self._root = psutil.Process(pid)
        self._names: dict[psutil.Process, str] = {}
        self._cpu_seconds: dict[psutil.Process, float] = {}
        self._total_cpu_seconds = 0.0
        self.take_sample()
        self._initial_cpu_seconds = dict(self._cpu_seconds)
        self._initial_total_cpu_seconds = self._total_cpu_seconds

    def take_sample(self) -> None:
        """Read the memory and the CPU time of every running process."""
        bytes_by_name = Counter[str]()
        total_cpu_seconds = 0.0
        for process in _list_processes(self._root):
            with suppress(psutil.NoSuchProcess):
                self._names[process] = MAIN_PROCESS_NAME if process == self._root else process.name()
                times = process.cpu_times()
                self._cpu_seconds[process] = times.user + times.system
                total_cpu_seconds += times.user + times.system + times.children_user + times.children_system
                bytes_by_name[self._names[process]] += _measure_bytes(process)
        self._total_cpu_seconds = total_cpu_seconds
        self.peak_bytes = max(self.peak_bytes, bytes_by_name, key=Counter.total)

    def get_cpu_seconds(self) -> dict[str, float]:
        """Return the CPU time by name. EXITED_PROCESSES_NAME has what was used between a sample and an exit."""
        seconds_by_name = dict.fromkeys(self._names.values(), 0.0)
        for process, seconds in self._cpu_seconds.items():
            seconds_by_name[self._names[process]] += seconds - self._initial_cpu_seconds.get(process, 0)
        total_seconds = self._total_cpu_seconds - self._initial_total_cpu_seconds
        return seconds_by_name | {EXITED_PROCESSES_NAME: max(0, total_seconds - sum(seconds_by_name.values()))}


def measure_permanent_bytes(pid: int) -> int:
    """Return the memory of a worker's processes, except the training process, which has a lower priority."""
    root = psutil.Process(pid)
    total_bytes = 0
    for process in _list_processes(root):
        with suppress(psutil.NoSuchProcess):
            if process.nice() == root.nice():
                total_bytes += _measure_bytes(process)
    return total_bytes


def _list_processes(root: psutil.Process) -> list[psutil.Process]:
    return [root, *root.children(recursive=True)]


def _measure_bytes(process: psutil.Process) -> int:
    """Return the proportional set size, which counts shared pages once, or where that is unknown the resident one."""
    memory = process.memory_full_info()
    return getattr(memory, "pss", memory.rss)
