"""The recipe's `where`: a DuckDB expression over one record."""

import re
from collections.abc import Sequence

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks, user_columns
from goldline.errors import InputError
from goldline.kinds.fields import Field

UNSTEADY = """
    SELECT function_name FROM duckdb_functions() GROUP BY ALL HAVING bool_and(stability != 'CONSISTENT')
"""
"""A date function is unsteady only for a time zone's sake, and the zone is fixed."""
_CLOCK_CALLS = {"age", "ago", "pg_conf_load_time", "pg_postmaster_start_time"}
_CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}


def record_columns(rows: pa.Table, fields: Sequence[Field], types: user_columns.Types) -> pa.Table:
    """A record as its owner knows it: the fields under all their names, and its own columns."""
    columns = {field.name: rows[field.name] for field in fields}
    columns |= user_columns.beside(columns, user_columns.typed(rows, types))
    taken = set(map(str.lower, columns))
    aliases = {alias: rows[field.name] for field in fields for alias in field.known_as}
    others = aliases | {"source": rows["source"]}
    return pa.table(columns | {name: column for name, column in others.items() if name not in taken})


def drop_unwanted(rows: pa.Table, where: str, fields: Sequence[Field], types: user_columns.Types) -> pa.Table:
    records = record_columns(rows, fields, types)
    with duckdb.connect(config={"enable_external_access": False}) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        _refuse_unsteady(where, _CLOCK_CALLS | {name for (name,) in connection.sql(UNSTEADY).fetchall()})
        try:
            # Cells of an invalid record need not be fit for the expression.
            valid = connection.from_arrow(records.filter(marks.is_kept(rows)))
            result = valid.select(duckdb.SQLExpression(where)).to_arrow_table()
        except duckdb.Error as error:
            listed = ", ".join(f"{field.name} ({field.type})" for field in records.schema)
            raise InputError(f"`where` fails: {str(error).splitlines()[0]}\nThe columns are: {listed}.") from None
    kept = marks.is_kept(rows).combine_chunks()
    if result.schema.types != [pa.bool_()] or len(result) != pc.sum(kept).as_py():
        raise InputError("`where` must be true or false for each record, such as `year >= 2020`. Mend it.")
    holds = pc.replace_with_mask(kept, kept, pc.fill_null(result.column(0), False).combine_chunks())
    return marks.drop(rows, "filter", "where", pc.if_else(holds, None, f"Not true of it: {where}"))


def _refuse_unsteady(where: str, functions: set[str]) -> None:
    code = re.sub(r"""'[^']*'|"(\w+)"(?=\s*\()|"[^"]*\"""", r"\1", where).lower()
    calls, words = set(re.findall(r"(\w+)\s*\(", code)), set(re.findall(r"\w+", code))
    for name in sorted(calls & (functions | {"over"}) | words & (_CLOCKS | {"over"})):
        raise InputError(
            f"`where` uses {name}, so it depends on more than the record, and a version could not be built "
            "again. Write a fixed value, or sample with `hash(question) % 10 = 0`."
        )
