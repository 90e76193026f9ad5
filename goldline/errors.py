"""The errors that a person can act on. Anything else that is raised is a fault in Goldline."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches


def redact_secrets(text: str) -> str:
    """Any address in it loses its user, password and query."""
    return re.sub(r"\?[\w.%-]+=[^\s\"']*", "?…", re.sub(r"(?<=://)[^\s/@]+@", "", text))


class InputError(ValueError):
    """A mistake in the input, the recipe or the call. Never retried; the command exits 2.

    The message says where, what, and what to do.
    """

    def __init__(self, *words: str) -> None:
        super().__init__(*map(redact_secrets, words))


class EmptySplit(InputError):
    """A split that was asked for has no rows."""


class MissingFileError(InputError, FileNotFoundError):
    """A file or folder that the user named does not exist."""


class ModelError(InputError, RuntimeError):
    """A model or tokenizer that the user named can't be loaded."""


class TransientError(OSError):
    """A failure that may pass, such as a dropped connection. Retried; then the command exits 1."""


class HubOutage(TransientError, RuntimeError):
    """The Hub can't serve a model now."""


class GateError(RuntimeError):
    """A new version failed a gate. It is stored, and has not become the latest; the command exits 1."""

    def __init__(self, message: str, address: str = "") -> None:
        super().__init__(message)
        self.address = address


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def http_statuses(error: BaseException) -> list[int]:
    """The HTTP answers that led to an error. The Hub's libraries wrap them in errors of their own."""
    answers = (getattr(cause, "response", None) for cause in causes_of(error))
    return [answer.status_code for answer in answers if hasattr(answer, "status_code")]  # type: ignore[union-attr]


def describe_outage(error: BaseException) -> str | None:
    """In words, if it may pass. Working offline on purpose is none."""
    if statuses := http_statuses(error):
        return next((f"it answers {status}" for status in statuses if status == 429 or status >= 500), None)
    causes = list(causes_of(error))
    if any(type(cause).__name__ == "OfflineModeIsEnabled" for cause in causes):
        return None
    cut = any(isinstance(one, ConnectionError | TimeoutError) or "httpx" in type(one).__module__ for one in causes)
    return "there is no connection" if cut else None


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the known word closest to a mistyped one, or else lists them all."""
    choices = sorted(known)
    if close := get_close_matches(word.lower(), choices, n=1, cutoff=0.5):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(choices)}."
