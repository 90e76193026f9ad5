"""A record's own `gold_answer`, against what its SQL returns."""

import ast
import json
import warnings
from collections.abc import Iterator
from contextlib import suppress

from goldline.gold.answers import Answer, Row, same_rows
from goldline.gold.findings import Finding, Verdict
from goldline.gold.spelling import script

_SHOWN_CHARACTERS = 200


def mismatch(stored: str, answer: Answer, sql: str) -> Finding | None:
    """People store an answer as rows, as one column or row, or as one value; in JSON or as Python prints it.

    Any reading that matches will do.
    """
    for value in _values(stored):
        for rows in _tables(value):
            if len(set(map(len, rows))) <= 1 and same_rows(answer, Answer((), rows)):
                return None
    shown = stored if len(stored) <= _SHOWN_CHARACTERS else stored[:_SHOWN_CHARACTERS] + "…"
    detail = f"The stored answer is {shown}, which is not what the query returns."
    proof = script(("What the gold returns", sql))
    return Finding("answer-mismatch", Verdict.UNUSABLE, detail, proof, (answer.shown("The query's answer"),))


def _values(stored: str) -> Iterator[object]:
    yield stored
    for read in (json.loads, ast.literal_eval):
        value: object = stored
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = read(stored.strip())
        yield value


def _tables(value: object) -> Iterator[tuple[Row, ...]]:
    if isinstance(value, dict) and isinstance(value.get("rows"), list):
        value = value["rows"]
    items = list(value) if isinstance(value, list | tuple) else [value]
    for rows in (list(map(_cells, items)), [items]):
        if all(isinstance(cell, int | float | str | bytes | None) for row in rows for cell in row):
            yield tuple(map(tuple, rows))  # type: ignore[arg-type]


def _cells(item: object) -> list[object]:
    if isinstance(item, dict):
        return list(item.values())
    return list(item) if isinstance(item, list | tuple) else [item]
