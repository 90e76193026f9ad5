"""A query's result, and the rules for when two results are the same answer.

The audit, the reward and evaluation all compare answers with this module.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, islice, pairwise
from typing import Any, NamedTuple, Self

from goldline.gold.floats import LongDecimal, are_equal_but_for_rounding
from goldline.gold.sql_text import DialectName, quote_string
from goldline.schemas.findings import RowPreview

Cell = int | float | str | bytes | None
Row = tuple[Cell, ...]

# Only answers with many columns that hold the same values in different arrangements come near this limit.
_MAX_COLUMN_ORDERS = 20_000
_PREVIEW_ROWS = 10
_PREVIEW_CHARACTERS = 200
_OPTIONAL_FIELDS = ("with_ties", "has_inner_tie", "sql")
"""The fields of an answer that its JSON leaves out unless they are set."""


@dataclass(frozen=True)
class Answer:
    """The result of a query."""

    columns: tuple[str, ...]
    rows: tuple[Row, ...]
    """In text values, bytes that aren't valid UTF-8 are kept as lone surrogates."""
    ties: tuple[int, ...] | None = None
    """The size of each group of consecutive rows that tie under ORDER BY, or None if there is no ORDER BY.

    For example, (1, 2) means that the first row is fixed and the next two may come in either order.
    """
    reads_table: bool = True
    """False for a query such as `SELECT 5`, which reads nothing from the database."""
    is_constant: bool = False
    """True for the answer of a gold that is itself a constant query, such as `SELECT 'yes' FROM t WHERE ...`."""
    with_ties: "Answer | None" = None
    """If the outer LIMIT or OFFSET cuts through tied rows, the answer that has all of them, as in SQL's WITH TIES.

    It has the same groups in `ties`, of which the first and the last may be larger. Any choice from them is right.
    """
    has_inner_tie: bool = False
    """Whether a LIMIT in a subquery cuts through tied rows, so that there are other right answers than this one."""
    sql: str | None = field(default=None, compare=False)
    """On a server, the query itself, with which the answer is brought up to date when the data changes."""

    def to_json(self) -> str:
        return json.dumps(self, separators=(",", ":"), default=_encode)

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls._from_fields(json.loads(text, object_hook=_decode))

    @classmethod
    def _from_fields(cls, fields: dict[str, Any]) -> Self:
        return cls(
            columns=tuple(fields["columns"]),
            rows=tuple(map(tuple, fields["rows"])),
            ties=None if fields["ties"] is None else tuple(fields["ties"]),
            reads_table=fields["reads_table"],
            # Older datasets don't say. Their gold may be constant, and must still earn its own reward.
            is_constant=fields.get("is_constant", True),
            with_ties=cls._from_fields(fields["with_ties"]) if "with_ties" in fields else None,
            has_inner_tie=fields.get("has_inner_tie", False),
            sql=fields.get("sql"),
        )

    def preview(self, title: str, start: int = 0) -> RowPreview:
        """Return a few rows for display, beginning at index `start`."""
        rows = tuple(tuple(map(_to_short_literal, row)) for row in self.rows[start : start + _PREVIEW_ROWS])
        if start:
            title = f"{title} (from row {start + 1})"
        return RowPreview(title, self.columns, rows, len(self.rows))


def _encode(value: Answer | bytes) -> dict[str, Any]:
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    fields = {name: content for name, content in vars(value).items() if content or name not in _OPTIONAL_FIELDS}
    if LongDecimal in map(type, chain.from_iterable(value.rows)):  # json would write it as a float.
        fields["rows"] = [
            [{"decimal": cell.digits} if isinstance(cell, LongDecimal) else cell for cell in row] for row in value.rows
        ]
    return fields


def _decode(fields: dict[str, Any]) -> object:
    if "decimal" in fields:
        return LongDecimal(fields["decimal"])
    return bytes.fromhex(fields["hex"]) if "hex" in fields else fields


def preview_difference(title: str, answer: Answer, other_title: str, other: Answer) -> tuple[RowPreview, RowPreview]:
    """Return previews of two answers that both include the first row in which the answers differ."""
    first_difference = min(len(answer.rows), len(other.rows))
    for index, (row, other_row) in enumerate(zip(answer.rows, other.rows, strict=False)):
        if row != other_row:
            first_difference = index
            break
    start = first_difference - 2 if first_difference >= _PREVIEW_ROWS - 2 else 0
    return answer.preview(title, start), other.preview(other_title, start)


def to_literal(value: Cell, dialect: DialectName = "sqlite") -> str:
    """Write a value as SQL that evaluates to exactly that value."""
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, bytes):
        return f"x'{value.hex()}'" if dialect == "sqlite" else f"'\\x{value.hex()}'::bytea"
    if dialect == "postgres" and value in (math.inf, -math.inf):
        return f"'{value}'::float8"
    if not isinstance(value, str):
        return repr(value).replace("inf", "9e999")
    if any(char == "\0" or "\ud800" <= char <= "\udfff" for char in value):
        return f"CAST({to_literal(value.encode(errors='surrogateescape'))} AS TEXT)"
    return quote_string(value)


def _to_short_literal(value: Cell) -> str:
    if isinstance(value, str | bytes) and len(value) > _PREVIEW_CHARACTERS:
        return to_literal(value[:_PREVIEW_CHARACTERS]) + "…"
    return to_literal(value)


def matches(gold: Answer, prediction: Answer) -> bool:
    """Return whether a prediction is right, as far as its result on one database can show.

    To prevent reward hacking, an empty result never is, and neither is a constant if the gold reads a table.
    """
    if not prediction.rows or (gold.reads_table and not prediction.reads_table):
        return False
    return have_same_rows(gold, prediction)


def matches_by_benchmark_rules(gold: Answer, prediction: Answer) -> bool:
    """Return whether a prediction is correct by loose rules, like those of published benchmarks.

    Tied rows must be the gold's own, in its exact order, and empty or constant results can be correct.
    """
    if gold.ties is not None:
        gold = replace(gold, ties=(1,) * len(gold.rows), with_ties=None)
    return have_same_rows(gold, prediction)


class _TieGroup(NamedTuple):
    """Some consecutive rows of an answer, and the gold's rows from which they may be chosen."""

    positions: slice
    choices: slice


def have_same_rows(gold: Answer, other: Answer) -> bool:
    """Return whether `other` has rows that the gold allows, in an order that it allows. Column order is ignored."""
    if gold.rows == other.rows:
        return True
    if len(gold.rows) != len(other.rows) or len(gold.rows[0]) != len(other.rows[0]):
        return False
    allowed = gold.with_ties if gold.with_ties and gold.ties else gold
    tie_groups = list(map(_TieGroup, _slice_tie_groups(gold), _slice_tie_groups(allowed)))
    if _tie_groups_match(allowed.rows, other.rows, tie_groups):
        return True
    if len(gold.rows[0]) < 2:
        return False
    attempts = _try_column_orders(_transpose(allowed.rows), _transpose(other.rows), tie_groups)
    return any(islice(attempts, _MAX_COLUMN_ORDERS))


def _slice_tie_groups(answer: Answer) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise([0, *accumulate(answer.ties or [len(answer.rows)])])]


def _tie_groups_match(allowed: Sequence[Row], rows: Sequence[Row], tie_groups: list[_TieGroup]) -> bool:
    return all(_are_among(rows[group.positions], allowed[group.choices]) for group in tie_groups)


def _transpose(rows: Sequence[Row]) -> list[Row]:
    return list(zip(*rows, strict=True))


def _try_column_orders(
    gold_columns: list[Row], other_columns: list[Row], tie_groups: list[_TieGroup]
) -> Iterator[bool]:
    """Search, by backtracking, for an order of `other_columns` that gives the gold's rows.

    Each step yields whether it completed such an order, so that the caller can limit the number of steps.
    """
    stack: list[tuple[list[Row], list[Row]]] = [([], other_columns)]
    while stack:
        chosen, remaining = stack.pop()
        fits = not chosen or _tie_groups_match(_transpose(gold_columns[: len(chosen)]), _transpose(chosen), tie_groups)
        yield fits and not remaining
        if fits:
            # Identical columns are interchangeable, so only one of them is tried.
            distinct_columns = {column: index for index, column in enumerate(remaining)}
            for index in distinct_columns.values():
                stack.append(([*chosen, remaining[index]], remaining[:index] + remaining[index + 1 :]))


def is_same_multiset(left: Sequence[Row], right: Sequence[Row]) -> bool:
    """Return whether two lists hold the same rows in any order. Floats may differ by their rounding."""
    return len(left) == len(right) and _are_among(left, right)


def _are_among(left: Sequence[Row], right: Sequence[Row]) -> bool:
    """Return whether each row on the left can be paired with its own equal row on the right."""
    if left == right:
        return True
    left_counts, right_counts = Counter(left), Counter(right)
    if left_counts.items() == right_counts.items() or (len(left) < len(right) and left_counts <= right_counts):
        return True
    has_floats = [not {float, LongDecimal}.isdisjoint(map(type, column)) for column in _transpose([*left, *right])]
    if not any(has_floats):
        return False
    left_groups = _group_by_exact_cells(left, has_floats)
    right_groups = _group_by_exact_cells(right, has_floats)
    if not left_groups.keys() <= right_groups.keys():
        return False
    return all(_match_within_tolerance(left_groups[key], right_groups[key]) for key in left_groups)


def _group_by_exact_cells(rows: Sequence[Row], has_floats: list[bool]) -> dict[Row, list[tuple[float, ...]]]:
    """Group rows by the cells that must match exactly. Each group lists its rows' numbers from the float columns."""
    groups = defaultdict(list)
    for row in rows:
        exact_cells: list[Cell] = []
        numbers: list[float] = []
        for cell, is_float_column in zip(row, has_floats, strict=True):
            if is_float_column and isinstance(cell, int | float):
                numbers.append(cell)
                exact_cells.append(0)
            else:
                exact_cells.append(cell)
        groups[tuple(exact_cells)].append(tuple(numbers))
    return groups


def _match_within_tolerance(left: list[tuple[float, ...]], right: list[tuple[float, ...]]) -> bool:
    """Return whether every row of numbers can be paired with its own nearly equal row on the right."""
    if len(left) > len(right):
        return False
    # With both sides sorted, a row's partner is nearly always the first candidate.
    unmatched = sorted(right, reverse=True)
    for row in sorted(left):
        candidates = reversed(range(len(unmatched)))
        partners = (index for index in candidates if all(map(are_equal_but_for_rounding, row, unmatched[index])))
        partner = next(partners, None)
        if partner is None:
            return False
        del unmatched[partner]
    return True
