"""A user's function, packed with the files that it needs, so that a worker on any machine can run it.

The function runs from a temporary copy of those files. It therefore can't import or find a file beside it that is not
packed, and so not part of the cache's key.
"""

from __future__ import annotations

import ast
import hashlib
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import invalidate_caches
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from goldline.config.user_code import SourceCode, load_object, read_source_code, resolve_reference
from goldline.errors import InputError, MissingFileError
from goldline.schemas.manifest import fingerprint


@dataclass(frozen=True)
class UserFunction:
    """A function's file, the modules beside it that it imports, and the data files that the recipe lists for it."""

    code: SourceCode
    files: Mapping[str, bytes] = field(repr=False)
    """The content of the other files, by their paths relative to the function's folder."""

    @classmethod
    def read(cls, reference: str, recipe_folder: Path, data_files: Sequence[str]) -> UserFunction:
        """Read the files of the function that `FILE.py:NAME` or `MODULE:NAME` names, without running them."""
        resolved = resolve_reference(reference, recipe_folder)
        code, module = read_source_code(resolved), resolved.rpartition(":")[0]
        folder = Path(module).parent if module.endswith(".py") else recipe_folder
        files: dict[str, bytes] = {}
        if module.endswith(".py"):
            _add_imported_files(code.content, folder, files)
        for name in data_files:
            files |= _read_data_files(recipe_folder / name, folder)
        return cls(code, files)

    @property
    def name(self) -> str:
        return self.code.name

    @property
    def file_name(self) -> str:
        return self.code.file_name

    @cached_property
    def digest(self) -> str:
        """A hash of all the files, which doesn't depend on the folder that they are in."""
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}
        return fingerprint([self.file_name, self.code.sha256, checksums])

    def load(self) -> Callable[..., Any]:
        """Return the function. A process runs its file only once, so the file may load a model."""
        if self.digest not in _COPIES:
            _COPIES[self.digest] = _RunningCopy(self)
        return _COPIES[self.digest].get_function(self)

    def locate(self, error: BaseException) -> str:
        """Return the last `FILE:LINE` of the user's own code that an exception passed through."""
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            for name in (self.file_name, *self.files):
                if frame.filename == name or (self.digest[:16] in frame.filename and frame.filename.endswith(name)):
                    return f"{name}:{frame.lineno}"
        return self.file_name

    def advise(self, error: BaseException) -> str:
        """Say what to do about an exception that is not the fault of a row."""
        if isinstance(error, FileNotFoundError):
            return (
                "If it is a data file beside the function, list it in the step, as in `{function: ..., files: [FILE]}`."
            )
        return "Fix that error, and build again."


class _RunningCopy:
    """A temporary copy of a function's files, which lasts as long as the process."""

    def __init__(self, function: UserFunction) -> None:
        self._temporary = TemporaryDirectory(prefix=f"goldline-{function.digest[:16]}-")
        self.folder = self._temporary.name
        for name, content in {**function.files, function.file_name: function.code.content}.items():
            Path(self.folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(self.folder, name).write_bytes(content)
        self._functions: dict[str, Callable[..., Any]] = {}

    def get_function(self, function: UserFunction) -> Callable[..., Any]:
        self._put_on_import_path(function)
        if function.name not in self._functions:
            try:
                loaded = load_object(function.code, Path(self.folder, function.file_name))
            except InputError as error:
                if (cause := error.__cause__) is None:
                    raise
                message = " ".join(traceback.format_exception_only(cause)[-1].replace(f"{self.folder}/", "").split())
                place = f"{cause.filename}:{cause.lineno}" if isinstance(cause, SyntaxError) else function.locate(cause)
                raise InputError(f"{place}: loading it fails with {message}\n{function.advise(cause)}") from cause
            if not callable(loaded):
                raise InputError(f'"{function.name}" in {function.file_name} is not a function. Check the name.')
            self._functions[function.name] = loaded
        return self._functions[function.name]

    def _put_on_import_path(self, function: UserFunction) -> None:
        """Make imports find this copy's modules, and not an earlier version of them that the process has imported."""
        if sys.path[:1] == [self.folder]:
            return
        other_copies = {copy.folder for copy in _COPIES.values()}
        sys.path[:] = [self.folder, *(entry for entry in sys.path if entry not in other_copies)]
        own_modules = {Path(name).parts[0].removesuffix(".py") for name in function.files if name.endswith(".py")}
        for name in [name for name in sys.modules if name.partition(".")[0] in own_modules]:
            del sys.modules[name]
        invalidate_caches()


_COPIES: dict[str, _RunningCopy] = {}
"""The copies that this process has made, by their digests."""


def _add_imported_files(source: bytes, folder: Path, files: dict[str, bytes]) -> None:
    """Add the modules and packages in `folder` that some code imports, and those that they import."""
    for module in _list_imports(source):
        parts = module.split(".")
        package = folder / parts[0]
        # A package needs no __init__.py, but a folder of data may well share its name with an installed package.
        is_package = (package / "__init__.py").is_file() or (
            len(parts) > 1 and folder.joinpath(*parts).with_suffix(".py").is_file()
        )
        for path in sorted(package.rglob("*.py")) if is_package else [package.with_suffix(".py")]:
            name = path.relative_to(folder).as_posix()
            if path.is_file() and name not in files:
                files[name] = path.read_bytes()
                _add_imported_files(files[name], folder, files)


def _list_imports(source: bytes) -> Iterator[str]:
    """Yield the dotted names of the modules that some code imports, and of the names that it imports from them."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # Loading the function reports this, with its line.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _read_data_files(path: Path, folder: Path) -> dict[str, bytes]:
    """Return the content of a file, or of each file in a folder, by its path relative to the function's `folder`."""
    if not path.exists():
        raise MissingFileError(f"{path}: there is no such file. Check the step's `files`.")
    if not path.parent.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{path}: a step's `files` must be in the folder of its function, or below it. Move it there.")
    inside = path.parent.resolve().relative_to(folder.resolve())
    paths = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    return {(inside / file.relative_to(path.parent)).as_posix(): file.read_bytes() for file in paths}
