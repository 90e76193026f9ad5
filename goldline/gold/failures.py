"""Tell a failure of the machine from a fault of a query.

A query's fault is the same on every machine, so it can become a verdict, a reward or a score. A full disk or a lack of
memory says nothing about the query. These functions raise it as an `OSError`, which stops the work.
"""

import errno
import os
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_TEMPORARY_FOLDER = "the temporary folder ($SQLITE_TMPDIR, $TMPDIR, /var/tmp or /tmp)"
_ADVICE_BY_SQLITE_CODE = {
    sqlite3.SQLITE_FULL: f"Free some space in {_TEMPORARY_FOLDER}, or set TMPDIR to a larger one",
    sqlite3.SQLITE_IOERR: f"Check the database's disk, and the free space in {_TEMPORARY_FOLDER}",
    sqlite3.SQLITE_CANTOPEN: f"Check the limit on open files (`ulimit -n`), and that {_TEMPORARY_FOLDER} is writable",
    sqlite3.SQLITE_PERM: f"Check your permissions on the database, and on {_TEMPORARY_FOLDER}",
    sqlite3.SQLITE_NOLFS: "Move the database to a file system that supports large files",
    sqlite3.SQLITE_BUSY: "Close the program that has locked the database",
    sqlite3.SQLITE_PROTOCOL: "Close the other programs that use the database",
}


def get_sqlite_code(error: BaseException) -> int:
    """Return the primary result code of an SQLite error, or 0 for any other error."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def raise_if_machine_failure(error: BaseException, database: Path | None = None) -> None:
    """Raise if the machine is to blame for an error that was just caught. Call this before ignoring any error."""
    if advice := _ADVICE_BY_SQLITE_CODE.get(get_sqlite_code(error)):
        where = f"{database}: " if database else ""
        raise OSError(
            f'{where}SQLite stopped with "{error}". This is a failure of the machine, and not of a query.\n'
            f"{advice}, and run again."
        ) from error
    # A library that is imported late fails with an ImportError if no more files can be opened.
    if isinstance(error, OSError | MemoryError | ImportError):
        raise error
    if error.__cause__:
        raise_if_machine_failure(error.__cause__, database)


def require_free_memory(size: int) -> None:
    """Raise unless `size` more bytes can be allocated. If they can, a `MemoryError` came from some other limit."""
    try:
        bytes(size)  # The pages are never touched, so this takes no time and no physical memory.
    except MemoryError:
        raise OSError(
            errno.ENOMEM,
            "The machine ran out of memory while a query was checked. "
            "Free some memory or use fewer --workers, and run again.",
        ) from None


@dataclass(frozen=True)
class FileState:
    """A file's size and modification time at one moment, by which a later write to it is noticed."""

    path: Path
    status: os.stat_result

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path.absolute(), path.stat())

    def check_unchanged(self) -> None:
        """Raise if the file has been written to. Removing or replacing it doesn't disturb a reader that has it open."""
        try:
            now = self.path.stat()
        except FileNotFoundError:
            return
        before = self.status
        if os.path.samestat(before, now) and (before.st_size, before.st_mtime_ns) != (now.st_size, now.st_mtime_ns):
            raise OSError(
                f"{self.path} was changed while it was being read.\n"
                "Stop the program that writes to it, or use a copy, and run again."
            )
