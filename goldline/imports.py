"""Speed up the import of large libraries in the processes that Goldline starts itself."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


@contextmanager
def paused_garbage_collection() -> Iterator[None]:
    """Turn the garbage collector off during the block, and exempt the objects it created from later collections.

    Nearly every object that an import creates lives until the process ends, so scanning them only costs time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def hide_module(name: str) -> None:
    """Make a library look uninstalled for the rest of the process, unless it is already imported.

    pandera and Arrow import pandas whenever it is installed. Only a command that runs no user's code may hide it.
    """

    class Finder(PathFinder):
        @classmethod
        def find_spec(
            cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
        ) -> ModuleSpec | None:
            return None if fullname == name else super().find_spec(fullname, path, target)

    sys.meta_path[:] = [Finder if finder is PathFinder else finder for finder in sys.meta_path]
