"""A piece of a source as one file, for a worker that can't see the source."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from goldline.errors import InputError
from goldline.sources.chunks.chunk import ByteRange, Chunk
from goldline.sources.readers.records import Records
from goldline.sources.streams import open_source


def pack_byte_ranges(spans: Sequence[ByteRange], name: str, parcel: Path) -> None:
    with parcel.open("wb") as out:
        for path, start, stop in spans:
            with open_source(path, name) as file:
                file.seek(start)
                if _pass_on(file, out, stop - start):
                    raise InputError(f"{name} changed while it was read. Build again once it is written.")


def read_packed_chunk(parcel: Path, piece: Chunk, spans: Sequence[ByteRange], name: str) -> Iterator[Records]:
    """Each span goes to its own place in a file that is otherwise a hole, so the piece reads as it would at home."""
    with tempfile.TemporaryDirectory(dir=parcel.parent) as folder, parcel.open("rb") as file:
        moved = {path: Path(folder, str(number)) for number, (path, _, _) in enumerate(spans)}
        for path, start, stop in spans:
            moved[path].touch()
            with moved[path].open("r+b") as out:
                out.seek(start)
                _pass_on(file, out, stop - start)
        yield from piece.moved(moved).read(name)


def _pass_on(source: IO[bytes], target: IO[bytes], count: int) -> int:
    """Returns how many bytes were lacking."""
    while count and (block := source.read(min(count, 1 << 20))):
        count -= target.write(block)
    return count
