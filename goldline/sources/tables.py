"""Write an in-memory table to a file, so that it can be read like any other source.

pandas and `datasets` are slow to import. A value can only be one of their tables if the caller has already imported
them, so this module looks for them in `sys.modules`.
"""

import datetime
import json
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from goldline.errors import InputError
from goldline.files import fsync, sha256_of, temporary_path
from goldline.sources.cells import bytes_to_text
from goldline.sources.fetch.selection import ONE_RECORD_A_LINE_SUFFIX

ROW_GROUP_BYTES = 4 << 20
"""The target size of a Parquet row group. A build can only divide a Parquet file between row groups."""
_SAMPLE_ROWS = 256
"""How many rows are measured to estimate the size of an average row."""
_JSON_BATCH_ROWS = 1024
_ACCEPTED = "a pandas DataFrame, a pyarrow Table or RecordBatch, a datasets.Dataset, or a list of dicts"

ReadRows = Callable[[int, int], pa.Table]
"""Takes an offset and a length, like `pyarrow.Table.slice`, and returns those rows."""


def is_table(value: object) -> bool:
    """Return whether `value` is a DataFrame, an Arrow table or batch, a `datasets.Dataset`, or a list of dicts."""
    if isinstance(value, list):
        return all(isinstance(row, Mapping) for row in value)
    return (
        isinstance(value, pa.Table | pa.RecordBatch)
        or _is_instance(value, "pandas", "DataFrame")
        or _is_instance(value, "datasets", "Dataset")
    )


def write_table_source(table: Any, folder: Path) -> Path:
    """Write `table` atomically to a file in `folder` that is named after its SHA-256, and return the file's path.

    The same content always gives the same file. Typed columns are written as Parquet. Lists of dicts, and columns of
    mixed or nested Python objects, are written as JSON Lines, because Arrow would reject or convert some of the values.

    A DataFrame's index is kept only if it has a name, and NaN is read as null. A `datasets.Dataset` is read in its
    current order, without any `with_transform` function, and its class labels are written as their names.
    """
    if not is_table(table):
        raise InputError(_explain_not_a_table(table))
    if len(table) == 0:
        raise InputError("The table has no rows. Pass a table with at least one.")
    if isinstance(table, list):
        return _write_json_lines(table, folder)
    if _is_instance(table, "pandas", "DataFrame"):
        return _write_data_frame(table, folder)
    _check_column_names(table.column_names)
    if _is_instance(table, "datasets", "Dataset"):
        return _write_arrow(partial(_read_dataset_rows, table.with_format("arrow")), len(table), folder)
    if isinstance(table, pa.RecordBatch):
        table = pa.Table.from_batches([table])
    return _write_arrow(table.slice, len(table), folder)


def _is_instance(value: object, module_name: str, class_name: str) -> bool:
    """Check the type of `value` without importing the module that defines the type."""
    value_type = getattr(sys.modules.get(module_name), class_name, None)
    return isinstance(value_type, type) and isinstance(value, value_type)


def _explain_not_a_table(value: Any) -> str:
    if _is_instance(value, "datasets", "DatasetDict"):
        splits = ", ".join(map(str, value))
        return f'A DatasetDict holds several tables ({splits}). Pick a split, as in dataset["{next(iter(value), "")}"].'
    if isinstance(value, list):
        position = next(position for position, row in enumerate(value) if not isinstance(row, Mapping))
        return f"Item {position} of the list has the type {type(value[position]).__name__}. Make every row a dict."
    return f"A value of type {type(value).__name__} can't be used as a table. Pass {_ACCEPTED}."


def _check_column_names(names: Iterable[object]) -> None:
    # The readers strip the spaces around a column's name.
    for name, count in Counter(str(name).strip() for name in names).items():
        if count > 1:
            raise InputError(f'The table has {count} columns called "{name}". Give each column its own name.')


def _write_data_frame(frame: Any, folder: Path) -> Path:
    _check_column_names(frame.columns)
    for name in reversed(frame.index.names):
        if name is None:
            continue
        # `set_index(name, drop=False)` leaves the same values in the index and in a column.
        if name not in frame.columns or frame[name].tolist() != frame.index.get_level_values(name).tolist():
            frame = frame.reset_index(level=name, allow_duplicates=True)
    _check_column_names(frame.columns)
    names = [str(name) for name in frame.columns]
    if (table := _data_frame_to_arrow(frame.set_axis(names, axis="columns"))) is not None:
        return _write_arrow(table.slice, len(table), folder)
    rows = (dict(zip(names, values, strict=True)) for values in frame.itertuples(index=False, name=None))
    return _write_json_lines(rows, folder)


def _data_frame_to_arrow(frame: Any) -> pa.Table | None:
    """Convert a DataFrame to Arrow, or return None if that would fail or could change a value."""
    infer_dtype = sys.modules["pandas"].api.types.infer_dtype
    # pandas calls columns of lists and dicts "mixed" too. Arrow would give every dict the same keys and value types.
    if any(infer_dtype(column, skipna=True).startswith("mixed") for _, column in frame.items()):
        return None
    try:
        return pa.Table.from_pandas(frame, preserve_index=False)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeEncodeError):
        return None


def _read_dataset_rows(dataset: Any, offset: int, length: int) -> pa.Table:
    """Read rows of an Arrow-formatted `datasets.Dataset`, with its class labels as names."""
    # Indexing applies `select`, `filter` and `shuffle`, whereas `dataset.data` still has the original rows.
    rows = dataset[offset : offset + length]
    for name, feature in dataset.features.items():
        column = _label_names(rows[name].combine_chunks(), feature)
        rows = rows.set_column(rows.column_names.index(name), name, column)
    return rows


def _label_names(column: pa.Array, feature: Any) -> pa.Array:
    """Replace class numbers by names in a column of labels or of lists of labels. Other columns are unchanged."""
    if _is_instance(feature, "datasets", "ClassLabel"):
        # `datasets` marks an unlabelled row with -1.
        return pa.array(feature.names, pa.string()).take(pc.if_else(pc.less(column, 0), None, column))
    if _is_instance(getattr(feature, "feature", None), "datasets", "ClassLabel"):
        lists = column.cast(pa.list_(pa.int64()))
        lengths = pc.fill_null(pc.list_value_length(lists), 0).to_numpy()
        offsets = pa.array(np.concatenate([[0], lengths.cumsum()]), pa.int32())
        return pa.ListArray.from_arrays(offsets, _label_names(lists.flatten(), feature.feature), mask=lists.is_null())
    return column


def _write_arrow(read_rows: ReadRows, row_count: int, folder: Path) -> Path:
    """Write Arrow data one row group at a time, so that a memory-mapped table is never loaded whole."""
    try:
        group_rows = _rows_per_group(read_rows, row_count)
    except pa.ArrowNotImplementedError:  # Parquet has no type for a union, or for a struct without fields.
        batches = (read_rows(offset, _JSON_BATCH_ROWS) for offset in range(0, row_count, _JSON_BATCH_ROWS))
        return _write_json_lines((row for batch in batches for row in batch.to_pylist()), folder)

    def write(path: Path) -> None:
        with pq.ParquetWriter(path, _normalize(read_rows(0, 1)).schema) as writer:
            for offset in range(0, row_count, group_rows):
                writer.write_table(_normalize(read_rows(offset, group_rows)), row_group_size=group_rows)

    return _write_named_by_hash(write, folder, ".parquet")


def _rows_per_group(read_rows: ReadRows, row_count: int) -> int:
    """Estimate how many rows fill a row group, from a sample that is spread evenly over the table."""
    offsets = range(0, row_count, max(1, row_count // _SAMPLE_ROWS))
    sample = _normalize(pa.concat_tables(read_rows(offset, 1) for offset in offsets))
    # `Table.nbytes` depends on how the table is laid out in memory. The encoded size depends only on its content.
    counter = pa.MockOutputStream()
    pq.write_table(sample, counter, compression="none", use_dictionary=False)
    return max(1, ROW_GROUP_BYTES * len(sample) // int(counter.size()))


def _normalize(table: pa.Table) -> pa.Table:
    """Remove what is not content: metadata, chunk boundaries, dictionary encoding and the choice of string type."""
    columns = []
    for column in table.columns:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if column.type in (pa.large_string(), pa.string_view()):
            column = column.cast(pa.string())
        columns.append(column)
    return pa.Table.from_arrays(columns, names=table.column_names).combine_chunks()


def _write_json_lines(rows: Iterable[Mapping[Any, object]], folder: Path) -> Path:
    encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_to_json_value)

    def write(path: Path) -> None:
        # Half of a surrogate pair becomes a JSON escape, and the reader then rejects only that row.
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            for position, row in enumerate(rows):
                try:
                    file.write(encoder.encode(row) + "\n")
                except (TypeError, ValueError, RecursionError) as error:
                    raise InputError(
                        f"Row {position} of the table can't be stored: {error}. "
                        "Use only text, numbers, booleans, lists and dicts."
                    ) from None

    return _write_named_by_hash(write, folder, ONE_RECORD_A_LINE_SUFFIX)


def _to_json_value(value: object) -> object:
    """Convert a value that the `json` module doesn't know. NaN needs no help, because the reader takes it as null."""
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes):
        return bytes_to_text(value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta | Decimal | uuid.UUID | PurePath):
        return str(value)
    # The `str` of an arbitrary object often holds its address, which would differ on every run.
    raise TypeError(f"it has a value of type {type(value).__name__}")


def _write_named_by_hash(write: Callable[[Path], None], folder: Path, suffix: str) -> Path:
    """Call `write` with a temporary path, and then rename that file after its SHA-256."""
    folder.mkdir(parents=True, exist_ok=True)
    temporary = temporary_path(folder / "table")
    try:
        write(temporary)
        digest = sha256_of(temporary)
        path = folder / f"{digest}{suffix}"
        # An intact earlier copy is kept, so that its modification time still says that the source is unchanged.
        if not (path.is_file() and sha256_of(path) == digest):
            fsync(temporary)
            temporary.replace(path)
            fsync(folder)
        return path
    finally:
        temporary.unlink(missing_ok=True)
