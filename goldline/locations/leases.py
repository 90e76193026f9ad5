"""Locks in a bucket, implemented as leases.

A lease is an object that its holder keeps rewriting with a conditional put. If it is not rewritten in time it expires,
and another process can take it over. If the first holder was only suspended, its next renewal then fails.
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

_RENEWALS_PER_LEASE = 6
"""A holder must miss this many renewals in a row to lose its lease."""
_MIN_LEASE_SECONDS = 3


def get_lease_seconds() -> float:
    """Return how long a lease lasts without renewal. All processes that share a store must use the same value."""
    setting = os.environ.get("GOLDLINE_LEASE_SECONDS", "30")
    if not setting.isdecimal() or int(setting) < _MIN_LEASE_SECONDS:
        raise InputError(
            f"GOLDLINE_LEASE_SECONDS can't be {setting!r}. "
            f"Give a whole number of at least {_MIN_LEASE_SECONDS}, or unset it."
        )
    return float(setting)


@contextmanager
def hold_lease(location: Location) -> Iterator[RenewLock]:
    """Acquire the lease at `location`, renew it in a background thread, and release it when the block ends."""
    lease = _Lease(location)
    lease.acquire()
    stop = threading.Event()
    renewer = threading.Thread(target=lease.renew_until, args=[stop], daemon=True)
    renewer.start()
    try:
        yield lease.renew
    finally:
        stop.set()
        renewer.join()
        lease.release()


class _Lease:
    """One process's lease. The object in the bucket holds the holder's random id and the time of the last renewal."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._holder_id = secrets.token_hex(8)
        self._renewal_interval = get_lease_seconds() / _RENEWALS_PER_LEASE
        self._renewal_lock = threading.Lock()
        self._last_written = math.inf
        self._uninterrupted = True

    def acquire(self) -> None:
        """Take the lease once it is free or has expired. Raise `LockHeldError` if its holder is still renewing it."""
        initial = current = self._location.read()
        while current and self._location.name in self._location.parent.held_locks():
            time.sleep(self._renewal_interval / 2)
            current = self._location.read()
            if current not in (None, initial):
                raise self._held_error()
        self._write(current)

    def renew(self) -> bool:
        """Extend the lease, and return whether it has been held without interruption since it was acquired."""
        with self._renewal_lock:
            current = self._location.read()
            if current and not current.text.startswith(self._holder_id):
                raise LockHeldError(
                    f"{self._location}: this process did not renew its lock in time, and another has taken over."
                )
            self._write(current)
            return self._uninterrupted

    def renew_until(self, stop: threading.Event) -> None:
        """Renew the lease at regular intervals until `stop` is set."""
        while not stop.wait(self._renewal_interval):
            # The holder also renews before it writes to the store, and sees any lasting failure then.
            with suppress(TransientError, InputError):
                self.renew()

    def release(self) -> None:
        """Delete the lease if this process still holds it. If that fails, the lease is left to expire."""
        with suppress(TransientError, InputError):
            current = self._location.read()
            if current and current.text.startswith(self._holder_id):
                self._location.parent.remove([self._location.name])

    def _write(self, expected: FileContent | None) -> None:
        # This uses the wall clock, because the monotonic clock stops while a laptop sleeps.
        now = time.time()
        if not self._location.compare_and_swap(f"{self._holder_id} {now}", expected):
            raise self._held_error()
        if time.time() - self._last_written >= get_lease_seconds() - 1:
            self._uninterrupted = False
        self._last_written = now

    def _held_error(self) -> LockHeldError:
        return LockHeldError(f"{self._location}: another process holds this lock. Wait for it to finish.")
