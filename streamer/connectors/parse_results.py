"""The result of parsing one input record: a list of events, or the reason that there are none."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Struct

from streamer import limits
from streamer.connectors.batches import EventBatch, InputFile

INVALID_UTF8_MESSAGE = "the record is not valid UTF-8"
JSON_DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)
"""What msgspec raises for bytes that are not JSON of the expected shape."""
RECORD_ERRORS = (ValueError, *JSON_DECODE_ERRORS)
"""What a parser raises for an invalid record."""
_MAX_CAUSE_LENGTH = 300

_encode_event = msgspec.json.Encoder().encode


class SkippedRecord(NamedTuple):
    """A record that is skipped by design. The summary groups by `reason`, so it must not contain record data."""

    reason: str


class RejectedRecord(NamedTuple):
    """An invalid record."""

    cause: str

    @classmethod
    def from_error(cls, error: BaseException) -> Self:
        """Describe one of `RECORD_ERRORS`."""
        if isinstance(error, RecursionError):
            return cls(limits.format_limit_error("MAX_NESTING", "the record's nesting"))
        if isinstance(error, UnicodeError):
            return cls(INVALID_UTF8_MESSAGE)
        return cls(str(error)[:_MAX_CAUSE_LENGTH])


NOT_PUBLIC = SkippedRecord("not public")

type ParseResult = list[Any] | SkippedRecord | RejectedRecord
type ParseResults = Iterable[ParseResult]
type ParseFunction = Callable[[bytes], ParseResults]
"""Maps one JSON value to a result for each record in it. Raises one of `JSON_DECODE_ERRORS` for another format."""


class PlatformRecord(Struct, kw_only=True, gc=False):
    """The base class of records in a platform's own format.

    `network` must be absent, so that an event in the same file fails to decode as a platform record.
    """

    network: None = None


def parse_each[T](parse: Callable[[T], ParseResult], records: Iterable[T]) -> ParseResults:
    """Parse the records of an API page or a collection one at a time, so that an error rejects only its own record."""
    for record in records:
        try:
            yield parse(record)
        except RECORD_ERRORS as error:
            yield RejectedRecord.from_error(error)


def encode_results(file: InputFile, line_numbers: Sequence[int], results_by_line: Iterable[ParseResults]) -> EventBatch:
    """Encode the events of each line into one batch, and count the skipped and rejected records in `file`."""
    records: list[bytes] = []
    event_line_numbers: list[int] = []
    record_ids: list[int] = []
    for line_number, results in zip(line_numbers, results_by_line, strict=True):
        for result in results:
            if type(result) is list:
                record_id = len(records)
                for event in result:
                    records.append(_encode_event(event))
                    event_line_numbers.append(line_number)
                    record_ids.append(record_id)
            elif isinstance(result, SkippedRecord):
                file.skip_records(result.reason)
            elif isinstance(result, RejectedRecord):
                file.reject_record(line_number, result.cause)
    return file.build_batch(records, event_line_numbers, record_ids)
