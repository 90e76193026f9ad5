"""Checks for numbers that the engine treats differently than the question expects: as text, or as integers."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from goldline.gold.answers import Answer, Cell, have_same_rows, to_literal
from goldline.gold.checks.gold_query import GoldQuery, Proof, TitledQuery
from goldline.gold.checks.registry import check
from goldline.gold.parsing.clauses import get_order_terms, get_parent_outside_parens
from goldline.gold.parsing.editing import EditedQuery, to_sql
from goldline.gold.parsing.names import StoredColumn, Value
from goldline.gold.parsing.types import can_hold_text
from goldline.schemas.findings import Verdict

_MISSING_VALUE_MARKERS = {"", "null", "none", "nil", "nan", "na", "n/a", "-", "?", "unknown"}
_NUMERIC_OPERATIONS = (exp.Min, exp.Max, exp.Avg, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between)


class _NumericUse(NamedTuple):
    """A place where the query sorts, compares or averages a value."""

    node: exp.Expr
    value: Value
    """What the node refers to. It differs from the node for an alias or a column number in ORDER BY."""


@check("text-as-number", Verdict.SUSPECT)
def check_text_as_number(gold: GoldQuery) -> Iterator[Proof]:
    """Find numbers that are stored as text, so that '9' sorts after '80'. The repair casts them to numbers."""
    uses_by_column: dict[StoredColumn, list[_NumericUse]] = defaultdict(list)
    for use in _find_numeric_uses(gold):
        stored = gold.resolver.trace_to_table(use.value)
        if stored and can_hold_text(stored.column):
            uses_by_column[stored].append(use)

    for stored, uses in uses_by_column.items():
        table, column = gold.phrases.name_table(stored.table), gold.phrases.quote(stored.column.name)
        markers = _find_missing_value_markers(gold, table, column)
        if markers is None:
            continue
        repair = _cast_to_numbers(gold, uses, markers)
        repaired_answer = gold.probe(repair.sql)
        # The cast alone turns '9' into 9, which is a different answer but not the fault that this check looks for.
        if repaired_answer is None or have_same_rows(_parse_numbers(gold.answer), _parse_numbers(repaired_answer)):
            continue
        marker_note = f", with {', '.join(map(to_literal, markers))} for a missing one" if markers else ""
        detail = f"{table}.{column} holds numbers as text{marker_note}; read as numbers they give another answer."
        largest = f"SELECT DISTINCT {column} FROM {table} ORDER BY {column} DESC LIMIT 5"
        evidence = TitledQuery("The largest values, as they are sorted", largest)
        yield from gold.prove_repair(detail, repair, evidence, causes=[uses[0].value])


def _find_numeric_uses(gold: GoldQuery) -> Iterator[_NumericUse]:
    for node in gold.find_all(exp.Column, exp.Select):
        if isinstance(node, exp.Column):
            sorts_a_window = isinstance(node.parent, exp.Ordered) and node.find_ancestor(exp.Window)
            operation = node.parent.parent if isinstance(node.parent, exp.Distinct) else node.parent
            if sorts_a_window or isinstance(operation, _NUMERIC_OPERATIONS):
                yield _NumericUse(node, node)
        else:
            for term in get_order_terms(node):
                yield _NumericUse(term.this, gold.resolver.resolve_alias(node, term.this))


def _find_missing_value_markers(gold: GoldQuery, table: str, column: str) -> list[str] | None:
    """Return the strings, such as 'n/a', that mark a missing value in a column of numbers that includes text.

    The list is empty if all the text is numbers. Return None if the column has no text, or any other kind of text.
    A value with a leading zero is a code, such as a postcode, which is rightly sorted as text.
    """
    is_number, is_text = gold.phrases.is_written_number(f"trim({column})"), gold.phrases.is_text(column)
    non_numbers = gold.probe_data(
        f"SELECT DISTINCT {column} FROM {table}"
        f" WHERE {is_text} AND NOT ({is_number}) LIMIT {len(_MISSING_VALUE_MARKERS)}"
    )
    if non_numbers is None:
        return None
    markers = sorted(str(text) for (text,) in non_numbers.rows)
    if any(marker.strip().lower() not in _MISSING_VALUE_MARKERS for marker in markers):
        return None
    condition = is_number if markers else f"{is_number} AND {is_text}"
    numbers = gold.probe_data(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1")
    return markers if numbers and numbers.rows else None


def _cast_to_numbers(gold: GoldQuery, uses: list[_NumericUse], markers: list[str]) -> EditedQuery:
    """Cast each use of a column to a number. Missing-value markers become NULL, and sort last."""
    repair = gold.edit()
    for use in uses:
        sql = to_sql(use.value)
        for marker in markers:
            sql = f"NULLIF({sql}, {to_literal(marker)})"
        repair.replace(use.node, f"CAST({sql} AS NUMERIC)")
        if gold.dialect == "postgres":
            _keep_types_consistent(repair, use, f"CAST({sql} AS NUMERIC)")
        if markers and isinstance(use.node.parent, exp.Ordered):
            repair.get_copy(use.node.parent).set("nulls_first", False)
    return repair


def _keep_types_consistent(repair: EditedQuery, use: _NumericUse, number: str) -> None:
    """Make the further edits that PostgreSQL needs once a use of a column has become `number`."""
    call, select = use.node.parent, use.node.find_ancestor(exp.Select)
    if select is None:
        return
    comparison = select.parent.parent if select.parent else None
    meets_text = isinstance(comparison, exp.EQ | exp.NEQ | exp.In) or isinstance(select.parent, exp.SetOperation)
    if isinstance(call, exp.Min | exp.Max) and meets_text:
        # In `points = (SELECT max(points) ...)` and in a UNION, the other side is still text.
        repair.replace(call, f"CAST({call.key}({number}) AS text)")
    elif isinstance(call, exp.Ordered) and select.args.get("distinct"):
        # A SELECT DISTINCT can be sorted only by what it selects.
        for output in select.expressions:
            if output.unalias() == use.value:
                repair.replace(output.unalias(), number)


def _parse_numbers(answer: Answer) -> Answer:
    """Return the answer with each string that holds a number converted to a float."""
    return replace(answer, rows=tuple(tuple(map(_parse_number, row)) for row in answer.rows))


def _parse_number(cell: Cell) -> Cell:
    if isinstance(cell, str) and any(map(str.isdigit, cell)):
        with suppress(ValueError):
            return float(cell)
    return cell


@check("integer-division", Verdict.SUSPECT)
def check_integer_division(gold: GoldQuery) -> Iterator[Proof]:
    """Find a division that drops its remainder. The repair casts the dividend, wherever that division is repeated."""
    divisions = gold.find_all(exp.Div)
    for division in dict.fromkeys(divisions):
        repeats = [other for other in divisions if other == division and not _rounds_on_purpose(gold, other)]
        if not repeats or not _may_divide_integers(gold, repeats):
            continue
        repair = gold.edit()
        for repeat in repeats:
            repair.replace(repeat.this, gold.phrases.keep_remainder(to_sql(division.this)))
        # If PostgreSQL refuses a fraction in that place, as in `day + n / 2`, then an integer is meant.
        if gold.try_probe(repair.sql):
            yield from gold.prove_repair(f"{to_sql(division)} divides integers, so the remainder is lost.", repair)


def _may_divide_integers(gold: GoldQuery, repeats: list[exp.Div]) -> bool:
    """Return whether a division may be one of integers. On PostgreSQL, a cast would also change a float's digits."""
    if gold.dialect == "sqlite":
        return True
    operands = (repeats[0].this.unnest(), repeats[0].expression.unnest())
    if any(isinstance(operand, exp.Cast) and operand.to.is_type(*exp.DataType.REAL_TYPES) for operand in operands):
        return False
    variant = gold.edit()
    for division in repeats:
        variant.replace(division, f"(({to_sql(division)}) | 0)")  # Only integers have this operator.
    return gold.try_probe(variant.sql) is not None


def _rounds_on_purpose(gold: GoldQuery, division: exp.Div) -> bool:
    """Return whether a division puts values into buckets, as in `year / 10 * 10` or `GROUP BY year / 10`."""
    parent = get_parent_outside_parens(division)
    if isinstance(parent, exp.Mul) and division.expression in (parent.this, parent.expression):
        return not division.find(exp.AggFunc)
    select = division.find_ancestor(exp.Select)
    group_keys = gold.resolver.get_group_keys(select) if select else []
    return any(isinstance(key, exp.Expr) and division in key.find_all(exp.Div) for key in group_keys)
