"""A function of the user's, named as FILE.py:NAME or MODULE:NAME."""

import runpy
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from goldline.errors import InputError, MissingFileError
from goldline.files import sha256_of


def resolve_reference(name: str, folder: Path) -> str:
    """With a file's path made absolute."""
    home, _, function = name.rpartition(":")
    return f"{folder / Path(home).expanduser()}:{function}" if home.endswith(".py") else name


def hash_reference(name: str) -> str:
    """Of its file, wherever that lies. What the file imports is not seen."""
    home, _, function = name.rpartition(":")
    return f"{sha256_of(_file_of(home))}:{function}"


def load_function(name: str) -> Callable[..., Any]:
    home, _, function = name.rpartition(":")
    path = _file_of(home)
    try:
        names = runpy.run_path(str(path)) if home.endswith(".py") else vars(import_module(home))
    except Exception as error:  # The user's code can raise anything.
        raise InputError(f"{path}: loading it fails with {error!r}. Mend it.") from error
    if not callable(found := names.get(function)):
        raise InputError(f'{path}: there is no function "{function}" in it. Check the name.')
    return found  # type: ignore[no-any-return]


def _file_of(home: str) -> Path:
    try:
        spec = None if home.endswith(".py") else find_spec(home)
    except (ImportError, ValueError):
        spec = None
    if not (path := Path(spec.origin if spec and spec.origin else home)).is_file():
        raise MissingFileError(f"{home}: there is no such Python file or installed module. Check the name.")
    return path
