"""CSV and TSV, read as a stream. Every cell is a string."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from goldline.errors import InputError
from goldline.sources.limits import RECORD
from goldline.sources.readers.entries import Entry, Frame

SEPARATORS = ",\t;|"
_SAMPLE_LINES = 200
_MOST_TITLE_ROWS = 10
_NAME = re.compile(r"(?=.*[^\W\d]).{1,80}")


class _Row(NamedTuple):
    line: int
    text: str
    cells: list[str]
    problem: str | None = None

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def blank(self) -> bool:
        return self.problem is None and not self.text.strip(SEPARATORS + " \r\n")


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: _Row
    width: int
    """How many cells most rows have."""
    fit: tuple[bool, bool, float]


def _rows(lines: Iterable[str], separator: str, spaced: bool = False) -> Iterator[_Row]:
    """A stray quote costs its own line: the lines that it swallowed are read again."""
    source, again, taken, number = iter(lines), deque[str](), list[str](), 1

    def feed() -> Iterator[str]:
        while (line := again.popleft() if again else next(source, None)) is not None:
            taken.append(line)
            yield line

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, strict=True, skipinitialspace=spaced):
                yield _Row(number, "".join(taken), cells)
                number += len(taken)
                taken.clear()
            return
        except csv.Error:
            line = taken[0]
            again.extendleft(reversed(taken[1:]))
            taken.clear()
        if separator == "\t":  # Many TSV files have no quoting, and a quote in them is a character.
            yield _Row(number, line, line.rstrip("\r\n").split("\t"))
        else:
            yield _Row(number, line, [], "a quote is not closed, or text follows it")
        number += 1


def _header(rows: Sequence[_Row], width: int) -> _Row:
    """The first row that is not a title. A title has one cell, or is narrow and has a blank line below it."""
    top = [row for row in rows if not row.blank][: _MOST_TITLE_ROWS + 1]
    used = max(row.filled for row in rows if len(row.cells) == width)
    full = next((row for row in top if row.filled >= used), top[0])
    gap = max((row.line for row in rows if row.blank and row.line < full.line), default=0)
    for row in top:
        lone = row.filled <= 1 < used and not (len(row.cells) == 2 and row.cells[1].strip())
        if not lone and not (row.line < gap and 2 * row.filled <= used + 1 and _are_names(full)):
            return row if row is top[0] or _are_names(row) else top[0]
    return top[0]


def _are_names(row: _Row) -> bool:
    return row.filled > 0 and all(_NAME.fullmatch(cell) for cell in map(str.strip, row.cells) if cell)


def _layout(sample: Sequence[str], separator: str) -> _Layout:
    rows = list(_rows(sample, separator))
    widths = Counter(len(row.cells) for row in rows if not row.blank)
    width = max(widths, key=lambda width: (widths[width], width))
    header = _header(rows, width)
    split = header.filled > 1 or len(header.cells) == width > 1
    agreeing = widths[len(header.cells)] / widths.total()
    return _Layout(separator, header, width, (split, split and _are_names(header), split * agreeing))


def _names(header: _Row, name: str) -> list[str]:
    if header.problem:
        raise InputError(f"{name}:{header.line}: in the header, {header.problem}. Mend that line.")
    names = [cell.strip() for cell in header.cells]
    while names and not names[-1]:
        names.pop()
    if repeated := [column for column, count in Counter(filter(None, names)).items() if count > 1]:
        raise InputError(f'{name}:{header.line}: the header has "{repeated[0]}" twice. Give each column its own name.')
    return names


def _entries(rows: Iterable[_Row], names: Sequence[str], layout: _Layout) -> Iterator[Entry]:
    columns = len(layout.header.cells)
    unnamed = [place for place in range(columns) if place >= len(names) or not names[place]]
    ending = layout.header.text[len(layout.header.text.rstrip("\r\n")) :]
    for row in rows:
        # Where the file's lines end in CRLF or CR, so do those within its cells, and they stand for LF.
        cells = [cell.replace(ending, "\n") for cell in row.cells] if "\r" in ending else row.cells
        # Some programs end every row, or only the header, with a separator.
        padded = len(cells) == layout.width >= len(names) and not any(cells[columns:])
        if row.problem or not (len(cells) == columns or padded):
            problem = row.problem or f"{len(cells)} cells, but the header has {columns}"
            yield Entry(row.text, None, f"line {row.line}: {problem}")
            continue
        record = dict(zip(names, cells, strict=False))
        if unnamed:
            record.pop("", None)
            record |= {f"column_{at + 1}": cells[at] for at in unnamed if at < len(cells) and cells[at]}
        yield Entry(row.text, record)


def read_table(lines: Iterator[str], name: str) -> tuple[Frame, Iterator[Entry]]:
    csv.field_size_limit(RECORD.most)
    sample: list[str] = []
    for line in lines:
        sample.append(line)
        if not _Row(0, line, []).blank:
            break
    else:
        return Frame(), iter(())
    sample += islice(lines, _SAMPLE_LINES)
    layout = max((_layout(sample, separator) for separator in SEPARATORS), key=lambda layout: layout.fit)
    header = layout.header
    # Where the header has a space after each separator, that space is no part of a value.
    spaced = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    if spaced:
        header = next(_rows([header.text], layout.separator, spaced))._replace(line=header.line)
    rows = _rows(chain(sample, lines), layout.separator, spaced)
    body = (row for row in rows if row.line > header.line and not row.blank)
    head = "".join(sample[: header.line - 1]) + header.text
    return Frame(head), _entries(body, _names(header, name), layout)
