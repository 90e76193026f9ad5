"""Checks for a GROUP BY that misses some groups, merges different entities, or counts the wrong thing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

from sqlglot import exp

from goldline.gold.checks.gold_query import GoldQuery, Proof, TitledQuery
from goldline.gold.checks.joins import find_join_equalities
from goldline.gold.checks.registry import check
from goldline.gold.parsing.clauses import (
    get_aggregates,
    get_conditions,
    get_group_terms,
    get_joins,
    get_order_terms,
    get_post_grouping_parts,
    get_using_columns,
    has_only_plain_joins,
    is_aggregate,
    split_at_and,
)
from goldline.gold.parsing.editing import EditedQuery, join_with_and, to_sql, verbatim
from goldline.gold.parsing.names import FromItem, ResolvedColumn
from goldline.schemas.findings import Verdict

_NAME_COLUMN = re.compile("name|title", re.IGNORECASE)


@dataclass(frozen=True)
class _JoinStep:
    """A table to join next, with its ON conditions and one of its columns that they link to the earlier tables."""

    item: FromItem
    conditions: list[exp.Expr]
    link_column: ResolvedColumn


@dataclass(frozen=True)
class _LeftJoin:
    """A SELECT's inner joins, rewritten as left joins."""

    from_sql: str
    where_sql: str
    column_to_count: ResolvedColumn
    """A column that is NULL where the join finds no match."""


@check("missing-zero-groups", Verdict.SUSPECT)
def check_missing_zero_groups(gold: GoldQuery) -> Iterator[Proof]:
    """Find a query such as "the customer with the fewest orders" whose inner join drops customers with no orders.

    The repair left-joins all other tables to the one whose entities are listed.
    """
    resolver = gold.resolver
    for select in gold.selects:
        if not (get_joins(select) and has_only_plain_joins(select) and _asks_for_low_counts(gold, select)):
            continue
        group_columns = _get_group_columns(gold, select)
        output_columns = map(resolver.resolve_column, resolver.get_output_values(select))
        entity = next((column.item for column in output_columns if column), None)
        if not group_columns or entity is None:
            continue
        # After a left join, grouping by the other table's copy of the key would put every unmatched entity in one
        # NULL group. So the repair groups by the entity's own copy.
        entity_copies = {
            other: column
            for pair in find_join_equalities(gold, select)
            for column, other in permutations(pair)
            if column.item is entity
        }
        if not all(column.item is entity or column in entity_copies for column in group_columns):
            continue
        left_join = _rewrite_as_left_join(gold, select, entity)
        if left_join is None:
            continue

        repair = gold.edit().replace_from_and_where(select, left_join.from_sql, left_join.where_sql)
        for term, column in zip(get_group_terms(select), group_columns, strict=True):
            repair.replace(term, entity_copies.get(column, column).sql)
        for part in get_post_grouping_parts(select):
            for node in part.dfs(prune=is_aggregate):
                if isinstance(node, exp.Column) and (used := resolver.resolve_column(node)) in group_columns:
                    repair.replace(node, entity_copies[used].sql if used in entity_copies else to_sql(node))
        for call in get_aggregates(select):
            if isinstance(call, exp.Count) and resolver.get_items_used(call, select) <= {entity}:
                repair.replace(call, f"count({left_join.column_to_count.sql})")
        detail = f"The inner join leaves out the rows of {entity.display_name} that have a count of 0."
        yield from gold.prove_repair(detail, repair)


def _asks_for_low_counts(gold: GoldQuery, select: exp.Select) -> bool:
    """Return whether HAVING puts an upper bound on a count, or ORDER BY and LIMIT keep the lowest counts."""
    for condition in split_at_and(select.args.get("having")):
        if isinstance(condition, exp.LT | exp.LTE):
            smaller_side = condition.this
        elif isinstance(condition, exp.GT | exp.GTE):
            smaller_side = condition.expression
        else:
            continue
        # In HAVING, an integer is a constant and not the number of an output column.
        if not smaller_side.is_int and isinstance(gold.resolver.resolve_alias(select, smaller_side), exp.Count):
            return True
    terms = get_order_terms(select)
    if not select.args.get("limit") or not terms or terms[0].args.get("desc"):
        return False
    return isinstance(gold.resolver.resolve_alias(select, terms[0].this), exp.Count)


def _rewrite_as_left_join(gold: GoldQuery, select: exp.Select, entity: FromItem) -> _LeftJoin | None:
    """Left-join every other table to `entity`. Return None if the conditions don't link all the tables."""
    joined = {entity}
    from_sql = to_sql(entity.node)
    column_to_count = None
    while len(joined) < len(gold.resolver.get_from_items(select)):
        step = _find_next_join(gold, select, joined)
        if step is None:
            return None
        joined.add(step.item)
        from_sql += f" LEFT JOIN {to_sql(step.item.node)} ON {join_with_and(step.conditions)}"
        column_to_count = step.link_column
    if column_to_count is None:
        return None
    where = [test for test in get_conditions(select) if gold.resolver.get_items_used(test, select) <= {entity}]
    return _LeftJoin(from_sql, join_with_and(where), column_to_count)


def _find_next_join(gold: GoldQuery, select: exp.Select, joined: set[FromItem]) -> _JoinStep | None:
    """Return the first remaining table that a condition links to those already joined."""
    resolver = gold.resolver
    for item in resolver.get_from_items(select):
        if item in joined:
            continue
        tests = [test for test in get_conditions(select) if resolver.get_items_used(test, select) - joined == {item}]
        for test in tests:
            if len(resolver.get_items_used(test, select)) > 1:
                link_column = next(column for column in resolver.get_columns_used(test, select) if column.item is item)
                return _JoinStep(item, tests, link_column)
    return None


@check("group-by-name", Verdict.SUSPECT)
def check_group_by_name(gold: GoldQuery) -> Iterator[Proof]:
    """Find a GROUP BY on a name or title that merges different entities. The repair also groups by the primary key.

    It applies only if the query sums something or joins on that key. A query that just counts the rows with each
    name is meant to merge them.
    """
    for select in gold.selects:
        group_columns = _get_group_columns(gold, select)
        if not group_columns:
            continue
        item = group_columns[0].item
        if not all(column.item is item and _NAME_COLUMN.search(column.name) for column in group_columns):
            continue
        if not item.table or len(item.table.primary_key) != 1:
            continue
        primary_key = ResolvedColumn(item, item.table.primary_key[0].lower())
        has_sum = any(isinstance(call, exp.Sum) for call in get_aggregates(select))
        if primary_key in group_columns or not (_is_join_column(gold, select, primary_key) or has_sum):
            continue

        table = gold.phrases.name_table(item.table)
        names = ", ".join(gold.phrases.quote(column.declared_name) for column in group_columns)
        # If most rows share their name with others, the name is a category, and grouping by it is intended.
        count_distinct = f"SELECT count(*) FROM (SELECT DISTINCT {names} FROM {table}) AS names"
        is_mostly_unique = gold.probe_data(f"SELECT 2 * ({count_distinct}) >= count(*) FROM {table}")
        if not is_mostly_unique or is_mostly_unique.rows != ((1,),):
            continue

        repair = gold.edit()
        repair.get_copy(select).args["group"].append("expressions", verbatim(primary_key.sql))
        shared_names = f"SELECT {names}, count(*) FROM {table} GROUP BY {names} HAVING count(*) > 1 LIMIT 10"
        detail = f"Different rows of {table} have the same {names}, and are counted as one."
        evidence = TitledQuery("Names that several rows share", shared_names)
        yield from gold.prove_repair(detail, repair, evidence, causes=group_columns)


def _is_join_column(gold: GoldQuery, select: exp.Select, column: ResolvedColumn) -> bool:
    using_names = {node.name.lower() for join in get_joins(select) for node in get_using_columns(join)}
    return column.name in using_names or any(column in pair for pair in find_join_equalities(gold, select))


@check("count-per-group", Verdict.SUSPECT)
def check_count_per_group(gold: GoldQuery) -> Iterator[Proof]:
    """Find a query for "how many customers have over two orders" that lists each one's number of orders instead.

    Counts with nothing to say whose they are make no answer, so the repair counts the groups.
    """
    select = gold.tree
    if not isinstance(select, exp.Select) or not get_group_terms(select) or select.args.get("limit"):
        return
    outputs = [output.unalias() for output in select.expressions]
    having = select.args.get("having")
    if len(outputs) == 1 and isinstance(outputs[0], exp.Count) and having and having.find(exp.AggFunc):
        repair = EditedQuery(exp.select("COUNT(*)").from_(select.subquery("counts"), copy=False), gold.dialect)
        detail = "The query returns a count for each group that passes HAVING, and not the number of those groups."
        yield from gold.prove_repair(detail, repair)


def _get_group_columns(gold: GoldQuery, select: exp.Select) -> list[ResolvedColumn]:
    """Return the GROUP BY columns, or an empty list if any term is not a plain column."""
    columns = [gold.resolver.resolve_column(key) for key in gold.resolver.get_group_keys(select)]
    return [column for column in columns if column] if all(columns) else []
