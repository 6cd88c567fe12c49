"""Reads a source: detects the format of each of its files, and dispatches to the reader of that format."""

import gc
import re
import sys
import tempfile
import zipfile
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import IO

from streamer.connectors.batches import EventBatch, InputFile, ReadStatistics, Source
from streamer.connectors.fediverse import activitypub
from streamer.connectors.fediverse.aliases import resolve_aliases
from streamer.connectors.fediverse.common import get_network
from streamer.connectors.fediverse.index import FediverseIndex
from streamer.connectors.files.csv_reader import read_csv
from streamer.connectors.files.discovery import JSON_SUFFIXES, TABLE_SUFFIXES, list_files, select_input_files
from streamer.connectors.files.json_reader import read_json
from streamer.connectors.files.json_records import JsonRecordParser
from streamer.connectors.files.mapped_records import MappedRecordParser
from streamer.connectors.files.streams import HEAD_BYTES, SIGNATURE_BYTES, Chunks, decode_text, decompress_stream
from streamer.connectors.files.zip_archive import ZipReader, is_workbook, open_archive
from streamer.connectors.jetstream.follow_index import FollowRecordIndex
from streamer.errors import StreamerError, UsageError

_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_PARQUET_SIGNATURE = b"PAR1\x15"
_COMPOUND_FILE_SIGNATURE = b"\xd0\xcf\x11\xe0"
"""That of an .xls file, and of any Excel workbook that has a password."""
_CONTAINER_SIGNATURES = (*_ZIP_SIGNATURES, _PARQUET_SIGNATURE, _COMPOUND_FILE_SIGNATURE)
"""The formats that need random access."""
_UNSUPPORTED_FORMATS = {
    rb"(?i:\s*<(?:\?xml|!doctype|html|table)\b)": "HTML or XML: open it in a spreadsheet, and save it as .xlsx or CSV",
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "compressed, but not with gzip or zip: unpack it first",
    rb"(?s:.{257})ustar[\0 ]": "a tar archive: unpack it, and pass the directory",
}
"""Maps the pattern of a format's signature to its description in the error message."""

_JSON_OBJECT_START = re.compile(rb'\s*\{"')
_JSON_CONTENT = re.compile(rb'\A(?:\s*+//.*\n)*+\s*+(?:\{|\[\s*[\[\]{"]|window\.YTD\.)|^\{".*\}\r?$', re.MULTILINE)
"""An object, an array or an X archive at the start of the text, or an object on any one line."""
_FEDIVERSE_KEY = re.compile(rb'"(?:acct|actor|attributedTo|preferredUsername|event)\\?"\s*:')


def read_source(
    source: Source,
    statistics: ReadStatistics,
    follow_index: FollowRecordIndex | None = None,
    fediverse_index: FediverseIndex | None = None,
) -> Iterator[EventBatch]:
    """Return the events of a file, a directory or standard input, in batches.

    A record may refer to a record of any other source that is read with the same two indexes.
    """
    fediverse_index = fediverse_index or build_fediverse_index([source])
    reader = _SourceReader(source, statistics, follow_index or FollowRecordIndex(), fediverse_index)
    return (resolve_aliases(batch, fediverse_index) for batch in reader.read_batches())


def build_fediverse_index(sources: Sequence[Source]) -> FediverseIndex:
    """Read the Mastodon and ActivityPub files in advance, because an alias may precede the record that defines it."""
    index = FediverseIndex()
    for source in sources:
        deque(_IndexingReader(source, ReadStatistics(), FollowRecordIndex(), index).read_batches(), maxlen=0)
    return index


class _SourceReader:
    """Reads the files of one source."""

    _is_indexing = False

    def __init__(
        self,
        source: Source,
        statistics: ReadStatistics,
        follow_index: FollowRecordIndex,
        fediverse_index: FediverseIndex,
    ) -> None:
        self._source = source
        self._statistics = statistics
        self._follow_index = follow_index
        self._fediverse_index = fediverse_index

    def read_batches(self) -> Iterator[EventBatch]:
        """Return the events of all the files."""
        if self._source.path == "-":
            return self._read_stream(sys.stdin.buffer, InputFile("<stdin>", self._source, self._statistics))
        path = Path(self._source.path)
        return self._read_directory(path) if path.is_dir() else self._read_file(path)

    def _read_directory(self, directory: Path) -> Iterator[EventBatch]:
        paths = [path.relative_to(directory) for path in list_files(directory)]
        for path in select_input_files(str(directory), paths, self._statistics, is_zip=False):
            yield from self._read_file(directory / path)

    def _read_file(self, path: Path) -> Iterator[EventBatch]:
        file = InputFile(str(path), self._source, self._statistics, partial(_read_sibling, path))
        try:
            stream = path.open("rb")
        except OSError as error:
            raise StreamerError(f"cannot read {path}: {error.strerror}") from None
        with stream:
            signature = stream.peek(SIGNATURE_BYTES) if stream.seekable() else b""
            if signature.startswith(_CONTAINER_SIGNATURES):
                yield from self._read_container(signature, stream, file, is_member=False)
            else:
                yield from self._read_stream(stream, file)

    def _read_stream(self, stream: IO[bytes], file: InputFile, is_member: bool = False) -> Iterator[EventBatch]:
        signature, chunks = decompress_stream(stream, file)
        if not signature.startswith(_CONTAINER_SIGNATURES):
            yield from _drain_reader(self._read_text(*decode_text(signature, chunks, file), file), file)
            return
        with tempfile.TemporaryFile() as copy:
            copy.write(signature)
            copy.writelines(chunks)
            if file.is_aborted:
                yield file.build_batch([], [])
                return
            bytes_read = self._statistics.bytes_read
            yield from self._read_container(signature, copy, file, is_member)
            self._statistics.bytes_read = bytes_read

    def _read_container(
        self, signature: bytes, stream: IO[bytes], file: InputFile, is_member: bool
    ) -> Iterator[EventBatch]:
        """Read a seekable file that starts with one of `_CONTAINER_SIGNATURES`."""
        archive = open_archive(stream, file) if signature.startswith(_ZIP_SIGNATURES) else None
        if archive is None or is_workbook(archive):
            return _drain_reader(self._read_binary_table(signature, stream, file, archive), file)
        if is_member:
            raise UsageError(f"{file.name} is a zip file inside another: unpack the outer one")
        return ZipReader(archive, stream, file).read_members(partial(self._read_stream, is_member=True))

    def _read_binary_table(
        self, signature: bytes, stream: IO[bytes], file: InputFile, archive: zipfile.ZipFile | None
    ) -> Iterator[EventBatch]:
        # Each of the two readers imports a large library.
        if signature.startswith(_PARQUET_SIGNATURE):
            from streamer.connectors.files.parquet_reader import read_parquet

            return read_parquet(stream, file)
        from streamer.connectors.files.workbook_reader import read_workbook

        return read_workbook(stream, file, archive)

    def _read_text(self, head: bytes, chunks: Chunks, file: InputFile) -> Iterator[EventBatch]:
        for signature, description in _UNSUPPORTED_FORMATS.items():
            if re.match(signature, head):
                raise UsageError(f"{file.name} is {description}")
        if not head.strip() and len(head) < HEAD_BYTES:
            file.add_note("empty")
            return iter(())
        if _is_json(head, file):
            parser_class = JsonRecordParser if self._is_indexing else MappedRecordParser
            parser = parser_class(file, self._follow_index, self._fediverse_index, is_indexing=self._is_indexing)
            return read_json(head, chunks, file, parser)
        if file.base_name == "following_accounts.csv":
            return _read_follow_list(head, chunks, file)
        return read_csv(head, chunks, file)


class _IndexingReader(_SourceReader):
    """Reads only Mastodon and ActivityPub files, to fill the index. It skips pipes, which can be read only once."""

    _is_indexing = True

    def read_batches(self) -> Iterator[EventBatch]:
        path = Path(self._source.path)
        is_rereadable = self._source.path != "-" and (path.is_file() or path.is_dir())
        return super().read_batches() if is_rereadable else iter(())

    def _read_binary_table(
        self, signature: bytes, stream: IO[bytes], file: InputFile, archive: zipfile.ZipFile | None
    ) -> Iterator[EventBatch]:
        return iter(())

    def _read_text(self, head: bytes, chunks: Chunks, file: InputFile) -> Iterator[EventBatch]:
        is_fediverse = _FEDIVERSE_KEY.search(head) and _is_json(head, file)
        return super()._read_text(head, chunks, file) if is_fediverse else iter(())


def _read_follow_list(head: bytes, chunks: Chunks, file: InputFile) -> Iterator[EventBatch]:
    """Read the follows that Mastodon exports next to an archive. They are addresses, in any letter case."""
    source = file.source
    owner = activitypub.find_archive_owner(file)
    if not owner and "account" not in source.columns.values():
        raise UsageError(
            f"{file.name} does not say whose follows these are: keep actor.json beside it, "
            "or give --account ID, where ID is name@server"
        )
    has_header = b"@" not in head.lstrip().partition(b"\n")[0]  # Before Mastodon 2.8 it has none.
    columns = source.columns if has_header or "target" in source.columns.values() else {"1": "target"}
    network = get_network(source)
    file.source = replace(source, network=network, account=owner, type="follow", columns=columns, is_undated=True)
    return read_csv(head.lower(), map(bytes.lower, chunks), file)


def _is_json(head: bytes, file: InputFile) -> bool:
    suffix = PurePath(file.base_name).suffix
    if _JSON_OBJECT_START.match(head) or suffix in JSON_SUFFIXES:
        return True
    return suffix not in TABLE_SUFFIXES and bool(_JSON_CONTENT.search(head))


def _read_sibling(path: Path, name: str, max_bytes: int) -> bytes | None:
    sibling = path.with_name(name)
    if not sibling.is_file():
        return None
    with sibling.open("rb") as stream:
        return stream.read(min(max_bytes, sibling.stat().st_size))


def _drain_reader(batches: Iterator[EventBatch], file: InputFile) -> Iterator[EventBatch]:
    """Yield `batches`, and then a batch without events if errors were reported after the last one."""
    while (batch := _read_next_batch(batches)) is not None:
        yield batch
    if file.errors:
        yield file.build_batch([], [])


def _read_next_batch(batches: Iterator[EventBatch]) -> EventBatch | None:
    # A batch creates many short-lived lists and no reference cycles. Garbage collection would take a third of the time.
    was_gc_enabled = gc.isenabled()
    gc.disable()
    try:
        return next(batches, None)
    finally:
        if was_gc_enabled:
            gc.enable()
