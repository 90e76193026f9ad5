"""The interface through which long-running work reports its progress.

The caller chooses how progress is shown: as bars in a terminal, as lines in a log, or not at all.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

LOG_EVERY_SECONDS = 30


class Advance(Protocol):
    """The function that moves a progress bar forward."""

    def __call__(self, done: int = 1, status: str = "") -> None:
        """Count `done` more units of work as finished. `status` is a few words to show beside the bar."""


class Progress(Protocol):
    """A receiver of progress bars and messages."""

    def bar(self, title: str, total: int) -> AbstractContextManager[Advance]:
        """Show a bar for `total` units of work during a `with` block, and yield the function that advances it."""

    def log(self, message: str) -> None:
        """Show the user one line, such as the step from which training resumes."""

    def warn(self, message: str) -> None:
        """Tell the user of something that may make the result differ from what they expect, such as a skipped file."""


class LogProgress:
    """Reports progress as log lines. A bar writes at most one every `LOG_EVERY_SECONDS`, so quick work writes none."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Advance]:
        completed = 0
        last_log_time = time.monotonic()

        def advance(done: int = 1, status: str = "") -> None:
            nonlocal completed, last_log_time
            completed += done
            if time.monotonic() - last_log_time >= LOG_EVERY_SECONDS:
                last_log_time = time.monotonic()
                self.log(f"{title}: {completed:,} of {total:,} {status}".rstrip())

        yield advance

    def log(self, message: str) -> None:
        self._write(message)

    def warn(self, message: str) -> None:
        self._write(f"Warning: {message}")


class SilentProgress:
    """Discards all progress reports."""

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Advance]:
        yield lambda done=1, status="": None

    def log(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        pass


SILENT: Progress = SilentProgress()
