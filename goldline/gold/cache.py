"""An on-disk cache of the audit's results, so that an unchanged gold query is examined only once."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

from goldline.gold.examine import Examination
from goldline.gold.sandbox import Limits


class VerdictCache:
    """The cached examinations of one database's queries, in an SQLite file.

    The file is named for everything else that can change a result: the database's content, the limits, and the
    versions of the code. If it is damaged or can't be written, the queries are simply examined again.
    """

    def __init__(self, folder: Path, database_digest: str, limits: Limits) -> None:
        key = json.dumps([database_digest, asdict(limits), _get_code_versions()])
        self._path = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.sqlite"

    def get(self, queries: Iterable[str]) -> dict[str, Examination]:
        """Return the examinations of those queries that are in the cache."""
        examinations = {}
        try:
            with closing(self._connect()) as connection:
                for sql in queries:
                    row = connection.execute("SELECT result FROM examinations WHERE sql = ?", [sql]).fetchone()
                    if row:
                        examinations[sql] = Examination.from_json(row[0])
        except (sqlite3.Error, OSError, ValueError, KeyError, TypeError):
            return {}
        return examinations

    def put(self, examinations: Mapping[str, Examination]) -> None:
        """Store each query's examination."""
        rows = ((sql, examination.to_json()) for sql, examination in examinations.items())
        with suppress(sqlite3.Error, OSError), closing(self._connect()) as connection, connection:
            connection.executemany("INSERT OR REPLACE INTO examinations VALUES (?, ?)", rows)

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self._path, timeout=30)
        connection.execute("CREATE TABLE IF NOT EXISTS examinations (sql TEXT PRIMARY KEY, result TEXT)")
        return connection


@cache
def _get_code_versions() -> list[str]:
    """Identify all the code that decides a verdict: Goldline's own, SQLite and sqlglot."""
    # Only the parent process computes cache keys, so the workers are spared these imports.
    from importlib.metadata import version

    from goldline.versions import code_digest

    return [code_digest("gold", "schemas"), sqlite3.sqlite_version, version("sqlglot")]
