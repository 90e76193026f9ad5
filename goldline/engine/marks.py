"""Dropping a row, or noting what was done to it.

No stage removes a row from its table. It marks the row, and the ledger is made of the marks, so a row
can't be lost on the way.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MARKS = ("stage", "reason", "detail", "notes")
"""`reason` is null while a row is kept. `notes` holds the names of its notes, with spaces between."""


def with_columns(rows: pa.Table, **columns: pa.Array) -> pa.Table:
    """The table with these columns added or replaced."""
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)


def is_kept(rows: pa.Table) -> pa.ChunkedArray:
    return pc.is_null(rows["reason"])


def drop(rows: pa.Table, stage: str, reasons: pa.Array | str, details: pa.Array) -> pa.Table:
    """Drop each row that has a detail. A row that is dropped already keeps its first reason."""
    now = pc.and_(is_kept(rows), pc.is_valid(details))
    if not pc.any(now).as_py():
        return rows
    marks = {"stage": stage, "reason": reasons, "detail": details}
    return with_columns(rows, **{name: pc.if_else(now, value, rows[name]) for name, value in marks.items()})


def note(rows: pa.Table, stage: str, name: str, details: pa.Array) -> pa.Table:
    """Add `NAME: DETAIL` to the ledger line of each kept row that has a detail."""
    now = pc.and_(is_kept(rows), pc.is_valid(details))
    marks = {
        "stage": stage,
        "notes": _after(rows["notes"], name),
        "detail": _after(rows["detail"], pc.binary_join_element_wise(name, details, ": ")),
    }
    return with_columns(rows, **{column: pc.if_else(now, value, rows[column]) for column, value in marks.items()})


def sparse_details(count: int, details: Mapping[int, str]) -> pa.Array:
    """A column of `count` details that are null but for these rows."""
    places = np.full(count, len(details))
    places[list(details)] = range(len(details))
    return pa.array([*details.values(), None], pa.string()).take(places)


def count_values(values: pa.Array | pa.ChunkedArray) -> dict[str, int]:
    """How often each value occurs, the most frequent first. Nulls are left out."""
    counts = [(entry["values"], entry["counts"]) for entry in pc.value_counts(values.drop_null()).to_pylist()]
    return dict(sorted(counts, key=lambda entry: (-entry[1], entry[0])))


def format_value_counts(values: pa.Array | pa.ChunkedArray) -> str:
    return format_counts(count_values(values))


def format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{value} ({count:,})" for value, count in sorted(counts.items(), key=lambda n: (-n[1], n[0])))


def _after(earlier: pa.ChunkedArray, later: pa.Array | str) -> pa.ChunkedArray:
    return pc.coalesce(pc.binary_join_element_wise(earlier, later, " "), later)
