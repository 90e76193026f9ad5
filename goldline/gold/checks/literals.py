"""The check for a string that the data spells differently, as in `town = 'elm'` when the table has 'Elm'."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot import exp

from goldline.gold.answers import to_literal
from goldline.gold.checks.gold_query import GoldQuery, Proof, TitledQuery
from goldline.gold.checks.registry import check
from goldline.gold.parsing.editing import to_sql
from goldline.gold.sql_text import quote_if_needed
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
    if not misspellings:
        return
    repair = gold.edit()
    details = []
    evidence = []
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
    causes = [_strip_text_functions(misspelling.column_node) for misspelling in misspellings]
    yield from gold.prove_repair(" ".join(dict.fromkeys(details)), repair, *dict.fromkeys(evidence), causes=causes)


def _find_misspellings(gold: GoldQuery) -> Iterator[_Misspelling]:
    for column_node, string_node in _find_compared_pairs(gold):
        if not _is_string(gold, string_node):
            continue
        plain_column = _strip_text_functions(column_node)
        stored = gold.resolver.trace_to_table(plain_column)
        if stored is None:
            continue
        table_sql = quote_if_needed(stored.table.name)
        column_sql = to_sql(column_node).replace(to_sql(plain_column), quote_if_needed(stored.column.name))
        if spellings := _find_other_spellings(gold, table_sql, column_sql, string_node.name):
            yield _Misspelling(column_node, string_node, table_sql, column_sql, spellings)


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
    if isinstance(node, exp.Column):
        return bool(node.this.args.get("quoted")) and not node.table and not gold.resolver.resolve_column(node)
    return node.is_string


def _find_other_spellings(gold: GoldQuery, table: str, column: str, string: str) -> list[str]:
    """Return the column's values that differ from a string only in case and spaces, or none if it has the string."""
    exact_match = gold.probe_data(f"SELECT 1 FROM {table} WHERE {column} = {to_literal(string)} LIMIT 1")
    normalized = _ignore_case_and_spaces(string)
    if exact_match is None or exact_match.rows or not normalized:
        return []
    # LIKE ignores case only for ASCII, so other characters become wildcards here and are compared in Python.
    pattern = "%" + re.sub(r"[^a-z0-9]+", "%", normalized) + "%"
    without_spaces = f"replace({column}, ' ', '')"
    candidates = gold.probe(
        f"SELECT DISTINCT {column} FROM {table}"
        f" WHERE {without_spaces} LIKE {to_literal(pattern)} AND length({without_spaces}) <= {len(string) + 4}"
        " ORDER BY 1 LIMIT 10000"
    )
    if candidates is None:
        return []
    strings = [value for (value,) in candidates.rows if isinstance(value, str)]
    return [value for value in strings if _ignore_case_and_spaces(value) == normalized][:_MAX_SPELLINGS]


def _ignore_case_and_spaces(value: str) -> str:
    return fold(value).replace(" ", "")
