"""A recipe that `goldline init` is putting together, and how it is written as YAML.

The YAML is formatted here because PyYAML can't write comments.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from goldline.config.json_schema import SCHEMA_PATH

_MAX_INLINE_CHARACTERS = 80
"""A section that is longer than this gets a line for each of its keys."""
_SAFE_WITHOUT_QUOTES = re.compile(r"(\.\.?/|/)*[A-Za-z_][\w./-]*")


@dataclass
class Draft:
    """A recipe's content, with the comments that will be written beside it."""

    folder: Path
    """The folder that the recipe will be saved in. Paths are written relative to it."""
    content: dict[str, Any] = field(default_factory=dict)
    """The recipe as a mapping. Local files and folders are `Path` objects."""
    comments: dict[str, str] = field(default_factory=dict)
    """A comment for each of some top-level keys. For a key that `content` lacks, it is a commented-out value."""
    warnings: list[str] = field(default_factory=list)
    """What the user should know before building. These are printed, and written at the top of the recipe."""

    def text(self) -> str:
        """Return the recipe as YAML."""
        lines = [f"# yaml-language-server: $schema={SCHEMA_PATH.as_uri()}"]
        lines += [f"# {_to_one_line(warning)}" for warning in self.warnings]
        for key, value in self.content.items():
            lines += self._format_key(key, value)
        lines += [f"# {key}: {comment}" for key, comment in self.comments.items() if key not in self.content]
        return "\n".join(lines) + "\n"

    def _format_key(self, key: str, value: object) -> Iterator[str]:
        """Yield the lines of one top-level key."""
        comment = f"  # {self.comments[key]}" if key in self.comments else ""
        if isinstance(value, list):
            yield f"{key}:{comment}"
            yield from (f"  - {self._format_inline(item)}" for item in value)
        elif isinstance(value, Mapping) and len(self._format_inline(value)) > _MAX_INLINE_CHARACTERS:
            yield f"{key}:{comment}"
            yield from (f"  {name}: {self._format_inline(member)}" for name, member in value.items())
        else:
            yield f"{key}: {self._format_inline(value)}{comment}"

    def _format_inline(self, value: object) -> str:
        """Format a value on one line, in YAML's flow style."""
        if isinstance(value, Mapping):
            pairs = (f"{self._format_inline(key)}: {self._format_inline(member)}" for key, member in value.items())
            return "{" + ", ".join(pairs) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(self._format_inline, value)) + "]"
        if isinstance(value, Path):
            return _format_string(self._relative_path(value))
        if isinstance(value, str):
            return _format_string(value)
        if isinstance(value, float):  # Some YAML parsers read 1e-05 as a string, so no exponent is used.
            return f"{value:.12f}".rstrip("0").rstrip(".")
        return json.dumps(value)

    def _relative_path(self, path: Path) -> str:
        """Make a path relative to the recipe's folder, unless it would go up more than one level."""
        relative = os.path.relpath(path, self.folder)
        # If the folder is a symbolic link, `..` leads to its target's parent and the relative path would be wrong.
        if (self.folder / relative).resolve() != path.resolve() or relative.startswith("../../"):
            return str(path)
        return f"./{relative}" if relative.startswith("~") else relative


def _format_string(text: str) -> str:
    """Format a YAML string, with quotes and escapes unless it is a simple word or path."""
    if _SAFE_WITHOUT_QUOTES.fullmatch(text) and text.lower() not in ("true", "false", "null"):
        return text
    escaped = (char if char.isprintable() and char not in '"\\' else f"\\U{ord(char):08x}" for char in text)
    return '"' + "".join(escaped) + '"'


def _to_one_line(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def to_dataset_name(text: str) -> str:
    """Turn any text, such as a folder's name, into a valid dataset name."""
    return re.sub(r"[^\w.+-]+", "-", text).lstrip(".+-").rstrip("-")[:100] or "dataset"


def paths_to_strings(value: Any) -> Any:
    """Return a copy of a draft's content with every `Path` as a string, which is how recipes are loaded."""
    if isinstance(value, Mapping):
        return {key: paths_to_strings(member) for key, member in value.items()}
    if isinstance(value, list):
        return [paths_to_strings(item) for item in value]
    return str(value) if isinstance(value, Path) else value
