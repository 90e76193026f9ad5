"""Find a user's SQLite files, and copy them without modifying the originals."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path, PureWindowsPath

from goldline.errors import InputError, MissingFileError

EXTENSIONS = (".sqlite", ".db", ".sqlite3")
_LOG_SUFFIXES = ("-wal", "-journal")


def find_databases(folder: Path, names: Iterable[str]) -> dict[str, Path]:
    """Map each database name to its file in `folder`, which is either NAME/NAME.sqlite or NAME.sqlite.

    Names without a file are left out. It is an error if no name has one.
    """
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise MissingFileError(f"{folder} {problem}.\nGive the folder that holds the SQLite databases.")
    distinct_names = sorted({name for name in names if name})
    paths = {name: path for name in distinct_names if (path := _find_file(folder, name))}
    if not paths:
        listing = ", ".join(distinct_names[:3]) or "none"
        if len(distinct_names) > 3:
            listing += ", ..."
        example = next(filter(is_safe_name, distinct_names), "NAME")
        raise InputError(
            f"{folder} has none of the databases that the questions name ({listing}).\n"
            f"Give the folder that holds {example}/{example}.sqlite or {example}.sqlite (or .db, .sqlite3)."
        )
    return paths


def is_safe_name(name: str) -> bool:
    """Return whether a database name, used as a path, stays inside the database folder."""
    path = PureWindowsPath(name)  # Windows' path rules include those of POSIX.
    return not path.anchor and ".." not in path.parts and "\0" not in name


def _find_file(folder: Path, name: str) -> Path | None:
    if not is_safe_name(name):
        return None
    candidates = [parent / (name + extension) for parent in (folder / name, folder) for extension in EXTENSIONS]
    # Unlike os.path.isfile, Path.is_file raises an error for a name that is too long.
    return next(filter(os.path.isfile, candidates), None)


def list_database_files(path: Path) -> list[Path]:
    """List the files that make up a database: the main file, then any write-ahead log or rollback journal."""
    real_path = path.resolve()
    logs = (real_path.with_name(real_path.name + suffix) for suffix in _LOG_SUFFIXES)
    return [path, *(log for log in logs if log.is_file() and log.stat().st_size)]


def copy_standalone(path: Path, target: Path) -> None:
    """Copy a database to `target` as a single file, with any write-ahead log or rollback journal applied."""
    _, *logs = list_database_files(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    if not logs:
        shutil.copyfile(path, target)
        return
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        copy = shutil.copyfile(path, Path(folder) / "copy")
        for log in logs:
            shutil.copyfile(log, f"{copy}-{log.name.rpartition('-')[2]}")
        # A corrupt database is copied as it is, and each query on it then fails with SQLite's own message.
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(copy)) as connection:
            connection.execute("PRAGMA journal_mode = DELETE")
        copy.replace(target)
