"""The tables, columns and keys that a database declares. Each engine's sandbox reads its own catalog."""

from dataclasses import dataclass
from functools import cached_property

from goldline.gold.sql_text import DialectName, quote_if_needed, quote_name


@dataclass(frozen=True)
class Column:
    """A column of a table or view."""

    name: str
    type: str
    """The declared type. On SQLite it may be empty."""
    not_null: bool = False
    comment: str | None = None
    """The text of PostgreSQL's COMMENT ON COLUMN."""
    category: str | None = None
    """On PostgreSQL, the type's `typcategory`: N for numbers, S for strings, D for dates and times, and so on."""
    enum_values: tuple[str, ...] = ()

    @property
    def affinity(self) -> str:
        """The kind of the column's values, which on SQLite they are converted to: `number`, `text` or `none`."""
        if self.category:
            return {"N": "number", "S": "text"}.get(self.category, "none")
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
    """The name, which is unique in the catalog. It is `schema.table` for a table that is not on the search path."""
    is_view: bool
    columns: tuple[Column, ...]
    primary_key: tuple[str, ...]
    foreign_keys: tuple[ForeignKey, ...]
    schema: str | None = None
    """The PostgreSQL schema that holds the table."""
    is_qualified: bool = False
    """Whether a query must name the schema."""
    unique_keys: tuple[tuple[str, ...], ...] = ()
    """On PostgreSQL, the columns of each unique index that covers all rows, apart from the primary key's."""
    comment: str | None = None
    """The text of PostgreSQL's COMMENT ON TABLE."""

    @property
    def bare_name(self) -> str:
        """The name without its schema."""
        return self.name.removeprefix(f"{self.schema}.") if self.is_qualified else self.name

    @property
    def name_parts(self) -> tuple[str, ...]:
        """The names that a query needs to refer to the table: its own, after its schema's if that is needed."""
        return (self.schema, self.bare_name) if self.schema and self.is_qualified else (self.name,)

    @property
    def quoted(self) -> str:
        """The name as SQL."""
        return ".".join(map(quote_name, self.name_parts))

    def format_name(self, dialect: DialectName) -> str:
        """Write the name as a person would in a query, with its schema and with quotes only where they are needed."""
        return ".".join(quote_if_needed(part, dialect) for part in self.name_parts)

    def find_column(self, name: str) -> Column | None:
        """Return the column with this name, or else one whose name differs only in case."""
        return self._columns_by_name.get(name) or self._columns_by_name.get(name.lower())

    @cached_property
    def _columns_by_name(self) -> dict[str, Column]:
        columns = self.columns[::-1]
        return {column.name.lower(): column for column in columns} | {column.name: column for column in columns}


@dataclass(frozen=True)
class Catalog:
    """All the tables and views of a database."""

    tables: tuple[Table, ...]

    def find_table(self, name: str, schema: str | None = None) -> Table | None:
        """Return the table or view with this name, or else one whose name differs only in case.

        `schema` is ignored on SQLite, where it can only be `main`.
        """
        if schema and self.tables and self.tables[0].schema:
            name = f"{schema}.{name}"
        return self._tables_by_name.get(name) or self._tables_by_name.get(name.lower())

    @cached_property
    def bare_names(self) -> frozenset[str]:
        """The lowercase name of every table and view, without its schema."""
        return frozenset(table.bare_name.lower() for table in self.tables)

    @cached_property
    def _tables_by_name(self) -> dict[str, Table]:
        exact = {f"{table.schema}.{table.bare_name}": table for table in self.tables if table.schema}
        exact |= {table.name: table for table in self.tables}
        return {name.lower(): table for name, table in exact.items()} | exact
