"""Run predictions on a suite's databases, through the real database's own sandbox."""

from collections.abc import Collection, Sequence
from functools import lru_cache

from goldline.errors import InputError
from goldline.gold.answers import Answer
from goldline.gold.engines.postgres.sandbox import PostgresSandbox
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import to_one_line
from goldline.gold.suites.interface import SuiteSandbox
from goldline.gold.suites.postgres.pipeline import Failure
from goldline.gold.suites.postgres.schema import read_postgres_schema
from goldline.gold.suites.postgres.shadowing import ShadowedQuery, read_parameter, shadow
from goldline.gold.suites.suite import Tables

_CACHED_QUERIES = 64


class ShadowSandbox(SuiteSandbox):
    """Runs each query with the loaded rows written into it. The real database's sandbox must stay open."""

    def __init__(self, real: Sandbox) -> None:
        assert isinstance(real, PostgresSandbox)
        self._real = real
        self._schema = read_postgres_schema(real)
        self._tables: Tables = {}
        self._compile = lru_cache(_CACHED_QUERIES)(self._shadow_and_compile)

    def close(self) -> None:
        self._compile.cache_clear()

    def find_names(self, sql: str) -> set[str]:
        return {name.lower() for name in self._schema.find_names(sql)}

    def load(self, tables: Tables) -> None:
        for name, rows in tables.items():
            if name not in self._schema.tables or (rows and len(rows[0]) != len(self._schema.tables[name].stored)):
                raise _make_misfit_error(name, "its columns have changed")
        self._tables = tables

    def run(
        self, sql: str, *, max_steps: int | None = None, reverse_scans: bool = False, max_rows: int | None = None
    ) -> Answer:
        query, failure = self._compile(sql)
        if failure:
            raise QueryError("error", failure.message)
        tables = {name: rows[::-1] for name, rows in self._tables.items()} if reverse_scans else self._tables
        return self._real.run(query.bind(tables), max_steps=max_steps, max_rows=max_rows)

    def explain_unchecked(self, sql: str, gold_sql: str, error: QueryError | None) -> str | None:
        query, failure = self._compile(sql)
        if failure:
            # A query that is invalid on the real tables too has only itself to blame.
            _, own_failure = self._real.with_connection(ShadowedQuery(sql, ()).compile)
            return None if own_failure else f"It can't run on generated rows: {failure.message}."
        if error:
            self._require_fitting_rows(query)
        if function := self._schema.find_reading_function(sql):
            return f"It calls {function}(), which reads the real tables."
        gold_tables = self._compile(gold_sql)[0].tables
        for table in query.tables:
            twins = [other for other in gold_tables if not other.origins.isdisjoint(table.origins)]
            if twins and table not in gold_tables:
                return f"It reads {table.table.name}, whose generated rows can't follow those of {twins[0].table.name}."
        return None

    def quote_table(self, name: str) -> str:
        return self._schema.tables[name].table.quoted

    def write_proof(self, names: Collection[str], queries: Sequence[tuple[str, str]]) -> str:
        statements = []
        for title, sql in queries:
            query = shadow("\n" + to_one_line(sql, "postgres"), self._schema, self._tables)
            query, _ = self._real.with_connection(query.compile)
            statements.append(f"-- {title}\n{self._real.freeze_clock(query.sql).strip()};")
        return "\n".join(statements)

    def _shadow_and_compile(self, sql: str) -> tuple[ShadowedQuery, Failure | None]:
        return self._real.with_connection(shadow(sql, self._schema).compile)

    def _require_fitting_rows(self, query: ShadowedQuery) -> None:
        """Raise if the loaded rows are at fault for an error, as they are after a column's type has changed."""
        for table in query.tables:
            rows = table.write_query(read_parameter(table, 1))
            try:
                self._real.run(ShadowedQuery(rows, (table,)).bind(self._tables))
            except QueryError as error:
                if error.check == "error":
                    raise _make_misfit_error(table.table.name, error.detail) from None


def _make_misfit_error(table: str, reason: str) -> InputError:
    return InputError(
        f"The rows of a test suite don't fit the table {table}: {reason}.\n"
        "Use the database that the suite was generated for, or build the dataset again."
    )
