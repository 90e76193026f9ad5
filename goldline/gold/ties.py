"""Find the rows that tie under a query's ORDER BY.

The query is run twice with all its output columns added as tie-breakers, first ascending and then descending.
A group of ties ends at each position up to which the two results hold the same rows. This way the engine's rules
for sort keys, collations and NULLs decide, and the query doesn't have to be parsed.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from goldline.gold.answers import Answer, Row, have_same_rows
from goldline.gold.sql_text import DialectName, Token, tokenize_sql

_ROWS_PAST_THE_LIMIT = (100, 10_000)
"""How far past a LIMIT to look for the end of its tied rows: first a little, and then as far as is worth storing."""
_AFTER_AN_OFFSET = ("row", "rows", "limit", "fetch")


def make_tie_breakers(column_count: int, descending: bool, has_collations: bool) -> list[str]:
    """Return ORDER BY terms that sort by every output column, so that only identical rows still tie."""
    return [key + (" DESC" if descending else "") for key in number_columns(column_count, has_collations)]


def number_columns(column_count: int, has_collations: bool) -> list[str]:
    """Return a sort key for each output column. `has_collations` is for SQLite's, such as NOCASE."""
    return [f"{position}{' COLLATE BINARY' if has_collations else ''}" for position in range(1, column_count + 1)]


def break_ties(sql: str, terms: Sequence[str], dialect: DialectName = "sqlite") -> str:
    """Append terms to the query's outermost ORDER BY, adding that clause if there is none."""
    tokens = tokenize_sql(sql, dialect)
    preceding_token = tokens[find_limit_clause(tokens, dialect) - 1]
    separator = "," if has_outer_order(tokens) else " ORDER BY"
    return f"{sql[: preceding_token.stop]}{separator} {', '.join(terms)}{sql[preceding_token.stop :]}"


def has_outer_order(tokens: Sequence[Token]) -> bool:
    """Return whether the outermost query has an ORDER BY."""
    return any(token.depth == 0 and (token.lower, after.lower) == ("order", "by") for token, after in pairwise(tokens))


def find_limit_clause(tokens: Sequence[Token], dialect: DialectName) -> int:
    """Return the index of the outermost query's first LIMIT, OFFSET or FETCH, or the number of tokens if none."""
    keywords = ("limit", "offset", "fetch") if dialect == "postgres" else ("limit",)
    for index, token in enumerate(tokens):
        # PostgreSQL allows a keyword as a name after a dot or AS.
        if token.depth == 0 and token.lower in keywords and tokens[index - 1].lower not in (".", "as"):
            return index
    return len(tokens)


def keeps_ties(sql: str, dialect: DialectName) -> bool:
    """Return whether the outermost query ends in FETCH FIRST ... WITH TIES."""
    return [token.lower for token in tokenize_sql(sql, dialect)[-2:]] == ["with", "ties"]


def mark_ties(
    answer: Answer, sql: str, run: Callable[[str], Answer | None], keys: Sequence[str], dialect: DialectName = "sqlite"
) -> Answer:
    """Return the answer of `sql` with its `ties` filled in.

    `run` runs a query, and returns None if that fails. `keys` sort by all output columns, as `number_columns` does.
    """
    if answer.ties is None or len(answer.rows) < 2:
        return answer
    if keeps_ties(sql, dialect) and (parts := _split_at_limit(sql, dialect)):
        sql = f"{parts[0]} LIMIT {len(answer.rows)} OFFSET {parts[1]}"  # More keys would make it keep fewer rows.
    ascending, descending = map(run, _break_ties_both_ways(sql, keys, dialect))
    if not ascending or not descending or not len(ascending.rows) == len(descending.rows) == len(answer.rows):
        return answer
    return replace(answer, ties=_measure_tie_groups(ascending.rows, descending.rows))


def mark_ties_at_limit(
    answer: Answer, sql: str, run: Callable[[str], Answer | None], keys: Sequence[str], dialect: DialectName = "sqlite"
) -> Answer:
    """Return the answer of `sql` with `with_ties` filled in, if its outer LIMIT or OFFSET cuts through tied rows."""
    parts = _split_at_limit(sql, dialect) if answer.ties and not keeps_ties(sql, dialect) else None
    offset = run(f"SELECT CAST(({parts[1]}) AS INTEGER)") if parts else None
    if not parts or not offset or not isinstance(start := offset.rows[0][0], int):
        return answer
    start = max(start, 0)
    stop = start + len(answer.rows)
    for margin in _ROWS_PAST_THE_LIMIT:
        longer_sql = f"{parts[0]} LIMIT {stop + margin}"
        variants = _break_ties_both_ways(longer_sql, keys, dialect)
        ascending, descending = map(run, variants)
        if not ascending or not descending or not stop <= len(ascending.rows) == len(descending.rows):
            return answer
        boundaries = [0, *accumulate(_measure_tie_groups(ascending.rows, descending.rows))]
        groups = [(low, high) for low, high in pairwise(boundaries) if high > start and low < stop]
        first, last = groups[0][0], groups[-1][1]
        if (first, last) == (start, stop):
            return answer
        if last < stop + margin:
            with_ties = Answer(answer.columns, ascending.rows[first:last], tuple(high - low for low, high in groups))
            ties = tuple(min(high, stop) - max(low, start) for low, high in groups)
            marked = replace(answer, ties=ties, with_ties=with_ties)
            is_a_choice = have_same_rows(replace(marked, rows=ascending.rows[start:stop]), answer)
            return marked if is_a_choice else answer
    return answer


def _split_at_limit(sql: str, dialect: DialectName) -> tuple[str, str] | None:
    """Return the query without its outer LIMIT, and the SQL of its offset. Return None if it has no such LIMIT."""
    tokens = tokenize_sql(sql, dialect)
    clause = tokens[find_limit_clause(tokens, dialect) :]
    if not clause:
        return None
    outer = {token.lower: token for token in clause if token.depth == 0}
    offset = "0"
    if keyword := outer.get("offset"):
        ends = [token.start for token in clause if token.start > keyword.start and token.lower in _AFTER_AN_OFFSET]
        offset = sql[keyword.stop : min(ends, default=clause[-1].stop)]
    elif "," in outer:
        offset = sql[clause[0].stop : outer[","].start]
    return sql[: clause[0].start], offset


def _break_ties_both_ways(sql: str, keys: Sequence[str], dialect: DialectName) -> list[str]:
    """Return the query with its ties broken in ascending order, and then in descending order."""
    return [break_ties(sql, [key + direction for key in keys], dialect) for direction in ("", " DESC")]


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
