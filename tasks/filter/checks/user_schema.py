"""Run the pandera schema that a recipe names as `checks.schema`, and turn its failures into ledger details.

pandera checks a column's type, and its uniqueness, for a whole table at once. Here a wrong value must fail only its
own row, and a table is only one shard. So Goldline converts the values to the schema's types itself, leaves `unique`
to the shuffle, and has pandera run everything else on a copy of the records.
"""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import narwhals.stable.v1 as narwhals
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandera.errors import SchemaError, SchemaErrorReason

from goldline.arrays import booleans, contiguous, strings
from goldline.config.user_code import SourceCode, load_object
from goldline.errors import InputError, suggest
from goldline.kinds.validation import collect_errors, format_detail, shorten
from goldline.tasks.filter.checks.values import describe_type, parse_values

_LIBRARIES = {"pandera.api.pandas.container": "pandas", "pandera.api.pyarrow.container": "pyarrow"}


@dataclass(frozen=True)
class UserSchema:
    """The user's schema, matched with the columns of a dataset. Columns are named as the schema spells them."""

    schema: Any
    """A copy of the pandera schema, without its types and without `unique`."""
    uses_pandas: bool
    types: Mapping[str, pa.DataType | None]
    """The type of each column that the schema names, or None where it gives none."""
    unique: Sequence[Sequence[str]]
    """The sets of columns whose values, taken together, must be unique."""

    def check(self, records: pa.Table, texts: Mapping[str, pa.ChunkedArray]) -> pa.Array:
        """Return the ledger detail of each record's first failure, or null if it passes.

        `records` has all columns, with the dataset's types. `texts` has the text of the columns in `types`.
        """
        details = pa.nulls(len(records), pa.string())
        columns = {name: records[name] for name in records.column_names}
        for name, target in self.types.items():
            if target is None:
                columns[name] = pc.if_else(texts[name].is_valid(), records[find_column(name, list(columns))], None)
            else:
                columns[name] = parse_values(texts[name], target)
                is_wrong = contiguous(pc.and_(texts[name].is_valid(), columns[name].is_null()))
                problem = f"is not {describe_type(target)}"
                details = pc.coalesce(details, _explain_values(texts[name], is_wrong, name, "dtype", problem))

        has_right_types = details.is_null()
        table = pa.table(columns).filter(has_right_types)
        if not len(table):
            return details
        failures = self._validate(table)
        self._refuse_dependence_on_other_rows(table, failures)
        return pc.replace_with_mask(details, has_right_types, failures)

    def _validate(self, table: pa.Table) -> pa.Array:
        details = pa.nulls(len(table), pa.string())
        try:
            errors = collect_errors(_to_pandas(table) if self.uses_pandas else table, self.schema)
        except Exception as error:  # The schema's parsers are the user's code, which can raise anything.
            raise InputError(f"running the schema fails with {error!r}. Fix that error.") from error
        for failure in errors:
            details = pc.coalesce(details, self._explain(failure, table))
        return details

    def _explain(self, error: SchemaError, table: pa.Table) -> pa.Array:
        """Return a detail for each row that one of pandera's errors is about, or raise if it is about no row."""
        column = error.schema.name if error.schema.name in self.types and not hasattr(error.schema, "columns") else None
        if error.reason_code == SchemaErrorReason.SERIES_CONTAINS_NULLS and column:
            detail = format_detail(f"{column} is missing or blank", column, "not_nullable")
            return pc.if_else(contiguous(table[column].is_null()), detail, None)

        check_name = getattr(error.check, "name", None) or str(error.check)
        subject = f'the check "{check_name}"' + (f' of the column "{column}"' if column else "")
        if error.reason_code == SchemaErrorReason.CHECK_ERROR:
            advice = "Fix the check."
            if column and self.types[column] is None and table[column].type == pa.string():
                advice = "The column holds text. If it is meant to hold numbers, give it a type in the schema."
            raise InputError(f"{subject} raises {error.failure_cases}. {advice}")
        if error.reason_code != SchemaErrorReason.DATAFRAME_CHECK:
            raise InputError(f"the schema fails: {str(error).splitlines()[0]}. Fix the schema or the data.")

        failed = _failed_pandas_rows(error, len(table)) if self.uses_pandas else _failed_arrow_rows(error, table)
        if failed is None:
            raise InputError(
                f"{subject} fails for a table as a whole, so there is no row to drop. A check sees only one shard "
                "of the rows at a time. Make it return true or false for each row."
            )
        problem = f"fails {error.check.error or check_name}"
        if column:
            return _explain_values(table[column], failed, column, check_name, problem)
        return pc.if_else(failed, f"The row {problem} [check: {check_name}]", None)

    def _refuse_dependence_on_other_rows(self, table: pa.Table, details: pa.Array) -> None:
        """Check that a failing and a passing row each get the same result alone.

        This catches most checks that compare rows, such as `~column.duplicated()`, once they would drop a row.
        """
        if details.null_count == len(details):
            return
        first_failing, first_passing = (pc.index(details.is_valid(), failed).as_py() for failed in (True, False))
        for row in (first_failing, first_passing):
            if row >= 0 and (alone := self._validate(table.slice(row, 1))[0]).is_valid != details[row].is_valid:
                raise InputError(
                    "a check's result for one row depends on the other rows, so it would change with how the rows "
                    "are sharded. Make it look at each row alone, or use `unique=True` to find repeats.\n"
                    f"For example: {details[row].as_py() or alone}"
                )


@cache
def load_schema(code: SourceCode) -> Any:
    """Run the user's code, and return the `DataFrameSchema` that it names, or that of its `DataFrameModel`."""
    schema = load_object(code)
    if isinstance(schema, type) and hasattr(schema, "to_schema"):
        try:
            schema = schema.to_schema()
        except Exception as error:  # pandera reads a model's annotations only now.
            raise InputError(f'pandera can\'t read the model "{code.name}": {error!r}. Fix it.') from error
    if _library_of(schema) is None:
        raise InputError(
            f'"{code.name}" is not a DataFrameSchema or DataFrameModel from pandera.pandas or pandera.pyarrow. '
            "Name one that is."
        )
    if schema.index is not None:
        raise InputError("the schema has an index, but records have only columns. Remove it.")
    if schema.dtype is not None:
        raise InputError("the schema has one dtype for all columns. Give each column its own instead.")
    for name, column in schema.columns.items():
        _arrow_type(name, column.dtype)
    return schema


def match_schema(code: SourceCode, available: Sequence[str], user_columns: Sequence[str]) -> UserSchema:
    """Match the schema's columns with the `available` ones. Raise an `InputError` if they don't fit."""
    original = load_schema(code)
    schema = copy.copy(original)
    schema.columns, types = {}, {}
    unique = _jointly_unique_columns(original)
    for key, column in original.columns.items():
        for name in _matching_names(str(key), column, available):
            types[name] = _arrow_type(name, column.dtype)
            if column.unique:
                unique.append([name])
            schema.columns[name] = plain = copy.deepcopy(column)
            plain.name, plain.dtype = name, None
            plain.regex = plain.unique = plain.coerce = plain.drop_invalid_rows = False
    for names in unique:
        for name in names:
            find_column(name, available)
            types.setdefault(name, None)

    named = {name.lower() for name in types}
    unnamed = [name for name in user_columns if name.lower() not in named]
    if original.strict is True and unnamed:
        raise InputError(
            f"the schema is strict, but the records also have: {', '.join(unnamed)}. "
            "Add those columns to it, or remove `strict`."
        )
    schema.strict = schema.ordered = schema.coerce = schema.drop_invalid_rows = False
    schema.unique = None
    return UserSchema(schema, _library_of(original) == "pandas", types, unique)


def find_column(name: str, available: Sequence[str]) -> str:
    """Return the dataset's spelling of a column's name, or raise an `InputError` with a hint."""
    for spelling in available:
        if spelling.lower() == name.lower():
            return spelling
    raise InputError(f'no record has a column "{name}". {suggest(name, available)}')


def _library_of(schema: object) -> str | None:
    modules = (base.__module__ for base in type(schema).__mro__)
    return next((_LIBRARIES[module] for module in modules if module in _LIBRARIES), None)


def _matching_names(key: str, column: Any, available: Sequence[str]) -> list[str]:
    """Return the columns that one entry of the schema applies to."""
    if column.regex:
        names = [name for name in available if re.match(key, name, re.IGNORECASE)]
    else:
        names = [key for name in available if name.lower() == key.lower()]
    if column.required and not names:
        raise InputError(f'no record has a column "{key}". {suggest(key, available)}')
    return names


def _jointly_unique_columns(schema: Any) -> list[Sequence[str]]:
    """Return the schema's own `unique`, which is one list of columns or several, as a list of lists."""
    if not schema.unique:
        return []
    return [list(schema.unique)] if isinstance(schema.unique[0], str) else list(schema.unique)


def _arrow_type(column_name: str, dtype: Any) -> pa.DataType | None:
    """Return the Arrow type in which a column with this pandera type is checked, or None for the dataset's type."""
    name = str(dtype).lower()
    if dtype is None or name == "object":
        return None
    if integer := re.match(r"u?int(8|16|32|64)", name):
        return pa.type_for_alias(integer[0])
    if name.startswith(("float", "double")):
        return pa.float64()
    if name.startswith("bool"):
        return pa.bool_()
    if name.startswith("str") and not name.startswith("struct"):
        return pa.string()
    if name.startswith("categor") and getattr(dtype, "categories", None) is None:
        return pa.string()
    if name.startswith(("datetime", "timestamp")):
        has_zone = getattr(dtype, "tz", None) or getattr(dtype.type, "time_zone", None)
        return pa.timestamp("us", "UTC" if has_zone else None)
    if name.startswith("date"):
        return pa.date32()
    raise InputError(
        f'the column "{column_name}" has the type {dtype}, which can\'t be read from text. Use int, float, bool, str, '
        "a date or a datetime. Lists and objects are str, holding JSON, and `Check.isin` checks categories."
    )


def _to_pandas(table: pa.Table) -> Any:
    """Convert a table, with nullable types for integers and booleans so that no null changes a column's type."""
    import pandas as pd  # type: ignore[import-untyped]

    def nullable_type(arrow_type: pa.DataType) -> Any:
        if pa.types.is_integer(arrow_type):
            return pd.UInt64Dtype() if arrow_type == pa.uint64() else pd.Int64Dtype()
        return pd.BooleanDtype() if arrow_type == pa.bool_() else None

    return table.to_pandas(types_mapper=nullable_type)


def _failed_pandas_rows(error: SchemaError, row_count: int) -> pa.Array | None:
    """Return which rows failed a pandas check, or None if its result is not about rows."""
    passes = error.check_output
    if not hasattr(passes, "index") or passes.index.dtype.kind != "i" or error.check.groupby is not None:
        return None
    passes = passes.astype("boolean").fillna(error.check.ignore_na)
    if passes.ndim == 2:
        passes = passes.all(axis="columns")
    failed = np.isin(np.arange(row_count), passes.index[~passes])
    return booleans(failed) if failed.any() else None


def _failed_arrow_rows(error: SchemaError, table: pa.Table) -> pa.Array | None:
    """Return which rows failed an Arrow check, or None if its result is not about rows."""
    output = error.check_output
    if isinstance(error.failure_cases, bool):
        return None
    if isinstance(output, narwhals.Expr):  # pandera's built-in checks give an expression that is yet to be evaluated.
        output = narwhals.from_native(table).select(check_output=output)
    passes = contiguous(output.to_native()["check_output"])
    return pc.invert(passes.fill_null(error.check.ignore_na)) if len(passes) == len(table) else None


def _explain_values(values: pa.ChunkedArray, failed: pa.Array, column: str, check_name: str, problem: str) -> pa.Array:
    """Return a detail that quotes the value for each failed row, and null for the others."""
    details = []
    for value in values.filter(failed).to_pylist():
        quoted = f'"{shorten(value)}"' if isinstance(value, str) else value
        message = f"{column} is {'missing' if value is None else quoted}, which {problem}"
        details.append(format_detail(message, column, check_name))
    return pc.replace_with_mask(pa.nulls(len(values), pa.string()), failed, strings(details))
