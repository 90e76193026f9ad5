"""Read the tables, columns, keys and comments that a role can see."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from goldline.gold.catalog import Catalog, Column, ForeignKey, Table
from goldline.gold.engines.postgres.connection import Connection
from goldline.gold.sandbox import SchemaEntry
from goldline.gold.sql_text import quote_name

# Partitions are left out, because queries read them through their parent. So are the tables of extensions.
_TABLES = """
    SELECT c.oid, n.nspname, c.relname, pg_table_is_visible(c.oid), c.relkind::text, d.description,
        CASE c.relkind WHEN 'v' THEN pg_get_viewdef(c.oid) END
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_description d ON (d.objoid, d.classoid, d.objsubid) = (c.oid, 'pg_class'::regclass, 0)
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
        AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
        AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
        AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))
    ORDER BY c.oid
"""
_COLUMNS = """
    SELECT a.attrelid, a.attnum, a.attname, format_type(a.atttypid, a.atttypmod), a.attnotnull, d.description,
        t.typcategory::text,
        CASE t.typcategory WHEN 'E' THEN ARRAY(
            SELECT enumlabel::text FROM pg_enum WHERE enumtypid IN (t.oid, t.typbasetype) ORDER BY enumsortorder
        ) END
    FROM pg_attribute a
    JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_description d ON (d.objoid, d.classoid, d.objsubid) = (a.attrelid, 'pg_class'::regclass, a.attnum)
    WHERE a.attrelid = ANY($1::oid[]) AND a.attnum > 0 AND NOT a.attisdropped
        AND has_column_privilege(a.attrelid, a.attnum, 'SELECT')
    ORDER BY a.attrelid, a.attnum
"""
_UNIQUE_KEYS = """
    SELECT indrelid, indisprimary, (indkey::int2[])[0:indnkeyatts - 1]
    FROM pg_index
    WHERE indrelid = ANY($1::oid[]) AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
    ORDER BY indexrelid
"""
_FOREIGN_KEYS = """
    SELECT conrelid, conkey, confrelid, confkey
    FROM pg_constraint
    WHERE contype = 'f' AND conrelid = ANY($1::oid[]) AND confrelid = ANY($1::oid[])
    ORDER BY oid
"""
_ARRAY_TYPES = """
    SELECT typarray, CASE typtype WHEN 'd' THEN typbasetype ELSE oid END
    FROM pg_type
    WHERE typarray <> 0 AND typtype <> 'c' AND typdelim = ','
"""


class _TableRow(NamedTuple):
    oid: int
    schema: str
    bare_name: str
    is_visible: bool
    kind: str
    comment: str | None
    definition: str | None

    @property
    def name(self) -> str:
        return self.bare_name if self.is_visible else f"{self.schema}.{self.bare_name}"


@dataclass(frozen=True)
class ServerCatalog:
    """The catalog, and what else a sandbox needs to know about a database's objects."""

    catalog: Catalog
    views: Mapping[str, str]
    """The query of each view, by its name in the catalog. A materialized view is read like a table."""
    element_types: Mapping[int, int]
    """The type of the elements of each array type."""

    def list_entries(self) -> dict[str, SchemaEntry]:
        """Write a CREATE statement for each table and view, as `Sandbox.schema` has them."""
        entries = {}
        for table in self.catalog.tables:
            if table.is_view:
                entry = SchemaEntry(table.name, "view", f"CREATE VIEW {table.quoted} AS {self.views[table.name]}")
            else:
                columns = ", ".join(f"{quote_name(column.name)} {column.type}" for column in table.columns)
                entry = SchemaEntry(table.name, "table", f"CREATE TABLE {table.quoted} ({columns})")
            entries[table.name.lower()] = entry
        return entries


def read_catalog(connection: Connection) -> ServerCatalog:
    """Read everything in a few queries, however many tables there are. A key with an unreadable column is left out."""
    rows = {row.oid: row for row in map(_TableRow._make, connection.fetch(_TABLES))}
    oids = list(rows)
    columns: dict[int, dict[int, Column]] = defaultdict(dict)
    for oid, number, name, type_name, not_null, comment, category, labels in connection.fetch(_COLUMNS, oids):
        columns[oid][number] = Column(name, type_name, not_null, comment, category, tuple(labels or ()))

    def name_columns(oid: int, numbers: list[int]) -> tuple[str, ...]:
        return tuple(columns[oid][number].name for number in numbers) if columns[oid].keys() >= {*numbers} else ()

    primary_keys, unique_keys, foreign_keys = {}, defaultdict(list), defaultdict(list)
    for oid, is_primary, numbers in connection.fetch(_UNIQUE_KEYS, oids):
        if is_primary:
            primary_keys[oid] = name_columns(oid, numbers)
        elif key := name_columns(oid, numbers):
            unique_keys[oid].append(key)
    for oid, numbers, parent, parent_numbers in connection.fetch(_FOREIGN_KEYS, oids):
        if (key := name_columns(oid, numbers)) and (parent_key := name_columns(parent, parent_numbers)):
            foreign_keys[oid].append(ForeignKey(key, rows[parent].name, parent_key))

    tables = tuple(
        Table(
            row.name,
            is_view=row.kind == "v",
            columns=tuple(columns[oid].values()),
            primary_key=primary_keys.get(oid, ()),
            foreign_keys=tuple(foreign_keys[oid]),
            schema=row.schema,
            is_qualified=not row.is_visible,
            unique_keys=tuple(unique_keys[oid]),
            comment=row.comment,
        )
        for oid, row in rows.items()
        if columns[oid]
    )
    views = {row.name: row.definition.strip().rstrip(";") for row in rows.values() if row.definition}
    return ServerCatalog(Catalog(tables), views, dict(connection.fetch(_ARRAY_TYPES)))
