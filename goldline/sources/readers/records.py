"""A file's records as batches of Arrow columns. No type is inferred, and a bad record costs one row."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from goldline import arrays
from goldline.errors import InputError
from goldline.sources import limits
from goldline.sources.readers import formats, json_blocks
from goldline.sources.readers import json as json_reader
from goldline.sources.readers import parquet as parquet_reader
from goldline.sources.readers.entries import Entry
from goldline.sources.readers.json_values import BadRecord, encode, object_of
from goldline.sources.readers.parquet import ColumnarFile
from goldline.sources.streams import HEAD, open_source

BATCH_BYTES = 8 << 20
_CELL_BYTES = 16
"""What a cell counts for besides its content, so that a batch of tiny or absent cells ends too."""
BAD_TEXT = "has bytes that aren't UTF-8, or half of a surrogate pair; save the file as UTF-8"

_Cells = dict[str, bytes | None]


class _Batch(NamedTuple):
    table: pa.Table
    problems: pa.StringArray
    lines: int = 0


@dataclass(frozen=True)
class Records:
    """Consecutive records of one file. Batches of one file can differ in their columns."""

    first: int
    """The position of the first, from 0."""
    table: pa.Table
    problems: pa.StringArray
    """Why a record couldn't be read, or null. Such a record's cells are all null."""
    lines: int = 0
    """In JSON Lines, the line breaks that were passed since the batch before."""


class _Json(bytes):
    """A cell that holds a value's JSON text, because the value is not a string."""


def _cells(entry: Entry) -> _Cells:
    if entry.problem:
        raise BadRecord(entry.problem)
    if not isinstance(entry.value, dict):
        raise BadRecord(f"the record is not a JSON object: {' '.join(entry.text[:60].split())!a}")
    record, cells = entry.value, _Cells()
    if any(key != key.strip() for key in record):
        record = object_of([(key.strip(), value) for key, value in record.items()])
    for key, value in record.items():
        try:
            key.encode()
            if isinstance(value, str):
                cells[key] = value.encode()
            else:
                cells[key] = None if value is None else _Json(encode(value).encode())
                if isinstance(value, dict | list) and _is_too_deep(value, cells[key] or b""):
                    raise RecursionError
        except UnicodeEncodeError:
            raise BadRecord(f'"{key.encode(errors="replace").decode()}" {BAD_TEXT}') from None
        except RecursionError:
            raise BadRecord(limits.TOO_DEEP) from None
    return cells


def _is_too_deep(value: object, text: bytes) -> bool:
    if text.count(b"[") + text.count(b"{") <= limits.NESTING:
        return False
    level = [value]
    for _ in range(limits.NESTING):
        inside = (one.values() if isinstance(one, dict) else one for one in level)
        if not (level := [one for some in inside for one in some if isinstance(one, dict | list)]):  # type: ignore[attr-defined]
            return False
    return True


def _column(cells: list[bytes | None]) -> pa.Array:
    if _Json not in set(map(type, cells)):
        return arrays.from_utf8(cells)
    texts = [encode(cell.decode()).encode() if type(cell) is bytes else cell for cell in cells]
    return pa.ExtensionArray.from_storage(pa.json_(), arrays.from_utf8(texts))


def _batch(rows: list[_Cells], names: Iterable[str], problems: list[str | None]) -> _Batch:
    causes = arrays.strings(problems)
    columns = {name: _column([row.get(name) for row in rows]) for name in names}
    return _Batch(pa.table(columns) if columns else pa.table({"": causes}).select([]), causes)


def _text_batches(entries: Iterable[Entry]) -> Iterator[_Batch]:
    rows, names, problems, size = list[_Cells](), _Cells(), list[str | None](), 0
    most = limits.RECORD.most
    for entry in entries:
        try:
            cells = _cells(entry)
            if (weight := sum(map(len, filter(None, cells.values())))) > most:
                raise limits.long_record()
            problems.append(None)
        except BadRecord as problem:
            cells, weight = {}, 0
            problems.append(str(problem))
        rows.append(cells)
        names.update(cells)
        size += weight
        if size + _CELL_BYTES * len(rows) * (len(names) + 1) >= BATCH_BYTES:
            yield _batch(rows, names, problems)
            rows, names, problems, size = [], {}, [], 0
    if rows:
        yield _batch(rows, names, problems)


def _is_sound(data: pa.Table | pa.ChunkedArray) -> bool:
    try:
        data.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _checked(table: pa.Table) -> _Batch:
    """Parquet and Arrow don't make sure that their strings are UTF-8."""
    if _is_sound(table):
        return _Batch(table.combine_chunks(), pa.nulls(table.num_rows, pa.string()))
    nothing = pa.table([pa.nulls(1, field.type) for field in table.schema], names=table.column_names)
    rows, problems = [], list[str | None]()
    for position in range(table.num_rows):
        row = table.take([position])
        broken = [name for name in row.column_names if not _is_sound(row[name])]
        rows.append(nothing if broken else row.cast(nothing.schema))
        problems.append(f'"{broken[0]}" {BAD_TEXT}' if broken else None)
    return _Batch(pa.concat_tables(rows).combine_chunks(), arrays.strings(problems))


def _columnar_batches(file: ColumnarFile, name: str) -> Iterator[_Batch]:
    names = [column.strip() for column in file.schema.names]
    if repeated := [column for column, count in Counter(names).items() if count > 1]:
        raise InputError(f'{name}: several columns are called "{repeated[0]}". Give each its own name.')
    pieces, size = [], 0
    for piece in file.pieces:
        if piece.nbytes > limits.RECORD.most * max(piece.num_rows, 1):
            raise limits.long_record()
        pieces.append(piece.rename_columns(names))
        size += piece.nbytes + _CELL_BYTES * piece.num_rows * len(names)
        if size >= BATCH_BYTES:
            yield _checked(pa.Table.from_batches(pieces))
            pieces, size = [], 0
    if size:
        yield _checked(pa.Table.from_batches(pieces))


def line_batches(stream: IO[bytes]) -> Iterator[_Batch]:
    """Of JSON Lines in UTF-8."""
    passed = 0
    for block in json_blocks.blocks(stream):
        if (table := json_blocks.parse_flat(block)) is not None:
            count = len(table)
            yield _Batch(table, pa.nulls(count, pa.string()), count)
        else:
            lines = json_blocks.lines_of(block)
            count = len(lines) - 1
            yield from _text_batches(json_reader.read_lines(lines, passed + 1))
            yield _batch([], [], [])._replace(lines=count)
        passed += count


def numbered(batches: Iterable[_Batch]) -> Iterator[Records]:
    first = 0
    for batch in batches:
        yield Records(first, *batch)
        first += len(batch.problems)


def read_row_groups(path: Path, name: str, groups: range) -> Iterator[Records]:
    """Some of a Parquet file's."""
    with open_source(path, name) as file, parquet_reader.opened(file.read(HEAD), file, name, groups) as opened:
        yield from numbered(_columnar_batches(opened, name))


def _batches(path: Path, name: str) -> Iterator[_Batch]:
    with formats.opened(path, name, streaming=True) as file:
        if isinstance(file, ColumnarFile):
            yield from _columnar_batches(file, name)
        elif file.utf8_lines:
            with formats.content(path, name) as (_, stream, _):
                yield from line_batches(stream)
        else:
            yield from _text_batches(file.entries)


def read_records(path: Path, name: str | None = None) -> Iterator[Records]:
    """Every record of a file, in batches of at most about BATCH_BYTES. Messages call the file `name`."""
    name, records = name or str(path), None
    for records in numbered(batch for batch in _batches(path, name) if len(batch.problems)):
        yield records
    if records is None:
        raise InputError(f"{name}: the file has no records. Check that it is the right one.")
