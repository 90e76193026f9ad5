"""The types that the CSV and JSON readers return."""

from collections.abc import Iterator
from typing import NamedTuple


class Entry(NamedTuple):
    """One record of a text file."""

    text: str
    """The record's original text, which `rewrite` copies unchanged."""
    value: object = None
    """The parsed value. It is a dict if the record is valid."""
    problem: str | None = None
    """Why the record could not be parsed, or None if it could."""


class TextLayout(NamedTuple):
    """The text around a file's records. With any subset of the records, it makes a valid file of the same format."""

    header: str = ""
    """The text before the first record, such as a CSV header or a JSON array's opening bracket."""
    separator: str = ""
    """The text between two records."""
    footer: str = ""
    """The text after the last record."""


class ParsedText(NamedTuple):
    """A text file's layout, and an iterator over its records."""

    layout: TextLayout
    entries: Iterator[Entry]
