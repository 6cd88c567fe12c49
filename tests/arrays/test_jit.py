"""The disk cache of kernels."""

import subprocess
import sys

PROGRAM = """
import sys
from streamer.arrays.key_index import create_buckets
print(len(create_buckets(5)), "numba.np.arraymath" in sys.modules)
"""


def test_cached_kernel_runs_without_the_compiler():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, capture_output=True)
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split() == ["8", "False"]
