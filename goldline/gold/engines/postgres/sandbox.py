"""The sandbox for a database on a PostgreSQL server.

Every query runs in a read-only transaction that is rolled back. The server enforces the limits on time, rows and bytes,
so an oversized result is never sent. A lost connection or a wait for a lock is retried, and then stops the work.
"""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from goldline.errors import InputError, TransientError
from goldline.gold.answers import Answer, Cell, Row
from goldline.gold.catalog import Catalog
from goldline.gold.clock import SANDBOX_TIME, ClockTime, freeze_clock
from goldline.gold.engines.postgres.address import ServerDatabase
from goldline.gold.engines.postgres.connection import Connection, PGresult, psycopg, with_retries
from goldline.gold.engines.postgres.fingerprint import MAX_SECONDS_TO_READ, fingerprint_data
from goldline.gold.engines.postgres.objects import DatabaseObjects, get_objects, write_replacement_check
from goldline.gold.engines.postgres.references import find_references, shadow_tables
from goldline.gold.engines.postgres.session import Session
from goldline.gold.engines.statements import require_single_query
from goldline.gold.sandbox import MAX_SAMPLED_ROWS, STEPS_PER_SECOND, Limits, QueryError, Sandbox, SchemaEntry
from goldline.gold.sql_text import quote_name, tokenize_sql
from goldline.gold.ties import has_outer_order

Result = TypeVar("Result")

SUPERUSER_VARIABLE = "GOLDLINE_ALLOW_SUPERUSER"

# A shorter limit would measure the server's load more than the query.
_MIN_MILLISECONDS = 250
_MAX_MILLISECONDS = 2**31 - 1
_OBJECTS_LIFETIME_SECONDS = 60
_MAX_MESSAGE_CHARACTERS = 1000
_TOO_MANY_BYTES = "goldline: too many bytes: "
# The CTE is planned as the query alone would be, and yields rows only as they are needed. The added column fails
# as soon as the rows so far are too large.
_PREFIX = "WITH goldline_result AS MATERIALIZED (\n"
_SUFFIX = f"""
) SELECT result.*,
    CASE WHEN sum(octet_length(ROW(result.*)::text)) OVER so_far > $1::bigint
    THEN ('{_TOO_MANY_BYTES}' || count(*) OVER so_far)::int END
FROM goldline_result AS result WINDOW so_far AS (ROWS UNBOUNDED PRECEDING) LIMIT $2::bigint"""
_MAX_BIGINT = 2**63 - 1


class PostgresSandbox(Sandbox):
    """A read-only session on one database.

    With a fingerprint, all its queries see exactly that data, in one transaction. Without one, each query has its own
    transaction, so that a long training run doesn't keep the server from vacuuming.
    """

    dialect = "postgres"

    def __init__(self, database: ServerDatabase, limits: Limits = Limits(), now: ClockTime | None = None) -> None:
        super().__init__(limits, now)
        self._database = database
        self._session = Session(database.address)
        self._is_busy = False
        self._known_objects: DatabaseObjects | None = None
        self._objects_expire = 0.0
        self._batch_tables: set[str] | None = None
        """The tables that the queries of the open batch have read."""

    def close(self) -> None:
        self._session.close()

    @property
    def catalog(self) -> Catalog:
        return self._objects.catalog

    @property
    def schema(self) -> Mapping[str, SchemaEntry]:
        return self._objects.entries

    def run(
        self,
        sql: str,
        *,
        max_steps: int | None = None,
        seed: int = 0,
        reverse_scans: bool = False,
        max_rows: int | None = None,
    ) -> Answer:
        self.steps_used = 0
        if "\0" in sql:
            raise QueryError("error", "The query has a NUL character.")
        tokens = tokenize_sql(sql, "postgres")
        sql = require_single_query(sql, tokens, "postgres")
        steps = self.limits.steps if max_steps is None else min(max_steps, self.limits.steps)
        row_limit = self.limits.rows + 1 if max_rows is None else min(max_rows, self.limits.rows + 1)
        references = list(find_references(tokens, self.catalog))
        tables = self._objects.add_view_sources(reference.table.name for reference in references if reference.table)

        def check_and_execute() -> tuple[tuple[str, ...], tuple[Row, ...]]:
            self._objects.guard.check(tokens, self._session.connection.fetch)
            has_clock_in_view = not tables.isdisjoint(self._objects.views_with_clock)
            fixed_sql = self.freeze_clock(self.expand_views(sql) if has_clock_in_view else sql)
            return self._execute(fixed_sql, tables, steps, seed, row_limit)

        columns, rows = self._in_transaction(check_and_execute)
        if len(rows) > self.limits.rows:
            raise QueryError("too-large", f"The answer has more than {self.limits.rows:,} rows.")
        ties = (1,) * len(rows) if has_outer_order(tokens) else None
        return Answer(columns, rows, ties, reads_table=bool(references), sql=sql)

    def tables_read(self, sql: str) -> frozenset[str]:
        return self._objects.add_view_sources(self.tables_named(sql))

    def tables_named(self, sql: str) -> frozenset[str]:
        references = find_references(tokenize_sql(sql, "postgres"), self.catalog)
        return frozenset(reference.table.name for reference in references if reference.table)

    def expand_views(self, sql: str) -> str:
        """Expand the views that the role could have written itself. Those over tables that it can't read stay."""
        views = self._objects.expandable_views
        return shadow_tables(sql, self.catalog, views) if views else sql

    def freeze_clock(self, sql: str, time: ClockTime | None = None) -> str:
        return freeze_clock(sql, time or self.now or SANDBOX_TIME, "postgres", self._objects.time_columns)

    def sample_values(self, table: str, column: str, count: int) -> list[Cell]:
        found = self.catalog.find_table(table)
        # Some types have no equality, so the repeats are removed here.
        sql = f"SELECT t.{quote_name(column)} FROM {found.quoted if found else quote_name(table)} AS t"
        try:
            rows = self.run(sql, max_rows=MAX_SAMPLED_ROWS).rows
        except QueryError:
            return []
        values: list[Cell] = [value for (value,) in dict.fromkeys(rows) if value is not None]
        return values[:count]

    def check_may_run_predictions(self) -> None:
        if self._objects.is_superuser and os.environ.get(SUPERUSER_VARIABLE) != "1":
            raise InputError(
                f"{self._database.address.describe()}: the role is a superuser, and would run SQL that a model wrote.\n"
                f"Connect as a role that can only SELECT, or set {SUPERUSER_VARIABLE}=1 to go ahead anyway."
            )

    def on_same_data(self, action: Callable[[str | None], Result]) -> Result:
        if self._database.fingerprint:
            return action(None)
        return self._in_transaction(lambda: action(self._session.data_version))

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Undo each query in the round trip that prepares the next, and look for replaced tables once, at the end."""
        if not self._database.fingerprint:  # Each query has a transaction of its own.
            yield
            return
        tables = self._batch_tables = set[str]()
        try:
            yield
        finally:
            self._batch_tables = None
        self._in_transaction(lambda: self._undo(frozenset(tables)))

    def with_connection(self, action: Callable[[Connection], Result]) -> Result:
        """Call `action` with the connection inside the read-only transaction, which it must leave as it found it.

        This is for Goldline's own SQL: the guard doesn't see it. After a temporary failure, `action` is called again.
        """
        return self._in_transaction(lambda: action(self._session.connection))

    def export_snapshot(self) -> tuple[str, Connection]:
        """Return the fingerprint of the current data, and a connection that offers it to others until it is closed."""

        def export() -> tuple[str, Connection]:
            fingerprint = self._fingerprint()
            self._session.export_snapshot(fingerprint)
            return fingerprint, self._session.detach()

        return self._in_transaction(export)

    @property
    def _objects(self) -> DatabaseObjects:
        """The database's objects, which the first transaction reads."""
        return self._known_objects or self._in_transaction(lambda: self._objects)

    def _in_transaction(self, action: Callable[[], Result]) -> Result:
        """Call `action` in a transaction, and again in a new one after a temporary failure. Calls may be nested."""
        return action() if self._is_busy else with_retries(partial(self._try_in_transaction, action))

    def _try_in_transaction(self, action: Callable[[], Result]) -> Result:
        with self._session.use():
            self._is_busy = True
            try:
                if self._session.data_version is None:
                    self._begin()
                return action()
            finally:
                self._is_busy = False
                if self._session.data_version and not self._database.fingerprint:
                    self._session.end()

    def _begin(self) -> None:
        expected = self._database.fingerprint
        is_shared = expected is not None and self._session.import_snapshot(expected)
        if not is_shared:
            self._session.begin()
        # A long training run must learn of new functions too, or the guard would let them pass.
        if expected or self._known_objects is None or time.monotonic() > self._objects_expire:
            self._known_objects = get_objects(self._session, self._database.address)
            self._objects_expire = time.monotonic() + _OBJECTS_LIFETIME_SECONDS
        if expected and not is_shared and self._fingerprint() != expected:
            raise OSError(
                f"{self._database.address.describe()}: the data has changed, and the snapshot that the work began on "
                "is not held any more.\nRun again. If this recurs, use a copy or a replica that isn't written to."
            )

    def _fingerprint(self) -> str:
        """Hash the data of the open transaction, under limits and a clock that are not the user's."""
        own = self.limits, self.now
        self.limits, self.now = Limits(steps=MAX_SECONDS_TO_READ * STEPS_PER_SECOND), None
        try:
            opaque_views = self._objects.views.keys() - self._objects.expandable_views.keys()
            return fingerprint_data(self, self._session.connection, self._session.data_version or "", opaque_views)
        finally:
            self.limits, self.now = own

    def _execute(
        self, sql: str, tables: frozenset[str], steps: int, seed: int, row_limit: int
    ) -> tuple[tuple[str, ...], tuple[Row, ...]]:
        """Run a query that the guard has passed, and undo whatever it did. Return its column names and its rows."""
        connection = self._session.connection
        milliseconds = min(max(steps * 1000 // STEPS_PER_SECOND, _MIN_MILLISECONDS), _MAX_MILLISECONDS)
        # A wait for a lock must end long before the time limit does, so that it is never taken for a slow query.
        self._session.undo(
            f"SET LOCAL statement_timeout = {milliseconds:d}; "
            f"SET LOCAL lock_timeout = {min(milliseconds // 10, 1000):d}; "
            f"SELECT pg_catalog.setseed({seed % 1000 / 1000})"
        )
        start = time.monotonic()
        try:
            limits = min(self.limits.bytes, _MAX_BIGINT), min(row_limit, _MAX_BIGINT)
            result = connection.execute(_PREFIX + sql + _SUFFIX, *limits).pgresult
        except psycopg.Error as error:
            seconds = time.monotonic() - start
            self.steps_used = int(seconds * STEPS_PER_SECOND)
            self._undo(tables)
            raise self._translate_error(error, sql, seconds, milliseconds / 1000) from None
        self.steps_used = int((time.monotonic() - start) * STEPS_PER_SECOND)
        if self._batch_tables is None:
            self._undo(tables)
        else:
            self._batch_tables |= tables
        assert result is not None
        return self.convert(result, result.nfields - 1)

    def _undo(self, tables: frozenset[str]) -> None:
        """Roll back a query, and raise if one of its tables has been replaced since the snapshot was taken.

        TRUNCATE, and a new table under the old name, make a table look empty to older snapshots.
        """
        if replaced := self._session.undo(write_replacement_check(self._objects.list_partitions(tables))):
            problem = f"{self._database.address.describe()}: {replaced[0][0]} was truncated or replaced."
            if self._database.fingerprint:
                raise OSError(f"{problem}\nWait until it has been loaded, and run again.")
            self._known_objects = None
            raise TransientError(problem)

    def convert(self, result: PGresult, column_count: int) -> tuple[tuple[str, ...], tuple[Row, ...]]:
        """Return the names of a result's first columns, and their cells."""
        columns = range(column_count)
        converters = [(column, self._objects.converters.get(result.ftype(column))) for column in columns]
        get_value = result.get_value
        rows = tuple(
            tuple(
                None if (data := get_value(row, column)) is None else convert(str(data, "utf-8", "surrogateescape"))
                for column, convert in converters
            )
            for row in range(result.ntuples)
        )
        return tuple((result.fname(column) or b"").decode(errors="replace") for column in columns), rows

    def _translate_error(self, error: psycopg.Error, sql: str, seconds: float, max_seconds: float) -> Exception:
        state, message = error.sqlstate or "", error.diag.message_primary or str(error)
        if len(message) > _MAX_MESSAGE_CHARACTERS:  # A message can quote a whole value.
            message = message[:_MAX_MESSAGE_CHARACTERS] + "…"
        if isinstance(error, psycopg.errors.QueryCanceled):
            if seconds < max_seconds:  # Someone cancelled it.
                return TransientError(f"{self._database.address.describe()}: {message}")
            return QueryError("timeout", f"The query takes longer than {max_seconds:g} s.")
        if _TOO_MANY_BYTES in message:
            return QueryError("too-large", f"The answer is larger than {self.limits.bytes:,} bytes.")
        if isinstance(error, psycopg.errors.ConfigurationLimitExceeded | psycopg.errors.ProgramLimitExceeded):
            return QueryError("too-large", f"The query exceeds a limit of the server: {message}")
        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            return QueryError("not-read-only", f"The query does more than read the database: {message}")
        is_after_query = int(error.diag.statement_position or 0) > len(_PREFIX + sql)
        if isinstance(error, psycopg.errors.SyntaxError) and is_after_query:
            return QueryError("error", "syntax error at end of input", state)
        return QueryError("error", message, state)
