"""SQL as SQLite's tokens: what can be known and changed without parsing it."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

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
_SYNONYMS = {"<>": "!=", "==": "="}
_BEFORE_A_VALUE = {"=", "==", "!=", "<>", "<", ">", "<=", ">=", "like", "glob", "between", "then", "else"}


class Token(NamedTuple):
    kind: str
    """string, quoted, number, word or symbol."""
    text: str
    start: int
    depth: int
    """How many parentheses are open around it."""
    key: str
    """The text in lower case, to compare with a keyword or a symbol."""

    @property
    def stop(self) -> int:
        return self.start + len(self.text)

    @property
    def content(self) -> str:
        """The text without its quotes."""
        if self.kind not in ("string", "quoted"):
            return self.text
        return self.text[1:-1].replace(self.text[-1] * 2, self.text[-1])


@lru_cache(maxsize=64)
def tokens(sql: str) -> Sequence[Token]:
    """The tokens of any text, without spaces, comments and the semicolons at its end."""
    found, depth = [], 0
    for match in _TOKEN.finditer(sql):
        if kind := match.lastgroup:
            text = match[kind]
            depth -= text == ")"
            found.append(Token(kind, text, match.start(kind), depth, text.lower()))
            depth += text == "("
    while found and found[-1].text == ";":
        found.pop()
    return found


def one_line(sql: str) -> str:
    """The same query without comments, line breaks between tokens, or a final semicolon."""
    found = tokens(sql)
    rest = (" " * (before.stop < token.start) + token.text for before, token in pairwise(found))
    return found[0].text + "".join(rest) if found else ""


def normalize(sql: str) -> str:
    """One spelling for queries that differ only in case, spacing, comments and style of quotes.

    SQLite reads "x" as a name if there is such a column and as a string if not. With no schema at hand,
    it counts as a string where a value usually stands: after a comparison, or in the list of an IN.
    """
    return " ".join(_spellings(tokens(sql)))


def _spellings(found: Sequence[Token]) -> Iterator[str]:
    keys = ["", *(token.key for token in found), ""]
    lists: dict[int, bool] = {}
    for index, token in enumerate(found):
        before, after = keys[index], keys[index + 2]
        if token.text == "(":
            lists[token.depth + 1] = before == "in" and after not in ("select", "with")
        holds_value = (
            before in _BEFORE_A_VALUE
            or lists.get(token.depth, False)
            or (before == "and" and "between" in keys[max(index - 3, 0) : index])
        )
        if token.kind == "string" or (token.text[0] == '"' and holds_value and after != "."):
            yield "'" + token.content.replace("'", "''") + "'"
        elif token.kind == "quoted" and not token.content.isidentifier():
            yield '"' + token.content.lower() + '"'
        else:
            yield _SYNONYMS.get(token.text, token.content.lower())


def with_tables(sql: str, definitions: Sequence[str]) -> str:
    """The query with more common table expressions, which hide stored tables of the same names."""
    if not definitions:
        return sql
    first, second, *_ = tokens(sql)
    if first.key != "with":
        return f"WITH {', '.join(definitions)} {sql}"
    at = (second if second.key == "recursive" else first).stop
    return f"{sql[:at]} {', '.join(definitions)},{sql[at:]}"


def spliced(sql: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """The text with each (start, stop) span replaced. The spans must not overlap."""
    for start, stop, new in sorted(edits, reverse=True):
        sql = sql[:start] + new + sql[stop:]
    return sql


def script(*steps: tuple[str, str]) -> str:
    """Queries as one script for sqlite3, each under its comment."""
    return "\n".join(f"-- {' '.join(title.split())}\n{one_line(sql)};" for title, sql in steps)


def quote(name: str) -> str:
    """A table's or column's name as SQL, whatever characters it has."""
    return '"' + name.replace('"', '""') + '"'


def name_sql(name: str) -> str:
    """A name as SQL, in quotes only if it needs them."""
    plain = name.isascii() and name.isidentifier() and not _is_keyword(name.lower())
    return name if plain else quote(name)


@cache
def _is_keyword(word: str) -> bool:
    """SQLite is asked, since its keywords change with its version."""
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            return bool(connection.execute(f"SELECT {word} FROM (SELECT 7 AS {word})").fetchone() != (7,))
        except sqlite3.Error:
            return True
