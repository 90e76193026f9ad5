"""Validate rows against the pandera schemas of `goldline.schemas.rows`, and explain each failure for the ledger.

pandera is imported inside the functions, so that a build with nothing to do doesn't wait for it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import contiguous, strings
from goldline.engine import marks
from goldline.kinds.fields import Field, read_fields
from goldline.sources.readers.options import DEFAULT_OPTIONS, ReadOptions, Warn, log_warning

if TYPE_CHECKING:
    from pandera.errors import SchemaError
    from pandera.pyarrow import DataFrameSchema

    from goldline.kinds.protocol import Kind

MAX_VALUE_CHARACTERS = 40
"""How much of an offending value a detail quotes."""


@dataclass(frozen=True)
class Failures:
    """The ledger reason and detail of each row's first failed check. Both are null for a row that passed."""

    reasons: pa.Array
    details: pa.Array


def find_problems(records: pa.Table, kind: Kind) -> pa.ChunkedArray:
    """Return why each record is invalid, or null if it is valid. `records` are tables from `select_fields`."""
    return _find_record_problems(records, kind.schema())


def read_and_validate(
    path: Path,
    name: str,
    fields: Sequence[Field],
    schema: DataFrameSchema,
    columns: Mapping[str, str] | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
    warn: Warn = log_warning,
) -> pa.Table:
    """Read a whole file outside a build, and validate its records as a build would.

    The table has each record's `position`, its fields, and its `problem`, which is null if the record is valid.
    Messages call the file `name`. `columns` maps a field to its column, where the field's own names don't find it.
    """
    return validate_records(read_all_records(path, name, fields, columns, options, warn), fields, schema)


def read_all_records(
    path: Path, name: str, fields: Sequence[Field], columns: Mapping[str, str] | None, options: ReadOptions, warn: Warn
) -> pa.Table:
    """Read a whole file's fields, with the fact columns that `validate_records` needs."""
    batches = [selected.table for selected in read_fields(path, name, fields, columns or {}, options, warn)]
    return pa.concat_tables(batches, promote_options="default")


def validate_records(records: pa.Table, fields: Sequence[Field], schema: DataFrameSchema | None) -> pa.Table:
    """Return each record's `position`, fields and `problem`. Without a schema, only the reader's problems count."""
    problems = records["problem"] if schema is None else _find_record_problems(records, schema)
    return records.select(["position", *(field.name for field in fields)]).append_column("problem", problems)


def may_fail_default_schema(records: pa.Table, fields: Sequence[Field]) -> bool:
    """Return whether a required value is missing or the reader has noted a bad one, without importing pandera."""
    has_facts = any(name.startswith(f"{field.name}:") for field in fields for name in records.column_names)
    return has_facts or any(records[field.name].null_count for field in fields if field.required)


def find_failures(rows: pa.Table, schema: DataFrameSchema) -> Failures:
    """Validate the rows, and report the first check that each one fails.

    Checks count in the schema's order, but a missing value counts last: it is often the result of another failure, as
    when a field that held a list was left empty.
    """
    from pandera.errors import SchemaErrorReason

    failed_checks, missing_values = [], []
    for error in collect_errors(rows, schema):
        if error.reason_code == SchemaErrorReason.DATAFRAME_CHECK:
            failed_checks.append(_explain_failed_check(rows, error))
        elif error.reason_code == SchemaErrorReason.SERIES_CONTAINS_NULLS:
            missing_values.append(_explain_missing_values(rows, error.schema.name))
        else:  # An absent column, a wrong type or a check that raised is a bug in the kind, not a bad row.
            raise error

    reasons = details = pa.nulls(len(rows), pa.string())
    for failures in [*failed_checks, *missing_values]:
        reasons = pc.coalesce(reasons, failures.reasons)
        details = pc.coalesce(details, failures.details)
    return Failures(reasons, details)


def collect_errors(table: object, schema: DataFrameSchema) -> list[SchemaError]:
    """Run all of a schema's checks on a table, and return pandera's error for each one that fails."""
    from pandera.config import ValidationDepth, config_context
    from pandera.errors import SchemaErrors

    try:
        # pandera's environment variables can turn validation off, which must not change a dataset.
        with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
            schema.validate(table, lazy=True)
    except SchemaErrors as raised:
        return list(raised.schema_errors)
    return []


def drop_failures(rows: pa.Table, parsed: pa.Table, schema: DataFrameSchema) -> pa.Table:
    """Mark as dropped, in the filter stage, each row whose counterpart in `parsed` fails the schema."""
    failures = find_failures(parsed, schema)
    return marks.drop(rows, "filter", failures.reasons, failures.details)


def _find_record_problems(records: pa.Table, schema: DataFrameSchema) -> pa.ChunkedArray:
    """Return each record's problem. One that the file's reader found, such as broken JSON, comes first."""
    details = find_failures(records, schema).details
    if details.null_count == len(details):
        return records["problem"]
    return pc.coalesce(records["problem"], details)


def _explain_missing_values(rows: pa.Table, column: str) -> Failures:
    is_missing = contiguous(rows[column].is_null())
    detail = format_detail(f"{column} is missing or blank", column, "not_nullable")
    return Failures(pc.if_else(is_missing, "invalid", None), pc.if_else(is_missing, detail, None))


def _explain_failed_check(rows: pa.Table, error: SchemaError) -> Failures:
    """Fill in the message of a check from `row_check` for each row that failed it."""
    column, check = error.schema.name, error.check
    # On Arrow, pandera's failure cases have no reliable row index, but its pass/fail mask covers every row.
    failed = pc.invert(contiguous(error.check_output.to_native()["check_output"]))
    message = Template(check.error)
    variables = {}
    for name in message.get_identifiers():
        if name == "value":
            variables[name] = [shorten(value) for value in rows[column].filter(failed).to_pylist()]
        elif name != "column":
            variables[name] = rows[f"{column}:{name}"].filter(failed).to_pylist()

    reasons = pc.if_else(failed, check.title, None)
    if not variables:
        detail = format_detail(message.substitute(column=column), column, check.name)
        return Failures(reasons, pc.if_else(failed, detail, None))
    details = [
        format_detail(message.substitute(dict(zip(variables, values, strict=True)), column=column), column, check.name)
        for values in zip(*variables.values(), strict=True)
    ]
    return Failures(reasons, pc.replace_with_mask(pa.nulls(len(rows), pa.string()), failed, strings(details)))


def format_detail(message: str, column: str, check_name: str) -> str:
    """Return a ledger detail that ends with the names of the column and of the check that failed."""
    return f"{message.rstrip()} [column: {column}, check: {check_name}]"


def shorten(value: str) -> str:
    """Return the start of a value, on one line."""
    start = " ".join(value[:MAX_VALUE_CHARACTERS].split())
    return f"{start}..." if len(value) > MAX_VALUE_CHARACTERS else start
