"""The in-memory database on which the generator tries its candidates."""

import sqlite3
from collections.abc import Sequence

from goldline.gold.answers import Cell, Row
from goldline.gold.failures import get_sqlite_code
from goldline.gold.suites.interface import MAX_ANSWER_ROWS, CandidateExecutor
from goldline.gold.suites.sqlite.schema import SqliteSchema, connect_in_memory, replace_rows
from goldline.gold.suites.suite import Tables

_STEPS_PER_CALLBACK = 10_000
_MAX_STEPS_PER_QUERY = 1_000_000
_MAX_STEPS = 50_000_000
_MAX_VALUE_BYTES = 2**20


class SqliteExecutor(CandidateExecutor):
    """A plain connection, because a sandbox compiles a query on every run, which would be most of the work.

    The gold has already passed the sandbox, and this connection holds only generated rows.
    """

    def __init__(self, schema: SqliteSchema, tables: Sequence[str]) -> None:
        self._connection = connect_in_memory(schema, tables, cached_statements=512)
        self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
        self._connection.set_progress_handler(self._count_steps, _STEPS_PER_CALLBACK)
        self._checked = {name for name in tables if "check" in schema.tables[name.lower()][0].lower()}
        self._steps = 0
        self._step_limit = 0

    def close(self) -> None:
        self._connection.close()

    @property
    def is_over_budget(self) -> bool:
        return self._steps > _MAX_STEPS

    def load(self, tables: Tables) -> bool:
        self._step_limit = self._steps + _MAX_STEPS_PER_QUERY
        try:
            replace_rows(self._connection, tables)
        except (sqlite3.Error, UnicodeError, OverflowError) as error:
            self._raise_if_interrupted(error)
            return False
        return True

    def meets_checks(self, table: str, row: Sequence[Cell]) -> bool:
        return table not in self._checked or self.load({table: [row]})

    def select_valid(self, queries: Sequence[str]) -> set[str]:
        return {sql for sql in queries if self.run(sql) is not None}

    def run(self, sql: str) -> list[Row] | None:
        self._step_limit = self._steps + _MAX_STEPS_PER_QUERY
        try:
            rows = self._connection.execute(sql).fetchmany(MAX_ANSWER_ROWS)
        except (sqlite3.Error, UnicodeError) as error:
            self._raise_if_interrupted(error)
            return None
        return rows if len(rows) < MAX_ANSWER_ROWS else None

    def run_reversed(self, sql: str) -> list[Row] | None:
        self._connection.execute("PRAGMA reverse_unordered_selects = ON")
        rows = self.run(sql)
        self._connection.execute("PRAGMA reverse_unordered_selects = OFF")
        return rows

    def _raise_if_interrupted(self, error: Exception) -> None:
        """Pass on a Ctrl-C that arrived inside `_count_steps`, which sqlite3 reports as if a limit were reached."""
        if get_sqlite_code(error) == sqlite3.SQLITE_INTERRUPT and self._steps <= self._step_limit:
            raise KeyboardInterrupt from None

    def _count_steps(self) -> bool:
        self._steps += _STEPS_PER_CALLBACK
        return self._steps > self._step_limit
