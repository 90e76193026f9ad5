"""Pick parts out of a parsed query: its joins, conditions, aggregates and so on."""

from collections.abc import Iterator

from sqlglot import exp

from goldline.gold.sql_text import DialectName, fold_name

ORDER_SENSITIVE_AGGREGATES = {
    *("group_concat", "string_agg", "json_group_array", "json_group_object"),
    *("array_agg", "json_agg", "jsonb_agg", "json_object_agg", "jsonb_object_agg", "xmlagg", "any_value"),
}
"""The result of these functions lists the rows in the order in which they were read."""

# sqlglot may parse these as anonymous functions, and so not know that they are aggregates.
_EXTRA_AGGREGATES = {"total", "jsonb_group_array", "jsonb_group_object", "every", "mode", *ORDER_SENSITIVE_AGGREGATES}


def get_dialect(node: exp.Expr) -> DialectName:
    """Return the dialect of the tree that a node is part of. A node that is part of no parsed tree is SQLite's."""
    dialect: DialectName = node.root().meta.get("dialect", "sqlite")
    return dialect


def read_name(identifier: exp.Expr | None) -> str:
    """Return the name that the engine reads. PostgreSQL makes it lowercase unless it is quoted."""
    if identifier is None:
        return ""
    is_folded = not identifier.args.get("quoted") and get_dialect(identifier) == "postgres"
    return fold_name(identifier.name) if is_folded else identifier.name


def get_distinct_on(query: exp.Expr) -> list[exp.Expr]:
    """Return the expressions after PostgreSQL's DISTINCT ON."""
    distinct = query.args.get("distinct")
    keys = distinct.args.get("on") if isinstance(distinct, exp.Distinct) else None
    return list(keys.expressions) if keys else []


def get_row_limit(query: exp.Expr) -> exp.Expr | None:
    """Return the most rows that a query returns, or None if it has no LIMIT or keeps all ties, as WITH TIES does."""
    limit = query.args.get("limit")
    return limit.expression if isinstance(limit, exp.Limit) else None


def get_joins(select: exp.Expr) -> list[exp.Join]:
    return list(select.args.get("joins") or ())


def get_using_columns(join: exp.Expr) -> list[exp.Expr]:
    """Return the names in a join's USING clause, if it has one."""
    return list(join.args.get("using") or ())


def get_group_terms(select: exp.Expr) -> list[exp.Expr]:
    """Return the expressions after GROUP BY."""
    clause = select.args.get("group")
    return list(clause.expressions) if clause else []


def get_order_terms(query: exp.Expr) -> list[exp.Expr]:
    """Return the terms after ORDER BY. Each holds a direction, and has its sort key in `this`."""
    clause = query.args.get("order")
    return list(clause.expressions) if clause else []


def get_post_grouping_parts(select: exp.Expr) -> list[exp.Expr]:
    """Return the parts that are evaluated after grouping: the select list, HAVING and ORDER BY."""
    parts = list(select.expressions)
    if having := select.args.get("having"):
        parts.append(having)
    return parts + get_order_terms(select)


def get_aggregates(select: exp.Expr) -> list[exp.Expr]:
    """Return the aggregate calls of a SELECT, without those of its subqueries."""
    parts = get_post_grouping_parts(select)
    return [node for part in parts for node in walk_outside_subqueries(part) if is_aggregate(node)]


def get_conditions(select: exp.Expr) -> list[exp.Expr]:
    """Return the conditions of every ON clause and of WHERE, split at each AND."""
    clauses = [*(join.args.get("on") for join in get_joins(select)), select.args.get("where")]
    return [condition for clause in clauses for condition in split_at_and(clause)]


def get_parent_outside_parens(node: exp.Expr) -> exp.Expr | None:
    """Return the nearest ancestor that is more than a pair of parentheses."""
    parent = node.parent
    while isinstance(parent, exp.Paren):
        parent = parent.parent
    return parent


def iter_selects(query: exp.Expr) -> Iterator[exp.Select]:
    """Yield the query if it is a SELECT, or each member of a UNION, INTERSECT or EXCEPT from left to right."""
    if isinstance(query, exp.Select):
        yield query
    elif isinstance(query, exp.SetOperation):
        yield from iter_selects(query.this)
        yield from iter_selects(query.expression)
    elif isinstance(query, exp.Subquery):
        yield from iter_selects(query.this)


def walk_outside_subqueries(part: exp.Expr | None) -> Iterator[exp.Expr]:
    """Yield the nodes of a part of a query. A subquery is yielded itself, but its contents are not."""
    if part is not None:
        yield from part.dfs(prune=lambda node: isinstance(node, exp.Select | exp.SetOperation))


def split_at_and(condition: exp.Expr | None) -> Iterator[exp.Expr]:
    """Yield `a`, `b` and `c` for `a AND (b AND c)`. A constant TRUE is left out."""
    if isinstance(condition, exp.And):
        yield from split_at_and(condition.this)
        yield from split_at_and(condition.expression)
    elif isinstance(condition, exp.Where | exp.Having | exp.Paren):
        yield from split_at_and(condition.this)
    elif condition is not None and condition != exp.true():
        yield condition


def is_aggregate(node: exp.Expr) -> bool:
    """Return whether a node reduces a group of rows to one value. Window functions and `max(a, b)` don't."""
    if isinstance(node, exp.Min | exp.Max) and node.expressions:
        return False
    is_extra_aggregate = isinstance(node, exp.Anonymous) and node.name.lower() in _EXTRA_AGGREGATES
    if not is_extra_aggregate and not isinstance(node, exp.AggFunc):
        return False
    call = node.parent if isinstance(node.parent, exp.Filter) else node
    return not (isinstance(call.parent, exp.Window) and call.arg_key == "this")


def always_returns_one_row(query: exp.Expr) -> bool:
    """Return whether a query is a SELECT with an aggregate and no GROUP BY."""
    return isinstance(query, exp.Select) and not query.args.get("group") and bool(get_aggregates(query))


def has_only_plain_joins(select: exp.Expr) -> bool:
    """Return whether the tables can be joined in any order, because there is no outer join, USING or NATURAL."""
    return not any(join.side or join.method or get_using_columns(join) for join in get_joins(select))
