"""Mirror an s3:// source into the local cache. The address can name one object, a prefix or a glob pattern.

An index records the ETag of each mirrored object and the digest of its local copy. An object is downloaded again only
if one of the two has changed.
"""

import json
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import IO

from goldline.errors import InputError, MissingFileError, TransientError
from goldline.files import file_lock, write_text
from goldline.locations.bucket import Bucket, map_in_threads
from goldline.locations.cache_entries import hash_cached_file
from goldline.locations.disk import Disk
from goldline.progress import Progress
from goldline.schemas.manifest import fingerprint
from goldline.sources.fetch.selection import WILDCARD, is_hidden


def mirror(address: str, cache: Path, progress: Progress) -> tuple[str, Path]:
    """Bring the mirror of an address up to date. Return the equivalent local path or glob, and its base folder."""
    source = Bucket.from_url(address)
    folder = cache / "s3" / fingerprint(str(source.local))[:32]
    copies = Disk(folder / "objects" / source.bucket)
    index_path = folder / "tags.jsonl"
    with file_lock(folder / "lock"):
        etags = _list_etags(source)
        _check_keys(source, etags)
        copied_keys = {copy.key for copy in copies.list_files()}
        copies.remove(copied_keys - etags.keys())
        index_lines = set(index_path.read_text(errors="replace").splitlines()) if index_path.is_file() else set()
        lines = {key: _index_line(key, etags[key], copies) for key in etags if key in copied_keys}
        stale_keys = [key for key in etags if lines.get(key) not in index_lines]
        with progress.bar(str(source), len(stale_keys)) as advance, index_path.open("a", buffering=1) as index:
            new_lines = map_in_threads(partial(_download_object, source, copies, etags, index, advance), stale_keys)
        if stale_keys:  # Rewrite the index without its outdated lines.
            lines.update(zip(stale_keys, new_lines, strict=True))
            write_text(index_path, "\n".join(lines.values()))
    return f"./{source.bucket}/{source.key}", folder / "objects"


def _index_line(key: str, etag: str, copies: Disk) -> str:
    return json.dumps([key, etag, hash_cached_file(copies.local / key)])


def _download_object(
    source: Bucket, copies: Disk, etags: dict[str, str], index: IO[str], advance: Callable[[], object], key: str
) -> str:
    """Download one object, and return its line. It is indexed at once, so that a later failure doesn't lose it."""
    if not (Bucket(source.bucket, "") / key).download(copies.local / key):
        raise TransientError(f"{source}: {key} was removed while it was fetched. Run again.")
    line = _index_line(key, etags[key], copies)
    index.write(f"\n{line}")
    advance()
    return line


def _check_keys(source: Bucket, etags: dict[str, str]) -> None:
    """Raise if there are no objects, or if their keys can't all be files in one folder tree."""
    if not etags:
        raise MissingFileError(f"{source}: no object exists at this address or matches it. Check the address.")
    for key in etags:
        for parent in Path(key).parents:
            if str(parent) in etags:
                raise InputError(f'{source}: "{parent}" is both a file and a folder. Rename or remove that object.')


def _list_etags(source: Bucket) -> dict[str, str]:
    """Return the ETag of each object that an address selects, by its full key.

    As on disk, the address is treated as a glob pattern only if nothing has that literal name.
    """
    if source.key and (single_object := source.stat()):
        return {source.key: single_object.tag}
    root = source
    pattern: list[str] = []
    objects = source.list_files()
    if not objects and WILDCARD.search(source.key):
        parts = source.key.split("/")
        literal_parts = list(takewhile(lambda part: not WILDCARD.search(part), parts))
        root = Bucket(source.bucket, "/".join(literal_parts))
        pattern = parts[len(literal_parts) :]
        objects = root.list_files()
    return {
        (root / file.key).key: file.tag
        for file in objects
        if not is_hidden(file.key) and _matches_glob(file.key.split("/"), pattern)
    }


def _matches_glob(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Return whether a glob matches a path or one of its parent folders. Both are given as lists of path parts."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches_glob(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches_glob(parts[1:], pattern[1:])
