"""Load the user's own Python code, which a recipe refers to as `FILE.py:NAME` or `MODULE:NAME`."""

import runpy
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from goldline.errors import InputError, MissingFileError
from goldline.files import sha256_of


def resolve_reference(reference: str, folder: Path) -> str:
    """Make the file's path in a reference absolute, starting at `folder`. A module's name stays as it is."""
    module, _, name = reference.rpartition(":")
    return f"{folder / Path(module).expanduser()}:{name}" if module.endswith(".py") else reference


def hash_reference(reference: str) -> str:
    """Identify the code by its file's content instead of its path. Files that it imports are not hashed."""
    module, _, name = reference.rpartition(":")
    return f"{sha256_of(_find_file(module))}:{name}"


def load_function(reference: str) -> Callable[..., Any]:
    """Run the user's file or import their module, and return the function that the reference names."""
    module, _, name = reference.rpartition(":")
    path = _find_file(module)
    try:
        namespace = runpy.run_path(str(path)) if module.endswith(".py") else vars(import_module(module))
    except Exception as error:  # The user's code can raise anything.
        raise InputError(f"{path}: loading it fails with {error!r}. Fix that error.") from error
    function: Callable[..., Any] | None = namespace.get(name)
    if not callable(function):
        raise InputError(f'{path}: there is no function "{name}" in it. Check the name.')
    return function


def _find_file(module: str) -> Path:
    try:
        spec = None if module.endswith(".py") else find_spec(module)
    except (ImportError, ValueError):
        spec = None
    path = Path(spec.origin if spec and spec.origin else module)
    if not path.is_file():
        raise MissingFileError(f"{module}: there is no such Python file or installed module. Check the name.")
    return path
