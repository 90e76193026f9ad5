"""The conditions under which a generated database is a fair test of one gold query."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from goldline.gold.answers import Row, is_same_multiset

RunQuery: TypeAlias = Callable[[str], Sequence[Row] | None]
"""A function that runs a query on a generated database, and returns its rows, or None if it fails."""


class InclusionDependency(NamedTuple):
    """A rule that the values of `columns` in `table` must also occur in `parent_columns` of `parent`."""

    table: str
    columns: Sequence[str]
    parent: str
    parent_columns: Sequence[str]


@dataclass(frozen=True)
class Guards:
    """Queries that tell whether every right form of the gold has the same answer on a database."""

    is_ordered: bool = False
    """Whether the order of the gold's rows is part of its answer."""
    forbids_repeats: bool = False
    """Whether a repeated row in the gold's answer makes a database unfair."""
    probes: Sequence[str] = ()
    """Queries that return a row if the gold has a tie or an arbitrary choice of rows."""
    variants: Sequence[str] = ()
    """The gold with its ties broken in different ways. Each must give the gold's answer."""

    def accept(self, gold_rows: Sequence[Row], run: RunQuery) -> bool:
        """Return whether the gold's answer on a database is informative and the only right one."""
        return not is_trivial(gold_rows) and self.is_determined(gold_rows, run)

    def is_determined(self, gold_rows: Sequence[Row], run: RunQuery) -> bool:
        """Return whether the gold's answer on a database is the only right one."""
        if self.forbids_repeats and len(set(gold_rows)) < len(gold_rows):
            return False
        if any(run(probe) != [] for probe in self.probes):
            return False
        return all(self.agree(gold_rows, run(variant)) for variant in self.variants)

    def agree(self, gold_rows: Sequence[Row], rows: Sequence[Row] | None) -> bool:
        """Return whether two runs of the gold have the same rows, and the same order if that matters."""
        if rows is None or len(rows) != len(gold_rows):
            return False
        if self.is_ordered and rows != gold_rows:
            return all(is_same_multiset([left], [right]) for left, right in zip(gold_rows, rows, strict=True))
        return is_same_multiset(gold_rows, rows)


def is_trivial(rows: Sequence[Row]) -> bool:
    """Return whether an answer is that of a query that finds nothing: no rows, only NULLs, or a row of zeros."""
    if len(rows) == 1:
        return all(cell is None or cell == 0 for cell in rows[0])
    return all(cell is None for row in rows for cell in row)
