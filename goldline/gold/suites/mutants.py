"""Make the mutants of a gold query: copies with one small mistake each.

They are edits of the query's tokens, which is far quicker than writing out an edited syntax tree. Some edits are not
valid SQL, and the caller leaves those out.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from itertools import pairwise
from random import Random
from typing import NamedTuple

from goldline.gold.answers import to_literal
from goldline.gold.sql_text import (
    SET_OPERATORS,
    DialectName,
    TextEdit,
    Token,
    apply_edits,
    quote_if_needed,
    tokenize_sql,
)
from goldline.gold.suites.tables import TableProfile
from goldline.gold.suites.values import Format, is_date, to_number

_MAX_MUTANTS = 150
_SWAPS_PER_COLUMN = 3
_REPLACEMENTS = {
    "=": ("!=", ">=", "<="),
    "==": ("!=", ">=", "<="),
    "!=": ("=", ">", "<"),
    "<>": ("=", ">", "<"),
    ">": ("<", "=", "!="),
    ">=": ("<=", "="),
    "<": (">", "=", "!="),
    "<=": (">=", "="),
    "+": ("-",),
    "-": ("+",),
    "/": ("*",),
    "and": ("OR",),
    "not": ("",),
    "in": ("NOT IN",),
    "like": ("NOT LIKE", "="),
    "ilike": ("NOT ILIKE", "="),
    "true": ("FALSE",),
    "false": ("TRUE",),
    "exists": ("NOT EXISTS",),
    "distinct": ("",),
    "asc": ("DESC",),
    "desc": ("ASC",),
    "union": ("INTERSECT", "EXCEPT", "UNION ALL"),
    "intersect": ("EXCEPT",),
    "except": ("UNION", "INTERSECT"),
    "all": ("",),
    "left": ("",),
    "join": ("LEFT JOIN",),
    "inner": ("LEFT",),
}
_COMMON_SLIPS = {">": ">=", ">=": ">", "<": "<=", "<=": "<", "or": "AND", "intersect": "UNION"}
_OTHER_AGGREGATES = {
    "min": ("max", "avg"),
    "max": ("min", "avg", "sum"),
    "sum": ("avg", "max", "count"),
    "avg": ("sum", "max", "min"),
    "count": ("sum",),
}
_DURATION = re.compile(r"([+-]?)([0-9]+)( *(?:second|minute|hour|day|week|month|year)s?)", re.IGNORECASE)
_JOIN_WORDS = {"join", "inner", "left", "right", "full", "cross", "natural"}
_CLAUSE_WORDS = {"select", "from", "on", "where", "group", "having", "window", "order", "limit"}
_CLAUSE_ENDS = _CLAUSE_WORDS | _JOIN_WORDS | SET_OPERATORS


class Mutant(NamedTuple):
    """A query with one mistake."""

    sql: str
    is_common: bool
    """Whether models often make this mistake and it is seldom harmless, so that a longer search is worth it."""


class _Clause(NamedTuple):
    """A clause of a SELECT, from its keyword up to the next clause."""

    keyword: str
    tokens: Sequence[Token]

    @property
    def start(self) -> int:
        return self.tokens[0].start

    @property
    def stop(self) -> int:
        return self.tokens[-1].stop


def make_mutants(
    sql: str, tables: Sequence[TableProfile], random: Random, ignores_repeats: bool, dialect: DialectName
) -> list[Mutant]:
    """Return the distinct mutants of a query that reads these tables. With `ignores_repeats`, none adds DISTINCT."""
    tokens = tokenize_sql(sql, dialect)
    clauses = list(_find_clauses(tokens))
    join_tokens = {token for clause in clauses if clause.keyword == "on" for token in clause.tokens}
    common_edits = [
        *(_replace(token, _COMMON_SLIPS[token.lower]) for token in tokens if token.lower in _COMMON_SLIPS),
        *_edit_literals(tokens, dialect),
        *_drop_set_operands(sql, tokens),
        *(edit for clause in clauses if clause.keyword in ("where", "having") for edit in _edit_clause(clause)),
    ]
    edits = [
        *_edit_operators(tokens, join_tokens),
        *_edit_columns(tokens, join_tokens, tables, random, dialect),
        *_edit_extremes(sql, clauses, tables, dialect),
        *(edit for clause in clauses for edit in _edit_clause(clause)),
    ]
    if not ignores_repeats and tokens[0].lower == "select" and not any(c.keyword == "group" for c in clauses):
        edits.append(_replace(tokens[0], "SELECT DISTINCT"))
    is_common = {apply_edits(sql, [edit]): False for edit in edits}
    is_common |= {apply_edits(sql, [edit]): True for edit in common_edits}
    mutants = [Mutant(*item) for item in is_common.items() if item[0] != sql]
    return mutants if len(mutants) <= _MAX_MUTANTS else random.sample(mutants, _MAX_MUTANTS)


def _replace(token: Token, text: str) -> TextEdit:
    return TextEdit(token.start, token.stop, text)


def _find_clauses(tokens: Sequence[Token]) -> Iterator[_Clause]:
    for index, first in enumerate(tokens):
        if first.lower in _CLAUSE_WORDS:
            stop = index + 1
            while stop < len(tokens) and (
                tokens[stop].depth > first.depth
                or (tokens[stop].depth == first.depth and tokens[stop].lower not in _CLAUSE_ENDS)
            ):
                stop += 1
            yield _Clause(first.lower, tokens[index:stop])


def _edit_operators(tokens: Sequence[Token], join_tokens: set[Token]) -> Iterator[TextEdit]:
    """Replace operators, keywords and aggregates, except the equalities of joins, which nobody gets slightly wrong."""
    for token, following in pairwise(tokens):
        if token.lower in _OTHER_AGGREGATES and following.text == "(":
            yield from (_replace(token, name) for name in _OTHER_AGGREGATES[token.lower])
            if token.lower not in ("min", "max"):
                yield _replace(following, "(DISTINCT ")
    for token in tokens:
        if not (token.text == "=" and token in join_tokens):
            yield from (_replace(token, text) for text in _REPLACEMENTS.get(token.lower, ()))


def _edit_literals(tokens: Sequence[Token], dialect: DialectName) -> Iterator[TextEdit]:
    """Move numbers and durations by one, change patterns, and make each text in a comparison match nothing."""
    for index, token in enumerate(tokens[1:], 1):
        previous = tokens[index - 1].lower
        is_quoted_text = dialect == "sqlite" and token.text[0] == '"' and previous in ("=", "!=", "<", ">", "like")
        is_text = token.kind == "string" or is_quoted_text
        number = to_number(token.unquoted) if is_text or token.kind == "number" else None
        if number is not None:
            for moved in (number + 1, number - 1):
                yield _replace(token, to_literal(str(moved) if is_text else moved))
        elif is_text and (times := _move_time(token.unquoted, dialect)):
            yield from (_replace(token, to_literal(time)) for time in times)
        elif is_text and previous in ("like", "ilike"):
            piece = token.unquoted.strip("%")
            yield from (_replace(token, to_literal(text)) for text in (f"%{piece}", f"{piece}%", f"%{piece}%"))
        elif is_text:
            yield _replace(token, to_literal(f"not {token.unquoted}"))
        if token.lower == "between" and index + 3 < len(tokens) and tokens[index + 2].lower == "and":
            low, high = tokens[index + 1], tokens[index + 3]
            yield TextEdit(token.start, high.stop, f">= {low.text}")
            yield TextEdit(token.start, high.stop, f"<= {high.text}")


def _move_time(text: str, dialect: DialectName) -> list[str]:
    """Return a duration such as '30 days' with one unit more and less, and on PostgreSQL a date's two neighbours."""
    if duration := _DURATION.fullmatch(text):
        return [f"{duration[1]}{abs(int(duration[2]) + change)}{duration[3]}" for change in (1, -1)]
    # SQLite compares dates as text, so there any other text will do.
    with suppress(OverflowError):
        if dialect == "postgres" and is_date(text):
            return [f"{date.fromisoformat(text[:10]) + timedelta(days)}{text[10:]}" for days in (1, -1)]
    return []


def _edit_columns(
    tokens: Sequence[Token],
    join_tokens: set[Token],
    tables: Sequence[TableProfile],
    random: Random,
    dialect: DialectName,
) -> Iterator[TextEdit]:
    """Put other columns of the same table in each column's place, and count or sum one in place of rows.

    The other column has the same format, except after GROUP BY and ORDER BY, where any column gives a likely answer.
    """
    for index, token in enumerate(tokens):
        if token.text == "*" and tokens[index - 2].lower == "count":
            names = [column.name for table in tables for column in table.columns if not column.is_unique]
            for name in random.sample(names, min(len(names), _SWAPS_PER_COLUMN)):
                yield _replace(token, f"DISTINCT {quote_if_needed(name, dialect)}")
            names = [column.name for column in tables[-1].columns if column.domain.format is Format.NUMBER]
            for name in names[-_SWAPS_PER_COLUMN:]:
                yield TextEdit(tokens[index - 2].start, token.stop, f"sum({quote_if_needed(name, dialect)}")
        if token.kind not in ("word", "quoted") or tokens[index - 1].lower in ("from", "join", "as"):
            continue
        for table in tables:
            if (position := table.find_position(token.unquoted)) is not None:
                own = table.columns[position]
                others = [column for column in table.columns if column is not own]
                is_key = tokens[index - (3 if tokens[index - 1].text == "." else 1)].lower == "by"
                names = [column.name for column in others if is_key or column.domain.format is own.domain.format]
                for name in random.sample(names, min(len(names), 1 if token in join_tokens else _SWAPS_PER_COLUMN)):
                    yield _replace(token, quote_if_needed(name, dialect))


def _edit_clause(clause: _Clause) -> Iterator[TextEdit]:
    """Drop a clause, or one of its conditions or terms, and reverse a sort that names no direction."""
    first = clause.tokens[0]
    if clause.keyword in ("where", "having", "group", "order", "limit", "on"):
        yield TextEdit(clause.start, clause.stop, "")
    if clause.keyword == "order":
        yield from (TextEdit(clause.start, clause.stop, f"ORDER BY 1{direction}") for direction in ("", " DESC"))
    if clause.keyword == "order" and (last := _get_direction(clause)).lower not in ("asc", "desc"):
        yield TextEdit(last.stop, last.stop, " DESC")
    if clause.keyword in ("select", "from", "limit") or len(clause.tokens) < 3:
        return
    body = clause.tokens[2:] if clause.keyword in ("group", "order") else clause.tokens[1:]
    separators = [token for token in body if token.depth == first.depth and token.lower in ("and", "or", ",")]
    if separators:
        yield TextEdit(body[0].start, separators[0].stop, "")
        stops = [*(token.start for token in separators[1:]), clause.stop]
        yield from (TextEdit(token.start, stop, "") for token, stop in zip(separators, stops, strict=True))


def _get_direction(order: _Clause) -> Token:
    """Return the last token of an ORDER BY before any NULLS FIRST or NULLS LAST. That is where a direction stands."""
    return order.tokens[-3 if order.tokens[-2].lower == "nulls" else -1]


def _drop_set_operands(sql: str, tokens: Sequence[Token]) -> Iterator[TextEdit]:
    """Keep only one side of each UNION, INTERSECT and EXCEPT."""
    for index, token in enumerate(tokens):
        if token.lower in SET_OPERATORS:
            start = next((t.stop for t in reversed(tokens[:index]) if t.depth < token.depth), 0)
            stop = next((t.start for t in tokens[index:] if t.depth < token.depth), len(sql))
            yield TextEdit(start, token.stop, "")
            yield TextEdit(token.start, stop, "")


def _edit_extremes(
    sql: str, clauses: Sequence[_Clause], tables: Sequence[TableProfile], dialect: DialectName
) -> Iterator[TextEdit]:
    """Rewrite an outer `ORDER BY column LIMIT 1` with a min() or max() that is applied to the wrong rows."""
    outer = {clause.keyword: clause for clause in clauses if clause.tokens[0].depth == 0}
    if not {"from", "order", "limit"} <= outer.keys() or "group" in outer:
        return
    direction = _get_direction(outer["order"])
    key_tokens = [
        token
        for token in outer["order"].tokens[2:]
        if token.start <= direction.start and token.lower not in ("asc", "desc")
    ]
    key = sql[key_tokens[0].start : key_tokens[-1].stop]
    function = "max" if direction.lower == "desc" else "min"
    start = outer["order"].start
    if where := outer.get("where"):
        extreme = f"SELECT {function}({key}) {sql[outer['from'].start : where.stop]}"
        yield TextEdit(where.start, len(sql), f"WHERE {key} = ({extreme})")
    for table in tables:
        if table.find_position(key_tokens[-1].unquoted) is not None:
            extreme = f"SELECT {function}({key_tokens[-1].text}) FROM {table.declared.format_name(dialect)}"
            if where or len(tables) > 1:
                yield TextEdit(start, len(sql), f"{'AND' if where else 'WHERE'} {key} = ({extreme})")
