"""The types with which `goldline init` asks each kind whether it recognizes a file."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from statistics import median

from goldline.kinds.fields import Field, normalize_name

MIN_MATCHING_SHARE = 0.8
"""The share of a column's values that must match a pattern for the column to match."""

# Prose doesn't start like JSON. It has two words, or a non-Latin character, since some scripts have no spaces.
_PROSE_PATTERN = r"(?![\[{]\s*[\[{\"\d])(\s*\S+\s+\S|.{0,20}[^\0-\u024f])"


class Fit(IntEnum):
    """How strong the evidence for a kind is. If several kinds recognize a file, the highest fit wins."""

    ANY_TEXT = 1
    """The file has some column of prose."""
    BY_CONTENT = 2
    """The file's shape suggests this kind, but not conclusively."""
    ONE_NAME = 3
    """One column has a name that the kind looks for."""
    STRONG = 4
    """Several columns have the kind's names, or the content fits no other kind."""
    CERTAIN = 5
    """The columns are those of a well-known format of this kind, whatever they hold."""


@dataclass(frozen=True)
class Suggestion:
    """A key of the kind's section that one file needs, and that is safe to set for the recipe's other files too."""

    key: str
    value: object
    remark: str
    """Why it is set. This becomes a comment in the recipe."""
    files: Sequence[Path] = ()
    """The files that the key refers to, which are therefore not sources."""


@dataclass(frozen=True)
class Guess:
    """A kind's proposal for how to read a file."""

    fit: Fit
    columns: Mapping[str, str] = field(default_factory=dict)
    """The column of each field that the field's own names don't find."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """The kind's section of the recipe."""
    group: Callable[[Mapping[str, str | None]], object] | None = None
    """Returns roughly a record's split group. By default each record is a group of its own."""
    remark: str = ""
    """Advice for the user, which becomes a comment in the recipe."""
    suggestions: Sequence[Suggestion] = ()


@dataclass(frozen=True)
class Sample:
    """Some of a file's records."""

    values: Mapping[str, Sequence[str]]
    """The non-blank values of each column, as text."""
    near: Sequence[Path]
    """The folders in which to look for other files that the records name."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """The keys of the kind's section that the user gave as options."""

    def find_column(self, *names: str) -> str | None:
        """Return the column that has the first of these lower-case names, as the file spells it."""
        columns = {normalize_name(column): column for column in self.values}
        return next((columns[name] for name in names if name in columns), None)

    def find_field(self, field: Field) -> str | None:
        """Return the column that has the field's name or one of its aliases."""
        return self.find_column(*field.column_names)

    def matching(self, pattern: str) -> list[str]:
        """Return the columns in which most values start with a match of the regular expression."""
        regex = re.compile(pattern, re.IGNORECASE | re.DOTALL)
        return [
            column
            for column, values in self.values.items()
            if values and sum(regex.match(value) is not None for value in values) >= MIN_MATCHING_SHARE * len(values)
        ]

    def median_length(self, column: str) -> float:
        """Return the median number of characters in a column's values."""
        return median(map(len, self.values[column] or [""]))

    def find_prose_columns(self, exclude: Collection[str | None] = ()) -> list[str]:
        """Return the columns that hold sentences, from the longest text to the shortest."""
        columns = [name for name in self.matching(_PROSE_PATTERN) if name not in exclude and self._is_varied(name)]
        return sorted(columns, key=self.median_length, reverse=True)

    def _is_varied(self, column: str) -> bool:
        """Return whether a column has too many distinct values to be a category: over half of them, or over 100."""
        values = self.values[column]
        return len(set(values)) > min(len(values), 200) / 2
