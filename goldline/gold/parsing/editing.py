"""Parse a query, and write modified copies of it back as SQL."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, Self

import sqlglot
from sqlglot import ErrorLevel, exp

from goldline.gold.answers import to_literal
from goldline.gold.failures import raise_if_machine_failure
from goldline.gold.parsing.clauses import get_dialect, get_order_terms
from goldline.gold.parsing.names import ResolvedColumn, Value
from goldline.gold.sql_text import DialectName, TextEdit, apply_edits, tokenize_sql

_CAST_PLACEHOLDER = "goldline_cast"

# sqlglot logs a warning for syntax that it doesn't know. The audit reports such a query as not parsed instead.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


def parse_query(sql: str, dialect: DialectName = "sqlite") -> exp.Expr | None:
    """Return a query's syntax tree, or None if sqlglot can't parse it or it is not a query.

    The tree remembers its dialect, so `to_sql` writes any node of it back in that dialect.
    """
    has_cast = dialect == "sqlite" and "cast" in sql.lower()
    try:
        if dialect == "postgres":
            tree = sqlglot.parse_one(_write_plain_strings(sql), dialect=dialect)
            _unify_limits(tree)
        else:
            tree = sqlglot.parse_one(_hide_casts(sql) if has_cast else sql, dialect=dialect)
    except Exception as error:  # Besides its own errors, sqlglot raises whatever unusual function arguments cause.
        raise_if_machine_failure(error)
        return None
    if has_cast:
        _restore_casts(tree)
    tree.meta["dialect"] = dialect
    return tree if isinstance(tree, exp.Query) else None


def _write_plain_strings(sql: str) -> str:
    """Put PostgreSQL's dollar-quoted and escaped strings in plain quotes, so that each becomes a literal's node."""
    strings = (token for token in tokenize_sql(sql, "postgres") if token.kind == "string" and token.text[0] in "$eE")
    return apply_edits(sql, (TextEdit(token.start, token.stop, to_literal(token.unquoted)) for token in strings))


def _unify_limits(tree: exp.Expr) -> None:
    """Turn each FETCH FIRST ... ONLY into the LIMIT that it equals, and remove each LIMIT ALL."""
    for node in list(tree.find_all(exp.Fetch, exp.Limit)):
        if isinstance(node, exp.Limit):
            if isinstance(node.expression, exp.Null) or node.expression.name.lower() == "all":
                node.pop()
        elif not node.args["limit_options"].args.get("with_ties"):
            node.replace(exp.Limit(expression=node.args.get("count") or exp.Literal.number(1)))


def _hide_casts(sql: str) -> str:
    """Rewrite each `CAST(x AS type)` as `goldline_cast(x, 'type')`, so that sqlglot keeps the type as written.

    Otherwise it would write NUMERIC back as REAL, and a cast to DATE as date(), which changes the answer.
    """
    tokens = tokenize_sql(sql)
    edits = []
    for index, token in enumerate(tokens[:-1]):
        if token.lower == "cast" and tokens[index + 1].text == "(":
            rest = tokens[index + 2 :]
            closing = next(later for later in rest if later.depth == token.depth)
            as_keyword = next(later for later in rest if later.depth == token.depth + 1 and later.lower == "as")
            type_name = sql[as_keyword.stop : closing.start].strip()
            edits.append(TextEdit(token.start, token.stop, _CAST_PLACEHOLDER))
            edits.append(TextEdit(as_keyword.start, closing.start, f", {to_literal(type_name)}"))
    return apply_edits(sql, edits)


def _restore_casts(tree: exp.Expr) -> None:
    """Turn the calls that `_hide_casts` wrote into casts to a type that sqlglot doesn't interpret."""
    for call in reversed(list(tree.find_all(exp.Anonymous))):
        if call.name == _CAST_PLACEHOLDER:
            value, type_name = call.expressions
            data_type = exp.DataType(this=exp.DataType.Type.USERDEFINED, kind=type_name.name)
            call.replace(exp.Cast(this=value, to=data_type))


def to_sql(value: Value, dialect: DialectName | None = None) -> str:
    """Write a node or a resolved column as SQL. Give the dialect for a node that was copied out of its tree."""
    if isinstance(value, ResolvedColumn):
        return value.sql
    return _generate_sql(value.copy(), dialect or get_dialect(value))


def verbatim(sql: str) -> exp.Expr:
    """Wrap SQL text in a node that is written out unchanged."""
    return exp.Var(this=sql)


def join_with_and(conditions: Iterable[exp.Expr | str]) -> str:
    """Write conditions as one, joined by AND. An OR node is put in parentheses, but text is used as it is."""
    parts = []
    for condition in conditions:
        sql = condition if isinstance(condition, str) else to_sql(condition)
        parts.append(f"({sql})" if isinstance(condition, exp.Or) else sql)
    return " AND ".join(parts)


def _generate_sql(node: exp.Expr, dialect: DialectName) -> str:
    """Write a node as SQL. sqlglot may modify the node, so pass a copy."""
    return node.sql(dialect, copy=False, comments=False, unsupported_level=ErrorLevel.IGNORE)


class EditedQuery:
    """An editable copy of a syntax tree.

    The methods take nodes of the original tree, change the corresponding nodes of the copy, and can be chained.
    """

    def __init__(self, tree: exp.Expr, dialect: DialectName | None = None) -> None:
        """Give the dialect for a tree that was not parsed, but built."""
        self._tree = tree.copy()
        self._dialect = dialect or get_dialect(tree)
        self._copies_by_id = dict(zip(map(id, tree.dfs()), self._tree.dfs(), strict=True))

    @cached_property
    def sql(self) -> str:
        """The edited query. It is generated only once, so read it after the last edit."""
        return _generate_sql(self._tree, self._dialect)

    def get_copy(self, node: exp.Expr) -> exp.Expr:
        """Return the copy of a node of the original tree, for an edit that no other method makes."""
        return self._copies_by_id[id(node)]

    def replace(self, node: exp.Expr, sql: str) -> Self:
        """Replace a node with SQL text."""
        self.get_copy(node).replace(verbatim(sql))
        return self

    def add_order_terms(self, query: exp.Expr, terms: Sequence[str]) -> Self:
        """Append terms to a query's ORDER BY, adding that clause if there is none."""
        copy = self.get_copy(query)
        copy.set("order", exp.Order(expressions=[*get_order_terms(copy), *map(verbatim, terms)]))
        return self

    def add_condition(self, select: exp.Expr, condition: str, clause: Literal["where", "having"] = "where") -> Self:
        """Add a condition to a SELECT's WHERE or HAVING clause."""
        copy = self.get_copy(select)
        existing = copy.args.get(clause)
        combined = join_with_and([existing.this, condition]) if existing else condition
        clause_type = exp.Where if clause == "where" else exp.Having
        copy.set(clause, clause_type(this=verbatim(combined)))
        return self

    def replace_from_and_where(self, select: exp.Expr, from_sql: str, where_sql: str) -> Self:
        """Replace a SELECT's FROM clause with all its joins, and its WHERE clause, which may become empty."""
        copy = self.get_copy(select)
        copy.set("from_", exp.From(this=verbatim(from_sql)))
        copy.set("joins", None)
        copy.set("where", exp.Where(this=verbatim(where_sql)) if where_sql else None)
        return self
