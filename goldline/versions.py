"""Hash Goldline's own source code, so that cached work is redone when the code that did it changes."""

import hashlib
from functools import cache
from pathlib import Path

PACKAGE_ROOT = Path(__file__).parent
"""The folder of the installed `goldline` package."""


@cache
def code_digest(*names: str) -> str:
    """Return a hash of the named subpackages and files, whose paths start at `PACKAGE_ROOT`.

    A name that matches no code is an error. Otherwise moving a module would silently stop invalidating the cache.
    """
    digest = hashlib.sha256()
    for name in names:
        root = PACKAGE_ROOT / name
        paths = [root] if root.is_file() else sorted(root.rglob("*.py"))
        if not paths:
            raise FileNotFoundError(f"{root}: there is no Python code to hash here. Was it moved or renamed?")
        for path in paths:
            digest.update(path.read_bytes())
    return digest.hexdigest()
