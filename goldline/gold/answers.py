"""What a query returns, and when two answers are the same. The audit, the reward and evaluation all use this."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise
from typing import Self

from goldline.gold.findings import Shown

Cell = int | float | str | bytes | None
Row = tuple[Cell, ...]

TOLERANCE = 1e-6
# Only answers with many columns that hold the same values in different arrangements come near this.
_MOST_PAIRINGS = 20_000
_SHOWN_ROWS = 10
_SHOWN_CHARACTERS = 200


@dataclass(frozen=True)
class Answer:
    columns: tuple[str, ...]
    rows: tuple[Row, ...]
    """Bytes of a text that aren't UTF-8 are kept as lone surrogates."""
    ties: tuple[int, ...] | None = None
    """The size of each run of rows that may come in any order. None if no order is asked for."""
    reads_table: bool = True

    def to_json(self) -> str:
        return json.dumps(vars(self), separators=(",", ":"), default=lambda blob: {"hex": blob.hex()})

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text, object_hook=lambda raw: bytes.fromhex(raw["hex"]) if "hex" in raw else raw)
        ties = None if fields["ties"] is None else tuple(fields["ties"])
        return cls(tuple(fields["columns"]), tuple(map(tuple, fields["rows"])), ties, fields["reads_table"])

    def shown(self, title: str, start: int = 0) -> Shown:
        """A few rows from `start` on, for a person to read."""
        rows = tuple(tuple(map(_shortened, row)) for row in self.rows[start : start + _SHOWN_ROWS])
        return Shown(f"{title} (from row {start + 1})" if start else title, self.columns, rows, len(self.rows))


def literal(value: Cell) -> str:
    """A value as SQL that gives it back."""
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    if not isinstance(value, str):
        return repr(value).replace("inf", "9e999")
    if any(char == "\0" or "\ud800" <= char <= "\udfff" for char in value):
        return f"CAST({literal(value.encode(errors='surrogateescape'))} AS TEXT)"
    return "'" + value.replace("'", "''") + "'"


def _shortened(value: Cell) -> str:
    if isinstance(value, str | bytes) and len(value) > _SHOWN_CHARACTERS:
        return literal(value[:_SHOWN_CHARACTERS]) + "…"
    return literal(value)


def matches(gold: Answer, prediction: Answer) -> bool:
    """Whether a prediction earns the reward. An empty one never does, nor a constant for a gold that reads."""
    earnest = bool(prediction.rows) and (prediction.reads_table or not gold.reads_table)
    return earnest and same_rows(gold, prediction)


def matches_as_benchmarks_do(gold: Answer, prediction: Answer) -> bool:
    """As benchmarks score: an ordered gold has one right order, and any query with its rows is right."""
    return same_rows(gold if gold.ties is None else replace(gold, ties=(1,) * len(gold.rows)), prediction)


def same_rows(gold: Answer, other: Answer) -> bool:
    """Whether `other` has the gold's rows, in an order that the gold allows, with its columns in any order."""
    if gold.rows == other.rows:
        return True
    if len(gold.rows) != len(other.rows) or len(gold.rows[0]) != len(other.rows[0]):
        return False
    runs = list(pairwise([0, *accumulate(gold.ties or [len(gold.rows)])]))

    def agree(ours: Sequence[Row], theirs: Sequence[Row]) -> bool:
        return all(same_multiset(ours[start:stop], theirs[start:stop]) for start, stop in runs)

    if agree(gold.rows, other.rows):
        return True
    pairings = _pairings(_transposed(gold.rows), _transposed(other.rows), agree)
    return len(gold.rows[0]) > 1 and any(islice(pairings, _MOST_PAIRINGS))


def _transposed(rows: Sequence[Row]) -> list[Row]:
    return list(zip(*rows, strict=True))


def _pairings(wanted: list[Row], free: list[Row], agree: Callable[[list[Row], list[Row]], bool]) -> Iterator[bool]:
    """Pair columns one at a time, backing out where the rows so far disagree. Yields True on a whole pairing."""
    stack: list[tuple[list[Row], list[Row]]] = [([], free)]
    while stack:
        chosen, free = stack.pop()
        fits = not chosen or agree(_transposed(wanted[: len(chosen)]), _transposed(chosen))
        yield fits and not free
        if fits:
            for index in {column: index for index, column in enumerate(free)}.values():
                stack.append(([*chosen, free[index]], free[:index] + free[index + 1 :]))


def same_multiset(ours: Sequence[Row], theirs: Sequence[Row]) -> bool:
    """Whether two lists hold the same rows in any order, with floats equal within the tolerance."""
    if ours == theirs or Counter(ours).items() == Counter(theirs).items():
        return True
    if len(ours) != len(theirs):
        return False
    inexact = [float in map(type, column) for column in _transposed([*ours, *theirs])]
    if not any(inexact):
        return False
    left, right = _by_exact_cells(ours, inexact), _by_exact_cells(theirs, inexact)
    return left.keys() == right.keys() and all(_pair_up(left[key], right[key]) for key in left)


def _by_exact_cells(rows: Sequence[Row], inexact: list[bool]) -> dict[Row, list[tuple[float, ...]]]:
    """The numbers of each row that need the tolerance, filed under the rest of the row."""
    filed = defaultdict(list)
    for row in rows:
        cells = list(zip(row, inexact, strict=True))
        key = tuple(0 if loose and isinstance(cell, int | float) else cell for cell, loose in cells)
        filed[key].append(tuple(cell for cell, loose in cells if loose and isinstance(cell, int | float)))
    return filed


def _pair_up(ours: list[tuple[float, ...]], theirs: list[tuple[float, ...]]) -> bool:
    if len(ours) != len(theirs):
        return False
    # Sorted, a row's partner is nearly always the first one tried.
    waiting = sorted(theirs, reverse=True)
    for row in sorted(ours):
        tried = reversed(range(len(waiting)))
        partner = next((index for index in tried if all(map(_close, row, waiting[index]))), None)
        if partner is None:
            return False
        del waiting[partner]
    return True


def _close(one: float, other: float) -> bool:
    if isinstance(one, int) and isinstance(other, int):
        return one == other
    try:
        return math.isclose(one, other, rel_tol=TOLERANCE)
    except OverflowError:  # A stored answer can hold an integer that no float reaches.
        return False
