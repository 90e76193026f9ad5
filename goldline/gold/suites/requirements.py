"""Read what a gold query asks of the data: the values that it tests, and the columns that it joins and groups."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlglot import exp

from goldline.gold.answers import Cell
from goldline.gold.parsing.clauses import (
    get_aggregates,
    get_conditions,
    get_joins,
    get_using_columns,
    is_aggregate,
    iter_selects,
    walk_outside_subqueries,
)
from goldline.gold.parsing.editing import to_sql
from goldline.gold.parsing.names import NameResolver, Value
from goldline.gold.sandbox import Sandbox
from goldline.gold.suites.keys import ColumnRef
from goldline.gold.suites.profile import Profile
from goldline.gold.suites.values import Format

_OPERATORS: dict[type[exp.Expr], str] = {
    exp.EQ: "=",
    exp.NEQ: "!=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.Like: "like",
    exp.Glob: "like",
    exp.ILike: "ilike",
}
_MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">="}


class Comparison(NamedTuple):
    """A test of a column, or of an expression on it, against a literal."""

    ref: ColumnRef
    operator: str
    literal: Cell
    is_direct: bool
    """Whether the column's own value is compared, and not a function of it."""
    is_computed: bool = False
    """Whether the literal is the value of an expression, such as `CURRENT_DATE - 30`."""


class RowFilter(NamedTuple):
    """A condition that can be run on one real table, to find rows that meet it."""

    refs: tuple[ColumnRef, ...]
    alias: str
    sql: str


class Grouping(NamedTuple):
    """A SELECT that counts or groups rows."""

    tables: tuple[str, ...]
    group_keys: tuple[ColumnRef, ...]
    has_aggregates: bool


@dataclass
class Requirements:
    """What a gold query asks of the data. Every list is in the query's order, so that generation is repeatable."""

    used: list[ColumnRef] = field(default_factory=list)
    """Every column that the query names."""
    comparisons: list[Comparison] = field(default_factory=list)
    alternatives: list[ColumnRef] = field(default_factory=list)
    """The columns that the query tests in an OR, or against a list of values."""
    filters: list[RowFilter] = field(default_factory=list)
    joins: list[tuple[ColumnRef, ColumnRef]] = field(default_factory=list)
    """The pairs of columns whose values the query matches, by a join, an IN or a set operation."""
    inequalities: list[tuple[ColumnRef, ColumnRef]] = field(default_factory=list)
    """The pairs of columns of which the query asks which is greater, or whether their dates are close."""
    null_tested: list[ColumnRef] = field(default_factory=list)
    """The columns that the query tests for NULL. `count(column)` is too often a mere habit to be such a test."""
    repeating: list[ColumnRef] = field(default_factory=list)
    """The columns for which the query would be pointless if their values never repeated."""
    grouped: list[ColumnRef] = field(default_factory=list)
    averaged: list[ColumnRef] = field(default_factory=list)
    """The columns whose average the query compares with something."""
    tested_together: list[tuple[ColumnRef, ...]] = field(default_factory=list)
    """Sets of one table's columns that a SELECT requires to equal literals."""
    shown_together: list[tuple[ColumnRef, ...]] = field(default_factory=list)
    """Sets of one table's columns that a SELECT without DISTINCT returns."""
    groupings: list[Grouping] = field(default_factory=list)
    implied_groups: list[Grouping] = field(default_factory=list)
    """The joins that expect several related rows without a GROUP BY: in an INTERSECT, or counted for one entity."""
    intersected: list[ColumnRef] = field(default_factory=list)
    """The columns that a side of an INTERSECT requires to equal literals."""
    thresholds: list[int] = field(default_factory=list)
    """The numbers with which the query compares a count."""
    limit: int = 0
    """The largest number of rows that a LIMIT and its OFFSET reach."""
    seeks_unmatched: bool = False
    """Whether the query looks for rows that have no related rows, by NOT IN, EXCEPT, EXISTS or an outer join."""


def read_requirements(tree: exp.Expr, resolver: NameResolver, profile: Profile, sandbox: Sandbox) -> Requirements:
    """Return what a parsed gold query asks of the data. The sandbox evaluates its constant expressions."""
    return _RequirementReader(resolver, profile, sandbox).read(tree)


class _RequirementReader:
    def __init__(self, resolver: NameResolver, profile: Profile, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._resolver = resolver
        self._profile = profile
        self._requirements = Requirements()

    def read(self, tree: exp.Expr) -> Requirements:
        requirements = self._requirements
        for node in tree.dfs():
            if isinstance(node, exp.Column):
                requirements.used += self._locate_all([node])
            elif isinstance(node, exp.Select):
                self._read_select(node)
            elif isinstance(node, exp.SetOperation):
                left, right = map(self._resolver.get_output_values, (node.this, node.expression))
                for pair in zip(left, right, strict=False):
                    self._add_join(*pair)
            elif isinstance(node, exp.Limit | exp.Offset | exp.Fetch):
                count = node.args.get("count") or node.expression
                requirements.limit += max(int(count.to_py()), 0) if count and count.is_int else 0
            elif isinstance(node, exp.Is | exp.Coalesce):
                requirements.null_tested += self._locate_all([node.this] if node.this else [])
            elif isinstance(node, exp.Predicate):
                self._read_predicate(node)
            is_outer_join = isinstance(node, exp.Join) and bool(node.side)
            is_in_subquery = isinstance(node, exp.In) and bool(node.args.get("query"))
            requirements.seeks_unmatched |= is_outer_join or is_in_subquery or isinstance(node, exp.Except | exp.Exists)
        return requirements

    def _locate(self, value: Value) -> ColumnRef | None:
        stored = self._resolver.trace_to_table(value)
        table = self._profile.tables.get(stored.table.name) if stored else None
        position = table.find_position(stored.column.name) if stored and table else None
        return ColumnRef(table.name, position) if table and position is not None else None

    def _locate_all(self, values: Iterable[Value]) -> list[ColumnRef]:
        return list(dict.fromkeys(ref for ref in map(self._locate, values) if ref))

    def _add_join(self, left: Value, right: Value) -> None:
        first, second = self._locate(left), self._locate(right)
        if first and second and first != second:
            self._requirements.joins.append((first, second))

    def _read_literal(self, node: exp.Expr) -> Cell:
        """Return a literal's value, or None for anything else. SQLite reads "x" as text if there is no such column."""
        node = node.unnest()
        if isinstance(node, exp.Column):
            is_text = not node.table and node.this.args.get("quoted") and not self._resolver.resolve_column(node)
            return node.name if is_text else None
        if node.is_number:
            return int(node.to_py()) if node.is_int else float(node.to_py())
        return node.name if node.is_string else None

    def _evaluate(self, node: exp.Expr) -> Cell:
        """Return the value of an expression that reads no column, such as `date('now', '-30 days')`, or else None."""
        answer = self._sandbox.try_run(f"SELECT {to_sql(node)}") if _is_constant(node) else None
        rows = answer.rows if answer else ()
        return rows[0][0] if len(rows) == 1 and not isinstance(rows[0][0], bool) else None

    def _list_tests(self, node: exp.Expr) -> Iterator[tuple[exp.Expr, str, exp.Expr]]:
        """Yield a predicate's subject, operator and operand. BETWEEN and IN have several."""
        if isinstance(node, exp.Between):
            yield node.this, ">=", node.args["low"]
            yield node.this, "<=", node.args["high"]
        elif isinstance(node, exp.In):
            for operand in filter(None, [*node.expressions, node.args.get("query")]):
                yield node.this, "=", operand
        elif operator := _OPERATORS.get(type(node)):
            if operator == "like" and self._ignores_case(node.this):
                operator = "ilike"
            if self._read_literal(node.this) is None and not _is_constant(node.this):
                yield node.this, operator, node.expression
            else:
                yield node.expression, _MIRRORED.get(operator, operator), node.this

    def _ignores_case(self, subject: exp.Expr) -> bool:
        """Return whether the subject of a LIKE is PostgreSQL's other way to write ILIKE."""
        return self._sandbox.dialect == "postgres" and isinstance(subject, exp.Lower | exp.Upper)

    def _read_predicate(self, node: exp.Expr) -> None:
        select = node.find_ancestor(exp.Select)
        is_direct = True
        for subject, operator, operand in self._list_tests(node):
            literal = self._read_literal(operand)
            constant = self._evaluate(operand) if literal is None else literal
            if constant is not None:
                value = self._resolver.resolve_alias(select, subject) if select and not subject.is_int else subject
                self._add_comparison(value, operator, constant, is_computed=literal is None)
                if isinstance(node, exp.In) or isinstance(node.parent, exp.Or):
                    self._requirements.alternatives += self._locate_all([value])
            elif dates := self._locate_compared_dates(subject, operand):
                self._requirements.inequalities.append(dates)
            elif operator == "=":
                outputs = self._resolver.get_output_values(operand) if isinstance(operand, exp.Subquery) else [operand]
                for output in outputs[:1]:
                    self._add_join(subject, output)
            elif (left := self._locate(subject)) and (right := self._locate(operand)):
                self._requirements.inequalities.append((left, right))
            is_direct &= "like" not in operator and literal is not None and self._locate(subject) is not None
        if not is_direct:
            self._add_filter(node)

    def _locate_compared_dates(self, left: exp.Expr, right: exp.Expr) -> tuple[ColumnRef, ColumnRef] | None:
        """Return the two date columns of a test such as `date_trunc('month', a) = date_trunc('month', b)`."""
        sides = [self._locate_all(walk_outside_subqueries(side)) for side in (left, right)]
        if list(map(len, sides)) != [1, 1] or (self._locate(left) and self._locate(right)):
            return None
        (first,), (second,) = sides
        formats = {self._profile.tables[table].columns[position].domain.format for table, position in (first, second)}
        return (first, second) if formats == {Format.DATE} and first != second else None

    def _add_comparison(self, subject: Value, operator: str, literal: Cell, is_computed: bool) -> None:
        refs = self._locate_all([subject])
        is_direct = bool(refs)
        if not refs and isinstance(subject, exp.Expr) and not subject.find(exp.Count):
            refs = self._locate_all(walk_outside_subqueries(subject))
            # An aggregate of a group with one row is that row's value.
            is_direct = is_aggregate(subject) and self._locate(subject.this) is not None
        self._requirements.comparisons += [Comparison(ref, operator, literal, is_direct, is_computed) for ref in refs]
        if isinstance(subject, exp.Sum | exp.Avg) and is_direct and isinstance(literal, int):
            # With rows of half the value, a group's sum, average and maximum fall on different sides of it.
            self._requirements.comparisons.append(Comparison(refs[0], operator, literal // 2, is_direct))
        if not refs and isinstance(literal, int) and literal >= 0:
            self._requirements.thresholds.append(literal)

    def _add_filter(self, node: exp.Expr) -> None:
        if node.find(exp.Select, exp.AggFunc):
            return
        columns = [column for column in map(self._resolver.resolve_column, node.find_all(exp.Column)) if column]
        items = {column.item for column in columns}
        if len(items) == 1 and columns[0].item.table and (refs := self._locate_all(columns)):
            self._requirements.filters.append(RowFilter(tuple(refs), columns[0].item.alias, to_sql(node)))

    def _read_select(self, select: exp.Select) -> None:
        requirements, resolver = self._requirements, self._resolver
        items = resolver.get_from_items(select)
        aggregates = get_aggregates(select)
        group_keys = self._locate_all(resolver.get_group_keys(select))
        outputs = [] if select.is_star else self._locate_all(resolver.get_output_values(select))
        equalities = [
            node.this
            for node in get_conditions(select)
            if isinstance(node, exp.EQ) and self._read_literal(node.expression) is not None
        ]
        tested = self._locate_all(equalities)
        requirements.grouped += group_keys
        requirements.tested_together += _group_by_table(tested)
        if select.args.get("distinct"):
            requirements.repeating += outputs
        else:
            requirements.shown_together += _group_by_table(outputs) if len(items) > 1 or not group_keys else []
        for aggregate in aggregates:
            if isinstance(aggregate.this, exp.Distinct):
                requirements.repeating += self._locate_all(aggregate.this.expressions)
            elif isinstance(aggregate, exp.Avg) and aggregate.find_ancestor(exp.Predicate):
                requirements.averaged += self._locate_all([aggregate.this])
        requirements.repeating += group_keys
        # A further sort key matters only where the earlier ones tie.
        requirements.repeating += self._locate_all(resolver.get_sort_keys(select)[:-1])
        if len(items) == 1 and (aggregates or select.args.get("order")):
            requirements.repeating += tested
        tables = tuple(item.table.name for item in items if item.table)
        if isinstance(select.parent, exp.Intersect) and self._has_same_tables(select.parent):
            # Two different conditions can hold for one value only if several rows share it.
            requirements.repeating += outputs
            requirements.intersected += tested
            requirements.implied_groups += (
                [Grouping(tables, tuple(outputs), has_aggregates=True)] if len(tables) > 1 else []
            )
        has_count = any(isinstance(aggregate, exp.Count) for aggregate in aggregates)
        if has_count and not group_keys and len(tables) > 1:
            requirements.implied_groups.append(Grouping(tables, tuple(tested), has_aggregates=True))
        if group_keys or has_count:
            requirements.groupings.append(Grouping(tables, tuple(group_keys), bool(aggregates)))
        self._read_named_joins(select)

    def _has_same_tables(self, operation: exp.Expr) -> bool:
        """Return whether all the SELECTs of a set operation read the same tables."""
        items = map(self._resolver.get_from_items, iter_selects(operation))
        return len({frozenset(item.display_name for item in from_items) for from_items in items}) == 1

    def _read_named_joins(self, select: exp.Select) -> None:
        """Add the joins that USING and NATURAL make."""
        items = self._resolver.get_from_items(select)
        tables = [self._profile.tables.get(item.table.name) if item.table else None for item in items]
        for index, join in enumerate(get_joins(select), start=len(items) - len(get_joins(select))):
            names = items[index].columns if join.method == "NATURAL" else [n.name for n in get_using_columns(join)]
            for name in names:
                refs = [
                    ColumnRef(table.name, position)
                    for table in tables[: index + 1]
                    if table and (position := table.find_position(name)) is not None
                ]
                if len(refs) > 1 and refs[0] != refs[-1]:
                    self._requirements.joins.append((refs[0], refs[-1]))


def _is_constant(node: exp.Expr) -> bool:
    return not node.find(exp.Column, exp.Select, exp.AggFunc, exp.Window, exp.Star, exp.Any, exp.All, exp.Null)


def _group_by_table(refs: Iterable[ColumnRef]) -> list[tuple[ColumnRef, ...]]:
    """Return each table's columns among `refs`, for the tables that have several."""
    by_table = defaultdict(list)
    for ref in refs:
        by_table[ref.table].append(ref)
    return [tuple(group) for group in by_table.values() if len(group) > 1]
