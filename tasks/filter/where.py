"""Apply the recipe's `where`, which is a DuckDB expression over the columns of one record."""

import re
from collections.abc import Sequence

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks, user_columns
from goldline.errors import InputError
from goldline.kinds.fields import Field
from goldline.kinds.protocol import Kind
from goldline.progress import Progress

VOLATILE_FUNCTIONS = """
    SELECT function_name FROM duckdb_functions() GROUP BY ALL HAVING bool_and(stability != 'CONSISTENT')
"""
"""Lists the functions whose result can change between calls.

Date functions are not among them: only some of their overloads depend on the time zone, which is fixed to UTC.
"""
_CLOCK_FUNCTIONS = {"age", "ago", "pg_conf_load_time", "pg_postmaster_start_time"}
_VOLATILE_KEYWORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp", "over"}


def record_columns(
    rows: pa.Table, fields: Sequence[Field], types: user_columns.ColumnTypes, derived_columns: Sequence[str] = ()
) -> pa.Table:
    """Return the records as the user knows them: the fields, their own columns, and then other names for these.

    A user column goes by its name in the file, and also by the name that the dataset stores it under, such as
    `source_`. The file's name is `source_file`, and also `source` unless the user has a column of that name.
    `derived_columns` are those that the kind adds to the dataset.
    """
    # A field that is only a part of another is also among the user's columns, where it has its own type.
    columns = {field.name: rows[field.name] for field in fields if not field.part_of}
    typed = user_columns.read_typed(rows, types)
    columns |= {name: typed[original] for original, name in user_columns.avoid_names(columns, types).items()}
    kind_columns = [*(field.name for field in fields if field.stored), *derived_columns]
    stored_names = user_columns.choose_stored_names(types, kind_columns)
    aliases = {name: typed[original] for original, name in stored_names.items()}
    aliases |= {alias: rows[field.name] for field in fields for alias in field.column_names}
    aliases |= dict.fromkeys(["source", _name_file_column(types)], rows["source"])
    taken = {name.lower() for name in columns}
    return pa.table(columns | {name: column for name, column in aliases.items() if name.lower() not in taken})


def warn_if_source_is_ambiguous(where: str | None, types: user_columns.ColumnTypes, progress: Progress) -> None:
    """Warn if `where` says `source` and the user has such a column, since `goldline query` means the file by it."""
    own_name = next((name for name in types if name.lower() == "source"), None)
    if own_name and re.search(r"\bsource\b", re.sub(r"'[^']*'", "", where or ""), re.IGNORECASE):
        progress.warn(
            f"In `where`, `source` is your own column, but in the dataset it is the file's name. Write "
            f"`{user_columns.choose_stored_names(types, ())[own_name]}` for your column, or "
            f"`{_name_file_column(types)}` for the file's name."
        )


def _name_file_column(types: user_columns.ColumnTypes) -> str:
    return user_columns.avoid_names(types, ["source_file"])["source_file"]


def apply_where(rows: pa.Table, where: str, kind: Kind, types: user_columns.ColumnTypes) -> pa.Table:
    """Drop each row for which the expression is false or null."""
    is_kept = marks.is_kept(rows).combine_chunks()
    # Invalid records are left out, because their values could make the expression fail.
    records = record_columns(rows, kind.fields, types, kind.derived_columns).filter(is_kept)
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
