"""Try the generator's candidates on a server. Each query is prepared once, and takes its tables' rows as parameters."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NamedTuple

from goldline.gold.answers import Cell, Row
from goldline.gold.engines.postgres.connection import Connection
from goldline.gold.engines.postgres.sandbox import PostgresSandbox
from goldline.gold.sandbox import Sandbox
from goldline.gold.suites.interface import MAX_ANSWER_ROWS, CandidateExecutor, Schema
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
_SECONDS_PER_QUERY = 1
"""A query on a few dozen rows takes about a millisecond, so only one that never ends reaches this limit."""
_MAX_TIMEOUTS = 20

_statement_numbers = count()


class _Run(NamedTuple):
    """A query, and the rows of each table that it reads."""

    sql: str
    parameters: tuple[bytes, ...]


class PostgresExecutor(CandidateExecutor):
    """Runs queries that derive from a gold which has passed the sandbox. They read no real rows."""

    batch_size = 6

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
        self._rows: dict[str, bytes] = {}
        """The loaded tables, as parameters."""
        self._answers: dict[_Run, list[Row] | None] = {}
        self._checked_cells: dict[tuple[str, Row], bool] = {}
        self._timed_out_once: set[str] = set()
        """The queries that have timed out. Each gets a second try, because the server may have stalled."""
        self._timed_out_twice: set[str] = set()

    def close(self) -> None:
        # A lost connection has no statements left, and the failure that lost it is already on its way to the caller.
        if self._connection:
            with suppress(OSError):
                self._connection.fetch("DEALLOCATE ALL")

    @property
    def is_over_budget(self) -> bool:
        return len(self._answers) > _MAX_RUNS or len(self._timed_out_twice) > _MAX_TIMEOUTS

    def select_valid(self, queries: Sequence[str]) -> set[str]:
        new = {sql: shadow(sql, self._schema) for sql in queries if sql not in self._queries}
        self._sandbox.with_connection(partial(self._add_valid, new))
        return self._queries.keys() & set(queries)

    def prefetch(self, candidates: Sequence[Tables], queries: Sequence[str]) -> None:
        runs: list[_Run] = []
        for rows in map(_encode, candidates):
            runs += [self._make_run(sql, rows) for sql in (*map(self._get_validation, rows), *queries)]
        self._fetch(runs)

    def load(self, tables: Tables) -> bool:
        self._tables, self._rows = tables, _encode(tables)
        return all(faults == [] for faults in self.run_all(list(map(self._get_validation, tables))))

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
        return self._fetch([self._make_run(sql, self._rows) for sql in queries])

    def run_reversed(self, sql: str) -> list[Row] | None:
        return self._fetch([self._make_run(sql, _encode({name: rows[::-1] for name, rows in self._tables.items()}))])[0]

    def _make_run(self, sql: str, rows: Mapping[str, bytes]) -> _Run:
        return _Run(sql, tuple([rows.get(table.table.name, b"[]") for table in self._queries[sql].tables]))

    def _fetch(self, runs: Sequence[_Run]) -> list[list[Row] | None]:
        """Return the answer of each run, and ask the server only for those that are not known."""
        while pending := [
            r for r in dict.fromkeys(runs) if r not in self._answers and r.sql not in self._timed_out_twice
        ]:
            self._sandbox.with_connection(partial(self._execute, pending))
        return list(map(self._answers.get, runs))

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

    def _execute(self, runs: Sequence[_Run], connection: Connection) -> None:
        """Send runs to the server, and record their answers."""
        failures = self._prepare(connection, {run.sql: self._queries[run.sql] for run in runs})
        self._answers |= {run: None for run in runs if run.sql in failures}
        runs = [run for run in runs if run.sql not in failures]
        commands = [Execute(self._names[run.sql], run.parameters) for run in runs]
        timed_out = set()
        for run, outcome in zip(runs, send(connection, commands, _SECONDS_PER_QUERY), strict=True):
            if isinstance(outcome, Failure) and outcome.is_timeout:
                timed_out.add(run.sql)
            elif isinstance(outcome, Failure) or outcome.ntuples >= MAX_ANSWER_ROWS:
                self._answers[run] = None
            else:
                self._answers[run] = list(self._sandbox.convert(outcome, outcome.nfields)[1])
        self._timed_out_twice |= timed_out & self._timed_out_once
        self._timed_out_once |= timed_out


def _encode(tables: Tables) -> dict[str, bytes]:
    return {name: encode_rows(rows).encode(errors="replace") for name, rows in tables.items()}
