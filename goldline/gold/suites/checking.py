"""Check a prediction against a test suite, and prove a rejection."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from goldline.errors import format_count
from goldline.gold.answers import Answer, Cell, Row
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import quote_name
from goldline.gold.suites.engines import open_suite_sandbox
from goldline.gold.suites.guards import InclusionDependency
from goldline.gold.suites.suite import Suite, SuiteDatabase, Tables

# Shrinking runs a prediction many times, so a slow one keeps its whole database.
_MAX_STEPS_WHILE_SHRINKING = 200_000


@dataclass(frozen=True)
class Rejection:
    """A prediction, and the database of a suite on which it does not give the gold's answer."""

    suite: Suite
    sql: str
    database: SuiteDatabase
    error: QueryError | None = None
    """The error, if the prediction failed on that database."""


@dataclass(frozen=True)
class Unchecked:
    """A prediction that a suite can't judge, because it reads something for which generated rows can't stand in."""

    reason: str
    """A sentence about the prediction."""


@dataclass(frozen=True)
class Counterexample:
    """The proof of a rejection: a small database on which the gold and the prediction differ."""

    script: str
    """A script for `sqlite3` or `psql` that runs the gold on that database, and then the prediction."""
    gold_answer: Answer
    predicted_answer: Answer | None
    """None if the prediction fails on this database."""
    detail: str
    """A sentence that says what the script shows."""


class SuiteChecker:
    """Runs predictions on the suites of one real database. Use it from one thread at a time."""

    def __init__(self, sandbox: Sandbox) -> None:
        """Take the schema, the limits and the clock of the real database's sandbox, which must stay open."""
        self._sandbox = open_suite_sandbox(sandbox)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._sandbox.close()

    def check(self, suite: Suite, sql: str) -> Rejection | None:
        """Return None unless the suite rejects an untrusted query. `examine` also says if it could not be checked."""
        outcome = self.examine(suite, sql)
        return outcome if isinstance(outcome, Rejection) else None

    def examine(self, suite: Suite, sql: str) -> Rejection | Unchecked | None:
        """Return None if an untrusted query gives the gold's answer on every database of the suite."""
        names = self._sandbox.find_names(sql)
        for database in suite.databases:
            self._sandbox.load({name: rows for name, rows in database.tables.items() if name.lower() in names})
            error = None
            try:
                max_rows = None if suite.ignores_repeats else len(database.gold_rows) + 1
                if suite.is_same_answer(database.gold_rows, self._sandbox.run(sql, max_rows=max_rows).rows):
                    continue
            except QueryError as failure:
                error = failure
            reason = self._sandbox.explain_unchecked(sql, suite.gold_sql, error)
            # Matching a trivial answer on the real database proves nothing, so an unchecked query is then rejected.
            if reason and not suite.has_trivial_answer:
                return Unchecked(reason)
            return Rejection(suite, sql, database, error)
        return None

    def prove(self, rejection: Rejection) -> Counterexample:
        """Shrink a rejection's database to the rows that it needs, and write it as a script."""
        suite, sql = rejection.suite, rejection.sql
        names = self._sandbox.find_names(suite.gold_sql) | self._sandbox.find_names(sql)
        names = _add_referenced_tables(names, suite.references)
        tables: Tables = {name: rows for name, rows in rejection.database.tables.items() if name.lower() in names}
        if rejection.error is None:
            tables = self._shrink(rejection, tables)
        self._sandbox.load(tables)

        queries = [("The gold", suite.gold_sql)]
        place = f"On a generated database of {format_count(sum(map(len, tables.values())), 'row')}"
        if rejection.error is None:
            queries.append(("The prediction", sql))
            predicted_answer = self._sandbox.run(sql)
            detail = f"{place}, the prediction and the gold give different answers."
        else:
            # Users paste proofs into a shell, which has no sandbox, so a query that failed here is left out.
            predicted_answer = None
            detail = f"{place}, the prediction fails: {rejection.error}"
        script = self._sandbox.write_proof(names, queries)
        return Counterexample(script, self._sandbox.run(suite.gold_sql), predicted_answer, detail)

    def _shrink(self, rejection: Rejection, tables: Tables) -> Tables:
        """Remove runs of rows, from long runs to single rows, for as long as the database stays a fair proof."""
        references = [rule for rule in rejection.suite.references if rule.table in tables and rule.parent in tables]
        previous = None
        while tables != previous:
            previous = tables
            for name in reversed(list(tables)):
                length = len(tables[name])
                while length := length // 2:
                    for start in reversed(range(0, len(tables[name]), length)):
                        rows: list[Sequence[Cell]] = [*tables[name][:start], *tables[name][start + length :]]
                        smaller = {**tables, name: rows}
                        if rows and self._is_fair_proof(rejection, smaller, references):
                            tables = smaller
        return tables

    def _is_fair_proof(self, rejection: Rejection, tables: Tables, references: Sequence[InclusionDependency]) -> bool:
        suite = rejection.suite
        self._sandbox.load(tables)
        gold_rows, rows = self._run(suite.gold_sql), self._run(rejection.sql)
        if not gold_rows or rows is None or suite.is_same_answer(gold_rows, rows):
            return False
        # PostgreSQL refuses the probe of an undeclared key whose two sides have different types.
        if any(self._run(self._write_orphan_probe(rule)) for rule in references):
            return False
        reversed_rows = self._run(suite.gold_sql, reverse_scans=True)
        return suite.guards.accept(gold_rows, self._run) and suite.guards.agree(gold_rows, reversed_rows)

    def _write_orphan_probe(self, rule: InclusionDependency) -> str:
        """Write a query that returns a row if a reference is broken."""
        columns, keys = (", ".join(map(quote_name, names)) for names in (rule.columns, rule.parent_columns))
        table, parent = map(self._sandbox.quote_table, (rule.table, rule.parent))
        return f"SELECT 1 FROM {table} WHERE ({columns}) NOT IN (SELECT {keys} FROM {parent}) LIMIT 1"

    def _run(self, sql: str, reverse_scans: bool = False) -> list[Row] | None:
        try:
            return list(self._sandbox.run(sql, max_steps=_MAX_STEPS_WHILE_SHRINKING, reverse_scans=reverse_scans).rows)
        except QueryError:
            return None


def _add_referenced_tables(names: set[str], references: Sequence[InclusionDependency]) -> set[str]:
    """Return the lowercase names with those of all the tables that they refer to, directly or not."""
    while parents := {rule.parent.lower() for rule in references if rule.table.lower() in names} - names:
        names = names | parents
    return names
