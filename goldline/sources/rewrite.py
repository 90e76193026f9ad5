"""Some of a file's records, in the form they came in."""

import bz2
import gzip
import lzma
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import pyarrow as pa

from goldline import arrays
from goldline.errors import InputError
from goldline.sources.readers import formats
from goldline.sources.readers.parquet import ColumnarFile
from goldline.sources.streams import escapes_for

_ROW_GROUP_BYTES = 64 << 20


def rewrite(path: Path, keep: Sequence[bool], out: Path) -> None:
    """Write the records that `keep` marks, by position. `out` is compressed if its name says so."""
    if out.exists() and out.samefile(path):
        raise InputError(f"{out}: this is the file being read. Name another, so that no record is lost.")
    with formats.opened(path, str(path)) as file, _writing(out) as target:
        count = _copy_columnar(file, keep, target) if isinstance(file, ColumnarFile) else _copy_text(file, keep, target)
        if count != len(keep):
            raise InputError(f"{path}: the file has {count:,} records now, not {len(keep):,}. Run again.")


def _copy_text(file: formats.TextFile, keep: Sequence[bool], target: IO[bytes]) -> int:
    def encoded(text: str) -> bytes:
        return text.encode(file.encoding, escapes_for(file.encoding))

    target.write(file.mark + encoded(file.frame.head))
    count, between = 0, ""
    for entry in file.entries:
        if count < len(keep) and keep[count]:
            target.write(encoded(between + entry.text))
            between = file.frame.between
        count += 1
    target.write(encoded(file.frame.tail))
    return count


def _copy_columnar(file: ColumnarFile, keep: Sequence[bool], target: IO[bytes]) -> int:
    count, kept, size = 0, [], 0
    with file.writer(target, file.schema) as writer:
        for piece in file.pieces:
            count += piece.num_rows
            if count <= len(keep):
                kept.append(piece.filter(arrays.booleans(keep[count - piece.num_rows : count])))
                size += kept[-1].nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(kept))
                kept, size = [], 0
        writer.write_table(pa.Table.from_batches(kept, file.schema))
    return count


def _compressing(file: IO[bytes], suffix: str) -> IO[bytes]:
    match suffix.lower():
        case ".gz":
            return cast(IO[bytes], gzip.GzipFile("", "wb", fileobj=file, mtime=0))
        case ".zst" | ".zstd":
            return cast(IO[bytes], pa.CompressedOutputStream(file, "zstd"))
        case ".bz2":
            return bz2.BZ2File(file, "wb")
        case ".xz":
            return lzma.LZMAFile(file, "wb")
    return file


@contextmanager
def _writing(out: Path) -> Iterator[IO[bytes]]:
    if {".zip", ".tar", ".tgz"} & {suffix.lower() for suffix in out.suffixes}:
        raise InputError(f"{out}: the records are written as one file, not an archive. Give another name.")
    draft = out.with_name(f".{out.name}.{secrets.token_hex(6)}.draft")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file, _compressing(file, out.suffix) as target:
                yield target
            draft.replace(out)
        finally:
            draft.unlink(missing_ok=True)
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{out}: can't be written ({error.strerror}). Name another file.") from None
