"""Open a source file as a stream of bytes, decompress it, and report damage as an `InputError`."""

import bz2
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

HEAD_BYTES = 4096
"""A file's format is detected from its "head", which is this many bytes at its start."""
COMPRESSION_SUFFIXES = (".gz", ".zst", ".zstd", ".bz2", ".xz")
DAMAGED_FILE_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
    UnicodeError,
)
"""The errors that decompressors, archive readers and text decoders raise for damaged input."""
_BUFFER_BYTES = 1 << 20
_MAX_COMPRESSION_LAYERS = 2
"""Web servers sometimes compress a file that is already compressed."""


@contextmanager
def open_source(path: Path, name: str) -> Iterator[IO[bytes]]:
    """Open a file for reading. If the block finds it damaged or too large, raise an `InputError` that says `name`."""
    try:
        file = path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        raise MissingFileError(f"{path}: there is no such file. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: can't be read ({error.strerror}). Check the path and its permissions.") from None
    with file:
        try:
            yield file
        except limits.LimitExceededError as error:
            raise InputError(f"{name}: {error}") from None
        except DAMAGED_FILE_ERRORS as error:
            # A failure of the system, such as a full disk, is not the file's fault.
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise
            raise damaged_file_error(name, error) from None


def damaged_file_error(name: str, cause: Exception) -> InputError:
    """Return the error to raise when a library finds a file damaged."""
    return InputError(f"{name}: the file is damaged or cut short ({cause}). Download or copy it again.")


def decompress(stream: IO[bytes]) -> tuple[bytes, IO[bytes]]:
    """Undo any gzip, zstd, bzip2 or xz compression. Return the content's head, and a stream of the whole content."""
    head = stream.read(HEAD_BYTES)
    original = content = _RewoundStream(head, stream, compressed=None)
    for _ in range(_MAX_COMPRESSION_LAYERS):
        open_decompressor = _find_decompressor(head)
        if open_decompressor is None:
            break
        # The buffer is small, so that the count of bytes read is close to what the decompressor has consumed.
        stream = open_decompressor(io.BufferedReader(content, HEAD_BYTES))
        head = stream.read(HEAD_BYTES)
        content = _RewoundStream(head, stream, compressed=original)
    return head, io.BufferedReader(content, _BUFFER_BYTES)


class _RewoundStream(io.RawIOBase):
    """A stream that returns `head`, which was already read from `rest`, and then the remainder of `rest`.

    If the data is being decompressed from the stream `compressed`, it also enforces the expansion limit.
    """

    def __init__(self, head: bytes, rest: IO[bytes], compressed: "_RewoundStream | None") -> None:
        self._head = io.BytesIO(head)
        self._rest = rest
        self._compressed = compressed
        self.bytes_read = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.bytes_read

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        self.bytes_read += len(data)
        if self._compressed:
            limits.check_expansion(self._compressed.bytes_read, self.bytes_read)
        return len(data)


def _find_decompressor(head: bytes) -> Callable[[IO[bytes]], IO[bytes]] | None:
    """Return the function that decompresses a stream with these magic bytes, or None if it is not compressed."""
    if head.startswith(b"\x1f\x8b"):
        return _open_gzip
    if head.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):  # An ordinary frame, or a skippable one.
        return _open_zstd
    # Text can begin with "BZh" too, so the magic number of the first block, or of an empty stream, must follow.
    if head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.BZ2File
    if head.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile
    return None


def _open_gzip(stream: IO[bytes]) -> IO[bytes]:
    return cast(IO[bytes], gzip.GzipFile(fileobj=stream))


def _open_zstd(stream: IO[bytes]) -> IO[bytes]:
    import pyarrow as pa

    return cast(IO[bytes], pa.CompressedInputStream(pa.PythonFile(stream, mode="r"), "zstd"))
