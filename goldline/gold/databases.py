"""Find a user's SQLite files, and copy them without modifying the originals."""

import errno
import filecmp
import shutil
import sqlite3
import stat
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path, PureWindowsPath

from goldline.errors import InputError, MissingFileError, closest_match
from goldline.gold.failures import FileState, raise_if_machine_failure

EXTENSIONS = (".sqlite", ".db", ".sqlite3")
_HEADER = b"SQLite format 3\0"
_LOG_SUFFIXES = ("-wal", "-journal")
_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)


def find_databases(folders: Path | Sequence[Path], names: Iterable[str]) -> dict[str, Path]:
    """Map each database name to its file in one of the folders, which is either NAME/NAME.sqlite or NAME.sqlite.

    A folder may also be a SQLite file, which is the database of its own name. If there is just one file and one name,
    they belong together.

    Names without a file are left out. It is an error if two folders have different databases of one name, and also if
    a database is missing while a folder has none of them, because that is probably the wrong folder.
    """
    distinct_names = sorted({name for name in names if name})
    paths: dict[str, Path] = {}
    unused_folders = []
    folders = [folders] if isinstance(folders, Path) else folders
    for folder in folders:
        if is_database_file(folder):
            is_only_pair = len(folders) == len(distinct_names) == 1 and is_safe_name(distinct_names[0])
            found = {name: folder for name in distinct_names if is_only_pair or name == folder.stem}
        elif folder.is_dir():
            found = {name: path for name in distinct_names if (path := _find_file(folder, name))}
        else:
            problem = "is not a SQLite database" if folder.exists() else "does not exist"
            raise MissingFileError(f"{folder} {problem}.\nGive a SQLite file, or the folder that holds the databases.")
        if not found:
            unused_folders.append(folder)
        for name, path in found.items():
            if name in paths and not _are_identical(paths[name], path):
                raise InputError(f"{paths[name]} and {path} are both the database {name}, and differ. Keep one.")
            paths.setdefault(name, path)
    missing = [name for name in distinct_names if name not in paths]
    if unused_folders and (missing or not paths):
        listing = ", ".join(missing[:3]) or "none"
        if len(missing) > 3:
            listing += ", ..."
        example = next(filter(is_safe_name, missing), "NAME")
        hint = hint_at_name(example, list_database_names(unused_folders[0])) if missing else ""
        raise InputError(
            f"{unused_folders[0]} has none of the databases that the questions name ({listing}).{hint}\n"
            f"Give the folder that holds {example}/{example}.sqlite or {example}.sqlite (or .db, .sqlite3)."
        )
    return paths


def is_database_file(path: Path) -> bool:
    """Return whether a path is a SQLite file, by its extension or else by its first bytes."""
    if not _is_file(path):
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in EXTENSIONS or file.read(len(_HEADER)) == _HEADER


def list_database_names(folder: Path) -> list[str]:
    """List the names under which `find_databases` finds a database in a folder or a file."""
    if not folder.is_dir():
        return [folder.stem]
    files = [*folder.glob("*"), *(path for path in folder.glob("*/*") if path.stem == path.parent.name)]
    return sorted({path.stem for path in files if path.suffix in EXTENSIONS})


def hint_at_name(name: str, known: Iterable[str]) -> str:
    """Return a space and a question that names the database which `name` is close to, or nothing if there is none."""
    match = closest_match(name.rpartition(".")[0] if name.lower().endswith(EXTENSIONS) else name, known)
    return f' Did you mean "{match}"?' if match else ""


def _are_identical(first: Path, second: Path) -> bool:
    """Compare two databases byte by byte, along with their logs."""
    first_files, second_files = list_database_files(first), list_database_files(second)
    return len(first_files) == len(second_files) and all(
        filecmp.cmp(left, right, shallow=False) for left, right in zip(first_files, second_files, strict=True)
    )


def is_safe_name(name: str) -> bool:
    """Return whether a database name, used as a path, stays inside the database folder."""
    path = PureWindowsPath(name)  # Windows' path rules include those of POSIX.
    return not path.anchor and ".." not in path.parts and "\0" not in name


def _find_file(folder: Path, name: str) -> Path | None:
    if not is_safe_name(name):
        return None
    candidates = [parent / (name + extension) for parent in (folder / name, folder) for extension in EXTENSIONS]
    return next(filter(_is_file, candidates), None)


def _is_file(path: Path) -> bool:
    """Return whether a file exists. A disk error or a denied permission is raised, and doesn't count as a no."""
    try:
        return stat.S_ISREG(path.stat().st_mode)
    except OSError as error:
        if error.errno in _NO_SUCH_FILE:
            return False
        raise


def list_database_files(path: Path) -> list[Path]:
    """List the files that make up a database: the main file, then any write-ahead log or rollback journal."""
    real_path = path.resolve()
    logs = (real_path.with_name(real_path.name + suffix) for suffix in _LOG_SUFFIXES)
    return [path, *(log for log in logs if log.is_file() and log.stat().st_size)]


def copy_standalone(path: Path, target: Path) -> None:
    """Copy a database to `target` as a single file, with any write-ahead log or rollback journal applied."""
    _, *logs = files = list_database_files(path)
    states = [FileState.read(file) for file in files]
    target.parent.mkdir(parents=True, exist_ok=True)
    if logs:
        _copy_with_logs(path, logs, target)
    else:
        shutil.copyfile(path, target)
    for state in states:
        state.check_unchanged()


def _copy_with_logs(path: Path, logs: Sequence[Path], target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        copy = shutil.copyfile(path, Path(folder) / "copy")
        for log in logs:
            shutil.copyfile(log, f"{copy}-{log.name.rpartition('-')[2]}")
        try:
            with closing(sqlite3.connect(copy)) as connection:
                connection.execute("PRAGMA journal_mode = DELETE")
        except sqlite3.DatabaseError as error:
            # A corrupt database is copied as it is, and each query on it then fails with SQLite's own message.
            raise_if_machine_failure(error, copy)
        copy.replace(target)
