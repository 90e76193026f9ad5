"""Load the user's own Python code, which a recipe refers to as `FILE.py:NAME` or `MODULE:NAME`."""

import hashlib
import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from goldline.errors import InputError, MissingFileError, suggest
from goldline.files import sha256_of


@dataclass(frozen=True)
class SourceCode:
    """The content of a Python file and a name in it. A worker on another machine can load it without the file."""

    file_name: str
    content: bytes = field(repr=False)
    name: str
    package: str
    """The package at which the file's relative imports start, or "" if it is in none."""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def read_source_code(reference: str) -> SourceCode:
    """Read the file that a reference names, without running it."""
    module, _, name = reference.rpartition(":")
    path = _find_file(module)
    package = ""
    if not module.endswith(".py"):
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    return SourceCode(path.name, path.read_bytes(), name, package)


def load_object(code: SourceCode, path: Path | None = None) -> Any:
    """Run the code as a new module, whose `__file__` is `path`, and return the object that it names."""
    module = ModuleType(f"goldline_user_code_{code.sha256[:16]}")
    module.__package__ = code.package
    if path:
        module.__file__ = str(path)
    sys.modules[module.__name__] = module  # A class's annotations are looked up in its module.
    try:
        exec(compile(code.content, code.file_name, "exec"), vars(module))
    except Exception as error:  # The user's code can raise anything.
        raise InputError(f"loading {code.file_name} fails with {error!r}. Fix that error.") from error
    if not hasattr(module, code.name):
        names = [name for name in vars(module) if not name.startswith("_")]
        raise InputError(f'there is no "{code.name}" in {code.file_name}. {suggest(code.name, names)}')
    return getattr(module, code.name)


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
