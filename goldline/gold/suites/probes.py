"""Write the guards of a gold query: the probes and variants that show where its answer is not the only right one.

Right queries express "the largest" by max(), by ORDER BY with LIMIT 1, or by rank(), and these agree only if one
row is the largest. So the probes are stricter than the audit, which accepts a tie that leaves the answer unchanged.
"""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from goldline.gold.parsing.clauses import (
    always_returns_one_row,
    get_aggregates,
    get_dialect,
    get_order_terms,
    get_parent_outside_parens,
    get_post_grouping_parts,
    is_aggregate,
)
from goldline.gold.parsing.editing import EditedQuery, to_sql, verbatim
from goldline.gold.parsing.names import NameResolver, ResolvedColumn, Value
from goldline.gold.sql_text import DialectName, add_ctes
from goldline.gold.ties import make_tie_breakers

_TAKES_ROWS = (exp.From, exp.Join, exp.Lateral, exp.SetOperation, exp.Exists, exp.Any, exp.All, exp.Subquery)


def write_variants(tree: exp.Expr, resolver: NameResolver) -> list[str]:
    """Write the gold with every open choice of order made one way, and then the other way."""
    queries = [
        query
        for query in tree.find_all(exp.Select, exp.SetOperation)
        if query.args.get("limit")
        or query.args.get("order")
        or (_is_scalar(query) and not always_returns_one_row(query))
    ]
    variants = []
    is_sqlite = get_dialect(tree) == "sqlite"
    for descending in (False, True) if queries else ():
        edited = EditedQuery(tree)
        for query in queries:
            terms = make_tie_breakers(len(resolver.get_outputs(query)), descending, has_collations=is_sqlite)
            if terms:
                edited.add_order_terms(query, terms)
        variants.append(edited.sql)
    return variants


def write_probes(tree: exp.Expr, resolver: NameResolver) -> Iterator[str]:
    """Yield queries that return a row if a part of the gold is tied, empty or arbitrary.

    The probe of a correlated subquery can't run alone, so the caller must leave out those that don't compile.
    """
    ctes = [to_sql(cte) for cte in tree.find_all(exp.CTE)]
    # PostgreSQL needs the word RECURSIVE, which `add_ctes` keeps at the front.
    if get_dialect(tree) == "postgres" and any(clause.args.get("recursive") for clause in tree.find_all(exp.With)):
        ctes[0] = f"RECURSIVE {ctes[0]}"
    for select in tree.find_all(exp.Select):
        probes = [*_probe_limit(select, resolver), *_probe_groups(select, resolver)]
        for probe in (*probes, *_probe_windows(select), *_probe_scalar(select)):
            yield add_ctes(probe, ctes, get_dialect(tree))


def _probe_limit(select: exp.Select, resolver: NameResolver) -> Iterator[str]:
    """Look for a tie at either end of the rows that a LIMIT keeps, and for a NULL sort key."""
    limit, offset = select.args.get("limit"), select.args.get("offset")
    terms = get_order_terms(select)
    if not terms or always_returns_one_row(select):
        return
    keys = [to_sql(key) for key in resolver.get_sort_keys(select)]
    if select.args.get("distinct"):
        # DISTINCT keeps an arbitrary one of the sort keys of equal rows.
        with_keys = _rewrite(select, keys)
        yield f"SELECT 1 WHERE (SELECT count(*) FROM {with_keys}) > (SELECT count(*) FROM {_rewrite(select)})"
    elif limit:
        order = ", ".join(
            f"{key}{' DESC' if term.args.get('desc') else ''}" for key, term in zip(keys, terms, strict=True)
        )
        skipped = f"({to_sql(offset.expression)})" if offset else "0"
        count = (limit.args.get("count") or exp.Literal.number(1)) if isinstance(limit, exp.Fetch) else limit.expression
        cuts = f"{skipped}, {skipped} + ({to_sql(count)})"
        ranked = _rewrite(select, [*_write_ranks(f"ORDER BY {order}"), f"({keys[0]}) IS NULL AS _null"])
        yield f"SELECT 1 FROM {ranked} WHERE _null OR _rank < _row AND _row - 1 IN ({cuts})"


def _probe_groups(select: exp.Select, resolver: NameResolver) -> Iterator[str]:
    """Look for a bare column with several values in a group, and for a tie for a min() or max() that picks a row."""
    group_keys, aggregates = resolver.get_group_keys(select), get_aggregates(select)
    if not group_keys and not aggregates:
        return
    # PostgreSQL accepts a bare column only if the group's key determines it.
    bare_columns = _find_bare_columns(select, resolver, group_keys) if get_dialect(select) == "sqlite" else []
    extremes = list(dict.fromkeys(call for call in aggregates if isinstance(call, exp.Min | exp.Max)))
    is_matched = isinstance(_get_consumer(select), exp.EQ | exp.In) and not group_keys
    if len(extremes) == 1 and (is_matched or bare_columns):
        (call,) = extremes
        partition = f"PARTITION BY {', '.join(map(to_sql, group_keys))} " if group_keys else ""
        order = f"ORDER BY {to_sql(call.this)}{' DESC' if isinstance(call, exp.Max) else ' NULLS LAST'}"
        ranked = _rewrite(select, _write_ranks(partition + order), without=("expressions", "group", "having"))
        yield f"SELECT 1 FROM {ranked} WHERE _rank = 1 AND _row = 2"
    elif bare_columns:
        varies = " OR ".join(f"count(DISTINCT quote({column.sql})) > 1" for column in bare_columns)
        yield f"SELECT 1 FROM {_rewrite(select, [f'{varies} AS _varies'], without=['having'])} WHERE _varies"


def _probe_windows(select: exp.Select) -> Iterator[str]:
    """Look for a tie in a window's order, on which rank(), dense_rank() and row_number() would disagree."""
    windows = [node for node in select.find_all(exp.Window) if node.parent_select is select]
    for window in windows:
        if order := window.args.get("order"):
            keys = ", ".join(map(to_sql, window.args.get("partition_by") or ()))
            partition = f"PARTITION BY {keys} " if keys else ""
            yield f"SELECT 1 FROM {_rewrite(select, _write_ranks(partition + to_sql(order)))} WHERE _rank < _row"


def _probe_scalar(select: exp.Select) -> Iterator[str]:
    """Look for a subquery that is compared as one value, and has none or several."""
    if _is_scalar(select) and isinstance(_get_consumer(select), exp.Predicate):
        rows = _write_subquery(select, get_dialect(select))
        yield f"SELECT 1 WHERE ({to_sql(select)}) IS NULL OR (SELECT count(*) FROM {rows}) > 1"


def _write_ranks(order: str) -> list[str]:
    return [f"rank() OVER ({order}) AS _rank", f"row_number() OVER ({order}) AS _row"]


def _rewrite(select: exp.Select, outputs: Sequence[str] = (), without: Sequence[str] = ()) -> str:
    """Write a SELECT as an item of FROM, with more outputs and without WITH, ORDER BY, LIMIT and the parts named."""
    copy = select.copy()
    for part in ("with_", "order", "limit", "offset", *without):
        copy.set(part, None)
    copy.set("expressions", [*copy.expressions, *map(verbatim, outputs)])
    return _write_subquery(copy, get_dialect(select))


def _write_subquery(select: exp.Select, dialect: DialectName) -> str:
    """Write a SELECT as an item of FROM, which needs an alias in PostgreSQL."""
    return f"({to_sql(select, dialect)}){' AS _rows' if dialect == 'postgres' else ''}"


def _find_bare_columns(select: exp.Select, resolver: NameResolver, group_keys: Sequence[Value]) -> list[ResolvedColumn]:
    """Return the columns that a grouping SELECT uses outside its aggregates and its group keys."""
    grouped = set(map(resolver.resolve_column, group_keys))
    values: list[Value] = [value for value in resolver.get_output_values(select) if isinstance(value, ResolvedColumn)]
    if isinstance(_get_consumer(select), exp.From) and (outer := select.parent_select) and not outer.is_star:
        # Of the columns that `*` passes to an outer query, only those that it names matter.
        named = {node.name.lower() for node in outer.find_all(exp.Column) if node.parent_select is not select}
        values = [value for value in values if value.name in named]
    for part in get_post_grouping_parts(select) if group_keys else select.expressions:
        nodes = part.dfs(prune=lambda node: is_aggregate(node) or isinstance(node, exp.Select) or node in group_keys)
        values += [node for node in nodes if isinstance(node, exp.Column)]
    items = resolver.get_from_items(select)
    columns = dict.fromkeys(map(resolver.resolve_column, values))
    return [column for column in columns if column and column not in grouped and column.item in items]


def _get_consumer(query: exp.Expr) -> exp.Expr | None:
    """Return the expression or clause that uses a subquery's result."""
    return get_parent_outside_parens(query.parent) if isinstance(query.parent, exp.Subquery) else None


def _is_scalar(query: exp.Expr) -> bool:
    consumer = _get_consumer(query)
    takes_rows = isinstance(consumer, _TAKES_ROWS)
    return consumer is not None and not takes_rows and query.parent is not consumer.args.get("query")
