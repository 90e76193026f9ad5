"""Read the tables, columns and keys that a SQLite database declares."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from goldline.gold.answers import Cell
from goldline.gold.catalog import Catalog, Column, ForeignKey, Table
from goldline.gold.sandbox import SchemaEntry

RunPragma: TypeAlias = Callable[[str, str], list[Any]]
"""`SqliteSandbox.run_pragma`."""


class _ColumnInfo(NamedTuple):
    """A row of `PRAGMA table_xinfo`."""

    id: int
    name: str
    type: str
    not_null: int
    default: Cell
    primary_key_position: int
    """The column's position in the primary key, from 1, or 0 if it is not part of the key."""
    hidden: int
    """1 marks an argument of a virtual table. 2 and 3 mark generated columns, which a query can read."""


class _ForeignKeyInfo(NamedTuple):
    """The leading fields of a row of `PRAGMA foreign_key_list`, which has one row for each column of each key."""

    key_id: int
    position: int
    parent_table: str
    column: str
    parent_column: str | None


def read_catalog(schema: Mapping[str, SchemaEntry], run_pragma: RunPragma) -> Catalog:
    """Read every table and view that a query can use, in schema order. SQLite's internal tables are left out."""
    tables = [
        _read_table(run_pragma, entry.name, is_view=entry.type == "view")
        for lower_name, entry in schema.items()
        if not lower_name.startswith("sqlite_")
    ]
    declared = Catalog(tuple(table for table in tables if table.columns))
    resolved = [
        replace(table, foreign_keys=tuple(_resolve_foreign_key(key, declared) for key in table.foreign_keys))
        for table in declared.tables
    ]
    return Catalog(tuple(resolved))


def _read_table(run_pragma: RunPragma, name: str, is_view: bool) -> Table:
    all_columns = [_ColumnInfo(*row) for row in run_pragma("table_xinfo", name)]
    columns = [column for column in all_columns if column.hidden != 1]
    key_columns = [column for column in columns if column.primary_key_position]
    key_columns.sort(key=lambda column: column.primary_key_position)
    return Table(
        name,
        is_view,
        columns=tuple(Column(column.name, column.type, not_null=bool(column.not_null)) for column in columns),
        primary_key=tuple(column.name for column in key_columns),
        foreign_keys=_read_foreign_keys(run_pragma, name),
    )


def _read_foreign_keys(run_pragma: RunPragma, table_name: str) -> tuple[ForeignKey, ...]:
    """Read a table's foreign keys in the order in which they are declared."""
    rows = [_ForeignKeyInfo(*row[:5]) for row in run_pragma("foreign_key_list", table_name)]
    # SQLite numbers foreign keys in reverse order of declaration.
    rows.sort(key=lambda row: (-row.key_id, row.position))
    keys = []
    for _, group in groupby(rows, key=lambda row: row.key_id):
        key_rows = list(group)
        columns = tuple(row.column for row in key_rows)
        parent_columns = tuple(row.parent_column for row in key_rows if row.parent_column is not None)
        keys.append(ForeignKey(columns, key_rows[0].parent_table, parent_columns))
    return tuple(keys)


def _resolve_foreign_key(key: ForeignKey, catalog: Catalog) -> ForeignKey:
    """Spell the key's parent table and columns as the parent does. Omitted columns become its primary key."""
    parent = catalog.find_table(key.parent_table)
    if parent is None:
        return key
    parent_columns = []
    for name in key.parent_columns:
        column = parent.find_column(name)
        parent_columns.append(column.name if column else name)
    return ForeignKey(key.columns, parent.name, tuple(parent_columns) or parent.primary_key)
