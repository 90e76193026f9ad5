"""What suites need from an engine. `sqlite/` and `postgres/` each implement these three classes."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import ClassVar, NamedTuple

from goldline.gold.answers import Answer, Cell, Row
from goldline.gold.catalog import Column, Table
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.suites.suite import Tables

MAX_TEXT_LENGTH = 1000
MAX_ANSWER_ROWS = 2000
"""A query that gives this many rows on a generated database is of no use to the generator."""


class StoredTable(NamedTuple):
    """A table for which rows can be generated."""

    table: Table
    columns: Sequence[Column]
    """The columns that a row has cells for, which leaves out generated columns."""
    keys: Sequence[tuple[str, ...]]
    """The primary key and each UNIQUE constraint."""
    outputs: str
    """A select list that reads a real row in the form in which generated rows are stored."""


class InlinedQuery(NamedTuple):
    """A query with its views and its clock written in."""

    sql: str
    tables: list[str]
    """The tables that it reads, sorted by name."""


class SuiteSandbox(ABC):
    """Runs untrusted queries on generated rows, with the limits and the clock of the real database's sandbox."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def find_names(self, sql: str) -> set[str]:
        """Return the lowercase names of the tables and views that a query may read, directly or through views."""

    @abstractmethod
    def load(self, tables: Tables) -> None:
        """Make these the only rows of the database."""

    @abstractmethod
    def run(
        self, sql: str, *, max_steps: int | None = None, reverse_scans: bool = False, max_rows: int | None = None
    ) -> Answer:
        """Run a query on the loaded rows, as `Sandbox.run` does on the real ones."""

    @abstractmethod
    def explain_unchecked(self, sql: str, gold_sql: str, error: QueryError | None) -> str | None:
        """Say why a suite can't judge a query that gave another answer or this error, or return None if it can."""

    @abstractmethod
    def quote_table(self, name: str) -> str:
        """Write a table's name as SQL."""

    @abstractmethod
    def write_proof(self, names: Collection[str], queries: Sequence[tuple[str, str]]) -> str:
        """Write a script for the engine's shell that runs (title, query) pairs on the loaded rows of these tables."""


class CandidateExecutor(ABC):
    """Runs one gold and the queries derived from it, on one candidate after another. Each is compiled only once."""

    batch_size: ClassVar[int] = 1
    """The number of candidates to make before any is tried, so that they can be passed to `prefetch` together."""

    @abstractmethod
    def close(self) -> None: ...

    @property
    @abstractmethod
    def is_over_budget(self) -> bool:
        """Whether the queries have used up the work that one gold's search may take."""

    @abstractmethod
    def select_valid(self, queries: Sequence[str]) -> set[str]:
        """Return those of the queries that compile. Call this before rows are loaded."""

    def prefetch(self, candidates: Sequence[Tables], queries: Sequence[str]) -> None:  # noqa: B027
        """Announce that these queries will be run on these candidates. A server answers all in one round trip."""

    @abstractmethod
    def load(self, tables: Tables) -> bool:
        """Make these the only rows, and return whether they meet the declared constraints."""

    @abstractmethod
    def meets_checks(self, table: str, row: Sequence[Cell]) -> bool:
        """Return whether a row meets its table's CHECK constraints. This removes any loaded rows."""

    @abstractmethod
    def run(self, sql: str) -> list[Row] | None:
        """Return a query's rows, or None if it fails or is too large for a database this small."""

    def run_all(self, queries: Sequence[str]) -> list[list[Row] | None]:
        """Return what `run` would for each query."""
        return list(map(self.run, queries))

    @abstractmethod
    def run_reversed(self, sql: str) -> list[Row] | None:
        """Run a query with tables read from their last row, wherever the query leaves the direction open."""


class Schema(ABC):
    """The definitions of a real database, without its rows. It can be sent to a worker process."""

    @abstractmethod
    def list_stored_tables(self, sandbox: Sandbox) -> Iterator[StoredTable]:
        """Yield the tables for which rows can be generated, in the catalog's order."""

    @abstractmethod
    def inline(self, sandbox: Sandbox, sql: str) -> InlinedQuery:
        """Write a gold's views and clock into it, for the generator to analyse and mutate."""

    def find_problem(self, sql: str) -> str | None:
        """Say why this engine can't run a gold on generated rows, or return None if it can."""
        return None
