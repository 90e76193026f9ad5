"""One sandbox's connection and its read-only transactions. A process keeps only one idle connection open."""

import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from goldline.gold.engines.postgres.address import ServerAddress
from goldline.gold.engines.postgres.connection import Connection

# SET LOCAL ends with the transaction, so nothing is left on a connection that a pooler gives to someone else.
_SETTINGS = {
    # The lexer and `values` depend on these. DateStyle keeps the server's order of day and month for input.
    "standard_conforming_strings": "on",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    # Shared scans and parallel workers would return rows in an order that varies. Compiling can't be interrupted.
    "synchronize_seqscans": "off",
    "max_parallel_workers_per_gather": "0",
    "jit": "off",
    # These are for Goldline's own statements. A query gets limits of its own.
    "statement_timeout": "60s",
    "lock_timeout": "1s",
    "idle_in_transaction_session_timeout": "0",
}
_BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_SET_ALL = "; ".join(f"SET LOCAL {name} = '{value}'" for name, value in _SETTINGS.items())
_SNAPSHOT_ID = re.compile("[0-9A-F-]+")
_FIND_HOLDERS = """
    SELECT split_part(application_name, ' ', 3) FROM pg_catalog.pg_stat_activity
    WHERE datname = current_database() AND usename = session_user AND starts_with(application_name, $1)
"""

_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()
"""The sessions that may have a connection."""
_sessions_lock = threading.Lock()


class Session:
    """A connection that is opened when it is needed, and may be closed whenever it is not in use."""

    def __init__(self, address: ServerAddress) -> None:
        self.data_version: str | None = None
        """The transactions whose writes the open transaction sees, or None if none is open."""
        self._address = address
        self._connection: Connection | None = None
        self._in_use = threading.Lock()

    @property
    def connection(self) -> Connection:
        assert self._connection, "The session is not in use."
        return self._connection

    @contextmanager
    def use(self) -> Iterator[None]:
        """Keep a connection open during the block. It is closed after a failure that leaves its state unknown."""
        with self._in_use:
            if self._connection is None:
                self._close_idle_sessions()
                self._connection = Connection(self._address)
            try:
                yield
            except (OSError, KeyboardInterrupt):
                self.close()
                raise

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = self.data_version = None

    def detach(self) -> Connection:
        """Hand over the connection with its open transaction. It no longer counts among the process's sessions."""
        connection, self._connection, self.data_version = self.connection, None, None
        return connection

    def begin(self, snapshot_id: str | None = None) -> None:
        """Start a read-only transaction, with the savepoint to which `undo` returns."""
        share = f"SET TRANSACTION SNAPSHOT '{snapshot_id}';" if snapshot_id else ""
        sql = f"{_BEGIN}; {share} {_SET_ALL}; SAVEPOINT start; SELECT pg_catalog.txid_current_snapshot()::text"
        ((self.data_version,),) = self.connection.fetch(sql)

    def end(self) -> None:
        self.data_version = None
        self.connection.fetch("ROLLBACK")

    def undo(self, then_sql: str = "") -> list[Any]:
        """Undo a query's settings and errors, and release its locks. Return the rows of `then_sql`."""
        return self.connection.fetch(f"ROLLBACK TO SAVEPOINT start; {then_sql}")

    def export_snapshot(self, fingerprint: str) -> None:
        """Offer this transaction's snapshot to other sessions, for as long as the transaction lasts.

        Its id is announced in the connection's name. Workers on any machine can read that from the server, so the id
        needn't be in the dataset's files, whose hashes must stay the same from one build to the next.
        """
        ((snapshot_id,),) = self.undo("RELEASE SAVEPOINT start; SELECT pg_catalog.pg_export_snapshot()")
        name = _name_holder(fingerprint) + snapshot_id
        self.connection.fetch("SELECT pg_catalog.set_config('application_name', $1, true)", name)

    def import_snapshot(self, fingerprint: str) -> bool:
        """Begin a transaction on a snapshot that was exported with this fingerprint. Return False if there is none."""
        for (snapshot_id,) in self.connection.fetch(_FIND_HOLDERS, _name_holder(fingerprint)):
            if _SNAPSHOT_ID.fullmatch(snapshot_id):
                with suppress(OSError):  # Its build may have ended just now. A lost connection fails again below.
                    self.begin(snapshot_id)
                    return True
                self.end()
        return False

    def _close_idle_sessions(self) -> None:
        """Close the connections of the process's other sessions, apart from those that a thread is using."""
        with _sessions_lock:
            for session in list(_sessions):
                if session._in_use.acquire(blocking=False):
                    session.close()
                    session._in_use.release()
                    _sessions.remove(session)
            _sessions.add(self)


def _name_holder(fingerprint: str) -> str:
    return f"goldline {fingerprint[:24]} "
