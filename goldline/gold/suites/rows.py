"""Draw the rows of a candidate database by a plan.

Each row starts as a real one. Only its foreign keys and the columns that the gold reads are drawn anew.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from operator import itemgetter
from random import Random
from typing import Self, TypeAlias

from goldline.gold.answers import Cell, Row
from goldline.gold.suites.keys import ColumnRef, Link
from goldline.gold.suites.plan import ColumnPlan, Plan, TablePlan
from goldline.gold.suites.values import to_number

MutableRow: TypeAlias = list[Cell]
RowCheck: TypeAlias = Callable[[str, MutableRow], bool]
"""A function that returns whether a row meets the CHECK constraints of the table with the given name."""

_ATTEMPTS_PER_ROW = 6
_MAX_GROUP_SIZE = 250
_MAX_LIMIT = 30


@dataclass(frozen=True)
class _DrawSettings:
    """The settings that differ between candidates, so that some candidate suits each kind of query."""

    size: int
    """The usual number of rows in a table."""
    passing_share: float
    """The probability that a tested column gets a value that meets a condition."""
    spreads_children: bool
    """Whether rows refer to different parents for as long as they can."""
    group_sizes: Sequence[int]
    """The sizes of the groups to make in a table whose rows the gold counts."""


class Candidate:
    """One randomly drawn database. It has the gold's tables at once, and the others after `complete`."""

    def __init__(self, plan: Plan, random: Random, meets_checks: RowCheck) -> None:
        self.tables: dict[str, list[MutableRow]] = {}
        self.is_valid = True
        """False if the rows break one of the plan's rules."""
        self.plan = plan
        self.random = random
        self.meets_checks = meets_checks
        self.settings = _draw_settings(plan, random)
        self.passing_rows: dict[str, list[MutableRow]] = {}
        """Each table's rows that meet the most conditions, counting those that their parents meet."""
        self._fill(plan.core)

    def complete(self) -> None:
        """Add rows to the tables that the gold doesn't read."""
        self.settings = _DrawSettings(3, 0, spreads_children=False, group_sizes=())
        self.passing_rows = {name: [] for name in self.tables}
        self._fill(self.plan.others)

    def with_tables(self, tables: dict[str, list[MutableRow]]) -> Self:
        """Return a copy in which these tables have other rows. The remaining rows are shared, and must not change."""
        changed = copy(self)
        changed.tables = self.tables | tables
        return changed

    def thin_out(self) -> Self:
        """Return a copy without some of the rows that nothing refers to. This is far cheaper than a new candidate."""
        tables = dict(self.tables)
        links = [link for plan in self.plan.core for link in plan.links + plan.late_links]
        share = self.random.choice((0.15, 0.3, 0.5))
        for name in reversed(tables):
            rows = tables[name]
            needed: set[int] = set()
            for link in links:
                if link.parent == name:
                    keys = set(map(itemgetter(*link.columns), tables[link.table]))
                    get_key = itemgetter(*link.parent_columns)
                    needed.update(id(row) for row in rows if get_key(row) in keys)
                if link.table == name and link in self.plan.covering:
                    get_key = itemgetter(*link.columns)
                    needed.update({get_key(row): id(row) for row in rows}.values())
            tables[name] = [row for row in rows if id(row) in needed or self.random.random() > share] or rows[:1]
        return self.with_tables(tables)

    def _fill(self, plans: Sequence[TablePlan]) -> None:
        for plan in plans:
            _TableBuilder(self, plan).fill()
        for plan in plans:
            for link in plan.late_links:
                self._set_late_link(plan, link)

    def _set_late_link(self, plan: TablePlan, link: Link) -> None:
        """Set a link that closes a cycle. Within one table, rows refer to earlier ones, so that they form a tree."""
        rows, parents = self.tables[link.table], self.tables[link.parent]
        is_unique = plan.is_one_to_one(link)
        allows_null = all(plan.profile.columns[position].has_nulls for position in link.columns)
        unused = list(parents)
        for index, row in enumerate(rows):
            options = unused if is_unique else parents
            if rows is parents:
                earlier = [parent for parent in rows[:index] if parent in options]
                options = earlier or ([] if allows_null else [parent for parent in options if parent is not row])
            parent = self.random.choice(options) if options else None
            if parent is None and not allows_null:
                self.is_valid = False
            if parent and is_unique:
                unused.remove(parent)
            for position, source in zip(link.columns, link.parent_columns, strict=True):
                row[position] = parent[source] if parent else None


def _draw_settings(plan: Plan, random: Random) -> _DrawSettings:
    requirements = plan.requirements
    size = random.choice((3, 4, 5, 6, 8, 10))
    if 1 < requirements.limit <= _MAX_LIMIT and random.random() < 0.6:
        size += requirements.limit
    group_sizes: list[int] = []
    thresholds = [threshold for threshold in requirements.thresholds if threshold <= _MAX_GROUP_SIZE]
    if thresholds and random.random() < 0.8:
        threshold = random.choice(thresholds)
        group_sizes = [count for count in (threshold + 1, threshold, threshold - 1) if count > 0]
        if random.random() < 0.4:
            group_sizes.insert(0, threshold + 2)
    elif requirements.grouped and random.random() < 0.5:
        # Groups of different sizes can be sorted by their counts without a tie.
        group_sizes = list(range(min(max(requirements.limit + 1, random.randint(2, 4)), 12), 0, -1))
    return _DrawSettings(size, random.choice((0.4, 0.6, 0.75, 0.9)), random.random() < 0.25, group_sizes)


class _TableBuilder:
    """Draws the rows of one table of a candidate."""

    def __init__(self, candidate: Candidate, plan: TablePlan) -> None:
        self._candidate = candidate
        self._plan = plan
        self._table = plan.profile
        self._random = candidate.random
        self._settings = candidate.settings
        self._rows: list[MutableRow] = []
        self._scores: list[int] = []
        self._taken: list[set[Row]] = [set() for _ in plan.unique]
        self._implied: list[dict[Cell, Cell]] = [{} for _ in self._table.dependencies]
        self._linked = {position for link in plan.links for position in link.columns}
        self._one_to_one = list(filter(plan.is_one_to_one, plan.links))
        self._covering = [link for link in plan.links if link in candidate.plan.covering]
        self._unused_parents = {link: self._shuffle(candidate.tables[link.parent]) for link in plan.links}
        self._ordinary_values = {column.position: self._draw_ordinary_values(column) for column in plan.columns}
        self._real_rows: list[Row] = []

    def fill(self) -> None:
        plan, settings = self._plan, self._settings
        if plan.group_columns is not None and settings.group_sizes:
            for size in settings.group_sizes:
                self._add_group(size, plan.group_columns)
        else:
            for _ in range(self._draw_size()):
                self._add_row()
        for link in self._covering:
            for _ in range(2 * len(self._unused_parents[link])):
                if self._unused_parents[link]:
                    self._add_row()
            self._candidate.is_valid &= not self._unused_parents[link]
        best = max(self._scores, default=0)
        self._candidate.tables[self._table.name] = self._rows
        passing = [row for row, score in zip(self._rows, self._scores, strict=True) if score == best > 0]
        self._candidate.passing_rows[self._table.name] = passing

    def _shuffle(self, rows: list[MutableRow]) -> list[MutableRow]:
        return self._random.sample(rows, len(rows))

    def _draw_size(self) -> int:
        plan, settings, random = self._plan, self._settings, self._random
        children = [other for other in self._candidate.plan.core if other is not plan and self._find_links(other)]
        if any(self._is_limited_by_parents(child) for child in children):
            size = max([settings.size, *settings.group_sizes]) + random.randint(0, 2)
        elif not plan.is_read:
            size = random.randint(2, 4)
        elif children and not settings.spreads_children:
            size = random.randint(settings.size // 2 + 1, settings.size)
        else:
            size = settings.size + random.randint(0, 2)
        for link in self._one_to_one:
            # Usually leave some parents without a row here.
            size = min(size, max(len(self._unused_parents[link]) - random.randint(0, 2), 1))
        return max(size, len(settings.group_sizes) + random.randint(0, 1))

    def _find_links(self, child: TablePlan) -> list[Link]:
        return [link for link in child.links if link.parent == self._table.name]

    def _is_limited_by_parents(self, child: TablePlan) -> bool:
        """Return whether a child table, or a group in it, needs a different row of this table for each of its own."""
        for link in self._find_links(child):
            varies_in_groups = child.group_columns is not None and link.columns[0] not in child.group_columns
            is_in_key = any(link.columns[0] in key for key in child.unique)
            if child.is_one_to_one(link) or (self._settings.group_sizes and varies_in_groups and is_in_key):
                return True
        return False

    def _draw_ordinary_values(self, column: ColumnPlan) -> Iterator[Cell]:
        """Yield the ordinary values that a column takes in this candidate. Few values make repeats and coincidences."""
        random, domain = self._random, self._table.columns[column.position].domain
        choice = random.random()
        if column.is_averaged and choice < 0.5:
            # An odd number of these has the first as its average, exactly, because they are whole numbers.
            middle = domain.convert(round(to_number(random.choice(column.values)) or 0))
            steps = [0, *(distance * sign for distance in range(1, 8) for sign in (1, -1))]
            yield from (value for step in steps if (value := domain.shift(middle, step)) is not None)
        values = random.sample(column.values, min(random.randint(2, 3) if choice < 0.4 else 12, len(column.values)))
        if choice > 0.6:
            yield from values
        while True:
            yield random.choice(values)

    def _add_group(self, size: int, group_columns: Sequence[int]) -> None:
        """Add rows that the gold puts in one group, which usually also pass or fail its conditions together."""
        first = self._add_row(starts_group=group_columns)
        if first is None:
            return
        shared = list(group_columns)
        if self._random.random() < 0.7:
            tested = (column.position for column in self._plan.columns if column.boundary.passing)
            shared += [position for position in tested if (position,) not in self._plan.unique]
        for _ in range(size - 1):
            self._add_row({position: first[position] for position in shared})

    def _add_row(self, shared: dict[int, Cell] | None = None, starts_group: Sequence[int] = ()) -> MutableRow | None:
        """Add a row that has the `shared` values, or else one whose `starts_group` columns are new, if possible."""
        for attempt in range(_ATTEMPTS_PER_ROW):
            row = self._draw_values(attempt)
            for position, value in (shared or {}).items():
                row[position] = value
            parents = self._draw_parents(row, set(shared or ()), prefers_unused=attempt > 1)
            if parents is None:
                continue
            is_old_group = starts_group and any(all(row[p] == old[p] for p in starts_group) for old in self._rows)
            if is_old_group and attempt < _ATTEMPTS_PER_ROW - 1:
                continue
            self._apply_dependencies(row)
            if attempt:
                self._replace_taken_values(row)
            if self._is_allowed(row):
                self._keep(row, parents)
                return row
        return None

    def _next_real_row(self) -> MutableRow:
        table = self._table
        if not table.rows:
            return [self._random.choice(column.domain.values) for column in table.columns]
        if not self._real_rows:
            self._real_rows = self._random.sample(table.rows, min(len(table.rows), 12))
        return list(self._real_rows.pop())

    def _draw_values(self, attempt: int) -> MutableRow:
        """Return a real row, with new values in the columns that the gold reads."""
        random = self._random
        row = self._next_real_row()
        drawn: list[tuple[ColumnPlan, Cell]] = []
        for column in self._plan.columns:
            boundary, ordinary_values, choice = column.boundary, self._ordinary_values[column.position], random.random()
            if column.allows_null and random.random() < 0.3:
                drawn.append((column, None))
            elif boundary.passing and choice < self._settings.passing_share and not (attempt and column.identifies_row):
                drawn.append((column, random.choice(boundary.passing)))
            elif boundary.failing and random.random() < (0.3 if column.identifies_row else 0.7):
                drawn.append((column, random.choice(boundary.failing)))
            elif not column.identifies_row:
                drawn.append((column, random.choice(column.values) if attempt else next(ordinary_values)))

        # Start from a real row that has a drawn value. A value that identifies a row can't go with any other.
        has_identity = False
        for column, value in sorted(drawn, key=lambda pair: not pair[0].identifies_row):
            real_row = column.rows_by_value.get(value) if value is not None else None
            if column.identifies_row and real_row:
                if not has_identity:
                    row, has_identity = list(real_row), True
                continue
            row[column.position] = value
            if real_row:
                for source, target, _ in self._table.dependencies:
                    if target == column.position:
                        row[source] = real_row[source]
        for position in self._plan.never_null:
            if row[position] is None:
                row[position] = random.choice(self._table.columns[position].domain.values)
        return row

    def _draw_parents(self, row: MutableRow, fixed: set[int], prefers_unused: bool) -> dict[Link, MutableRow] | None:
        """Point each of a row's links at a parent row that agrees with its `fixed` columns, and return those rows."""
        candidate, random = self._candidate, self._random
        parents = {}
        for link in self._plan.links:
            pairs = list(zip(link.columns, link.parent_columns, strict=True))
            options = candidate.tables[link.parent]
            unused, passing = self._unused_parents[link], candidate.passing_rows[link.parent]
            if agreed := [(position, source) for position, source in pairs if position in fixed]:
                options = [parent for parent in options if all(row[p] == parent[source] for p, source in agreed)]
            elif self._allows_null_link(link) and random.random() < 0.3:
                row[link.columns[0]] = None
                continue
            elif unused and (prefers_unused or self._settings.spreads_children or link in self._one_to_one):
                options = unused
            elif passing and random.random() < 0.6 * self._settings.passing_share:
                options = passing
            if not options:
                return None
            parents[link] = parent = random.choice(options)
            for position, source in pairs:
                row[position] = parent[source]
            fixed.update(link.columns)
        return parents

    def _allows_null_link(self, link: Link) -> bool:
        position = link.columns[0]
        is_tested = ColumnRef(link.table, position) in self._candidate.plan.requirements.null_tested
        return is_tested and self._table.columns[position].has_nulls and position not in self._plan.never_null

    def _apply_dependencies(self, row: MutableRow) -> None:
        """Give each dependent column the value that earlier rows imply. Real texts also keep their real partners."""
        for (source, target, real), implied in zip(self._table.dependencies, self._implied, strict=True):
            if target in self._linked:
                continue
            domain = self._table.columns[target].domain
            if row[source] in implied:
                row[target] = implied[row[source]]
            elif row[source] in real and not domain.is_quantity and row[target] in domain.values:
                row[target] = real[row[source]]

    def _replace_taken_values(self, row: MutableRow) -> None:
        """Invent values for the unique columns in which a row repeats an earlier one."""
        for positions, taken in zip(self._plan.unique, self._taken, strict=True):
            free = [position for position in positions if position not in self._linked]
            for tries in range(3 if free else 0):
                if tuple(row[position] for position in positions) in taken:
                    position = self._random.choice(free)
                    if len(positions) == 1 or self._table.columns[position].domain.is_quantity:
                        row[position] = self._invent(position, spread=3 * (len(self._rows) + 1) * (tries + 1))

    def _invent(self, position: int, spread: int) -> Cell:
        """Invent a value for a unique column. A key or a name is never taken from a different real row."""
        table = self._table
        domain = table.columns[position].domain
        if domain.is_quantity and position not in self._plan.never_null:
            return domain.invent(self._random, spread)
        for _ in range(_ATTEMPTS_PER_ROW):
            value = domain.invent(self._random, spread)
            if not table.has_value(position, value):
                break
            spread *= 4
        return value

    def _is_allowed(self, row: MutableRow) -> bool:
        plan = self._plan
        for positions, taken in zip(plan.unique, self._taken, strict=True):
            if tuple([row[position] for position in positions]) in taken:
                return False
        for (source, target, _), implied in zip(self._table.dependencies, self._implied, strict=True):
            if implied.get(row[source], row[target]) != row[target]:
                return False
        return plan.allows_values(row) and self._candidate.meets_checks(self._table.name, row)

    def _keep(self, row: MutableRow, parents: dict[Link, MutableRow]) -> None:
        for positions, taken in zip(self._plan.unique, self._taken, strict=True):
            values = tuple([row[position] for position in positions])
            if None not in values or len(values) > 1:
                taken.add(values)
        for (source, target, _), implied in zip(self._table.dependencies, self._implied, strict=True):
            implied[row[source]] = row[target]
        score = sum(row[column.position] in column.boundary.passing for column in self._plan.columns)
        for link, parent in parents.items():
            score += parent in self._candidate.passing_rows[link.parent]
            if parent in self._unused_parents[link]:
                self._unused_parents[link].remove(parent)
        self._rows.append(row)
        self._scores.append(score)
