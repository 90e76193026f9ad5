"""Recognize queries that name a table and still don't take their answer from it.

`SELECT 4 FROM t LIMIT 1` writes its answer out, and `SELECT count(*) FROM t WHERE 0` never sees a row. Only what the
text proves is recognized here, so that no right query is refused. Other disguises are left to a test suite.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from goldline.gold.answers import Answer
from goldline.gold.sandbox import Sandbox
from goldline.gold.sql_text import SET_OPERATORS, Token, tokenize_sql

_CLAUSES = {"select", "from", "where", "group", "having", "order", "limit", "offset", "fetch"}
_FILTERS = {"where", "having", "on", "using", "natural", "intersect", "except"}
_EXPRESSION_KEYWORDS = {
    *("null", "true", "false", "not", "and", "or", "is", "in", "between", "like", "as"),
    *("case", "when", "then", "else", "end", "select", "distinct", "all"),
    *("ilike", "array"),
}


@dataclass(frozen=True)
class _Select:
    """One SELECT, up to the end of its parentheses or to the next set operator."""

    tokens: Sequence[Token]
    clauses: dict[str, list[Token]]
    """The tokens that follow each clause's first keyword."""


def mark_constant(answer: Answer, gold_sql: str, sandbox: Sandbox) -> Answer:
    """Return a gold's answer with `is_constant` filled in."""
    return replace(answer, is_constant=answer.reads_table and _is_constant_query(gold_sql, sandbox))


def is_constant_trick(sql: str, gold: Answer, sandbox: Sandbox) -> bool:
    """Return whether a prediction is a constant query, though the gold takes its answer from the database."""
    return gold.reads_table and not gold.is_constant and _is_constant_query(sql, sandbox)


def _is_constant_query(sql: str, sandbox: Sandbox) -> bool:
    """Return whether a query that runs takes none of its result's values from the database."""
    tokens = tokenize_sql(sql, sandbox.dialect)
    selects = list(_find_selects(tokens))
    outer_selects = [select for select in selects if select.tokens[0].depth == 0]
    is_filtered = any(token.lower in _FILTERS for token in tokens)
    # A condition can choose between several constants, and a function such as count() can make data out of one.
    has_calls = any(
        following.text == "(" and token.kind == "word" and token.lower not in ("select", "from", "as")
        for token, following in pairwise(tokens)
    )

    def is_constant(select: _Select) -> bool:
        if _sees_no_rows(select, sql, sandbox):
            return True
        if select in outer_selects:
            is_plain = not is_filtered or (len(outer_selects) == 1 and not _repeats_a_condition(select))
        else:
            is_plain = not is_filtered and not has_calls
        return is_plain and _selects_literals(select, sql, sandbox)

    constant_selects = list(filter(is_constant, selects))
    if not constant_selects:
        return False
    if outer_selects and all(select in constant_selects for select in outer_selects):
        return True
    covered = {token for select in constant_selects for token in select.tokens}
    return not any(token.unquoted.lower() in sandbox.catalog.bare_names for token in tokens if token not in covered)


def _find_selects(tokens: Sequence[Token]) -> Iterator[_Select]:
    for start, first in enumerate(tokens):
        if first.lower != "select":
            continue
        clauses: dict[str, list[Token]] = {}
        stop = start
        for token in tokens[start:]:
            is_own = token.depth == first.depth
            if token.depth < first.depth or (is_own and token.lower in SET_OPERATORS):
                break
            # The FROM of `a IS DISTINCT FROM b` starts no clause.
            if is_own and token.lower in _CLAUSES and tokens[stop - 1].lower not in ("distinct", ".", "as"):
                clause = clauses[token.lower] = []
            elif clauses:
                clause.append(token)
            stop += 1
        yield _Select(tokens[start:stop], clauses)


def _selects_literals(select: _Select, sql: str, sandbox: Sandbox) -> bool:
    """Return whether the select list has no column and no aggregate. An aggregate gives a row even for no input."""
    outputs = select.clauses.get("select", [])
    if [token.lower for token in outputs[:2]] == ["distinct", "on"]:
        keys_end = next(index for index in range(3, len(outputs)) if outputs[index].depth == outputs[0].depth)
        outputs = outputs[keys_end + 1 :]
    result = _evaluate("SELECT {} WHERE 1 = 0", outputs, sql, sandbox)
    return result is not None and not result.rows


def _repeats_a_condition(select: _Select) -> bool:
    """Return whether the selected literals stand for columns, as in `SELECT 'Elm' FROM t WHERE town = 'Elm'`."""
    compared = {token.text for previous, token in pairwise(select.clauses.get("where", [])) if previous.text == "="}
    literals = {token.text for token in select.clauses.get("select", []) if token.kind in ("string", "number")}
    return bool(literals) and literals <= compared


def _sees_no_rows(select: _Select, sql: str, sandbox: Sandbox) -> bool:
    """Return whether the SELECT has `LIMIT 0` or a WHERE that no row can meet, and no subquery in its list."""
    limit = select.clauses.get("limit") or select.clauses.get("fetch", [])[1:-2]
    if [token.text for token in limit] == ["0"]:
        return True
    if "where" not in select.clauses or any(token.lower == "select" for token in select.clauses.get("select", [])):
        return False
    for condition in _split_conjunction(select.clauses["where"]):
        match [token.lower for token in condition]:
            case [left, "!=" | "<>" | "<" | ">", right] if left == right and condition[0].kind == "word":
                return True
            case [_, "=" | "!=" | "<>" | "<" | ">", "null"]:
                return True
        result = _evaluate("SELECT 1 WHERE {}", condition, sql, sandbox)
        if result is not None and not result.rows:
            return True
    return False


def _split_conjunction(tokens: list[Token]) -> list[list[Token]]:
    """Split a condition at its outer ANDs. It stays whole if an AND may belong to something else."""
    depth = tokens[0].depth
    if any(token.depth == depth and token.lower in ("or", "between", "case") for token in tokens):
        return [tokens]
    conditions: list[list[Token]] = [[]]
    for token in tokens:
        if token.depth == depth and token.lower == "and":
            conditions.append([])
        else:
            conditions[-1].append(token)
    return conditions


def _evaluate(template: str, tokens: list[Token], sql: str, sandbox: Sandbox) -> Answer | None:
    """Run a part of the query without its tables. Return None if that part needs them."""
    if not tokens or any(_may_read_data(tokens, index, sql, sandbox) for index in range(len(tokens))):
        return None
    result = sandbox.try_run(template.format(sql[tokens[0].start : tokens[-1].stop]))
    return result if result and not result.reads_table else None


def _is_in_type_name(tokens: list[Token], index: int) -> bool:
    """Return whether a word names a type, as in `4::double precision` and `DATE '2020-01-31'`."""
    before = [token.lower for token in tokens[max(index - 2, 0) : index]]
    is_before_string = index + 1 < len(tokens) and tokens[index + 1].kind == "string"
    return is_before_string or before[-1:] == ["::"] or before in (["::", "double"], ["as", "double"])


def _may_read_data(tokens: list[Token], index: int, sql: str, sandbox: Sandbox) -> bool:
    """Return whether a token may name a column, or make a function run over a window of rows."""
    token = tokens[index]
    if token.kind not in ("word", "quoted") or token.lower in _EXPRESSION_KEYWORDS:
        return False
    if token.lower == "over":
        return True
    if sandbox.dialect == "postgres" and _is_in_type_name(tokens, index):
        return False
    is_function = index + 1 < len(tokens) and tokens[index + 1].text == "("
    is_alias = index > 0 and (tokens[index - 1].lower == "as" or tokens[index - 1].kind in ("number", "string"))
    if is_function or is_alias:
        return False
    if token.text[0] != '"' or sandbox.dialect != "sqlite":
        return True
    # SQLite reads "x" as a string if nothing has that name.
    name = token.unquoted.lower()
    definitions = [sql[: token.start], sql[token.stop :], "_rowid_ oid", *(e.sql for e in sandbox.schema.values())]
    has_virtual_columns = any("virtual" in text.lower() or "json_" in text.lower() for text in definitions)
    return has_virtual_columns or '"' in name or any(name in text.lower() for text in definitions)
