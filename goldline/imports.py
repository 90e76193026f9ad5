"""Speed up the import of large libraries in the processes that Goldline starts itself."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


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
