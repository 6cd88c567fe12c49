"""Reads a file as chunks of UTF-8 and as lines, in bounded memory."""

import codecs
import json
import select
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import IO
from zipfile import BadZipFile

from streamer import limits
from streamer.connectors.batches import InputFile

CHUNK_BYTES = 2 << 20
HEAD_BYTES = 1 << 16
"""The amount of text from which a file's format is detected."""
RECORD_TOO_LARGE_MESSAGE = limits.format_limit_error(
    "MAX_RECORD_BYTES", "the record's size"
) + limits.format_limit_error("MAX_DOCUMENT_BYTES", ", and even as a page of records it")

SIGNATURE_BYTES = 5
"""Enough to detect a binary format or a byte-order mark."""
_GZIP_SIGNATURE = b"\x1f\x8b"
_GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS
_PIPE_LINGER_SECONDS = 0.05

# Data that expands by more than MAX_EXPANSION is allowed up to these totals, because it may be one oversized record,
# which is cheap to skip.
_MAX_OVEREXPANDED_BYTES = 2 << 30
_MAX_OVEREXPANDED_DELIMITERS = 100_000
_RECORD_DELIMITERS = b'\n\r{"'

type Chunks = Iterator[bytes]


def decode_stream(stream: IO[bytes], file: InputFile) -> tuple[bytes, Chunks]:
    """Decompress `stream` and convert it to UTF-8. Return the head, for format detection, and the remaining chunks."""
    return decode_text(*decompress_stream(stream, file), file)


def decompress_stream(stream: IO[bytes], file: InputFile) -> tuple[bytes, Chunks]:
    """Decompress `stream` if it is gzipped. Return enough to detect a binary format, and the remaining chunks."""
    signature, chunks = _read_head(_read_chunks(stream, file), SIGNATURE_BYTES)
    if signature.startswith(_GZIP_SIGNATURE):
        return _read_head(_decompress_gzip(chain([signature], chunks), file), SIGNATURE_BYTES)
    return signature, chunks


def decode_text(signature: bytes, chunks: Chunks, file: InputFile) -> tuple[bytes, Chunks]:
    """Convert the result of `decompress_stream` to UTF-8. Return the head and the remaining chunks."""
    encoding = codecs.lookup(file.source.encoding or json.detect_encoding(signature)).name
    if encoding.startswith("utf-8"):
        # The mark must not count towards HEAD_BYTES, because readers take a shorter head for the whole file.
        chunks = chain([signature.removeprefix(codecs.BOM_UTF8)], chunks)
    else:
        chunks = _transcode_to_utf8(chain([signature], chunks), encoding, file)
    head, chunks = _read_head(chunks, HEAD_BYTES)
    return head.removeprefix(codecs.BOM_UTF8), chunks


def split_lines(chunks: Chunks, file: InputFile) -> Iterator[tuple[int, list[bytes]]]:
    """Yield batches of complete lines, each with its first line number. An oversized line is rejected."""
    line_number = 1
    partial_line = b""
    is_oversized = False
    follows_carriage_return = False
    for raw_chunk in chunks:
        # A CRLF may be split between two chunks.
        chunk = raw_chunk.removeprefix(b"\n") if follows_carriage_return else raw_chunk
        follows_carriage_return = raw_chunk.endswith(b"\r")
        if b"\n" in chunk or b"\r" in chunk:
            lines = chunk.splitlines()
            next_partial_line = b"" if chunk.endswith((b"\n", b"\r")) else lines.pop()
            lines[0] = b"" if is_oversized else partial_line + lines[0]
            yield line_number, lines
            line_number += len(lines)
            partial_line = next_partial_line
            is_oversized = False
        elif not is_oversized:
            partial_line += chunk
            if len(partial_line) > limits.MAX_DOCUMENT_BYTES:
                file.reject_record(line_number, RECORD_TOO_LARGE_MESSAGE)
                partial_line = b""
                is_oversized = True
                yield line_number, []
    if partial_line and not file.is_aborted:
        yield line_number, [partial_line]


def _read_head(chunks: Chunks, min_bytes: int) -> tuple[bytes, Chunks]:
    """Return at least `min_bytes` if there are that many, and the remaining chunks.

    Complete lines of JSON are returned at once, so that the events of a slow pipe are not delayed.
    """
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= min_bytes or (head.startswith(b"{") and head.endswith(b"}\n")):
            break
    return head, chunks


def _read_chunks(stream: IO[bytes], file: InputFile) -> Chunks:
    try:
        while chunk := stream.read(CHUNK_BYTES) if stream.seekable() else _read_available(stream):
            file.statistics.bytes_read += len(chunk)
            yield chunk
    except (OSError, EOFError, BadZipFile, zlib.error) as error:
        file.abort_reading(f"the file cannot be read ({error})")


def _read_available(pipe: IO[bytes]) -> bytes:
    """Block until `pipe` has data, then read until it is idle or a chunk is full."""
    parts: list[bytes] = []
    byte_count = 0
    while byte_count < CHUNK_BYTES and (not parts or _wait_until_readable(pipe)):
        part = pipe.read1(CHUNK_BYTES)  # type: ignore[attr-defined]
        if not part:
            break
        parts.append(part)
        byte_count += len(part)
    return b"".join(parts)


def _wait_until_readable(pipe: IO[bytes]) -> bool:
    readable, _, _ = select.select([pipe], [], [], _PIPE_LINGER_SECONDS)
    return bool(readable)


def _decompress_gzip(chunks: Chunks, file: InputFile) -> Chunks:
    """Decompress one or more gzip members, which may be padded with zeros."""
    decompressor = zlib.decompressobj(_GZIP_WINDOW_BITS)
    overexpanded_bytes = 0
    overexpanded_delimiters = 0
    for compressed in chunks:
        chunk = b""
        # After a full chunk, the decompressor may have more output although it has consumed all its input.
        while compressed or (len(chunk) == CHUNK_BYTES and not decompressor.eof):
            if decompressor.eof:
                compressed = compressed.lstrip(b"\0")
                if not compressed:
                    break
                decompressor = zlib.decompressobj(_GZIP_WINDOW_BITS)
            try:
                chunk = decompressor.decompress(compressed, CHUNK_BYTES)
            except zlib.error:
                file.abort_reading("the gzip data is damaged")
                return
            unconsumed = decompressor.unused_data if decompressor.eof else decompressor.unconsumed_tail
            if len(chunk) > limits.MAX_EXPANSION * (len(compressed) - len(unconsumed)):
                overexpanded_bytes += len(chunk)
                overexpanded_delimiters += sum(chunk.count(byte) for byte in _RECORD_DELIMITERS if byte in chunk)
            if overexpanded_bytes > _MAX_OVEREXPANDED_BYTES or overexpanded_delimiters > _MAX_OVEREXPANDED_DELIMITERS:
                file.abort_reading(limits.format_limit_error("MAX_EXPANSION", "the gzip file's expansion"))
                return
            compressed = unconsumed
            if chunk:
                yield chunk
    if not decompressor.eof and not file.is_aborted:
        file.abort_reading("the gzip file ends too early")


def _transcode_to_utf8(chunks: Chunks, encoding: str, file: InputFile) -> Chunks:
    try:
        for text in codecs.iterdecode(chunks, encoding, "surrogateescape"):
            # Undecodable bytes remain invalid UTF-8, so only the record that contains them is rejected.
            yield text.encode(errors="surrogatepass")
    except UnicodeError:
        file.abort_reading(f"the file is not valid {encoding}: name its encoding with --encoding")
