"""Compute Spider's difficulty label for any query: easy, medium, hard or extra.

The counts keep the quirks of Spider's own evaluation script, so that scores by difficulty can be compared with
published ones. Like that script, they look only at the outer query. A subquery in FROM or a CTE adds nothing.
"""

from collections.abc import Iterator

from sqlglot import exp

from goldline.gold.parsing.clauses import get_group_terms, get_joins, walk_outside_subqueries


def classify_difficulty(tree: exp.Expr) -> str:
    """Return the label of a parsed query."""
    select, has_set_operation = _find_first_select(tree)
    clauses = _count_clauses(select)
    nested_queries = _count_subqueries(select) + int(has_set_operation)
    extras = _count_extras(select)
    if clauses <= 1 and extras == 0 and nested_queries <= 1:
        return "hard" if nested_queries else "easy"
    if nested_queries:
        return "extra"
    if (clauses <= 1 and extras <= 2) or (clauses <= 2 and extras <= 1):
        return "medium"
    if (clauses <= 2 and extras > 2) or (clauses == 3 and extras <= 2):
        return "hard"
    return "extra"


def _find_first_select(tree: exp.Expr) -> tuple[exp.Expr, bool]:
    """Return a query's leftmost SELECT, and whether that is part of a UNION, INTERSECT or EXCEPT."""
    has_set_operation = False
    while isinstance(tree, exp.SetOperation | exp.Subquery | exp.Paren):
        has_set_operation = has_set_operation or isinstance(tree, exp.SetOperation)
        tree = tree.this
    return tree, has_set_operation


def _count_clauses(select: exp.Expr) -> int:
    """Count WHERE, GROUP BY, ORDER BY and LIMIT, and each join, OR and LIKE."""
    clauses = sum(bool(select.args.get(clause)) for clause in ("where", "group", "order", "limit"))
    operators = sum(isinstance(node, exp.Or | exp.Like) for node in _walk_conditions(select))
    return clauses + len(get_joins(select)) + operators


def _count_subqueries(select: exp.Expr) -> int:
    return sum(isinstance(node, exp.Select | exp.SetOperation) for node in _walk_conditions(select))


def _count_extras(select: exp.Expr) -> int:
    """Count which of these the query has more than one of: aggregates, outputs, WHERE conditions and group keys."""
    where_nodes = list(walk_outside_subqueries(select.args.get("where")))
    having_nodes = list(walk_outside_subqueries(select.args.get("having")))
    # Spider's script also counts a negated condition, and an AND or OR in HAVING, as an aggregate.
    aggregates = (
        sum(any(map(_is_aggregate, walk_outside_subqueries(output))) for output in select.expressions)
        + sum(map(_is_aggregate, walk_outside_subqueries(select.args.get("order"))))
        + sum(map(_is_negation, where_nodes + having_nodes))
        + sum(isinstance(node, exp.Connector) for node in having_nodes)
    )
    extras = [
        aggregates > 1,
        isinstance(select, exp.Select) and len(select.expressions) > 1,
        any(isinstance(node, exp.Connector) for node in where_nodes),
        len(get_group_terms(select)) > 1,
    ]
    return extras.count(True)


def _walk_conditions(select: exp.Expr) -> Iterator[exp.Expr]:
    for join in get_joins(select):
        yield from walk_outside_subqueries(join.args.get("on"))
    yield from walk_outside_subqueries(select.args.get("where"))
    yield from walk_outside_subqueries(select.args.get("having"))


def _is_aggregate(node: exp.Expr) -> bool:
    # With two or more arguments, SQLite's min and max are scalar functions.
    return isinstance(node, exp.AggFunc) and not (isinstance(node, exp.Min | exp.Max) and node.expressions)


def _is_negation(node: exp.Expr) -> bool:
    return isinstance(node, exp.Not) or bool(node.args.get("negate"))
