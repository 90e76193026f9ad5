"""The check for bare columns, which are neither grouped nor aggregated in a query that groups or aggregates.

In `SELECT name, count(*) FROM customers GROUP BY town`, SQLite takes `name` from an arbitrary row of each group.
There is one exception: if the query has a single min() or max(), SQLite uses a row that has that extreme value.

PostgreSQL refuses such a query. But its `SELECT DISTINCT ON (town) name` leaves the same choice open, among the rows of
a group that tie under ORDER BY.
"""

from collections.abc import Iterator
from itertools import permutations

from sqlglot import exp

from goldline.gold.checks.gold_query import GoldQuery, Proof, TitledQuery
from goldline.gold.checks.joins import find_join_equalities
from goldline.gold.checks.registry import check
from goldline.gold.parsing.clauses import (
    get_aggregates,
    get_conditions,
    get_distinct_on,
    get_post_grouping_parts,
    has_only_plain_joins,
    is_aggregate,
)
from goldline.gold.parsing.editing import join_with_and, to_sql
from goldline.gold.parsing.names import FromItem, ResolvedColumn, Value
from goldline.gold.parsing.types import may_be_unsortable
from goldline.gold.sql_text import quote_if_needed
from goldline.schemas.findings import Verdict


@check("bare-column", Verdict.UNDETERMINED)
def check_bare_column(gold: GoldQuery) -> Iterator[Proof]:
    """Find a bare column in a select list whose value depends on the row that the engine picks."""
    for select in gold.selects:
        yield from prove_row_choice_matters(gold, select, _find_in_select_list(gold, select))
        if get_distinct_on(select):
            yield from _check_distinct_on(gold, select)


def _check_distinct_on(gold: GoldQuery, select: exp.Select) -> Iterator[Proof]:
    keys = ", ".join(map(to_sql, get_distinct_on(select)))
    detail = f"DISTINCT ON ({keys}) keeps one row of each group, and ORDER BY doesn't decide which."
    variants = []
    for extreme, descending in (("smallest", False), ("largest", True)):
        variant = gold.edit().add_order_terms(select, gold.make_tie_breakers(select, descending))
        variants.append(TitledQuery(f"From each group, the {extreme} row that may come first", variant.sql))
    for proof in gold.prove_disagreement(detail, variants, compare_order=select is not gold.tree):
        if gold.tree_is_faithful:
            yield proof


def find_dependent_columns(gold: GoldQuery, select: exp.Select) -> list[ResolvedColumn]:
    """Return the ungrouped columns that PostgreSQL lets a SELECT use, because it groups by their table's key."""
    if gold.dialect != "postgres" or not (group_keys := gold.resolver.get_group_keys(select)):
        return []
    grouped = set(map(gold.resolver.resolve_column, group_keys))

    def is_grouped_by_key(item: FromItem) -> bool:
        key = item.table.primary_key if item.table else ()
        return bool(key) and all(ResolvedColumn(item, name.lower()) in grouped for name in key)

    parts = [*gold.resolver.get_output_values(select), *get_post_grouping_parts(select)]
    columns = dict.fromkeys(column for part in parts for column in gold.resolver.get_columns_used(part, select))
    keyed = [column for column in columns if column not in grouped and is_grouped_by_key(column.item)]
    return [column for column in keyed if not may_be_unsortable(column, gold.resolver)]


def _find_in_select_list(gold: GoldQuery, select: exp.Select) -> list[ResolvedColumn]:
    return _find_bare_columns(gold, select, gold.resolver.get_output_values(select))


def find_in_order_by_and_having(gold: GoldQuery, select: exp.Select) -> list[ResolvedColumn]:
    """Return the bare columns in a SELECT's ORDER BY and HAVING clauses."""
    parts = gold.resolver.get_sort_keys(select)
    if having := select.args.get("having"):
        parts.append(having)
    return _find_bare_columns(gold, select, parts) if parts else []


def is_fully_checked(gold: GoldQuery, select: exp.Select) -> bool:
    """Return whether trying each bare column's smallest and largest value covers every row choice that matters."""
    if gold.dialect == "postgres":
        return select is gold.tree or not get_distinct_on(select)
    resolver = gold.resolver
    has_unknown_columns = any(
        not item.columns or "" in item.columns or "*" in item.columns for item in resolver.get_from_items(select)
    )
    if find_in_order_by_and_having(gold, select):
        return False
    if has_unknown_columns and (select.args.get("group") or get_aggregates(select)):
        return False
    if not _find_in_select_list(gold, select):
        return True
    # The two extremes are enough only if the bare columns reach the answer unchanged.
    bare_outputs = [value for value in resolver.get_output_values(select) if _find_bare_columns(gold, select, [value])]
    if select is not gold.tree or select.args.get("distinct") or not all(map(resolver.resolve_column, bare_outputs)):
        return False
    return has_only_plain_joins(select) or not _find_single_min_or_max(gold, select)


def prove_row_choice_matters(gold: GoldQuery, select: exp.Select, columns: list[ResolvedColumn]) -> Iterator[Proof]:
    """Yield a proof for each bare column for which picking a different row of a group changes the answer."""
    for column in columns:
        if extreme := _find_single_min_or_max(gold, select):
            detail = f"Rows tie for {to_sql(extreme)}, and differ in {column.sql}, which is not grouped or aggregated."
            variants = _vary_scan_order(gold, select, column)
        else:
            detail = f"{column.sql} is neither grouped nor aggregated, and has several values in one group."
            variants = _vary_picked_row(gold, select, column)
        for proof in gold.prove_disagreement(detail, variants):
            if gold.tree_is_faithful:
                yield proof


def _find_bare_columns(gold: GoldQuery, select: exp.Select, parts: list[Value]) -> list[ResolvedColumn]:
    """Return the bare columns in these parts of a SELECT, except those that can have only one value in a group."""
    if gold.dialect != "sqlite":
        return []
    resolver = gold.resolver
    group_keys = resolver.get_group_keys(select)
    if not group_keys and not get_aggregates(select):
        return []
    grouped_columns = {column for column in map(resolver.resolve_column, group_keys) if column}
    grouped_expressions = [key for key in group_keys if not resolver.resolve_column(key)]

    values: list[Value] = []
    for part in parts:
        if isinstance(part, ResolvedColumn):
            values.append(part)
        else:
            nodes = part.dfs(prune=lambda node: _is_aggregate_of(select, node) or node in grouped_expressions)
            values += [node for node in nodes if node not in grouped_expressions]

    items = resolver.get_from_items(select)
    return [
        column
        for column in dict.fromkeys(map(resolver.resolve_column, values))
        if column
        and column not in grouped_columns
        and column.item in items
        and not _has_one_row_per_group(gold, select, column.item, grouped_columns)
    ]


def _is_aggregate_of(select: exp.Select, node: exp.Expr) -> bool:
    """Return whether a node is an aggregate call, with or without FILTER, of this SELECT and not of a subquery."""
    call = node.this if isinstance(node, exp.Filter) else node
    return is_aggregate(call) and node.find_ancestor(exp.Select) is select


def _has_one_row_per_group(
    gold: GoldQuery, select: exp.Select, item: FromItem, grouped_columns: set[ResolvedColumn]
) -> bool:
    """Return whether the SELECT groups by a unique column of this table. This shortcut only saves probes."""
    if not item.table or gold.has_collations or not has_only_plain_joins(select):
        return False
    keys = [column for column in grouped_columns if column.item is item]
    # Grouping by a column also groups by any column that the join sets equal to it.
    for pair in find_join_equalities(gold, select):
        for column, other in permutations(pair):
            if column.item is item and other in grouped_columns and _have_same_affinity(gold, column, other):
                keys.append(column)
    table = quote_if_needed(item.table.name)
    for name in sorted(quote_if_needed(key.name) for key in keys):
        is_unique = gold.probe_data(f"SELECT count(*) = count(DISTINCT {name}) FROM {table}")
        if is_unique and is_unique.rows == ((1,),):
            return True
    return False


def _have_same_affinity(gold: GoldQuery, left: ResolvedColumn, right: ResolvedColumn) -> bool:
    """Return whether `=` compares the columns without conversion. With it, 1 would equal both '1' and '01'."""
    left_stored, right_stored = gold.resolver.trace_to_table(left), gold.resolver.trace_to_table(right)
    if left_stored is None or right_stored is None:
        return False
    return left_stored.column.affinity == right_stored.column.affinity


def _find_single_min_or_max(gold: GoldQuery, select: exp.Select) -> exp.Expr | None:
    """Return the SELECT's min() or max() call if it has exactly one. Repeats of the same call count as one."""
    calls = {_make_call_key(gold, call): call for call in get_aggregates(select) if isinstance(call, exp.Min | exp.Max)}
    return next(iter(calls.values())) if len(calls) == 1 else None


def _make_call_key(gold: GoldQuery, call: exp.Expr) -> tuple[object, ...]:
    """Return a key that is equal for calls that differ only in parentheses and in how they spell their columns."""
    key: list[object] = []
    for node in call.dfs(prune=lambda node: isinstance(node, exp.Column)):
        if type(node) is not exp.Paren:
            leaf_text = node.name.lower() if node.is_leaf() else ""
            key.append(gold.resolver.resolve_column(node) or (node.key, leaf_text))
    return tuple(key)


def _vary_picked_row(gold: GoldQuery, select: exp.Select, column: ResolvedColumn) -> Iterator[TitledQuery]:
    """Yield variants that use the row with the column's smallest, and then largest, value from each group.

    Each adds a min() or max() in a HAVING condition that is always true, which makes SQLite pick that row.
    """
    for function, position in (("min", "first"), ("max", "last")):
        variant = gold.edit().add_condition(select, f"{function}(quote({column.sql})) IS NOT 0", "having")
        yield TitledQuery(f"From each group, the row whose {column.sql} comes {position}", variant.sql)


def _vary_scan_order(gold: GoldQuery, select: exp.Select, column: ResolvedColumn) -> Iterator[TitledQuery]:
    """Yield variants that read the column's table in ascending, and then descending, order of that column.

    Of the rows that tie for a min() or max(), SQLite keeps the first that it reads.
    """
    item = column.item
    other_tables = [to_sql(other.node) for other in gold.resolver.get_from_items(select) if other is not item]
    for suffix, direction in (("", "ascending"), (" DESC", "descending")):
        sorted_table = f"(SELECT * FROM {to_sql(item.node)} ORDER BY {column.sql} COLLATE BINARY{suffix} LIMIT -1)"
        if item.alias:
            sorted_table += f" AS {quote_if_needed(item.alias)}"
        variant = gold.edit()
        if other_tables and has_only_plain_joins(select) and not select.is_star:
            # CROSS JOIN makes SQLite keep the sorted table in the outer loop.
            from_sql = " CROSS JOIN ".join([sorted_table, *other_tables])
            variant.replace_from_and_where(select, from_sql, join_with_and(get_conditions(select)))
        else:
            variant.replace(item.node, sorted_table)
        yield TitledQuery(f"With rows read by {direction} {column.sql}", variant.sql)
