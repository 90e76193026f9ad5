"""The `Location` interface: the file operations that work the same on a local disk and in a bucket."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol, Self, TypeAlias

from goldline.errors import InputError

RenewLock: TypeAlias = Callable[[], bool]
"""A function that renews a lock, and returns whether it has been held without interruption since it was acquired.

It raises `LockHeldError` if another process has taken the lock over.
"""


class LockHeldError(InputError):
    """Another process holds the lock."""


@dataclass(frozen=True)
class FileInfo:
    """The metadata of one file in a listing."""

    key: str
    """The file's path, relative to the folder that was listed."""
    size: int
    modified: float
    """The time of the last write, as a Unix timestamp."""
    tag: str
    """A value that changes whenever the file is written. In a bucket it is the ETag."""
    links: int = 1
    """The number of hard links to the file."""


@dataclass(frozen=True)
class FileContent:
    """The content of a small file at the time it was read."""

    data: bytes
    tag: str
    """The ETag, which `compare_and_swap` needs in a bucket. It is empty on disk."""

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class Location(Protocol):
    """A file or folder, on disk or in a bucket.

    `name`, `parent` and `/` work as for `Path`; `str` gives its address.
    """

    remote: ClassVar[bool]
    """Whether it is in a bucket."""

    @property
    def local(self) -> Path:
        """The path on disk. For a bucket, this is where a downloaded copy is cached."""

    @property
    def name(self) -> str: ...

    @property
    def parent(self) -> Self: ...

    def __truediv__(self, key: str) -> Self: ...

    def read(self) -> FileContent | None:
        """Read a small file into memory. Return None if it does not exist."""

    def write(self, text: str) -> None:
        """Write the file atomically: readers see the old text or the new text, never a part of either."""

    def compare_and_swap(self, text: str, expected: FileContent | None) -> bool:
        """Write the file only if it has not changed since `read` returned `expected`, and return whether it wrote."""

    def list_files(self) -> list[FileInfo]:
        """List every file in this folder and its subfolders, including hidden ones."""

    def list_names(self) -> list[str]:
        """Return the sorted names of the files and folders directly in this folder, except hidden ones."""

    def upload(self, path: Path) -> None:
        """Copy the local file `path` to this location, atomically."""

    def download(self, path: Path) -> bool:
        """Copy this file to the local `path`, atomically. Return False if it does not exist."""

    def remove(self, keys: Iterable[str]) -> None:
        """Delete files, given by their paths relative to this folder. Files that are already gone are ignored."""

    def lock(self) -> AbstractContextManager[RenewLock]:
        """Hold this file as a lock until the block ends or the process dies.

        Raises `LockHeldError` if another process holds it.
        """

    def held_locks(self) -> list[str]:
        """Return the relative paths of the locks in this folder that a running process holds."""
