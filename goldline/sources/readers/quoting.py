"""Split delimited lines into rows, with or without quoting, and weigh which of the two a file was written with.

With quoting, a cell in double quotes may hold delimiters and line breaks. Without it, a quote is an ordinary character
and each line is one row. TSV files come in both forms, and nothing in a file says which one it has.
"""

import csv
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from goldline.sources.readers.header import Row

_BOTH_OPTIONS = "`quoted: true` or `quoted: false` beside the file's `path` (in a command, --quoted or --unquoted)"


@dataclass(frozen=True)
class RowSplitter:
    """Splits lines into rows at one delimiter."""

    delimiter: str
    skip_spaces: bool = False
    """Whether the spaces after a delimiter are left out of the cell."""
    widths: Collection[int] = ()
    """The numbers of cells that a row may have, once the header is known."""
    repairs_quotes: bool = False
    """Whether a row with undoubled quotes is accepted, if reading them as text gives it the right number of cells."""

    def split_unquoted(self, lines: Iterable[str], first_line_number: int = 1) -> Iterator[Row]:
        """Yield one row for each line, in which quotes are ordinary characters."""
        for line_number, line in enumerate(lines, first_line_number):
            yield Row(line_number, self.split_line(line), self._is_blank(line), [line])

    def split_quoted(self, lines: Iterable[str], first_line_number: int = 1) -> Iterator[Row]:
        """Yield rows as RFC 4180 defines them. A stray quote spoils only its own line: the next ones are read again."""
        unread_lines = iter(lines)
        lines_to_retry: deque[str] = deque()
        row_lines: list[str] = []  # The lines that the csv module has consumed for the current row.
        line_number = first_line_number
        while True:
            feed = _feed_lines(lines_to_retry, unread_lines, consumed=row_lines)
            problem = "a quote is not closed, or text follows it"
            try:
                for cells in csv.reader(feed, delimiter=self.delimiter, strict=True, skipinitialspace=self.skip_spaces):
                    if len(cells) not in self.widths and len(row_lines) > 1 and self.fit_unquoted(row_lines):
                        break  # Two stray quotes have joined several rows.
                    yield Row(line_number, cells, self._is_blank(row_lines[0]), row_lines.copy())
                    line_number += len(row_lines)
                    row_lines.clear()
                else:
                    return
            except csv.Error as error:
                if len(row_lines) == 1 and "new-line character" in str(error):
                    problem = "a cell has a carriage return, and is not in quotes"
                elif len(row_lines) == 1 and self.repairs_quotes:
                    more_lines = _feed_lines(lines_to_retry, unread_lines, consumed=row_lines)
                    if repaired := self._read_repaired(row_lines[0], more_lines):
                        yield Row(line_number, repaired, False, row_lines.copy(), is_repaired=True)
                        line_number += len(row_lines)
                        row_lines.clear()
                        continue
            bad_line = row_lines[0]
            lines_to_retry.extendleft(reversed(row_lines[1:]))
            row_lines.clear()
            yield Row(line_number, self.split_line(bad_line) if self.is_tab else [], False, [bad_line], problem)
            line_number += 1

    @property
    def is_tab(self) -> bool:
        return self.delimiter == "\t"

    def split_line(self, line: str) -> list[str]:
        """Split a line at every delimiter, whether or not it is between quotes."""
        cells = line.rstrip("\r\n").split(self.delimiter)
        return [cell.lstrip(" ") for cell in cells] if self.skip_spaces else cells

    def fit_unquoted(self, lines: Sequence[str]) -> bool:
        """Return whether the first and the last of a row's lines would each be a whole row without quoting."""
        return all(line.count(self.delimiter) + 1 in self.widths for line in (lines[0], lines[-1]))

    def joins_whole_rows(self, row: Row) -> bool:
        """Return whether a row has several lines, and each that isn't blank would be a whole row without quoting."""
        return len(row.lines) > 1 and all(self.fit_unquoted([line]) or self._is_blank(line) for line in row.lines)

    def _read_repaired(self, line: str, more_lines: Iterator[str]) -> list[str] | None:
        """Return the cells of a row whose first line has `"a "b" c"` or `"a" b` for a cell, if they fit the header."""
        delimiter = re.escape(self.delimiter)
        end = rf"(?={delimiter}|[\r\n]*\Z)"
        inner_quote = rf'(?<!{delimiter})"(?!{end})'
        # The alternatives are a valid quoted cell, one with pairs of inner quotes, and one with text after its quotes.
        cell = rf"""
            (?:^|(?<={delimiter})) (?:
                "(?:[^"]|"")*+(?:"{end}|\Z)
              | "(?P<with_pairs>(?:[^"]*+{inner_quote}[^"]*+{inner_quote})++[^"]*+)"{end}
              | (?P<closed_early>"[^"]*+"[^"{delimiter}\r\n]++){end} )"""

        def double_quotes(match: re.Match[str]) -> str:
            text = match["with_pairs"] or match["closed_early"]
            return '"' + text.replace('"', '""') + '"' if text else match[0]

        lines = chain([re.sub(cell, double_quotes, line, flags=re.VERBOSE)], more_lines)
        try:
            cells = next(csv.reader(lines, delimiter=self.delimiter, strict=True, skipinitialspace=self.skip_spaces))
        except csv.Error:
            return None
        return cells if len(cells) in self.widths else None

    def _is_blank(self, line: str) -> bool:
        return not line.strip(self.delimiter + " \t\r\n")


def _feed_lines(lines_to_retry: deque[str], unread_lines: Iterator[str], consumed: list[str]) -> Iterator[str]:
    """Yield the lines to retry and then the unread ones, and append each to `consumed`."""
    while lines_to_retry:
        line = lines_to_retry.popleft()
        consumed.append(line)
        yield line
    for line in unread_lines:
        consumed.append(line)
        yield line


@dataclass
class QuotingEvidence:
    """Counts of a file's rows and cells that are evidence for or against quoting."""

    splitter: RowSplitter
    fit_only_quoted: int = 0
    fit_only_unquoted: int = 0
    doubled_quotes: int = 0
    """Quoted cells with a doubled quote inside, which is how a program that quotes writes one."""
    bare_quotes: int = 0
    """Unquoted cells with a quote inside, which a program that quotes would not have left so."""
    first_joined: Row | None = None
    """The first multi-line row whose first and last lines would also be whole rows without quoting."""
    first_differing: Row | None = None
    """The first row whose cells differ with and without quoting."""

    def add(self, row: Row) -> None:
        """Count a row that was split with quoting."""
        if '"' not in row.lines[0]:
            return
        fits_unquoted = self.splitter.fit_unquoted(row.lines)
        if row.problem or len(row.cells) not in self.splitter.widths:
            self.fit_only_unquoted += fits_unquoted
        elif not fits_unquoted:
            self.fit_only_quoted += 1
        elif len(row.lines) > 1:
            self.first_joined = self.first_joined or row
        else:
            pairs = list(zip(row.cells, self.splitter.split_line(row.lines[0]), strict=False))
            self.doubled_quotes += sum('"' in cell and cell != raw for cell, raw in pairs)
            self.bare_quotes += sum('"' in cell and cell == raw for cell, raw in pairs)
            if all(cell == raw for cell, raw in pairs):
                return
        self.first_differing = self.first_differing or row

    @property
    def favours_quoting(self) -> bool:
        """Whether quoting is the likelier reading. If nothing decides it, no two lines are joined."""
        if self.fit_only_quoted != self.fit_only_unquoted:
            return self.fit_only_quoted > self.fit_only_unquoted
        if self.doubled_quotes != self.bare_quotes:
            return self.doubled_quotes > self.bare_quotes
        return self.first_joined is None

    @property
    def doubtful_row(self) -> Row | None:
        """A row whose reading depends on a choice that the rest of the file does not settle, if there is one."""
        if self.first_joined:
            return self.first_joined
        one_reading_fits = bool(self.fit_only_quoted) != bool(self.fit_only_unquoted)
        is_plainly_quoted = self.doubled_quotes and not self.bare_quotes and not self.fit_only_unquoted
        return None if one_reading_fits or is_plainly_quoted else self.first_differing


def describe_doubt(name: str, row: Row, is_read_quoted: bool) -> str:
    """Return the warning for a row of the file `name` that can be read both with and without quoting."""
    first, last = row.line_number, row.last_line_number
    if first == last:
        doubt = f"the quotes on line {first} may enclose a cell, or be part of its text"
    else:
        doubt = f"lines {first} to {last} may be one record with a quoted cell, or one record a line with stray quotes"
    reading = (
        "Quotes were taken to enclose cells" if is_read_quoted else "Each line was read as one record, quotes kept"
    )
    return f"{name}: {doubt}. {reading}. Say which is meant with {_BOTH_OPTIONS}."
