"""Decodes the records of a table's topic, for subscribers."""

import logging
from typing import Any, NamedTuple, cast

import msgspec

from streamer.outputs import MERGED_INTO_HEADER, MOVED_HEADER, REASON_HEADER, TombstoneReason

_log = logging.getLogger("streamer.client")


class TableRecord[Row](NamedTuple):
    """A record of a table's topic, with its headers. A tombstone has no `row`."""

    key: str
    version: int
    row: Row | None
    reason: TombstoneReason | None
    merged_into: str | None
    is_moved: bool


def decode_table_record[Row](record: Any, decoder: msgspec.json.Decoder[Row]) -> TableRecord[Row] | None:
    """Return the content of a consumer record. For a malformed one, log a warning and return None."""
    try:
        headers = dict(record.headers)
        return TableRecord(
            key=record.key.decode(),
            version=int(headers["version"]),
            row=None if record.value is None else decoder.decode(record.value),
            reason=cast(TombstoneReason | None, _decode_header(headers, REASON_HEADER)),
            merged_into=_decode_header(headers, MERGED_INTO_HEADER),
            is_moved=MOVED_HEADER in headers,
        )
    except AttributeError, KeyError, TypeError, ValueError:
        location = f"{record.topic}, partition {record.partition}, offset {record.offset}"
        _log.warning("Skipped a record that no worker wrote: %s", location)
        return None


def _decode_header(headers: dict[str, bytes], name: str) -> str | None:
    return headers[name].decode() if name in headers else None
