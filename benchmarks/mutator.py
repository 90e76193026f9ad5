"""Small wrong edits of a gold query, for measuring test suites.

This shares no code with the suite generator's own mutator. It edits the syntax tree and not the tokens, and several of
its kinds of edit are ones that the generator never tries. Some edits leave the query's meaning as it was, and no
fair suite can reject those. `harmless` recognizes the usual ones.
"""

from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

import sqlglot
from sqlglot import exp

from benchmarks.harmless import HarmlessEdits
from goldline.gold.checks.gold_query import OpenDatabase

COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE)
AGGREGATES = (exp.Min, exp.Max, exp.Sum, exp.Avg)
SET_OPERATIONS = (exp.Union, exp.Intersect, exp.Except)


class Mutant(NamedTuple):
    kind: str
    sql: str
    is_harmless: bool


class Context(NamedTuple):
    """What an edit may draw on besides the node that it replaces."""

    column_names: list[list[str]]
    """The column names of each table that the query reads."""
    random: Random


Edit = Callable[[exp.Expr, Context], Iterator[exp.Expr | None]]
"""A function that yields replacements for a node. None removes the node."""


def change_comparison(node: exp.Expr, context: Context) -> Iterator[exp.Expr]:
    if type(node) in COMPARISONS and not node.find_ancestor(exp.Join):
        for other in COMPARISONS:
            if other is not type(node):
                yield other(this=node.this.copy(), expression=node.expression.copy())


def change_number(node: exp.Expr, context: Context) -> Iterator[exp.Expr]:
    if isinstance(node, exp.Literal) and node.is_number:
        number = node.to_py()
        for other in dict.fromkeys((number + 1, number - 1, number * 2, number // 2)):
            if other != number and other >= 0:
                yield exp.Literal.number(other)


def change_pattern(node: exp.Expr, context: Context) -> Iterator[exp.Expr]:
    if isinstance(node.parent, exp.Like | exp.ILike) and node.arg_key == "expression":
        for pattern in (node.name.lstrip("%"), node.name.rstrip("%"), f"%{node.name.strip('%')}%"):
            if pattern != node.name:
                yield exp.Literal.string(pattern)


def drop_condition(node: exp.Expr, context: Context) -> Iterator[exp.Expr | None]:
    if isinstance(node, exp.Where | exp.Having):
        yield None
    elif isinstance(node, exp.And | exp.Or):
        yield from (node.this.copy(), node.expression.copy())
    elif isinstance(node, exp.Not):
        yield node.this.copy()


def swap_and_or(node: exp.Expr, context: Context) -> Iterator[exp.Expr]:
    if isinstance(node, exp.And | exp.Or):
        other = exp.Or if isinstance(node, exp.And) else exp.And
        yield exp.Paren(this=other(this=node.this.copy(), expression=node.expression.copy()))


def exclude_range_end(node: exp.Expr, context: Context) -> Iterator[exp.Expr]:
    if isinstance(node, exp.Between):
        yield exp.and_(node.copy(), node.this.neq(node.args["low"]))
        yield exp.and_(node.copy(), node.this.neq(node.args["high"]))


def change_aggregate(node: exp.Expr, context: Context) -> Iterator[exp.Expr]:
    if type(node) in AGGREGATES:
        yield from (other(this=node.this.copy()) for other in AGGREGATES if other is not type(node))


def drop_distinct(node: exp.Expr, context: Context) -> Iterator[exp.Expr | None]:
    if isinstance(node, exp.Distinct):
        yield node.expressions[0].copy() if node.expressions else None


def change_order(node: exp.Expr, context: Context) -> Iterator[exp.Expr | None]:
    if isinstance(node, exp.Ordered):
        yield exp.Ordered(this=node.this.copy(), desc=not node.args.get("desc"), nulls_first=node.args.get("desc"))
    elif isinstance(node, exp.Order | exp.Limit):
        yield None


def add_limit(node: exp.Expr, context: Context) -> Iterator[exp.Expr]:
    is_unlimited = isinstance(node, exp.Select) and node.parent is None and not node.args.get("limit")
    if is_unlimited and (node.args.get("group") or not any(output.find(exp.AggFunc) for output in node.expressions)):
        yield node.limit(1)


def change_set_operation(node: exp.Expr, context: Context) -> Iterator[exp.Expr]:
    if type(node) in SET_OPERATIONS:
        left, right = node.this, node.expression
        yield from (left.copy(), right.copy())
        for other in SET_OPERATIONS:
            if other is not type(node):
                yield other(this=left.copy(), expression=right.copy(), distinct=True)


def change_column(node: exp.Expr, context: Context) -> Iterator[exp.Expr]:
    if isinstance(node, exp.Column):
        for names in context.column_names:
            others = [name for name in names if name.lower() != node.name.lower()]
            if others and len(others) < len(names):
                yield exp.column(context.random.choice(others), table=node.table or None, quoted=True)


def drop_group(node: exp.Expr, context: Context) -> Iterator[None]:
    if isinstance(node, exp.Group):
        yield None


EDITS: list[Edit] = [
    change_comparison,
    change_number,
    change_pattern,
    drop_condition,
    swap_and_or,
    exclude_range_end,
    change_aggregate,
    drop_distinct,
    change_order,
    add_limit,
    change_set_operation,
    change_column,
    drop_group,
]


def mutate(sql: str, database: OpenDatabase) -> Iterator[Mutant]:
    """Yield each edit of each node of a query. Some of them are not valid SQL."""
    dialect = database.sandbox.dialect
    tree = sqlglot.parse_one(sql, dialect=dialect)
    tables = [table for node in tree.find_all(exp.Table) if (table := database.catalog.find_table(node.name, node.db))]
    context = Context([[column.name for column in table.columns] for table in dict.fromkeys(tables)], Random(sql))
    harmless = HarmlessEdits(database)
    for index, node in enumerate(tree.dfs()):
        for edit in EDITS:
            for replacement in edit(node, context):
                is_harmless = harmless.includes(node, replacement)
                if node is tree:
                    mutant = replacement
                else:
                    mutant = tree.copy()
                    list(mutant.dfs())[index].replace(replacement)
                yield Mutant(edit.__name__.replace("_", " "), mutant.sql(dialect), is_harmless)
