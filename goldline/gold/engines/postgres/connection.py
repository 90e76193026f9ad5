"""Connect to a server, and tell its failures from a query's own faults."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from goldline.errors import InputError, TransientError
from goldline.gold.engines.postgres.address import SERVER_VARIABLE, ServerAddress

try:
    import psycopg as psycopg
    from psycopg.pq.abc import PGresult as PGresult
except ImportError as error:
    raise InputError("PostgreSQL needs psycopg. Install it with `pip install 'goldline[postgres]'`.") from error

Result = TypeVar("Result")

RETRY_DELAYS: Sequence[float] = (0.1, 0.5, 1, 2, 4, 8, 15)
"""The seconds to wait before each new attempt, after a lost connection or a wait for a lock."""

QUERY_CANCELED = psycopg.errors.QueryCanceled.sqlstate
"""The SQLSTATE of a query that reached its time limit, or that someone cancelled."""

_DEFAULTS = {
    "connect_timeout": "10",
    # These notice a server that has vanished without closing the connection.
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
# libpq reports a refused login only as text.
_REFUSED_LOGIN = re.compile(
    "authentication failed|no password supplied|pg_hba.conf|does not exist|permission denied|not permitted to log in"
    "|is not currently accepting connections|server does not support SSL|certificate"
)
# By SQLSTATE: connections, rollbacks forced by other sessions, a lack of connections, locks, and interventions.
_TEMPORARY_STATES = ("08", "40", "53300", "55P03", "55006", "57", "25P03", "25P04", "72000", "HV00N")
# The server's disk, memory, files and configuration, and corrupt data.
_SERVER_STATES = ("53000", "53100", "53200", "58", "F0", "XX001", "XX002")
_RETRIES_IF_NEVER_REACHED = 3

_reached_servers: set[str] = set()


class _NeverReachedError(TransientError):
    """A server has not answered this process yet. Its address is probably wrong, so it gets only a few retries."""


class Connection:
    """A connection that reads only. Failures of the server are raised as `OSError`, and others as psycopg's errors."""

    def __init__(self, address: ServerAddress) -> None:
        self.address = address
        try:
            options = psycopg.conninfo.conninfo_to_dict(address.uri)
            defaults: dict[str, Any] = {name: value for name, value in _DEFAULTS.items() if name not in options}
            self.raw = psycopg.connect(
                address.uri,
                autocommit=True,
                prepare_threshold=None,
                cursor_factory=psycopg.RawCursor,
                client_encoding="utf8",
                fallback_application_name="goldline",
                **defaults,
            )
        except psycopg.Error as error:
            reason = " ".join(str(error).split())
            if isinstance(error, psycopg.OperationalError) and not _REFUSED_LOGIN.search(reason):
                has_answered = address.server in _reached_servers or "FATAL" in reason
                failure = TransientError if has_answered else _NeverReachedError
                raise failure(f"{address.describe()}: {reason}") from None
            raise InputError(
                f"{address.describe()}: {reason}\n"
                "Check the user and the database in the address, and the password in ~/.pgpass or PGPASSWORD."
            ) from None
        _reached_servers.add(address.server)

    @property
    def info(self) -> psycopg.ConnectionInfo:
        return self.raw.info

    def close(self) -> None:
        self.raw.close()

    def execute(self, sql: str, *parameters: object) -> psycopg.Cursor[Any]:
        """Run SQL with parameters `$1`, `$2` and so on. With parameters, the server refuses a second statement."""
        with self.raising_failures():
            return self.raw.execute(sql.encode(errors="surrogatepass"), parameters or None)

    @contextmanager
    def raising_failures(self) -> Iterator[None]:
        """Turn the server's failures in a block into `OSError`, and let a query's own errors pass."""
        try:
            yield
        except psycopg.Error as error:
            state, reason = error.sqlstate or "", error.diag.message_primary or " ".join(str(error).split())
            # An administrator's cancellation has the same state as the time limit, which only the caller can tell.
            if not state or (state.startswith(_TEMPORARY_STATES) and state != QUERY_CANCELED):
                raise TransientError(f"{self.address.describe()}: {reason}") from None
            if state.startswith(_SERVER_STATES):
                raise OSError(
                    f'{self.address.describe()}: PostgreSQL stopped with "{reason}". This is a failure of the server, '
                    "and not of a query.\nFix the server, and run again."
                ) from None
            raise

    def fetch(self, sql: str, *parameters: object) -> list[Any]:
        """Run Goldline's own SQL, and return the rows of its last statement. Any failure is raised as an `OSError`."""
        try:
            cursor = self.execute(sql, *parameters)
        except psycopg.Error as error:
            failure = TransientError if error.sqlstate == QUERY_CANCELED else OSError
            raise failure(f"{self.address.describe()}: {error.diag.message_primary}") from None
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []


def with_retries(attempt: Callable[[], Result]) -> Result:
    """Call `attempt` again after each temporary failure of the server, and give up after about half a minute."""
    retries = 0
    while True:
        try:
            return attempt()
        except TransientError as error:
            if retries >= (_RETRIES_IF_NEVER_REACHED if isinstance(error, _NeverReachedError) else len(RETRY_DELAYS)):
                raise TransientError(
                    f"{error}\nThis is a failure of the server, and not of a query. Check that it is reachable, has a "
                    "free connection, and that no table is locked. For a published dataset, another server can be "
                    f"named in {SERVER_VARIABLE}."
                ) from None
        time.sleep(RETRY_DELAYS[retries])
        retries += 1
