"""Small cache entries that carry a checksum, so that a damaged entry reads as a missing one.

An entry is a JSON object with a `value` and a `checksum`. The checksum also covers the key under which the entry is
stored, so an intact entry that turns up in the wrong place is refused too. A large cached file is checked
against an entry that holds its digest.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from goldline.files import sha256_of, temporary_path


def encode_entry(key: str, value: object) -> str:
    """Return the text that stores a JSON value under `key`. The value must not be None."""
    return json.dumps({"checksum": _compute_checksum(key, value), "value": value})


def decode_entry(key: str, text: str | bytes) -> Any | None:
    """Return the value that `encode_entry` was given, or None if the text is damaged or belongs to another key."""
    try:
        entry = json.loads(text)
        return entry["value"] if entry["checksum"] == _compute_checksum(key, entry["value"]) else None
    except (ValueError, TypeError, KeyError):
        return None


def write_entry(path: Path, value: object) -> None:
    """Store a JSON value in a file, atomically. It isn't flushed to disk, because the checksum exposes a lost write."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_path(path)
    try:
        temporary.write_text(encode_entry(_get_key(path), value))
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def read_entry(path: Path) -> Any | None:
    """Return the value that `write_entry` stored, or None if the file is missing, unreadable or damaged."""
    try:
        return decode_entry(_get_key(path), path.read_bytes())
    except OSError:
        return None


def hash_cached_file(path: Path) -> str:
    """Return the XXH3 digest of a cached file. This reads several GB a second."""
    from xxhash import xxh3_128  # Only builds call this, and a training machine need not have xxhash.

    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()


def is_intact(path: Path, digest: str) -> bool:
    """Return whether a cached file has this digest. It is always read: a flipped bit changes no size and no time."""
    try:
        return hash_cached_file(path) == digest
    except OSError:
        return False


def record_files(index_path: Path, files: Mapping[str, Path]) -> None:
    """Write an entry that lists cached files by name, with their digests. Its folder can be moved."""
    folder = index_path.parent
    index = {}
    for name, path in files.items():
        stored_path = path.relative_to(folder) if path.is_relative_to(folder) else path.absolute()
        index[name] = [str(stored_path), hash_cached_file(path)]
    write_entry(index_path, index)


def find_intact_files(index_path: Path) -> dict[str, Path] | None:
    """Return the files that `record_files` listed, or None if the list or any file is missing or damaged."""
    index = read_entry(index_path)
    if index is None or not all(is_intact(index_path.parent / path, digest) for path, digest in index.values()):
        return None
    return {name: index_path.parent / path for name, (path, _) in index.items()}


def is_intact_hub_file(path: Path) -> bool:
    """Check a file in the Hugging Face cache, where it is a link to a blob that is named by its checksum.

    That is the SHA-256 for a large file, and git's hash for a small one. A file without such a name can't be checked.
    """
    name = path.readlink().name if path.is_symlink() else ""
    if re.fullmatch("[0-9a-f]{64}", name):
        return sha256_of(path) == name
    if re.fullmatch("[0-9a-f]{40}", name):
        content = path.read_bytes()
        return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest() == name
    return True


def _get_key(path: Path) -> str:
    # The rest of the path is left out, so that a cache can be moved.
    return f"{path.parent.name}/{path.name}"


def _compute_checksum(key: str, value: object) -> str:
    return hashlib.sha256(json.dumps([key, value]).encode()).hexdigest()[:32]
