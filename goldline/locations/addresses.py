"""From what a user writes to a place."""

import os
import re
from pathlib import Path

from goldline.errors import InputError
from goldline.locations.bucket import Bucket
from goldline.locations.disk import Disk
from goldline.locations.protocol import Location


def parse_location(address: str | Path, base: Path = Path()) -> Location:
    """A relative path starts at `base`."""
    if not str(address).strip() or re.match(r"(?i)s3:/?(?!/)", str(address)):
        raise InputError(f'"{address}" names no place. Give a folder, or s3://BUCKET/PATH as a string.')
    if not (scheme := re.match(r"([a-z][a-z0-9]*)://", str(address), re.IGNORECASE)):
        return Disk((base / os.path.expanduser(address)).absolute())  # noqa: PTH111 (pathlib's raises for ~old)
    if scheme[1].lower() != "s3":
        raise InputError(f"A store can't be at {scheme[0]}. Give a folder, or s3://BUCKET/PATH.")
    return Bucket.at(str(address))
