"""Find the header of a CSV file or a spreadsheet, below any title, and name the table's columns after it."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple, TypeVar

from goldline.errors import InputError

SAMPLE_ROWS = 200
"""How many rows after the first are looked at to find the header."""
_MAX_TITLE_ROWS = 10
_COLUMN_NAME = re.compile(r"(?=.*[^\W\d])[^\t\n]{1,80}")
"""A plausible column name has a letter or an underscore, at most 80 characters, and no tab."""

Value = TypeVar("Value")


class Row(NamedTuple):
    """One row of a table, with its cells as text."""

    line_number: int
    cells: list[str]
    is_blank: bool
    lines: Sequence[str] = ()
    """In a text file, the lines that the row spans."""
    problem: str | None = None
    is_repaired: bool = False
    """Whether the row has quotes inside a cell that should have been doubled, and that were read as text."""

    @property
    def last_line_number(self) -> int:
        return self.line_number + len(self.lines) - 1

    @property
    def filled_cell_count(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class Columns:
    """The names of a table's columns. `position` is the header's place in error messages."""

    def __init__(self, header: Row, position: str) -> None:
        if header.problem:
            raise InputError(f"{position}: in the header, {header.problem}. Fix that line.")
        self.names = [cell.strip() for cell in header.cells]
        while self.names and not self.names[-1]:
            self.names.pop()
        repeated = [name for name, times in Counter(self.names).items() if name and times > 1]
        if repeated:
            raise InputError(f'{position}: the header has "{repeated[0]}" twice. Give each column its own name.')
        self._all_are_named = all(self.names)

    def make_record(self, values: Sequence[Value]) -> dict[str, Value]:
        """Pair a row's values with their columns. A value in a column that has no name gets one such as `column_3`."""
        record = dict(zip(self.names, values, strict=False))
        if self._all_are_named and len(values) <= len(self.names):
            return record
        record.pop("", None)
        for index, value in enumerate(values):
            if value not in ("", None) and not (index < len(self.names) and self.names[index]):
                candidates = (f"column_{index + 1}{'_' * length}" for length in count())
                record[next(name for name in candidates if name not in self.names)] = value
        return record

    def are_repeated_by(self, cells: list[str]) -> bool:
        """Return whether a row is the header again, as happens when files are joined end to end."""
        names = self.names
        if len(names) < 2 or len(cells) < len(names) or cells[len(names) - 1].strip() != names[-1]:
            return False
        return [cell.strip().strip('\ufeff"') for cell in cells[: len(names)]] == names


def find_header(rows: Sequence[Row], usual_width: int) -> Row:
    """Return the first row that is not a title. If that row doesn't look like column names, return the first row.

    A title has one filled cell, or else it fills at most about half of the columns and has a blank line below it.
    `usual_width` is the number of cells that most rows have.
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
            and has_column_names(first_full_row)
        )
        if not is_one_cell_title and not is_narrow_title:
            return row if has_column_names(row) else first_row
    return first_row


def has_column_names(row: Row) -> bool:
    """Return whether a row has filled cells, and each of them is a plausible column name."""
    filled_cells = [cell.strip() for cell in row.cells if cell.strip()]
    return bool(filled_cells) and all(_COLUMN_NAME.fullmatch(cell) for cell in filled_cells)
