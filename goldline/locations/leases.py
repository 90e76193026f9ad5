"""A claim in a bucket: an object that its holder keeps rewriting, by conditional put.

One that is left alone for a while has lapsed, and can be taken over. Its holder, if it was only asleep, then fails to
renew it.
"""

import math
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from goldline.errors import InputError, TransientError
from goldline.locations.protocol import FileContent, Location, LockHeldError, RenewLock

RENEWALS_MISSED = 6


def lapse() -> float:
    """In seconds. All who share a store need the same."""
    given = os.environ.get("GOLDLINE_LEASE_SECONDS", "30")
    if not given.isdecimal() or int(given) < 3:
        raise InputError(f"GOLDLINE_LEASE_SECONDS can't be {given!r}. Give a whole number from 3, or unset it.")
    return float(given)


@contextmanager
def leased(where: Location) -> Iterator[RenewLock]:
    holder, turn, ended = secrets.token_hex(8), threading.Lock(), threading.Event()
    pause, written, unbroken = lapse() / RENEWALS_MISSED, math.inf, True

    def write(was: FileContent | None) -> None:
        nonlocal written, unbroken
        if not where.compare_and_swap(f"{holder} {(now := time.time())}", was):
            raise LockHeldError(f"{where}: another process holds this.")
        # By the wall clock, which goes on while a laptop sleeps.
        written, unbroken = now, unbroken and time.time() - written < lapse() - 1

    def renew() -> bool:
        with turn:
            if (now := where.read()) and not now.text.startswith(holder):
                raise LockHeldError(f"{where}: this process was silent for too long, and another has taken over.")
            write(now)
            return unbroken

    def keep_renewing() -> None:
        while not ended.wait(pause):
            with suppress(TransientError, InputError):  # The holder learns of it when it renews before a write.
                renew()

    write(_lapsed(where, pause))
    (renewing := threading.Thread(target=keep_renewing, daemon=True)).start()
    try:
        yield renew
    finally:
        ended.set()
        renewing.join()
        with suppress(TransientError, InputError):  # Then it lapses.
            if (now := where.read()) and now.text.startswith(holder):
                where.parent.remove([where.name])


def _lapsed(where: Location, pause: float) -> FileContent | None:
    """Wait until the claim is gone, has lapsed, or is seen to be renewed."""
    first = now = where.read()
    while now and where.name in where.parent.held_locks():
        time.sleep(pause / 2)
        if (now := where.read()) not in (None, first):
            raise LockHeldError(f"{where}: another process holds this.")
    return now
