"""Find the databases that questions name on PostgreSQL servers."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from goldline.errors import InputError, suggest
from goldline.gold.engines.postgres.address import ServerAddress, ServerDatabase
from goldline.gold.engines.postgres.connection import Connection, with_retries

_DATABASES = "SELECT datname FROM pg_catalog.pg_database WHERE datallowconn AND NOT datistemplate ORDER BY datname"
_MAX_DATABASES_TO_TRY = 5


def find_on_servers(servers: Sequence[ServerAddress], names: Iterable[str]) -> dict[str, ServerDatabase]:
    """Map each name to its database. Names that no server has are left out, but it is an error if all are."""
    wanted = sorted({name for name in names if name})
    found: dict[str, ServerDatabase] = {}
    available = []
    for server in dict.fromkeys(servers):
        available += (listed := list_databases(server, wanted))
        for name in set(listed).intersection(wanted):
            if name in found:
                first = found[name].address.describe()
                raise InputError(f"{first} and {server.describe()} both have the database {name}. Keep one.")
            found[name] = ServerDatabase(replace(server, database=name))
    if wanted and not found:
        raise InputError(
            f'{servers[0].describe()} has none of the databases that the questions name, such as "{wanted[0]}". '
            f"{suggest(wanted[0], available)}"
        )
    return dict(sorted(found.items()))


def list_databases(server: ServerAddress, likely_names: Sequence[str] = ()) -> list[str]:
    """List the databases that an address covers. To ask a server for them, a role must connect to one that it may."""
    if server.database:
        return [server.database]
    errors = []
    for name in ["postgres", *likely_names[:_MAX_DATABASES_TO_TRY]]:
        try:
            with closing(with_retries(partial(Connection, replace(server, database=name)))) as connection:
                return [name for (name,) in connection.fetch(_DATABASES)]
        except InputError as error:
            errors.append(error)
            if "authentication failed" in str(error):  # More attempts could lock the account.
                break
    raise errors[min(1, len(errors) - 1)]
