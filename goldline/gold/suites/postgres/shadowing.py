"""Rewrite a query to read generated rows: each table becomes a common table expression (CTE) of typed values."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from goldline.gold.answers import Cell, to_literal
from goldline.gold.engines.postgres.connection import Connection
from goldline.gold.engines.postgres.references import shadow_tables
from goldline.gold.sql_text import TextEdit, Token, apply_edits, tokenize_sql
from goldline.gold.suites.postgres.grouping import add_group_key
from goldline.gold.suites.postgres.pipeline import Failure, Prepare, send
from goldline.gold.suites.postgres.schema import PostgresSchema, ShadowTable
from goldline.gold.suites.suite import Tables

GROUPING_ERROR = "42803"
_MAX_REPAIRS_PER_COLUMN = 20
"""A column needs one repair in each SELECT that shows it. This limit ends the search if a repair doesn't help."""
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


@dataclass(frozen=True)
class ShadowedQuery:
    """A query whose tables are shadowed."""

    sql: str
    tables: tuple[ShadowTable, ...]
    """The tables that it reads. Unless their rows are written in, the parameter $1 has the first one's, as JSON."""

    def bind(self, tables: Tables) -> str:
        """Return the query with these rows in place of its parameters."""
        edits = []
        for token in self._parameters:
            rows = tables.get(self.tables[int(token.text[1:]) - 1].table.name, ())
            edits.append(TextEdit(token.start, token.stop, to_literal(encode_rows(rows), "postgres")))
        return apply_edits(self.sql, edits)

    def compile(self, connection: Connection) -> tuple[Self, Failure | None]:
        """Return the query with the columns that its GROUP BY now needs, and the error if it is still invalid."""
        query = self
        failures: Counter[str] = Counter()
        columns = {column.declared.name for table in self.tables for column in table.columns}
        while True:
            (outcome,) = send(connection, [Prepare("", query.sql, len(self.tables))])
            if not isinstance(outcome, Failure):
                return query, None
            if outcome.state != GROUPING_ERROR or failures[outcome.message] > _MAX_REPAIRS_PER_COLUMN:
                return self, outcome
            failures[outcome.message] += 1
            if not (sql := add_group_key(query.sql, outcome.message, outcome.position, columns)):
                return self, outcome
            query = replace(query, sql=sql)

    @cached_property
    def _parameters(self) -> list[Token]:
        numbers = {f"${number}" for number in range(1, len(self.tables) + 1)}
        return [token for token in tokenize_sql(self.sql, "postgres") if token.text in numbers]


def shadow(sql: str, schema: PostgresSchema, rows: Tables | None = None) -> ShadowedQuery:
    """Shadow every table and view that a query reads. With `rows`, those are written in for people to read."""
    names = schema.find_names(sql)
    tables = tuple(schema.tables[name] for name in names if name in schema.tables)
    queries = {name: schema.views[name] for name in names if name in schema.views}
    for number, table in enumerate(tables, 1):
        name = table.table.name
        source = read_parameter(table, number) if rows is None else _write_values(table, rows.get(name, ()))
        queries[name] = table.write_query(source)
    tokens = tokenize_sql(sql, "postgres")
    return ShadowedQuery(shadow_tables(sql[: tokens[-1].stop] if tokens else sql, schema.catalog, queries), tables)


def read_parameter(table: ShadowTable, number: int) -> str:
    """Write a FROM item that reads a table's rows from a parameter, which `encode_rows` has written."""
    cells = (f"cells ->> {index} AS column{index + 1}" for index in range(len(table.stored)))
    return f"(SELECT {', '.join(cells)} FROM pg_catalog.jsonb_array_elements(${number}) AS cells)"


def encode_rows(rows: Sequence[Sequence[Cell]]) -> str:
    """Write rows as JSON. If a float is infinite, for which JSON has no number, floats become text."""
    try:
        return _ENCODER.encode(rows)
    except ValueError:
        return _ENCODER.encode([[repr(cell) if isinstance(cell, float) else cell for cell in row] for row in rows])


def _write_values(table: ShadowTable, rows: Sequence[Sequence[Cell]]) -> str:
    """Write rows as a VALUES list. A column is written as text unless it has only integers, so that it has one type."""
    if not rows:
        return table.write_no_rows()
    is_integer = [all(type(cell) is int or cell is None for cell in cells) for cells in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = (
            cell if cell is None or is_plain else str(cell) for cell, is_plain in zip(row, is_integer, strict=True)
        )
        lines.append(f"  ({', '.join(to_literal(cell, 'postgres') for cell in cells)})")
    return "(VALUES\n" + ",\n".join(lines) + ")"
