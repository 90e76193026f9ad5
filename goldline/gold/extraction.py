"""Extract the SQL query from a model's reply."""

import re
import sqlite3
import threading
from functools import lru_cache

from goldline.gold.sql_text import to_one_line, tokenize_sql

_REASONING_TAGS = "think|thinking|reasoning|reason|thought|scratchpad"
_CLOSED_REASONING = re.compile(rf"\A.*</(?:{_REASONING_TAGS})>", re.DOTALL | re.IGNORECASE)
_UNCLOSED_REASONING = re.compile(rf"<(?:{_REASONING_TAGS})>.*", re.DOTALL | re.IGNORECASE)
_ANSWER_TAG = re.compile(r"<(answer|sql|solution)>(.*?)(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_CODE_BLOCK = re.compile(
    r"```(?:(?!select\b|with\b)[\w+-]*[ \t]*\r?\n|sql(?:ite)?\b)?(.*?)(?:```|\Z)", re.DOTALL | re.IGNORECASE
)
_QUOTED_TEXT = re.compile(r"'[^']*'|\"[^\"]*\"")
_IDENTIFIER = r'(?:\w+|"[^"]*"|`[^`]*`|\[[^\]]*\])'
_CTE_START = rf"with\s+(?:recursive\s+)?{_IDENTIFIER}\s*(?:\([^()]*\)\s*)?as\s*(?:not\s+)?(?:materialized\s*)?\("
_QUERY_START = rf"select\b|values\s*\(|{_CTE_START}"
_QUERY_AT_LINE_START = re.compile(rf"^[ \t]*(?={_QUERY_START})", re.IGNORECASE | re.MULTILINE)
_QUERY_IN_CAPITALS = re.compile(r"\b(?=SELECT\b|WITH\b)")
_QUERY_AFTER_COLON = re.compile(rf":\s*`?(?={_QUERY_START})", re.IGNORECASE)
_PROSE_LINE = re.compile(r"\n\s*(?=[A-Z][a-z]+[ :,]|\*\*|#|[-*] |\d\. )")


def extract_sql(reply: str) -> str:
    """Return a reply's query on one line, without reasoning tags, code fences or prose. Return "" if there is none.

    Trailing lines are removed only if they look like prose and the rest is valid SQL, so a broken query stays broken.
    """
    statement = _take_first_statement(reply)
    if _is_valid_query(statement) and "```" not in _QUOTED_TEXT.sub("", reply):
        return statement

    text = _strip_markup(reply)
    candidates = [
        _take_from(text, match.end())
        for pattern in (_QUERY_AT_LINE_START, _QUERY_IN_CAPITALS, _QUERY_AFTER_COLON)
        if (match := pattern.search(text))
    ]
    for candidate in (text, *candidates):
        prose_starts = [match.start() for match in _PROSE_LINE.finditer(candidate)]
        for end in (len(candidate), *reversed(prose_starts)):
            statement = _take_first_statement(candidate[:end])
            if _is_valid_query(statement):
                return statement
    return _take_first_statement(candidates[0] if candidates else text)


def _strip_markup(reply: str) -> str:
    """Remove the reasoning, and return the content of the answer tag or code block if there is one."""
    text = _UNCLOSED_REASONING.sub("", _CLOSED_REASONING.sub("", reply))
    if answer_tags := _ANSWER_TAG.findall(text):
        _, text = answer_tags[-1]
    # A model that corrects itself means its last query. Other blocks hold sample output or the schema.
    blocks: list[str] = [block for block in _CODE_BLOCK.findall(text) if block.strip()]
    query_blocks = [block for block in blocks if _QUERY_AT_LINE_START.search(block)]
    if query_blocks:
        return query_blocks[-1]
    before_blocks = text.partition("```")[0]
    if blocks and not _QUERY_AT_LINE_START.search(before_blocks):
        return blocks[-1]
    return re.split(r"</\w+>", before_blocks)[0]


def _take_from(text: str, start: int) -> str:
    """Return the text from `start` on. If that is the start of `inline code`, stop at the closing backtick."""
    if text[:start].endswith("`"):
        return text[start:].partition("`")[0]
    return text[start:]


def _take_first_statement(text: str) -> str:
    end = next((token.start for token in tokenize_sql(text) if token.text == ";"), len(text))
    return to_one_line(text[:end])


def _is_valid_query(sql: str) -> bool:
    """Return whether the text is a query whose syntax SQLite accepts. The query is not run."""
    if not re.match(_QUERY_START, sql, re.IGNORECASE):
        return False
    try:
        _get_parser(threading.get_ident()).execute(sql)
    except (sqlite3.Error, ValueError) as error:
        return not re.search("syntax error|incomplete input|unrecognized token", str(error))
    return True


@lru_cache(maxsize=16)
def _get_parser(thread_id: int) -> sqlite3.Connection:
    """Return a connection that runs nothing. Each thread reuses one, because connecting is slower than parsing."""
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    connection.set_authorizer(lambda *_: sqlite3.SQLITE_DENY)
    return connection
