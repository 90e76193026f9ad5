"""How long work tells its caller how far it is, without knowing what the caller shows."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol


class Advance(Protocol):
    def __call__(self, done: int = 1, status: str = "") -> None:
        """Count `done` more units; `status` is a few words to show beside the bar."""


class Progress(Protocol):
    def bar(self, title: str, total: int) -> AbstractContextManager[Advance]:
        """A bar over `total` units of work."""

    def say(self, message: str) -> None:
        """One line that the user should see, such as a resumed step."""


class Silent:
    """Shows nothing."""

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Advance]:
        yield lambda done=1, status="": None

    def say(self, message: str) -> None:
        pass


SILENT: Progress = Silent()
