"""Read what a shadow must reproduce beyond the catalog: collations, generated columns, CHECK constraints and views."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from goldline.gold.catalog import Catalog, Column, Table
from goldline.gold.engines.postgres.connection import Connection
from goldline.gold.engines.postgres.references import find_references, shadow_tables
from goldline.gold.engines.postgres.sandbox import PostgresSandbox
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import quote_if_needed, quote_name, to_one_line, tokenize_sql
from goldline.gold.suites.interface import MAX_TEXT_LENGTH, InlinedQuery, Schema, StoredTable

_MAX_OTHER_LENGTH = 20_000
"""A longer value that is not text, such as a JSON document, can't be cut and is read as NULL."""

# Objects with an oid from 16384 up were created after the server was.
_RELATIONS = """
    SELECT c.oid, n.nspname, c.relname, pg_table_is_visible(c.oid), c.relrowsecurity,
        CASE WHEN c.relkind IN ('v', 'm') THEN pg_get_viewdef(c.oid) END,
        CASE WHEN c.relispartition THEN pg_partition_root(c.oid)::oid END,
        CASE WHEN c.relispartition THEN coalesce(pg_get_partition_constraintdef(c.oid), 'true') END,
        ARRAY(
            SELECT d.refobjid FROM pg_rewrite r JOIN pg_depend d ON (d.classid, d.objid) = (r.tableoid, r.oid)
            WHERE r.ev_class = c.oid AND r.ev_type = '1' AND d.refclassid = c.tableoid AND d.refobjid <> c.oid
            UNION SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid
        )
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_'
    ORDER BY c.oid
"""
_UNUSUAL_COLUMNS = """
    SELECT a.attrelid, a.attname,
        CASE WHEN a.attcollation <> t.typcollation THEN format('%s.%I', o.collnamespace::regnamespace, o.collname) END,
        CASE WHEN a.attgenerated <> '' THEN pg_get_expr(d.adbin, d.adrelid) END,
        CASE t.typtype WHEN 'd' THEN format_type(t.typbasetype, t.typtypmod) END
    FROM pg_attribute a
    JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_collation o ON o.oid = a.attcollation
    LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE a.attrelid >= 16384 AND (a.attcollation <> t.typcollation OR a.attgenerated <> '' OR t.typtype = 'd')
"""
_CHECKS = """
    SELECT conrelid, pg_get_expr(conbin, conrelid),
        ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY(conkey))
    FROM pg_constraint WHERE contype = 'c' AND conrelid <> 0 ORDER BY oid
"""
_FUNCTIONS_THAT_MAY_READ = """
    SELECT p.proname::text, CASE p.prosrc WHEN '' THEN pg_get_functiondef(p.oid) ELSE p.prosrc END
    FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
    WHERE p.oid >= 16384 AND p.prokind = 'f' AND l.lanname NOT IN ('c', 'internal')
"""


class _RelationRow(NamedTuple):
    oid: int
    schema: str
    bare_name: str
    is_visible: bool
    has_row_security: bool
    definition: str | None
    root: int | None
    """If it is a partition, the table that it is a part of."""
    bounds: str | None
    """If it is a partition, the condition that its rows meet."""
    sources: list[int]
    """The relations that a view reads, or that a table inherits from."""


class ShadowColumn(NamedTuple):
    """A column, with all that decides its values and how they compare."""

    declared: Column
    collation: str | None = None
    formula: str | None = None
    """The expression of a generated column."""
    base_type: str | None = None
    """If the column's type is a domain, the type that it is based on."""

    @property
    def sql(self) -> str:
        return quote_if_needed(self.declared.name, "postgres")

    @property
    def plain(self) -> Column:
        """The column, with its base type in place of a domain."""
        return replace(self.declared, type=self.base_type or self.declared.type)

    def write_output(self, value: str) -> str:
        """Write an item of a select list that gives a value this column's name, type and collation."""
        return f"{value}::{self.declared.type}{f' COLLATE {self.collation}' if self.collation else ''} AS {self.sql}"


@dataclass(frozen=True)
class ShadowTable:
    """A relation that gets rows of its own. That includes a view whose tables the role can't read."""

    table: Table
    columns: tuple[ShadowColumn, ...]
    checks: tuple[str, ...]
    checked_columns: frozenset[str]
    origins: frozenset[int]
    """The oids of the relation and of those that its real rows come from, or are also part of."""

    @property
    def stored(self) -> list[ShadowColumn]:
        """The columns that a row has cells for."""
        return [column for column in self.columns if not column.formula]

    @property
    def keys(self) -> list[tuple[str, ...]]:
        return list(dict.fromkeys(filter(None, [self.table.primary_key, *self.table.unique_keys])))

    def write_query(self, rows: str) -> str:
        """Write a query for the table, given a FROM item that has its rows in column1, column2 and so on."""
        casts = (column.write_output(f"column{number}") for number, column in enumerate(self.stored, 1))
        sql = f"SELECT {', '.join(casts)} FROM {rows} AS generated"
        if len(self.stored) < len(self.columns):
            outputs = (c.write_output(f"({c.formula})") if c.formula else c.sql for c in self.columns)
            sql = f"SELECT {', '.join(outputs)} FROM ({sql}) AS stored"
        # Without OFFSET, a single row is folded into constants, and `1 / x` fails even if the WHERE excludes that row.
        return f"{sql} OFFSET 0"

    def write_validation(self, rows: str) -> str:
        """Write a query that fails or returns a row if the table could not hold these rows."""
        faults = [
            "ROW(t.*)::text IS NULL",  # This is never true, but it makes the server convert every cell.
            *(f"{column.sql} IS NULL" for column in self.columns if column.declared.not_null and column.formula),
            *(f"NOT ({check})" for check in self.checks),
        ]
        queries = [f"SELECT 1 FROM t WHERE {' OR '.join(faults)}"]
        for key in self.keys:
            names = ", ".join(map(quote_name, key))
            queries.append(f"SELECT 1 FROM t WHERE ROW({names}) IS NOT NULL GROUP BY {names} HAVING count(*) > 1")
        return f"WITH t AS ({self.write_query(rows)}) {' UNION ALL '.join(queries)}"

    def write_no_rows(self) -> str:
        """Write a FROM item that has this table's number of columns, and no rows."""
        return f"(VALUES ({', '.join(['NULL'] * len(self.stored))}) LIMIT 0)"


@dataclass(frozen=True)
class PostgresSchema(Schema):
    """The relations that a role can read, by their names in the catalog."""

    catalog: Catalog
    """The sandbox's catalog, with the partitions too."""
    tables: dict[str, ShadowTable]
    views: dict[str, str]
    """The query of each view, materialized view and partition whose rows follow from other relations."""
    functions: frozenset[str]
    """The names of the users' functions that read tables. No shadow reaches inside a function."""

    def find_names(self, sql: str) -> list[str]:
        """Return the relations that a query reads, directly or through views."""
        names = _list_references(sql, self.catalog)
        # The list grows during the loop, so that views of views are followed.
        for name in names:
            if name in self.views:
                names += [other for other in _list_references(self.views[name], self.catalog) if other not in names]
        return names

    def find_reading_function(self, sql: str) -> str | None:
        """Return a function that reads real tables, if the query or one of its views calls one."""
        texts = [sql, *(self.views[name] for name in self.find_names(sql) if name in self.views)]
        return min(self.functions.intersection(call for text in texts for call in _list_calls(text)), default=None)

    def list_stored_tables(self, sandbox: Sandbox) -> Iterator[StoredTable]:
        for shadow in self.tables.values():
            runs_users_code = shadow.checks or any(column.formula or column.base_type for column in shadow.columns)
            try:
                # The executor will run these expressions without the sandbox's guard against side effects.
                if runs_users_code:
                    sandbox.run(shadow.write_validation(shadow.write_no_rows()))
            except QueryError:
                continue
            columns = [column.plain for column in shadow.stored]
            yield StoredTable(shadow.table, columns, shadow.keys, ", ".join(map(_write_sample, columns)))

    def inline(self, sandbox: Sandbox, sql: str) -> InlinedQuery:
        names = self.find_names(sql)
        sql = shadow_tables(sql, self.catalog, {name: self.views[name] for name in names if name in self.views})
        return InlinedQuery(sandbox.freeze_clock(sql), sorted(name for name in names if name in self.tables))

    def find_problem(self, sql: str) -> str | None:
        function = self.find_reading_function(sql)
        return f"The gold calls {function}(), which reads the real tables." if function else None


def read_postgres_schema(sandbox: Sandbox) -> PostgresSchema:
    """Read the schema in four queries, however many tables there are."""
    assert isinstance(sandbox, PostgresSandbox)
    return sandbox.with_connection(lambda connection: _read_schema(connection, sandbox.catalog))


def _read_schema(connection: Connection, catalog: Catalog) -> PostgresSchema:
    rows = {row.oid: row for row in map(_RelationRow._make, connection.fetch(_RELATIONS))}
    by_name = {(table.schema, table.bare_name): table for table in catalog.tables}
    readable = {oid: table for oid, row in rows.items() if (table := by_name.get((row.schema, row.bare_name)))}
    details = {(oid, name): rest for oid, name, *rest in connection.fetch(_UNUSUAL_COLUMNS)}
    checks = defaultdict(list)
    for oid, expression, names in connection.fetch(_CHECKS):
        if oid in readable and set(names) <= {column.name for column in readable[oid].columns}:
            checks[oid].append((expression, names))

    tables, views, partitions = {}, {}, []
    for oid, row in rows.items():
        if row.root in readable and row.root != oid:
            root, name = readable[row.root], row.bare_name if row.is_visible else f"{row.schema}.{row.bare_name}"
            partitions.append(replace(root, name=name, schema=row.schema, is_qualified=not row.is_visible))
            views[name] = f"SELECT * FROM {root.quoted} WHERE {row.bounds}"
        elif table := readable.get(oid):
            if row.definition and all(
                source in readable and not rows[source].has_row_security for source in row.sources
            ):
                views[table.name] = to_one_line(row.definition, "postgres")
                continue
            tables[table.name] = ShadowTable(
                table,
                tuple(ShadowColumn(column, *details.get((oid, column.name), ())) for column in table.columns),
                checks=tuple(expression for expression, _ in checks[oid]),
                checked_columns=frozenset(name for _, names in checks[oid] for name in names),
                origins=_find_origins(oid, rows),
            )
    functions = _find_reading_functions(connection.fetch(_FUNCTIONS_THAT_MAY_READ), rows.values())
    return PostgresSchema(Catalog((*catalog.tables, *partitions)), tables, views, functions)


def _find_origins(oid: int, rows: dict[int, _RelationRow]) -> frozenset[int]:
    origins = {oid}
    while sources := {source for known in origins & rows.keys() for source in rows[known].sources} - origins:
        origins |= sources
    return frozenset(origins)


def _find_reading_functions(functions: list[tuple[str, str]], relations: Iterable[_RelationRow]) -> frozenset[str]:
    """Return the functions whose bodies name a relation, or another such function."""
    words = [(name, {token.name for token in tokenize_sql(body, "postgres")}) for name, body in functions]
    reading: set[str] = set()
    found = {relation.bare_name for relation in relations}
    while found := {name for name, used in words if not used.isdisjoint(found)} - reading:
        reading |= found
    return frozenset(reading)


def _list_references(sql: str, catalog: Catalog) -> list[str]:
    references = find_references(tokenize_sql(sql, "postgres"), catalog)
    return list(dict.fromkeys(reference.table.name for reference in references if reference.table))


def _list_calls(sql: str) -> list[str]:
    tokens = tokenize_sql(sql, "postgres")
    return [token.name for token, following in pairwise(tokens) if following.text == "("]


def _write_sample(column: Column) -> str:
    """Read a number as a number, and anything else as the text that its type reads back."""
    name = quote_name(column.name)
    if column.category == "S":
        return f"left({name}::text, {MAX_TEXT_LENGTH})"
    if column.category == "N" and column.type != "money":
        return name
    return f"CASE WHEN length({name}::text) <= {_MAX_OTHER_LENGTH} THEN {name}::text END"
