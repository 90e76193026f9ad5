"""Where each key of a recipe was written, so that an error message can name its file and line."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from goldline.errors import InputError

KeyPath: TypeAlias = tuple[str | int, ...]
"""The way to a value in a recipe, such as `("sources", 0, "path")`."""


@dataclass(frozen=True)
class RecipeLocations:
    """Where a recipe is stored and where each of its keys was written, so that a message can point at a mistake."""

    file: str
    folder: Path
    """The folder at which the recipe's relative paths start."""
    lines: Mapping[KeyPath, int] = field(default_factory=dict)
    overridden: tuple[KeyPath, ...] = ()
    """The keys whose values came from overrides instead of the file."""

    def line_of(self, *key: str | int) -> str:
        """Return `FILE:LINE` of a key or of the nearest section around it, or name the override that set the key."""
        for override in self.overridden:
            is_inside_override = key[: len(override)] == override
            is_created_by_override = bool(key) and override[: len(key)] == key and key not in self.lines
            if is_inside_override or is_created_by_override:
                return f"{self.file}, override {'.'.join(map(str, override))}"
        while key and key not in self.lines:
            key = key[:-1]
        return f"{self.file}:{self.lines[key]}" if key else self.file

    @contextmanager
    def error_context(self, *key: str | int) -> Iterator[None]:
        """Put the key's file and line in front of the message of any `InputError` that the block raises."""
        try:
            yield
        except InputError as error:
            raise type(error)(f"{self.line_of(*key)}: {error}") from error
