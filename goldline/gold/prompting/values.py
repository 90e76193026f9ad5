"""Find the cell values that a question mentions, so that a prompt can show how the database spells them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, TypeAlias

from goldline.gold.answers import Cell
from goldline.gold.catalog import Column, Table
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import quote_name

MAX_CELLS = 20_000_000
"""How many cells of a database are read. Its text columns get equal shares, from their first rows."""
MAX_VALUES = 300_000
"""How many distinct values of a database are indexed. What a column leaves of its share goes to the others."""
MAX_VALUE_CHARACTERS = 100

_MAX_PHRASE_WORDS = 12
_MAX_QUESTION_WORDS = 500
_MAX_VALUES_PER_WORD = 10
"""A word that occurs in more values than this doesn't point to any one of them."""
_MIN_PARTIAL_CHARACTERS = 4

# Chinese and Japanese are written without spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
# "cities" and "movies" can't be told apart, so "movie" is changed as they are.
_PLURAL = re.compile(r"(?<=\w\w)ies?\b|(?<=\w\w\w)s\b")
_ACCENT = re.compile("[\u0300-\u036f]")
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a all an and any are as at be by can do each find for from give has have how i in is it list many me more
        most no not of on one or s show than that the their there to us was were what when where which who with""",
    )
)

Phrase: TypeAlias = tuple[str, ...]


class CellValue(NamedTuple):
    """A text value, and the column that holds it."""

    table: Table
    column: Column
    text: str


@dataclass
class _ColumnValues:
    """The distinct values that have been read from a column, and whether they are all that it has."""

    table: Table
    column: Column
    cells: Sequence[Cell]
    is_complete: bool


class ValueIndex:
    """The short text values of a database's tables, by their words."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._values: defaultdict[Phrase, list[CellValue]] = defaultdict(list)
        self.incomplete_columns: list[str] = []
        """The columns that may have values which are not indexed, each as `table.column`."""
        for values in _read_values(sandbox):
            if not values.is_complete:
                self.incomplete_columns.append(f"{values.table.name}.{values.column.name}")
            # Sorting makes the result independent of the order in which a server happens to return the values.
            for text in sorted(cell for cell in values.cells if isinstance(cell, str) and cell.isprintable()):
                if phrase := _split_phrase(text):
                    self._values[phrase].append(CellValue(values.table, values.column, text))
        self._phrases_by_word: defaultdict[str, list[Phrase]] = defaultdict(list)
        for phrase in self._values:
            for word in set(phrase):
                if len(self._phrases_by_word[word]) <= _MAX_VALUES_PER_WORD:
                    self._phrases_by_word[word].append(phrase)
        tables = sandbox.catalog.tables
        names = [table.name for table in tables] + [column.name for table in tables for column in table.columns]
        self._schema_words = {word for name in names for word in _split_phrase(name)}

    def find(self, question: str, count: int) -> list[CellValue]:
        """Return up to `count` values that the question mentions: whole ones first, and among those the longest.

        Case, accents, punctuation and plurals are ignored. Every phrase gets one value before any gets a second.
        """
        words = _split_phrase(question)[:_MAX_QUESTION_WORDS]
        whole = self._find_whole(words, set(_WORD.findall(question)))
        phrases = [*whole, *self._find_partial(words, {word for phrase in whole for word in phrase})]
        ranked = []
        for rank, phrase in enumerate(phrases):
            values = sorted(self._values[phrase], key=lambda value: -_count_named_words(value, words))
            ranked += [((rank >= len(whole), turn, rank), value) for turn, value in enumerate(values)]
        return [value for _, value in sorted(ranked, key=lambda pair: pair[0])[:count]]

    def _find_whole(self, words: Phrase, written_words: set[str]) -> list[Phrase]:
        """Return the values' phrases that occur in the question. A stop word counts only in capitals, as `IN` does."""
        spans = (
            words[start:stop]
            for start in range(len(words))
            for stop in range(start + 1, min(start + _MAX_PHRASE_WORDS, len(words)) + 1)
        )
        found = [
            phrase
            for phrase in dict.fromkeys(spans)
            if phrase in self._values and (not _STOP_WORDS.issuperset(phrase) or phrase[0].upper() in written_words)
        ]
        return sorted(found, key=lambda phrase: -_count_characters(phrase))

    def _find_partial(self, words: Phrase, used_words: set[str]) -> list[Phrase]:
        """Return the phrases of which the question has a rare word and half, as "Alameda" is of "Alameda County"."""
        shares = {}
        for word in dict.fromkeys(words):
            phrases = self._phrases_by_word.get(word, [])
            is_common = word in _STOP_WORDS or word in self._schema_words or len(phrases) > _MAX_VALUES_PER_WORD
            if len(word) >= _MIN_PARTIAL_CHARACTERS and word not in used_words and not is_common:
                for phrase in phrases:
                    mentioned = [part for part in phrase if part in words]
                    shares[phrase] = _count_characters(mentioned) / _count_characters(phrase)
        return sorted((phrase for phrase, share in shares.items() if share >= 0.5), key=lambda phrase: -shares[phrase])


def _read_values(sandbox: Sandbox) -> list[_ColumnValues]:
    """Return the distinct short text values of each column. Views are left out, since any one may be slow to read."""
    columns = [
        _ColumnValues(table, column, column.enum_values, is_complete=bool(column.enum_values))
        for table in sandbox.catalog.tables
        for column in table.columns
        if not table.is_view and _may_hold_words(column)
    ]
    row_limit = MAX_CELLS // max(len(columns), 1)
    has_more_rows = cache(partial(_has_more_rows, sandbox, row_limit))
    # The columns that outgrow an equal share are read again, and divide what the others have left.
    pending = [values for values in columns if not values.is_complete]
    remaining = MAX_VALUES
    for _ in range(2):
        outgrown = []
        for index, values in enumerate(pending):
            share = min(len(values.cells) + remaining // (len(pending) - index), sandbox.limits.rows - 1)
            # An error may come from a time limit, or a collation or a module that this connection lacks.
            with suppress(QueryError):
                cells = _read_column(sandbox, values.table, values.column, row_limit, share + 1)
                remaining -= len(cells[:share]) - len(values.cells)
                values.cells = cells[:share]
                if len(cells) > share:
                    outgrown.append(values)
                else:
                    values.is_complete = not has_more_rows(values.table.quoted)
        pending = outgrown
    return columns


def _may_hold_words(column: Column) -> bool:
    """Return whether a column is of a text type, or is one of SQLite's that has no type or the usual misnomer."""
    return column.affinity == "text" or bool(column.enum_values) or column.type.lower() in ("", "string")


def _read_column(sandbox: Sandbox, table: Table, column: Column, row_limit: int, value_limit: int) -> list[Cell]:
    sql = f"""
        SELECT DISTINCT value
        FROM (
            SELECT source.{quote_name(column.name)} AS value FROM {table.quoted} AS source LIMIT {row_limit:d}
        ) AS cells
        WHERE length(value) <= {MAX_VALUE_CHARACTERS}
        LIMIT {value_limit:d}"""
    return [value for (value,) in sandbox.run(sql).rows]


def _has_more_rows(sandbox: Sandbox, row_limit: int, quoted_table: str) -> bool:
    return bool(sandbox.run(f"SELECT 1 FROM {quoted_table} LIMIT 1 OFFSET {row_limit:d}").rows)


def _split_phrase(text: str) -> Phrase:
    """Split text into words, without case, accents or the endings of English plurals."""
    plain = text.lower() if text.isascii() else _ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return tuple(_WORD.findall(_PLURAL.sub(lambda ending: "" if ending[0] == "s" else "y", plain)))


def _count_characters(words: Sequence[str]) -> int:
    return sum(map(len, words))


def _count_named_words(value: CellValue, words: Phrase) -> int:
    """Count the words of a value's table and column that the question has too."""
    return len(set(_split_phrase(f"{value.table.name} {value.column.name}")).intersection(words))
