"""From an address in a recipe to files on this machine."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import takewhile
from pathlib import Path

from goldline.errors import InputError, MissingFileError
from goldline.progress import SILENT, Progress
from goldline.schemas.recipe import Address
from goldline.sources.fetch import archives
from goldline.sources.fetch.selection import PROSE, WILDCARD, choose, format_names, is_hidden, prose_among, suffix_of

_SCHEME = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
_DATABASES = (".sqlite", ".sqlite3", ".db")


@dataclass(frozen=True)
class SourceFile:
    name: str
    """The base name, or the path inside the folder, archive or glob's root. The same on every machine."""
    path: Path
    documents: tuple["SourceFile", ...] = ()
    """Files of prose that are one record each. Then `path` is the folder that holds them, or the only one."""
    revision: str | None = None
    """The Hub commit."""


def is_remote(address: str) -> bool:
    return _SCHEME.match(address) is not None


def locate(
    address: str, base: Path, cache: Path, sha256: str | None = None, progress: Progress = SILENT, prose: bool = False
) -> list[SourceFile]:
    """The data files at an address, sorted by name. A relative path starts at `base`.

    With `prose`, a file of prose is a document, and all the address's documents come as one source.
    """
    shown = address
    address, base = _mirrored(address, base, cache, progress)
    if _is_glob(address, base):
        _refuse_digest(address, sha256)
        found, files = SourceFile(shown, base), _matches(address, base)
    elif (found := _fetch(address, base, cache, sha256, progress)).path.is_dir():
        found, files = SourceFile(shown, found.path), dict(_walk(found.path))
    elif archives.is_archive(found.path, found.name):
        files = dict(_walk(archives.unpack(found.path, found.name, cache)))
    elif prose and suffix_of(found.name) in PROSE:
        files = {found.name: found.path}
    else:
        return [found]
    return (prose and _documents(found, files, progress)) or _data_files(found.name, files, cache, progress)


def locate_source(source: Address, base: Path, cache: Path, progress: Progress, prose: bool) -> list[SourceFile]:
    """As `locate`, and from the Hub too."""
    if not source.on_hub:
        return locate(source.path, base, cache, source.sha256, progress, prose)
    from goldline.sources.fetch.hub import fetch

    revision, files = fetch(source, cache, progress)
    return [SourceFile(name, path, revision=revision) for name, path in files.items()]


def _documents(found: SourceFile, files: dict[str, Path], progress: Progress) -> list[SourceFile]:
    from goldline.sources.readers.documents import holds_records

    names = prose_among(files, found.name)
    if all(holds_records(files[name], name) for name in names):
        return []
    if others := sorted(set(files) - set(names)):
        progress.log(f"{found.name}: passed over as not documents: {format_names(others)}")
    # The folder's own name, with any pattern after it: the same on every machine.
    parts = [part for part in Path(found.name).parts if part not in ("/", "..", "~")]
    fixed = len(list(takewhile(lambda part: not set(part) & set("*?"), parts)))
    documents = tuple(SourceFile(_as_text(name), files[name]) for name in names)
    return [SourceFile(_as_text("/".join(parts[max(fixed - 1, 0) :])) or "documents", found.path, documents)]


def _as_text(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def locate_folder(
    address: str, base: Path, cache: Path, sha256: str | None = None, progress: Progress = SILENT
) -> Path:
    """A folder of databases as it is, or that of an archive, below the folders that only wrap it."""
    found = _fetch(*_mirrored(address, base, cache, progress), cache, sha256, progress)
    if found.path.is_dir():
        return found.path
    if not archives.is_archive(found.path, found.name):
        raise InputError(f"{found.name}: this is one file. Name the folder that holds it, or an archive.")
    folder = archives.unpack(found.path, found.name, cache)
    while True:
        inside = [path for path in folder.iterdir() if path.is_dir() or path.suffix.lower() in _DATABASES]
        if len(inside) != 1 or not inside[0].is_dir():
            return folder
        folder = inside[0]


def _mirrored(address: str, base: Path, cache: Path, progress: Progress) -> tuple[str, Path]:
    if not address.lower().startswith("s3://"):
        return address, base
    from goldline.sources.fetch.s3 import mirror

    return mirror(address, cache, progress)


def _local(address: str, base: Path) -> Path:
    return base / os.path.expanduser(address)  # noqa: PTH111 (pathlib's raises for a file named ~old.json)


def _is_glob(address: str, base: Path) -> bool:
    return not is_remote(address) and bool(WILDCARD.search(address)) and not _local(address, base).exists()


def _refuse_digest(address: str, sha256: str | None) -> None:
    if sha256:
        raise InputError(f"{address}: sha256 is for one file or archive, not a folder or glob. Remove it.")


def _fetch(address: str, base: Path, cache: Path, sha256: str | None, progress: Progress) -> SourceFile:
    if sha256 is not None:
        sha256 = sha256.strip().lower().removeprefix("sha256:")
        if not re.fullmatch(r"[0-9a-f]{64}", sha256):
            raise InputError(f'"{sha256}" is not a sha256. It has 64 hexadecimal digits, as `sha256sum` prints.')
    if scheme := _SCHEME.match(address):
        if scheme[1].lower() not in ("http", "https"):
            raise InputError(
                f"{scheme[0]} addresses are not supported here. Give a path, or an https:// or s3:// address."
            )
        from goldline.sources.fetch.http import download

        path = download(address, cache, sha256, progress)
        return SourceFile(path.name, path)
    path = _local(address, base)
    if not address.strip():
        raise InputError("A path is empty. Name a file, folder, glob, archive or address.")
    if not path.exists():
        beside = [found.name for found in path.parent.glob("*")]
        close = get_close_matches(path.name, beside, n=1)
        advice = f'Did you mean "{close[0]}"?' if close else "Check the path."
        raise MissingFileError(f"{path}: there is no such file or folder. {advice}")
    if path.is_dir():
        _refuse_digest(address, sha256)
    elif sha256 and (actual := archives.sha256_of(path)) != sha256:
        raise InputError(
            f"{path}: its sha256 is {actual}, not {sha256}. If the file was meant to change, update sha256."
        )
    return SourceFile(path.name, path)


def _walk(folder: Path, prefix: str = "", above: frozenset[Path] = frozenset()) -> Iterator[tuple[str, Path]]:
    """Links are followed, except those back to a folder above."""
    if (real := folder.resolve()) in above:
        return
    try:
        inside = [path for path in folder.iterdir() if not is_hidden(path.name)]
    except OSError as error:
        raise InputError(f"{folder}: can't be listed ({error.strerror}). Check its permissions.") from None
    for path in inside:
        if path.is_dir():
            yield from _walk(path, f"{prefix}{path.name}/", above | {real})
        else:
            yield prefix + path.name, path


def _matches(address: str, base: Path) -> dict[str, Path]:
    parts = _local(address, Path()).parts
    fixed = list(takewhile(lambda part: not WILDCARD.search(part), parts))
    while base.joinpath(*parts[: len(fixed) + 1]).is_dir() and len(fixed) < len(parts) - 1:
        fixed.append(parts[len(fixed)])  # A folder with brackets in its name.
    root, files = base.joinpath(*fixed), dict[str, Path]()
    for match in glob.glob("/".join(parts[len(fixed) :]), root_dir=root, recursive=True):  # noqa: PTH207
        path, name = root / match, Path(match).as_posix()
        files.update(_walk(path, f"{name}/") if path.is_dir() else [(name, path)])
    if not files:
        raise MissingFileError(f"{_local(address, base)}: no file matches. Check the pattern.")
    return files


def _data_files(where: str, files: dict[str, Path], cache: Path, progress: Progress) -> list[SourceFile]:
    """Archives among the files are unpacked, and named like folders."""
    expanded = dict(files)
    for name in choose(files)[0]:
        if archives.is_archive(files[name], name):
            expanded.update(_walk(archives.unpack(expanded.pop(name), name, cache), f"{name}/"))
    data, others = choose(expanded)
    if not data:
        holds = f"It holds only {format_names(others)}" if others else "It is empty"
        raise InputError(f"{where}: there is no data file here. {holds}. Name the file itself, or another place.")
    if others:
        progress.log(f"{where}: passed over as not data: {format_names(others)}")
    return [SourceFile(_as_text(name), expanded[name]) for name in data]
