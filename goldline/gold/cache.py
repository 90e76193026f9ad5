"""Examined queries, kept by everything that could change what is found."""

import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path

from goldline.gold.examine import Examined
from goldline.gold.sandbox import Limits
from goldline.schemas.manifest import fingerprint
from goldline.versions import code_digest


@cache
def _examiner() -> list[str]:
    return [code_digest("gold", "schemas"), sqlite3.sqlite_version, version("sqlglot")]


class VerdictCache:
    """One database's. A cache that is damaged or can't be written only costs time."""

    def __init__(self, folder: Path, database_digest: str, limits: Limits) -> None:
        self._path = folder / f"{fingerprint([database_digest, asdict(limits), _examiner()])[:32]}.sqlite"

    def get(self, queries: Iterable[str]) -> dict[str, Examined]:
        try:
            with closing(self._connect()) as connection:
                rows = (connection.execute("SELECT * FROM examined WHERE sql = ?", [sql]) for sql in queries)
                return {sql: Examined.from_json(found) for row in rows for sql, found in row}
        except (sqlite3.Error, OSError, ValueError, KeyError, TypeError):
            return {}

    def put(self, examined: Mapping[str, Examined]) -> None:
        rows = ((sql, found.to_json()) for sql, found in examined.items())
        try:
            with closing(self._connect()) as connection, connection:
                connection.executemany("INSERT OR REPLACE INTO examined VALUES (?, ?)", rows)
        except (sqlite3.Error, OSError):
            return

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self._path, timeout=30)
        connection.execute("CREATE TABLE IF NOT EXISTS examined (sql TEXT PRIMARY KEY, found TEXT)")
        return connection
