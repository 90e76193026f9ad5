"""The check for a string that the data spells differently, as in `town = 'elm'` when the table has 'Elm'.

PostgreSQL's LIKE is case-sensitive, so there a pattern can be misspelt too.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot import exp

from goldline.gold.answers import to_literal
from goldline.gold.checks.gold_query import GoldQuery, Proof, TitledQuery
from goldline.gold.checks.registry import check
from goldline.gold.parsing.editing import to_sql
from goldline.gold.parsing.types import can_hold_text
from goldline.schemas.findings import Verdict
from goldline.schemas.folding import fold

_MAX_SPELLINGS = 20


@dataclass(frozen=True)
class _Misspelling:
    """A string in the query that its column holds only in other spellings."""

    column_node: exp.Expr
    string_node: exp.Expr
    table_sql: str
    column_sql: str
    """The column as its table names it, inside any lower(), upper() or trim() that the query applies."""
    stored_spellings: list[str]


@check("literal-not-found", Verdict.SUSPECT)
def check_literal_not_found(gold: GoldQuery) -> Iterator[Proof]:
    """Repair all misspelled strings at once, because repairing only one of them may leave the answer empty."""
    misspellings = list(_find_misspellings(gold))
    patterns = list(_find_patterns_in_wrong_case(gold))
    if not misspellings and not patterns:
        return
    repair = gold.edit()
    details = []
    evidence = []
    for pattern in patterns:
        table, column, written = pattern.table_sql, pattern.column_sql, to_sql(pattern.string_node)
        if like := pattern.string_node.parent:
            operator = "NOT ILIKE" if like.args.get("negate") else "ILIKE"
            repair.replace(like, f"{to_sql(pattern.column_node)} {operator} {written}")
        example = to_literal(pattern.stored_spellings[0])
        details.append(f"In {table}, no {column} is LIKE {written}, which minds case, but there is {example}.")
        evidence.append(TitledQuery(f"How {table} spells it", _list_caseless_matches(table, column, written)))
    for misspelling in misspellings:
        table, column, string_node = misspelling.table_sql, misspelling.column_sql, misspelling.string_node
        written = to_literal(string_node.name)
        stored = ", ".join(map(to_literal, misspelling.stored_spellings))
        comparison = string_node.parent
        if len(misspelling.stored_spellings) == 1 or isinstance(comparison, exp.In):
            repair.replace(string_node, stored)
        elif isinstance(comparison, exp.EQ | exp.NEQ):
            operator = "IN" if isinstance(comparison, exp.EQ) else "NOT IN"
            repair.replace(comparison, f"{to_sql(misspelling.column_node)} {operator} ({stored})")
        details.append(f"In {table}, {column} has no {written}, but has {stored}.")
        listing = f"SELECT DISTINCT {column} FROM {table} WHERE {column} IN ({written}, {stored})"
        evidence.append(TitledQuery(f"How {table} spells it", listing))
    causes = [_strip_text_functions(misspelling.column_node) for misspelling in [*misspellings, *patterns]]
    yield from gold.prove_repair(" ".join(dict.fromkeys(details)), repair, *dict.fromkeys(evidence), causes=causes)


def _find_misspellings(gold: GoldQuery) -> Iterator[_Misspelling]:
    for column_node, string_node in _find_compared_pairs(gold):
        if not _is_string(gold, string_node):
            continue
        names = _name_text_column(gold, column_node)
        if names and (spellings := _find_other_spellings(gold, *names, string_node.name)):
            yield _Misspelling(column_node, string_node, *names, spellings)


def _find_patterns_in_wrong_case(gold: GoldQuery) -> Iterator[_Misspelling]:
    """Yield each LIKE pattern that matches no value of its column, though it would if case were ignored."""
    if gold.phrases.caseless_like == "LIKE":
        return
    for like in gold.find_all(exp.Like):
        if not like.expression.is_string or isinstance(like.parent, exp.Escape):
            continue
        if names := _name_text_column(gold, like.this):
            (table, column), pattern = names, to_sql(like.expression)
            exact = gold.probe_data(f"SELECT 1 FROM {table} WHERE {column} LIKE {pattern} LIMIT 1")
            if exact is None or exact.rows:
                continue
            loose = gold.probe_data(_list_caseless_matches(table, column, pattern))
            if loose and loose.rows:
                yield _Misspelling(like.this, like.expression, table, column, [str(value) for (value,) in loose.rows])


def _list_caseless_matches(table: str, column: str, pattern: str) -> str:
    return f"SELECT DISTINCT {column} FROM {table} WHERE {column} ILIKE {pattern} ORDER BY 1 LIMIT 5"


def _name_text_column(gold: GoldQuery, node: exp.Expr) -> tuple[str, str] | None:
    """Return a `_Misspelling`'s `table_sql` and `column_sql`, or None if the node is no stored column of text."""
    plain_column = _strip_text_functions(node)
    stored = gold.resolver.trace_to_table(plain_column)
    if stored is None or not can_hold_text(stored.column):
        return None
    column_sql = to_sql(node).replace(to_sql(plain_column), gold.phrases.quote(stored.column.name))
    return gold.phrases.name_table(stored.table), column_sql


def _find_compared_pairs(gold: GoldQuery) -> Iterator[tuple[exp.Expr, exp.Expr]]:
    """Yield each pair of expressions that the query tests for equality, as a possible column and a possible string."""
    for node in gold.find_all(exp.EQ, exp.NEQ, exp.Is, exp.NullSafeEQ, exp.In, exp.Case):
        if isinstance(node, exp.In):
            yield from ((node.this, value) for value in node.expressions)
        elif isinstance(node, exp.Case):
            if node.this:
                yield from ((node.this, branch.this) for branch in node.args["ifs"])
        else:
            yield node.this, node.expression
            yield node.expression, node.this


def _strip_text_functions(node: exp.Expr) -> exp.Expr:
    """Return the expression inside any calls of lower(), upper() and trim()."""
    while isinstance(node, exp.Lower | exp.Upper | exp.Trim):
        node = node.this
    return node


def _is_string(gold: GoldQuery, node: exp.Expr) -> bool:
    """Return whether a node is a string. SQLite also reads "text" as one if no column has that name."""
    if isinstance(node, exp.Column) and gold.dialect == "sqlite":
        return bool(node.this.args.get("quoted")) and not node.table and not gold.resolver.resolve_column(node)
    return node.is_string


def _find_other_spellings(gold: GoldQuery, table: str, column: str, string: str) -> list[str]:
    """Return the column's values that differ from a string only in case and spaces, or none if it has the string."""
    exact_match = gold.probe_data(f"SELECT 1 FROM {table} WHERE {column} = {to_literal(string)} LIMIT 1")
    normalized = _ignore_case_and_spaces(string)
    if exact_match is None or exact_match.rows or not normalized:
        return []
    # The engine may ignore case only for ASCII, so other characters become wildcards here and are compared in Python.
    pattern = "%" + re.sub(r"[^a-z0-9]+", "%", normalized) + "%"
    without_spaces = f"replace({column}, ' ', '')"
    candidates = gold.probe(
        f"SELECT DISTINCT {column} FROM {table}"
        f" WHERE {without_spaces} {gold.phrases.caseless_like} {to_literal(pattern)}"
        f" AND length({without_spaces}) <= {len(string) + 4}"
        " ORDER BY 1 LIMIT 10000"
    )
    if candidates is None:
        return []
    strings = [value for (value,) in candidates.rows if isinstance(value, str)]
    return [value for value in strings if _ignore_case_and_spaces(value) == normalized][:_MAX_SPELLINGS]


def _ignore_case_and_spaces(value: str) -> str:
    return fold(value).replace(" ", "")
