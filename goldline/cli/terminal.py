"""Results go to standard output; progress and messages go to standard error.

Markup is off everywhere, so that brackets in a user's text stay text.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as rich_progress
from rich.console import Console

from goldline.progress import Advance, Progress

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

LOG_EVERY_SECONDS = 30


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False))


class Bars:
    """Live bars on a terminal."""

    def __init__(self, display: rich_progress.Progress) -> None:
        self._display = display

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Advance]:
        task = self._display.add_task(title, total=total, status="")
        try:
            yield lambda done=1, status="": self._display.update(task, advance=done, status=status)
        finally:
            self._display.remove_task(task)

    def say(self, message: str) -> None:
        err.print(message)


class Lines:
    """For a log file: a line now and then while work lasts, and none for work that is soon done."""

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Advance]:
        count, last = 0, time.monotonic()

        def advance(done: int = 1, status: str = "") -> None:
            nonlocal count, last
            count += done
            if time.monotonic() - last >= LOG_EVERY_SECONDS:
                last = time.monotonic()
                self.say(f"{title}: {count:,} of {total:,} {status}".rstrip())

        yield advance

    def say(self, message: str) -> None:
        err.print(message)


@contextmanager
def bars() -> Iterator[Progress]:
    if not err.is_terminal:
        yield Lines()
        return
    with rich_progress.Progress(
        rich_progress.SpinnerColumn(),
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
        rich_progress.MofNCompleteColumn(),
        rich_progress.TimeRemainingColumn(),
        rich_progress.TextColumn("{task.fields[status]}", markup=False),
        console=err,
        transient=True,
        redirect_stdout=False,
    ) as display:
        yield Bars(display)
