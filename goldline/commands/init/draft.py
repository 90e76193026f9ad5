"""A recipe that is being written, with its comments."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from goldline.config.json_schema import SCHEMA_PATH


@dataclass
class Draft:
    folder: Path
    """Where it will lie."""
    keys: dict[str, Any] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    """Beside a key; or in place of one that it lacks."""
    remarks: list[str] = field(default_factory=list)
    """What the user should know before building."""

    def text(self) -> str:
        head = [
            f"# yaml-language-server: $schema={SCHEMA_PATH.as_uri()}",
            *(f"# {_one_line(one)}" for one in self.remarks),
        ]
        absent = (f"# {key}: {comment}" for key, comment in self.comments.items() if key not in self.keys)
        return "\n".join([*head, *self._lines(), *absent]) + "\n"

    def _lines(self) -> Iterator[str]:
        for key, value in self.keys.items():
            comment = f"  # {self.comments[key]}" if key in self.comments else ""
            if isinstance(value, list):
                yield from (f"{key}:{comment}", *(f"  - {self._spelled(one)}" for one in value))
            elif isinstance(value, Mapping) and len(self._spelled(value)) > 80:
                yield from (f"{key}:{comment}", *(f"  {name}: {self._spelled(one)}" for name, one in value.items()))
            else:
                yield f"{key}: {self._spelled(value)}{comment}"

    def _spelled(self, value: object) -> str:
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{self._spelled(key)}: {self._spelled(one)}" for key, one in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(self._spelled, value)) + "]"
        text = self._from_here(value) if isinstance(value, Path) else value
        if not isinstance(text, str):
            return f"{text:.12f}".rstrip("0").rstrip(".") if isinstance(text, float) else json.dumps(text)
        if re.fullmatch(r"(\.\.?/|/)*[A-Za-z_][\w./-]*", text) and text.lower() not in ("true", "false", "null"):
            return text
        return (
            '"' + "".join(one if one.isprintable() and one not in '"\\' else f"\\U{ord(one):08x}" for one in text) + '"'
        )

    def _from_here(self, path: Path) -> str:
        """Relative, unless that climbs far. The folder's real place counts, since `..` leads out of a link."""
        relative = os.path.relpath(path, self.folder)
        if (self.folder / relative).resolve() != path.resolve() or relative.startswith("../../"):
            return str(path)
        return f"./{relative}" if relative.startswith("~") else relative


def _one_line(text: str) -> str:
    return "".join(one if one.isprintable() else " " for one in text)


def dataset_name(wanted: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", wanted).lstrip(".+-").rstrip("-")[:100] or "dataset"
