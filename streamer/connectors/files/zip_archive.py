"""Opens the members of a zip archive, within the limit on expansion."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePath, PurePosixPath
from typing import IO

from streamer import limits
from streamer.connectors.batches import WHOLE_FILE, EventBatch, InputFile
from streamer.connectors.files.discovery import select_input_files
from streamer.connectors.files.streams import CHUNK_BYTES
from streamer.errors import StreamerError, UsageError

WORKBOOK_SUFFIXES_BY_MEMBER = {"xl/workbook.xml": ".xlsx", "xl/workbook.bin": ".xlsb", "content.xml": ".ods"}
_DOCUMENT_MEMBERS = frozenset(("[Content_Types].xml", "mimetype", "Index/Document.iwa"))


def open_archive(stream: IO[bytes], file: InputFile) -> zipfile.ZipFile:
    """Open a zip archive or a workbook. Raises `StreamerError` if it is invalid, or another kind of document."""
    try:
        archive = zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise StreamerError(f"{file.name} is not a whole zip file or workbook ({error})") from None
    if not is_workbook(archive) and not _DOCUMENT_MEMBERS.isdisjoint(archive.namelist()):
        raise UsageError(f"{file.name} is a document that cannot be read: export its table as .xlsx or CSV")
    return archive


def is_workbook(archive: zipfile.ZipFile) -> bool:
    """Return whether `archive` is an Excel or an OpenDocument file."""
    names = archive.namelist()
    return not WORKBOOK_SUFFIXES_BY_MEMBER.keys().isdisjoint(names) and not _DOCUMENT_MEMBERS.isdisjoint(names)


class ZipReader:
    """Reads the members of `archive`, which is open on `stream`."""

    def __init__(self, archive: zipfile.ZipFile, stream: IO[bytes], file: InputFile) -> None:
        self._archive = archive
        self._members = {PurePosixPath(info.filename): info for info in archive.infolist() if not info.is_dir()}
        self._file = file
        self._archive_bytes = stream.seek(0, os.SEEK_END)
        self._compressed_bytes = 0
        self._uncompressed_bytes = 0

    def read_members(self, read_stream: Callable[[IO[bytes], InputFile], Iterator[EventBatch]]) -> Iterator[EventBatch]:
        """Yield the batches that `read_stream` produces for each member that holds input."""
        statistics = self._file.statistics
        for path in select_input_files(self._file.name, sorted(self._members), statistics, is_zip=True):
            info = self._members[PurePosixPath(path)]
            read_sibling = partial(self._read_sibling, path)
            member_file = InputFile(f"{self._file.name}/{path}", self._file.source, statistics, read_sibling)
            try:
                self._check_expansion(info)
                stream = self._open_member(info)
            except ValueError as error:
                member_file.reject_record(WHOLE_FILE, f"{error}, so it was not read")
                yield member_file.build_batch([], [])
                continue
            self._compressed_bytes += info.compress_size
            self._uncompressed_bytes += info.file_size
            initial_bytes_read = statistics.bytes_read
            with stream:
                yield from read_stream(stream, member_file)
            statistics.bytes_read = initial_bytes_read + info.compress_size

    def _check_expansion(self, info: zipfile.ZipInfo) -> None:
        # Members may share their compressed bytes, so the total is capped at the size of the archive.
        compressed_bytes = min(self._compressed_bytes + info.compress_size, self._archive_bytes)
        if self._uncompressed_bytes + info.file_size > CHUNK_BYTES + limits.MAX_EXPANSION * compressed_bytes:
            raise ValueError(limits.format_limit_error("MAX_EXPANSION", "the file's expansion"))

    def _open_member(self, info: zipfile.ZipInfo) -> IO[bytes]:
        # zipfile does not limit the output of one read of bzip2 or LZMA data.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("the file is not compressed with deflate")
        try:
            return self._archive.open(info)
        except RuntimeError, zipfile.BadZipFile, OSError:
            raise ValueError("the file is encrypted or damaged") from None

    def _read_sibling(self, path: PurePath, name: str, max_bytes: int) -> bytes | None:
        info = self._members.get(PurePosixPath(path.with_name(name)))
        if not info:
            return None
        try:
            return self._open_member(info).read(min(max_bytes, CHUNK_BYTES + limits.MAX_EXPANSION * info.compress_size))
        except ValueError, EOFError, zipfile.BadZipFile, zlib.error:
            return None
