"""Splits JSON that is not JSON Lines (arrays, indented objects) into its outermost values, in bounded memory."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamer import limits
from streamer.connectors.batches import WHOLE_FILE, InputFile
from streamer.connectors.files.streams import RECORD_TOO_LARGE_MESSAGE, Chunks

_SEPARATOR_BYTES = b"[], \t\r\n;"
"""What may occur between two values."""
_QUOTE = ord('"')
_OPENING_BRACE = ord("{")
_CLOSING_BRACE = ord("}")
_NEWLINE = ord("\n")


class _Boundaries(NamedTuple):
    """The offsets in one chunk at which outermost values start and end."""

    starts: list[int]
    ends: list[int]
    unmatched_brace: int | None
    """The offset of a closing brace without an opening one. The scan stops there."""


class _BoundaryScanner:
    """Finds the outermost objects and strings in consecutive chunks. It ignores brackets, so arrays are flattened."""

    def __init__(self) -> None:
        self.depth = 0
        """The number of open objects and strings at the end of the last chunk."""
        self._is_in_string = False
        self._ends_with_backslash = False

    def scan_chunk(self, chunk: bytes) -> _Boundaries:
        """Return the boundaries in the next chunk."""
        characters = np.frombuffer(self._mask_escapes(chunk), np.uint8)
        offsets = np.flatnonzero(
            (characters == _QUOTE) | (characters == _OPENING_BRACE) | (characters == _CLOSING_BRACE)
        )
        if not len(offsets):
            return _Boundaries([], [], None)
        tokens = characters[offsets]
        is_quote = tokens == _QUOTE
        is_in_string = np.logical_xor.accumulate(is_quote) ^ self._is_in_string  # The state after each token.
        is_opening = (is_quote & is_in_string) | ((tokens == _OPENING_BRACE) & ~is_in_string)
        is_closing = (is_quote | (tokens == _CLOSING_BRACE)) & ~is_in_string
        depths = self.depth + np.cumsum(is_opening.view(np.int8) - is_closing.view(np.int8), dtype=np.int64)
        self.depth = int(depths[-1])
        self._is_in_string = bool(is_in_string[-1])

        is_start = is_opening & (depths == 1)
        is_end = is_closing & (depths == 0)
        unmatched_brace = None
        if depths.min() < 0:
            token_index = int(np.argmax(depths < 0))
            unmatched_brace = int(offsets[token_index])
            is_start[token_index:] = False
            is_end[token_index:] = False
        return _Boundaries(offsets[is_start].tolist(), (offsets[is_end] + 1).tolist(), unmatched_brace)

    def _mask_escapes(self, chunk: bytes) -> bytes:
        """Overwrite escaped quotes and backslashes with underscores, which preserves the offsets."""
        if self._ends_with_backslash:
            chunk = b"_" + chunk[1:]
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._ends_with_backslash = chunk.endswith(b"\\")
        return chunk


class JsonSplitter:
    """Splits the text of one file, which starts at `line_number`.

    If `is_in_collection`, the text starts inside the array of an ActivityPub collection's `orderedItems`, and is
    read to the end of that array.
    """

    def __init__(self, file: InputFile, line_number: int = 1, is_in_collection: bool = False) -> None:
        self._file = file
        self._line_number = line_number
        self._is_in_collection = is_in_collection
        self._scanner = _BoundaryScanner()
        self._value_count = 0
        self._array_depth = int(is_in_collection)
        self._bytes_without_value = 0
        self._partial_value: bytes | None = None
        """The start of a value that continues in the next chunk. None if that value is oversized."""
        self._partial_value_position = 0

    def split_values(self, chunks: Chunks) -> Iterator[tuple[Sequence[int], list[bytes]]]:
        """Yield the positions and the values that end in each chunk. Positions are in the file's `position_unit`."""
        for chunk in filter(None, chunks):
            is_continuation = self._scanner.depth > 0
            starts, ends, unmatched_brace = self._scanner.scan_chunk(chunk)
            scan_end = len(chunk) if unmatched_brace is None else unmatched_brace
            start_positions = self._compute_positions(chunk, [*starts, unmatched_brace or len(chunk)])
            self._value_count += len(starts)
            self._bytes_without_value = 0 if starts or is_continuation else self._bytes_without_value + len(chunk)

            positions: list[int] = []
            values: list[bytes] = []
            offset = 0
            if is_continuation:
                offset = ends.pop(0) if ends else len(chunk)
                self._extend_partial_value(chunk[:offset])
                if self._partial_value is not None and (offset < len(chunk) or not self._scanner.depth):
                    positions.append(self._partial_value_position)
                    values.append(self._partial_value)

            gaps = []
            for index, start in enumerate([*starts, scan_end]):
                gap = chunk[offset:start]
                gaps.append(gap)
                if self._is_in_collection and b"]" in gap:
                    yield positions, values
                    if any(b'"orderedItems"' in remainder for remainder in chain([chunk[start:]], chunks)):
                        self._file.abort_reading("a second collection follows the first in the file")
                    return
                if gap.strip(_SEPARATOR_BYTES):
                    cause = "there is text that is not a JSON object before this point"
                    self._file.reject_record(start_positions[index], cause)
                if index < len(ends):
                    offset = ends[index]
                    positions.append(start_positions[index])
                    values.append(chunk[start:offset])
                elif index < len(starts):
                    offset = len(chunk)
                    self._partial_value = chunk[start:]
                    self._partial_value_position = start_positions[index]
            yield positions, values

            separators = b"".join(gaps)
            self._array_depth += separators.count(b"[") - separators.count(b"]")
            fatal_error = self._find_fatal_error(None if unmatched_brace is None else start_positions[-1])
            if fatal_error:
                self._file.abort_reading(fatal_error)
                return
        self._reject_unclosed_value()

    def _compute_positions(self, chunk: bytes, offsets: list[int]) -> list[int]:
        """Return the line number or the item number at each of `offsets`, and advance the line number past `chunk`."""
        if self._file.position_unit != "line":
            return [self._value_count + 1 + index for index in range(len(offsets))]
        newline_offsets = np.flatnonzero(np.frombuffer(chunk, np.uint8) == _NEWLINE)
        line_numbers = self._line_number + np.searchsorted(newline_offsets, offsets)
        self._line_number += len(newline_offsets)
        return line_numbers.tolist()

    def _extend_partial_value(self, text: bytes) -> None:
        if self._partial_value is None:
            return
        self._partial_value += text
        if len(self._partial_value) > limits.MAX_DOCUMENT_BYTES:
            self._file.reject_record(self._partial_value_position, RECORD_TOO_LARGE_MESSAGE)
            self._partial_value = None

    def _find_fatal_error(self, unmatched_brace_position: int | None) -> str | None:
        """Return the reason that the rest of the file cannot be read, if there is one."""
        if self._array_depth > limits.MAX_NESTING:
            return limits.format_limit_error("MAX_NESTING", "the file's nesting")
        if self._bytes_without_value > limits.MAX_DOCUMENT_BYTES:
            return limits.format_limit_error("MAX_DOCUMENT_BYTES", "a stretch of the file without an object")
        if unmatched_brace_position is not None:
            location = f"{self._file.position_unit} {unmatched_brace_position}"
            return f"the file's JSON closes an object that it never opened, at {location}"
        return None

    def _reject_unclosed_value(self) -> None:
        if self._file.is_aborted:
            return
        if self._scanner.depth > 0:
            cause = "the JSON that starts here is never closed, so it and what follows were not read"
            self._file.reject_record(self._partial_value_position, cause)
        elif self._array_depth > 0:
            self._file.reject_record(WHOLE_FILE, "the file ends inside an array, so it was probably cut short")
