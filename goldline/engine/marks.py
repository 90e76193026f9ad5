"""Mark a row as dropped, or add a note about what was done to it.

No stage removes a row from its table. It marks the row instead, and the ledger is written from the marks, so a row
can't be lost without a record of why.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MARKS = ("stage", "reason", "detail", "notes")
"""The columns that hold the marks. `reason` is null while a row is kept. `notes` holds names, separated by spaces."""


def with_columns(rows: pa.Table, **columns: pa.Array) -> pa.Table:
    """Return the table with these columns added or replaced."""
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)


def is_kept(rows: pa.Table) -> pa.ChunkedArray:
    """Return, for each row, whether no stage has dropped it so far."""
    return pc.is_null(rows["reason"])


def drop(rows: pa.Table, stage: str, reasons: pa.Array | str, details: pa.Array) -> pa.Table:
    """Mark each row whose detail is not null as dropped. A row that is already dropped keeps its first reason."""
    is_dropped_now = pc.and_(is_kept(rows), pc.is_valid(details))
    if not pc.any(is_dropped_now).as_py():
        return rows
    return _set_where(rows, is_dropped_now, {"stage": stage, "reason": reasons, "detail": details})


def note(rows: pa.Table, stage: str, name: str, details: pa.Array) -> pa.Table:
    """Add `NAME: DETAIL` to the ledger line of each kept row whose detail is not null."""
    values = {
        "stage": stage,
        "notes": _append(rows["notes"], name),
        "detail": _append(rows["detail"], pc.binary_join_element_wise(name, details, ": ")),
    }
    return _set_where(rows, pc.and_(is_kept(rows), pc.is_valid(details)), values)


def sparse_details(count: int, details: Mapping[int, str]) -> pa.Array:
    """Return a column of `count` details, which are null except for the rows that `details` has."""
    indices = np.full(count, len(details))
    indices[list(details)] = range(len(details))
    return pa.array([*details.values(), None], pa.string()).take(indices)


def count_values(values: pa.Array | pa.ChunkedArray) -> dict[str, int]:
    """Return how often each value occurs, with the most frequent first. Nulls are not counted."""
    entries = pc.value_counts(values.drop_null()).to_pylist()
    return _most_frequent_first({entry["values"]: entry["counts"] for entry in entries})


def format_value_counts(values: pa.Array | pa.ChunkedArray) -> str:
    """Count the values, and format the counts for a message."""
    return format_counts(count_values(values))


def format_counts(counts: Mapping[str, int]) -> str:
    """Format counts for a message, as in `leak (12), duplicate (3)`."""
    return ", ".join(f"{value} ({count:,})" for value, count in _most_frequent_first(counts).items())


def _most_frequent_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda entry: (-entry[1], entry[0])))


def _set_where(rows: pa.Table, mask: pa.ChunkedArray, values: Mapping[str, pa.Array | str]) -> pa.Table:
    return with_columns(rows, **{name: pc.if_else(mask, value, rows[name]) for name, value in values.items()})


def _append(existing: pa.ChunkedArray, addition: pa.Array | str) -> pa.ChunkedArray:
    """Join two texts with a space, or return the addition alone where there is no existing text."""
    return pc.coalesce(pc.binary_join_element_wise(existing, addition, " "), addition)
