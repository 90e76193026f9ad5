"""Tokenize, normalize, quote and edit SQL text, by each dialect's lexical rules and without parsing it."""

import re
import sqlite3
import string
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache, lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

from goldline.gold.postgres_text.lexer import KEYWORDS, decode_quoted, scan_postgres

DialectName: TypeAlias = Literal["sqlite", "postgres"]
"""The SQL of one engine, under the name that sqlglot has for it."""

_TOKEN = re.compile(
    r"""
    (?: [ \t\n\f\r\ufeff]+ | --[^\n]* | /\*.*?(?:\*/|\Z) )*+
    (?: (?P<number> [xX]'[0-9a-fA-F]*' | 0[xX][0-9a-fA-F]+ | (?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)? )
      | (?P<word>   [0-9A-Za-z_$\x80-\U0010ffff]+ )
      | (?P<string> '[^']*(?:''[^']*)*' )
      | (?P<quoted> "[^"]*(?:""[^"]*)*" | `[^`]*(?:``[^`]*)*` | \[[^\]]*\] )
      | (?P<symbol> ->> | -> | \|\| | << | >> | <> | [<>=!]= | . )
      | \Z )
    """,
    re.VERBOSE | re.DOTALL,
)
_FOLDED_NAME = re.compile("[a-z_][a-z0-9_]*")
_ASCII_TO_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
SET_OPERATORS = frozenset({"union", "intersect", "except"})
_OPERATOR_SYNONYMS = {"<>": "!=", "==": "="}
_FOLLOWED_BY_VALUE = {"=", "==", "!=", "<>", "<", ">", "<=", ">=", "like", "glob", "between", "then", "else"}


class Token(NamedTuple):
    """One SQL token and its position in the text."""

    kind: str
    """One of `string`, `quoted` (a quoted name), `number`, `word` and `symbol`."""
    text: str
    start: int
    depth: int
    """The number of parentheses, and in PostgreSQL also of square brackets, that enclose the token."""
    lower: str
    """The text in lowercase, for comparing with keywords."""

    @property
    def stop(self) -> int:
        return self.start + len(self.text)

    @property
    def unquoted(self) -> str:
        """The text without its quotes, if it has any."""
        if self.kind not in ("string", "quoted"):
            return self.text
        closing_quote, content = self.text[-1], self.text[1:-1]
        has_several_parts = closing_quote == "'" and "'" in content.replace("''", "")
        if self.text[0] not in "'\"`[" or has_several_parts:
            return decode_quoted(self.text)
        return content.replace(closing_quote + closing_quote, closing_quote)

    @property
    def name(self) -> str:
        """The name that PostgreSQL reads: as written if it is quoted, and otherwise with A to Z in lowercase."""
        return self.unquoted if self.kind == "quoted" else fold_name(self.text)


class TextEdit(NamedTuple):
    """A replacement for `text[start:stop]`."""

    start: int
    stop: int
    replacement: str


@lru_cache(maxsize=64)
def tokenize_sql(sql: str, dialect: DialectName = "sqlite") -> Sequence[Token]:
    """Split any text into SQL tokens, leaving out whitespace, comments and trailing semicolons."""
    scan, openers, closers = (scan_postgres, "([", ")]") if dialect == "postgres" else (_scan_sqlite, "(", ")")
    tokens = []
    depth = 0
    for kind, text, start in scan(sql):
        if text in closers:
            depth -= 1
        tokens.append(Token(kind, text, start, depth, text.lower()))
        if text in openers:
            depth += 1
    while tokens and tokens[-1].text == ";":
        tokens.pop()
    return tokens


def _scan_sqlite(sql: str) -> Iterator[tuple[str, str, int]]:
    for match in _TOKEN.finditer(sql):
        if kind := match.lastgroup:
            yield kind, match[kind], match.start(kind)


def to_one_line(sql: str, dialect: DialectName = "sqlite") -> str:
    """Return the query without comments, line breaks between tokens, or a trailing semicolon."""
    tokens = tokenize_sql(sql, dialect)
    if not tokens:
        return ""
    parts = [tokens[0].text]
    for previous, token in pairwise(tokens):
        if previous.stop < token.start:
            parts.append(" ")
        parts.append(token.text)
    return "".join(parts)


def normalize_sql(sql: str, dialect: DialectName = "sqlite") -> str:
    """Return a canonical form that is equal for queries that differ only in case, spacing, comments and quoting.

    SQLite reads "x" as a name if there is such a column, and otherwise as a string. There is no schema here, so
    it counts as a string wherever a value is usual: after a comparison, or in the list of an IN.
    """
    tokens = tokenize_sql(sql, dialect)
    return " ".join(map(_normalize_postgres_token, tokens) if dialect == "postgres" else _normalize_tokens(tokens))


def _normalize_postgres_token(token: Token) -> str:
    if token.kind == "string":
        return quote_string(token.unquoted)
    if token.kind == "quoted" and not _FOLDED_NAME.fullmatch(token.name):
        return quote_name(token.name)
    return _OPERATOR_SYNONYMS.get(token.text, token.name)


def _normalize_tokens(tokens: Sequence[Token]) -> Iterator[str]:
    padded = ["", *(token.lower for token in tokens), ""]
    is_value_list_at_depth: dict[int, bool] = {}
    for index, token in enumerate(tokens):
        previous, following = padded[index], padded[index + 2]
        if token.text == "(":
            is_value_list_at_depth[token.depth + 1] = previous == "in" and following not in ("select", "with")
        expects_value = (
            previous in _FOLLOWED_BY_VALUE
            or is_value_list_at_depth.get(token.depth, False)
            or (previous == "and" and "between" in padded[max(index - 3, 0) : index])
        )
        if token.kind == "string" or (token.text[0] == '"' and expects_value and following != "."):
            yield quote_string(token.unquoted)
        elif token.kind == "quoted" and not token.unquoted.isidentifier():
            yield '"' + token.unquoted.lower() + '"'
        else:
            yield _OPERATOR_SYNONYMS.get(token.text, token.unquoted.lower())


def add_ctes(sql: str, ctes: Sequence[str], dialect: DialectName = "sqlite") -> str:
    """Put common table expressions (CTEs) in front of a query. A CTE shadows a stored table of the same name."""
    if not ctes:
        return sql
    first, second, *_ = tokenize_sql(sql, dialect)
    if first.lower != "with":
        return f"WITH {', '.join(ctes)} {sql}"
    position = second.stop if second.lower == "recursive" else first.stop
    return f"{sql[:position]} {', '.join(ctes)},{sql[position:]}"


def convert_view_to_cte(name: str, create_sql: str) -> str:
    """Turn `CREATE VIEW name(columns) AS query` into `"name"(columns) AS (query)`."""
    tokens = tokenize_sql(create_sql)
    as_keyword = next(token for token in tokens if token.depth == 0 and token.lower == "as")
    header = tokens[: tokens.index(as_keyword)]
    columns = next((create_sql[token.start : as_keyword.start] for token in header if token.text == "("), "")
    return f"{quote_name(name)}{to_one_line(columns)} AS ({to_one_line(create_sql[as_keyword.stop :])})"


def apply_edits(sql: str, edits: Iterable[TextEdit]) -> str:
    """Apply edits whose positions all refer to the original text. They must not overlap."""
    for edit in sorted(edits, reverse=True):
        sql = sql[: edit.start] + edit.replacement + sql[edit.stop :]
    return sql


def format_script(*titled_queries: tuple[str, str], dialect: DialectName = "sqlite") -> str:
    """Join (title, query) pairs into a script for sqlite3 or psql, in which each title is a comment above its query."""
    return "\n".join(f"-- {' '.join(title.split())}\n{to_one_line(sql, dialect)};" for title, sql in titled_queries)


def fold_name(name: str) -> str:
    """Return an unquoted name as PostgreSQL reads it, with only A to Z made lowercase."""
    return name.lower() if name.isascii() else name.translate(_ASCII_TO_LOWER)


def quote_string(text: str) -> str:
    """Write text as a string in plain single quotes."""
    return "'" + text.replace("'", "''") + "'"


def quote_name(name: str) -> str:
    """Quote a table or column name, whatever characters it has."""
    return '"' + name.replace('"', '""') + '"'


def quote_if_needed(name: str, dialect: DialectName = "sqlite") -> str:
    """Quote a table or column name only if it is a keyword or has special characters, or in PostgreSQL capitals."""
    if dialect == "postgres":
        return name if _FOLDED_NAME.fullmatch(name) and name not in KEYWORDS else quote_name(name)
    is_plain = name.isascii() and name.isidentifier() and not _is_keyword(name.lower())
    return name if is_plain else quote_name(name)


@cache
def _is_keyword(word: str) -> bool:
    """Test the word as a column name in SQLite itself, because the keywords differ between its versions."""
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            return bool(connection.execute(f"SELECT {word} FROM (SELECT 7 AS {word})").fetchone() != (7,))
        except sqlite3.Error:
            return True
