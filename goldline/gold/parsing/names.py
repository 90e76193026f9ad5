"""Resolve the names in a parsed query to the tables and columns that they refer to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from sqlglot import exp

from goldline.gold.catalog import Catalog, Column, Table
from goldline.gold.parsing.clauses import (
    get_dialect,
    get_group_terms,
    get_joins,
    get_order_terms,
    get_using_columns,
    iter_selects,
    read_name,
)
from goldline.gold.sql_text import quote_if_needed


@dataclass(frozen=True, eq=False)
class FromItem:
    """One table, subquery or common table expression (CTE) in a FROM clause.

    Items are compared by identity, so the two sides of a self-join are different items.
    """

    alias: str
    node: exp.Expr
    columns: tuple[str, ...]
    table: Table | None = None
    """The stored table, if the item is one."""
    query: exp.Expr | None = None
    """The query, if the item is a subquery or a CTE."""

    @property
    def display_name(self) -> str:
        """The name by which a finding refers to this item."""
        return self.table.name if self.table else self.alias

    def has_column(self, lower_name: str) -> bool:
        return lower_name in map(str.lower, self.columns)

    def qualify(self, column: str) -> str:
        """Write one of this item's columns as `alias.column`."""
        dialect = get_dialect(self.node)
        return ".".join(quote_if_needed(name, dialect) for name in ([self.alias, column] if self.alias else [column]))


@dataclass(frozen=True)
class ResolvedColumn:
    """A column of a particular FROM item. References to one column are equal however the query spells them."""

    item: FromItem
    name: str
    """The column's name in lowercase."""

    @property
    def declared_name(self) -> str:
        """The column's name with its own capitals."""
        return next(name for name in self.item.columns if name.lower() == self.name)

    @property
    def sql(self) -> str:
        return self.item.qualify(self.declared_name)


Value: TypeAlias = exp.Expr | ResolvedColumn
"""An expression in the query, or a column that has no node of its own because `*` selects it."""


class OutputColumn(NamedTuple):
    """A column of a query's result."""

    name: str
    value: Value


class StoredColumn(NamedTuple):
    """A column of a table in the database."""

    table: Table
    column: Column

    @property
    def display_name(self) -> str:
        """The name by which a finding refers to this column."""
        return f"{self.table.name}.{self.column.name}"


class NameResolver:
    """Answers questions about the names in one parsed query."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._items_by_select: dict[int, list[FromItem]] = {}

    def get_from_items(self, select: exp.Expr) -> list[FromItem]:
        """Return the items of a SELECT's FROM clause and joins, in order."""
        if id(select) not in self._items_by_select:
            # A recursive CTE reads itself, and this placeholder ends the recursion.
            self._items_by_select[id(select)] = []
            clauses = [select.args.get("from_"), *get_joins(select)]
            self._items_by_select[id(select)] = [self._make_from_item(clause.this) for clause in clauses if clause]
        return self._items_by_select[id(select)]

    def get_outputs(self, query: exp.Expr) -> list[OutputColumn]:
        """Return the columns of a query's result, with `*` expanded."""
        select = next(iter_selects(query), None)
        if select is None:
            return []
        outputs = []
        for node in select.expressions:
            if node.is_star and not isinstance(node, exp.Subquery):
                columns = self._expand_star(select, qualifier=node.text("table"))
                outputs += [OutputColumn(column.declared_name, column) for column in columns]
            else:
                outputs.append(OutputColumn(_read_output_name(node), node.unalias()))
        return outputs

    def get_output_values(self, query: exp.Expr) -> list[Value]:
        return [output.value for output in self.get_outputs(query)]

    def get_group_keys(self, select: exp.Expr) -> list[Value]:
        """Return what a SELECT groups by, with aliases and column numbers resolved."""
        return [self.resolve_alias(select, term) for term in get_group_terms(select)]

    def get_sort_keys(self, select: exp.Expr) -> list[Value]:
        """Return what a SELECT sorts by, with aliases and column numbers resolved."""
        return [self.resolve_alias(select, term.this) for term in get_order_terms(select)]

    def get_columns_used(self, part: Value, select: exp.Expr) -> list[ResolvedColumn]:
        """Return the columns of a SELECT's own FROM items that a part of it reads, even inside a subquery."""
        nodes = [part] if isinstance(part, ResolvedColumn) else part.find_all(exp.Column, bfs=False)
        columns = map(self.resolve_column, nodes)
        return [column for column in columns if column and column.item in self.get_from_items(select)]

    def get_items_used(self, part: Value, select: exp.Expr) -> set[FromItem]:
        """Return those of a SELECT's FROM items whose columns a part of it reads."""
        return {column.item for column in self.get_columns_used(part, select)}

    def resolve_column(self, value: Value) -> ResolvedColumn | None:
        """Return the column that a value names, or None for anything else, such as an alias or a "string"."""
        if isinstance(value, ResolvedColumn):
            return value
        node = value.unnest()
        if not isinstance(node, exp.Column):
            return None
        name, qualifier = node.name.lower(), node.table.lower()
        select = node.find_ancestor(exp.Select)
        while select:
            for item in self.get_from_items(select):
                if qualifier in ("", item.alias.lower()) and item.has_column(name):
                    return ResolvedColumn(item, name)
            select = select.find_ancestor(exp.Select)
        return None

    def resolve_alias(self, select: exp.Expr, term: exp.Expr) -> Value:
        """Return the output that a GROUP BY or ORDER BY term names by alias or number, or else the term itself."""
        outputs = self.get_outputs(select)
        if term.is_int and 1 <= term.to_py() <= len(outputs):
            return outputs[int(term.to_py()) - 1].value
        # If an alias and a column have the same name, the alias wins only in ORDER BY and DISTINCT ON.
        in_order_by = isinstance(term.parent, exp.Ordered | exp.Tuple)
        if isinstance(term, exp.Column) and not term.table and (in_order_by or not self.resolve_column(term)):
            select_list: list[exp.Expr] = select.expressions
            for node in select_list:
                if node.alias and node.alias.lower() == term.name.lower():
                    return node.unalias()
        return term

    def trace_to_table(self, value: Value) -> StoredColumn | None:
        """Follow a column through subqueries, views and CTEs to the stored column that it comes from."""
        column = self.resolve_column(value)
        visited = set()
        while column and column.item.query and column not in visited:
            visited.add(column)
            names = map(str.lower, column.item.columns)
            values = dict(zip(names, self.get_output_values(column.item.query), strict=False))
            column = self.resolve_column(values[column.name]) if column.name in values else None
        if column is None or column.item.table is None:
            return None
        declared = column.item.table.find_column(column.name)
        return StoredColumn(column.item.table, declared) if declared else None

    def _expand_star(self, select: exp.Expr, qualifier: str) -> Iterator[ResolvedColumn]:
        """Yield the columns of `qualifier.*`, or of `*`, which lists the columns of USING or NATURAL only once."""
        earlier_names: set[str] = set()
        for item in self.get_from_items(select):
            join = item.node.parent
            join_columns = {node.name.lower() for node in get_using_columns(join)} if join else set()
            if isinstance(join, exp.Join) and join.method == "NATURAL":
                join_columns = set(earlier_names)
            for name in map(str.lower, item.columns):
                is_included = qualifier.lower() == item.alias.lower() if qualifier else name not in join_columns
                if is_included:
                    yield ResolvedColumn(item, name)
                earlier_names.add(name)

    def _make_from_item(self, node: exp.Expr) -> FromItem:
        alias = node.args.get("alias")
        name = read_name(alias.this if alias else node.this if isinstance(node, exp.Table) else None)
        derived = _find_cte(node) if isinstance(node, exp.Table) else node
        if derived is not None:
            names = [output.name for output in self.get_outputs(derived.this or derived)]
            return FromItem(name, node, _rename(_rename(names, derived), node), query=derived.this)
        table = self._catalog.find_table(read_name(node.this), read_name(node.args.get("db")))
        columns = [column.name for column in table.columns] if table else []
        # The catalog doesn't know a table's columns by the new names that an alias gives them.
        return FromItem(name, node, _rename(columns, node), table=None if node.alias_column_names else table)


def _rename(columns: Sequence[str], node: exp.Expr) -> tuple[str, ...]:
    """Apply the column names of an alias such as `AS t(a, b)`. In PostgreSQL it may name only the first few."""
    alias = node.args.get("alias")
    names = list(map(read_name, alias.columns)) if isinstance(alias, exp.TableAlias) else []
    return (*names, *columns[len(names) :])


def _read_output_name(output: exp.Expr) -> str:
    """Return the name of a result's column, or "" if the query gives it none."""
    name = output.output_name
    named = output if isinstance(output, exp.Alias) else output.find(exp.Column)
    identifier = named and named.args.get("alias", named.this)
    return read_name(identifier) if identifier and identifier.name == name else name


def _find_cte(table: exp.Table) -> exp.Expr | None:
    """Return the innermost CTE with this table's name. A qualified name such as `main.t` is never a CTE."""
    ancestor = None if table.db else table.parent
    while ancestor:
        if isinstance(ancestor, exp.Query):
            for cte in ancestor.ctes:
                if cte.alias.lower() == table.name.lower():
                    return cte
        ancestor = ancestor.parent
    return None
