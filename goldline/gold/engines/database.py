"""Say where a database is, whatever its engine, and find the databases that questions name."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

from goldline.errors import InputError
from goldline.gold.clock import ClockTime
from goldline.gold.databases import find_databases, list_database_names
from goldline.gold.engines import MAX_SERVER_WORKERS
from goldline.gold.engines.postgres.address import ServerAddress, ServerDatabase, is_server_address
from goldline.gold.engines.scripts import Script
from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.sandbox import Limits, Sandbox
from goldline.gold.sql_text import DialectName

_SCRIPT_PREFIX = "\0"
"""Marks a reference that is a script. No path or address can start with it."""

Place: TypeAlias = Path | ServerAddress
"""Where databases are looked up: a folder of SQLite files, one such file, or a PostgreSQL server."""


@dataclass(frozen=True)
class Database:
    """A database that questions refer to. It can be hashed and pickled, and holds no connection."""

    location: Path | ServerDatabase | Script
    digest: str | None = None
    """A hash of the database's content. Results are cached only if it is set."""
    now: ClockTime | None = None
    """The time that the user has set."""

    @classmethod
    def from_stored(cls, path: Path, digest: str | None = None, now: ClockTime | None = None) -> Self:
        """Return the database of one of a dataset's files, as a build sees it: a server's data may not change."""
        return cls(ServerDatabase.read(path) if path.suffix == ServerDatabase.SUFFIX else path, digest, now)

    @classmethod
    def from_published(cls, path: Path, now: ClockTime | None = None) -> Self:
        """Return the database of one of a dataset's files, as training sees it: a server's data is today's."""
        location = cls.from_stored(path).location
        return cls(location.as_live() if isinstance(location, ServerDatabase) else location, now=now)

    @classmethod
    def from_reference(cls, reference: str, now: ClockTime | None = None) -> Self:
        if reference.startswith(_SCRIPT_PREFIX):
            return cls(Script(reference.removeprefix(_SCRIPT_PREFIX)), now=now)
        is_server = is_server_address(reference)
        return cls(ServerDatabase(ServerAddress.parse(reference)) if is_server else Path(reference), now=now)

    @property
    def reference(self) -> str:
        """The database's path, address or script, as text that `from_reference` reads back."""
        if isinstance(self.location, Script):
            return _SCRIPT_PREFIX + self.location.text
        return str(self.location) if isinstance(self.location, Path) else self.location.address.uri

    def __str__(self) -> str:
        return self.location.address.describe() if isinstance(self.location, ServerDatabase) else self.location.name

    @property
    def dialect(self) -> DialectName:
        return "postgres" if isinstance(self.location, ServerDatabase) else "sqlite"

    @property
    def cache_key(self) -> str | None:
        """Everything about the database that can change a query's result, or None if results can't be cached."""
        return self.digest and f"{self.digest} {self.now}"

    def open(self, limits: Limits = Limits()) -> Sandbox:
        if isinstance(self.location, Path | Script):
            return SqliteSandbox(self.location, limits, self.now)
        from goldline.gold.engines.postgres.sandbox import PostgresSandbox

        return PostgresSandbox(self.location, limits, self.now)


def limit_workers(workers: int, databases: Iterable[Database]) -> int:
    """Return how many processes may work on these databases. Each has connections of its own to a server."""
    return min(workers, MAX_SERVER_WORKERS) if any(item.dialect == "postgres" for item in databases) else workers


def parse_places(databases: object) -> list[Place]:
    """Read a `databases` argument, which is a path or a server's address, or several of them."""
    entries: list[Any] = (
        list(databases) if isinstance(databases, Iterable) and not isinstance(databases, str) else [databases]
    )
    if not entries or not all(isinstance(entry, str | os.PathLike) for entry in entries):
        raise InputError(
            f"`databases` must be the path of a folder or a file, a PostgreSQL address, or a list of these, "
            f"not {databases!r}."
        )
    texts = map(os.fspath, entries)
    return [ServerAddress.parse(text) if is_server_address(text) else Path(text).expanduser() for text in texts]


def locate_databases(places: Sequence[Place], names: Iterable[str]) -> dict[str, Path | ServerDatabase]:
    """Map each name to its SQLite file or its database on a server. Names that no place has are left out."""
    folders = [place for place in places if isinstance(place, Path)]
    servers = [place for place in places if isinstance(place, ServerAddress)]
    if not servers:
        return dict(find_databases(folders, names))
    if folders:
        raise InputError(
            f"The databases are both in {folders[0]} and on {servers[0].describe()}, but a model is asked for one "
            "dialect of SQL. Give SQLite files or PostgreSQL servers, and not both."
        )
    from goldline.gold.engines.postgres.discovery import find_on_servers

    return dict(find_on_servers(servers, names))


def list_available_names(places: Sequence[Place], found: Sequence[str]) -> list[str]:
    """List the names of all the databases in these places, for a hint. `found` are some that are known to be there."""
    names = []
    for place in places:
        if isinstance(place, Path):
            names += list_database_names(place)
        else:
            from goldline.gold.engines.postgres.discovery import list_databases

            names += list_databases(place, found)
    return names
