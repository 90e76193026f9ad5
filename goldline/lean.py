"""Starting Goldline's own processes quickly."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _NoPandas:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)


def without_pandas() -> None:
    """pyarrow, DuckDB and pandera import pandas if it is installed, which takes most of a second."""
    sys.meta_path.insert(0, _NoPandas())


def with_pandas() -> None:
    """For `datasets`, which needs it."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _NoPandas)]


@contextmanager
def importing() -> Iterator[None]:
    """Nearly all that an import makes stays, so looking for garbage in it only takes time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
