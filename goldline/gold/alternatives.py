"""Several equally right gold queries for one question: how a file writes them, and how a dataset stores them.

A file gives a list, or uses the notation of Defog's sql-eval:

    SELECT {name, id}, count(*) FROM t GROUP BY {}; SELECT name, total FROM totals

Semicolons separate queries, `{name, id}` is any non-empty choice of those columns, and `{}` repeats the choice.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import combinations, islice, pairwise, product

from goldline.gold.sql_text import to_one_line, tokenize_sql

MAX_GOLDS = 128
"""The most queries that one question may have. Each is audited and gets a test suite. Seven columns give 127."""

# The first alternative skips the comments, strings and quoted names of both SQLite and PostgreSQL.
_PUNCTUATION = re.compile(
    r"""
      --[^\n]* | /\*.*?(?:\*/|\Z)
    | \b[eE]'(?:[^'\\]|\\.|'')*+' | '[^']*'? | "[^"]*"? | `[^`]*`? | \[[^\]\['"]*\]
    | (?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z)
    | (?P<mark>[;,{}()\[\]])
    """,
    re.VERBOSE | re.DOTALL,
)
_LIST_START = re.compile(r"""\s*\[\s*(?:["'\]]|null\b|None\b)""")
_COLUMN_ALIAS = re.compile(r"""\s+as\s+(?:\w+|"[^"]*")$""", re.IGNORECASE)
_BEFORE_COLUMNS = re.compile(r"(?:\b(?:select|distinct|all|by)|[,)])$", re.IGNORECASE)
_QUERY_STARTS = ("select", "with", "values", "(")


class NotationError(ValueError):
    """A gold is written as a list or with braces, but its queries can't be listed."""


@dataclass(frozen=True)
class OtherGold:
    """One of a question's gold queries, besides the primary one, which is the training target."""

    sql: str
    answer: str | None = None
    """Its answer as JSON. It is None if the query is not accepted, and then the query counts only for leaks."""
    test_suite: str | None = None


def write_other_golds(golds: Sequence[OtherGold]) -> str | None:
    """Return a value of the column `other_golds`, which is null for a question with one gold."""
    return json.dumps(list(map(asdict, golds)), separators=(",", ":")) if golds else None


def read_other_golds(text: str | None) -> list[OtherGold]:
    """Read a value of the column `other_golds`."""
    return [OtherGold(**fields) for fields in json.loads(text)] if text else []


def expand_gold(text: str) -> list[str]:
    """List the distinct queries that a record's gold stands for, in order. One plain query is returned unchanged.

    Raises `NotationError` if a list or a pair of braces is malformed, or if there are more than `MAX_GOLDS` queries.
    """
    items = _read_list(text) if _LIST_START.match(text) else [text]
    queries = (query for item in items for part in _split_queries(item) for query in _expand_choices(part))
    golds = list(islice(queries, MAX_GOLDS + 1))
    if len(golds) > MAX_GOLDS:
        raise _make_limit_error()
    return list(dict.fromkeys(golds))


def list_gold_queries(text: str | None) -> list[str]:
    """Return what `expand_gold` does, or the text itself if it can't be expanded. The audit reports that fault."""
    try:
        return expand_gold(text) if text else []
    except NotationError:
        return [text or ""]


def _make_limit_error() -> NotationError:
    return NotationError(f"The gold stands for more than {MAX_GOLDS} queries. Give fewer queries or column choices.")


def _read_list(text: str) -> list[str]:
    """Read a list of queries as JSON, or as Python prints it, which is how pandas writes one to a CSV file."""
    items: object = None
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns about an unknown escape, such as \d.
        try:
            items = json.loads(text, strict=False)
        except ValueError:
            # Python would join two strings that have no comma between them, as NumPy prints them.
            items = ast.literal_eval(re.sub(r"""(?<=['"])\r?\n (?=['"])""", ", ", text.strip()))
    if not isinstance(items, list) or not all(isinstance(item, str | None) for item in items):
        raise NotationError('The gold starts like a list, but is not a list of queries. Write it as ["...", "..."].')
    if any(re.search("[\ud800-\udfff]", item or "") for item in items):
        raise NotationError("A query in the gold's list holds half of a surrogate pair, which is not valid text.")
    return [item for item in items if item and item.strip()]


def _find_marks(sql: str, marks: str) -> Iterator[re.Match[str]]:
    """Yield each place where one of these characters is punctuation, and not part of a string, name or comment."""
    return (match for match in _PUNCTUATION.finditer(sql) if match["mark"] and match["mark"] in marks)


def _split_at(text: str, separators: Iterable[re.Match[str]]) -> list[str]:
    positions = [-1, *(separator.start() for separator in separators), len(text)]
    return [text[start + 1 : stop].strip() for start, stop in pairwise(positions)]


def _split_queries(text: str) -> list[str]:
    """Split text at its semicolons if every part is a query. Other statements stay together, and fail the audit."""
    if ";" not in text:
        return [text]
    parts = [part for part in _split_at(text, _find_marks(text, ";")) if tokenize_sql(part)]
    are_queries = all(tokenize_sql(part)[0].lower in _QUERY_STARTS for part in parts)
    return parts if are_queries and len(parts) > 1 else [text]


def _expand_choices(sql: str) -> Iterator[str]:
    """Yield a query for each way to choose columns from each pair of braces. Single columns come first."""
    braces = list(_find_marks(sql, "{}")) if "{" in sql else []
    if "".join(brace[0] for brace in braces) != "{}" * (len(braces) // 2):
        raise NotationError("The gold's braces don't come in pairs. Write each choice of columns as {a, b}.")
    groups = [sql[left.end() : right.start()].strip() for left, right in zip(braces[::2], braces[1::2], strict=True)]
    if len(groups) > MAX_GOLDS:
        raise _make_limit_error()
    if groups and not groups[0]:
        raise NotationError("The gold's {} repeats a choice of columns, but no choice such as {a, b} comes before it.")
    for left, right in zip(braces[::2], braces[1::2], strict=True):
        # A template's placeholder must not become a column, which would turn `id = {id}` into `id = id`.
        if not _BEFORE_COLUMNS.search(to_one_line(sql[: left.start()])):
            text = sql[left.start() : right.end()]
            raise NotationError(f"The gold has {text} where no list of columns can stand. Put a value in its place.")
    for choices in product(*(_list_choices(group) for group in groups if group)):
        remaining, parts, position = iter(choices), [], 0
        for group, left, right in zip(groups, braces[::2], braces[1::2], strict=True):
            if group:
                columns = chosen = next(remaining)
            else:
                columns = tuple(_COLUMN_ALIAS.sub("", column) for column in chosen)
            parts += [sql[position : left.start()], ", ".join(columns)]
            position = right.end()
        yield "".join([*parts, sql[position:]])


def _list_choices(group: str) -> list[tuple[str, ...]]:
    """List the non-empty subsets of the columns between two braces. A column may be a call with its own commas."""
    commas, depth = [], 0
    for mark in _find_marks(group, ",()[]"):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if mark[0] == "," and depth == 0:
            commas.append(mark)
    columns = list(filter(None, _split_at(group, commas)))
    if not columns:
        raise NotationError("The gold has a choice with no column in it. Write it as {a, b}.")
    if 2 ** len(columns) - 1 > MAX_GOLDS:
        raise _make_limit_error()
    return [choice for size in range(1, len(columns) + 1) for choice in combinations(columns, size)]
