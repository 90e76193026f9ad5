"""In-memory copies of a real database's schema, into which generated rows are loaded."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from goldline.gold.catalog import Column, Table
from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.sandbox import Sandbox
from goldline.gold.sql_text import quote_name, tokenize_sql
from goldline.gold.suites.interface import MAX_TEXT_LENGTH, InlinedQuery, Schema, StoredTable
from goldline.gold.suites.suite import Tables

_MAX_BLOB_LENGTH = 16
_STORAGE_SUFFIXES = (
    *("data", "idx", "content", "docsize", "config", "segments", "segdir", "stat"),
    *("node", "parent", "rowid"),
)
"""SQLite's full-text and R-tree tables keep their rows in ordinary tables whose names end like this."""
_INDEXES = "SELECT tbl_name, sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL ORDER BY rowid"


@dataclass(frozen=True)
class SqliteSchema(Schema):
    """The statements that recreate a database without its rows and triggers. All keys are lowercase names."""

    tables: dict[str, list[str]]
    """The CREATE statements of each ordinary table and its indexes."""
    views: dict[str, str]
    unsupported: frozenset[str]
    """The tables for which no rows are generated: virtual tables, the tables that store them, and SQLite's own."""

    def find_names(self, sql: str) -> set[str]:
        """Return the tables and views that a query may read, directly or through views, judging by its words."""
        names: set[str] = set()
        pending = [sql]
        while pending:
            for token in tokenize_sql(pending.pop()):
                name = token.lower if token.kind == "word" else token.unquoted.lower()
                if name in self.tables or name in self.unsupported:
                    names.add(name)
                elif name in self.views and name not in names:
                    names.add(name)
                    pending.append(self.views[name])
        return names

    def list_stored_tables(self, sandbox: Sandbox) -> Iterator[StoredTable]:
        assert isinstance(sandbox, SqliteSandbox)
        with closing(connect_in_memory(self, self.tables)) as connection:
            created = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        for table in sandbox.catalog.tables:
            if table.name in created:
                generated = {row[1] for row in sandbox.run_pragma("table_xinfo", table.name) if row[6]}
                columns = [column for column in table.columns if column.name not in generated]
                outputs = ", ".join(map(_write_sample, columns))
                yield StoredTable(table, columns, _read_declared_keys(sandbox, table), outputs)

    def inline(self, sandbox: Sandbox, sql: str) -> InlinedQuery:
        names = sandbox.tables_read(sql)
        tables = sorted(name for name in names if name.lower() not in self.views)
        reads_views = len(tables) < len(names)
        return InlinedQuery(sandbox.freeze_clock(sandbox.expand_views(sql) if reads_views else sql), tables)


def read_sqlite_schema(sandbox: SqliteSandbox) -> SqliteSchema:
    """Read the CREATE statements of the sandbox's database."""
    entries = sandbox.schema
    virtual = [name for name, entry in entries.items() if entry.sql.upper().startswith("CREATE VIRTUAL")]
    storage = {f"{name}_{suffix}" for name in virtual for suffix in _STORAGE_SUFFIXES}
    unsupported = {name for name in entries if name in virtual or name in storage or name.startswith("sqlite_")}
    views = {name: entry.sql for name, entry in entries.items() if entry.type == "view"}
    tables = {name: [entry.sql] for name, entry in entries.items() if name not in views and name not in unsupported}
    for table, sql in sandbox.run(_INDEXES).rows if tables else ():
        tables.get(str(table).lower(), []).append(str(sql))
    return SqliteSchema(tables, views, frozenset(unsupported - views.keys()))


def connect_in_memory(schema: SqliteSchema, tables: Iterable[str], cached_statements: int = 0) -> sqlite3.Connection:
    """Open a database that has the schema's views and these tables, all empty."""
    connection = sqlite3.connect(
        ":memory:", isolation_level=None, cached_statements=cached_statements, check_same_thread=False
    )
    connection.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
    connection.execute("PRAGMA temp_store = MEMORY")
    for sql in [*(sql for name in tables for sql in schema.tables[name.lower()]), *schema.views.values()]:
        # A statement may need a function or a collation that only the application which wrote it has.
        with suppress(sqlite3.OperationalError, UnicodeError):
            connection.execute(sql)
    return connection


def replace_rows(connection: sqlite3.Connection, tables: Tables) -> None:
    """Replace the rows that the previous call loaded. They are never committed, so a rollback removes them."""
    connection.rollback()
    connection.execute("BEGIN")
    for name, rows in tables.items():
        if rows:
            placeholders = ",".join("?" * len(rows[0]))
            # OR ABORT overrides a table's own rule for conflicts, which could drop a row without an error.
            connection.executemany(f"INSERT OR ABORT INTO {quote_name(name)} VALUES ({placeholders})", rows)


def _read_declared_keys(sandbox: SqliteSandbox, table: Table) -> list[tuple[str, ...]]:
    """Return the primary key and the columns of each unique index. An index on expressions has None among them."""
    keys = [table.primary_key] if table.primary_key else []
    for _, index, is_unique, _, is_partial in sandbox.run_pragma("index_list", table.name):
        if is_unique and not is_partial:
            keys.append(tuple(name for _, _, name in sandbox.run_pragma("index_info", index)))
    return list(dict.fromkeys(keys))


def _write_sample(column: Column) -> str:
    """Read a cell as it is, but with a long value shortened."""
    name = quote_name(column.name)
    return (
        f"CASE typeof({name}) WHEN 'text' THEN substr({name}, 1, {MAX_TEXT_LENGTH})"
        f" WHEN 'blob' THEN substr({name}, 1, {_MAX_BLOB_LENGTH}) ELSE {name} END"
    )
