"""In-memory copies of a real database's schema, into which generated rows are loaded."""

import math
import sqlite3
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from goldline.errors import InputError
from goldline.gold.answers import Cell, to_literal
from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.sandbox import Sandbox
from goldline.gold.sql_text import quote_name, tokenize_sql
from goldline.gold.suites.suite import Tables

_STORAGE_SUFFIXES = (
    "data",
    "idx",
    "content",
    "docsize",
    "config",
    "segments",
    "segdir",
    "stat",
    "node",
    "parent",
    "rowid",
)
"""SQLite's full-text and R-tree tables keep their rows in ordinary tables whose names end like this."""
_INDEXES = "SELECT tbl_name, sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL ORDER BY rowid"


@dataclass(frozen=True)
class Schema:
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


def read_schema(sandbox: Sandbox) -> Schema:
    """Read the CREATE statements of the sandbox's database."""
    entries = sandbox.schema
    virtual = [name for name, entry in entries.items() if entry.sql.upper().startswith("CREATE VIRTUAL")]
    storage = {f"{name}_{suffix}" for name in virtual for suffix in _STORAGE_SUFFIXES}
    unsupported = {name for name in entries if name in virtual or name in storage or name.startswith("sqlite_")}
    views = {name: entry.sql for name, entry in entries.items() if entry.type == "view"}
    tables = {name: [entry.sql] for name, entry in entries.items() if name not in views and name not in unsupported}
    for table, sql in sandbox.run(_INDEXES).rows if tables else ():
        tables.get(str(table).lower(), []).append(str(sql))
    return Schema(tables, views, frozenset(unsupported - views.keys()))


def connect_in_memory(schema: Schema, tables: Iterable[str], cached_statements: int = 0) -> sqlite3.Connection:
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


def write_insert(table: str, rows: Sequence[Sequence[Cell]]) -> str:
    """Write an INSERT statement for a script, with one row on each line."""
    values = ",\n".join(f"  ({', '.join(map(to_literal, row))})" for row in rows)
    return f"INSERT INTO {quote_name(table)} VALUES\n{values};"


class MemorySandbox(SqliteSandbox):
    """A sandbox with the schema and the limits of another, whose rows its owner can replace. Queries still can't."""

    def __init__(self, real: Sandbox) -> None:
        assert isinstance(real, SqliteSandbox)
        self.definitions = read_schema(real)
        super().__init__(real._path, real.limits, real.now)

    def close(self) -> None:
        self._connection.close()
        super().close()

    def load(self, tables: Tables) -> None:
        """Make these the only rows of the database."""
        self._trusted = True
        # Loading is not a query, so the limits of the latest query must not stop it.
        self._max_steps, self._cpu_deadline = sys.maxsize, math.inf
        try:
            self._connection.execute("PRAGMA query_only = OFF")
            replace_rows(self._connection, tables)
        except sqlite3.Error as error:
            self._check_machine(error)
            raise InputError(
                f"{self._path}: the rows of a test suite don't fit this database: {error}.\n"
                "Use the database that the suite was generated for, or build the dataset again."
            ) from None
        finally:
            self._connection.execute("PRAGMA query_only = ON")
            self._trusted = False

    def _configure(self, path: Path) -> None:
        """Swap the real file for an empty copy of its schema, and then protect that as any sandbox does."""
        self._connection.close()
        self._connection = connect_in_memory(self.definitions, self.definitions.tables)
        super()._configure(path)
