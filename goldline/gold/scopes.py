"""What the names in a parsed query stand for, by SQLite's rules."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot import exp

from goldline.gold.catalog import Catalog, Column, Table
from goldline.gold.spelling import name_sql

ORDERED_AGGREGATES = {"group_concat", "string_agg", "json_group_array", "json_group_object"}
"""Their result lists the rows in the order that they came in."""
_OTHER_AGGREGATES = {"total", "jsonb_group_array", "jsonb_group_object", *ORDERED_AGGREGATES}


@dataclass(frozen=True, eq=False)
class Source:
    """One item of a FROM clause."""

    alias: str
    node: exp.Expr
    columns: tuple[str, ...]
    table: Table | None = None
    query: exp.Expr | None = None
    """The subquery or common table expression, where it is no stored table."""

    def sql(self, column: str) -> str:
        return f"{name_sql(self.alias)}.{name_sql(column)}" if self.alias else name_sql(column)


@dataclass(frozen=True)
class Bound:
    """A column, and the source that it comes from."""

    source: Source
    name: str
    """In lower case."""

    @property
    def sql(self) -> str:
        spelled = next(name for name in self.source.columns if name.lower() == self.name)
        return self.source.sql(spelled)


class Scopes:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._sources: dict[int, list[Source]] = {}

    def sources(self, select: exp.Expr) -> list[Source]:
        if id(select) not in self._sources:
            self._sources[id(select)] = []  # A recursive query reads itself.
            clauses = [select.args.get("from_"), *joins_of(select)]
            self._sources[id(select)] = [self._source(clause.this) for clause in clauses if clause]
        return self._sources[id(select)]

    def outputs(self, query: exp.Expr) -> list[tuple[str, exp.Expr | Bound]]:
        """The name and the value of each column that a query returns, with stars written out."""
        select = next(selects_of(query), None)
        found: list[tuple[str, exp.Expr | Bound]] = []
        for item in select.expressions if select else ():
            if select and item.is_star and not isinstance(item, exp.Subquery):
                found += [(bound.name, bound) for bound in self._star(select, item.text("table"))]
            else:
                found.append((item.output_name, item.unalias()))
        return found

    def bind(self, node: exp.Expr | Bound) -> Bound | None:
        """None for anything but a column of some source: an alias, say, or a string in double quotes."""
        if isinstance(node, Bound):
            return node
        if not isinstance(node := node.unnest(), exp.Column):
            return None
        name, qualifier = node.name.lower(), node.table.lower()
        select = node.find_ancestor(exp.Select)
        while select:
            for source in self.sources(select):
                if qualifier in ("", source.alias.lower()) and name in map(str.lower, source.columns):
                    return Bound(source, name)
            select = select.find_ancestor(exp.Select)
        return None

    def origin(self, node: exp.Expr | Bound) -> tuple[Table, Column] | None:
        """The stored column that a name stands for, through subqueries, views and common tables."""
        bound, passed = self.bind(node), set()
        while bound and bound.source.query and bound not in passed:
            passed.add(bound)
            names = map(str.lower, bound.source.columns)
            values = dict(zip(names, self.outputs(bound.source.query), strict=False))
            bound = self.bind(values[bound.name][1]) if bound.name in values else None
        table = bound.source.table if bound else None
        column = table.column(bound.name) if table and bound else None
        return (table, column) if table and column else None

    def meant(self, select: exp.Expr, term: exp.Expr) -> exp.Expr | Bound:
        """What a term of GROUP BY or ORDER BY stands for, if it is an ordinal or an alias."""
        outputs = self.outputs(select)
        if term.is_int and 1 <= term.to_py() <= len(outputs):
            return outputs[int(term.to_py()) - 1][1]
        sorts = isinstance(term.parent, exp.Ordered)
        if isinstance(term, exp.Column) and not term.table and (sorts or not self.bind(term)):
            items: list[exp.Expr] = select.expressions
            for item in items:
                if item.alias and item.alias.lower() == term.name.lower():
                    return item.unalias()
        return term

    def used(self, part: exp.Expr | Bound, select: exp.Expr) -> list[Bound]:
        """The columns of a select's own sources that a part of it reads, in its subqueries too."""
        columns = [part] if isinstance(part, Bound) else part.find_all(exp.Column, bfs=False)
        return [bound for bound in map(self.bind, columns) if bound and bound.source in self.sources(select)]

    def _star(self, select: exp.Expr, qualifier: str) -> Iterator[Bound]:
        seen: set[str] = set()
        for source in self.sources(select):
            join = source.node.parent
            shared = {name.name.lower() for name in (join and join.args.get("using")) or ()}
            if isinstance(join, exp.Join) and join.method == "NATURAL":
                shared = set(seen)
            for name in map(str.lower, source.columns):
                if qualifier.lower() == source.alias.lower() if qualifier else name not in shared:
                    yield Bound(source, name)
                seen.add(name)

    def _source(self, node: exp.Expr) -> Source:
        named = _common_table(node) if isinstance(node, exp.Table) else node
        if named is not None:
            columns = named.alias_column_names or [name for name, _ in self.outputs(named.this or named)]
            return Source(node.alias_or_name, node, tuple(columns), query=named.this)
        table = self._catalog.table(node.name)
        return Source(node.alias_or_name, node, tuple(c.name for c in table.columns) if table else (), table)


def _common_table(table: exp.Table) -> exp.Expr | None:
    around = None if table.db else table.parent
    while around:
        for common in around.ctes if isinstance(around, exp.Query) else ():
            if common.alias.lower() == table.name.lower():
                return common
        around = around.parent
    return None


def joins_of(select: exp.Expr) -> list[exp.Join]:
    return list(select.args.get("joins") or ())


def terms_of(select: exp.Expr, clause: str) -> list[exp.Expr]:
    """The terms of `group` or `order`."""
    return list(found.expressions) if (found := select.args.get(clause)) else []


def selects_of(query: exp.Expr) -> Iterator[exp.Select]:
    """The query itself, or each member of a set operation from the left."""
    if isinstance(query, exp.Select):
        yield query
    elif isinstance(query, exp.SetOperation):
        yield from selects_of(query.this)
        yield from selects_of(query.expression)
    elif isinstance(query, exp.Subquery):
        yield from selects_of(query.this)


def own_nodes(part: exp.Expr | None) -> Iterator[exp.Expr]:
    """The nodes of one part of a query, down to its subqueries but not into them."""
    if part is not None:
        yield from part.dfs(prune=lambda node: isinstance(node, exp.Select | exp.SetOperation))


def result_parts(select: exp.Expr) -> list[exp.Expr]:
    """What is computed after grouping: the selected columns, HAVING and ORDER BY."""
    return [*select.expressions, *filter(None, [select.args.get("having")]), *terms_of(select, "order")]


def is_aggregate(node: exp.Expr) -> bool:
    """Whether a call folds a group into one value. Under OVER it doesn't, nor does `max(a, b)`."""
    if isinstance(node, exp.Min | exp.Max) and node.expressions:
        return False
    named = isinstance(node, exp.Anonymous) and node.name.lower() in _OTHER_AGGREGATES
    if not named and not isinstance(node, exp.AggFunc):
        return False
    call = node.parent if isinstance(node.parent, exp.Filter) else node
    return not (isinstance(call.parent, exp.Window) and call.arg_key == "this")


def aggregates_of(select: exp.Expr) -> list[exp.Expr]:
    return [node for part in result_parts(select) for node in own_nodes(part) if is_aggregate(node)]


def conjuncts(condition: exp.Expr | None) -> Iterator[exp.Expr]:
    """The conditions that AND joins."""
    if isinstance(condition, exp.And):
        yield from conjuncts(condition.this)
        yield from conjuncts(condition.expression)
    elif isinstance(condition, exp.Where | exp.Having | exp.Paren):
        yield from conjuncts(condition.this)
    elif condition is not None and condition != exp.true():
        yield condition


def conditions_of(select: exp.Expr) -> list[exp.Expr]:
    """Those of every ON, and of WHERE."""
    clauses = [*(join.args.get("on") for join in joins_of(select)), select.args.get("where")]
    return [condition for clause in clauses for condition in conjuncts(clause)]


def joins_plainly(select: exp.Expr) -> bool:
    """Whether the sources can be put in any order: no outer join, USING or NATURAL."""
    return not any(join.side or join.method or join.args.get("using") for join in joins_of(select))
