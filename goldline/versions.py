"""Versions of code, for the keys of cached work."""

import hashlib
from functools import cache
from pathlib import Path

PACKAGE_ROOT = Path(__file__).parent
"""The installed package's folder."""


@cache
def code_digest(*packages: str) -> str:
    """A hash of the source of some of Goldline's packages or files. No one has to remember to raise a number."""
    digest = hashlib.sha256()
    for package in packages:
        root = PACKAGE_ROOT / package
        for path in [root] if root.is_file() else sorted(root.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
