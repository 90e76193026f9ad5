"""The catch-all check for answers that depend on the order in which the rows happen to be stored."""

from collections.abc import Iterator
from itertools import chain

from sqlglot import exp

from goldline.gold.answers import have_same_rows, preview_difference
from goldline.gold.checks import bare_columns, limits
from goldline.gold.checks.gold_query import GoldQuery, Proof
from goldline.gold.checks.registry import check
from goldline.gold.checks.reordering import ROW_ID_NAMES, reorder_all_tables, sort_each_table
from goldline.gold.parsing.clauses import ORDER_SENSITIVE_AGGREGATES, get_row_limit
from goldline.gold.parsing.types import may_be_float
from goldline.schemas.findings import Verdict

_DETAIL = "The answer changes when the same rows are stored in another order."
_ORDER_SENSITIVE_WINDOWS = {"row_number", "ntile", "lag", "lead", "first_value", "last_value", "nth_value", "rows"}


@check("order-dependent", Verdict.UNDETERMINED)
def check_order_dependent(gold: GoldQuery) -> Iterator[Proof]:
    """Look for any dependence on row order that the checks for specific causes have missed."""
    if any(finding.verdict == Verdict.UNDETERMINED for finding in gold.findings):
        return
    for select in gold.selects:
        columns = bare_columns.find_in_order_by_and_having(gold, select)
        yield from bare_columns.prove_row_choice_matters(gold, select, columns)
    if _may_depend_on_order(gold):
        yield from _check_reversed_scans(gold)
        yield from gold.prove_disagreement(_DETAIL, chain(reorder_all_tables(gold), sort_each_table(gold)))
    elif _may_filter_by_float_sum(gold):
        detail = "A sum of floats has other last digits in another order of rows, and those decide the answer."
        yield from gold.prove_disagreement(detail, reorder_all_tables(gold), compare_order=False)


def _may_depend_on_order(gold: GoldQuery) -> bool:
    """Return whether row order could still matter. Only then are tables shuffled, which means sorting them whole."""
    if gold.tree is None or gold.misparsed or gold.probes_failed:
        return True
    if gold.words & ORDER_SENSITIVE_AGGREGATES:
        return True
    if gold.dialect == "sqlite" and _may_pick_any_row_in_sqlite(gold):
        return True
    if "over" in gold.words and gold.words & _ORDER_SENSITIVE_WINDOWS:
        return True
    if any(array.find(exp.Select) for array in gold.find_all(exp.Array)):
        return True
    if any(get_row_limit(subquery) for subquery in gold.find_all(exp.Subquery)):
        return True  # The other checks don't see a LIMIT that follows a query's parentheses.
    if not all(limits.is_fully_checked(gold, cutoff) for cutoff in limits.find_cutoffs(gold)):
        return True
    return not all(bare_columns.is_fully_checked(gold, select) for select in gold.selects)


def _may_pick_any_row_in_sqlite(gold: GoldQuery) -> bool:
    """Return whether the query uses something that PostgreSQL would refuse, or lacks, and no other check covers."""
    if gold.words & {"over", *ROW_ID_NAMES}:
        return True
    if any(table.args.get("joins") for table in gold.find_all(exp.Table)):
        return True  # The other checks can't see into a join in parentheses.
    if gold.has_collations and gold.words & {"distinct", "group", "min", "max", "union", "intersect", "except"}:
        return True  # Of 'a' and 'A', these keep whichever is read first.
    return any(select.args.get("distinct") and _sorts_by_unselected_value(gold, select) for select in gold.selects)


def _sorts_by_unselected_value(gold: GoldQuery, select: exp.Select) -> bool:
    resolver = gold.resolver
    outputs = [resolver.resolve_column(value) or value for value in resolver.get_output_values(select)]
    return any((resolver.resolve_column(key) or key) not in outputs for key in resolver.get_sort_keys(select))


def _may_filter_by_float_sum(gold: GoldQuery) -> bool:
    """Return whether LIMIT or HAVING may choose rows by a sum of floats, whose rounding depends on row order."""
    if not gold.words & {"limit", "having"}:
        return False
    calls = gold.find_all(exp.Sum, exp.Avg)
    if gold.dialect == "postgres":
        return any(may_be_float(call, gold.resolver) for call in calls)
    for call in calls:
        stored = gold.resolver.trace_to_table(call.this)
        if stored is None or "INT" not in stored.column.type.upper():
            return True
    return "total" in gold.words


def _check_reversed_scans(gold: GoldQuery) -> Iterator[Proof]:
    """Yield a proof if the answer changes when SQLite reads each table from its last row."""
    if gold.dialect != "sqlite" or gold.has_inner_order:
        return  # SQLite would also reverse a sorted subquery, which no order of the stored rows could do.
    answer = gold.probe(gold.original_sql, reverse_scans=True)
    if answer and not have_same_rows(gold.answer, answer):
        script = gold.write_script(
            ("As stored", gold.original_sql),
            ("Read tables from their ends", "PRAGMA reverse_unordered_selects = ON"),
            ("Backwards", gold.original_sql),
            ("Back to normal", "PRAGMA reverse_unordered_selects = OFF"),
        )
        yield Proof(_DETAIL, script, preview_difference("As stored", gold.answer, "Backwards", answer))
