"""Literals that are spelled otherwise in the data."""

import re
from collections.abc import Iterator

from sqlglot import exp

from goldline.gold.answers import literal
from goldline.gold.editing import text
from goldline.gold.findings import Verdict
from goldline.gold.probing import Gold, Proof, check
from goldline.gold.spelling import name_sql
from goldline.schemas.folding import fold

_MOST_SPELLINGS = 20


@check("literal-not-found", Verdict.SUSPECT)
def literal_not_found(gold: Gold) -> Iterator[Proof]:
    """All such literals are repaired at once, since one alone may leave the answer empty."""
    misses = []
    for column, value in _comparisons(gold):
        if _is_string(gold, value) and (origin := gold.scopes.origin(_inside(column))):
            table = name_sql(origin[0].name)
            name = text(column).replace(text(_inside(column)), name_sql(origin[1].name))
            if spellings := _spellings(gold, table, name, value.name):
                misses.append((column, value, table, name, ", ".join(map(literal, spellings)), len(spellings)))
    if not misses:
        return
    draft, details, grounds = gold.draft(), [], []
    for column, value, table, name, stored, count in misses:
        if count == 1 or isinstance(value.parent, exp.In):
            draft.replace(value, stored)
        elif isinstance(value.parent, exp.EQ | exp.NEQ):
            draft.replace(value.parent, f"{text(column)} {'NOT ' * isinstance(value.parent, exp.NEQ)}IN ({stored})")
        details.append(f"In {table}, {name} has no {literal(value.name)}, but has {stored}.")
        listing = f"SELECT DISTINCT {name} FROM {table} WHERE {name} IN ({literal(value.name)}, {stored})"
        grounds.append((f"How {table} spells it", listing))
    yield from gold.repair(" ".join(dict.fromkeys(details)), draft, *dict.fromkeys(grounds))


def _comparisons(gold: Gold) -> Iterator[tuple[exp.Expr, exp.Expr]]:
    for node in gold.all(exp.EQ, exp.NEQ, exp.Is, exp.NullSafeEQ, exp.In, exp.Case):
        if isinstance(node, exp.In):
            yield from ((node.this, value) for value in node.expressions)
        elif not isinstance(node, exp.Case):
            yield from ((node.this, node.expression), (node.expression, node.this))
        elif node.this:
            yield from ((node.this, branch.this) for branch in node.args["ifs"])


def _inside(node: exp.Expr) -> exp.Expr:
    """The column within lower(), upper() and trim()."""
    return _inside(node.this) if isinstance(node, exp.Lower | exp.Upper | exp.Trim) else node


def _is_string(gold: Gold, node: exp.Expr) -> bool:
    if isinstance(node, exp.Column):
        return bool(node.this.args.get("quoted")) and not node.table and not gold.scopes.bind(node)
    return node.is_string


def _spellings(gold: Gold, table: str, column: str, wanted: str) -> list[str]:
    """The stored values that differ from `wanted` only in case and spaces; none if it is stored itself."""
    exact = gold.fact(f"SELECT 1 FROM {table} WHERE {column} = {literal(wanted)} LIMIT 1")
    if exact is None or exact.rows or not (squeezed := _squeezed(wanted)):
        return []
    # LIKE folds only ASCII, so any other character is left open here and compared below.
    pattern = "%" + re.sub(r"[^a-z0-9]+", "%", squeezed) + "%"
    near = f"replace({column}, ' ', '') LIKE {literal(pattern)}"
    similar = f"length(replace({column}, ' ', '')) <= {len(wanted) + 4}"
    found = gold.run(f"SELECT DISTINCT {column} FROM {table} WHERE {near} AND {similar} ORDER BY 1 LIMIT 10000")
    values = [value for (value,) in found.rows if isinstance(value, str)] if found else []
    return [value for value in values if _squeezed(value) == squeezed][:_MOST_SPELLINGS]


def _squeezed(value: str) -> str:
    return fold(value).replace(" ", "")
