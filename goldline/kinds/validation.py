"""Validate records against their kind's pandera schema."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from goldline.kinds.protocol import Kind

if TYPE_CHECKING:
    from pandera.pyarrow import DataFrameSchema


def find_problems(records: pa.Table, kind: Kind) -> pa.ChunkedArray:
    """Return why each record is invalid, or null if it is valid. `records` are tables from `select_fields`."""
    fields = records.select([field.name for field in kind.fields])
    return pc.coalesce(records["problem"], *_violations(fields, kind.schema()))


def _violations(fields: pa.Table, schema: DataFrameSchema) -> Iterator[pa.Array]:
    """For each rule that some row breaks: its message for those rows, and null for the others."""
    from pandera.errors import SchemaErrorReason, SchemaErrors

    try:
        schema.validate(fields, lazy=True)
    except SchemaErrors as errors:
        for error in errors.schema_errors:
            name = error.schema.name
            if error.reason_code == SchemaErrorReason.SERIES_CONTAINS_NULLS:
                yield pc.if_else(pc.is_null(fields[name]), f"{name} is missing or blank", None)
            else:
                # On Arrow, pandera's failure cases have no reliable index, but its mask is whole.
                passed = error.check_output.to_native()["check_output"]
                yield pc.if_else(passed, None, f"{name or ''} {error.check.error}".lstrip())
