"""Small cache entries that carry a checksum, so that a damaged entry reads as a missing one.

An entry is a JSON object with a `value` and a `checksum`. The checksum also covers the key under which the entry is
stored, so an intact entry that turns up in the wrong place is refused too.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from goldline.files import temporary_path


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


def _get_key(path: Path) -> str:
    # The rest of the path is left out, so that a cache can be moved.
    return f"{path.parent.name}/{path.name}"


def _compute_checksum(key: str, value: object) -> str:
    return hashlib.sha256(json.dumps([key, value]).encode()).hexdigest()[:32]
