"""The check for join fan-out: a one-to-many join repeats rows that the query then lists, counts, sums or averages.

The fault is proved by a query that uses each such row only once, which is exact but not how a person would write it.
So the suggestion is a plainer query with that same answer, if there is one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from sqlglot import exp

from goldline.gold.answers import have_same_rows
from goldline.gold.checks.gold_query import GoldQuery, Proof
from goldline.gold.checks.registry import check
from goldline.gold.parsing.clauses import (
    get_aggregates,
    get_conditions,
    get_group_terms,
    get_joins,
    get_post_grouping_parts,
    has_only_plain_joins,
)
from goldline.gold.parsing.editing import EditedQuery, join_with_and, to_sql
from goldline.gold.parsing.names import FromItem
from goldline.schemas.findings import Verdict


@check("join-fanout", Verdict.SUSPECT)
def check_join_fanout(gold: GoldQuery) -> Iterator[Proof]:
    for select in gold.selects:
        if get_joins(select):
            yield from _check_filtering_join(gold, select)
            yield from _check_aggregates_of_several_tables(gold, select)


def _check_filtering_join(gold: GoldQuery, select: exp.Select) -> Iterator[Proof]:
    """Check a join to tables that only filter the rows. The repair moves those tables into an IN subquery."""
    effect = _describe_effect_of_repeats(gold, select)
    if not effect:
        return
    resolver = gold.resolver
    items = resolver.get_from_items(select)
    parts = [*get_post_grouping_parts(select), *get_group_terms(select), *resolver.get_output_values(select)]
    used_items = {item for part in parts for item in resolver.get_items_used(part, select)}
    result_items = [item for item in items if item in used_items]
    if not 0 < len(result_items) < len(items) or not all(map(_is_stored, result_items)):
        return
    # If a listing uses two tables, each of its rows may represent one link between them, such as one loan.
    if len(result_items) > 1 and not (get_aggregates(select) and has_only_plain_joins(select)):
        return
    # The repair is valid for an outer join only if it is a LEFT JOIN and the result uses just the first table.
    if any(join.side and (join.side != "LEFT" or result_items != items[:1]) for join in get_joins(select)):
        return

    conditions: list[exp.Expr | str] = []
    if len(result_items) > 1:
        conditions += [test for test in get_conditions(select) if resolver.get_items_used(test, select) <= used_items]
    conditions.append(_write_semi_join(gold, select, result_items))
    from_sql = ", ".join(to_sql(item.node) for item in result_items)
    repair = gold.edit().replace_from_and_where(select, from_sql, join_with_and(conditions))
    tables = " and ".join(item.display_name for item in result_items)
    detail = f"The join repeats rows of {tables}, {effect}."
    yield from _prove_and_suggest(gold, detail, repair, _write_plain_repairs(gold, select, result_items))


def _prove_and_suggest(
    gold: GoldQuery, detail: str, exact_repair: EditedQuery, plain_repairs: Iterable[EditedQuery]
) -> Iterator[Proof]:
    """Yield a proof if the exact repair changes the answer. It suggests the first plain repair that agrees with it."""
    for proof in gold.prove_repair(detail, exact_repair):
        expected = gold.probe(exact_repair.sql)
        for repair in plain_repairs:
            answer = gold.probe(repair.sql)
            if expected and answer and have_same_rows(replace(expected, ties=None), answer):
                yield from gold.prove_repair(detail, repair)
        yield replace(proof, suggestion=None)


def _write_plain_repairs(gold: GoldQuery, select: exp.Select, result_items: list[FromItem]) -> Iterator[EditedQuery]:
    """Yield the query with DISTINCT added, and then with the tables that only filter its rows moved into an EXISTS."""
    calls = get_aggregates(select)
    if not calls:
        # If DISTINCT doesn't give the repaired answer, then any repair still lists some rows twice.
        repair = gold.edit()
        repair.get_copy(select).set("distinct", exp.Distinct())
        yield repair
        return
    if all(isinstance(call, exp.Count) and isinstance(call.this, exp.Column) for call in calls):
        repair = gold.edit()
        for call in calls:
            repair.replace(call, f"COUNT(DISTINCT {to_sql(call.this)})")
        yield repair

    others = [item for item in gold.resolver.get_from_items(select) if item not in result_items]
    own_tests: list[exp.Expr] = []
    other_tests: list[exp.Expr] = []
    for test in get_conditions(select):
        is_own = gold.resolver.get_items_used(test, select) <= set(result_items)
        (own_tests if is_own else other_tests).append(test)
    is_linked = any(gold.resolver.get_items_used(test, select) & set(result_items) for test in other_tests)
    if len(result_items) > 1 or not is_linked:
        return
    from_sql = to_sql(result_items[0].node)
    if has_only_plain_joins(select):
        other_tables = ", ".join(to_sql(item.node) for item in others)
        exists = f"EXISTS (SELECT 1 FROM {other_tables} WHERE {join_with_and(other_tests)})"
        yield gold.edit().replace_from_and_where(select, from_sql, join_with_and([*own_tests, exists]))
    else:
        # A LEFT JOIN may filter nothing, and then it can go.
        yield gold.edit().replace_from_and_where(select, from_sql, join_with_and(own_tests))


def _describe_effect_of_repeats(gold: GoldQuery, select: exp.Select) -> str | None:
    """Say how repeated rows would distort this SELECT's result, or return None if they are harmless or intended."""
    calls = get_aggregates(select)
    is_grouped = bool(get_group_terms(select))
    if not calls and not is_grouped:
        lists_rows = select is gold.tree and not select.args.get("distinct")
        return "so the answer lists some of them twice" if lists_rows else None
    # count(*), or a count for each group, is usually meant to count the joined rows.
    if any(isinstance(call, exp.Count) and (is_grouped or not call.find(exp.Column)) for call in calls):
        return None
    for call in calls:
        if isinstance(call, exp.Count | exp.Sum | exp.Avg) and not call.find(exp.Distinct):
            return f"so {to_sql(call)} takes some of them more than once"
    return None


def _check_aggregates_of_several_tables(gold: GoldQuery, select: exp.Select) -> Iterator[Proof]:
    """Check aggregates over both sides of a join, such as the sum of order totals beside the sum of item prices.

    The repair adds a FILTER that lets only one joined row through for each row of the aggregated table.
    """
    items = gold.resolver.get_from_items(select)
    single_table_calls: list[tuple[exp.Expr, FromItem]] = []
    for call in get_aggregates(select):
        used_items = gold.resolver.get_items_used(call, select)
        if len(used_items) == 1:
            single_table_calls.append((call, used_items.pop()))
    if len({item for _, item in single_table_calls}) < 2 or not all(map(_is_stored, items)):
        return

    group_keys = [to_sql(key) for key in gold.resolver.get_group_keys(select)]
    for call, item in single_table_calls:
        if isinstance(call, exp.Sum | exp.Avg) and not call.find(exp.Distinct):
            row_id = gold.phrases.identify_row(item)
            condition = _write_semi_join(gold, select, items, one_row_per=[*row_id, *group_keys])
            call_sql = to_sql(call)
            detail = f"The join repeats rows of {item.display_name}, so {call_sql} takes some of them more than once."
            if isinstance(call.parent, exp.Filter):
                own_test = call.parent.expression.this
                repair = gold.edit().replace(own_test, join_with_and([own_test, condition]))
            else:
                repair = gold.edit().replace(call, f"{call_sql} FILTER (WHERE {condition})")
            yield from _prove_and_suggest(gold, detail, repair, plain_repairs=())


def _write_semi_join(
    gold: GoldQuery, select: exp.Select, items: list[FromItem], one_row_per: list[str] | None = None
) -> str:
    """Write a condition that is true if the current rows of `items` occur together in the SELECT's own join.

    With `one_row_per`, it is true for only one joined row for each distinct value of those expressions.
    """
    row_ids = [part for item in items for part in gold.phrases.identify_row(item)]
    if one_row_per and any(join.side for join in get_joins(select)):
        # An outer join produces NULL ids, which IN would never match.
        row_ids = [f"{gold.phrases.to_literal}({row_id})" for row_id in row_ids]
    id_list = ", ".join(row_ids)
    clauses = [select.args["from_"], *get_joins(select), select.args.get("where")]
    rows = " ".join(to_sql(clause) for clause in clauses if clause)
    if one_row_per:
        subquery = gold.phrases.select_one_per_group(id_list, rows, ", ".join(one_row_per))
    else:
        subquery = f"SELECT {id_list} {rows}"
    return f"{id_list} IN ({subquery})" if len(row_ids) == 1 else f"({id_list}) IN ({subquery})"


def _is_stored(item: FromItem) -> bool:
    """Return whether an item is a table whose rows have ids. Those of a view or a subquery have none."""
    return item.table is not None and not item.table.is_view
