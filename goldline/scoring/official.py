"""The marks that Spider's and BIRD's own scorers give at their defaults, quirks included.

Spider's is the execution accuracy of github.com/taoyds/test-suite-sql-eval, on the one database that Spider ships for
each question. BIRD's is EX, as in github.com/bird-bench/mini_dev. Both would run any statement, with the real clock.
Here queries run in the sandbox, so one that writes or exceeds the limits is wrong.

    scorer = OfficialScorer(sandbox)
    marks = scorer.mark(predicted_sql, gold_sql)  # .spider and .bird
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from goldline.gold.answers import Answer, Cell, Row, have_same_rows
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import TextEdit, apply_edits, to_one_line, tokenize_sql

# Enough for a gold and a prediction in each scorer's spelling, so that a gold is run once for all its predictions.
_MAX_CACHED_ANSWERS = 8
_MYSQL_CURRENT_YEAR = re.compile(r"year\s*\(\s*curdate\s*\(\s*\)\s*\)\s*", re.IGNORECASE)
_INVALID_UTF8 = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class OfficialMarks:
    """Whether each benchmark's scorer accepts a prediction. None means that it can't score the question."""

    spider: bool | None = None
    bird: bool | None = None


class OfficialScorer:
    """Marks predictions on one database. Use it from one thread at a time."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self.run = lru_cache(_MAX_CACHED_ANSWERS)(self._run)
        """Return a query's answer or its error. The latest results are kept, because other scores need them too."""

    def mark(self, sql: str | None, gold_sql: str, is_line: bool = False) -> OfficialMarks:
        """Mark a prediction as both scorers would. None stands for a question that the system did not answer.

        Spider's scorer reads only up to the first tab of a prediction that `is_line` of its file.
        """
        spider_sql = sql.partition("\t")[0] if sql and is_line else sql
        return OfficialMarks(self._mark_as_spider(spider_sql, gold_sql), self._mark_as_bird(sql, gold_sql))

    def mark_by_any(self, sql: str | None, golds: Sequence[str], is_line: bool = False) -> OfficialMarks:
        """Mark a prediction against each of a question's golds, and return the best mark of each scorer."""
        marks = [self.mark(sql, gold_sql, is_line) for gold_sql in golds]
        return OfficialMarks(
            spider=max((mark.spider for mark in marks if mark.spider is not None), default=None),
            bird=max((mark.bird for mark in marks if mark.bird is not None), default=None),
        )

    def _run(self, sql: str) -> Answer | QueryError:
        # Python's sqlite3, which both scorers use, takes text with no statement for a query that returns nothing.
        if not tokenize_sql(sql):
            return Answer((), ())
        try:
            return self._sandbox.run(sql)
        except QueryError as error:
            return error

    def _mark_as_spider(self, sql: str | None, gold_sql: str) -> bool | None:
        """Compare the rows as multisets, in any order of columns, with every DISTINCT removed from both queries."""
        gold_sql = _rewrite_as_spider(gold_sql)
        gold = self.run(gold_sql)
        if isinstance(gold, QueryError):
            return None  # The scorer stops with an error.
        if sql is None or not sql.strip():
            return False
        # Early systems wrote `value` for each literal. The scorer replaces those letters even inside a name.
        answer = self.run(_rewrite_as_spider(sql.replace("value", "1")))
        if isinstance(answer, QueryError):
            return False
        is_ordered = "order by" in gold_sql.lower()
        return _are_equal_for_spider(_drop_invalid_utf8(gold.rows), _drop_invalid_utf8(answer.rows), is_ordered)

    def _mark_as_bird(self, sql: str | None, gold_sql: str) -> bool | None:
        """Compare the rows as sets, with their columns in order. A gold that fails makes every prediction wrong."""
        gold = self._run_as_set(gold_sql)
        if isinstance(gold, QueryError):
            return False if gold.check == "error" else None
        return sql is not None and self._run_as_set(sql) == gold

    def _run_as_set(self, sql: str) -> set[Row] | QueryError:
        answer = self.run(sql)
        if isinstance(answer, QueryError) and answer.check == "too-large":
            # Repeated rows don't count, so a result may fit the limits without them.
            answer = self.run(f"SELECT DISTINCT * FROM ({to_one_line(sql, self._sandbox.dialect)}) AS result")
        if isinstance(answer, QueryError):
            return answer
        if any(isinstance(cell, str) and _INVALID_UTF8.search(cell) for row in answer.rows for cell in row):
            return QueryError("error", "BIRD's scorer can't read text that is not UTF-8.")
        return set(answer.rows)


def _rewrite_as_spider(sql: str) -> str:
    """Close up split operators, even in strings, and keep the first statement without any DISTINCT."""
    sql = re.sub("([<>!]) =", r"\1=", sql)
    end = next((token.start for token in tokenize_sql(sql) if token.text == ";"), len(sql))
    removals = [TextEdit(token.start, token.stop, "") for token in tokenize_sql(sql[:end]) if token.lower == "distinct"]
    return _MYSQL_CURRENT_YEAR.sub("2020", apply_edits(sql[:end], removals))


def _drop_invalid_utf8(rows: Sequence[Row]) -> list[Row]:
    return [tuple(_INVALID_UTF8.sub("", cell) if isinstance(cell, str) else cell for cell in row) for row in rows]


def _are_equal_for_spider(gold: list[Row], rows: list[Row], is_ordered: bool) -> bool:
    if gold == rows and all(map(_have_same_types, gold, rows)):
        return True
    if len(gold) != len(rows):
        return False
    # The scorer first compares rows with their cells sorted as text, which can tell 1 from 1.0.
    gold_cells, cells = list(map(_sort_as_text, gold)), list(map(_sort_as_text, rows))
    if not (gold_cells == cells if is_ordered else set(gold_cells) == set(cells)):
        return False
    # Numbering the distinct values makes the comparison exact, where floats would be allowed their rounding.
    numbers: dict[Cell, int] = {}
    gold_numbers, row_numbers = (
        tuple(tuple(numbers.setdefault(cell, len(numbers)) for cell in row) for row in table) for table in (gold, rows)
    )
    return have_same_rows(Answer((), gold_numbers, (1,) * len(gold) if is_ordered else None), Answer((), row_numbers))


def _have_same_types(row: Row, other: Row) -> bool:
    return list(map(type, row)) == list(map(type, other))


def _sort_as_text(row: Row) -> Row:
    return tuple(sorted(row, key=lambda cell: f"{cell!s}{type(cell)}"))
