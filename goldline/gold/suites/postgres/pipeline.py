"""Prepare or run many statements in one round trip, with libpq's pipeline mode.

psycopg's own pipeline stops at the first error, and forgets its prepared statements at a rollback. Here many statements
are expected to fail, because they are mutants.
"""

import selectors
import time
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import psycopg
from psycopg import pq
from psycopg.pq.abc import PGconn, PGresult

from goldline.errors import TransientError
from goldline.gold.engines.postgres.connection import QUERY_CANCELED, Connection

_JSONB = psycopg.postgres.types["jsonb"].oid
_UNDO = b"ROLLBACK TO SAVEPOINT start"
_SET_LIMITS = b"""
    SELECT pg_catalog.set_config('statement_timeout', $1, true), pg_catalog.set_config('lock_timeout', $2, true),
        pg_catalog.set_config('plan_cache_mode', 'force_generic_plan', true)"""


class Prepare(NamedTuple):
    """Compile a statement whose parameters are all JSON. This runs nothing."""

    name: str
    sql: str
    parameter_count: int


class Execute(NamedTuple):
    """Run a prepared statement."""

    name: str
    parameters: Sequence[bytes]


class Failure(NamedTuple):
    """An error that a statement itself caused."""

    state: str
    message: str
    position: int
    """The error's offset in the statement, or -1."""

    @property
    def is_timeout(self) -> bool:
        return self.state == QUERY_CANCELED


def send(
    connection: Connection, commands: Sequence[Prepare] | Sequence[Execute], seconds: float = 1
) -> list[PGresult | Failure]:
    """Return the outcome of each command. An `Execute` may take `seconds`. The server's failures are `OSError`s."""
    outcomes: dict[int, PGresult | Failure] = {}
    # A failed Execute makes the server skip the following ones, which are then sent again.
    while pending := [index for index in range(len(commands)) if index not in outcomes]:
        start = time.monotonic()
        try:
            results = _exchange(connection.raw.pgconn, [commands[index] for index in pending], seconds)
        except psycopg.Error as error:
            raise TransientError(f"{connection.address.describe()}: {' '.join(str(error).split())}") from None
        for index, result in zip(pending, results, strict=True):
            if result.status == pq.ExecStatus.FATAL_ERROR:
                outcomes[index] = failure = _read_failure(connection, result, time.monotonic() - start >= seconds)
                if failure.is_timeout:  # To wait as long again for the same statement's other runs would gain little.
                    outcomes |= {i: failure for i in pending if i > index and commands[i].name == commands[index].name}
            elif result.status != pq.ExecStatus.PIPELINE_ABORTED:
                outcomes[index] = result
    return [outcomes[index] for index in range(len(commands))]


def _exchange(pgconn: PGconn, commands: Sequence[Prepare | Execute], seconds: float) -> list[PGresult]:
    """Send the commands, roll back to the savepoint of the sandbox's session, and return one result for each."""
    # For each result that will come, whether it is a command's. The others are those of statements around them.
    is_command: list[bool] = []

    def queue(statement: bytes, parameters: Sequence[bytes] = ()) -> None:
        pgconn.send_query_params(statement, parameters)
        is_command.append(False)

    def sync() -> None:
        pgconn.pipeline_sync()
        is_command.append(False)

    pgconn.enter_pipeline_mode()
    # A wait for a lock must end long before the time limit does, so that it is never taken for a slow query.
    limits = [f"{seconds}s".encode(), f"{seconds / 10}s".encode()]
    if isinstance(commands[0], Execute):
        queue(_SET_LIMITS, limits)
    for index, command in enumerate(commands):
        is_command.append(True)
        if isinstance(command, Execute):
            pgconn.send_query_prepared(command.name.encode(), command.parameters)
        else:
            sql = command.sql.encode(errors="replace")
            pgconn.send_prepare(command.name.encode(), sql, [_JSONB] * command.parameter_count)
        if isinstance(command, Prepare) or index == len(commands) - 1:
            sync()
            queue(_UNDO)
    sync()

    results = _receive(pgconn, len(is_command))
    pgconn.exit_pipeline_mode()
    for result, is_wanted in zip(results, is_command, strict=True):
        if not is_wanted and result.status == pq.ExecStatus.FATAL_ERROR:
            raise psycopg.OperationalError(result.error_message.decode(errors="replace"))
    return [result for result, is_wanted in zip(results, is_command, strict=True) if is_wanted]


def _receive(pgconn: PGconn, count: int) -> list[PGresult]:
    """Finish sending, and wait for `count` results. Waiting in Python and not in libpq lets Ctrl-C through."""
    results: list[PGresult] = []
    with closing(selectors.DefaultSelector()) as selector:
        selector.register(socket := pgconn.socket, selectors.EVENT_READ)
        while len(results) < count:
            if pgconn.is_busy():
                selector.modify(socket, selectors.EVENT_READ | (selectors.EVENT_WRITE if pgconn.flush() else 0))
                if pgconn.is_busy():
                    selector.select()
                    pgconn.consume_input()
            elif (result := pgconn.get_result()) is not None:
                results.append(result)
            elif pgconn.status == pq.ConnStatus.BAD:
                raise psycopg.OperationalError("the connection was lost")
    return results


def _read_failure(connection: Connection, result: PGresult, timed_out: bool) -> Failure:
    """Return a statement's own error, or raise that of the server. `timed_out` says whether its time is up."""
    try:
        with connection.raising_failures():
            raise psycopg.errors.error_from_result(result)
    except psycopg.Error as error:
        failure = Failure(
            error.sqlstate or "", error.diag.message_primary or "", int(error.diag.statement_position or 0) - 1
        )
    if failure.is_timeout and not timed_out:  # Someone cancelled it.
        raise TransientError(f"{connection.address.describe()}: {failure.message}")
    return failure
