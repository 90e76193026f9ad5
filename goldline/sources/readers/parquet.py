"""Parquet and Arrow files, read a few rows at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import pyarrow as pa

from goldline.errors import InputError

PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1\x15", b"ARROW1\0\0", b"\xff\xff\xff\xff"
_PIECE_BYTES = 1 << 20
_PIECE_ROWS = 1024


@dataclass(frozen=True)
class ColumnarFile:
    schema: pa.Schema
    pieces: Iterator[pa.RecordBatch]
    writer: Callable[[IO[bytes], pa.Schema], pa.RecordBatchFileWriter]
    """Starts another file of this format."""


def recognizes(head: bytes) -> bool:
    return head.startswith((PARQUET, _ARROW_FILE, _ARROW_STREAM))


def _piece_rows(rows: int, size: int) -> int:
    return max(1, min(_PIECE_ROWS, rows * _PIECE_BYTES // max(size, 1)))


def _parquet(file: IO[bytes], groups: range | None) -> ColumnarFile:
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(file, buffer_size=_PIECE_BYTES, pre_buffer=False)

    def pieces() -> Iterator[pa.RecordBatch]:
        for index in groups or range(parquet.num_row_groups):
            group = parquet.metadata.row_group(index)
            rows = _piece_rows(group.num_rows, group.total_byte_size)
            yield from parquet.iter_batches(rows, row_groups=[index], use_threads=False)

    return ColumnarFile(parquet.schema_arrow, pieces(), pq.ParquetWriter)


def _sliced(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        batch.validate()
        rows = _piece_rows(batch.num_rows, batch.nbytes)
        yield from (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))


def _arrow(head: bytes, file: IO[bytes]) -> ColumnarFile:
    if head.startswith(_ARROW_STREAM):
        stream = pa.ipc.open_stream(file)
        return ColumnarFile(stream.schema, _sliced(stream), pa.ipc.new_stream)
    reader = pa.ipc.open_file(file)
    batches = map(reader.get_batch, range(reader.num_record_batches))
    return ColumnarFile(reader.schema, _sliced(batches), pa.ipc.new_file)


@contextmanager
def opened(head: bytes, file: IO[bytes], name: str, groups: range | None = None) -> Iterator[ColumnarFile]:
    """`groups` are the row groups to read, of a Parquet file."""
    try:
        yield _parquet(file, groups) if head.startswith(PARQUET) else _arrow(head, file)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"{name}: the file is damaged or cut short ({error}). Get it again.") from None
