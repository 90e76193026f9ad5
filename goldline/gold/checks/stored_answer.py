"""The `answer-mismatch` check: a record's `gold_answer` must be what its SQL returns."""

import ast
import json
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress

from goldline.gold.answers import Answer, Cell, Row, have_same_rows
from goldline.gold.failures import require_free_memory
from goldline.gold.postgres_text.spellings import choose_lexer
from goldline.gold.sql_text import format_script
from goldline.schemas.findings import Finding, Verdict

_PARSER_BYTES_PER_CHARACTER = 1000
_MAX_QUOTED_CHARACTERS = 200
_PRINTED_PRECISION = 1e-6
"""The share of a float that may be lost when it is printed with fewer digits."""


def check_stored_answer(stored: str, answer: Answer, sql: str) -> Finding | None:
    """Return a finding if no reading of the stored text matches the query's answer.

    Datasets store an answer as rows, as one column, as one row or as one value, in JSON or as Python prints it.
    """
    for value in _decode_each_way(stored):
        for rows in _read_as_tables(value):
            is_rectangular = len(set(map(len, rows))) <= 1
            if is_rectangular and have_same_rows(answer, Answer((), _restore_digits(rows, answer))):
                return None
    excerpt = stored if len(stored) <= _MAX_QUOTED_CHARACTERS else stored[:_MAX_QUOTED_CHARACTERS] + "…"
    detail = f"The stored answer is {excerpt}, which is not what the query returns."
    proof = format_script(("What the gold returns", sql), dialect=choose_lexer(sql))
    return Finding("answer-mismatch", Verdict.UNUSABLE, detail, proof, (answer.preview("The query's answer"),))


def _restore_digits(rows: tuple[Row, ...], answer: Answer) -> tuple[Row, ...]:
    """Replace each stored number that is a shortened form of one of the answer's floats with that float."""
    floats = sorted({cell for row in answer.rows for cell in row if isinstance(cell, float)})

    def restore(cell: Cell) -> Cell:
        if not floats or not isinstance(cell, int | float) or abs(cell) > 2**63:
            return cell
        index = bisect_left(floats, cell)
        nearest = min(floats[max(index - 1, 0) : index + 1], key=lambda value: abs(value - cell))
        return nearest if abs(nearest - cell) <= min(_PRINTED_PRECISION * abs(cell), 0.5) else cell

    return tuple(tuple(map(restore, row)) for row in rows)


def _decode_each_way(stored: str) -> Iterator[object]:
    """Yield the text itself, then its value as JSON and as a Python literal. A failed decoding yields the text."""
    yield stored
    for decode in (json.loads, ast.literal_eval):
        value: object = stored
        with suppress(ValueError, SyntaxError, TypeError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                value = decode(stored.strip())
            except MemoryError:  # Python's parser also raises this for an expression that is nested too deeply.
                require_free_memory(_PARSER_BYTES_PER_CHARACTER * len(stored))
        yield value


def _read_as_tables(value: object) -> Iterator[tuple[Row, ...]]:
    """Yield the tables that a value could mean: one row for each of its items, or one row of all its items."""
    if isinstance(value, dict) and isinstance(value.get("rows"), list):
        value = value["rows"]
    items = list(value) if isinstance(value, list | tuple) else [value]
    for rows in (list(map(_read_as_row, items)), [items]):
        if all(isinstance(cell, int | float | str | bytes | None) for row in rows for cell in row):
            yield tuple(map(tuple, rows))  # type: ignore[arg-type]


def _read_as_row(item: object) -> list[object]:
    if isinstance(item, dict):
        return list(item.values())
    return list(item) if isinstance(item, list | tuple) else [item]
