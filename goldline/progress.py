"""How long work tells its caller how far it is, without knowing what the caller shows."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

LOG_EVERY_SECONDS = 30


class Advance(Protocol):
    def __call__(self, done: int = 1, status: str = "") -> None:
        """Count `done` more units; `status` is a few words to show beside the bar."""


class Progress(Protocol):
    def bar(self, title: str, total: int) -> AbstractContextManager[Advance]:
        """A bar over `total` units of work."""

    def log(self, message: str) -> None:
        """One line that the user should see, such as a resumed step."""


class LogProgress:
    """For a log file: a line now and then while work lasts, and none for work that is soon done."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Advance]:
        count, last = 0, time.monotonic()

        def advance(done: int = 1, status: str = "") -> None:
            nonlocal count, last
            count += done
            if time.monotonic() - last >= LOG_EVERY_SECONDS:
                last = time.monotonic()
                self.log(f"{title}: {count:,} of {total:,} {status}".rstrip())

        yield advance

    def log(self, message: str) -> None:
        self._write(message)


class SilentProgress:
    """Shows nothing."""

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Advance]:
        yield lambda done=1, status="": None

    def log(self, message: str) -> None:
        pass


SILENT: Progress = SilentProgress()
