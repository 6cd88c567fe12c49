"""The JSON log format and the rate limit on retry messages."""

import json
import subprocess
import sys

PROGRAM = """
import logging
from streamer import logs
from streamer.settings import Settings

logs.configure_logging(Settings(log_format="json"))
for attempt in range(50):
    logging.getLogger("aiokafka.cluster").error("attempt %d", attempt)
try:
    1 / 0
except ZeroDivisionError:
    logging.getLogger("streamer.runtime").exception("two\\nlines")
"""


def test_json_logs_have_one_object_per_line_and_rate_limit_client_retries():
    stderr = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stderr
    retry, failure = map(json.loads, stderr.splitlines())
    assert retry["message"] == "attempt 0"
    assert failure["level"] == "error"
    assert failure["logger"] == "streamer.runtime"
    assert failure["message"] == "two\nlines"
    assert "ZeroDivisionError" in failure["exception"]
