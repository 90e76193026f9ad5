"""Find the files at a local path or glob pattern."""

import glob
import os
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import takewhile
from pathlib import Path

from goldline.errors import InputError, MissingFileError
from goldline.sources.fetch import archives
from goldline.sources.fetch.selection import WILDCARD, is_hidden


def resolve(address: str, base: Path, sha256: str | None) -> Path:
    """Return the existing file or folder at an address, after checking its checksum if one is given."""
    if not address.strip():
        raise InputError("A path is empty. Give a file, folder, glob, archive or URL.")
    path = _to_path(address, base)
    if not path.exists():
        sibling_names = [sibling.name for sibling in path.parent.glob("*")]
        similar = get_close_matches(path.name, sibling_names, n=1)
        advice = f'Did you mean "{similar[0]}"?' if similar else "Check the path."
        raise MissingFileError(f"{path}: there is no such file or folder. {advice}")
    if path.is_dir():
        reject_sha256(address, sha256)
    elif sha256 and (actual := archives.hash_source_file(path)) != sha256:
        raise InputError(
            f"{path}: its sha256 is {actual}, not {sha256}. If the file was meant to change, update sha256."
        )
    return path


def is_glob(address: str, base: Path) -> bool:
    """Return whether a local address is a glob pattern. A path that exists is literal, even if it has wildcards."""
    return bool(WILDCARD.search(address)) and not _to_path(address, base).exists()


def expand_glob(address: str, base: Path) -> dict[str, Path]:
    """Return the files that a glob matches, and those in the folders it matches, by their paths below its root."""
    parts = _to_path(address, Path()).parts
    root_length = len(list(takewhile(lambda part: not WILDCARD.search(part), parts)))
    # An existing folder belongs to the root even if its name has wildcards, as "data [old]" does.
    while root_length < len(parts) - 1 and base.joinpath(*parts[: root_length + 1]).is_dir():
        root_length += 1
    root = base.joinpath(*parts[:root_length])
    files: dict[str, Path] = {}
    for match in glob.glob("/".join(parts[root_length:]), root_dir=root, recursive=True):  # noqa: PTH207
        path, name = root / match, Path(match).as_posix()
        if path.is_dir():
            files.update(walk(path, f"{name}/"))
        else:
            files[name] = path
    if not files:
        raise MissingFileError(f"{_to_path(address, base)}: no file matches. Check the pattern.")
    return files


def walk(folder: Path, prefix: str = "", ancestors: frozenset[Path] = frozenset()) -> Iterator[tuple[str, Path]]:
    """Yield the relative name and the path of each file under a folder, except hidden ones.

    Symbolic links are followed, unless they lead back to one of the folder's `ancestors`.
    """
    resolved = folder.resolve()
    if resolved in ancestors:
        return
    try:
        children = [path for path in folder.iterdir() if not is_hidden(path.name)]
    except OSError as error:
        raise InputError(f"{folder}: can't be listed ({error.strerror}). Check its permissions.") from None
    for path in children:
        if path.is_dir():
            yield from walk(path, f"{prefix}{path.name}/", ancestors | {resolved})
        else:
            yield prefix + path.name, path


def reject_sha256(address: str, sha256: str | None) -> None:
    """Raise if a checksum is given. The caller has found that the address is a folder or a glob."""
    if sha256:
        raise InputError(f"{address}: sha256 is for one file or archive, not a folder or glob. Remove it.")


def _to_path(address: str, base: Path) -> Path:
    # Path.expanduser raises for a name such as ~old.json, which is not a user's home folder.
    return base / os.path.expanduser(address)  # noqa: PTH111
