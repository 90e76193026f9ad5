"""An on-disk cache of results about queries, so that an unchanged gold query is examined only once."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

from goldline.gold.examine import Examination
from goldline.gold.failures import raise_if_machine_failure
from goldline.gold.sandbox import Limits
from goldline.locations.cache_entries import decode_entry, encode_entry


class QueryCache:
    """One kind of result for each of a database's queries, as text in an SQLite file.

    The file is named for everything else that can change a result: the database's content, the limits, and the
    versions of the code. Each entry has a checksum. If an entry is damaged or can't be written, its result is simply
    computed again.
    """

    def __init__(self, folder: Path, database_digest: str, limits: Limits, subject: str = "examinations") -> None:
        key = json.dumps([subject, database_digest, asdict(limits), _get_code_versions()])
        self._path = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.sqlite"

    def get_texts(self, queries: Iterable[str]) -> dict[str, str]:
        """Return the results of those queries that have an intact entry in the cache."""
        texts = {}
        with self._discard_if_damaged(), closing(self._connect()) as connection:
            for sql in queries:
                row = connection.execute("SELECT result FROM examinations WHERE sql = ?", [sql]).fetchone()
                if row and (text := decode_entry(self._get_key(sql), row[0])):
                    texts[sql] = text
        return texts

    def put_texts(self, texts: Mapping[str, str]) -> None:
        """Store each query's result."""
        rows = ((sql, encode_entry(self._get_key(sql), text)) for sql, text in texts.items())
        with self._discard_if_damaged(), closing(self._connect()) as connection, connection:
            connection.executemany("INSERT OR REPLACE INTO examinations VALUES (?, ?)", rows)

    def _get_key(self, sql: str) -> str:
        return f"{self._path.name}/{sql}"

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self._path, timeout=30)
        connection.text_factory = bytes
        connection.execute("CREATE TABLE IF NOT EXISTS examinations (sql TEXT PRIMARY KEY, result TEXT)")
        return connection

    @contextmanager
    def _discard_if_damaged(self) -> Iterator[None]:
        """Ignore a failure of the cache. Unless the machine caused it, delete the file so that a new one is started."""
        with suppress(OSError):
            try:
                yield
            except (sqlite3.Error, UnicodeError) as error:
                raise_if_machine_failure(error)
                self._path.unlink()


class VerdictCache(QueryCache):
    """The cached examinations of one database's queries."""

    def get(self, queries: Iterable[str]) -> dict[str, Examination]:
        return {sql: Examination.from_json(text) for sql, text in self.get_texts(queries).items()}

    def put(self, examinations: Mapping[str, Examination]) -> None:
        self.put_texts({sql: examination.to_json() for sql, examination in examinations.items()})


@cache
def _get_code_versions() -> list[str]:
    """Identify all the code that decides a verdict: Goldline's own, SQLite and sqlglot."""
    # Only the parent process computes cache keys, so the workers are spared these imports.
    from importlib.metadata import version

    from goldline.versions import code_digest

    return [code_digest("gold", "schemas"), sqlite3.sqlite_version, version("sqlglot")]
