"""Extract the SQL query from a model's reply.

The choice depends on the reply alone, and only the chosen query is ever run, so offering several gains nothing.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from goldline.gold.query_end import QUERY_START, cut_query, is_valid_query, take_first_statement
from goldline.gold.sql_text import DialectName

# These bound the work on a reply that repeats itself without end.
_MAX_STARTS = 20
_MAX_CLOSERS = 50

_REASONING_TAGS = "think|thinking|reasoning|reason|thought|scratchpad"
_REASONING_END = rf"</(?:{_REASONING_TAGS})>|\[/THINK\]|<\|channel\|>final<\|message\|>"
_LEADING_REASONING = re.compile(rf"\A.*(?:{_REASONING_END})", re.DOTALL | re.IGNORECASE)
_REASONING = re.compile(rf"<({_REASONING_TAGS})>.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_ANSWER_TAG = re.compile(r"<((?:final_?)?(?:answer|sql|solution|query))>(.*?)(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_CODE_BLOCK = re.compile(
    r"(```+|~~~+)(?:(?!select\b|with\b)[\w+-]*[ \t]*\r?\n|(?:postgre|pg|p)?sql(?:ite)?\b|postgres\b)?(.*?)(?:\1|\Z)",
    re.DOTALL | re.IGNORECASE,
)
_QUOTED_TEXT = re.compile(r"'[^']*'|\"[^\"]*\"")
_BLOCK_QUOTE = re.compile(r"^[ \t]*> ?", re.MULTILINE)
_START = re.compile(rf"\b(?={QUERY_START})", re.IGNORECASE)
_START_OF_LINE = re.compile(rf"^[ \t]*(?={QUERY_START})", re.IGNORECASE | re.MULTILINE)
_INSIDE_QUERY = re.compile(r"(?:\b(?:union(?:\s+all)?|intersect|except)|\()\s*\Z", re.IGNORECASE)
_OPENS_SET_OPERATION = re.compile(r"(?<![^\n`])\(+\s*\Z|(?<=: )\(+\s*\Z")
_FROM = re.compile(r"(?:\b|\\n)from\b", re.IGNORECASE)
_JSON_START = re.compile(r'[{\[]\s*["{]')
_QUERY_KEY = re.compile("sql|query|answer", re.IGNORECASE)
_CLOSER_BY_OPENER = {mark: mark for mark in ('"""', "**", "*", "`", '"', "'", "$")} | {"“": "”", "{": "}", "[": "]"}
_ESCAPE = re.compile(r"\\([nrt\"'\\])")


def extract_sql(reply: str, dialect: DialectName = "sqlite") -> str:
    """Return a reply's query on one line, without the markup, JSON or prose around it. Return "" if there is none.

    Text after the query is removed only if it looks like prose, so a broken query stays broken.
    """
    statement = take_first_statement(reply, dialect)
    if is_valid_query(statement, dialect) and "```" not in _QUOTED_TEXT.sub("", reply):
        return cut_query(reply, dialect) or statement

    text = _LEADING_REASONING.sub("", _REASONING.sub("\n", reply))
    if (value := _find_json_query(text, dialect)) is not None:
        text = value
    return _find_query(_strip_markup(text), dialect)


def _find_query(text: str, dialect: DialectName) -> str:
    """Return the likeliest query in plain text. If it is broken, it is returned as it stands."""
    statement = take_first_statement(text, dialect)
    if statement[:1] + statement[-1:] == "()" and is_valid_query(inside := statement[1:-1].strip(), dialect):
        return inside
    starts = _find_starts(text, dialect)
    if not starts:
        return statement

    def has_table(start: int) -> bool:
        end = min((other for other in starts if other > start), default=len(text))
        return text[start] in "wW" or bool(_FROM.search(text, start, end))

    # Prose can read as a query without a table, as in "a SELECT statement".
    start = next(filter(has_table, starts), starts[0])
    if query := _read_query(text, start, dialect):
        return query
    # A sentence can also name the keywords, as in "use SELECT and FROM:".
    if text[:start].rpartition("\n")[2].strip():
        queries = (_read_query(text, other, dialect) for other in starts if other > start and has_table(other))
        query = next(filter(None, queries), None)
    return query or take_first_statement(text[start:], dialect)


def _find_json_query(text: str, dialect: DialectName) -> str | None:
    """Return the text of the query in the reply's JSON, such as a tool call. Return None if no JSON has one."""
    first_query = _START_OF_LINE.search(text)
    found: list[tuple[str, str]] = []
    end = 0
    for match in islice(_JSON_START.finditer(text), _MAX_STARTS):
        # JSON that follows a query is a part of it, or its result.
        if match.start() >= end and (not first_query or match.start() < first_query.start()):
            with suppress(ValueError, RecursionError):
                value, end = json.JSONDecoder(strict=False).raw_decode(text, match.start())
                found += _list_json_queries("", value, dialect)
    if first_query and first_query.start() >= end:
        return None
    named = [value for key, value in found if _QUERY_KEY.search(key)]
    whole = [value for _, value in found if is_valid_query(take_first_statement(value, dialect), dialect)]
    choices = [value for value in named if value in whole] or named or whole or [value for _, value in found]
    return choices[-1] if choices else None


def _list_json_queries(key: str, value: object, dialect: DialectName) -> Iterator[tuple[str, str]]:
    """Yield each string in a JSON value that may hold a query, with the key that it is stored under."""
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from _list_json_queries(inner_key, inner, dialect)
    elif isinstance(value, list) and all(isinstance(line, str) for line in value):
        yield from _list_json_queries(key, "\n".join(value), dialect)
    elif isinstance(value, list):
        for inner in value:
            yield from _list_json_queries(key, inner, dialect)
    elif isinstance(value, str) and _START.search(value):
        # A tool call's arguments are JSON within a string.
        yield key, (_find_json_query(value, dialect) or value)


def _strip_markup(text: str) -> str:
    """Return the content of the answer tag or code block that holds the query, if there is one."""
    # A model that corrects itself means its last query. Other tags and blocks hold sample output or the schema.
    if tagged := [content for _, content in _ANSWER_TAG.findall(text) if _START.search(content)]:
        text = tagged[-1]
    if not _START_OF_LINE.search(text):
        text = _BLOCK_QUOTE.sub("", text)
    blocks: list[str] = [content for _, content in _CODE_BLOCK.findall(text) if content.strip()]
    if query_blocks := [block for block in blocks if _START_OF_LINE.search(block)]:
        return query_blocks[-1]
    outside_blocks = _CODE_BLOCK.sub("\n\n", text)
    if blocks and not _START_OF_LINE.search(outside_blocks):
        mentions = [part for part in (outside_blocks, *blocks) if _START.search(part)]
        return (mentions or blocks)[-1]
    return outside_blocks


def _find_starts(text: str, dialect: DialectName) -> list[int]:
    """List where a query may start, the likeliest place first. A subquery is no such place."""
    starts: list[int] = []
    for match in islice(_START.finditer(text), _MAX_STARTS):
        before = text[: match.start()]
        follows_cte = before.rstrip().endswith(")") and any(text[start] in "wW" for start in starts)
        if not _INSIDE_QUERY.search(before[-40:]) and not follows_cte:
            starts.append(match.start())
        elif dialect == "postgres" and not starts and (opening := _OPENS_SET_OPERATION.search(before[-40:])):
            starts.append(match.start() - len(opening[0]))

    def rank(start: int) -> tuple[bool, bool, bool]:
        word = text[start : start + 4]
        line = text[:start].rpartition("\n")[2]
        return word.istitle(), bool(line.strip()), word.islower()

    return sorted(starts, key=rank)


def _read_query(text: str, start: int, dialect: DialectName) -> str | None:
    """Return the valid query at `start`, which ends at its closing delimiter or where prose begins."""
    before, rest = text[:start].rstrip(" "), text[start:]
    opener = next((opener for opener in _CLOSER_BY_OPENER if before.endswith(opener)), None)
    if opener == "*":
        # The same mark may be a bullet, or stand in the query, so only one at the end of the query's line counts.
        rest = re.sub(r"(?<! )\*$", "", rest, count=1, flags=re.MULTILINE)
    elif opener:
        closers = re.finditer(rf"(?<!\\){re.escape(_CLOSER_BY_OPENER[opener])}(?![\w'])", rest)
        for closer in islice(closers, _MAX_CLOSERS):
            content = rest[: closer.start()]
            if opener in "\"'":
                content = _ESCAPE.sub(lambda escape: " " if escape[1] in "nrt" else escape[1], content)
            if query := cut_query(content, dialect):
                return query
    return cut_query(rest, dialect)
