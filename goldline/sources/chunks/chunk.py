"""Chunks: the parts of a source that can be read independently of each other.

Uncompressed JSON Lines is divided between lines, Parquet between row groups, and a folder of documents between files.
Any other file is a single chunk. A chunk's digest depends on its content but not on its position in the source, so a
chunk that has only moved does not need to be read again.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import pyarrow.parquet as pq
from xxhash import xxh3_128, xxh3_128_hexdigest

from goldline.errors import InputError
from goldline.sources import limits
from goldline.sources.chunks import boundaries
from goldline.sources.readers import records
from goldline.sources.readers.documents import read_documents
from goldline.sources.readers.formats import detect_seekable_format
from goldline.sources.readers.options import ReadOptions, Warn
from goldline.sources.readers.parquet import list_column_extents
from goldline.sources.readers.records import Records
from goldline.sources.streams import open_source

_FILE_OVERHEAD_BYTES = 4096
"""This is added to each document's size, to account for the cost of opening its file."""
_HASH_BLOCK_BYTES = 1 << 18


class ByteRange(NamedTuple):
    """The bytes of a file from `start` up to `stop`."""

    path: Path
    start: int
    stop: int


class Chunk(Protocol):
    """A part of a source that can be read on its own."""

    @property
    def digest(self) -> str:
        """A hash of the chunk's content."""

    @property
    def size(self) -> int:
        """The chunk's size in bytes."""

    def read(self, name: str, options: ReadOptions, warn: Warn) -> Iterator[Records]:
        """Yield the records, with positions and line numbers that count from the start of the chunk.

        Raises an `InputError` if the content no longer matches `digest`. `name` is the source's name in messages.
        """

    def byte_ranges(self) -> list[ByteRange]:
        """Return every byte range that `read` needs."""

    def with_paths(self, new_paths: Mapping[Path, Path]) -> Self:
        """Return the same chunk in copies of its files. `new_paths` maps each original path to its copy."""


class ChunkRange(NamedTuple):
    """The position of a chunk within its file. It holds only JSON values, so that it can be cached."""

    is_json_lines: bool
    """If true, `start` and `stop` are byte offsets. If false, they are indices of Parquet row groups."""
    digest: str
    start: int
    stop: int
    size: int


@dataclass(frozen=True)
class _SingleFileChunk:
    path: Path

    def with_paths(self, new_paths: Mapping[Path, Path]) -> Self:
        return replace(self, path=new_paths[self.path])


@dataclass(frozen=True)
class WholeFile(_SingleFileChunk):
    """A chunk that is an entire file, in any format."""

    digest: str
    size: int

    def read(self, name: str, options: ReadOptions, warn: Warn) -> Iterator[Records]:
        yield from records.read_records(self.path, name, options, warn)
        if file_digest(self.path) != self.digest:
            raise source_changed_error(name)

    def byte_ranges(self) -> list[ByteRange]:
        return [ByteRange(self.path, 0, self.size)]


@dataclass(frozen=True)
class LineRange(_SingleFileChunk):
    """A chunk of consecutive lines of a JSON Lines file, which begins at the byte offset `start`."""

    digest: str
    start: int
    size: int

    def read(self, name: str, options: ReadOptions, warn: Warn) -> Iterator[Records]:
        with open_source(self.path, name) as file:
            file.seek(self.start)
            content = file.read(self.size)
        if xxh3_128_hexdigest(content) != self.digest:
            raise source_changed_error(name)
        return records.read_json_lines(io.BytesIO(content))

    def byte_ranges(self) -> list[ByteRange]:
        return [ByteRange(self.path, self.start, self.start + self.size)]


@dataclass(frozen=True)
class RowGroupRange(_SingleFileChunk):
    """A chunk of consecutive row groups of a Parquet file."""

    digest: str
    row_groups: range
    size: int

    def read(self, name: str, options: ReadOptions, warn: Warn) -> Iterator[Records]:
        yield from records.read_row_groups(self.path, name, self.row_groups)
        metadata = pq.read_metadata(self.path)
        file_has_shrunk = self.row_groups.stop > metadata.num_row_groups
        if file_has_shrunk or _hash_row_groups(self.path, metadata, self.row_groups) != self.digest:
            raise source_changed_error(name)

    def byte_ranges(self) -> list[ByteRange]:
        # A reader also needs the first bytes, which identify the format, and the footer: the metadata and 8 more bytes.
        metadata = pq.read_metadata(self.path)
        file_size = self.path.stat().st_size
        columns = list_column_extents(metadata, self.row_groups)
        return [
            ByteRange(self.path, 0, 8),
            *(ByteRange(self.path, column.start, column.stop) for column in columns),
            ByteRange(self.path, file_size - metadata.serialized_size - 8, file_size),
        ]


@dataclass(frozen=True)
class Document:
    """A plain text file that becomes one record."""

    name: str
    path: Path
    digest: str
    size: int


@dataclass(frozen=True)
class DocumentBatch:
    """A chunk of documents."""

    files: Sequence[Document]

    @property
    def digest(self) -> str:
        return xxh3_128_hexdigest("\0".join(document.name + document.digest for document in self.files).encode())

    @property
    def size(self) -> int:
        return sum(document.size + _FILE_OVERHEAD_BYTES for document in self.files)

    def read(self, name: str, options: ReadOptions, warn: Warn) -> Iterator[Records]:
        contents = {}
        for document in self.files:
            with open_source(document.path, document.name) as file:
                if document.size > limits.RECORD_BYTES.value:
                    raise limits.record_too_long()
                contents[document.name] = file.read()
            if xxh3_128_hexdigest(contents[document.name]) != document.digest:
                raise source_changed_error(document.name)
        yield read_documents(contents, options, warn)

    def byte_ranges(self) -> list[ByteRange]:
        return [ByteRange(document.path, 0, document.size) for document in self.files]

    def with_paths(self, new_paths: Mapping[Path, Path]) -> Self:
        return replace(self, files=[replace(document, path=new_paths[document.path]) for document in self.files])


def file_digest(path: Path, start: int = 0, stop: int | None = None) -> str:
    """Hash a file, or a byte range of it, in order to detect changes. XXH3 is about 40 times as fast as SHA-256."""
    hasher = xxh3_128()
    with open_source(path, str(path)) as file:
        file.seek(start)
        while block := file.read(_HASH_BLOCK_BYTES if stop is None else min(_HASH_BLOCK_BYTES, stop - file.tell())):
            hasher.update(block)
    return hasher.hexdigest()


def source_changed_error(name: str) -> InputError:
    """Return the error to raise when a source is modified during a build."""
    return InputError(f"{name} changed while it was read. Build again once nothing is writing to it.")


def find_chunk_ranges(file: WholeFile, name: str, options: ReadOptions) -> list[ChunkRange]:
    """Find where to divide a file. The result is empty if its format can only be read from the start.

    This reads the whole file, so it is separate from `split_into_chunks` and its result can be cached.
    """
    match detect_seekable_format(file.path, name, options):
        case "json-lines":
            ranges = list(_find_line_ranges(file, name))
        case "parquet":
            ranges = list(_find_row_group_ranges(file.path))
        case _:
            ranges = []
    if file_digest(file.path) != file.digest:
        raise source_changed_error(name)
    return ranges


def split_into_chunks(source: Chunk, ranges: Sequence[ChunkRange]) -> Sequence[Chunk]:
    """Divide a `WholeFile` at the ranges from `find_chunk_ranges`, or a `DocumentBatch` into smaller batches."""
    if isinstance(source, DocumentBatch):
        sizes = [document.size + _FILE_OVERHEAD_BYTES for document in source.files]
        names = [document.name for document in source.files]
        groups = boundaries.group_by_size(sizes, names, boundaries.MAX_SHARD_BYTES)
        return [DocumentBatch(source.files[start:stop]) for start, stop in groups]
    assert isinstance(source, WholeFile)
    if not ranges:
        return [source]
    return [_make_chunk(source.path, chunk_range) for chunk_range in ranges]


def _make_chunk(path: Path, chunk_range: ChunkRange) -> Chunk:
    if chunk_range.is_json_lines:
        return LineRange(path, chunk_range.digest, chunk_range.start, chunk_range.size)
    return RowGroupRange(path, chunk_range.digest, range(chunk_range.start, chunk_range.stop), chunk_range.size)


def _find_line_ranges(file: WholeFile, name: str) -> Iterator[ChunkRange]:
    start = 0
    with open_source(file.path, name) as stream:
        while start < file.size:
            is_last = file.size - start <= boundaries.MAX_SHARD_BYTES
            stop = file.size if is_last else boundaries.find_line_boundary(stream, start)
            digest = file_digest(file.path, start, stop)
            yield ChunkRange(is_json_lines=True, digest=digest, start=start, stop=stop, size=stop - start)
            start = stop


def _find_row_group_ranges(path: Path) -> Iterator[ChunkRange]:
    metadata = pq.read_metadata(path)
    row_groups = range(metadata.num_row_groups)
    sizes = [metadata.row_group(index).total_byte_size for index in row_groups]
    digests = [_hash_row_groups(path, metadata, [index]) for index in row_groups]
    for start, stop in boundaries.group_by_size(sizes, digests, boundaries.MAX_SHARD_BYTES):
        digest = _hash_row_groups(path, metadata, row_groups[start:stop])
        yield ChunkRange(is_json_lines=False, digest=digest, start=start, stop=stop, size=sum(sizes[start:stop]))


def _hash_row_groups(path: Path, metadata: pq.FileMetaData, row_groups: Sequence[int]) -> str:
    """Hash a Parquet file's schema together with the stored bytes of some of its row groups."""
    parts = [metadata.schema.to_arrow_schema().to_string(show_schema_metadata=False)]
    for column in list_column_extents(metadata, row_groups):
        parts += [column.compression, file_digest(path, column.start, column.stop)]
    return xxh3_128_hexdigest(" ".join(parts).encode())
