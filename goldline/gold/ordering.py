"""Which rows tie under a query's ORDER BY.

The query is run twice with all its columns added as last keys, ascending and then descending. The two
results hold the same rows up to a position exactly when no tie of different rows spans it. So SQLite's own
rules for keys, collations and NULLs decide, and the query needs no parsing.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from goldline.gold.answers import Answer, Cell, Row
from goldline.gold.spelling import tokens


def last_keys(width: int, descending: bool, collated: bool = True) -> list[str]:
    """ORDER BY terms that leave only equal rows tied. `collated`: a column may have a collation."""
    return [f"{place}{' COLLATE BINARY' * collated}{' DESC' * descending}" for place in range(1, width + 1)]


def break_ties(sql: str, keys: Sequence[str]) -> str:
    """The query with more keys at the end of its outer ORDER BY, which is added if there is none."""
    found = tokens(sql)
    outer = {token.key: index for index, token in enumerate(found) if token.depth == 0}
    at = found[outer.get("limit", 0) - 1].stop
    return f"{sql[:at]}{',' if 'order' in outer else ' ORDER BY'} {', '.join(keys)}{sql[at:]}"


def with_ties(answer: Answer, sql: str, run: Callable[[str], Answer | None], collated: bool = True) -> Answer:
    """The answer of `sql` with its runs of tied rows. `run` gives the answer of any other query."""
    if answer.ties is None or len(answer.rows) < 2:
        return answer
    up, down = (run(break_ties(sql, last_keys(len(answer.columns), way, collated))) for way in (False, True))
    if not up or not down or not len(up.rows) == len(down.rows) == len(answer.rows):
        return answer
    return replace(answer, ties=tie_sizes(up.rows, down.rows))


def tie_sizes(up: Sequence[Row], down: Sequence[Row]) -> tuple[int, ...]:
    """The runs of tied rows, given one result with its ties broken both ways."""
    sizes, start = [], 0
    unmatched: Counter[Row] = Counter()
    for stop, (one, other) in enumerate(zip(up, down, strict=False), 1):
        if one != other:
            for row, change in ((_rounded(one), 1), (_rounded(other), -1)):
                unmatched[row] += change
                if not unmatched[row]:
                    del unmatched[row]
        if not unmatched or stop == len(up):
            sizes.append(stop - start)
            start = stop
    return tuple(sizes)


def _rounded(row: Row) -> tuple[Cell, ...]:
    # Another ORDER BY can give another plan, which adds floats in another order.
    return tuple(float(f"{cell:.11e}") if isinstance(cell, float) and cell % 1 else cell for cell in row)
