"""Make the keys that detect a leak between two questions: their wording, and the canonical form of their golds.

Queries are compared as tokens, without a parser or the database's schema, so that training can do it too. The
engine doesn't matter either: a query has the same canonical form in a dataset for SQLite and in one for PostgreSQL.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from goldline.gold.engines.scripts import get_leak_scope
from goldline.gold.postgres_text.spellings import has_postgres_spelling, standardize_spellings
from goldline.gold.sql_text import SET_OPERATORS, Token, normalize_sql, tokenize_sql
from goldline.schemas.folding import fold_loosely
from goldline.schemas.leaks import LeakKey, Rule

_CLAUSES = {"select", "from", "where", "group", "having", "window", "order", "limit"}
_CLAUSES_THAT_SEE_COLUMN_ALIASES = {"group", "having", "order"}
_JOIN_WORDS = {"join", "natural", "left", "right", "full", "inner", "outer", "cross", "on", "using", "indexed", "not"}
_NOT_AN_ALIAS = _CLAUSES | SET_OPERATORS | _JOIN_WORDS | {"and", "or", "offset"}
_BEFORE_A_NEGATIVE_NUMBER = [[operator, "-"] for operator in ("=", "!=", "<", ">", "<=", ">=", "between", "(", ",")]
_LITERAL = "?"
_TYPE_SYNONYMS = {
    # Types that differ only in their width count as one, because either cast gives the other's answer away.
    "integer": ("int", "int2", "int4", "int8", "smallint", "bigint"),
    "real": ("float", "float4", "float8", "double", "double precision"),
    "numeric": ("decimal", "dec"),
    "text": ("varchar", "character varying", "char varying"),
    "char": ("character",),
    "boolean": ("bool",),
    "time": ("time without time zone",),
    "timetz": ("time with time zone",),
    "timestamp": ("timestamp without time zone",),
    "timestamptz": ("timestamp with time zone",),
}
_TYPE_NAMES = {synonym: name for name, synonyms in _TYPE_SYNONYMS.items() for synonym in synonyms}


def list_question_keys(question: str | None, database: str | None, golds: Iterable[str | None]) -> list[LeakKey]:
    """Return the keys of a question's wording and of each of its gold queries, original or corrected."""
    keys = [LeakKey(Rule.WORDING, fold_loosely(question))] if question else []
    if database:
        queries = [canonicalize_sql(gold) for gold in dict.fromkeys(golds) if gold]
        keys += [LeakKey(Rule.GOLD, json.dumps([get_leak_scope(database), query])) for query in queries if query]
    return keys


def canonicalize_sql(sql: str) -> str:
    """Normalize a query as `normalize_sql` does, and also remove its aliases and the keywords that change nothing.

    A column's qualifier becomes the position of its table in the FROM clause, and is left out if there is only one.
    """
    tokens = tokenize_sql(normalize_sql(standardize_spellings(sql) if has_postgres_spelling(sql) else sql))
    contexts = _locate_tokens(tokens)
    texts = [token.text for token in tokens]
    _standardize_types(tokens, texts)
    _remove_table_aliases(tokens, contexts, texts)
    _replace_qualifiers(tokens, contexts, texts)
    _inline_column_aliases(tokens, contexts, texts)
    return " ".join(text for index, text in enumerate(texts) if text and not _is_optional(tokens, contexts, index))


def mask_literals(sql: str) -> str:
    """Return the canonical form of a query, with a `?` for each string and number. This is the query's *template*."""
    masked: list[str] = []
    for token in tokenize_sql(canonicalize_sql(sql)):
        is_literal = token.kind in ("string", "number")
        if is_literal and masked[-2:] in _BEFORE_A_NEGATIVE_NUMBER:
            masked.pop()
        masked.append(_LITERAL if is_literal else token.text)
    return " ".join(masked)


@dataclass
class _Scope:
    """One SELECT, and the tables that its FROM clause names."""

    outer: _Scope | None
    depth: int
    """The number of parentheses around it."""
    tables: list[str] = field(default_factory=list)
    """The name by which the query refers to each table, in order."""


@dataclass(frozen=True)
class _TokenContext:
    """Where a token is: in which SELECT, and in which of its clauses."""

    scope: _Scope
    clause: str


def _locate_tokens(tokens: Sequence[Token]) -> list[_TokenContext]:
    """Return the SELECT and the clause that each token is in."""
    open_contexts = [_TokenContext(_Scope(None, -1), "")]
    contexts = []
    for index, token in enumerate(tokens):
        while len(open_contexts) > 1 and token.depth < open_contexts[-1].scope.depth:
            open_contexts.pop()
        scope = open_contexts[-1].scope
        if token.text == "select":
            if token.depth == scope.depth and len(open_contexts) > 1:  # It follows a set operator.
                open_contexts.pop()
            open_contexts.append(_TokenContext(_Scope(open_contexts[-1].scope, token.depth), "select"))
        elif token.text in _CLAUSES and token.depth == scope.depth and tokens[index - 1].text != "distinct":
            # The FROM of `a IS DISTINCT FROM b` starts no clause.
            open_contexts[-1] = _TokenContext(scope, token.text)
        contexts.append(open_contexts[-1])
    return contexts


def _standardize_types(tokens: Sequence[Token], texts: list[str]) -> None:
    """In `texts`, give the type of each CAST one name. Any length or precision follows it."""
    callers: dict[int, str] = {}  # By depth, the word before the parenthesis that is open there.
    for index, token in enumerate(tokens):
        if token.text == "(":
            callers[token.depth + 1] = tokens[index - 1].text
        elif token.text == "as" and callers.get(token.depth) == "cast":
            stop = next((i for i in range(index, len(tokens)) if tokens[i].depth < token.depth), len(tokens))
            words = [i for i in range(index + 1, stop) if tokens[i].kind == "word"]
            if name := _TYPE_NAMES.get(" ".join(tokens[i].text for i in words)):
                for word in words:
                    texts[word] = name if word == words[0] else ""


def _remove_table_aliases(tokens: Sequence[Token], contexts: Sequence[_TokenContext], texts: list[str]) -> None:
    """List each scope's tables, and blank the `AS alias` after each in `texts`."""
    for index, (token, context) in enumerate(zip(tokens[:-1], contexts, strict=False)):
        if context.clause != "from" or token.depth != context.scope.depth or token.text not in ("from", "join", ","):
            continue
        table_end = _find_table_end(tokens, index + 1)
        alias = table_end + 1 + (_text_at(tokens, table_end + 1) == "as")
        if alias < len(tokens) and _is_name(tokens[alias]) and tokens[alias].text not in _NOT_AN_ALIAS:
            texts[table_end + 1 : alias + 1] = [""] * (alias - table_end)
            context.scope.tables.append(tokens[alias].text)
        else:
            context.scope.tables.append(tokens[table_end].text)


def _find_table_end(tokens: Sequence[Token], start: int) -> int:
    """Return the index of the last token of a table's name, a subquery or a call of a table-valued function."""
    end = start
    while _text_at(tokens, end + 1) == "." and end + 2 < len(tokens):
        end += 2
    if _is_name(tokens[end]) and _text_at(tokens, end + 1) == "(":
        end += 1
    if tokens[end].text != "(":
        return end
    closing = (index for index in range(end + 1, len(tokens)) if tokens[index].depth <= tokens[end].depth)
    return next(closing, len(tokens) - 1)


def _replace_qualifiers(tokens: Sequence[Token], contexts: Sequence[_TokenContext], texts: list[str]) -> None:
    """In `texts`, replace the table in each `table.column` with its position, counted from the column's own scope."""
    for index, (token, context) in enumerate(zip(tokens, contexts, strict=True)):
        if _text_at(tokens, index + 1) != ".":
            continue
        for level, scope in enumerate(_list_visible_scopes(context.scope)):
            if token.text in scope.tables:
                if index > 1 and tokens[index - 1].text == ".":
                    texts[index - 2 : index] = ["", ""]  # The schema in `schema.table.column` adds nothing.
                if level == 0 and len(scope.tables) == 1:
                    texts[index : index + 2] = ["", ""]
                else:
                    texts[index] = f"${level}_{scope.tables.index(token.text)}"
                break


def _inline_column_aliases(tokens: Sequence[Token], contexts: Sequence[_TokenContext], texts: list[str]) -> None:
    """In `texts`, blank the aliases of the result's columns, and put their expressions wherever they are used.

    A subquery's aliases are kept, because they say which column the outer query reads.
    """
    expressions: dict[str, str] = {}
    start = 0
    for index, (token, context) in enumerate(zip(tokens, contexts, strict=True)):
        if context.scope.depth != 0:
            continue
        if context.clause == "select" and token.depth == 0:
            if token.text in ("select", "distinct", ","):
                start = index + 1
            elif token.text == ")" and _text_at(tokens, start) == "on":
                start = index + 1  # The first column follows DISTINCT ON (...).
            elif token.text == "as" and index + 1 < len(tokens):
                alias = tokens[index + 1].text
                # In `sum(x) AS x ... HAVING sum(x) > 5`, the name may still mean the column.
                if alias not in texts[start:index]:
                    expressions.setdefault(alias, " ".join(filter(None, texts[start:index])))
                texts[index : index + 2] = ["", ""]
        elif context.clause in _CLAUSES_THAT_SEE_COLUMN_ALIASES and token.text in expressions:
            is_bare_name = tokens[index - 1].text != "." and _text_at(tokens, index + 1) not in (".", "(")
            if is_bare_name and _is_name(token):
                texts[index] = expressions[token.text]


def _is_optional(tokens: Sequence[Token], contexts: Sequence[_TokenContext], index: int) -> bool:
    """Return whether a token is the INNER or OUTER of a join, or the ASC of an ORDER BY."""
    if tokens[index].text == "asc":
        return contexts[index].clause == "order" and tokens[index - 1].text not in ("by", ",", ".")
    return tokens[index].text in ("inner", "outer") and _text_at(tokens, index + 1) == "join"


def _list_visible_scopes(scope: _Scope | None) -> Iterator[_Scope]:
    while scope:
        yield scope
        scope = scope.outer


def _is_name(token: Token) -> bool:
    return token.kind in ("word", "quoted")


def _text_at(tokens: Sequence[Token], index: int) -> str:
    return tokens[index].text if index < len(tokens) else ""
