"""The check for an ORDER BY and LIMIT that do nothing, because an aggregate has already reduced the rows to one."""

from collections.abc import Iterator

from sqlglot import exp

from goldline.gold.checks.gold_query import GoldQuery, Proof
from goldline.gold.checks.registry import check
from goldline.gold.parsing.clauses import (
    get_aggregates,
    get_group_terms,
    get_joins,
    get_order_terms,
    get_row_limit,
    is_aggregate,
)
from goldline.gold.parsing.editing import to_sql, verbatim
from goldline.schemas.findings import Verdict


@check("limit-after-aggregate", Verdict.SUSPECT)
def check_limit_after_aggregate(gold: GoldQuery) -> Iterator[Proof]:
    """Find a query such as `SELECT count(*) FROM t ORDER BY x LIMIT 1`, which counts all the rows."""
    for select in gold.selects:
        calls, limit = get_aggregates(select), get_row_limit(select)
        if not calls or not limit or not get_order_terms(select) or get_group_terms(select):
            continue
        detail = f"With no GROUP BY, {to_sql(calls[0])} takes every row, so ORDER BY and LIMIT choose nothing."
        keys = gold.resolver.get_sort_keys(select)
        is_sorted_by_aggregate = any(isinstance(key, exp.Expr) and any(map(is_aggregate, key.dfs())) for key in keys)
        if not is_sorted_by_aggregate and to_sql(limit) == "1":
            # The aggregate is meant for the rows that have the first value.
            repair = gold.edit()
            repair.get_copy(select).set("group", exp.Group(expressions=[verbatim(to_sql(key)) for key in keys]))
            yield from gold.prove_repair(detail, repair)
        elif not is_sorted_by_aggregate and not get_joins(select):
            yield from _prove_limit_belongs_inside(gold, select, detail)
        elif not all(isinstance(call, exp.Min | exp.Max) for call in calls):
            # The query doesn't say what the groups should be, so there is no repair to suggest.
            yield Proof(detail, gold.write_script(("The gold", gold.original_sql)), (gold.answer.preview("The gold"),))


def _prove_limit_belongs_inside(gold: GoldQuery, select: exp.Select, detail: str) -> Iterator[Proof]:
    """Repair a query on one table by aggregating only the rows that its LIMIT keeps."""
    clauses = [select.args.get(name) for name in ("from_", "where", "order", "limit", "offset")]
    first_rows = f"(SELECT * {' '.join(to_sql(clause) for clause in clauses if clause)})"
    for item in gold.resolver.get_from_items(select):
        alias = f" AS {gold.phrases.quote(item.alias)}" if item.alias else ""
        repair = gold.edit().replace_from_and_where(select, first_rows + alias, "")
        for name in ("order", "limit", "offset"):
            repair.get_copy(select).set(name, None)
        yield from gold.prove_repair(detail, repair)
