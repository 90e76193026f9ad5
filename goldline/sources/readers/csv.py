"""Read CSV and TSV as a stream. Every cell is a string.

The delimiter and the header row are detected from the first lines, because spreadsheets export with different
delimiters and may put a title above the header.
"""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

from goldline.sources import limits
from goldline.sources.readers.entries import Entry, ParsedText, TextLayout
from goldline.sources.readers.header import SAMPLE_ROWS, Columns, Row, find_header, has_column_names
from goldline.sources.readers.options import ReadOptions, Warn
from goldline.sources.readers.quoting import QuotingEvidence, RowSplitter, describe_doubt

DELIMITERS = ",\t;|"
"""The delimiters to try. If two fit equally well, the earlier one is used, except that a .tsv file prefers the tab."""


class _DelimiterScore(NamedTuple):
    """How well a delimiter fits a file. Scores are compared field by field, and higher is better."""

    splits_header: bool
    header_has_names: bool
    fraction_as_wide_as_header: float


@dataclass(frozen=True)
class _Dialect:
    """The structure that the first lines of a file have with one delimiter."""

    delimiter: str
    header: Row
    usual_width: int
    """The number of cells that most rows have."""
    score: _DelimiterScore


def read_csv(
    lines: Iterator[str], read_again: Callable[[], Iterator[str]], name: str, options: ReadOptions, warn: Warn
) -> ParsedText:
    """Parse the lines of a CSV or TSV file. `name` is the file's name in messages.

    `read_again` yields the same lines from the start. A TSV file is read twice, first to see whether it uses quoting.
    """
    csv.field_size_limit(limits.RECORD_BYTES.value)
    sample = _take_sample(lines)
    if not sample:
        return ParsedText(TextLayout(), iter(()))
    delimiters = "\t" + DELIMITERS if options.suffix == ".tsv" else DELIMITERS
    dialects = [_try_delimiter(sample, delimiter, options.quoted) for delimiter in dict.fromkeys(delimiters)]
    if options.quoted is None:  # Stray quotes must not make the tab look like a poor fit.
        dialects.append(_try_delimiter(sample, "\t", quoted=False))
    dialect = max(dialects, key=lambda dialect: dialect.score)
    header = dialect.header
    # If the header has a space after every delimiter, then such a space is not part of a value either.
    skip_spaces = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    if skip_spaces:
        header_splitter = RowSplitter(dialect.delimiter, skip_spaces=True)
        header = next(_split(header_splitter, header.lines, options.quoted, header.line_number))
    columns = Columns(header, f"{name}:{header.line_number}")
    # Some programs put a delimiter at the end of every data row, or only at the end of the header.
    widths = {len(header.cells)}
    if dialect.usual_width >= len(columns.names):
        widths.add(dialect.usual_width)
    splitter = RowSplitter(dialect.delimiter, skip_spaces, widths)

    header_stop = header.last_line_number
    data_lines = chain(sample[header_stop:], lines)
    if options.quoted is not None:
        rows = _split(splitter, data_lines, options.quoted, header_stop + 1)
    elif splitter.is_tab:
        rows = _split_tsv(splitter, header, data_lines, read_again, name, warn)
    else:
        rows = _split_csv(splitter, data_lines, header_stop + 1, name, warn)
    entries = _rows_to_entries(rows, header, columns, splitter)
    names = [cell.strip() for cell in header.cells]
    layout = TextLayout("".join(sample[:header_stop]), delimiter=dialect.delimiter, columns=names)
    return ParsedText(layout, entries)


def _take_sample(lines: Iterator[str]) -> list[str]:
    """Consume the lines through the first non-blank one, and `SAMPLE_ROWS` more. Return [] if all are blank."""
    sample = []
    for line in lines:
        sample.append(line)
        if line.strip(DELIMITERS + " \r\n"):
            return [*sample, *islice(lines, SAMPLE_ROWS)]
    return []


def _split(splitter: RowSplitter, lines: Iterable[str], quoted: bool | None, first_line_number: int) -> Iterator[Row]:
    """Split lines into rows. If `quoted` is None, quoting is used, but a TSV line with a stray quote is taken as is."""
    if quoted is False:
        return splitter.split_unquoted(lines, first_line_number)
    rows = splitter.split_quoted(lines, first_line_number)
    if quoted is None and splitter.is_tab:
        return (row._replace(problem=None) if row.problem else row for row in rows)
    return rows


def _split_tsv(
    splitter: RowSplitter,
    header: Row,
    data_lines: Iterator[str],
    read_again: Callable[[], Iterator[str]],
    name: str,
    warn: Warn,
) -> Iterator[Row]:
    """Split a TSV file's lines with or without quoting, whichever suits the whole file. Warn if both do."""
    header_stop = header.last_line_number
    header_is_quoted = header.cells != splitter.split_line(header.lines[0])
    evidence = QuotingEvidence(splitter, fit_only_quoted=int(header_is_quoted))
    for row in splitter.split_quoted(islice(read_again(), header_stop, None), header_stop + 1):
        evidence.add(row)
    is_quoted = header_is_quoted or evidence.favours_quoting
    if evidence.doubtful_row:
        warn(describe_doubt(name, evidence.doubtful_row, is_quoted))
    yield from _split(splitter, data_lines, None if is_quoted else False, header_stop + 1)


def _split_csv(splitter: RowSplitter, lines: Iterator[str], first_line: int, name: str, warn: Warn) -> Iterator[Row]:
    """Split a CSV file's lines with quoting. Warn if that seems to join rows, or if a row's quotes needed repair.

    Stray quotes seem to have joined rows if each line of a multi-line record is a whole row by itself. If no row of
    the file needs quoting, it is enough that the record's first and last lines are.
    """
    evidence = QuotingEvidence(splitter)
    joined = None
    repaired_lines = []
    for row in replace(splitter, repairs_quotes=True).split_quoted(lines, first_line):
        if row.is_repaired:
            repaired_lines.append(row.line_number)
        if not evidence.fit_only_quoted:
            evidence.add(row)
        if joined is None and splitter.joins_whole_rows(row):
            joined = row
        yield row
    if repaired_lines:
        others = f" and {len(repaired_lines) - 1:,} more" if len(repaired_lines) > 1 else ""
        warn(
            f"{name}: line {repaired_lines[0]}{others}: quotes inside a quoted cell are not doubled. They were kept as "
            "text, which gives the header's number of cells. Double them, or set `quoted: true` to reject such records."
        )
    if not evidence.fit_only_quoted:
        joined = evidence.first_joined
    # With a single column, every line would be a whole row, so that says nothing.
    if joined and max(splitter.widths) > 1:
        warn(describe_doubt(name, joined, is_read_quoted=True))


def _try_delimiter(sample: Sequence[str], delimiter: str, quoted: bool | None) -> _Dialect:
    """Parse the sample with one delimiter, find its header, and score how much the result looks like a table."""
    rows = list(_split(RowSplitter(delimiter), sample, quoted, 1))
    width_counts = Counter(len(row.cells) for row in rows if not row.is_blank)
    usual_width = max(width_counts, key=lambda width: (width_counts[width], width))
    header = find_header(rows, usual_width)
    if header.filled_cell_count > 1 or len(header.cells) == usual_width > 1:
        fraction = width_counts[len(header.cells)] / width_counts.total()
        score = _DelimiterScore(True, has_column_names(header), fraction)
    else:
        score = _DelimiterScore(False, False, 0.0)
    return _Dialect(delimiter, header, usual_width, score)


def _rows_to_entries(rows: Iterable[Row], header: Row, columns: Columns, splitter: RowSplitter) -> Iterator[Entry]:
    """Turn the rows that aren't blank into records."""
    header_width = len(header.cells)
    line_ending = header.lines[-1].removeprefix(header.lines[-1].rstrip("\r\n"))
    for row in rows:
        if row.is_blank:
            continue
        cells, text, problem = row.cells, "".join(row.lines), row.problem
        if "\r" in line_ending and len(row.lines) > 1:
            # In a file whose lines end in CRLF or CR, the line breaks within cells do too. They mean LF.
            cells = [cell.replace("\r\n", "\n").replace(line_ending, "\n") for cell in cells]
        if not problem and (len(cells) not in splitter.widths or any(cells[header_width:])):
            problem = f"{len(cells)} cells, but the header has {header_width}"
        if not problem and columns.are_repeated_by(cells):
            problem = "it repeats the header"
        if problem:
            yield Entry(text, problem=f"line {row.line_number}: {problem}")
        else:
            yield Entry(text, columns.make_record(cells))
