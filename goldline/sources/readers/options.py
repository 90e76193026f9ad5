"""What a user can say about how a file is to be read, where its content leaves room for more than one reading."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, TypeAlias

from goldline.errors import InputError
from goldline.progress import LoggingProgress

if TYPE_CHECKING:
    from goldline.schemas.recipe import RecordsFile

Warn: TypeAlias = Callable[[str], None]
"""Receives a reader's warnings, such as `Progress.warn` does."""

log_warning: Warn = LoggingProgress().warn
"""Where a reader's warnings go if its caller names no other place, so that they are never lost."""


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. `goldline.schemas.recipe.RecordsFile` describes the options that a recipe can set."""

    encoding: str | None = None
    sheet: str | None = None
    quoted: bool | None = None
    records_key: str | None = None
    extractor: str | None = None
    suffix: str | None = None
    """The extension that indicates the format, if the name that the file goes by does not end with it."""

    def __post_init__(self) -> None:
        if self.encoding is None:
            return
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f'There is no text encoding called "{self.encoding}". Use a name such as windows-1252 or shift-jis.'
            ) from None

    @classmethod
    def of(cls, file: RecordsFile) -> ReadOptions:
        """Return the options that a recipe sets for a file."""
        return cls(file.encoding, file.sheet, file.quoted, file.records_key, file.extractor)

    def recipe_keys(self) -> dict[str, object]:
        """Return the keys with which a recipe sets these options."""
        return {key: value for key, value in asdict(self).items() if value is not None and key != "suffix"}

    @property
    def codec(self) -> str | None:
        """Python's name for the encoding. It is None for UTF-8, which is read in the same way as by default."""
        name = codecs.lookup(self.encoding).name if self.encoding else "utf-8"
        return None if name.startswith("utf-8") else name


DEFAULT_OPTIONS = ReadOptions()


def ignore_warning(message: str) -> None:
    """Discard a warning, when a file is read for a second time and the first reading reports it."""


def format_option(key: str, placeholder: str) -> str:
    """Spell out an option for a message, both as a key of a recipe and as a flag of a command."""
    return f"`{key}: {placeholder}` beside the file's `path` (in a command, --{key.replace('_', '-')} {placeholder})"
