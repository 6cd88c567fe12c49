"""Logging for long-running commands: text or JSON lines on standard error."""

import json
import logging
from datetime import UTC, datetime

from streamer.settings import Settings

MIN_REPEAT_INTERVAL_SECONDS = 30


def configure_logging(settings: Settings) -> None:
    """Replace the root logger's handlers with one that writes in the format `settings.log_format`."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if settings.log_format == "json" else _TextFormatter())
    handler.addFilter(_RetryRateLimiter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("streamer").setLevel(logging.INFO)
    # kafka-python also raises the failures that it logs, and those exceptions are reported.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)


def _format_time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{_format_time(record)} {record.levelname} {record.name}[{record.process}] {record.message}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": _format_time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


class _RetryRateLimiter(logging.Filter):
    """Rate-limits each of aiokafka's log statements, because it retries many times a second while a broker is down."""

    def __init__(self) -> None:
        super().__init__()
        self._last_logged_times: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("aiokafka"):
            return True
        call_site = record.pathname, record.lineno
        if "GroupCoordinatorNotAvailable" in record.getMessage():
            # This is a new cluster's normal first response, so it is logged only if it persists.
            self._last_logged_times.setdefault(call_site, record.created)
        is_due = record.created - self._last_logged_times.get(call_site, 0) >= MIN_REPEAT_INTERVAL_SECONDS
        if is_due:
            self._last_logged_times[call_site] = record.created
        return is_due
