"""Read Parquet and Arrow IPC files in small batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, NamedTuple

import pyarrow as pa

from goldline.sources.streams import damaged_file_error

if TYPE_CHECKING:
    import pyarrow.parquet as pq

PARQUET_MAGIC = b"PAR1\x15"
_ARROW_FILE_MAGIC = b"ARROW1\0\0"
_ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
_BATCH_BYTES = 1 << 20
_MAX_BATCH_ROWS = 1024


@dataclass(frozen=True)
class ColumnarFile:
    """An open Parquet or Arrow file."""

    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]
    open_writer: Callable[[IO[bytes], pa.Schema], pa.RecordBatchFileWriter]
    """A function that starts a new file in the same format."""


class ColumnExtent(NamedTuple):
    """Where one column of one row group is stored in a Parquet file, and how it is compressed."""

    compression: str
    start: int
    stop: int


def is_columnar(head: bytes) -> bool:
    """Return whether a file that begins with these bytes is Parquet or Arrow IPC."""
    return head.startswith((PARQUET_MAGIC, _ARROW_FILE_MAGIC, _ARROW_STREAM_MAGIC))


@contextmanager
def open_columnar(head: bytes, file: IO[bytes], name: str, row_groups: range | None = None) -> Iterator[ColumnarFile]:
    """Open a Parquet or Arrow file. For Parquet, `row_groups` selects the row groups to read; the default is all."""
    try:
        yield _open_parquet(file, row_groups) if head.startswith(PARQUET_MAGIC) else _open_arrow(head, file)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise damaged_file_error(name, error) from None


def list_column_extents(metadata: pq.FileMetaData, row_groups: Sequence[int]) -> list[ColumnExtent]:
    """Return the byte range of each column in each of these row groups."""
    extents = []
    for row_group in map(metadata.row_group, row_groups):
        for column in map(row_group.column, range(row_group.num_columns)):
            # The offset of a page that the column lacks is None or 0.
            page_offsets = [offset for offset in (column.dictionary_page_offset, column.data_page_offset) if offset]
            start = min(page_offsets, default=0)
            extents.append(ColumnExtent(column.compression, start, start + column.total_compressed_size))
    return extents


def _choose_batch_rows(total_rows: int, total_bytes: int) -> int:
    """Return how many rows of average size make a batch of about `_BATCH_BYTES`."""
    rows = total_rows * _BATCH_BYTES // max(total_bytes, 1)
    return max(1, min(_MAX_BATCH_ROWS, rows))


def _open_parquet(file: IO[bytes], row_groups: range | None) -> ColumnarFile:
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(file, buffer_size=_BATCH_BYTES, pre_buffer=False)
    batches = _read_parquet_batches(parquet, row_groups or range(parquet.num_row_groups))
    return ColumnarFile(parquet.schema_arrow, batches, pq.ParquetWriter)


def _read_parquet_batches(parquet: pq.ParquetFile, row_groups: range) -> Iterator[pa.RecordBatch]:
    for index in row_groups:
        row_group = parquet.metadata.row_group(index)
        batch_rows = _choose_batch_rows(row_group.num_rows, row_group.total_byte_size)
        yield from parquet.iter_batches(batch_rows, row_groups=[index], use_threads=False)


def _open_arrow(head: bytes, file: IO[bytes]) -> ColumnarFile:
    if head.startswith(_ARROW_STREAM_MAGIC):
        stream = pa.ipc.open_stream(file)
        return ColumnarFile(stream.schema, _slice_batches(stream), pa.ipc.new_stream)
    reader = pa.ipc.open_file(file)
    batches = map(reader.get_batch, range(reader.num_record_batches))
    return ColumnarFile(reader.schema, _slice_batches(batches), pa.ipc.new_file)


def _slice_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Validate an Arrow file's batches, which can have any size, and slice them into small ones."""
    for batch in batches:
        batch.validate()
        batch_rows = _choose_batch_rows(batch.num_rows, batch.nbytes)
        for start in range(0, batch.num_rows, batch_rows):
            yield batch.slice(start, batch_rows)
