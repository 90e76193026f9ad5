"""Read a file's records as batches of Arrow columns.

No types are inferred from text, so "007" stays a string, and `sources.cells` converts columns later. A record that
can't be read does not stop the file: it becomes a row of nulls with a problem.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import pyarrow as pa

from goldline import arrays
from goldline.errors import InputError
from goldline.sources import limits
from goldline.sources.readers import csv_blocks, json_blocks
from goldline.sources.readers import json as json_reader
from goldline.sources.readers.entries import EmptyFileError, Entry
from goldline.sources.readers.formats import TextFile, open_content, open_records_file
from goldline.sources.readers.json_values import BadRecordError, build_object, encode_json
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions, Warn, format_option, log_warning
from goldline.sources.readers.parquet import ColumnarFile, open_columnar
from goldline.sources.readers.warc import WebArchive
from goldline.sources.streams import HEAD_BYTES, open_source

BATCH_BYTES = 8 << 20
_PAGES_PER_BATCH = 100
_CELL_OVERHEAD_BYTES = 16
"""This is added to the size of each cell, so that a batch of tiny or null cells also reaches `BATCH_BYTES`."""
_INVALID_UTF8_PROBLEM = "has bytes that aren't UTF-8, or half of a surrogate pair; save the file as UTF-8"

_Row: TypeAlias = dict[str, bytes | None]
"""The cells of one record as UTF-8, by column name."""


@dataclass(frozen=True)
class Records:
    """A batch of consecutive records from one file. Two batches of the same file can have different columns."""

    first_position: int
    """The position of the batch's first record in the file or chunk, counting from 0."""
    table: pa.Table
    problems: pa.StringArray
    """For each record, why it could not be read, or null if it could. An unreadable record's cells are all null."""
    line_count: int = 0
    """For JSON Lines, how many line breaks were read since the previous batch."""
    not_pages: pa.StringArray | None = None
    """For web pages: why each record has no text, or null if it has some."""


class _Batch(NamedTuple):
    """The fields of `Records` that don't depend on the batch's position."""

    table: pa.Table
    problems: pa.StringArray
    line_count: int = 0
    not_pages: pa.StringArray | None = None


class _JsonCell(bytes):
    """A cell that holds JSON text, because its value is not a string."""


def read_records(
    path: Path, name: str | None = None, options: ReadOptions = DEFAULT_OPTIONS, warn: Warn = log_warning
) -> Iterator[Records]:
    """Yield all of a file's records, in batches of up to about `BATCH_BYTES`. `name` is its name in messages.

    `warn` is told of anything in the file that was left unread, or that could also have been read in another way.
    """
    name = name or str(path)
    has_records = False
    for records in _add_positions(_read_batches(path, name, options, warn)):
        if len(records.problems):
            has_records = True
            yield records
    if not has_records:
        raise EmptyFileError.for_file(name)


def inspect_file(path: Path, name: str, options: ReadOptions, warn: Warn) -> None:
    """Give the warnings that `read_records` would, for a caller that has cached what it needs from the file.

    Raises `EmptyFileError` if the file has no records. Formats that can't cause a warning are not read to their end.
    """
    with open_records_file(path, name, options, warn, streaming=True) as file:
        if isinstance(file, ColumnarFile):
            has_records = any(batch.num_rows for batch in file.batches)
        else:
            has_records = (isinstance(file, TextFile) and file.is_utf8_json_lines) or sum(1 for _ in file.entries) > 0
    if not has_records:
        raise EmptyFileError.for_file(name)


def read_json_lines(stream: IO[bytes]) -> Iterator[Records]:
    """Yield the records of UTF-8 JSON Lines. Some batches have no records, and only report a count of lines."""
    return _add_positions(_read_json_lines_batches(stream))


def read_row_groups(path: Path, name: str, row_groups: range) -> Iterator[Records]:
    """Yield the records in some of a Parquet file's row groups."""
    with open_source(path, name) as stream, open_columnar(stream.read(HEAD_BYTES), stream, name, row_groups) as file:
        yield from _add_positions(_read_columnar_batches(file, name))


def take_first_records(batches: Iterable[Records], count: int) -> Iterator[Records]:
    """Yield the batches up to the first `count` records, without reading the others."""
    for batch in batches:
        wanted = count - batch.first_position
        not_pages = None if batch.not_pages is None else batch.not_pages[:wanted]
        yield replace(batch, table=batch.table[:wanted], problems=batch.problems[:wanted], not_pages=not_pages)
        if len(batch.problems) >= wanted:
            return


def describe_undecodable(options: ReadOptions) -> str:
    """Return the end of a sentence which says that some text is not in its file's encoding, and what to do."""
    if options.codec:
        return f"has bytes that aren't {options.encoding}; check the file's `encoding`"
    return f"{_INVALID_UTF8_PROBLEM}, or name its encoding, as in {format_option('encoding', 'windows-1252')}"


def _add_positions(batches: Iterable[_Batch]) -> Iterator[Records]:
    position = 0
    for batch in batches:
        yield Records(position, batch.table, batch.problems, batch.line_count, batch.not_pages)
        position += len(batch.problems)


def _read_batches(path: Path, name: str, options: ReadOptions, warn: Warn) -> Iterator[_Batch]:
    with open_records_file(path, name, options, warn, streaming=True) as file:
        if isinstance(file, ColumnarFile):
            yield from _read_columnar_batches(file, name)
        elif isinstance(file, WebArchive):
            yield from _batch_pages(file.entries)
        elif isinstance(file, TextFile) and file.is_utf8_json_lines:
            with open_content(path, name) as content:  # The fast path needs the undecoded bytes, from the start.
                yield from _read_json_lines_batches(content.stream)
        elif isinstance(file, TextFile) and file.layout.delimiter and file.encoding.startswith("utf-8"):
            with open_content(path, name) as content:
                yield from _read_csv_batches(content.stream, file, options)
        else:
            yield from _batch_entries(file.entries, options)


def _read_csv_batches(stream: IO[bytes], file: TextFile, options: ReadOptions) -> Iterator[_Batch]:
    """Parse blocks of lines with Arrow for as long as that is possible, and the rest of the file row by row."""
    records_read = 0
    for table in csv_blocks.parse_blocks(stream, file.layout, options.quoted):
        if table is None:
            yield from _batch_entries(islice(file.entries, records_read, None), options)
            return
        yield _Batch(table, pa.nulls(len(table), pa.string()))
        records_read += len(table)


def _read_json_lines_batches(stream: IO[bytes]) -> Iterator[_Batch]:
    """Parse each block of lines at once where that is possible, and otherwise line by line."""
    lines_read = 0
    for block in json_blocks.read_blocks(stream):
        table = json_blocks.parse_block(block)
        if table is not None:
            line_count = len(table)
            yield _Batch(table, pa.nulls(line_count, pa.string()), line_count)
        else:
            lines = json_blocks.split_lines(block)
            line_count = len(lines) - 1
            yield from _batch_entries(json_reader.read_lines(lines, first_line_number=lines_read + 1))
            # An empty batch reports the count, since a block of blank lines has no other batch.
            yield _make_batch([], [], [])._replace(line_count=line_count)
        lines_read += line_count


def _batch_entries(entries: Iterable[Entry], options: ReadOptions = DEFAULT_OPTIONS) -> Iterator[_Batch]:
    """Collect parsed CSV, JSON or Excel records into batches of about `BATCH_BYTES`."""
    max_record_bytes = limits.RECORD_BYTES.value
    rows: list[_Row] = []
    problems: list[str | None] = []
    columns: _Row = {}  # Only the keys are used, as an ordered set of column names.
    content_bytes = 0
    for entry in entries:
        try:
            row, problem = _entry_to_row(entry, columns, options), None
        except BadRecordError as error:
            row, problem = {}, str(error)
        row_bytes = sum(map(len, filter(None, row.values())))
        if row_bytes > max_record_bytes:
            raise limits.record_too_long()
        rows.append(row)
        problems.append(problem)
        columns.update(row)
        content_bytes += row_bytes
        if content_bytes + _CELL_OVERHEAD_BYTES * len(rows) * (len(columns) + 1) >= BATCH_BYTES:
            yield _make_batch(rows, columns, problems)
            rows, problems, columns, content_bytes = [], [], {}, 0
    if rows:
        yield _make_batch(rows, columns, problems)


def _batch_pages(entries: Iterator[Entry]) -> Iterator[_Batch]:
    """Collect web pages into small batches, so that a caller who needs only a few doesn't wait for many."""
    while pages := list(islice(entries, _PAGES_PER_BATCH)):
        reasons = (page.not_a_page for page in pages)
        for batch in _batch_entries(pages):
            yield batch._replace(not_pages=arrays.strings(list(islice(reasons, len(batch.problems)))))


def _entry_to_row(entry: Entry, columns: _Row, options: ReadOptions) -> _Row:
    """Encode a record's values as cells, and strip spaces from its keys. Raise `BadRecordError` if it is invalid.

    The keys of `columns` come from earlier rows, and need no check.
    """
    if entry.problem:
        raise BadRecordError(entry.problem)
    record = entry.value
    if not isinstance(record, dict):
        excerpt = " ".join(entry.text[:60].split())
        raise BadRecordError(f"the record is not a JSON object: {excerpt!a}")
    has_new_keys = not record.keys() <= columns.keys()
    if has_new_keys and any(key != key.strip() for key in record):
        record = build_object([(key.strip(), value) for key, value in record.items()])
    row: _Row = {}
    for key, value in record.items():
        try:
            if has_new_keys:
                key.encode()  # Invalid bytes were decoded as surrogates, which fail here.
            row[key] = value.encode() if isinstance(value, str) else _encode_json_cell(value)
        except UnicodeEncodeError:
            printable_key = key.encode(errors="replace").decode()
            raise BadRecordError(f'"{printable_key}" {describe_undecodable(options)}') from None
        except RecursionError:
            raise BadRecordError(limits.TOO_DEEP) from None
    return row


def _encode_json_cell(value: object) -> _JsonCell | None:
    if value is None:
        return None
    cell = _JsonCell(encode_json(value).encode())
    if isinstance(value, dict | list) and _is_nested_too_deeply(value, cell):
        raise BadRecordError(limits.TOO_DEEP)
    return cell


def _is_nested_too_deeply(value: object, json_text: bytes) -> bool:
    """Return whether a list or an object is nested more than `MAX_NESTING` deep."""
    if json_text.count(b"[") + json_text.count(b"{") <= limits.MAX_NESTING:
        return False
    containers: list[Any] = [value]
    for _ in range(limits.MAX_NESTING):
        children: list[object] = []
        for container in containers:
            children.extend(container.values() if isinstance(container, dict) else container)
        containers = [child for child in children if isinstance(child, dict | list)]
        if not containers:
            return False
    return True


def _make_batch(rows: list[_Row], column_names: Iterable[str], problems: list[str | None]) -> _Batch:
    problem_array = arrays.strings(problems)
    columns = {name: _make_column([row.get(name) for row in rows]) for name in column_names}
    if not columns:
        # Selecting no columns is the way to get a table that has none but still has a row count.
        return _Batch(pa.table({"": problem_array}).select([]), problem_array)
    return _Batch(pa.table(columns), problem_array)


def _make_column(cells: list[bytes | None]) -> pa.Array:
    """Make a string column if every value is a string. Otherwise make a JSON column, in which strings are quoted."""
    if _JsonCell not in set(map(type, cells)):
        return arrays.from_utf8(cells)
    json_texts = [encode_json(cell.decode()).encode() if type(cell) is bytes else cell for cell in cells]
    return pa.ExtensionArray.from_storage(pa.json_(), arrays.from_utf8(json_texts))


def _read_columnar_batches(file: ColumnarFile, name: str) -> Iterator[_Batch]:
    """Collect the small batches of a Parquet or Arrow file into batches of about `BATCH_BYTES`."""
    column_names = [column.strip() for column in file.schema.names]
    repeated = [column for column, count in Counter(column_names).items() if count > 1]
    if repeated:
        raise InputError(f'{name}: several columns are called "{repeated[0]}". Give each its own name.')
    pending, pending_bytes = [], 0
    for batch in file.batches:
        if batch.nbytes > limits.RECORD_BYTES.value * max(batch.num_rows, 1):
            raise limits.record_too_long()
        pending.append(batch.rename_columns(column_names))
        pending_bytes += batch.nbytes + _CELL_OVERHEAD_BYTES * batch.num_rows * len(column_names)
        if pending_bytes >= BATCH_BYTES:
            yield _mark_invalid_rows(pa.Table.from_batches(pending))
            pending, pending_bytes = [], 0
    if pending_bytes:
        yield _mark_invalid_rows(pa.Table.from_batches(pending))


def _mark_invalid_rows(table: pa.Table) -> _Batch:
    """Replace each row that has invalid UTF-8 with nulls and a problem. Parquet and Arrow readers don't check this."""
    if _is_valid(table):
        return _Batch(table.combine_chunks(), pa.nulls(table.num_rows, pa.string()))
    null_row = pa.table([pa.nulls(1, field.type) for field in table.schema], names=table.column_names)
    rows = []
    problems: list[str | None] = []
    for index in range(table.num_rows):
        row = table.take([index])
        invalid_columns = [name for name in row.column_names if not _is_valid(row[name])]
        if invalid_columns:
            rows.append(null_row)
            problems.append(f'"{invalid_columns[0]}" {_INVALID_UTF8_PROBLEM}')
        else:
            rows.append(row.cast(null_row.schema))
            problems.append(None)
    return _Batch(pa.concat_tables(rows).combine_chunks(), arrays.strings(problems))


def _is_valid(data: pa.Table | pa.ChunkedArray) -> bool:
    try:
        data.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
