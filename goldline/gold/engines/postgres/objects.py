"""Everything that a sandbox knows about a database's objects. Sandboxes on the same data share it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from goldline.gold.answers import to_literal
from goldline.gold.clock import freeze_clock
from goldline.gold.engines.postgres.address import ServerAddress
from goldline.gold.engines.postgres.catalog import read_catalog
from goldline.gold.engines.postgres.connection import Connection
from goldline.gold.engines.postgres.guard import SideEffectGuard
from goldline.gold.engines.postgres.references import find_references
from goldline.gold.engines.postgres.session import Session
from goldline.gold.engines.postgres.values import Converters
from goldline.gold.sql_text import to_one_line, tokenize_sql

_MAX_CACHED_DATABASES = 32
_IS_SUPERUSER = "SELECT bool_or(rolsuper) FROM pg_catalog.pg_roles WHERE rolname IN (session_user, current_user)"
# A table's rows are in the table itself, or in its partitions.
_PARTITIONS = """
    SELECT root_schema.nspname, root.relname, format('%I.%I', n.nspname, c.relname)
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_class root ON root.oid = CASE WHEN c.relispartition THEN pg_partition_root(c.oid) ELSE c.oid END
    JOIN pg_namespace root_schema ON root_schema.oid = root.relnamespace
    WHERE c.oid >= 16384 AND c.relkind IN ('r', 'm') AND has_schema_privilege(n.oid, 'USAGE')
"""
# Writing out one of these views would change its rights, or the rows that row-level security lets it see.
_VIEWS_WITH_OWN_RIGHTS = """
    SELECT DISTINCT n.nspname, v.relname
    FROM pg_class v
    JOIN pg_namespace n ON n.oid = v.relnamespace
    JOIN pg_rewrite r ON r.ev_class = v.oid
    JOIN pg_depend d ON (d.classid, d.objid, d.refclassid) = ('pg_rewrite'::regclass, r.oid, 'pg_class'::regclass)
    JOIN pg_class source ON source.oid = d.refobjid
    WHERE v.oid >= 16384 AND v.relkind = 'v'
        AND (source.relrowsecurity OR NOT has_table_privilege(source.oid, 'SELECT'))
"""

_cache: dict[tuple[ServerAddress, str | None], "DatabaseObjects"] = {}


class DatabaseObjects:
    """The catalog, the guard and the converters of one database, as one role sees it."""

    def __init__(self, connection: Connection) -> None:
        server_catalog = read_catalog(connection)
        self.catalog = catalog = server_catalog.catalog
        self.entries = server_catalog.list_entries()
        self.views = {name: to_one_line(sql, "postgres") for name, sql in server_catalog.views.items()}
        self.converters = Converters(server_catalog.element_types, connection.info.timezone)
        columns = [column for table in catalog.tables for column in table.columns]
        self.guard = SideEffectGuard(connection.fetch, {column.name for column in columns})
        self.time_columns = {column.name for column in columns if column.category == "D"}
        self.is_superuser: bool = connection.fetch(_IS_SUPERUSER)[0][0]

        sources = {
            name: [reference.table for reference in find_references(tokenize_sql(sql, "postgres"), catalog)]
            for name, sql in self.views.items()
        }
        self._sources = {name: {table.name for table in tables if table} for name, tables in sources.items()}
        with_own_rights = (
            catalog.find_table(name, schema) for schema, name in connection.fetch(_VIEWS_WITH_OWN_RIGHTS)
        )
        opaque = {view.name for view in with_own_rights if view}
        self.expandable_views = {
            name: sql for name, sql in self.views.items() if name not in opaque and all(sources[name])
        }
        """The views whose query the role can run itself, with the same result."""
        self.views_with_clock = {
            name for name, sql in self.views.items() if freeze_clock(sql, dialect="postgres") != sql
        }

        self._partitions: dict[str, list[str]] = defaultdict(list)
        for schema, name, partition in connection.fetch(_PARTITIONS):
            if table := catalog.find_table(name, schema):
                self._partitions[table.name].append(partition)

    def add_view_sources(self, names: Iterable[str]) -> frozenset[str]:
        """Return these tables and views, with all that the views read."""
        found = set(names)
        while sources := {source for name in found for source in self._sources.get(name, ())} - found:
            found |= sources
        return frozenset(found)

    def list_partitions(self, names: Iterable[str]) -> list[str]:
        """Return the SQL name of each table or partition that holds these tables' rows."""
        return [partition for name in sorted(names) for partition in self._partitions.get(name, ())]


def write_replacement_check(partitions: Sequence[str]) -> str:
    """Write a query that lists the tables which were truncated or replaced after the snapshot was taken."""
    names = ", ".join(map(to_literal, partitions))
    return f"""
        SELECT name FROM unnest(ARRAY[{names}]::text[]) AS name
        WHERE (SELECT relfilenode = pg_relation_filenode(oid) FROM pg_class WHERE oid = to_regclass(name)) IS NOT TRUE
    """


def get_objects(session: Session, address: ServerAddress) -> DatabaseObjects:
    """Return the objects that the session's transaction sees. A process reads them once for each snapshot."""
    key = (address, session.data_version)
    objects = _cache.get(key) or DatabaseObjects(session.connection)
    if len(_cache) >= _MAX_CACHED_DATABASES:
        _cache.clear()
    _cache[key] = objects
    return objects
