"""Find the rows that tie under a query's ORDER BY.

The query is run twice with all its output columns added as tie-breakers, first ascending and then descending.
A group of ties ends at each position up to which the two results hold the same rows. This way SQLite's own rules
for sort keys, collations and NULLs decide, and the query doesn't have to be parsed.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from goldline.gold.answers import Answer, Row
from goldline.gold.sql_text import tokenize_sql


def make_tie_breakers(column_count: int, descending: bool, has_collations: bool) -> list[str]:
    """Return ORDER BY terms that sort by every output column, so that only identical rows still tie."""
    collation = " COLLATE BINARY" if has_collations else ""
    direction = " DESC" if descending else ""
    return [f"{position}{collation}{direction}" for position in range(1, column_count + 1)]


def break_ties(sql: str, terms: Sequence[str]) -> str:
    """Append terms to the query's outermost ORDER BY, adding that clause if there is none."""
    tokens = tokenize_sql(sql)
    outer_keywords = {token.lower: index for index, token in enumerate(tokens) if token.depth == 0}
    preceding_token = tokens[outer_keywords["limit"] - 1] if "limit" in outer_keywords else tokens[-1]
    separator = "," if "order" in outer_keywords else " ORDER BY"
    return f"{sql[: preceding_token.stop]}{separator} {', '.join(terms)}{sql[preceding_token.stop :]}"


def mark_ties(answer: Answer, sql: str, run: Callable[[str], Answer | None], has_collations: bool) -> Answer:
    """Return the answer of `sql` with its `ties` filled in. `run` runs a query, and returns None if that fails."""
    if answer.ties is None or len(answer.rows) < 2:
        return answer
    column_count = len(answer.columns)
    ascending = run(break_ties(sql, make_tie_breakers(column_count, descending=False, has_collations=has_collations)))
    descending = run(break_ties(sql, make_tie_breakers(column_count, descending=True, has_collations=has_collations)))
    if not ascending or not descending or not len(ascending.rows) == len(descending.rows) == len(answer.rows):
        return answer
    return replace(answer, ties=_measure_tie_groups(ascending.rows, descending.rows))


def _measure_tie_groups(ascending: Sequence[Row], descending: Sequence[Row]) -> tuple[int, ...]:
    """Return the size of each group of tied rows, given the same result with its ties broken both ways."""
    sizes = []
    start = 0
    unmatched: Counter[Row] = Counter()
    for stop, (ascending_row, descending_row) in enumerate(zip(ascending, descending, strict=True), 1):
        if ascending_row != descending_row:
            for row, change in ((_round_floats(ascending_row), 1), (_round_floats(descending_row), -1)):
                unmatched[row] += change
                if not unmatched[row]:
                    del unmatched[row]
        if not unmatched or stop == len(ascending):
            sizes.append(stop - start)
            start = stop
    return tuple(sizes)


def _round_floats(row: Row) -> Row:
    # A different ORDER BY can lead to a different query plan, which adds floats in a different order.
    return tuple(float(f"{cell:.11e}") if isinstance(cell, float) and cell % 1 else cell for cell in row)
