"""A large source in pieces that can be read apart, on several cores, and only when they have changed.

Plain JSON Lines is cut between lines, Parquet between row groups, and a folder of documents between files.
Any other file is one piece. A piece's digest doesn't depend on where in the source it stands.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import IO, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest, xxh3_128, xxh3_128_hexdigest

from goldline.arrays import mix_hashes
from goldline.errors import InputError
from goldline.sources.chunks import boundaries
from goldline.sources.limits import RECORD, long_record, rest_of_line
from goldline.sources.readers import formats, records
from goldline.sources.readers.documents import read_documents
from goldline.sources.readers.records import Records
from goldline.sources.streams import open_source

_FILE_BYTES = 4096
"""What opening a document's file counts for."""
_SAMPLED_WORDS = 6

ByteRange: TypeAlias = tuple[Path, int, int]
"""Bytes of a file, from a start to a stop."""


class Chunk(Protocol):
    @property
    def digest(self) -> str: ...

    @property
    def size(self) -> int:
        """In bytes."""

    def read(self, name: str) -> Iterator[Records]:
        """Positions and line numbers count from the piece's start. Messages call the source `name`."""

    def spans(self) -> list[ByteRange]:
        """All that reading it needs."""

    def moved(self, paths: Mapping[Path, Path]) -> Self:
        """The same piece of other files."""


class ChunkRange(NamedTuple):
    """A piece of a file, in a form that JSON holds."""

    lines: bool
    """`start` and `stop` count bytes of JSON Lines, or else row groups."""
    digest: str
    start: int
    stop: int
    size: int


def file_digest(path: Path, start: int = 0, stop: int | None = None) -> str:
    """A hash of a file or a part of it, for noticing changes: some forty times as fast as SHA-256."""
    digest = xxh3_128()
    with open_source(path, str(path)) as file:
        file.seek(start)
        while block := file.read(1 << 18 if stop is None else min(1 << 18, stop - file.tell())):
            digest.update(block)
    return digest.hexdigest()


def _check_same(piece: Chunk, now: str, name: str) -> None:
    if now != piece.digest:
        raise InputError(f"{name} changed while it was read. Build again once it is written.")


@dataclass(frozen=True)
class _InOneFile:
    path: Path

    def moved(self, paths: Mapping[Path, Path]) -> Self:
        return replace(self, path=paths[self.path])


@dataclass(frozen=True)
class WholeFile(_InOneFile):
    digest: str
    size: int

    def read(self, name: str) -> Iterator[Records]:
        yield from records.read_records(self.path, name)
        _check_same(self, file_digest(self.path), name)

    def spans(self) -> list[ByteRange]:
        return [(self.path, 0, self.size)]


@dataclass(frozen=True)
class LineRange(_InOneFile):
    digest: str
    start: int
    size: int

    def read(self, name: str) -> Iterator[Records]:
        with open_source(self.path, name) as file:
            file.seek(self.start)
            content = file.read(self.size)
        _check_same(self, xxh3_128_hexdigest(content), name)
        return records.numbered(records.line_batches(io.BytesIO(content)))

    def spans(self) -> list[ByteRange]:
        return [(self.path, self.start, self.start + self.size)]


@dataclass(frozen=True)
class RowGroupRange(_InOneFile):
    digest: str
    groups: range
    size: int

    def read(self, name: str) -> Iterator[Records]:
        yield from records.read_row_groups(self.path, name, self.groups)
        metadata = pq.read_metadata(self.path)
        whole = self.groups.stop <= metadata.num_row_groups
        _check_same(self, _groups_digest(self.path, metadata, self.groups) if whole else "", name)

    def spans(self) -> list[ByteRange]:
        """A Parquet file is known by its first bytes, and ends with its metadata and eight more."""
        metadata, end = pq.read_metadata(self.path), self.path.stat().st_size
        chunks = [(self.path, start, stop) for _, start, stop in _chunks(metadata, self.groups)]
        return [(self.path, 0, 8), *chunks, (self.path, end - metadata.serialized_size - 8, end)]


@dataclass(frozen=True)
class Document:
    name: str
    path: Path
    digest: str
    size: int


@dataclass(frozen=True)
class DocumentBatch:
    files: Sequence[Document]

    @property
    def digest(self) -> str:
        return xxh3_128_hexdigest("\0".join(file.name + file.digest for file in self.files).encode())

    @property
    def size(self) -> int:
        return sum(file.size + _FILE_BYTES for file in self.files)

    def read(self, name: str) -> Iterator[Records]:
        contents = {}
        for document in self.files:
            with open_source(document.path, document.name) as file:
                if document.size > RECORD.most:
                    raise long_record()
                contents[document.name] = file.read()
            whole = WholeFile(document.path, document.digest, document.size)
            _check_same(whole, xxh3_128_hexdigest(contents[document.name]), document.name)
        yield read_documents(contents)

    def spans(self) -> list[ByteRange]:
        return [(file.path, 0, file.size) for file in self.files]

    def moved(self, paths: Mapping[Path, Path]) -> Self:
        return replace(self, files=[replace(file, path=paths[file.path]) for file in self.files])


def find_chunk_ranges(whole: WholeFile, name: str) -> list[ChunkRange]:
    """The slow part of cutting a file. There are none in one that can only be read whole."""
    form = formats.seekable_form(whole.path, name)
    found = [] if form is None else list(_lines(whole, name) if form == "lines" else _row_groups(whole.path))
    _check_same(whole, file_digest(whole.path), name)
    return found


def split_into_chunks(piece: Chunk, cuts: Sequence[ChunkRange]) -> Sequence[Chunk]:
    if isinstance(piece, DocumentBatch):
        sizes = np.array([file.size + _FILE_BYTES for file in piece.files])
        return [DocumentBatch(piece.files[a:b]) for a, b in _spans(sizes, [file.name for file in piece.files])]
    assert isinstance(piece, WholeFile)
    return [
        LineRange(piece.path, digest, start, size)
        if lines
        else RowGroupRange(piece.path, digest, range(start, stop), size)
        for lines, digest, start, stop, size in cuts
    ] or [piece]


def _spans(sizes: np.ndarray, names: Sequence[str]) -> Iterator[tuple[int, int]]:
    hashes = np.array([xxh3_64_intdigest(name.encode()) for name in names], np.uint64)
    return pairwise(
        [0, *boundaries.find_boundaries(sizes, hashes, boundaries.MAX_SHARD_BYTES), len(names)] if names else []
    )


def _lines(whole: WholeFile, name: str) -> Iterator[ChunkRange]:
    start = 0
    with open_source(whole.path, name) as file:
        while start < whole.size:
            stop = whole.size if whole.size - start <= boundaries.MAX_SHARD_BYTES else _line_end(file, start)
            yield ChunkRange(True, file_digest(whole.path, start, stop), start, stop, stop - start)
            start = stop


def _line_end(file: IO[bytes], start: int) -> int:
    """As `cutting.cuts`, but only the bytes in which the cut may fall are read, and a line's hash is of a few."""
    file.seek(start + boundaries.MAX_SHARD_BYTES // 2)
    rest_of_line(file)
    low, window = file.tell(), file.read(boundaries.MAX_SHARD_BYTES // 2)
    ends = np.flatnonzero(np.frombuffer(window, np.uint8) == ord("\n")) + 1
    if not len(ends) or len(window) < 8:
        return low
    lengths = np.diff(ends, prepend=0)
    eights = np.ndarray((len(window) - 7,), "<u8", window, strides=(1,))
    hashes = lengths.astype(np.uint64)
    for part in range(_SAMPLED_WORDS):
        hashes = mix_hashes(hashes + eights[np.maximum(ends - 8 - (lengths - 8) * part // _SAMPLED_WORDS, 0)])
    return low + int(ends[np.argmin(hashes)])


def _row_groups(path: Path) -> Iterator[ChunkRange]:
    metadata = pq.read_metadata(path)
    groups = range(metadata.num_row_groups)
    sizes = np.array([metadata.row_group(group).total_byte_size for group in groups])
    for start, stop in _spans(sizes, [_groups_digest(path, metadata, [group]) for group in groups]):
        yield ChunkRange(
            False, _groups_digest(path, metadata, groups[start:stop]), start, stop, int(sizes[start:stop].sum())
        )


def _groups_digest(path: Path, metadata: pq.FileMetaData, groups: Sequence[int]) -> str:
    parts = [metadata.schema.to_arrow_schema().to_string(show_schema_metadata=False)]
    for compression, start, stop in _chunks(metadata, groups):
        parts += [compression, file_digest(path, start, stop)]
    return xxh3_128_hexdigest(" ".join(parts).encode())


def _chunks(metadata: pq.FileMetaData, groups: Sequence[int]) -> Iterator[tuple[str, int, int]]:
    for group in map(metadata.row_group, groups):
        for chunk in map(group.column, range(group.num_columns)):
            start = min(filter(None, [chunk.dictionary_page_offset, chunk.data_page_offset]), default=0)
            yield chunk.compression, start, start + chunk.total_compressed_size
