"""Atomic writes, checksums and locks for local files."""

import errno
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path


def sha256_of(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fsync(path: Path) -> None:
    """Flush a file's content, or a folder's list of names, to disk, so that it survives a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def temporary_path(path: Path) -> Path:
    """Return a unique hidden path in the same folder as `path`, from which a file can be renamed to it atomically."""
    return path.with_name(f".{path.name}.{secrets.token_hex(6)}.draft")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block ends without an error.

    Readers see either the old file or the complete new one, even after a crash.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_path(path)
    try:
        yield temporary
        fsync(temporary)
        temporary.replace(path)
        fsync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file atomically."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(text.encode())


@contextmanager
def full_disk_as_os_error(path: Path) -> Iterator[None]:
    """Turn the errors that safetensors and DuckDB raise for a full disk into an `OSError` that names `path`."""
    try:
        yield
    except Exception as error:
        full_disk_message = os.strerror(errno.ENOSPC)
        if isinstance(error, OSError) or full_disk_message not in str(error):
            raise
        raise OSError(errno.ENOSPC, full_disk_message, str(path)) from error


def file_lock(path: Path) -> AbstractContextManager[object]:
    """Return a lock between processes, which waits until it is free. It is released even if its holder is killed."""
    from filelock import FileLock  # It imports asyncio, which would slow down `goldline --help`.

    return FileLock(path)


def user_cache() -> Path:
    """Return the user's cache folder for Goldline, which keeps reusable files that belong to no store."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "goldline"
