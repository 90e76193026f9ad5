"""Run predictions on a suite's databases, in an in-memory copy of the real schema."""

import math
import sqlite3
import sys
from collections.abc import Collection, Sequence

from goldline.errors import InputError
from goldline.gold.answers import Cell, to_literal
from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.sandbox import QueryError
from goldline.gold.sql_text import format_script, quote_name
from goldline.gold.suites.interface import SuiteSandbox
from goldline.gold.suites.sqlite.schema import connect_in_memory, read_sqlite_schema, replace_rows
from goldline.gold.suites.suite import Tables


class MemorySandbox(SqliteSandbox, SuiteSandbox):
    """A sandbox with the schema and the limits of another, whose rows its owner can replace. Queries still can't."""

    def __init__(self, real: SqliteSandbox) -> None:
        self._definitions = read_sqlite_schema(real)
        self._tables: Tables = {}
        super().__init__(real._location, real.limits, real.now)

    def close(self) -> None:
        self._connection.close()
        super().close()

    def find_names(self, sql: str) -> set[str]:
        return self._definitions.find_names(sql)

    def load(self, tables: Tables) -> None:
        self._tables = tables
        self._trusted = True
        # Loading is not a query, so the limits of the latest query must not stop it.
        self._max_steps, self._cpu_deadline = sys.maxsize, math.inf
        try:
            self._connection.execute("PRAGMA query_only = OFF")
            replace_rows(self._connection, tables)
        except sqlite3.Error as error:
            self._check_machine(error)
            raise InputError(
                f"{self._location}: the rows of a test suite don't fit this database: {error}.\n"
                "Use the database that the suite was generated for, or build the dataset again."
            ) from None
        finally:
            self._connection.execute("PRAGMA query_only = ON")
            self._trusted = False

    def explain_unchecked(self, sql: str, gold_sql: str, error: QueryError | None) -> str | None:
        if error is None:
            return None
        missing = error.detail.lower().removeprefix("no such table: ").removeprefix("main.")
        if missing in (*self._definitions.unsupported, *self._definitions.tables) and not missing.startswith("sqlite_"):
            return f"It reads {missing}, for which no rows can be generated."
        return None

    def quote_table(self, name: str) -> str:
        return quote_name(name)

    def write_proof(self, names: Collection[str], queries: Sequence[tuple[str, str]]) -> str:
        schema = self._definitions
        statements = [f"{sql};" for name, group in schema.tables.items() if name in names for sql in group]
        statements += [f"{self.freeze_clock(view)};" for name, view in schema.views.items() if name in names]
        statements += [_write_insert(name, rows) for name, rows in self._tables.items() if rows]
        return "\n".join([*statements, format_script(*((title, self.freeze_clock(sql)) for title, sql in queries))])

    def _configure(self) -> None:
        """Swap the real file for an empty copy of its schema, and then protect that as any sandbox does."""
        self._connection.close()
        self._connection = connect_in_memory(self._definitions, self._definitions.tables)
        super()._configure()


def _write_insert(table: str, rows: Sequence[Sequence[Cell]]) -> str:
    """Write an INSERT statement for a script, with one row on each line."""
    values = ",\n".join(f"  ({', '.join(map(to_literal, row))})" for row in rows)
    return f"INSERT INTO {quote_name(table)} VALUES\n{values};"
