"""Files that are whole or absent, and their checksums."""

import errno
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fsync(path: Path) -> None:
    """Make a file's content, or a folder's list of names, outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def temporary_path(path: Path) -> Path:
    """A hidden name beside `path` that no other writer has."""
    return path.with_name(f".{path.name}.{secrets.token_hex(6)}.draft")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = temporary_path(path)
    try:
        yield draft
        fsync(draft)
        draft.replace(path)
        fsync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def full_disk_as_os_error(path: Path) -> Iterator[None]:
    """safetensors and DuckDB have errors of their own for a full disk."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or os.strerror(errno.ENOSPC) not in str(error):
            raise
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as draft:
        draft.write_bytes(text.encode())


def file_lock(path: Path) -> AbstractContextManager[object]:
    """Wait for the lock of this name. It ends with its process, however that ends."""
    from filelock import FileLock  # It imports asyncio, which a command's help should not wait for.

    return FileLock(path)


def user_cache() -> Path:
    """For what is worth keeping and belongs to no store."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "goldline"
