"""Find where a query ends and other text begins, by asking how far the text can be read as SQL.

SQLite's own parser answers for its dialect, and `postgres_text.syntax` for PostgreSQL's.
"""

import re
import sqlite3
import threading
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain

from goldline.gold.postgres_text import syntax
from goldline.gold.sql_text import DialectName, Token, to_one_line, tokenize_sql

_IDENTIFIER = r'(?:\w+|"[^"]*"|`[^`]*`|\[[^\]]*\])'
_CTE_START = rf"with\s+(?:recursive\s+)?{_IDENTIFIER}\s*(?:\([^()]*\)\s*)?as\s*(?:not\s+)?(?:materialized\s*)?\("
QUERY_START = rf"select\b|values\s*\(|{_CTE_START}"
"""A pattern for the first words of a query."""
_SET_OPERATORS = "union|intersect|except"

# SQLite reads the first words of a sentence as an alias or an operator, so it fails a little after the query's end.
_MAX_MISREAD_TOKENS = 3

# Words that go on with a query, in SQLite or in a dialect that a model may confuse with it.
_CONTINUATIONS = (
    "select|from|where|group|having|order|limit|offset|union|intersect|except|minus|join|inner|left|right|full|outer"
    "|cross|natural|on|using|and|or|not|in|is|like|ilike|between|as|asc|desc|nulls|collate|escape|over|window|filter"
    "|fetch|top|qualify|case|when|then|else|end|by|with|for|interval|distinct|all|isnull|notnull"
)
_CONTINUES_QUERY = re.compile(rf"(?:{_CONTINUATIONS})\b|[,()*=<>+/%|.!'\"-]", re.IGNORECASE)
_MARKUP = re.compile(
    r"""
      <\|\w+\|> | <\uff5c | </\w+> | <(?:eos|end_of_turn|br\s*/?)> | \[/\w+\] | \#+\s | \*\*\w | ``` | \"\"\" | ={3}
    | (?:->|=>|//)\s | [^\w\x00-\x7f] | [.!`"}]+\s*\Z | \([A-Za-z][a-z]+:?(?:\ [a-z']+){2}
    | (?!(?i:select)\b)[A-Za-z]\w*(?:\ \w+)?:(?:\s|\Z)
    """,
    re.VERBOSE,
)
_MARKUP_LINE = re.compile(r"[-*>]\ +[A-Za-z`*]|\d+[.)]\ |\|\ |\+-|[{\[]|<\w+>|\(\d+\ row|OK\b")
_SENTENCE = re.compile(r"(?:I|A|[A-Z][a-z]+)(?:['’][a-z]+)?(?:,?\ +[A-Za-z]|[.!?]+(?:\s|\Z)|\s*\Z)|[^\x00-\x7f]")
_JOINED_CLAUSE = re.compile(
    r", (?:which|that|so|and|but) [a-z]|(?:and|as|so|but|where|in) (?:it|this|that|these|which|you|we|I)[ ',]"
)
_TALKS_TO_READER = re.compile(r"[A-Za-z ,']*\b(?:this|that|it|you|we|the)\b")
_PLAIN_WORDS = re.compile(r"[A-Za-z][a-z'’]*(?:,?\ [a-zI][a-z'’]*){2,}(?![\w.(]\w)")
_ENDS_AS_SENTENCE = re.compile(r"[^\n]*?[A-Za-z][.!?:](?:\s|\Z)")
_HAS_OPERATOR = re.compile(r"\S+(?:\ \S+)?\ *[=<>]")
_COLUMN_OR_CALL = re.compile(r"\w+(?:\.\w|\()")


def cut_query(text: str, dialect: DialectName = "sqlite") -> str | None:
    """Return the query with which the text starts, without any prose after it. Return None if it is not valid."""
    statement = text[: _find_semicolon(text, dialect)]
    tokens = tokenize_sql(statement, dialect)
    for end in chain([len(statement)], _list_ends(text, tokens, dialect)):
        if is_valid_query(query := to_one_line(text[:end], dialect), dialect):
            return _remove_sign_off(query, dialect)
    return None


def take_first_statement(text: str, dialect: DialectName = "sqlite") -> str:
    """Return the text up to its first semicolon, on one line."""
    return to_one_line(text[: _find_semicolon(text, dialect)], dialect)


def is_valid_query(sql: str, dialect: DialectName = "sqlite") -> bool:
    """Return whether the text is a query whose syntax seems right. The query is not run."""
    # PostgreSQL allows parentheses around the members of a set operation.
    is_set_operation = dialect == "postgres" and re.search(rf"\)\s*(?:{_SET_OPERATORS})\b", sql, re.IGNORECASE)
    start = sql.lstrip("( ") if is_set_operation else sql
    return bool(re.match(QUERY_START, start, re.IGNORECASE)) and not _find_syntax_error(sql, dialect)


def _find_semicolon(text: str, dialect: DialectName) -> int:
    return next((token.start for token in tokenize_sql(text, dialect) if token.text == ";"), len(text))


def _remove_sign_off(query: str, dialect: DialectName) -> str:
    """Remove an ending that SQLite would misread: "Thanks" as a table's alias, or a full stop as a decimal point."""
    *earlier, last = tokenize_sql(query, dialect)
    if last.text.endswith(".") and earlier[-1].lower in ("=", "!=", "<>", "<", ">", "<=", ">=", "limit", "by"):
        return query[:-1]
    is_sign_off = (
        (_SENTENCE.match(last.text) or _MARKUP.match(last.text))
        and not _CONTINUES_QUERY.match(last.text)
        and not (dialect == "postgres" and last.lower in syntax.KEYWORDS)
        and all(token.unquoted.lower() != last.lower for token in earlier)
        and is_valid_query(query[: last.start], dialect)
    )
    return query[: last.start].rstrip() if is_sign_off else query


def _list_ends(text: str, tokens: Sequence[Token], dialect: DialectName) -> Iterator[int]:
    """Yield the places near the syntax error at which prose begins, the likeliest first."""

    def has_syntax_error(token: Token) -> bool:
        return _find_syntax_error(text[: token.stop], dialect) not in (None, "incomplete input")

    if not tokens:
        return
    failure = min(bisect_left(tokens, True, key=has_syntax_error), len(tokens) - 1)
    line_start = text.rfind("\n", 0, tokens[failure].start)
    first_on_line = next(token for token in tokens if token.start > line_start)
    nearby = tokens[max(failure - _MAX_MISREAD_TOKENS, 1) : failure + 1]
    line_starts = [token for token in (first_on_line, *nearby) if _starts_line(text, token.start)]

    for token in line_starts:
        if _is_prose_line(text[token.start :]):
            # The query may have been written as a sentence, with a full stop.
            yield len(text[: token.start].rstrip().removesuffix("."))
    for token in nearby:
        if token.text.endswith(".") and not text[token.stop : token.stop + 1].strip():
            rest = text[token.stop :].lstrip()
            if not rest or _is_prose_line(rest):
                yield token.stop - 1
    for token in nearby:
        rest = text[token.start :]
        if _MARKUP.match(rest) and not (
            token.kind == "word" and token is not tokens[failure] and _may_start_inside_query(rest)
        ):
            yield token.start
    yield from (token.start for token in nearby if _JOINED_CLAUSE.match(text, token.start))
    for pattern in (_SENTENCE, _PLAIN_WORDS):
        for token in nearby[-2:]:
            rest = text[token.start :]
            if pattern.match(rest) and _is_prose_line(rest):
                yield token.start


def _may_start_inside_query(rest: str) -> bool:
    """Return whether a label of two words, as in `age Answer:`, may begin with the query's own last word."""
    first, _, following = rest.partition(" ")
    return not first.endswith(":") and (following[:1].isupper() or not first.istitle())


def _starts_line(text: str, position: int) -> bool:
    return text[:position].rstrip(" \t").endswith("\n")


def _is_prose_line(text: str) -> bool:
    """Return whether text that follows a query is something other than more SQL, which may be misspelt."""
    if _MARKUP.match(text) or _MARKUP_LINE.match(text):
        return True
    if _CONTINUES_QUERY.match(text):
        return bool(_PLAIN_WORDS.match(text) and (_ENDS_AS_SENTENCE.match(text) or _TALKS_TO_READER.match(text)))
    if _HAS_OPERATOR.match(text) or _COLUMN_OR_CALL.match(text):
        return False
    first_word, *others = text.partition("\n")[0].split()
    if others and re.fullmatch(_CONTINUATIONS, others[0], re.IGNORECASE) and not _ENDS_AS_SENTENCE.match(text):
        return bool(_PLAIN_WORDS.match(text)) and others[0] != "by"
    return not (first_word.isupper() and len(first_word) > 1) or bool(_ENDS_AS_SENTENCE.match(text))


def _find_syntax_error(sql: str, dialect: DialectName) -> str | None:
    """Return the complaint about the text's syntax, in SQLite's words, or None if there is none."""
    if dialect == "postgres":
        return syntax.find_syntax_error(sql)
    try:
        _get_parser(threading.get_ident()).execute(sql)
    except (sqlite3.Error, ValueError) as error:
        complaint = re.search("syntax error|incomplete input|unrecognized token", str(error))
        return complaint[0] if complaint else None
    return None


@lru_cache(maxsize=16)
def _get_parser(thread_id: int) -> sqlite3.Connection:
    """Return a connection that runs nothing. Each thread reuses one, because connecting is slower than parsing."""
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    connection.set_authorizer(lambda *_: sqlite3.SQLITE_DENY)
    return connection
