"""The types that the CSV, JSON and Excel readers return."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from goldline.errors import InputError
from goldline.sources.fetch.selection import format_names
from goldline.sources.readers.options import format_option


class EmptyFileError(InputError):
    """A file has no records. Among other files that have some, this is only worth a warning."""

    @classmethod
    def for_file(cls, name: str) -> "EmptyFileError":
        return cls(f"{name}: the file has no records. Check that it is the right one.")


class SeveralTablesError(InputError):
    """A file holds several tables, such as the sheets of a workbook, and none was chosen."""

    option: str = ""
    """The name of the option that chooses one."""
    choices: Sequence[str] = ()

    @classmethod
    def make(cls, problem: str, option: str, choices: Sequence[str]) -> "SeveralTablesError":
        """Return the error, with a message that continues `problem` with the choices and how to make one."""
        quoted = [f'"{choice}"' for choice in choices]
        error = cls(
            f"{problem}: {format_names(quoted)}. Choose one with {format_option(option, 'NAME')}. To read several, "
            "list the file once for each."
        )
        error.option, error.choices = option, choices
        return error


class Entry(NamedTuple):
    """One record of a text file."""

    text: str
    """The record's original text, which `rewrite` copies unchanged."""
    value: object = None
    """The parsed value. It is a dict if the record is valid."""
    problem: str | None = None
    """Why the record could not be parsed, or None if it could."""
    not_a_page: str | None = None
    """For a record of a web archive: why it has no text, if it has none."""


class TextLayout(NamedTuple):
    """The text around a file's records. With any subset of the records, it makes a valid file of the same format."""

    header: str = ""
    """The text before the first record, such as a CSV header or a JSON array's opening bracket."""
    separator: str = ""
    """The text between two records."""
    footer: str = ""
    """The text after the last record."""
    delimiter: str = ""
    """For CSV and TSV, the text between two cells."""
    columns: Sequence[str] = ()
    """For CSV and TSV, the name of each column, which may be empty."""


class ParsedText(NamedTuple):
    """A text file's layout, and an iterator over its records."""

    layout: TextLayout
    entries: Iterator[Entry]
