"""The user's own columns: those of a source that are not among the kind's fields.

Shards hold these columns as text. Each column gets one type for the whole dataset once every record has been read,
so the type never depends on which records came first.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from goldline.schemas.tables import ROWS, SEQUENCES
from goldline.sources.cells import as_sql_column, is_nested

PREFIX = "extra."
"""Starts the name of such a column in a shard, so that it can't collide with one of Goldline's."""

ColumnTypes: TypeAlias = Mapping[str, str]
"""The type of each column: `null`, `bool`, `int64`, `float64`, `string`, or `json` for lists and objects.

A column of integers is `long` instead of `int64` if it has some that a float can't hold exactly.
"""

_RESERVED_NAMES = (*ROWS.names, "input_ids", "labels", "fate", SEQUENCES)
"""The columns that every dataset stores, and those that exports and `goldline query` add."""
_MAX_EXACT_FLOAT = 2**53


def type_name(column: pa.Array) -> str:
    """Return the narrowest of the types in `ColumnTypes` that holds a column's values."""
    values = as_sql_column(column)
    arrow_type = values.type
    if column.null_count == len(column):
        return "null"
    if pc.sum(is_nested(column)).as_py() == len(column) - column.null_count:
        return "json"
    if pa.types.is_integer(arrow_type) and arrow_type != pa.uint64():
        extremes = pc.min_max(values).as_py().values()
        return "int64" if all(abs(value or 0) <= _MAX_EXACT_FLOAT for value in extremes) else "long"
    if pa.types.is_floating(arrow_type):
        return "float64"
    return "bool" if pa.types.is_boolean(arrow_type) else "string"


def merge_types(all_types: Iterable[ColumnTypes]) -> ColumnTypes:
    """Return, for each column, a type that fits every batch of records.

    Names that differ only in case are one column, which takes the spelling that sorts last.
    """
    seen: dict[str, set[str]] = {}
    spellings: dict[str, str] = {}
    for types in all_types:
        for name, column_type in types.items():
            key = name.lower()
            seen.setdefault(key, set()).update({column_type} - {"null"})
            spellings[key] = max(name, spellings.get(key, name))
    return {spellings[key]: _common_type(seen[key]) for key in sorted(seen, key=spellings.__getitem__)}


def separate_case_collisions(columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Add `_` to a column's name where one record has values under two names that differ only in case."""
    renamed: dict[str, pa.Array] = {}
    for name in sorted(columns, reverse=True):
        column = columns[name]
        while name in renamed or _collides(name, column, renamed):
            name += "_"
        renamed[name] = column
    return renamed


def read_typed(rows: pa.Table, types: ColumnTypes) -> dict[str, pa.ChunkedArray]:
    """Return every user column of the dataset with its type. A column that these rows lack is all null."""
    nulls = pa.chunked_array([pa.nulls(len(rows), pa.string())])
    typed = {}
    for name, column_type in types.items():
        spellings = [rows[stored] for stored in rows.column_names if stored.lower() == PREFIX + name.lower()]
        text = pc.coalesce(*spellings, nulls)
        typed[name] = (
            text if column_type in ("null", "json") else text.cast("int64" if column_type == "long" else column_type)
        )
    return typed


def choose_stored_names(names: Collection[str], kind_columns: Iterable[str]) -> dict[str, str]:
    """Return the name under which a dataset stores each user column, given the columns that its kind stores."""
    return avoid_names([*_RESERVED_NAMES, *kind_columns], names)


def avoid_names(taken: Iterable[str], names: Collection[str]) -> dict[str, str]:
    """Map each name to itself, or if it is taken, whatever its case, to itself with as many `_` as make it free."""
    unavailable = {"", *map(str.lower, taken)}
    used = unavailable | set(map(str.lower, names))
    renamed = {}
    for name in names:
        new_name = name
        if name.lower() in unavailable:
            while new_name.lower() in used:
                new_name += "_"
            used.add(new_name.lower())
        renamed[name] = new_name
    return renamed


def _collides(name: str, column: pa.Array, others: Mapping[str, pa.Array]) -> bool:
    """Return whether some record has a value in this column and in another whose name differs only in case."""
    return any(
        other_name.lower() == name.lower() and pc.any(pc.and_(column.is_valid(), other.is_valid())).as_py()
        for other_name, other in others.items()
    )


def _common_type(types: set[str]) -> str:
    if len(types) < 2:
        return next(iter(types), "null")
    if types == {"int64", "long"}:
        return "long"
    return "float64" if types == {"int64", "float64"} else "string"
