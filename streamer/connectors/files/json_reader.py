"""Reads a JSON file: detects whether it is JSON Lines, an array, a collection or an X archive, and splits it."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from streamer.connectors.batches import EventBatch, InputFile
from streamer.connectors.files import streams
from streamer.connectors.files.json_records import JsonRecordParser
from streamer.connectors.x import archive as x_archive

_LEADING_COMMENTS = re.compile(rb"(?:\s*+(?://|#|```).*\n)+")
_SINGLE_LINE_OBJECT = re.compile(rb"(?:^|\r)\{[^\r\n]*\}[ \t]*[\r\n]", re.MULTILINE)
_COLLECTION_START = re.compile(rb'"orderedItems"\s*:\s*\[')
# The next two match JSON Lines whose first line is invalid.
_ARRAY_LINE_THEN_OBJECT = re.compile(rb"\[[^\r\n]*\]\s*[\r\n]\{")
_TRUNCATED_LINE_THEN_OBJECT = re.compile(rb'\{"[^\r\n]*[^,\[{\s]\s*+(?<=[\r\n])\{"')

type ValueBatches = Iterator[tuple[Sequence[int], list[bytes]]]
"""Batches of line numbers and undecoded JSON values."""


def read_json(head: bytes, chunks: streams.Chunks, file: InputFile, parser: JsonRecordParser) -> Iterator[EventBatch]:
    """Yield the events of a JSON file."""
    preamble = x_archive.PREAMBLE.match(head)
    if preamble:
        part_name = preamble["part_name"].decode()
        if not x_archive.is_public_file(f"{part_name}.js"):
            file.add_note(x_archive.describe_unread_file(f"{part_name}.js"))
            return
        parser.set_fixed_format(x_archive.XArchiveParser(file, part_name).parse_record)
        value_batches = _split_document(head, preamble.end(), chunks, file)
    else:
        value_batches = _split_values(head, chunks, file)
    for line_numbers, values in value_batches:
        yield parser.parse_batch(line_numbers, values)


def _split_values(head: bytes, chunks: streams.Chunks, file: InputFile) -> ValueBatches:
    """Split a file into its JSON values.

    A file that may be JSON Lines is split into lines, even if the first is invalid, because an error then rejects
    only its own line.
    """
    comments = _LEADING_COMMENTS.match(head)
    offset = comments.end() if comments else 0
    text = head[offset:].lstrip()
    if text.startswith(b"[") and not _ARRAY_LINE_THEN_OBJECT.match(text):
        return _split_document(head, offset, chunks, file)
    if text.startswith(b"{") and not _has_single_line_object(head):
        items_offset = _find_collection_items(head)
        if items_offset is not None:
            return _split_document(head, items_offset, chunks, file, is_in_collection=True)
        if len(text.rstrip().splitlines()) > 1 and not _TRUNCATED_LINE_THEN_OBJECT.match(text):
            return _split_document(head, offset, chunks, file)
    return _split_json_lines(head, chunks, file)


def _has_single_line_object(head: bytes) -> bool:
    is_whole_file = len(head) < streams.HEAD_BYTES
    return bool(_SINGLE_LINE_OBJECT.search(head + b"\n" if is_whole_file else head))


def _find_collection_items(head: bytes) -> int | None:
    """Return the offset just inside the `orderedItems` array, if it is a member of the outermost object."""
    items_offset = None
    for match in _COLLECTION_START.finditer(head):
        offset = match.end()
        if head.count(b"{", 0, offset) - head.count(b"}", 0, offset) != 1:
            break
        items_offset = offset
        # Some versions of Mastodon write the member twice, the first time empty.
        if not head[offset:].lstrip().startswith(b"]"):
            break
    return items_offset


def _split_json_lines(head: bytes, chunks: streams.Chunks, file: InputFile) -> ValueBatches:
    for first_line_number, lines in streams.split_lines(chain([head], chunks), file):
        yield range(first_line_number, first_line_number + len(lines)), lines


def _split_document(
    head: bytes, offset: int, chunks: streams.Chunks, file: InputFile, is_in_collection: bool = False
) -> ValueBatches:
    """Split the text from `offset` in `head` into its outermost values."""
    from streamer.connectors.files.json_splitter import JsonSplitter  # It imports NumPy.

    file.position_unit = "line" if b"\n" in head.strip() else "item"
    line_number = 1 + head.count(b"\n", 0, offset)
    return JsonSplitter(file, line_number, is_in_collection).split_values(chain([head[offset:]], chunks))
