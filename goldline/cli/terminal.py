"""Results go to standard output; progress and messages go to standard error.

Markup is off everywhere, so that brackets in a user's text stay text.
"""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

from rich import progress as rich_progress
from rich.console import Console

from goldline.errors import InputError
from goldline.progress import Advance, LogProgress, Progress

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def print_json(value: object) -> None:
    print(json.dumps(_plain(value)))


def _plain(value: object) -> object:
    """JSON has no NaN, decimals, dates or bytes."""
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return value.hex() if isinstance(value, bytes) else str(value)


def check_writable(path: Path, reading: Path | None = None) -> None:
    """Fail before the work, not after it."""
    if reading and path.exists() and reading.exists() and path.samefile(reading):
        raise InputError(f"{path}: this is the file being read. Name another, so that no record is lost.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path}: no file can be written here. Name another.")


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

    def log(self, message: str) -> None:
        err.print(message)


@contextmanager
def bars() -> Iterator[Progress]:
    if not err.is_terminal:
        yield LogProgress(err.print)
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
