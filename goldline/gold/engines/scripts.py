"""Build an in-memory SQLite database from the CREATE and INSERT statements that a record carries.

A script is untrusted. It can reach no file, its work and size are limited, and it gives the same rows on every run.
"""

import hashlib
import random
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from goldline.gold.clock import ClockTime, freeze_clock
from goldline.gold.failures import get_sqlite_code, raise_if_machine_failure, require_free_memory
from goldline.gold.sql_text import TextEdit, Token, apply_edits, quote_name, tokenize_sql

SCRIPT_COLUMN = "database_script"
"""The field of a record, and the column of a dataset's rows, that holds the script."""

MAX_SCRIPT_STEPS = 50_000_000
MAX_DATABASE_BYTES = 64 * 2**20
MAX_HEAP_BYTES = 512 * 2**20
"""SQLite has one heap limit for the whole process, and it can only be lowered."""
UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer")

_MAX_CPU_SECONDS = 10
_STEPS_PER_CALLBACK = 1000
_PAGE_BYTES = 4096
_MAX_QUOTED_CHARACTERS = 80
_NAME = re.compile("script-[0-9a-f]{16}")
_CLOCK_KEYWORDS = ("current_date", "current_time", "current_timestamp")
_DENIED_ACTIONS = {
    sqlite3.SQLITE_ATTACH: "opens another database",
    sqlite3.SQLITE_CREATE_VTABLE: "creates a virtual table",
    sqlite3.SQLITE_CREATE_TEMP_TABLE: "creates a temporary table",
    sqlite3.SQLITE_CREATE_TEMP_VIEW: "creates a temporary view",
}


class ScriptError(Exception):
    """A script doesn't give a database. The message is a sentence that says why."""


@dataclass(frozen=True)
class Script:
    """The SQL statements that create a database and fill it."""

    text: str

    def __str__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        """The name by which rows refer to this database."""
        return f"script-{hashlib.sha256(self.text.encode()).hexdigest()[:16]}"

    def run(self, now: ClockTime) -> sqlite3.Connection:
        """Return a connection to a new database in memory, or raise `ScriptError`. The caller closes it."""
        # A cached statement would skip the authorizer, and carry its step count into the next run.
        connection = sqlite3.connect(":memory:", isolation_level=None, cached_statements=0, check_same_thread=False)
        try:
            _ScriptRunner(connection).run(self.text, now)
        except BaseException:
            connection.close()
            raise
        return connection


def is_script_name(name: str) -> bool:
    """Return whether a row's `database` is the name of a script."""
    return _NAME.fullmatch(name) is not None


def get_leak_scope(name: str | None) -> str | None:
    """Return the name under which a database's questions are compared.

    All scripts count as one database. A prompt shows no rows, so the same gold is a leak whatever a script inserts.
    """
    return "script" if name and is_script_name(name) else name


def has_rows(connection: sqlite3.Connection) -> bool:
    """Return whether any table of a database has a row."""
    return any(connection.execute(f"SELECT 1 FROM {quote_name(name)}").fetchone() for name in _list_tables(connection))


def _list_tables(connection: sqlite3.Connection) -> list[str]:
    return [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]


class _ScriptRunner:
    """Runs one script's statements on a new connection, within the limits."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._steps = 0
        self._cpu_deadline = time.thread_time() + _MAX_CPU_SECONDS
        self._refusal: str | None = None
        self._random = random.Random(0)

    def run(self, script: str, now: ClockTime) -> None:
        connection = self._connection
        connection.executescript(f"""
            PRAGMA hard_heap_limit = {MAX_HEAP_BYTES};
            PRAGMA temp_store = MEMORY;
            PRAGMA page_size = {_PAGE_BYTES};
            PRAGMA max_page_count = {MAX_DATABASE_BYTES // _PAGE_BYTES};""")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_DATABASE_BYTES)
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.create_function("random", 0, lambda: self._random.getrandbits(64) - 2**63)
        connection.create_function("randomblob", 1, self._draw_blob)
        connection.set_authorizer(self._authorize)
        connection.set_progress_handler(self._count_steps, _STEPS_PER_CALLBACK)
        for number, statement in enumerate(_split_statements(script), 1):
            try:
                for _ in connection.execute(_freeze_statement(statement, now)):
                    pass
            except (sqlite3.Error, ValueError, MemoryError) as error:
                start = " ".join(statement[:_MAX_QUOTED_CHARACTERS].split())
                ellipsis = "…" if len(statement) > _MAX_QUOTED_CHARACTERS else ""
                cause = self._explain(error)
                raise ScriptError(f"Statement {number} of the database's script {cause}: {start}{ellipsis}") from None
        connection.set_authorizer(None)
        connection.set_progress_handler(None, 0)
        connection.commit()
        if not _list_tables(connection):
            raise ScriptError("The database's script creates no table.")

    def _explain(self, error: Exception) -> str:
        """Say what a statement did wrong, or raise if the machine or Ctrl-C stopped it."""
        code = get_sqlite_code(error)
        if isinstance(error, MemoryError):
            require_free_memory(2 * MAX_HEAP_BYTES)
            return f"needs more than {MAX_HEAP_BYTES >> 20} MB of memory"
        if self._refusal:
            return self._refusal
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_TOOBIG):
            return f"makes the database larger than {MAX_DATABASE_BYTES >> 20} MB"
        if code in (sqlite3.SQLITE_INTERRUPT, sqlite3.SQLITE_AUTH):
            # Python runs signal handlers inside the callbacks, and sqlite3 discards their exceptions.
            raise KeyboardInterrupt from None
        raise_if_machine_failure(error)
        return f"fails in SQLite ({error})"

    def _authorize(self, action: int, _: str | None, function: str | None, *context: str | None) -> int:
        if action == sqlite3.SQLITE_PRAGMA:
            return sqlite3.SQLITE_IGNORE  # Dumps begin with one, and it could lift the limits.
        if action == sqlite3.SQLITE_FUNCTION and function in UNSAFE_FUNCTIONS:
            self._refusal = f"calls {function}, which is not allowed"
        elif action in _DENIED_ACTIONS:
            self._refusal = f"{_DENIED_ACTIONS[action]}, which is not allowed"
        return sqlite3.SQLITE_DENY if self._refusal else sqlite3.SQLITE_OK

    def _count_steps(self) -> bool:
        self._steps += _STEPS_PER_CALLBACK
        if self._steps > MAX_SCRIPT_STEPS or time.thread_time() > self._cpu_deadline:
            self._refusal = f"takes more work than {MAX_SCRIPT_STEPS:,} of SQLite's steps"
        return self._refusal is not None

    def _draw_blob(self, size: int) -> bytes:
        if int(size) > MAX_DATABASE_BYTES:
            raise OverflowError  # sqlite3 reports this as SQLITE_TOOBIG.
        return self._random.randbytes(max(int(size), 1))


def _split_statements(script: str) -> Iterator[str]:
    """Yield each statement. The semicolons in the body of a trigger end nothing."""
    tokens: list[Token] = []
    for token in tokenize_sql(script):
        if token.text != ";" or _is_inside_trigger(tokens):
            tokens.append(token)
        elif tokens:
            yield script[tokens[0].start : tokens[-1].stop]
            tokens = []
    if tokens:
        yield script[tokens[0].start : tokens[-1].stop]


def _is_inside_trigger(tokens: Sequence[Token]) -> bool:
    """Return whether these tokens begin a CREATE TRIGGER, and don't yet reach its END."""
    is_trigger = any(token.lower == "trigger" for token in tokens[1:2])
    return is_trigger and tokens[0].lower == "create" and [token.lower for token in tokens[-2:]] != [";", "end"]


def _freeze_statement(statement: str, now: ClockTime) -> str:
    """Write in the time wherever a statement would read the clock. A column's default then needs parentheses."""
    if "current_" in statement.lower():
        tokens = tokenize_sql(statement)
        edits = [
            TextEdit(token.start, token.stop, f"({token.text})")
            for previous, token in pairwise(tokens)
            if previous.lower == "default" and token.lower in _CLOCK_KEYWORDS
        ]
        statement = apply_edits(statement, edits)
    return freeze_clock(statement, now)
