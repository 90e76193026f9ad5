"""Parse the path or URL that a user gives for a store."""

import os
import re
from pathlib import Path

from goldline.errors import InputError
from goldline.locations.bucket import Bucket
from goldline.locations.disk import Disk
from goldline.locations.protocol import Location

_SCHEME = re.compile(r"([a-z][a-z0-9]*)://", re.IGNORECASE)
_MALFORMED_S3_URL = re.compile(r"s3:/?(?!/)", re.IGNORECASE)
"""Matches an S3 URL that lacks a slash, which is what `Path("s3://...")` produces."""


def parse_location(address: str | Path, base: Path = Path()) -> Location:
    """Return the `Location` for a local path or an s3:// URL. A relative path is resolved against `base`."""
    text = str(address)
    if not text.strip() or _MALFORMED_S3_URL.match(text):
        raise InputError(f'"{text}" is not a valid location. Give a folder, or s3://BUCKET/PATH as a string.')
    scheme = _SCHEME.match(text)
    if scheme is None:
        # Path.expanduser raises for a name such as ~old, which is not a user's home folder.
        return Disk((base / os.path.expanduser(text)).absolute())  # noqa: PTH111
    if scheme[1].lower() != "s3":
        raise InputError(f"A store can't be at {scheme[0]}. Give a folder, or s3://BUCKET/PATH.")
    return Bucket.from_url(text)
