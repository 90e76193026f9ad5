"""Variants of a gold query in which CTEs shadow its tables with the same rows in other orders."""

from collections.abc import Iterator, Mapping

from sqlglot import exp

from goldline.gold.catalog import Column, Table
from goldline.gold.checks.bare_columns import find_dependent_columns
from goldline.gold.checks.gold_query import GoldQuery, TitledQuery
from goldline.gold.engines.postgres.references import shadow_tables
from goldline.gold.parsing.editing import verbatim
from goldline.gold.parsing.types import is_sortable
from goldline.gold.sql_text import add_ctes

ROW_ID_NAMES = {"rowid", "oid", "_rowid_"}
_MAX_SORT_COLUMNS = 6

# Sorting by the row number times a constant, modulo a prime, is a shuffle that plain SQL can reproduce.
_SHUFFLE_MULTIPLIERS = (40503, 27146, 48271, 16807, 55109, 9973)
_WHOLE_TABLE_ORDERS = (
    ("With the rows in one order", "row_number() OVER ()"),
    ("With the rows in reverse", "row_number() OVER () DESC"),
    *(("With the rows shuffled", f"row_number() OVER () * {number} % 65537") for number in _SHUFFLE_MULTIPLIERS),
)
"""The title and ORDER BY term of each reordering that is applied to all tables at once."""


def reorder_all_tables(gold: GoldQuery) -> Iterator[TitledQuery]:
    """Yield the query with all its tables in their stored order, then reversed, and then shuffled in several ways."""
    if tables := _get_stored_tables(gold):
        sql = _prepare_for_shadowing(gold)
        for title, order in _WHOLE_TABLE_ORDERS:
            yield TitledQuery(title, _reorder(gold, sql, dict.fromkeys(tables, order)))


def sort_each_table(gold: GoldQuery) -> Iterator[TitledQuery]:
    """Yield the query with one table at a time sorted by a column that the query names."""
    tables, sql = _get_stored_tables(gold), _prepare_for_shadowing(gold)
    names = {token.unquoted.lower() for token in gold.tokens}
    columns = [(table, column) for table in tables for column in table.columns if column.name.lower() in names]
    for table, column in [(table, column) for table, column in columns if is_sortable(column)][:_MAX_SORT_COLUMNS]:
        for direction in ("", " DESC"):
            orders = dict.fromkeys(tables, "") | {table: _write_sort_key(gold, column) + direction}
            yield TitledQuery(f"With {table.name} stored by {column.name}{direction}", _reorder(gold, sql, orders))


def _write_sort_key(gold: GoldQuery, column: Column) -> str:
    return gold.phrases.quote(column.name) + (" COLLATE BINARY" if gold.dialect == "sqlite" else "")


def _get_stored_tables(gold: GoldQuery) -> list[Table]:
    """Return the tables that the query reads, except views and tables whose name one of its CTEs already has."""
    if gold.dialect == "postgres":
        # The views that are left could not be expanded, so their own rows are reordered.
        return list(filter(None, map(gold.catalog.find_table, sorted(gold.sandbox.tables_named(gold.expanded_sql)))))
    cte_names = {cte.alias.lower() for cte in gold.find_all(exp.CTE)}
    tables = map(gold.catalog.find_table, sorted(gold.sandbox.tables_read(gold.expanded_sql)))
    return [table for table in tables if table and not table.is_view and table.name.lower() not in cte_names]


def _prepare_for_shadowing(gold: GoldQuery) -> str:
    """Return the query in a form that still runs when its tables are CTEs.

    PostgreSQL lets a query that groups by a primary key select the table's other columns. A CTE has no primary key,
    so those columns are added to the GROUP BY, where they change nothing.
    """
    dependent = [(select, columns) for select in gold.selects if (columns := find_dependent_columns(gold, select))]
    if not dependent:
        return gold.expanded_sql
    edited = gold.edit()
    for select, columns in dependent:
        for column in columns:
            edited.get_copy(select).args["group"].append("expressions", verbatim(column.sql))
    return edited.sql


def _reorder(gold: GoldQuery, sql: str, orders: Mapping[Table, str]) -> str:
    """Return the query with each table sorted by its ORDER BY term, unless that is empty."""
    if gold.dialect == "sqlite":
        return add_ctes(sql, [_write_sqlite_cte(gold, table, order) for table, order in orders.items()])
    quote = gold.phrases.quote
    queries = {
        table.name: f"SELECT * FROM {quote(table.schema or '')}.{quote(table.bare_name)} ORDER BY {order}"
        for table, order in orders.items()
        if order
    }
    return shadow_tables(sql, gold.catalog, queries)


def _write_sqlite_cte(gold: GoldQuery, table: Table, order: str) -> str:
    name = gold.phrases.quote(table.name)
    rows = f"SELECT * FROM main.{name}"
    if order:
        rows += f" ORDER BY {order} LIMIT -1"  # Without a LIMIT, SQLite may ignore a subquery's order.

    # A CTE has no rowid, so one is added if the query uses it. A table's rowid is its INTEGER PRIMARY KEY if it has
    # one, and otherwise just the row's position.
    row_id_names = sorted(word for word in gold.words & ROW_ID_NAMES if not table.find_column(word))
    if row_id_names:
        key = table.find_column(table.primary_key[0]) if len(table.primary_key) == 1 else None
        row_id = gold.phrases.quote(key.name) if key and key.type.upper() == "INTEGER" else "row_number() OVER ()"
        row_id_columns = ", ".join(f"{row_id} AS {alias}" for alias in row_id_names)
        rows = f"SELECT *, {row_id_columns} FROM ({rows})"
    return f"{name} AS ({rows})"
