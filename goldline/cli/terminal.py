"""Printing and progress bars. Results go to standard output, and progress and messages to standard error."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

from rich import progress as rich_progress
from rich.console import Console

from goldline.errors import InputError
from goldline.escaping import escape_control_characters
from goldline.progress import Advance, LogProgress, Progress


class _EscapingConsole(Console):
    """A console on which no text can send escape codes to the terminal."""

    def print(self, *objects: Any, **options: Any) -> None:
        escaped = (escape_control_characters(item) if isinstance(item, str) else item for item in objects)
        super().print(*escaped, **options)


# Markup is off everywhere, so that square brackets in a user's data are printed as they are.
out = _EscapingConsole(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = _EscapingConsole(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def print_json(value: object) -> None:
    """Print a value as one line of JSON."""
    print(json.dumps(_to_json_value(value)))


def _to_json_value(value: object) -> object:
    """Convert what JSON can't hold: decimals become numbers, bytes become hex, and dates and NaN become text."""
    if isinstance(value, dict):
        return {key: _to_json_value(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return value.hex() if isinstance(value, bytes) else str(value)


def check_writable(path: Path, input_path: Path | None = None) -> None:
    """Raise if an output file can't be written or is the input file, so that a command fails before doing its work."""
    if input_path and path.exists() and input_path.exists() and path.samefile(input_path):
        raise InputError(f"{path}: this is the file being read. Name another, so that it is not overwritten.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path}: a file can't be written here. Name another path.")


class TerminalProgress:
    """The `Progress` that draws live bars on a terminal."""

    def __init__(self, display: rich_progress.Progress) -> None:
        self._display = display

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Advance]:
        task = self._display.add_task(title, total=total, status="")

        def advance(done: int = 1, status: str = "") -> None:
            self._display.update(task, advance=done, status=status)

        try:
            yield advance
        finally:
            self._display.remove_task(task)

    def log(self, message: str) -> None:
        err.print(message)

    def warn(self, message: str) -> None:
        err.print(f"Warning: {message}")


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield a `Progress` that draws bars if standard error is a terminal, and otherwise logs a line now and then."""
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
        yield TerminalProgress(display)
