"""The sandbox for a SQLite file.

A query gives the same answer, or the same error, on every run: work is counted in steps of SQLite's virtual
machine and not in seconds, the clock is frozen, and `random()` is seeded.
"""

import os
import random
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from goldline.errors import InputError
from goldline.files import sha256_of
from goldline.gold.answers import Answer, Cell, Row
from goldline.gold.catalog import Catalog
from goldline.gold.clock import SANDBOX_TIME, ClockTime
from goldline.gold.databases import copy_standalone, list_database_files
from goldline.gold.engines.scripts import MAX_HEAP_BYTES, UNSAFE_FUNCTIONS, Script, ScriptError, has_rows
from goldline.gold.engines.sqlite_catalog import read_catalog
from goldline.gold.engines.statements import require_single_query
from goldline.gold.failures import FileState, get_sqlite_code, raise_if_machine_failure, require_free_memory
from goldline.gold.sandbox import MAX_SAMPLED_ROWS, Limits, QueryError, Sandbox, SchemaEntry
from goldline.gold.sql_text import Token, add_ctes, convert_view_to_cte, quote_name, tokenize_sql

Result = TypeVar("Result")

_STEPS_PER_CALLBACK = 1000
# One step on a huge value can take milliseconds, so CPU time is a second limit. It is so far above what ordinary
# steps need that even a slow machine does not reach it.
_MIN_STEPS_PER_SECOND = 5_000_000
_MIN_CPU_SECONDS = 5
_MAX_SAMPLING_STEPS = 5_000_000
# Smaller databases sort in memory. No reasonable sort on them nears the heap limit, and a hostile one gets no disk.
_SORT_IN_MEMORY_BYTES = 16 * 2**20

# SQLite requests these itself, to open json_each and to search a full-text table.
_INTERNAL_ACTIONS = {(sqlite3.SQLITE_UPDATE, "sqlite_master"), (sqlite3.SQLITE_PRAGMA, "data_version")}


class SqliteSandbox(Sandbox):
    """A read-only connection to a SQLite file, or to the database of a script. Steps are counted in whole thousands."""

    dialect = "sqlite"

    def __init__(self, location: Path | Script, limits: Limits = Limits(), now: ClockTime | None = None) -> None:
        super().__init__(limits, now)
        self._schema: dict[str, SchemaEntry] = {}
        self._names_read: set[str] = set()
        # While the sandbox runs statements of its own, the authorizer allows everything.
        self._trusted = True
        # If the file is corrupt or the script is broken, every query fails with this error.
        self._open_error: QueryError | None = None
        self._max_steps = limits.steps
        self._cpu_deadline = 0.0
        self._reached_limit = False
        self._is_readable = False
        self._random = random.Random()
        self._location = location
        self._file: FileState | None = None
        with ExitStack() as cleanup:
            if isinstance(location, Path):
                self._connection, self._file = _connect(location, cleanup)
            else:
                self._connection = cleanup.enter_context(closing(self._run_script(location)))
            try:
                self._configure()
            except (sqlite3.Error, UnicodeError) as error:
                self._check_machine(error)
                if _may_hide_exception(error):  # The sandbox's own statements are never denied.
                    raise KeyboardInterrupt from None
                self._open_error = QueryError("error", str(error))
            self._cleanup = cleanup.pop_all()
        self._views_read_clock = any(self.freeze_clock(cte) != cte for cte in self._make_view_ctes(self.schema))
        self._trusted = False

    def close(self) -> None:
        self._cleanup.close()

    @property
    def schema(self) -> Mapping[str, SchemaEntry]:
        return self._schema

    @cached_property
    def catalog(self) -> Catalog:
        return read_catalog(self.schema, self.run_pragma)

    def run(
        self,
        sql: str,
        *,
        max_steps: int | None = None,
        seed: int = 0,
        reverse_scans: bool = False,
        max_rows: int | None = None,
    ) -> Answer:
        tokens = tokenize_sql(sql)
        sql = require_single_query(sql, tokens)
        if self._views_read_clock:
            sql = self.expand_views(sql)
        scan_direction = self._reverse_scans() if reverse_scans else nullcontext()
        with scan_direction:
            fetch = partial(self._fetch, max_rows=max_rows)
            columns, rows = self._execute(self.freeze_clock(sql), fetch, max_steps, seed)
        is_ordered = any(token.depth == 0 and token.lower == "order" for token in tokens)
        return Answer(
            columns=columns,
            rows=rows,
            ties=(1,) * len(rows) if is_ordered else None,
            reads_table=bool(self._get_tables_just_read(tokens)),
        )

    def tables_read(self, sql: str) -> frozenset[str]:
        tokens = tokenize_sql(sql)
        self._execute(f"EXPLAIN {require_single_query(sql, tokens)}", sqlite3.Cursor.fetchone)
        return self._get_tables_just_read(tokens)

    def tables_named(self, sql: str) -> frozenset[str]:
        words = {token.unquoted.lower() for token in tokenize_sql(sql)}
        return frozenset(name for name in self.tables_read(sql) if name.lower() in words)

    def expand_views(self, sql: str) -> str:
        return add_ctes(sql, self._make_view_ctes(self.tables_read(sql)))

    def sample_values(self, table: str, column: str, count: int) -> list[Cell]:
        sql = f"""
            SELECT DISTINCT value
            FROM (SELECT t.{quote_name(column)} AS value FROM {quote_name(table)} AS t LIMIT {MAX_SAMPLED_ROWS})
            WHERE value IS NOT NULL LIMIT {count:d}"""
        try:
            return [value for (value,) in self.run(sql, max_steps=_MAX_SAMPLING_STEPS).rows]
        except QueryError:
            return []

    def run_pragma(self, name: str, argument: str) -> list[Any]:
        """Return the rows of `PRAGMA name(argument)`, or none if it fails, as for a table that SQLite can't open."""
        was_trusted = self._trusted
        self._trusted = True
        try:
            return self._execute(f"PRAGMA {name}({quote_name(argument)})", sqlite3.Cursor.fetchall)
        except QueryError:
            return []
        finally:
            self._trusted = was_trusted

    def _run_script(self, script: Script) -> sqlite3.Connection:
        """Return a connection to the script's database, or to an empty one if the script is broken."""
        try:
            connection = script.run(self.now or SANDBOX_TIME)
        except ScriptError as error:
            self._open_error = QueryError("broken-script", str(error))
            return sqlite3.connect(":memory:", check_same_thread=False)
        self.is_schema_only = not has_rows(connection)
        return connection

    def _configure(self) -> None:
        """Install the authorizer, the limits and the seeded random functions, and read the schema."""
        connection = self._connection
        connection.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
        connection.set_authorizer(self._authorize)
        connection.create_function("random", 0, self._draw_integer)
        connection.create_function("randomblob", 1, self._draw_blob)
        connection.execute(f"PRAGMA hard_heap_limit = {MAX_HEAP_BYTES}")
        connection.execute("PRAGMA query_only = ON")
        if self._file and self._file.status.st_size < _SORT_IN_MEMORY_BYTES:
            connection.execute("PRAGMA temp_store = MEMORY")
        listing = "SELECT name, type, sql FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY rowid"
        self._schema = {entry.name.lower(): entry for entry in map(SchemaEntry._make, connection.execute(listing))}
        connection.set_progress_handler(self._count_steps, _STEPS_PER_CALLBACK)
        for entry in self.schema.values():
            if entry.sql.upper().startswith("CREATE VIRTUAL"):
                # Opening a virtual table prepares write statements, which the authorizer would later deny.
                self.run_pragma("table_info", entry.name)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(max(self.limits.bytes, 2**20), 2**31 - 1))
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)

    def _authorize(
        self, action: int, target: str | None, column_or_function: str | None, database: str | None, view: str | None
    ) -> int:
        """Allow only reads, and record what is read. SQLite calls this for each action while it compiles a query."""
        if action == sqlite3.SQLITE_READ:
            self._names_read.update(name.lower() for name in (target, view) if name)
            return sqlite3.SQLITE_OK
        allowed = (
            action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE)
            or (action == sqlite3.SQLITE_FUNCTION and column_or_function not in UNSAFE_FUNCTIONS)
            or (action, target) in _INTERNAL_ACTIONS
            or self._trusted
        )
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    def _get_tables_just_read(self, tokens: Sequence[Token]) -> frozenset[str]:
        names = self._names_read
        if any(token.lower in ("using", "natural") for token in tokens):
            # The authorizer isn't called for a table that supplies only the join columns of such a join.
            names = names | {token.unquoted.lower() for token in tokens if token.kind != "string"}
        return frozenset(self.schema[name].name for name in names & self.schema.keys())

    def _make_view_ctes(self, names: Iterable[str]) -> list[str]:
        """Write each view among `names` as a CTE."""
        entries = (self.schema[name.lower()] for name in sorted(names))
        return [convert_view_to_cte(entry.name, entry.sql) for entry in entries if entry.type == "view"]

    @contextmanager
    def _reverse_scans(self) -> Iterator[None]:
        self.run_pragma("reverse_unordered_selects", "True")
        try:
            yield
        finally:
            query_steps = self.steps_used  # Running the pragma resets the count.
            self.run_pragma("reverse_unordered_selects", "False")
            self.steps_used = query_steps

    def _execute(
        self, sql: str, read: Callable[[sqlite3.Cursor], Result], max_steps: int | None = None, seed: int = 0
    ) -> Result:
        """Run one statement within the limits, and `read` its cursor. Its own faults are raised as `QueryError`."""
        if self._open_error:
            raise QueryError(self._open_error.check, self._open_error.detail)
        attempt = partial(self._execute_once, sql, read, max_steps, seed)
        try:
            return attempt()
        except MemoryError:
            # SQLite's heap limit and a real lack of memory raise the same error. Python copies each row, so a query
            # within the limit can need twice as much.
            require_free_memory(2 * MAX_HEAP_BYTES)
            raise QueryError("too-large", f"The query needs more than {MAX_HEAP_BYTES >> 20} MB of memory.") from None
        except (sqlite3.Error, ValueError) as error:
            self._check_machine(error)
            if _may_hide_exception(error) and not _fails_again(attempt, error):
                raise KeyboardInterrupt from None
            raise self._translate_error(error) from None
        finally:
            if self._file:
                self._file.check_unchanged()

    def _execute_once(
        self, sql: str, read: Callable[[sqlite3.Cursor], Result], max_steps: int | None, seed: int
    ) -> Result:
        self.steps_used = 0
        self._reached_limit = False
        if not self._trusted:
            self._names_read = set()
        self._max_steps = self.limits.steps if max_steps is None else min(max_steps, self.limits.steps)
        self._cpu_deadline = time.thread_time() + max(_MIN_CPU_SECONDS, self._max_steps / _MIN_STEPS_PER_SECOND)
        self._random.seed(seed)
        with closing(self._connection.cursor()) as cursor:
            return read(cursor.execute(sql))

    def _check_machine(self, error: Exception) -> None:
        """Raise if an error from SQLite is due to the machine or to Ctrl-C, and not to the query or the database."""
        raise_if_machine_failure(error, self._location if isinstance(self._location, Path) else None)
        code = get_sqlite_code(error)
        if code == sqlite3.SQLITE_INTERRUPT and not self._reached_limit:
            # Python runs signal handlers inside `_count_steps`, and sqlite3 discards the exceptions of its callbacks.
            raise KeyboardInterrupt from None
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) and self._file and not self._is_readable:
            # SQLite reports some read errors as corruption. Reading the whole file raises such an error as it is.
            sha256_of(self._file.path)
            self._is_readable = True

    def _translate_error(self, error: Exception) -> QueryError:
        code = get_sqlite_code(error)
        if code == sqlite3.SQLITE_INTERRUPT:
            return QueryError("timeout", f"The query takes more work than {self._max_steps:,} of SQLite's steps.")
        if code == sqlite3.SQLITE_TOOBIG:
            return QueryError("too-large", f"A value is larger than {self.limits.bytes:,} bytes.")
        if _is_denial(error):
            return QueryError("not-read-only", "The query does more than read the database.")
        return QueryError("error", str(error))

    def _count_steps(self) -> bool:
        """Count the steps since SQLite's previous call, and return True to make it interrupt the query."""
        self.steps_used += _STEPS_PER_CALLBACK
        self._reached_limit = self.steps_used > self._max_steps or time.thread_time() > self._cpu_deadline
        return self._reached_limit

    def _fetch(self, cursor: sqlite3.Cursor, max_rows: int | None) -> tuple[tuple[str, ...], tuple[Row, ...]]:
        """Return the names of a result's columns, and its rows."""
        columns = tuple(column[0] for column in cursor.description)
        return columns, tuple(islice(self._fetch_within_limits(cursor), max_rows))

    def _fetch_within_limits(self, cursor: sqlite3.Cursor) -> Iterator[Row]:
        size = 0
        for count, row in enumerate(cursor, 1):
            for cell in row:
                size += len(cell) if type(cell) in (str, bytes) else 8
            if count > self.limits.rows:
                raise QueryError("too-large", f"The answer has more than {self.limits.rows:,} rows.")
            if size > self.limits.bytes:
                raise QueryError("too-large", f"The answer is larger than {self.limits.bytes:,} bytes.")
            yield row

    def _draw_integer(self) -> int:
        return self._random.getrandbits(64) - 2**63

    def _draw_blob(self, requested_size: Any) -> bytes:
        size = 1
        with suppress(TypeError, ValueError):
            size = max(int(requested_size), 1)
        if size > self.limits.bytes:
            raise OverflowError  # sqlite3 reports this as SQLITE_TOOBIG.
        return self._random.randbytes(size)


def _connect(path: Path, cleanup: ExitStack) -> tuple[sqlite3.Connection, FileState]:
    """Open a database read-only, and return the connection and the file that it reads. `cleanup` closes it."""
    try:
        if len(list_database_files(path)) > 1:
            # Reading a write-ahead log in place would create an index file in the user's folder.
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="goldline-"))
            copy = Path(folder, "database")
            copy_standalone(path, copy)
            path = copy
        file = FileState.read(path)
        uri = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        # A cached statement would skip the authorizer, and carry its step count into the next run.
        connection = sqlite3.connect(uri, uri=True, isolation_level=None, cached_statements=0, check_same_thread=False)
    except (FileNotFoundError, PermissionError, sqlite3.Error) as error:
        if isinstance(error, sqlite3.Error) and path.is_file() and os.access(path, os.R_OK):
            raise_if_machine_failure(error, path)
        raise InputError(f"{path}: {error}.\nCheck that the database exists and can be read.") from error
    cleanup.callback(connection.close)
    return connection, file


def _is_denial(error: Exception) -> bool:
    return get_sqlite_code(error) == sqlite3.SQLITE_AUTH or str(error).startswith("not authorized")


def _may_hide_exception(error: Exception) -> bool:
    """Return whether this is what sqlite3 reports when Ctrl-C arrives inside the authorizer or `random()`."""
    return _is_denial(error) or str(error) == "user-defined function raised exception"


def _fails_again(attempt: Callable[[], object], error: Exception) -> bool:
    """Return whether a second attempt gives the same error, as a query's own fault does."""
    try:
        attempt()
    except (sqlite3.Error, ValueError, MemoryError, QueryError) as second_error:
        return str(second_error) == str(error)
    return False
