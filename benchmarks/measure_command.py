"""Runs a command, and prints its duration and CPU time in seconds and its peak memory in bytes after its own output.

This is a separate program because a child's peak memory starts at the size of the process that spawned it.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start_time = time.monotonic()
    exit_status = subprocess.call(sys.argv[1:])
    rss_unit_bytes = 1 if sys.platform == "darwin" else 1024
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"\n{time.monotonic() - start_time} {usage.ru_utime + usage.ru_stime} {usage.ru_maxrss * rss_unit_bytes}")
    sys.exit(exit_status != 0)
