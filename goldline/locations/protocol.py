"""What a store's place can do, wherever it is."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol, Self, TypeAlias

from goldline.errors import InputError

RenewLock: TypeAlias = Callable[[], bool]
"""Makes sure that a claim holds, and says whether it has without a break. Raises `Taken` if another has it now."""


class LockHeldError(InputError):
    """Another process holds the claim."""


@dataclass(frozen=True)
class FileInfo:
    """A file that a listing found."""

    key: str
    """Its path below the place that was listed."""
    size: int
    modified: float
    tag: str
    """Changes when the file is written: in a bucket, its ETag."""
    links: int = 1


@dataclass(frozen=True)
class FileContent:
    data: bytes
    tag: str

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class Location(Protocol):
    """A file or a folder, named like a path. As text it is its address."""

    remote: ClassVar[bool]

    @property
    def local(self) -> Path:
        """Itself; or for a bucket, its place in this machine's cache."""

    @property
    def name(self) -> str: ...

    @property
    def parent(self) -> Self: ...

    def __truediv__(self, key: str) -> Self: ...

    def read(self) -> FileContent | None:
        """A small file, or None if it is not there."""

    def write(self, text: str) -> None:
        """Readers see the old text or the new, never a part."""

    def compare_and_swap(self, text: str, was: FileContent | None) -> bool:
        """Write only if the file is still as it was read."""

    def entries(self) -> list[FileInfo]:
        """Every file below it, hidden ones too."""

    def names(self) -> list[str]:
        """Of what lies directly in it and isn't hidden, sorted."""

    def upload(self, path: Path) -> None:
        """Become a copy of that file, whole or not at all."""

    def fetch(self, path: Path) -> bool:
        """Copy it to that path, whole or not at all. False if it is not there."""

    def remove(self, keys: Iterable[str]) -> None:
        """Files below it. One that is gone already is no error."""

    def lock(self) -> AbstractContextManager[RenewLock]:
        """Hold this name until the block ends or the process dies. Raises `Taken` if another holds it."""

    def held_locks(self) -> list[str]:
        """The keys below it that a living process holds."""
