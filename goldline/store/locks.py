"""Locks that keep `goldline gc` from removing files that a build, a copy or a promotion is using.

A writer and `gc` each take a lock of their own first, and then look for the other's lock. So when they start at the
same time, at least one of them sees the other.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from goldline.errors import TransientError
from goldline.locations.protocol import Location, LockHeldError, RenewLock
from goldline.progress import Progress
from goldline.store.layout import DatasetFolder

LOCKS_FOLDER = ".claims"

_GC_LOCK = "gc"
_POLL_SECONDS = 0.5


@contextmanager
def write_lock(folder: DatasetFolder, progress: Progress) -> Iterator[Callable[[], None]]:
    """Mark a dataset as being written, and wait for any running `gc` to finish. Many writers may hold this at once.

    Yields a function that renews the lock and waits again. When it returns, no `gc` can be removing the files.
    """
    locks_folder = folder.location / LOCKS_FOLDER
    with (locks_folder / secrets.token_hex(6)).lock() as renew:
        _renew_and_wait_for_gc(renew, locks_folder, progress)
        yield partial(_renew_and_wait_for_gc, renew, locks_folder, progress)


@contextmanager
def gc_lock(folder: DatasetFolder) -> Iterator[Callable[[], None]]:
    """Take the dataset's one lock for `gc`.

    Yields a function that renews the lock, and raises if it expired meanwhile, because a writer may then have started.
    """
    with ExitStack() as stack:
        try:
            renew = stack.enter_context((folder.location / LOCKS_FOLDER / _GC_LOCK).lock())
        except LockHeldError:
            raise LockHeldError(f"{folder}: another `goldline gc` is running here. Wait for it to finish.") from None
        yield partial(_renew_or_fail, renew, folder)


def is_being_written(folder: DatasetFolder) -> bool:
    """Tell whether any process holds a write lock on the dataset."""
    return any(name != _GC_LOCK for name in (folder.location / LOCKS_FOLDER).held_locks())


def _renew_and_wait_for_gc(renew: RenewLock, locks_folder: Location, progress: Progress) -> None:
    renew()
    if _GC_LOCK in locks_folder.held_locks():
        progress.log("Waiting for `goldline gc` to finish.")
        while _GC_LOCK in locks_folder.held_locks():
            time.sleep(_POLL_SECONDS)


def _renew_or_fail(renew: RenewLock, folder: DatasetFolder) -> None:
    if not renew():
        raise TransientError(
            f"{folder}: `gc` was delayed until its lock expired, so its list of unused files may be stale. "
            "Run it again."
        )
