"""Try the generator's candidates on a server. Each query is prepared once, and takes its tables' rows as parameters."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import count

from goldline.gold.answers import Cell, Row
from goldline.gold.engines.postgres.connection import Connection
from goldline.gold.engines.postgres.sandbox import PostgresSandbox
from goldline.gold.sandbox import Sandbox
from goldline.gold.suites.interface import MAX_ANSWER_ROWS, Schema, Workbench
from goldline.gold.suites.postgres.pipeline import Execute, Failure, Prepare, send
from goldline.gold.suites.postgres.schema import PostgresSchema
from goldline.gold.suites.postgres.shadowing import (
    GROUPING_ERROR,
    ShadowedQuery,
    encode_rows,
    read_parameter,
    shadow,
)
from goldline.gold.suites.suite import Tables

_MAX_RUNS = 5000
_SECONDS_PER_QUERY = 2
"""A query on a few dozen rows takes about a millisecond, so only one that never ends reaches this limit."""
_MAX_TIMEOUTS = 5

_statement_numbers = count()


class PostgresWorkbench(Workbench):
    """Runs queries that derive from a gold which has passed the sandbox. They read no real rows."""

    def __init__(self, sandbox: Sandbox, schema: Schema) -> None:
        assert isinstance(sandbox, PostgresSandbox)
        assert isinstance(schema, PostgresSchema)
        self._sandbox = sandbox
        self._schema = schema
        self._queries: dict[str, ShadowedQuery] = {}
        self._validations: dict[str, str] = {}
        # Prepared statements belong to one connection, and the sandbox may open another at any time.
        self._connection: Connection | None = None
        self._names: dict[str, str] = {}
        self._tables: Tables = {}
        self._parameters: dict[str, bytes] = {}
        self._answers: dict[str, list[Row] | None] = {}
        self._valid_parameters: set[tuple[str, bytes]] = set()
        self._checked_cells: dict[tuple[str, Row], bool] = {}
        self._endless: set[str] = set()
        self._runs = 0

    def close(self) -> None:
        # A lost connection has no statements left, and the failure that lost it is already on its way to the caller.
        if self._connection:
            with suppress(OSError):
                self._connection.fetch("DEALLOCATE ALL")

    @property
    def is_spent(self) -> bool:
        return self._runs > _MAX_RUNS or len(self._endless) > _MAX_TIMEOUTS

    def select_valid(self, queries: Sequence[str]) -> set[str]:
        new = {sql: shadow(sql, self._schema) for sql in queries if sql not in self._queries}
        self._sandbox.with_connection(partial(self._add_valid, new))
        return self._queries.keys() & set(queries)

    def load(self, tables: Tables, upcoming: Sequence[str] = ()) -> bool:
        self._tables, self._answers = tables, {}
        self._parameters = {name: encode_rows(rows).encode(errors="replace") for name, rows in tables.items()}
        unseen = [item for item in self._parameters.items() if item not in self._valid_parameters]
        answers = self.run_all([*(self._get_validation(name) for name, _ in unseen), *upcoming])
        self._valid_parameters.update(item for item, rows in zip(unseen, answers, strict=False) if rows == [])
        return self._valid_parameters.issuperset(unseen)

    def meets_checks(self, table: str, row: Sequence[Cell]) -> bool:
        checked = self._schema.tables[table].checked_columns
        if not checked:
            return True
        columns = self._schema.tables[table].stored
        cells = tuple(cell for cell, column in zip(row, columns, strict=True) if column.declared.name in checked)
        if (table, cells) not in self._checked_cells:
            self._checked_cells[table, cells] = self.load({table: [row]})
        return self._checked_cells[table, cells]

    def run(self, sql: str) -> list[Row] | None:
        return self.run_all([sql])[0]

    def run_all(self, queries: Sequence[str]) -> list[list[Row] | None]:
        pending = [
            sql for sql in queries if sql in self._queries and sql not in self._answers and sql not in self._endless
        ]
        if pending:
            self._sandbox.with_connection(partial(self._execute, pending))
            self._runs += len(pending)
        return list(map(self._answers.get, queries))

    def run_reversed(self, sql: str) -> list[Row] | None:
        tables = self._tables
        self._parameters = {name: encode_rows(rows[::-1]).encode(errors="replace") for name, rows in tables.items()}
        self._answers = {}
        rows = self.run(sql)
        self.load(tables)
        return rows

    def _get_validation(self, name: str) -> str:
        """Return the query that finds the faults in a table's rows."""
        if name not in self._validations:
            table = self._schema.tables[name]
            self._validations[name] = sql = table.write_validation(read_parameter(table, 1))
            self._queries[sql] = ShadowedQuery(self._sandbox.freeze_clock(sql), (table,))
        return self._validations[name]

    def _add_valid(self, queries: dict[str, ShadowedQuery], connection: Connection) -> None:
        failures = self._prepare(connection, queries)
        self._queries |= {sql: query for sql, query in queries.items() if sql not in failures}
        # A GROUP BY is repaired only if the real tables, with their keys, accept it.
        ungrouped = [sql for sql, failure in failures.items() if failure.state == GROUPING_ERROR]
        outcomes = send(connection, [Prepare("", sql, 0) for sql in ungrouped])
        for sql, outcome in zip(ungrouped, outcomes, strict=True):
            if not isinstance(outcome, Failure):
                repaired, failure = queries[sql].compile(connection)
                self._queries |= {} if failure else {sql: repaired}

    def _prepare(self, connection: Connection, queries: dict[str, ShadowedQuery]) -> dict[str, Failure]:
        """Prepare those of the queries that this connection doesn't have yet, and return the failures."""
        if connection is not self._connection:
            self._connection, self._names = connection, {}
        commands = {
            sql: Prepare(
                f"goldline_{next(_statement_numbers)}",
                f"SELECT * FROM ({query.sql}) AS answer LIMIT {MAX_ANSWER_ROWS}",
                len(query.tables),
            )
            for sql, query in queries.items()
            if sql not in self._names
        }
        outcomes = dict(zip(commands, send(connection, list(commands.values())), strict=True))
        failures = {sql: outcome for sql, outcome in outcomes.items() if isinstance(outcome, Failure)}
        self._names |= {sql: command.name for sql, command in commands.items() if sql not in failures}
        return failures

    def _execute(self, queries: Sequence[str], connection: Connection) -> None:
        """Run queries on the loaded rows, and record their answers."""
        failures = self._prepare(connection, {sql: self._queries[sql] for sql in queries})
        commands = {
            sql: Execute(
                self._names[sql], [self._parameters.get(t.table.name, b"[]") for t in self._queries[sql].tables]
            )
            for sql in queries
            if sql not in failures
        }
        for sql, outcome in zip(commands, send(connection, list(commands.values()), _SECONDS_PER_QUERY), strict=True):
            if isinstance(outcome, Failure):
                self._answers[sql] = None
                self._endless.update([sql] if outcome.is_timeout else [])
            else:
                is_too_large = outcome.ntuples >= MAX_ANSWER_ROWS
                self._answers[sql] = None if is_too_large else list(self._sandbox.convert(outcome, outcome.nfields)[1])
