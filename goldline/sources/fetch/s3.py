"""Sources in a bucket: an object, all below a prefix, or those that a pattern matches.

They are mirrored in the cache, and one is fetched again only when its ETag has changed.
"""

import json
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from goldline.errors import InputError, MissingFileError, TransientError
from goldline.files import file_lock, write_text
from goldline.locations.bucket import Bucket, map_in_threads
from goldline.locations.disk import Disk, tag_of
from goldline.locations.protocol import FileInfo
from goldline.progress import Progress
from goldline.schemas.manifest import fingerprint
from goldline.sources.fetch.selection import WILDCARD, is_hidden


def mirror(address: str, cache: Path, progress: Progress) -> tuple[str, Path]:
    """The address as a relative path or pattern, and the folder that it starts at."""
    source = Bucket.at(address)
    folder = cache / "s3" / fingerprint(str(source.local))[:32]
    files, index = Disk(folder / "objects" / source.bucket), folder / "tags.jsonl"
    with file_lock(folder / "lock"):
        if not (found := _objects(source)):
            raise MissingFileError(f"{source}: no object is there, or matches. Check the address.")
        for key in found:
            if above := next((str(one) for one in Path(key).parents if str(one) in found), None):
                raise InputError(f'{source}: "{above}" is both a file and a folder. Rename or remove that object.')
        here, known = {one.key: one.tag for one in files.entries()}, set(_lines(index))
        files.remove(here.keys() - found.keys())
        stale = [key for key in found if json.dumps([key, found[key].tag, here.get(key)]) not in known]
        with progress.bar(str(source), len(stale)) as advance, index.open("a", buffering=1) as noting:

            def fetch(key: str) -> None:
                if not (Bucket(source.bucket, "") / key).fetch(files.local / key):
                    raise TransientError(f"{source}: {key} was removed while it was fetched. Run again.")
                # At once, so that a failure costs only the objects that were on their way.
                noting.write("\n" + json.dumps([key, found[key].tag, tag_of((files.local / key).stat())]))
                advance()

            map_in_threads(fetch, stale)
        if stale:
            write_text(index, "\n".join(json.dumps([one.key, found[one.key].tag, one.tag]) for one in files.entries()))
    return f"./{source.bucket}/{source.key}", folder / "objects"


def _lines(index: Path) -> list[str]:
    return index.read_text().splitlines() if index.is_file() else []


def _objects(source: Bucket) -> dict[str, FileInfo]:
    """By their whole keys. As on disk, a name is taken literally before it is taken for a pattern."""
    if source.key and (one := source.entry()):
        return {source.key: one}
    root, pattern, entries = source, [], source.entries()
    if not entries and WILDCARD.search(source.key):
        parts = source.key.split("/")
        fixed = list(takewhile(lambda part: not WILDCARD.search(part), parts))
        root, pattern = Bucket(source.bucket, "/".join(fixed)), parts[len(fixed) :]
        entries = root.entries()
    wanted = (one for one in entries if not is_hidden(one.key) and _matches(one.key.split("/"), pattern))
    return {(root / one.key).key: one for one in wanted}


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """The file itself, or a folder above it."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
