"""The implementation of `Location` for the local disk."""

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

# `held_locks` briefly takes each lock in order to test it, so one failed attempt doesn't mean that a lock is held.
_LOCK_ATTEMPTS = 5
_LOCK_RETRY_SECONDS = 0.05


@dataclass(frozen=True)
class Disk:
    """A file or folder on the local disk. `Location` documents the methods."""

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
            return FileContent(self.local.read_bytes(), tag="")
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, text: str) -> None:
        write_text(self.local, text)

    def compare_and_swap(self, text: str, expected: FileContent | None) -> bool:
        with file_lock(self.local.with_name(f".{self.name}.lock")):
            if self.read() != expected:
                return False
            self.write(text)
            return True

    def list_files(self) -> list[FileInfo]:
        files = []
        for folder, _, names in os.walk(self.local):
            for name in names:
                path = Path(folder, name)
                with suppress(FileNotFoundError):  # Another process may delete it during the walk.
                    status = path.lstat()
                    key = path.relative_to(self.local).as_posix()
                    files.append(FileInfo(key, status.st_size, status.st_mtime, _make_tag(status), status.st_nlink))
        return sorted(files, key=lambda file: file.key)

    def list_names(self) -> list[str]:
        return sorted(path.name for path in self.local.glob("[!.]*"))

    def upload(self, path: Path) -> None:
        if path != self.local:
            with atomic_write(self.local) as temporary:
                shutil.copyfile(path, temporary)

    def download(self, path: Path) -> bool:
        if not self.local.is_file():
            return False
        Disk(path).upload(self.local)
        return True

    def remove(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self.local / key).unlink(missing_ok=True)
            with suppress(OSError):  # As in a bucket, a folder disappears with its last file.
                for folder in Path(key).parents[:-1]:
                    (self.local / folder).rmdir()

    @contextmanager
    def lock(self) -> Iterator[RenewLock]:
        for _ in range(_LOCK_ATTEMPTS):
            self.local.parent.mkdir(parents=True, exist_ok=True)
            with self.local.open("ab") as file:
                # The link count is 0 if the previous holder deleted the file after we opened it.
                if _try_flock(file, fcntl.LOCK_EX) and os.fstat(file.fileno()).st_nlink:
                    try:
                        yield lambda: True  # An flock never expires, so there is nothing to renew.
                    finally:
                        self.local.unlink(missing_ok=True)
                    return
            time.sleep(_LOCK_RETRY_SECONDS)
        raise LockHeldError(f"{self}: another process holds this lock. Wait for it to finish.")

    def held_locks(self) -> list[str]:
        held = []
        for entry in self.list_files():
            with suppress(FileNotFoundError), (self.local / entry.key).open("rb") as file:
                if not _try_flock(file, fcntl.LOCK_SH):
                    held.append(entry.key)
        return held


def _make_tag(status: os.stat_result) -> str:
    """Return a value that changes whenever a local file is written or replaced, as an ETag does in a bucket."""
    return f"{status.st_ino}-{status.st_mtime_ns}"


def _try_flock(file: IO[bytes], mode: int) -> bool:
    """Lock an open file without waiting, and return whether that succeeded."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
