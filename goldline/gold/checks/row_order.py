"""The catch-all check for answers that depend on the order in which the rows happen to be stored."""

from collections.abc import Iterator
from itertools import islice

from sqlglot import exp

from goldline.gold.answers import have_same_rows, preview_difference
from goldline.gold.catalog import Table
from goldline.gold.checks import bare_columns, limits
from goldline.gold.checks.gold_query import GoldQuery, Proof, TitledQuery
from goldline.gold.checks.registry import check
from goldline.gold.parsing.clauses import ORDER_SENSITIVE_AGGREGATES
from goldline.gold.sql_text import add_ctes, format_script, quote_if_needed
from goldline.schemas.findings import Verdict

_DETAIL = "The answer changes when the same rows are stored in another order."
_ROW_ID_NAMES = {"rowid", "oid", "_rowid_"}
_MAX_SORT_COLUMNS = 6

# Sorting by the row number times a constant, modulo a prime, is a shuffle that plain SQL can reproduce.
_SHUFFLE_MULTIPLIERS = (40503, 27146, 48271, 16807, 55109, 9973)
_WHOLE_TABLE_ORDERS = (
    ("With the rows in one order", "row_number() OVER ()"),
    ("With the rows in reverse", "row_number() OVER () DESC"),
    *(("With the rows shuffled", f"row_number() OVER () * {number} % 65537") for number in _SHUFFLE_MULTIPLIERS),
)
"""The title and ORDER BY term of each reordering that is applied to all tables at once."""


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
        yield from gold.prove_disagreement(_DETAIL, _vary_row_order(gold))
    elif _may_filter_by_float_sum(gold):
        detail = "A sum of floats has other last digits in another order of rows, and those decide the answer."
        variants = islice(_vary_row_order(gold), len(_WHOLE_TABLE_ORDERS))
        yield from gold.prove_disagreement(detail, variants, compare_order=False)


def _may_depend_on_order(gold: GoldQuery) -> bool:
    """Return whether row order could still matter. Only then are tables shuffled, which means sorting them whole."""
    if gold.tree is None or gold.misparsed or gold.probes_failed:
        return True
    if gold.words & {"over", *_ROW_ID_NAMES, *ORDER_SENSITIVE_AGGREGATES}:
        return True
    if any(table.args.get("joins") for table in gold.find_all(exp.Table)):
        return True  # The other checks can't see into a join in parentheses.
    if gold.has_collations and gold.words & {"distinct", "group", "min", "max", "union", "intersect", "except"}:
        return True  # Of 'a' and 'A', these keep whichever is read first.
    if any(select.args.get("distinct") and _sorts_by_unselected_value(gold, select) for select in gold.selects):
        return True
    if not all(limits.is_fully_checked(gold, cutoff) for cutoff in limits.find_cutoffs(gold)):
        return True
    return not all(bare_columns.is_fully_checked(gold, select) for select in gold.selects)


def _sorts_by_unselected_value(gold: GoldQuery, select: exp.Select) -> bool:
    resolver = gold.resolver
    outputs = [resolver.resolve_column(value) or value for value in resolver.get_output_values(select)]
    return any((resolver.resolve_column(key) or key) not in outputs for key in resolver.get_sort_keys(select))


def _may_filter_by_float_sum(gold: GoldQuery) -> bool:
    """Return whether LIMIT or HAVING may choose rows by a sum of floats, whose rounding depends on row order."""
    if not gold.words & {"limit", "having"}:
        return False
    for call in gold.find_all(exp.Sum, exp.Avg):
        stored = gold.resolver.trace_to_table(call.this)
        if stored is None or "INT" not in stored.column.type.upper():
            return True
    return "total" in gold.words


def _check_reversed_scans(gold: GoldQuery) -> Iterator[Proof]:
    """Yield a proof if the answer changes when SQLite reads each table from its last row."""
    if gold.has_inner_order:
        return  # SQLite would also reverse a sorted subquery, which no order of the stored rows could do.
    answer = gold.probe(gold.original_sql, reverse_scans=True)
    if answer and not have_same_rows(gold.answer, answer):
        script = format_script(
            ("As stored", gold.original_sql),
            ("Read tables from their ends", "PRAGMA reverse_unordered_selects = ON"),
            ("Backwards", gold.original_sql),
            ("Back to normal", "PRAGMA reverse_unordered_selects = OFF"),
        )
        yield Proof(_DETAIL, script, preview_difference("As stored", gold.answer, "Backwards", answer))


def _vary_row_order(gold: GoldQuery) -> Iterator[TitledQuery]:
    """Yield variants of the query in which CTEs shadow its tables with the same rows in other orders.

    First all tables are reordered at once. Then one table at a time is sorted by a column that the query names.
    """
    tables = _get_stored_tables(gold)
    if not tables:
        return
    for title, order in _WHOLE_TABLE_ORDERS:
        ctes = [_write_reordered_cte(gold, table, order) for table in tables]
        yield TitledQuery(title, add_ctes(gold.expanded_sql, ctes))

    names = {token.unquoted.lower() for token in gold.tokens}
    columns = [(table, column.name) for table in tables for column in table.columns if column.name.lower() in names]
    for sorted_table, column in columns[:_MAX_SORT_COLUMNS]:
        for direction in ("", " DESC"):
            order = f"{quote_if_needed(column)} COLLATE BINARY{direction}"
            ctes = [_write_reordered_cte(gold, table, order if table == sorted_table else None) for table in tables]
            title = f"With {sorted_table.name} stored by {column}{direction}"
            yield TitledQuery(title, add_ctes(gold.expanded_sql, ctes))


def _get_stored_tables(gold: GoldQuery) -> list[Table]:
    """Return the tables that the query reads, except views and tables whose name one of its CTEs already has."""
    cte_names = {cte.alias.lower() for cte in gold.find_all(exp.CTE)}
    tables = map(gold.catalog.find_table, sorted(gold.sandbox.tables_read(gold.expanded_sql)))
    return [table for table in tables if table and not table.is_view and table.name.lower() not in cte_names]


def _write_reordered_cte(gold: GoldQuery, table: Table, order: str | None) -> str:
    """Write a CTE that has a table's name and its rows, sorted by `order` if that is given."""
    name = quote_if_needed(table.name)
    rows = f"SELECT * FROM main.{name}"
    if order:
        rows += f" ORDER BY {order} LIMIT -1"  # Without a LIMIT, SQLite may ignore a subquery's order.

    # A CTE has no rowid, so one is added if the query uses it. A table's rowid is its INTEGER PRIMARY KEY if it has
    # one, and otherwise just the row's position.
    row_id_names = sorted(word for word in gold.words & _ROW_ID_NAMES if not table.find_column(word))
    if row_id_names:
        key = table.find_column(table.primary_key[0]) if len(table.primary_key) == 1 else None
        row_id = quote_if_needed(key.name) if key and key.type.upper() == "INTEGER" else "row_number() OVER ()"
        row_id_columns = ", ".join(f"{row_id} AS {alias}" for alias in row_id_names)
        rows = f"SELECT *, {row_id_columns} FROM ({rows})"
    return f"{name} AS ({rows})"
