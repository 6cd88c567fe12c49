"""Processes that share a Numba cache compile each kernel once."""

import os
import subprocess
import sys

PROGRAM = """
import sys

from streamer.arrays.jit import kernel


@kernel
def square(value):
    return value * value


@kernel
def sum_squares(count):
    total = 0
    for value in range(count):
        total += square(value)
    return total


print("ready", flush=True)
sys.stdin.read()
print(sum_squares(4), len(sum_squares.stats.cache_misses))
"""


def test_of_two_concurrent_processes_one_compiles_and_the_other_loads(tmp_path):
    program_path = tmp_path / "program.py"
    program_path.write_text(PROGRAM)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    processes = [
        subprocess.Popen(
            [sys.executable, program_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True
        )
        for _ in range(2)
    ]
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    for process in processes:
        process.stdin.close()
    outputs = []
    for process in processes:
        with process:
            outputs.append(process.stdout.read())
    assert sorted(outputs) == ["14 0\n", "14 1\n"]
