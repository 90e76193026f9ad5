"""Read the tables, columns and keys that a database declares."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from goldline.gold.answers import Cell
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import quote_name

_MAX_SAMPLED_ROWS = 1000
_MAX_SAMPLING_STEPS = 5_000_000


@dataclass(frozen=True)
class Column:
    """A column of a table or view."""

    name: str
    type: str
    """The declared type, which may be empty."""

    @property
    def affinity(self) -> str:
        """The type that SQLite converts this column's values to: `number`, `text` or `none`."""
        declared = self.type.upper()
        if "INT" in declared:
            return "number"
        if any(word in declared for word in ("CHAR", "CLOB", "TEXT")):
            return "text"
        return "none" if "BLOB" in declared or not declared else "number"


@dataclass(frozen=True)
class ForeignKey:
    """A declaration that `columns` refer to `parent_columns` of `parent_table`."""

    columns: tuple[str, ...]
    parent_table: str
    parent_columns: tuple[str, ...]
    """This is empty if the declaration names no columns and the parent table has no primary key to default to."""


@dataclass(frozen=True)
class Table:
    """A table or view."""

    name: str
    is_view: bool
    columns: tuple[Column, ...]
    primary_key: tuple[str, ...]
    foreign_keys: tuple[ForeignKey, ...]

    def find_column(self, name: str) -> Column | None:
        """Return the column with this name, ignoring case."""
        return next((column for column in self.columns if column.name.lower() == name.lower()), None)


@dataclass(frozen=True)
class Catalog:
    """All the tables and views of a database."""

    tables: tuple[Table, ...]

    def find_table(self, name: str) -> Table | None:
        """Return the table or view with this name, ignoring case."""
        return self._tables_by_name.get(name.lower())

    @cached_property
    def _tables_by_name(self) -> dict[str, Table]:
        return {table.name.lower(): table for table in self.tables}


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


def read_catalog(sandbox: Sandbox) -> Catalog:
    """Read every table and view that a query can use, in schema order. SQLite's internal tables are left out."""
    tables = [
        _read_table(sandbox, entry.name, is_view=entry.type == "view")
        for lower_name, entry in sandbox.schema.items()
        if not lower_name.startswith("sqlite_")
    ]
    declared = Catalog(tuple(table for table in tables if table.columns))
    resolved = [
        replace(table, foreign_keys=tuple(_resolve_foreign_key(key, declared) for key in table.foreign_keys))
        for table in declared.tables
    ]
    return Catalog(tuple(resolved))


def _read_table(sandbox: Sandbox, name: str, is_view: bool) -> Table:
    all_columns = [_ColumnInfo(*row) for row in sandbox.run_pragma("table_xinfo", name)]
    columns = [column for column in all_columns if column.hidden != 1]
    key_columns = [column for column in columns if column.primary_key_position]
    key_columns.sort(key=lambda column: column.primary_key_position)
    return Table(
        name,
        is_view,
        columns=tuple(Column(column.name, column.type) for column in columns),
        primary_key=tuple(column.name for column in key_columns),
        foreign_keys=_read_foreign_keys(sandbox, name),
    )


def _read_foreign_keys(sandbox: Sandbox, table_name: str) -> tuple[ForeignKey, ...]:
    """Read a table's foreign keys in the order in which they are declared."""
    rows = [_ForeignKeyInfo(*row[:5]) for row in sandbox.run_pragma("foreign_key_list", table_name)]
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


def sample_values(sandbox: Sandbox, table: str, column: str, count: int) -> list[Cell]:
    """Return up to `count` distinct values from a column's first rows, or none if a view is too slow to read."""
    sql = f"""
        SELECT DISTINCT value
        FROM (SELECT source.{quote_name(column)} AS value FROM {quote_name(table)} AS source LIMIT {_MAX_SAMPLED_ROWS})
        WHERE value IS NOT NULL LIMIT {count:d}"""
    try:
        return [value for (value,) in sandbox.run(sql, max_steps=_MAX_SAMPLING_STEPS).rows]
    except QueryError:
        return []
