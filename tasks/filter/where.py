"""Apply the recipe's `where`, which is a DuckDB expression over the columns of one record."""

import re
from collections.abc import Sequence

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks, user_columns
from goldline.errors import InputError
from goldline.kinds.fields import Field

VOLATILE_FUNCTIONS = """
    SELECT function_name FROM duckdb_functions() GROUP BY ALL HAVING bool_and(stability != 'CONSISTENT')
"""
"""Date functions are not among them: only some of their overloads depend on the time zone, which is fixed to UTC."""
_CLOCK_FUNCTIONS = {"age", "ago", "pg_conf_load_time", "pg_postmaster_start_time"}
_VOLATILE_KEYWORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp", "over"}


def record_columns(rows: pa.Table, fields: Sequence[Field], types: user_columns.ColumnTypes) -> pa.Table:
    """Return the records as the user knows them: the fields under all their names, their own columns, and `source`."""
    columns = {field.name: rows[field.name] for field in fields}
    columns |= user_columns.avoid_names(columns, user_columns.read_typed(rows, types))
    taken = {name.lower() for name in columns}
    aliases = {alias: rows[field.name] for field in fields for alias in field.column_names} | {"source": rows["source"]}
    return pa.table(columns | {name: column for name, column in aliases.items() if name not in taken})


def apply_where(rows: pa.Table, where: str, fields: Sequence[Field], types: user_columns.ColumnTypes) -> pa.Table:
    """Drop each row for which the expression is false or null."""
    is_kept = marks.is_kept(rows).combine_chunks()
    # Invalid records are left out, because their values could make the expression fail.
    records = record_columns(rows, fields, types).filter(is_kept)
    with duckdb.connect(config={"enable_external_access": False}) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        _refuse_volatile(where, _CLOCK_FUNCTIONS | {name for (name,) in connection.sql(VOLATILE_FUNCTIONS).fetchall()})
        try:
            result = connection.from_arrow(records).select(duckdb.SQLExpression(where)).to_arrow_table()
        except duckdb.Error as error:
            columns = ", ".join(f"{column.name} ({column.type})" for column in records.schema)
            raise InputError(f"`where` fails: {str(error).splitlines()[0]}\nThe columns are: {columns}.") from None
    if result.schema.types != [pa.bool_()] or len(result) != len(records):
        raise InputError("`where` must be true or false for each record, such as `year >= 2020`. Fix it.")
    passes = pc.replace_with_mask(is_kept, is_kept, pc.fill_null(result.column(0), False).combine_chunks())
    return marks.drop(rows, "filter", "where", pc.if_else(passes, None, f"Not true of it: {where}"))


def _refuse_volatile(where: str, volatile_functions: set[str]) -> None:
    """Refuse an expression that uses the clock, random numbers or a window over other rows."""
    # String literals and quoted column names are removed. A quoted function name is kept without its quotes.
    code = re.sub(r"""'[^']*'|"(\w+)"(?=\s*\()|"[^"]*\"""", r"\1", where).lower()
    calls, words = set(re.findall(r"(\w+)\s*\(", code)), set(re.findall(r"\w+", code))
    if volatile := (calls & volatile_functions) | (words & _VOLATILE_KEYWORDS):
        raise InputError(
            f"`where` uses {min(volatile)}, so it depends on more than the record, and a version could not be built "
            "again. Write a fixed value, or sample with `hash(question) % 10 = 0`."
        )
