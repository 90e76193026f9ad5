"""Numbers that SQLite doesn't treat as the question does."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from sqlglot import exp

from goldline.gold.answers import Answer, Cell, literal, same_rows
from goldline.gold.catalog import Column
from goldline.gold.editing import text
from goldline.gold.findings import Verdict
from goldline.gold.probing import Gold, Proof, check
from goldline.gold.scopes import Bound, terms_of
from goldline.gold.spelling import name_sql

_PLACEHOLDERS = {"", "null", "none", "nil", "nan", "na", "n/a", "-", "?", "unknown"}
_INEQUALITIES = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between)


@check("text-as-number", Verdict.SUSPECT)
def text_as_number(gold: Gold) -> Iterator[Proof]:
    uses: dict[tuple[str, Column], list[tuple[exp.Expr, exp.Expr | Bound]]] = {}
    for node, value in _ranked(gold):
        if origin := gold.scopes.origin(value):
            uses.setdefault((origin[0].name, origin[1]), []).append((node, value))
    for (table, column), places in uses.items():
        source, name = name_sql(table), name_sql(column.name)
        placeholders = _placeholders(gold, source, name)
        if placeholders is None:
            continue
        draft = gold.draft()
        for node, value in places:
            number = text(value)
            for placeholder in placeholders:
                number = f"NULLIF({number}, {literal(placeholder)})"
            draft.replace(node, f"CAST({number} AS NUMERIC)")
            if placeholders and isinstance(node.parent, exp.Ordered):
                draft[node.parent].set("nulls_first", False)
        # '9' and 9 are different answers, but that is not the fault which is looked for.
        if (repaired := gold.run(draft.sql)) and not same_rows(_numeric(gold.answer), _numeric(repaired)):
            missing = f", with {', '.join(map(literal, placeholders))} for a missing one" if placeholders else ""
            top = f"SELECT DISTINCT {name} FROM {source} ORDER BY {name} DESC LIMIT 5"
            detail = f"{source}.{name} holds numbers as text{missing}; read as numbers they give another answer."
            yield from gold.repair(detail, draft, ("The largest values, as SQLite sorts them", top))


def _ranked(gold: Gold) -> Iterator[tuple[exp.Expr, exp.Expr | Bound]]:
    """Each place where a value is sorted, compared by size or averaged, and what stands there."""
    for node in gold.all(exp.Column, exp.Select):
        if isinstance(node, exp.Column):
            in_window = isinstance(node.parent, exp.Ordered) and node.find_ancestor(exp.Window)
            around = node.parent.parent if isinstance(node.parent, exp.Distinct) else node.parent
            if in_window or isinstance(around, (exp.Min, exp.Max, exp.Avg, *_INEQUALITIES)):
                yield node, node
        else:
            yield from ((term.this, gold.scopes.meant(node, term.this)) for term in terms_of(node, "order"))


def _placeholders(gold: Gold, table: str, column: str) -> list[str] | None:
    """The texts that stand for a missing number. None unless the column is one of numbers, some as text.

    A leading zero marks a code, such as a postcode, which is rightly sorted as text.
    """
    value = f"trim({column})"
    is_number = f"{value} GLOB '*[0-9]*' AND ltrim({value}, '-+') NOT GLOB '*[^0-9.]*'"
    is_number += f" AND {value} NOT GLOB '0[0-9]*' AND {value} NOT GLOB '*.*.*'"
    words = f"SELECT DISTINCT {column} FROM {table} WHERE typeof({column}) = 'text' AND NOT ({is_number})"
    found = gold.fact(f"{words} LIMIT {len(_PLACEHOLDERS)}")
    others = sorted(str(word) for (word,) in found.rows) if found else []
    if found is None or any(word.strip().lower() not in _PLACEHOLDERS for word in others):
        return None
    kind = "" if others else f" AND typeof({column}) = 'text'"
    numbers = gold.fact(f"SELECT 1 FROM {table} WHERE {is_number}{kind} LIMIT 1")
    return others if numbers and numbers.rows else None


def _numeric(answer: Answer) -> Answer:
    def number(cell: Cell) -> Cell:
        if isinstance(cell, str) and any(map(str.isdigit, cell)):
            with suppress(ValueError):
                return float(cell)
        return cell

    return replace(answer, rows=tuple(tuple(map(number, row)) for row in answer.rows))


@check("integer-division", Verdict.SUSPECT)
def integer_division(gold: Gold) -> Iterator[Proof]:
    for node in gold.all(exp.Div):
        if not _means_to_round(gold, node):
            draft = gold.draft().replace(node.this, f"CAST({text(node.this)} AS REAL)")
            yield from gold.repair(f"{text(node)} divides integers, so the remainder is lost.", draft)


def _means_to_round(gold: Gold, division: exp.Div) -> bool:
    """As in `year / 10 * 10`, or a division that rows are grouped by."""
    around = division.parent
    while isinstance(around, exp.Paren):
        around = around.parent
    if isinstance(around, exp.Mul) and division.expression in (around.this, around.expression):
        return not division.find(exp.AggFunc)
    select = division.find_ancestor(exp.Select)
    groups = [gold.scopes.meant(select, term) for term in terms_of(select, "group")] if select else []
    return any(isinstance(group, exp.Expr) and division in group.find_all(exp.Div) for group in groups)
