"""Parsing a query, and writing changed copies of it."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property

import sqlglot
from sqlglot import ErrorLevel, exp

from goldline.gold.answers import literal
from goldline.gold.scopes import Bound, terms_of
from goldline.gold.spelling import spliced, tokens

_CAST = "goldline_cast"

# sqlglot warns of syntax that it doesn't know. Such a query is counted as not parsed.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


def parse(sql: str) -> exp.Expr | None:
    try:
        tree = sqlglot.parse_one(_hiding_types(sql), dialect="sqlite")
    except Exception:  # Beside its own errors, sqlglot raises whatever odd arguments cause in its builders.
        return None
    for call in reversed(list(tree.find_all(exp.Anonymous))) if "cast" in sql.lower() else ():
        if call.name == _CAST:
            value, name = call.expressions
            call.replace(exp.Cast(this=value, to=exp.DataType(this=exp.DataType.Type.USERDEFINED, kind=name.name)))
    return tree if isinstance(tree, exp.Query) else None


def _hiding_types(sql: str) -> str:
    """Each CAST as a call with its type in a string. sqlglot would write NUMERIC back as REAL, and DATE as date()."""
    found, edits = tokens(sql) if "cast" in sql.lower() else (), []
    for index, token in enumerate(found[:-1]):
        if token.key == "cast" and found[index + 1].text == "(":
            close = next(one for one in found[index + 2 :] if one.depth == token.depth)
            word = next(one for one in found[index + 2 :] if one.depth == token.depth + 1 and one.key == "as")
            name = literal(sql[word.stop : close.start].strip())
            edits += [(token.start, token.stop, _CAST), (word.start, close.start, f", {name}")]
    return spliced(sql, edits)


def text(node: exp.Expr | Bound) -> str:
    return node.sql if isinstance(node, Bound) else _written(node.copy())


def raw(sql: str) -> exp.Expr:
    """SQL that goes into a tree as it is written."""
    return exp.Var(this=sql)


def all_of(conditions: Iterable[exp.Expr | str]) -> str:
    written = (one if isinstance(one, str) else _operand(one) for one in conditions)
    return " AND ".join(written)


def _operand(condition: exp.Expr) -> str:
    return f"({text(condition)})" if isinstance(condition, exp.Or) else text(condition)


def _written(node: exp.Expr) -> str:
    return node.sql("sqlite", copy=False, comments=False, unsupported_level=ErrorLevel.IGNORE)


class Draft:
    """A copy of a tree. Its methods take nodes of the original, and change their twins."""

    def __init__(self, tree: exp.Expr) -> None:
        self._copy = tree.copy()
        self._twins = dict(zip(map(id, tree.dfs()), self._copy.dfs(), strict=True))

    def __getitem__(self, node: exp.Expr) -> exp.Expr:
        return self._twins[id(node)]

    @cached_property
    def sql(self) -> str:
        """Ask for it after the last change."""
        return _written(self._copy)

    def replace(self, node: exp.Expr, sql: str) -> "Draft":
        self[node].replace(raw(sql))
        return self

    def sort_further(self, query: exp.Expr, keys: Sequence[str]) -> "Draft":
        twin = self[query]
        twin.set("order", exp.Order(expressions=[*terms_of(twin, "order"), *map(raw, keys)]))
        return self

    def require(self, select: exp.Expr, condition: str, clause: str = "where") -> "Draft":
        """Add a condition to WHERE or HAVING."""
        twin = self[select]
        before = [old.this] if (old := twin.args.get(clause)) else []
        shape = exp.Where if clause == "where" else exp.Having
        twin.set(clause, shape(this=raw(all_of([*before, condition]))))
        return self

    def read_from(self, select: exp.Expr, sources: str, where: str) -> "Draft":
        """Write FROM, with its joins, and WHERE anew."""
        twin = self[select]
        twin.set("from_", exp.From(this=raw(sources)))
        twin.set("joins", None)
        twin.set("where", exp.Where(this=raw(where)) if where else None)
        return self
