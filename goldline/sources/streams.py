"""A file's bytes without their compression, and its text in the encoding that it has."""

import bz2
import codecs
import errno
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from goldline.errors import InputError, MissingFileError
from goldline.sources import limits

HEAD = 4096
"""Formats are told apart by this many bytes."""
COMPRESSED = (".gz", ".zst", ".zstd", ".bz2", ".xz")
_BUFFER, _MOST_LAYERS = 1 << 20, 2
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, UnicodeError)


class _Replayed(io.RawIOBase):
    """A stream with the bytes that were already read put back in front. `packed` is the one that it comes out of."""

    def __init__(self, head: bytes, rest: IO[bytes], packed: "_Replayed | None") -> None:
        self._head, self._rest, self._packed, self.given = io.BytesIO(head), rest, packed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        self.given += len(data)
        if self._packed:
            limits.check_expansion(self._packed.given, self.given)
        return len(data)


def _decompressor(head: bytes) -> Callable[[IO[bytes]], IO[bytes]] | None:
    if head.startswith(b"\x1f\x8b"):
        return lambda stream: cast(IO[bytes], gzip.GzipFile(fileobj=stream))
    if head.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):
        import pyarrow as pa

        return lambda stream: cast(IO[bytes], pa.CompressedInputStream(pa.PythonFile(stream, mode="r"), "zstd"))
    if head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.BZ2File
    if head.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile
    return None


def decompressed(stream: IO[bytes]) -> tuple[bytes, IO[bytes]]:
    """The first bytes of the content, and all of it. Servers compress files that are compressed already."""
    outermost = None
    for depth in range(_MOST_LAYERS + 1):
        head = stream.read(HEAD)
        raw = _Replayed(head, stream, outermost)
        outermost = outermost or raw
        # Little is read ahead of a decompressor, so that what it was given can be counted.
        if depth == _MOST_LAYERS or (opener := _decompressor(head)) is None:
            break
        stream = opener(io.BufferedReader(raw, HEAD))
    return head, io.BufferedReader(raw, _BUFFER)


@contextmanager
def open_source(path: Path, name: str) -> Iterator[IO[bytes]]:
    """Open a file. Damage that the block meets while reading it becomes an InputError."""
    try:
        file = path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        raise MissingFileError(f"{path}: there is no such file. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: can't be read ({error.strerror}). Name a file that you may read.") from None
    with file:
        try:
            yield file
        except limits.TooLarge as error:
            raise InputError(f"{name}: {error}") from None
        except DAMAGE as error:
            if isinstance(error, OSError) and error.errno not in (
                None,
                errno.EINVAL,
            ):  # A full disk is not the file's fault.
                raise
            raise InputError(f"{name}: the file is damaged or cut short ({error}). Get it again.") from None


def encoding_of(head: bytes) -> tuple[str, bytes]:
    """The encoding, and the byte-order mark if there is one."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding, mark
    # Without a mark, UTF-16 shows in its first characters, which are ASCII in every format read here.
    for encoding, zeros, letters in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
        if len(head) >= 4 and not any(head[zeros:8:2]) and all(head[letters:8:2]):
            return encoding, b""
    return "utf-8", b""


def escapes_for(encoding: str) -> str:
    """The error handler that carries bad bytes along, so that they cost only their own record."""
    return "surrogateescape" if encoding == "utf-8" else "surrogatepass"
