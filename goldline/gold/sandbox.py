"""Running untrusted SQL on a user's database: it can only read, and its work and memory are bounded.

The same query gives the same answer, or the same refusal, on every run: work is counted in SQLite's
steps, the clock is stopped and `random()` is seeded.
"""

import random
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

from goldline.errors import InputError
from goldline.gold.answers import Answer, Row
from goldline.gold.clock import at_moment
from goldline.gold.databases import copy_standalone, files_of
from goldline.gold.spelling import Token, one_line, quote, tokens, with_tables

_STEPS_A_TICK = 1000
# A step on a huge value can take milliseconds, so processor time is a second limit. It is set so far
# beyond what ordinary steps need that a slow machine does not reach it.
_SLOWEST_STEPS_A_SECOND = 5_000_000
_LEAST_SECONDS = 5
# SQLite has one heap limit for the whole process, and it can only be lowered.
_HEAP_BYTES = 512 * 2**20
# Below this size no honest sort comes near the heap limit, so a hostile one need not be given the disk.
_SORT_IN_MEMORY_BYTES = 16 * 2**20
_WRITES = {"insert", "replace", "update", "delete"}
_COMMANDS = _WRITES | {
    *("alter", "analyze", "attach", "begin", "commit", "create", "detach", "drop", "end", "explain"),
    *("pragma", "reindex", "release", "rollback", "savepoint", "vacuum"),
}
_UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}


@dataclass(frozen=True)
class Limits:
    steps: int = 300_000_000
    """Steps of SQLite's virtual machine for one query; the default is about ten seconds."""
    rows: int = 100_000
    bytes: int = 64 * 2**20
    """The size of an answer, and of any value on the way to it."""


class QueryError(Exception):
    """A query gave no answer. `check` is error, not-read-only, timeout or too-large."""

    def __init__(self, check: str, detail: str) -> None:
        super().__init__(check, detail)
        self.check, self.detail = check, detail

    def __str__(self) -> str:
        return self.detail


class Sandbox:
    """One database, open for reading. Use it from one thread at a time."""

    def __init__(self, path: Path, limits: Limits = Limits()) -> None:
        self.limits = limits
        self.steps = 0
        """The work of the latest query, to the nearest thousand."""
        self.schema: dict[str, tuple[str, str, str]] = {}
        """The name, type and CREATE statement of each table and view, by its name in lower case."""
        self._read: set[str] = set()
        self._trusted = True
        self._unreadable: str | None = None
        self._allowed, self._deadline = limits.steps, 0.0
        self._random = random.Random()
        self._closing = ExitStack()
        self._connection = self._connect(path)
        try:
            self._prepare(path)
        except (sqlite3.Error, UnicodeError) as error:
            self._unreadable = str(error)
        self._views_read_clock = any(at_moment(sql) != sql for sql in self._views(self.schema))
        self._trusted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closing.close()

    def run(
        self, sql: str, *, steps: int | None = None, seed: int = 0, backwards: bool = False, first: int | None = None
    ) -> Answer:
        """The answer of one query. Under an ORDER BY no two rows count as tied; `ordering` finds the ties.

        `steps` lowers the work limit, `seed` chooses what random() gives, `backwards` scans tables from
        their ends wherever the query leaves the direction open, and `first` stops after that many rows.
        """
        found = tokens(sql)
        sql = _single_query(sql, found)
        if self._views_read_clock:
            sql = self.spell_out_views(sql)
        with self._scanning(backwards), self._guarded(steps, seed):
            cursor = self._connection.execute(at_moment(sql))
            try:
                rows = tuple(islice(self._within_limits(cursor), first))
            finally:
                cursor.close()
        ordered = any(token.depth == 0 and token.key == "order" for token in found)
        columns = tuple(column[0] for column in cursor.description)
        return Answer(columns, rows, (1,) * len(rows) if ordered else None, bool(self._tables(found)))

    def tables_read(self, sql: str) -> frozenset[str]:
        """The tables and views that a query reads, as the schema spells them, without running it."""
        found = tokens(sql)
        with self._guarded():
            self._connection.execute(f"EXPLAIN {_single_query(sql, found)}").close()
        return self._tables(found)

    def tables_named(self, sql: str) -> frozenset[str]:
        """Those of them that the query names itself, and doesn't only reach through a view."""
        named = {token.content.lower() for token in tokens(sql)}
        return frozenset(name for name in self.tables_read(sql) if name.lower() in named)

    def spell_out_views(self, sql: str) -> str:
        """The same query with each view that it reads written out as a common table expression."""
        return with_tables(sql, list(self._views(self.tables_read(sql))))

    def pragma(self, name: str, table: str) -> list[Any]:
        """What one of SQLite's schema pragmas says of a table; nothing, if SQLite can't open the table."""
        trusted, self._trusted = self._trusted, True
        try:
            with self._guarded():
                return self._connection.execute(f"PRAGMA {name}({quote(table)})").fetchall()
        except QueryError:
            return []
        finally:
            self._trusted = trusted

    def _connect(self, path: Path) -> sqlite3.Connection:
        try:
            if len(files_of(path)) > 1:
                # Reading a log in place would write an index beside it.
                folder = Path(self._closing.enter_context(tempfile.TemporaryDirectory(prefix="goldline-")))
                copy_standalone(path, path := folder / "database")
            # A cached statement would skip the authorizer, and carry its count of steps into the next run.
            address = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
            connection = sqlite3.connect(
                address, uri=True, isolation_level=None, cached_statements=0, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            self.close()
            raise InputError(f"{path}: {error}.\nCheck that the database exists and can be read.") from error
        self._closing.callback(connection.close)
        return connection

    def _prepare(self, path: Path) -> None:
        connection = self._connection
        connection.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
        connection.set_authorizer(self._authorize)
        connection.create_function("random", 0, self._random_integer)
        connection.create_function("randomblob", 1, self._random_blob)
        connection.execute(f"PRAGMA hard_heap_limit = {_HEAP_BYTES}")
        connection.execute("PRAGMA query_only = ON")
        if path.stat().st_size < _SORT_IN_MEMORY_BYTES:
            connection.execute("PRAGMA temp_store = MEMORY")
        listing = "SELECT name, type, sql FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY rowid"
        self.schema = {entry[0].lower(): entry for entry in connection.execute(listing)}
        connection.set_progress_handler(self._tick, _STEPS_A_TICK)
        for name, _, sql in self.schema.values():
            if sql.upper().startswith("CREATE VIRTUAL"):
                # Opening a virtual table prepares its own writes, which the authorizer would refuse.
                self.pragma("table_info", name)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(max(self.limits.bytes, 2**20), 2**31 - 1))
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)

    def _authorize(self, action: int, one: str | None, two: str | None, _: object, view: str | None) -> int:
        if action == sqlite3.SQLITE_READ:
            self._read.update(name.lower() for name in (one, view) if name)
            return sqlite3.SQLITE_OK
        allowed = (
            action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE)
            or (action == sqlite3.SQLITE_FUNCTION and two not in _UNSAFE_FUNCTIONS)
            # SQLite asks for these two itself, to open json_each and to search a full-text table.
            or (action, one) in ((sqlite3.SQLITE_UPDATE, "sqlite_master"), (sqlite3.SQLITE_PRAGMA, "data_version"))
            or self._trusted
        )
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    def _tables(self, found: Sequence[Token]) -> frozenset[str]:
        read = self._read
        if any(token.key in ("using", "natural") for token in found):
            # The authorizer is not told of a table that supplies only the columns of such a join.
            read = read | {token.content.lower() for token in found if token.kind != "string"}
        return frozenset(self.schema[name][0] for name in read & self.schema.keys())

    def _views(self, names: frozenset[str] | dict[str, tuple[str, str, str]]) -> Iterator[str]:
        """Each view among `names`, as a common table expression."""
        for name, kind, sql in (self.schema[name.lower()] for name in sorted(names)):
            if kind == "view":
                found = tokens(sql)
                body = next(token for token in found if token.depth == 0 and token.key == "as")
                columns = next((sql[t.start : body.start] for t in found[: found.index(body)] if t.text == "("), "")
                yield f"{quote(name)}{one_line(columns)} AS ({one_line(sql[body.stop :])})"

    @contextmanager
    def _scanning(self, backwards: bool) -> Iterator[None]:
        def turn(setting: bool) -> None:
            if backwards:
                self.pragma("reverse_unordered_selects", str(setting))

        turn(True)
        try:
            yield
        finally:
            steps = self.steps
            turn(False)
            self.steps = steps

    @contextmanager
    def _guarded(self, steps: int | None = None, seed: int = 0) -> Iterator[None]:
        if self._unreadable:
            raise QueryError("error", self._unreadable)
        self.steps, self._read = 0, self._read if self._trusted else set()
        self._allowed = self.limits.steps if steps is None else min(steps, self.limits.steps)
        self._deadline = time.thread_time() + max(_LEAST_SECONDS, self._allowed / _SLOWEST_STEPS_A_SECOND)
        self._random.seed(seed)
        try:
            yield
        except MemoryError:
            raise QueryError("too-large", f"The query needs more than {_HEAP_BYTES >> 20} MB of memory.") from None
        except (sqlite3.Error, ValueError) as error:
            raise self._refusal(error) from None

    def _refusal(self, error: Exception) -> QueryError:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_INTERRUPT:
            return QueryError("timeout", f"The query takes more work than {self._allowed:,} of SQLite's steps.")
        if code == sqlite3.SQLITE_TOOBIG:
            return QueryError("too-large", f"A value is larger than {self.limits.bytes:,} bytes.")
        if code == sqlite3.SQLITE_AUTH or str(error).startswith("not authorized"):
            return QueryError("not-read-only", "The query does more than read the database.")
        return QueryError("error", str(error))

    def _tick(self) -> bool:
        self.steps += _STEPS_A_TICK
        return self.steps > self._allowed or time.thread_time() > self._deadline

    def _within_limits(self, cursor: sqlite3.Cursor) -> Iterator[Row]:
        size = 0
        for count, row in enumerate(cursor, 1):
            for cell in row:
                size += len(cell) if type(cell) in (str, bytes) else 8
            if count > self.limits.rows:
                raise QueryError("too-large", f"The answer has more than {self.limits.rows:,} rows.")
            if size > self.limits.bytes:
                raise QueryError("too-large", f"The answer is larger than {self.limits.bytes:,} bytes.")
            yield row

    def _random_integer(self) -> int:
        return self._random.getrandbits(64) - 2**63

    def _random_blob(self, wanted: Any) -> bytes:
        size = 1
        with suppress(TypeError, ValueError):
            size = max(int(wanted), 1)
        if size > self.limits.bytes:
            raise OverflowError  # which sqlite3 reports as a value that is too big
        return self._random.randbytes(size)


def _single_query(sql: str, found: Sequence[Token]) -> str:
    """The text up to the query's last token. The authorizer is the guard; this gives the plainer message."""
    if not found:
        raise QueryError("error", "There is no query.")
    outer = [token.key for token in found if token.depth == 0]
    verbs = (key for key in outer if key in _WRITES or key in ("select", "values"))
    verb = next(verbs, "") if found[0].key == "with" else found[0].key
    if verb in _COMMANDS:
        raise QueryError("not-read-only", f"The statement is {verb.upper()}, not a query.")
    if ";" in outer:
        raise QueryError("not-read-only", "There is more than one statement.")
    return sql[: found[-1].stop]
