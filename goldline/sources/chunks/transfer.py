"""Pack the bytes of a chunk into one file, and read the chunk from it on a worker that can't reach the source."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from goldline.sources.chunks.chunk import ByteRange, Chunk, source_changed_error
from goldline.sources.readers.options import ReadOptions, Warn
from goldline.sources.readers.records import Records
from goldline.sources.streams import open_source

_COPY_BLOCK_BYTES = 1 << 20


def pack_byte_ranges(byte_ranges: Sequence[ByteRange], name: str, packed_path: Path) -> None:
    """Write the bytes of each range to `packed_path`, end to end. `name` is the source's name in error messages."""
    with packed_path.open("wb") as packed:
        for path, start, stop in byte_ranges:
            with open_source(path, name) as file:
                file.seek(start)
                if _copy_bytes(file, packed, stop - start) != stop - start:
                    raise source_changed_error(name)


def read_packed_chunk(
    packed_path: Path, chunk: Chunk, byte_ranges: Sequence[ByteRange], name: str, options: ReadOptions, warn: Warn
) -> Iterator[Records]:
    """Read a chunk's records from the file that `pack_byte_ranges` wrote.

    Each range is written at its original offset in a sparse temporary file, so the chunk's usual reader works on it.
    """
    with tempfile.TemporaryDirectory(dir=packed_path.parent) as folder, packed_path.open("rb") as packed:
        sparse_paths = {path: Path(folder, str(index)) for index, (path, _, _) in enumerate(byte_ranges)}
        for path, start, stop in byte_ranges:
            sparse_paths[path].touch()
            with sparse_paths[path].open("r+b") as sparse_file:
                sparse_file.seek(start)
                _copy_bytes(packed, sparse_file, stop - start)
        yield from chunk.with_paths(sparse_paths).read(name, options, warn)


def _copy_bytes(source: IO[bytes], target: IO[bytes], count: int) -> int:
    """Copy `count` bytes, or fewer if `source` ends first, and return how many were copied."""
    copied = 0
    while copied < count and (block := source.read(min(count - copied, _COPY_BLOCK_BYTES))):
        copied += target.write(block)
    return copied
