"""The engine interface: running untrusted SQL on a user's database, read-only and within limits.

`goldline.gold.engines` implements it for SQLite and PostgreSQL. A query's own fault is raised as a `QueryError`, and
may become a verdict or a reward. A failure of the machine or the server is raised as an `OSError`, and never does.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self, TypeVar

from goldline.gold.answers import Answer, Cell
from goldline.gold.catalog import Catalog
from goldline.gold.clock import SANDBOX_TIME, ClockTime, freeze_clock
from goldline.gold.sql_text import DialectName

Result = TypeVar("Result")

STEPS_PER_SECOND = 30_000_000
MAX_SAMPLED_ROWS = 1000


@dataclass(frozen=True)
class Limits:
    """The resources that one query may use."""

    steps: int = 300_000_000
    """The maximum work, in steps of SQLite's virtual machine. The default takes about ten seconds.

    PostgreSQL has no such count, so there it is a time limit of one second for each `STEPS_PER_SECOND`.
    """
    rows: int = 100_000
    """The maximum number of rows in the result."""
    bytes: int = 64 * 2**20
    """The maximum size of the result, and of any intermediate value."""


class QueryError(Exception):
    """A query failed. `check` names the audit's check for it, such as error, not-read-only, timeout or too-large."""

    def __init__(self, check: str, detail: str, sqlstate: str | None = None) -> None:
        super().__init__(check, detail)
        self.sqlstate = sqlstate
        """PostgreSQL's code for the error, if the server raised it."""
        self.check = check
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class SchemaEntry(NamedTuple):
    """The name, type and CREATE statement of a table or view, as SQLite's `sqlite_master` lists them."""

    name: str
    type: str
    sql: str


class Sandbox(ABC):
    """A read-only connection to one database, with a fixed clock. Use it from one thread at a time."""

    dialect: ClassVar[DialectName]
    is_schema_only = False
    """Whether the database comes from a script that inserts no rows, so that no answer on it means anything."""

    def __init__(self, limits: Limits, now: ClockTime | None) -> None:
        self.limits = limits
        self.now = now
        """The time that the user has set. Without one, queries see `SANDBOX_TIME`."""
        self.steps_used = 0
        """The number of steps that the latest query took."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None: ...

    @property
    @abstractmethod
    def catalog(self) -> Catalog:
        """Every table and view that a query can read, in schema order. It is read once."""

    @property
    @abstractmethod
    def schema(self) -> Mapping[str, SchemaEntry]:
        """The CREATE statement of every table and view, by its lowercase name in the catalog."""

    @abstractmethod
    def run(
        self,
        sql: str,
        *,
        max_steps: int | None = None,
        seed: int = 0,
        reverse_scans: bool = False,
        max_rows: int | None = None,
    ) -> Answer:
        """Run one query and return its result, or raise `QueryError`.

        `max_steps` lowers the step limit, `seed` seeds random(), and `max_rows` stops after that many rows.
        On SQLite, `reverse_scans` reads tables from their last row wherever the query leaves the direction open.
        If the query has an ORDER BY, no rows of the answer are marked as tied. `ties.mark_ties` finds those.
        """

    def try_run(self, sql: str) -> Answer | None:
        """Run one query and return its result, or None where `run` would raise `QueryError`."""
        try:
            return self.run(sql)
        except QueryError:
            return None

    @abstractmethod
    def tables_read(self, sql: str) -> frozenset[str]:
        """Return the tables and views that a query reads, as the catalog names them. The query is not run."""

    @abstractmethod
    def tables_named(self, sql: str) -> frozenset[str]:
        """Return the tables and views that a query reads by name, without those it reaches only through a view."""

    @abstractmethod
    def expand_views(self, sql: str) -> str:
        """Return the query with each view that it reads defined as a common table expression (CTE)."""

    @abstractmethod
    def sample_values(self, table: str, column: str, count: int) -> list[Cell]:
        """Return up to `count` distinct values from a column's first rows, or none if a view is too slow to read."""

    def check_may_run_predictions(self) -> None:  # noqa: B027
        """Raise `InputError` if the connection has too many rights to be trusted with SQL that a model wrote."""

    def on_same_data(self, action: Callable[[str | None], Result]) -> Result:
        """Call `action`, all of whose queries see the same data. If the connection is lost, it is called again.

        Its argument is None if the data can't change, and otherwise a text that changes whenever the data does.
        """
        return action(None)

    def batch(self) -> AbstractContextManager[None]:
        """Make the calls of `run` in a block cheaper. Their results can be trusted only once it has ended normally."""
        return nullcontext()

    def freeze_clock(self, sql: str, time: ClockTime | None = None) -> str:
        """Return the query with `time` written in, or else the sandbox's own, as `run` runs it."""
        return freeze_clock(sql, time or self.now or SANDBOX_TIME, self.dialect)
