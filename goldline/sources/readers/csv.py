"""Read CSV and TSV as a stream. Every cell is a string.

The delimiter and the header row are detected from the first lines, because spreadsheets export with different
delimiters and may put a title above the header.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from goldline.errors import InputError
from goldline.sources import limits
from goldline.sources.readers.entries import Entry, ParsedText, TextLayout

DELIMITERS = ",\t;|"
"""The delimiters to try. If two fit equally well, the earlier one is used."""
_SAMPLE_LINES = 200
_MAX_TITLE_ROWS = 10
_COLUMN_NAME = re.compile(r"(?=.*[^\W\d]).{1,80}")
"""A plausible column name has a letter or an underscore, and at most 80 characters."""


class _Row(NamedTuple):
    """One parsed row, which can span several lines."""

    line_number: int
    text: str
    cells: list[str]
    problem: str | None = None

    @property
    def filled_cell_count(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def is_blank(self) -> bool:
        return self.problem is None and _is_blank(self.text)


class _DelimiterScore(NamedTuple):
    """How well a delimiter fits a file. Scores are compared field by field, and higher is better."""

    splits_header: bool
    header_has_names: bool
    fraction_as_wide_as_header: float


@dataclass(frozen=True)
class _Dialect:
    """The structure that the first lines of a file have with one delimiter."""

    delimiter: str
    header: _Row
    usual_width: int
    """The number of cells that most rows have."""
    score: _DelimiterScore


def read_csv(lines: Iterator[str], name: str) -> ParsedText:
    """Parse the lines of a CSV or TSV file. `name` is the file's name in error messages."""
    csv.field_size_limit(limits.RECORD_BYTES.value)
    sample = _take_sample(lines)
    if not sample:
        return ParsedText(TextLayout(), iter(()))
    dialects = [_try_delimiter(sample, delimiter) for delimiter in DELIMITERS]
    dialect = max(dialects, key=lambda dialect: dialect.score)
    header = dialect.header
    # If the header has a space after every delimiter, then such a space is not part of a value either.
    skip_spaces = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    if skip_spaces:
        reparsed = next(_parse_rows([header.text], dialect.delimiter, skip_spaces))
        header = reparsed._replace(line_number=header.line_number)
    rows = _parse_rows(chain(sample, lines), dialect.delimiter, skip_spaces)
    data_rows = (row for row in rows if row.line_number > header.line_number and not row.is_blank)
    title = "".join(sample[: header.line_number - 1])
    entries = _rows_to_entries(data_rows, _get_column_names(header, name), dialect)
    return ParsedText(TextLayout(header=title + header.text), entries)


def _is_blank(text: str) -> bool:
    return not text.strip(DELIMITERS + " \r\n")


def _take_sample(lines: Iterator[str]) -> list[str]:
    """Consume the lines through the first non-blank one, and `_SAMPLE_LINES` more. Return [] if all are blank."""
    sample = []
    for line in lines:
        sample.append(line)
        if not _is_blank(line):
            return [*sample, *islice(lines, _SAMPLE_LINES)]
    return []


def _parse_rows(lines: Iterable[str], delimiter: str, skip_spaces: bool = False) -> Iterator[_Row]:
    """Parse lines into rows. A stray quote invalidates only its own line: the lines after it are parsed again."""
    unread_lines = iter(lines)
    lines_to_retry: deque[str] = deque()
    row_lines: list[str] = []  # The lines that the csv module has consumed for the current row.
    line_number = 1
    while True:
        feed = _feed_lines(lines_to_retry, unread_lines, consumed=row_lines)
        try:
            for cells in csv.reader(feed, delimiter=delimiter, strict=True, skipinitialspace=skip_spaces):
                yield _Row(line_number, "".join(row_lines), cells)
                line_number += len(row_lines)
                row_lines.clear()
            return
        except csv.Error:
            bad_line = row_lines[0]
            lines_to_retry.extendleft(reversed(row_lines[1:]))
            row_lines.clear()
        if delimiter == "\t":  # Many TSV files use no quoting, so a quote in them is an ordinary character.
            yield _Row(line_number, bad_line, bad_line.rstrip("\r\n").split("\t"))
        else:
            yield _Row(line_number, bad_line, [], "a quote is not closed, or text follows it")
        line_number += 1


def _feed_lines(lines_to_retry: deque[str], unread_lines: Iterator[str], consumed: list[str]) -> Iterator[str]:
    """Yield the lines to retry and then the unread ones, and append each to `consumed`."""
    while lines_to_retry:
        line = lines_to_retry.popleft()
        consumed.append(line)
        yield line
    for line in unread_lines:
        consumed.append(line)
        yield line


def _try_delimiter(sample: Sequence[str], delimiter: str) -> _Dialect:
    """Parse the sample with one delimiter, find its header, and score how much the result looks like a table."""
    rows = list(_parse_rows(sample, delimiter))
    width_counts = Counter(len(row.cells) for row in rows if not row.is_blank)
    usual_width = max(width_counts, key=lambda width: (width_counts[width], width))
    header = _find_header(rows, usual_width)
    if header.filled_cell_count > 1 or len(header.cells) == usual_width > 1:
        fraction = width_counts[len(header.cells)] / width_counts.total()
        score = _DelimiterScore(True, _has_column_names(header), fraction)
    else:
        score = _DelimiterScore(False, False, 0.0)
    return _Dialect(delimiter, header, usual_width, score)


def _find_header(rows: Sequence[_Row], usual_width: int) -> _Row:
    """Return the first row that is not a title. If that row doesn't look like column names, return the first row.

    A title has one filled cell, or else it fills at most about half of the columns and has a blank line below it.
    """
    candidates = [row for row in rows if not row.is_blank][: _MAX_TITLE_ROWS + 1]
    first_row = candidates[0]
    used_columns = max(row.filled_cell_count for row in rows if len(row.cells) == usual_width)
    first_full_row = next((row for row in candidates if row.filled_cell_count >= used_columns), first_row)
    last_blank_line = max(
        (row.line_number for row in rows if row.is_blank and row.line_number < first_full_row.line_number), default=0
    )
    for row in candidates:
        # A header such as ",text" has one filled cell too, since pandas leaves its index column unnamed.
        is_index_and_one_column = len(row.cells) == 2 and bool(row.cells[1].strip())
        is_one_cell_title = row.filled_cell_count <= 1 < used_columns and not is_index_and_one_column
        is_narrow_title = (
            row.line_number < last_blank_line
            and 2 * row.filled_cell_count <= used_columns + 1
            and _has_column_names(first_full_row)
        )
        if not is_one_cell_title and not is_narrow_title:
            return row if _has_column_names(row) else first_row
    return first_row


def _has_column_names(row: _Row) -> bool:
    """Return whether a row has filled cells, and each of them is a plausible column name."""
    filled_cells = [cell.strip() for cell in row.cells if cell.strip()]
    return bool(filled_cells) and all(_COLUMN_NAME.fullmatch(cell) for cell in filled_cells)


def _get_column_names(header: _Row, file_name: str) -> list[str]:
    """Return the header's names without trailing empty ones. Raise if the header is malformed or repeats a name."""
    position = f"{file_name}:{header.line_number}"
    if header.problem:
        raise InputError(f"{position}: in the header, {header.problem}. Fix that line.")
    names = [cell.strip() for cell in header.cells]
    while names and not names[-1]:
        names.pop()
    repeated = [name for name, count in Counter(names).items() if name and count > 1]
    if repeated:
        raise InputError(f'{position}: the header has "{repeated[0]}" twice. Give each column its own name.')
    return names


def _rows_to_entries(rows: Iterable[_Row], names: Sequence[str], dialect: _Dialect) -> Iterator[Entry]:
    """Turn rows into records. A value in a column that has no name gets one such as `column_3`."""
    header = dialect.header
    header_width = len(header.cells)
    unnamed_columns = [index for index in range(header_width) if index >= len(names) or not names[index]]
    line_ending = header.text.removeprefix(header.text.rstrip("\r\n"))
    for row in rows:
        cells = row.cells
        if "\r" in line_ending:
            # In a file whose lines end in CRLF or CR, the line breaks within cells do too. They mean LF.
            cells = [cell.replace(line_ending, "\n") for cell in cells]
        # Some programs put a delimiter at the end of every data row, or only at the end of the header.
        differs_only_by_padding = len(cells) == dialect.usual_width >= len(names) and not any(cells[header_width:])
        if row.problem or not (len(cells) == header_width or differs_only_by_padding):
            problem = row.problem or f"{len(cells)} cells, but the header has {header_width}"
            yield Entry(row.text, problem=f"line {row.line_number}: {problem}")
            continue
        record = dict(zip(names, cells, strict=False))
        if unnamed_columns:
            record.pop("", None)
            for index in unnamed_columns:
                if index < len(cells) and cells[index]:
                    record[f"column_{index + 1}"] = cells[index]
        yield Entry(row.text, record)
