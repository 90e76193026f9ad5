"""The tables, columns and keys that a database declares."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

from goldline.gold.answers import Cell
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.spelling import quote

__all__ = ["Catalog", "Column", "ForeignKey", "Table", "quote", "read_catalog", "sample_values"]

_SAMPLED_ROWS = 1000
_SAMPLING_STEPS = 5_000_000


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    """As declared; it may be empty."""

    @property
    def affinity(self) -> str:
        """What SQLite converts a value to: a `number`, `text`, or `none`."""
        declared = self.type.upper()
        if "INT" in declared:
            return "number"
        if any(word in declared for word in ("CHAR", "CLOB", "TEXT")):
            return "text"
        return "none" if "BLOB" in declared or not declared else "number"


@dataclass(frozen=True)
class ForeignKey:
    columns: tuple[str, ...]
    table: str
    references: tuple[str, ...]
    """Empty if the key names no columns and `table` has no primary key to stand for them."""


@dataclass(frozen=True)
class Table:
    name: str
    is_view: bool
    columns: tuple[Column, ...]
    primary_key: tuple[str, ...]
    foreign_keys: tuple[ForeignKey, ...]

    def column(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name.lower() == name.lower()), None)


@dataclass(frozen=True)
class Catalog:
    tables: tuple[Table, ...]

    def table(self, name: str) -> Table | None:
        return self._by_name.get(name.lower())

    @cached_property
    def _by_name(self) -> dict[str, Table]:
        return {table.name.lower(): table for table in self.tables}


def read_catalog(sandbox: Sandbox) -> Catalog:
    """Every table and view that a query can read, in the schema's order, without SQLite's own."""
    entries = (entry for key, entry in sandbox.schema.items() if not key.startswith("sqlite_"))
    tables = (_read_table(sandbox, name, kind == "view") for name, kind, _ in entries)
    declared = Catalog(tuple(table for table in tables if table.columns))
    return Catalog(
        tuple(
            replace(table, foreign_keys=tuple(_completed(key, declared) for key in table.foreign_keys))
            for table in declared.tables
        )
    )


def _read_table(sandbox: Sandbox, name: str, is_view: bool) -> Table:
    # Generated columns are listed as hidden 2 and 3; 1 is a virtual table's argument.
    listed = [(row[5], Column(row[1], row[2])) for row in sandbox.pragma("table_xinfo", name) if row[6] != 1]
    primary_key = tuple(column.name for place, column in sorted(listed, key=lambda pair: pair[0]) if place)
    # SQLite numbers foreign keys from the last declared.
    links = sorted(sandbox.pragma("foreign_key_list", name), key=lambda row: (-row[0], row[1]))
    keys = [list(rows) for _, rows in groupby(links, key=lambda row: row[0])]
    foreign_keys = tuple(
        ForeignKey(tuple(row[3] for row in key), key[0][2], tuple(row[4] for row in key if row[4] is not None))
        for key in keys
    )
    return Table(name, is_view, tuple(column for _, column in listed), primary_key, foreign_keys)


def _completed(key: ForeignKey, catalog: Catalog) -> ForeignKey:
    """The key with its target spelled as the target itself is, and an implied primary key written out."""
    if not (target := catalog.table(key.table)):
        return key
    references = tuple(column.name if (column := target.column(name)) else name for name in key.references)
    return ForeignKey(key.columns, target.name, references or target.primary_key)


def sample_values(sandbox: Sandbox, table: str, column: str, count: int) -> list[Cell]:
    """Up to `count` different values from a column's first rows; none from a view too costly to read."""
    sql = f"""
        SELECT DISTINCT value
        FROM (SELECT source.{quote(column)} AS value FROM {quote(table)} AS source LIMIT {_SAMPLED_ROWS})
        WHERE value IS NOT NULL LIMIT {count:d}"""
    try:
        return [value for (value,) in sandbox.run(sql, steps=_SAMPLING_STEPS).rows]
    except QueryError:
        return []
