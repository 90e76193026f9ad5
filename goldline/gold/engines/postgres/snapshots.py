"""Hold a snapshot of each database while a build, an audit or a scoring lasts, so that its workers see one state."""

import threading
from collections.abc import Sequence
from contextlib import closing
from multiprocessing.pool import ThreadPool
from typing import TYPE_CHECKING, Any, Self

from goldline.gold.engines import MAX_SERVER_WORKERS
from goldline.gold.engines.postgres.address import ServerDatabase

if TYPE_CHECKING:
    from goldline.gold.engines.postgres.connection import Connection

MAX_HELD_SNAPSHOTS = 16

_ALLOWED_CONNECTIONS = """
    SELECT least(current_setting('max_connections')::int, nullif(rolconnlimit, -1), nullif(datconnlimit, -1))
    FROM pg_catalog.pg_roles, pg_catalog.pg_database WHERE rolname = session_user AND datname = current_database()
"""


class Snapshots:
    """The open transactions that keep snapshots alive. They hold no lock on any table.

    Each takes a connection, so they are limited to half of those that the role may open. Where no snapshot is held, a
    worker checks the database's fingerprint itself, and stops if the data has changed.
    """

    def __init__(self) -> None:
        self._holders: list[Connection] = []
        self._allowed_connections = 0
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as an empty set, because a worker finds the snapshots on the server."""
        return type(self), ()

    def take(self, database: ServerDatabase) -> ServerDatabase:
        """Return the database with the fingerprint of its current data, which is what its sandboxes will see."""
        from goldline.gold.engines.postgres.sandbox import PostgresSandbox

        with closing(PostgresSandbox(database)) as sandbox:
            fingerprint, holder = sandbox.export_snapshot()
        with self._lock:
            self._holders.append(holder)
            self._allowed_connections = holder.fetch(_ALLOWED_CONNECTIONS)[0][0]
            if len(self._holders) > min(MAX_HELD_SNAPSHOTS, self._allowed_connections // 2):
                self._holders.pop().close()
        return ServerDatabase(database.address, fingerprint)

    def take_all(self, databases: Sequence[ServerDatabase], workers: int) -> list[ServerDatabase]:
        """Call `take` for each database. The server does most of that work, so several threads wait for it at once."""
        taken = list(map(self.take, databases[:1]))
        threads = min(workers, MAX_SERVER_WORKERS, len(databases) - 1, self._allowed_connections // 4)
        if threads < 2:
            return taken + list(map(self.take, databases[1:]))
        # Unlike an executor's, this pool's threads don't delay the exit after Ctrl-C.
        with ThreadPool(threads) as pool:
            return taken + pool.map(self.take, databases[1:], chunksize=1)

    def close(self) -> None:
        while self._holders:
            self._holders.pop().close()
