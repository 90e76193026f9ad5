"""Spider's difficulty label for any query: easy, medium, hard or extra.

The counts keep the oddities of Spider's own scorer, so that a score by difficulty can be set beside a
published one. Like that scorer they look at the outer query alone: what happens inside a subquery in FROM,
or inside a CTE, adds nothing.
"""

from collections.abc import Iterator

from sqlglot import exp

from goldline.gold.scopes import own_nodes


def difficulty_of(tree: exp.Expr) -> str:
    """The label of a query that was parsed with sqlglot's `sqlite` dialect."""
    outer, combined = _leftmost(tree)
    clauses, nesting, breadth = _clauses(outer), _subqueries(outer) + combined, _breadth(outer)
    if clauses <= 1 and breadth == 0 and nesting <= 1:
        return "hard" if nesting else "easy"
    if nesting:
        return "extra"
    if (clauses <= 1 and breadth <= 2) or (clauses <= 2 and breadth <= 1):
        return "medium"
    if (clauses <= 2 and breadth > 2) or (clauses == 3 and breadth <= 2):
        return "hard"
    return "extra"


def _leftmost(tree: exp.Expr) -> tuple[exp.Expr, bool]:
    """The first SELECT of a query, and whether a set operation joins others to it."""
    combined = False
    while isinstance(tree, exp.SetOperation | exp.Subquery | exp.Paren):
        combined = combined or isinstance(tree, exp.SetOperation)
        tree = tree.this
    return tree, combined


def _clauses(select: exp.Expr) -> int:
    present = sum(bool(select.args.get(clause)) for clause in ("where", "group", "order", "limit"))
    in_conditions = sum(isinstance(node, exp.Or | exp.Like) for node in _condition_nodes(select))
    return present + len(select.args.get("joins") or ()) + in_conditions


def _subqueries(select: exp.Expr) -> int:
    return sum(isinstance(node, exp.Select | exp.SetOperation) for node in _condition_nodes(select))


def _breadth(select: exp.Expr) -> int:
    where, having, group = (select.args.get(clause) for clause in ("where", "having", "group"))
    # Spider's scorer takes a negated condition, and an AND or OR in HAVING, for an aggregate.
    aggregates = (
        sum(any(map(_is_aggregate, own_nodes(column))) for column in select.expressions)
        + sum(map(_is_aggregate, own_nodes(select.args.get("order"))))
        + sum(map(_is_negation, [*own_nodes(where), *own_nodes(having)]))
        + sum(isinstance(node, exp.Connector) for node in own_nodes(having))
    )
    return (
        (aggregates > 1)
        + (isinstance(select, exp.Select) and len(select.expressions) > 1)
        + any(isinstance(node, exp.Connector) for node in own_nodes(where))
        + (group is not None and len(group.expressions) > 1)
    )


def _condition_nodes(select: exp.Expr) -> Iterator[exp.Expr]:
    for join in select.args.get("joins") or ():
        yield from own_nodes(join.args.get("on"))
    yield from own_nodes(select.args.get("where"))
    yield from own_nodes(select.args.get("having"))


def _is_aggregate(node: exp.Expr) -> bool:
    # With two or more arguments, SQLite's min and max are plain functions.
    return isinstance(node, exp.AggFunc) and not (isinstance(node, exp.Min | exp.Max) and node.expressions)


def _is_negation(node: exp.Expr) -> bool:
    return isinstance(node, exp.Not) or bool(node.args.get("negate"))
