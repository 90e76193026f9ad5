"""Make a new candidate database by a small change to an old one.

A random draw seldom has a row that meets every condition but one, and that also changes the answer. One changed cell
of a row that is already in the answer often gives just that.
"""

from collections.abc import Iterator, Sequence
from random import Random

from goldline.gold.answers import Cell, Row
from goldline.gold.suites.keys import ColumnRef, Link
from goldline.gold.suites.plan import ColumnPlan, Plan, TablePlan
from goldline.gold.suites.rows import Candidate, MutableRow
from goldline.gold.suites.values import to_number


class CandidateEditor:
    """Changes copies of one plan's candidates. They must have only the plan's core tables so far."""

    def __init__(self, plan: Plan, random: Random) -> None:
        self._plan = plan
        self._random = random
        self._links = [link for table in plan.core for link in table.links + table.late_links]
        self._targets = [(table, target) for table in plan.core for target in self._list_targets(table)]

    def change_row(self, candidate: Candidate) -> Candidate | None:
        """Give a random row another value or another parent. Return None if that would break a rule of the plan."""
        if not self._targets:
            return None
        table, target = self._random.choice(self._targets)
        rows = list(candidate.tables[table.profile.name])
        if not rows:
            return None
        index = self._random.randrange(len(rows))
        if isinstance(target, ColumnPlan) and target.position in self._list_referred_to(table):
            value = self._random.choice(target.boundary.passing + target.boundary.failing)
            ref = ColumnRef(table.profile.name, target.position)
            # Other rows hold this value too, and must follow it.
            return self._swap_values(candidate, ref, rows[index][target.position], value)
        old_row = rows.pop(index)
        row = list(old_row)
        if isinstance(target, ColumnPlan):
            self._set_value(row, table, target, rows)
            if target.identifies_row and _is_real(row[target.position], table, target):
                return None
        else:
            if target in self._plan.covering and not _has_twin(old_row, rows, target.columns):
                return None
            parent = self._random.choice(candidate.tables[target.parent])
            for position, source in zip(target.columns, target.parent_columns, strict=True):
                row[position] = parent[source]
        if row == old_row or not _fits_among(row, rows, table):
            return None
        rows.insert(index, row)
        return candidate.with_tables({table.profile.name: rows})

    def rename_answers(self, candidate: Candidate, gold_rows: Sequence[Row]) -> Iterator[Candidate]:
        """Yield copies in which a value of the gold's first row has changed places with another of its column.

        Keys and dependencies still hold, but a name may now have another row's code, so this is a last resort.
        """
        for table in self._plan.core:
            rows = candidate.tables[table.profile.name]
            for column in table.columns:
                for value in dict.fromkeys(row[column.position] for row in rows):
                    others = [other for other in column.values if other != value]
                    if value is not None and value in gold_rows[0] and others:
                        ref = ColumnRef(table.profile.name, column.position)
                        yield self._swap_values(candidate, ref, value, self._random.choice(others))

    def _list_targets(self, table: TablePlan) -> Iterator[ColumnPlan | Link]:
        """Yield the columns and links that an edit may change. Tested columns come twice, to be chosen more often."""
        referred_to = self._list_referred_to(table)
        for column in table.columns:
            is_tested = bool(column.boundary.passing)
            is_amount = table.profile.columns[column.position].domain.is_quantity
            # An amount that other rows refer to is part of a key, as a year may be, and changes in those rows too.
            if column.identifies_row:
                yield from [column] if is_tested and column.position not in referred_to else []
            elif column.position not in referred_to or (is_tested and is_amount):
                yield from [column] * (2 if is_tested else 1)
        for link in table.links if table.is_read else ():
            shared = referred_to.union(*(other.columns for other in table.links if other is not link))
            if shared.isdisjoint(link.columns):
                yield link

    def _list_referred_to(self, table: TablePlan) -> set[int]:
        name = table.profile.name
        return {position for link in self._links if link.parent == name for position in link.parent_columns}

    def _set_value(
        self, row: MutableRow, table: TablePlan, column: ColumnPlan, other_rows: Sequence[MutableRow]
    ) -> None:
        """Give a row a value at a boundary, another row's value, or an ordinary one."""
        used = [other[column.position] for other in other_rows]
        sources = [column.boundary.passing, column.boundary.failing, column.boundary.failing, used, column.values]
        numbers = [number for number in map(to_number, used) if number is not None]
        if column.is_averaged and numbers and sum(numbers) % len(numbers) == 0:
            # A row with the average of the others has the average of all, and a whole number has it exactly.
            mean = table.profile.columns[column.position].domain.convert(int(sum(numbers)) // len(numbers))
            sources += [[mean]] * len(sources)
        row[column.position] = value = self._random.choice(self._random.choice(list(filter(None, sources))))
        if real_row := column.rows_by_value.get(value):
            # A row that moves to another country needs a city of that country.
            keys = {*table.never_null, *(p for link in table.links + table.late_links for p in link.columns)}
            for source, target, _ in table.profile.dependencies:
                if target == column.position and source not in keys:
                    row[source] = real_row[source]

    def _swap_values(self, candidate: Candidate, start: ColumnRef, first: Cell, second: Cell) -> Candidate:
        """Exchange two values throughout a column, and throughout the columns that refer to it."""
        refs = [start]
        # The list grows during the loop, so that references to references are followed.
        for ref in refs:
            for link in self._links:
                if link.parent == ref.table and ref.position in link.parent_columns:
                    child = ColumnRef(link.table, link.columns[link.parent_columns.index(ref.position)])
                    refs += [] if child in refs else [child]
        swaps = {first: second, second: first}
        tables = {name: [list(row) for row in candidate.tables[name]] for name, _ in refs}
        for name, position in refs:
            for row in tables[name]:
                row[position] = swaps.get(row[position], row[position])
        return candidate.with_tables(tables)


def _is_real(value: Cell, table: TablePlan, column: ColumnPlan) -> bool:
    """Return whether a real row has this value. If the value identifies that row, then no other may take it."""
    return value in column.rows_by_value or table.profile.has_value(column.position, value)


def _has_twin(row: MutableRow, other_rows: Sequence[MutableRow], positions: Sequence[int]) -> bool:
    """Return whether another row agrees with this one in all these columns."""
    return any(all(other[position] == row[position] for position in positions) for other in other_rows)


def _fits_among(row: MutableRow, other_rows: Sequence[MutableRow], table: TablePlan) -> bool:
    """Return whether a row keeps its table's unique columns and dependencies, and real texts their real partners."""
    if not table.allows_values(row) or any(_has_twin(row, other_rows, positions) for positions in table.unique):
        return False
    for source, target, real in table.profile.dependencies:
        if any(other[source] == row[source] and other[target] != row[target] for other in other_rows):
            return False
        domain = table.profile.columns[target].domain
        if (
            not domain.is_quantity
            and real.get(row[source], row[target]) != row[target]
            and row[target] in domain.values
        ):
            return False
    return True
