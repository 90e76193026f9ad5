"""The interface through which long-running work reports its progress.

The caller chooses how progress is shown: as bars in a terminal, as lines in a log, or not at all.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Protocol

from goldline.errors import redact_secrets
from goldline.escaping import escape_control_characters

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
        self._write(escape_control_characters(message))

    def warn(self, message: str) -> None:
        self.log(f"Warning: {message}")


class LoggingProgress(LogProgress):
    """Reports to Python's `goldline` logger. Unless the caller has configured logging, only warnings are shown."""

    def __init__(self) -> None:
        self._logger = logging.getLogger("goldline")
        super().__init__(partial(self._logger.info, "%s"))

    def warn(self, message: str) -> None:
        self._logger.warning("%s", escape_control_characters(message))


class WarningRecorder:
    """Passes everything on to another `Progress`, and keeps a list of the distinct warnings."""

    def __init__(self, progress: Progress, *, show_warnings: bool = True) -> None:
        self.warnings: list[str] = []
        self._progress = progress
        self._show_warnings = show_warnings

    def bar(self, title: str, total: int) -> AbstractContextManager[Advance]:
        return self._progress.bar(title, total)

    def log(self, message: str) -> None:
        self._progress.log(message)

    def warn(self, message: str) -> None:
        message = redact_secrets(message)
        if message not in self.warnings:
            self.warnings.append(message)
            if self._show_warnings:
                self._progress.warn(message)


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
