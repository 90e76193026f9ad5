"""Tell where text stops being a PostgreSQL query, well enough to find the prose that follows one in a model's reply.

This is no parser. It follows how operands and operators alternate, which prose breaks within a few words. It accepts
many broken queries, and the server rejects those when they are run.
"""

import re
from enum import Enum, auto

from goldline.gold.sql_text import Token, tokenize_sql

_CLAUSES = {"select", "from", "where", "group", "having", "window", "order", "limit", "offset", "fetch", "values"}
_OPERATOR_WORDS = _CLAUSES | {
    *("with", "recursive", "as", "materialized", "distinct", "all", "union", "intersect", "except", "by", "nulls"),
    *("join", "inner", "outer", "cross", "natural", "lateral", "on", "using", "tablesample", "for", "into"),
    *("and", "or", "not", "is", "in", "between", "symmetric", "like", "ilike", "similar", "to", "overlaps", "collate"),
    *("case", "when", "then", "else", "over"),
}
# Each of these is part of some phrase, such as AT TIME ZONE or ROWS ONLY, and most can also be a name.
_PHRASE_WORDS = {
    *("left", "right", "full", "first", "last", "next", "row", "rows", "only", "ties", "ordinality", "escape"),
    *("at", "time", "zone", "without", "precision", "varying", "array", "filter", "within", "sets", "repeatable"),
    *("year", "month", "day", "hour", "minute", "second", "isnull", "notnull", "end", "search", "cycle", "set"),
    *("partition", "range", "groups", "unbounded", "preceding", "following", "current", "exclude", "no", "others"),
    *("both", "leading", "trailing", "placing", "depth", "breadth", "default", "variadic"),
}
KEYWORDS = frozenset(_OPERATOR_WORDS | _PHRASE_WORDS)
"""The words that can have a part in a query's syntax."""

_OPERATOR = re.compile(
    r"[-+*/%^&|#@~=<>,]|::|[<>!]=|<>|<<=?|>>=?|\|\|?/?|!?~~?\*?|[-#]>>?|#-|@[>@?]|[<^]@|&[&<>]|\?[|&]?|<[-=#]>|-\|-"
)
_OPERATOR_IN_BRACKETS = re.compile(":=?|=>")


class _Position(Enum):
    """What the previous token was."""

    OPERATOR = auto()
    OPERAND = auto()
    ALIAS = auto()
    """A token after which no operand can come: an alias, ASC or DESC."""
    PHRASE = auto()
    """A word that anything may follow."""


def find_syntax_error(sql: str) -> str | None:
    """Return "syntax error" or "incomplete input", or None if the text may be a whole query."""
    position = _Position.OPERATOR
    clauses: dict[int, str] = {}
    previous = None
    for token in tokenize_sql(sql, "postgres"):
        is_comparison = previous is not None and (previous.lower, token.lower) == ("distinct", "from")
        if token.lower in (*_CLAUSES, "join") and not is_comparison:
            clauses[token.depth] = token.lower
        elif token.lower == "on" and clauses.get(token.depth) == "join":
            clauses[token.depth] = "on"
        elif token.text in "([":
            clauses.pop(token.depth + 1, None)
        following = _advance(position, previous, token, clauses.get(token.depth, ""))
        if following is None:
            return "syntax error"
        position, previous = following, token
    is_open = previous is not None and previous.depth > 0
    return "incomplete input" if is_open or position is _Position.OPERATOR else None


def _advance(position: _Position, previous: Token | None, token: Token, clause: str) -> _Position | None:
    """Return the position after a token, or None if the token can't come here."""
    before = previous.lower if previous else ""
    if before == ".":
        is_attached = previous is not None and previous.stop == token.start
        return _Position.OPERAND if is_attached and (token.kind != "symbol" or token.text == "*") else None
    if token.kind == "symbol":
        is_among_tables = clause in ("from", "join") and token.depth == 0 and token.text not in "(),."
        return None if is_among_tables else _advance_past_symbol(position, before, token)
    if token.lower in ("row", "rows") and before.isdigit() and token.depth and not clause:
        return None  # psql prints "(1 row)" below a result.
    if token.lower in _PHRASE_WORDS or (before, token.lower) in (("limit", "all"), ("as", "all")):
        return _Position.PHRASE
    if token.lower == "select" and before not in ("", "(", ")", "all", "distinct", "union", "intersect", "except"):
        return None
    if token.lower in _OPERATOR_WORDS:
        return _Position.OPERATOR
    if token.lower in ("asc", "desc"):
        return _Position.ALIAS
    if position in (_Position.OPERATOR, _Position.PHRASE):
        return _Position.OPERAND
    if position is _Position.ALIAS:
        return None
    if token.kind == "string":
        return _Position.OPERAND  # A type's name comes before it, as in DATE '2020-01-31'.
    allows_alias = token.depth > 0 or clause in ("select", "from", "join", "on")
    if before == ")" and allows_alias:
        return _Position.OPERAND  # It may be the first column after DISTINCT ON (...), which can have an alias.
    return _Position.ALIAS if allows_alias else None


def _advance_past_symbol(position: _Position, before: str, token: Token) -> _Position | None:
    if token.depth < 0:
        return None
    if token.text in (")", "]") or (token.text == "*" and before in ("select", "distinct", "all", ",", "(")):
        return _Position.OPERAND
    if token.text == "*" and before == ")":
        return _Position.PHRASE  # It multiplies, or it is the select list after DISTINCT ON (...).
    if position is _Position.OPERATOR and token.text in ("/", "|", "%", "^", "&", "=", ","):
        return None
    is_operator = _OPERATOR.fullmatch(token.text) or (token.depth and _OPERATOR_IN_BRACKETS.fullmatch(token.text))
    if is_operator or token.text == "(" or (token.text in ".[" and position is not _Position.OPERATOR):
        return _Position.OPERATOR
    return None
