"""Read one sheet of an Excel workbook with openpyxl, and write some of its rows to a new workbook.

A cell is read as its value, not as its format displays it: 50% is 0.5, and a date is ISO 8601 text.
"""

from __future__ import annotations

import datetime
import os
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import ParseError

from goldline.errors import InputError, suggest
from goldline.sources import limits
from goldline.sources.fetch.archives import WORKBOOK_MEMBER
from goldline.sources.fetch.selection import format_names
from goldline.sources.readers.entries import EmptyFileError, Entry, SeveralTablesError
from goldline.sources.readers.header import SAMPLE_ROWS, Columns, Row, find_header
from goldline.sources.readers.options import Warn, format_option
from goldline.sources.streams import damaged_file_error

_SIGNIFICANT_DIGITS = 15
"""Excel computes and shows this many digits. Any further digits in the file are rounding noise."""
_ESCAPED_CONTROL_CHARACTER = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_NEEDS_CALCULATION = re.compile(rb'fullCalcOnLoad="(1|true)"')


class SheetRow(NamedTuple):
    """One row of a sheet, with openpyxl's cells and the JSON value of each."""

    number: int
    cells: Sequence[Any]
    values: list[object]
    problem: str | None

    @property
    def is_blank(self) -> bool:
        return not self.problem and all(value is None or not str(value).strip() for value in self.values)

    def as_text(self, width: int) -> Row:
        texts = ["" if value is None else str(value) for value in self.values]
        return Row(self.number, texts + [""] * (width - len(texts)), self.is_blank, problem=self.problem)


@dataclass(frozen=True)
class Sheet:
    """The table on one sheet of an open workbook."""

    title: str
    header: SheetRow
    columns: Columns
    rows: Iterator[SheetRow]
    """The rows below the header that aren't blank."""

    @property
    def entries(self) -> Iterator[Entry]:
        for row in self.rows:
            problem = row.problem
            if self.columns.are_repeated_by([str(value or "") for value in row.values]):
                problem = f"row {row.number} repeats the header"
            padding = [None] * (len(self.columns.names) - len(row.values))
            yield Entry("", self.columns.make_record([*row.values, *padding]), problem)


@contextmanager
def open_sheet(file: IO[bytes], name: str, sheet_name: str | None, warn: Warn) -> Iterator[Sheet]:
    """Open the named sheet of a workbook, or else its only visible sheet that holds a table."""
    with zipfile.ZipFile(file) as archive:
        limits.check_expansion(os.fstat(file.fileno()).st_size, sum(info.file_size for info in archive.infolist()))
        is_calculated = not _NEEDS_CALCULATION.search(archive.read(WORKBOOK_MEMBER))
    with ExitStack() as stack:
        # openpyxl gives either a formula or its stored result, so the workbook is opened once for each.
        results = stack.enter_context(closing(_load(file, name, results_only=True)))
        formulas = stack.enter_context(closing(_load(file, name, results_only=False)))
        title = _choose_sheet(formulas, name, sheet_name, warn)
        all_rows = _read_rows(results[title], formulas[title], is_calculated, name)
        rows = dropwhile(lambda row: row.is_blank, all_rows)
        sample = list(islice(rows, SAMPLE_ROWS))
        if not sample:
            raise EmptyFileError(f'{name}: the sheet "{title}" is empty. Check that it is the right one.')
        width = max(len(row.values) for row in sample)
        header = find_header([row.as_text(width) for row in sample], width)
        header_index = header.line_number - sample[0].number
        data_rows = (row for row in chain(sample[header_index + 1 :], rows) if not row.is_blank)
        yield Sheet(title, sample[header_index], Columns(header, f"{name}, row {header.line_number}"), data_rows)


def write_sheet(title: str, rows: Iterable[SheetRow], output: IO[bytes]) -> None:
    """Write a workbook with one sheet. The cells keep their values and number formats, and formulas their results."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet(title)
    for row in rows:
        copies = [WriteOnlyCell(sheet, cell.value) for cell in row.cells]
        for cell, copy in zip(row.cells, copies, strict=True):
            if cell.value is not None:
                copy.number_format = cell.number_format
                copy.data_type = cell.data_type  # Otherwise text that starts with "=" would become a formula.
        sheet.append(copies)
    workbook.save(output)


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    """Report a workbook that openpyxl can't parse as damaged, and hide its warnings, which concern only formatting."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            yield
        except (ParseError, SyntaxError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise damaged_file_error(name, error) from None


def _load(file: IO[bytes], name: str, results_only: bool) -> Any:
    import openpyxl

    with _translate_errors(name):
        workbook: Any = openpyxl.load_workbook(file, read_only=True, data_only=results_only, keep_links=False)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # Some programs declare too small a range, and the rest would not be read.
    return workbook


def _choose_sheet(workbook: Any, name: str, wanted: str | None, warn: Warn) -> str:
    """Return the title of the sheet to read. Unless one is `wanted`, warn about other sheets with content."""
    if wanted is not None:
        titles: dict[str, str] = {sheet.title.strip().casefold(): sheet.title for sheet in workbook.worksheets}
        if wanted.strip().casefold() not in titles:
            raise InputError(f'{name}: there is no sheet "{wanted}". {suggest(wanted, list(titles.values()))}')
        return titles[wanted.strip().casefold()]
    with _translate_errors(name):
        filled = [sheet for sheet in workbook.worksheets if _has_content(sheet)]
    if not filled:
        raise EmptyFileError(f"{name}: the workbook is empty. Check that it is the right one.")
    visible = [sheet for sheet in filled if sheet.sheet_state == "visible"]
    with _translate_errors(name):
        tables = visible if len(visible) == 1 else [sheet for sheet in visible if not _holds_notes(sheet)]
    if len(tables) != 1:
        choices = [sheet.title for sheet in visible or filled]
        raise SeveralTablesError.make(f"{name}: it is not clear which sheet to read", "sheet", choices)
    title: str = tables[0].title
    unread = [f'{"" if sheet in visible else "the hidden "}"{sheet.title}"' for sheet in filled if sheet.title != title]
    if unread:
        warn(
            f'{name}: only the sheet "{title}" was read, and not {format_names(unread)}. '
            f"Choose a sheet with {format_option('sheet', 'NAME')}."
        )
    return title


def _holds_notes(sheet: Any) -> bool:
    """Return whether a sheet is a single column of remarks: its first cell has several words, unlike a header."""
    sample = islice(sheet.iter_rows(values_only=True), SAMPLE_ROWS)
    rows = [values for row in sample if (values := [value for value in row if value is not None])]
    return bool(rows) and all(len(row) == 1 for row in rows) and len(str(rows[0][0]).split()) > 1


def _has_content(sheet: Any) -> bool:
    return any(value is not None for row in sheet.iter_rows(values_only=True) for value in row)


def _read_rows(results: Any, formulas: Any, is_calculated: bool, name: str) -> Iterator[SheetRow]:
    pairs = enumerate(zip(results.iter_rows(), formulas.iter_rows(), strict=True), 1)
    while True:
        # The warning filter is global, so it is in force only while openpyxl reads, and not across a yield.
        with _translate_errors(name):
            batch = [_make_row(number, *cells, is_calculated) for number, cells in islice(pairs, SAMPLE_ROWS)]
        if not batch:
            return
        yield from batch


def _make_row(number: int, cells: Sequence[Any], formula_cells: Sequence[Any], is_calculated: bool) -> SheetRow:
    problems = (_find_problem(*pair, is_calculated) for pair in zip(cells, formula_cells, strict=True))
    return SheetRow(number, cells, [_to_json_value(cell) for cell in cells], next(filter(None, problems), None))


def _find_problem(cell: Any, formula_cell: Any, is_calculated: bool) -> str | None:
    """Return why a cell has no usable value, or None if it has one or is simply empty."""
    if cell.data_type == "e":
        return f"cell {cell.coordinate} holds the error {cell.value}"
    if formula_cell.data_type != "f":
        return None
    # Libraries that write workbooks compute nothing. They store no result or 0, and ask Excel to calculate on opening.
    is_missing = cell.value is None and cell.data_type != "str"
    if is_missing or (not is_calculated and cell.value in (0, None)):
        return f"cell {cell.coordinate} holds a formula without its result; open the workbook in Excel and save it"
    return None


def _to_json_value(cell: Any) -> object:
    value = cell.value
    match value:
        case str():
            unescaped = _ESCAPED_CONTROL_CHARACTER.sub(lambda match: chr(int(match[1], 16)), value)
            return unescaped.replace("\r\n", "\n")
        case None | bool():
            return value
        case int() | float():
            number = float(f"{value:.{_SIGNIFICANT_DIGITS}g}") if isinstance(value, float) and value % 1 else value
            if number % 1:
                return number
            # A format such as 00000 is how a spreadsheet keeps the leading zeros of an id or a postal code.
            is_padded = re.fullmatch("00+", cell.number_format)
            return str(int(number)).zfill(len(cell.number_format)) if is_padded else int(number)
        case datetime.datetime() if value.time() == datetime.time() and "h" not in cell.number_format.lower():
            return value.date().isoformat()
    return str(value)
