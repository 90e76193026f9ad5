"""How those who write to a dataset and `gc` keep out of each other's way.

Each takes its own claim and then looks for the other's, so at least one of two sees the other.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from goldline.errors import TransientError
from goldline.locations.protocol import LockHeldError
from goldline.progress import Progress
from goldline.store.layout import DatasetFolder

LOCKS_FOLDER, _GC = ".claims", "gc"


@contextmanager
def write_lock(folder: DatasetFolder, progress: Progress) -> Iterator[Callable[[], None]]:
    """Any number may write at once. What is yielded returns once no `gc` can be removing the dataset's files."""
    claims = folder.location / LOCKS_FOLDER
    with (claims / secrets.token_hex(6)).lock() as renew:

        def make_sure() -> None:
            renew()
            if _GC in claims.held_locks():
                progress.log("Waiting for `goldline gc` to end.")
                while _GC in claims.held_locks():
                    time.sleep(0.5)

        make_sure()
        yield make_sure


@contextmanager
def gc_lock(folder: DatasetFolder) -> Iterator[Callable[[], None]]:
    """What is yielded raises if a writer could have slipped in."""
    with ExitStack() as holding:
        try:
            renew = holding.enter_context((folder.location / LOCKS_FOLDER / _GC).lock())
        except LockHeldError:
            raise LockHeldError(f"{folder}: another `goldline gc` is at work here. Wait for it.") from None

        def make_sure() -> None:
            if not renew():
                raise TransientError(
                    f"{folder}: `gc` was held up for so long that its list may be stale. Run it again."
                )

        yield make_sure


def is_being_written(folder: DatasetFolder) -> bool:
    return any(key != _GC for key in (folder.location / LOCKS_FOLDER).held_locks())
