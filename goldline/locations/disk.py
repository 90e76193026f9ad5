"""A place on this machine's disk."""

from __future__ import annotations

import fcntl
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, ClassVar

from goldline.files import atomic_write, file_lock, write_text
from goldline.locations.protocol import FileContent, FileInfo, LockHeldError, RenewLock

_TRIES, _PAUSE_SECONDS = 5, 0.05
"""Looking whether a claim is held takes its lock for a moment."""


@dataclass(frozen=True)
class Disk:
    local: Path
    remote: ClassVar[bool] = False

    def __str__(self) -> str:
        return str(self.local)

    @property
    def name(self) -> str:
        return self.local.name

    @property
    def parent(self) -> Disk:
        return Disk(self.local.parent)

    def __truediv__(self, key: str) -> Disk:
        return Disk(self.local / key)

    def read(self) -> FileContent | None:
        try:
            return FileContent(self.local.read_bytes(), "")
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, text: str) -> None:
        write_text(self.local, text)

    def compare_and_swap(self, text: str, was: FileContent | None) -> bool:
        with file_lock(self.local.with_name(f".{self.name}.lock")):
            if unchanged := self.read() == was:
                self.write(text)
        return unchanged

    def entries(self) -> list[FileInfo]:
        found = []
        for folder, _, names in os.walk(self.local):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    key, status = path.relative_to(self.local).as_posix(), path.lstat()
                    found.append(FileInfo(key, status.st_size, status.st_mtime, tag_of(status), status.st_nlink))
        return sorted(found, key=lambda entry: entry.key)

    def names(self) -> list[str]:
        return sorted(path.name for path in self.local.glob("[!.]*"))

    def upload(self, path: Path) -> None:
        if path != self.local:
            with atomic_write(self.local) as draft:
                shutil.copyfile(path, draft)

    def fetch(self, path: Path) -> bool:
        if there := self.local.is_file():
            Disk(path).upload(self.local)
        return there

    def remove(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self.local / key).unlink(missing_ok=True)
            with suppress(OSError):  # As in a bucket, a folder goes with its last file.
                for above in Path(key).parents[:-1]:
                    (self.local / above).rmdir()

    @contextmanager
    def lock(self) -> Iterator[RenewLock]:
        for _ in range(_TRIES):
            self.local.parent.mkdir(parents=True, exist_ok=True)
            with self.local.open("ab") as file:
                # Its last holder may have removed the file between the opening and the lock.
                if _lock(file, fcntl.LOCK_EX) and os.fstat(file.fileno()).st_nlink:
                    try:
                        yield lambda: True
                    finally:
                        self.local.unlink(missing_ok=True)
                    return
            time.sleep(_PAUSE_SECONDS)
        raise LockHeldError(f"{self}: another process holds this.")

    def held_locks(self) -> list[str]:
        held = []
        for entry in self.entries():
            with suppress(FileNotFoundError), (self.local / entry.key).open("rb") as file:
                held += [] if _lock(file, fcntl.LOCK_SH) else [entry.key]
        return held


def tag_of(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_mtime_ns}"


def _lock(file: IO[bytes], how: int) -> bool:
    try:
        fcntl.flock(file, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
