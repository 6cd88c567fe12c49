"""A peer's arguments, and its timer. The timer starts at the first record, so start-up time is excluded."""

import os
import sys
import time

KAFKA_ADDRESS = sys.argv[1]
TOPICS = sys.argv[2].split(",")
MAX_RECORDS = int(sys.argv[3])
MAX_SECONDS = float(sys.argv[4])
CLOCK_CHECK_INTERVAL_RECORDS = 1000

_record_count = 0
_start_time = 0.0


def count_record() -> None:
    """Count one record. After MAX_RECORDS or MAX_SECONDS, print the count and the duration, and exit."""
    global _record_count, _start_time
    _record_count += 1
    if _record_count == 1:
        _start_time = time.monotonic()
    elif _record_count == MAX_RECORDS or (
        _record_count % CLOCK_CHECK_INTERVAL_RECORDS == 0 and time.monotonic() - _start_time > MAX_SECONDS
    ):
        os.write(1, f"\n{_record_count} {time.monotonic() - _start_time}\n".encode())
        os._exit(0)
