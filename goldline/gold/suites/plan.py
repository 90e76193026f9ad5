"""Combine a database's profile with a gold's demands into the rules by which each table's rows are drawn."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from random import Random

from goldline.gold.answers import Cell, Row
from goldline.gold.sandbox import Sandbox
from goldline.gold.suites.boundaries import Boundary, BoundaryFinder
from goldline.gold.suites.conditions import Count, Demands, Place
from goldline.gold.suites.guards import Reference
from goldline.gold.suites.keys import Link, make_link, measure_share_found
from goldline.gold.suites.profile import Profile
from goldline.gold.suites.tables import TableProfile
from goldline.gold.suites.values import Format

_MAX_TABLES = 40
"""Rows are generated for the gold's tables, their parents, and the nearest other tables up to this number."""
_MIN_ROWS_OF_SPLIT_ENTITY = 20
_MIN_SHARE_JOINED = 0.3


@dataclass
class ColumnPlan:
    """How to draw the values of a column that the gold reads."""

    position: int
    values: list[Cell]
    """The ordinary values to draw from."""
    boundary: Boundary
    identifies_row: bool
    """Whether a value stays with the rest of its real row, as a country's name stays with its code."""
    allows_null: bool
    is_averaged: bool
    rows_by_value: dict[Cell, Row]
    """A real row for each value that has one."""


@dataclass
class TablePlan:
    """The rules for one table's rows."""

    profile: TableProfile
    is_read: bool
    """Whether the gold reads the table."""
    links: list[Link] = field(default_factory=list)
    """The links to tables that are filled before this one."""
    late_links: list[Link] = field(default_factory=list)
    """The links that close a cycle. They are set once their parents have rows."""
    unique: list[tuple[int, ...]] = field(default_factory=list)
    """The sets of columns in which no two rows may agree."""
    columns: list[ColumnPlan] = field(default_factory=list)
    never_null: list[int] = field(default_factory=list)
    """The columns that other tables refer to."""
    different: list[tuple[int, int]] = field(default_factory=list)
    """Pairs of links to one parent that never agree, as a flight's origin and destination don't."""
    group_columns: list[int] | None = None
    """If the gold counts this table's rows, the columns that put a row in a group."""


@dataclass
class Plan:
    """The rules for the generated databases of one gold query."""

    core: list[TablePlan]
    """The gold's tables and all their parents. Parents come first."""
    others: list[TablePlan]
    """The tables that only a prediction may read. Parents come first."""
    covering: list[Link]
    """The links through which every parent row must be referred to."""
    demands: Demands

    @property
    def misspelled(self) -> str | None:
        """A text in the gold that the real data has only with other capitals or padding."""
        texts = (column.boundary.misspelled for table in self.core for column in table.columns)
        return next(filter(None, texts), None)

    def list_references(self) -> tuple[Reference, ...]:
        """Return the rules between tables, with columns named so that they can be used without a profile."""
        plans = self.core + self.others
        names = {plan.profile.name: [column.name for column in plan.profile.columns] for plan in plans}
        references = []
        for link in (link for plan in plans for link in plan.links + plan.late_links):
            child = link.table, [names[link.table][position] for position in link.columns]
            parent = link.parent, [names[link.parent][position] for position in link.parent_columns]
            references.append(Reference(*child, *parent))
            if link in self.covering:
                references.append(Reference(*parent, *child))
        return tuple(references)


def make_plan(sandbox: Sandbox, profile: Profile, read: Sequence[str], demands: Demands, random: Random) -> Plan:
    """Plan the databases for a gold that reads the tables `read` and makes these demands."""
    return _Planner(sandbox, profile, read, demands, random).make_plan()


class _Planner:
    def __init__(
        self, sandbox: Sandbox, profile: Profile, read: Sequence[str], demands: Demands, random: Random
    ) -> None:
        self._sandbox = sandbox
        self._tables = profile.tables
        self._read = read
        self._demands = demands
        self._random = random
        self._links = list(profile.links)
        for left, right in demands.joins:
            self._add_link_for_join(left, right)
        self._boundaries = self._find_boundaries()
        self._repeated_by_groups = [place for count in demands.counts for place in self._find_group_makers(count)]

    def make_plan(self) -> Plan:
        core = self._add_parents(self._read, [])
        names = list(core)
        # The list grows during the loop, so that nearer tables come first.
        for name in names:
            if len(names) < _MAX_TABLES:
                names += self._add_parents([link.table for link in self._links if link.parent == name], names)
        for name in self._tables:
            if len(names) < _MAX_TABLES:
                names += self._add_parents([name], names)
        plans = [self._plan_table(name, earlier=names[:index]) for index, name in enumerate(names)]
        for count in self._demands.counts:
            self._mark_counted_table(count, plans)
        covering = [link for plan in plans for link in plan.links if self._must_cover(link, plan)]
        return Plan(plans[: len(core)], plans[len(core) :], covering, self._demands)

    def _add_parents(self, names: Iterable[str], known: Collection[str]) -> list[str]:
        """Return the tables among `names` and their ancestors that aren't `known`, with parents first."""
        ordered: list[str] = []
        visited = set(known)

        def visit(name: str) -> None:
            if name not in visited:
                visited.add(name)
                for link in self._links:
                    if link.table == name:
                        visit(link.parent)
                ordered.append(name)

        for name in names:
            visit(name)
        return ordered

    def _find_source(self, place: Place) -> Place:
        """Follow links from a column to the one that its values come from."""
        visited = set()
        while place not in visited:
            visited.add(place)
            for link in self._links:
                if link.table == place.table and place.position in link.columns:
                    place = Place(link.parent, link.parent_columns[link.columns.index(place.position)])
                    break
        return place

    def _add_link_for_join(self, left: Place, right: Place) -> None:
        """Treat a join as an undeclared key, if no key connects its columns and the real data supports it."""
        if self._find_source(left) == self._find_source(right):
            return
        options = []
        for child, parent in ((left, right), (right, left)):
            table, parent_table = self._tables[child.table], self._tables[parent.table]
            if self._find_source(child) == child:
                share = measure_share_found(self._sandbox, table, child.position, parent_table, parent.position)
                is_key = parent_table.columns[parent.position].is_unique
                if share >= _MIN_SHARE_JOINED:
                    options.append((is_key, share, (parent.position,) in parent_table.declared_keys, child, parent))
        if options:
            *_, child, parent = max(options)
            tables = self._tables
            self._links.append(
                make_link(tables[child.table], [child.position], tables[parent.table], [parent.position])
            )

    def _find_boundaries(self) -> dict[Place, Boundary]:
        """Return the boundary of each tested column. A test of a foreign key is a test of the key that it refers to."""
        finders: dict[Place, BoundaryFinder] = {}

        def get_finder(place: Place) -> BoundaryFinder:
            if place not in finders:
                finders[place] = BoundaryFinder(self._sandbox, self._tables[place.table], place.position, self._random)
            return finders[place]

        for comparison in dict.fromkeys(self._demands.comparisons):
            get_finder(self._find_source(comparison.place)).add_comparison(comparison)
        for row_filter in self._demands.filters:
            for place in row_filter.places:
                get_finder(place).add_filter(row_filter)
        return {place: finder.finish() for place, finder in finders.items()}

    def _plan_table(self, name: str, earlier: Collection[str]) -> TablePlan:
        table = self._tables[name]
        plan = TablePlan(table, is_read=name in self._read)
        referred_to = [link.parent_columns for link in self._links if link.parent == name]
        plan.never_null = sorted(
            {position for positions in [*referred_to, *table.declared_keys] for position in positions}
        )
        links = sorted((link for link in self._links if link.table == name), key=lambda link: -len(link.columns))
        plan.links = [link for link in links if link.parent in earlier]
        linked = {position for link in plan.links for position in link.columns}
        # Changing a column after other rows have copied it would break their links.
        fixed = linked.union(*referred_to)
        plan.late_links = [link for link in links if link.parent not in earlier and fixed.isdisjoint(link.columns)]
        plan.unique = self._list_unique_sets(plan, referred_to)
        plan.different = [
            (first.columns[0], second.columns[0])
            for index, first in enumerate(plan.links)
            for second in plan.links[:index]
            if (first.parent, first.parent_columns) == (second.parent, second.parent_columns)
            and first.columns[0] != second.columns[0]
            and all(left != right for left, right in table.get_values([first.columns[0], second.columns[0]]))
        ]
        linked.update(position for link in plan.late_links for position in link.columns)
        for place in dict.fromkeys([*self._boundaries, *self._demands.used]):
            if place.table == name and place.position not in linked:
                plan.columns.append(self._plan_column(plan, place))
        return plan

    def _list_unique_sets(self, plan: TablePlan, referred_to: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """Return the declared keys, and the unique columns of the real data, except those that the gold says repeat."""
        table, demands = plan.profile, self._demands
        repeating = {
            place.position
            for place in demands.repeating + self._repeated_by_groups
            if place.table == table.name and (place in self._repeated_by_groups or self._may_repeat(plan, place))
        }
        sets = [
            tuple(place.position for place in places)
            for places in demands.shown_together
            if places[0].table == table.name
        ]
        sets = [positions for positions in sets if repeating.isdisjoint(positions)]
        for places in demands.tested_together:
            labels = tuple(
                place.position
                for place in places
                if place.table == table.name
                and table.columns[place.position].is_unique
                and not table.columns[place.position].domain.is_quantity
            )
            if len(labels) > 1:
                # The gold needs a first and a last name to find a person, so neither does that alone.
                repeating.update(labels)
                sets.append(labels)
        sets += referred_to
        if len(plan.links) > 1 and len(table.rows) > 1:
            sets.append(tuple(sorted({position for link in plan.links for position in link.columns})))
        sets.append(tuple(range(len(table.columns))))
        unique = list(table.declared_keys)
        unique += [
            (position,)
            for position, column in enumerate(table.columns)
            if column.is_unique and position not in repeating
        ]
        for positions in sets:
            if not any(set(known) <= set(positions) for known in unique) and table.is_unique(positions):
                unique.append(positions)
        return list(dict.fromkeys(unique))

    def _find_group_makers(self, count: Count) -> list[Place]:
        """Return the columns that must repeat if the groups that a SELECT aggregates are to have several rows."""
        if not count.has_aggregates or not count.group_keys:
            return []
        if len(count.tables) == 1:
            return list(count.group_keys)
        sources = map(self._find_source, count.group_keys)
        entities = {table for table, position in sources if self._tables[table].columns[position].is_unique}
        links = [link for link in self._links if link.parent in entities and link.table in count.tables]
        return [Place(link.table, position) for link in links for position in link.columns]

    def _may_repeat(self, plan: TablePlan, place: Place) -> bool:
        """Return whether to believe a gold that expects a column to repeat, although the real values are unique.

        Grouping or deduplicating names is a habit that says nothing about them. Neither does doing so after a join
        that repeats the table's rows.
        """
        column = plan.profile.columns[place.position]
        is_repeated_by_join = any(
            link.parent == place.table
            and link.table in self._read
            and not self._tables[link.table].is_unique(link.columns)
            for link in self._links
        )
        return not column.is_name and not is_repeated_by_join

    def _plan_column(self, plan: TablePlan, place: Place) -> ColumnPlan:
        table, position = plan.profile, place.position
        column = table.columns[position]
        boundary = self._boundaries.get(place) or Boundary()
        values = [value for value in column.domain.values if not boundary.is_lookalike(value)]
        is_key = position in plan.never_null
        if column.domain.format is Format.NUMERAL and not is_key:
            # Text and numbers sort alike only among numerals of one length, and a right query may use either order.
            lengths = Counter(map(_count_whole_digits, boundary.failing + boundary.passing or values))
            length = lengths.most_common(1)[0][0]
            for options in (values, boundary.passing, boundary.failing):
                options[:] = [v for v in options if _count_whole_digits(v) == length or v in boundary.literals]
            values = values or boundary.passing + boundary.failing
        if all(value in boundary.texts for value in values) or (len(values) < 2 and column.domain.is_quantity):
            # Without another value, nothing would show whether a query tests this column.
            inventions = [column.domain.invent(self._random, 9) for _ in range(3)]
            inventions = [value for value in inventions if not boundary.is_lookalike(value)]
            values += inventions
            boundary.failing += inventions if boundary.texts else []
        is_label = not column.domain.is_quantity or (position,) in table.declared_keys or is_key
        rows = [*table.rows, *boundary.real_rows] if boundary.passing else []
        return ColumnPlan(
            position,
            values or list(column.domain.values),
            boundary,
            identifies_row=(position,) in plan.unique and is_label,
            allows_null=self._allows_null(plan, place),
            is_averaged=place in self._demands.averaged,
            rows_by_value={row[position]: row for row in rows},
        )

    def _allows_null(self, plan: TablePlan, place: Place) -> bool:
        """Return whether a column that the gold reads may be NULL. Right queries differ on NULLs that it ignores."""
        has_nulls = plan.profile.columns[place.position].has_nulls
        return has_nulls and place in self._demands.null_tested and place.position not in plan.never_null

    def _mark_counted_table(self, count: Count, plans: Sequence[TablePlan]) -> None:
        """Find the table whose rows a SELECT counts, which is the last child among its tables."""
        candidates = [plan for plan in plans if plan.profile.name in count.tables]
        if not candidates:
            return
        plan = candidates[-1]
        own_keys = [key.position for key in count.group_keys if key.table == plan.profile.name]
        grouped_tables = {key.table for key in count.group_keys}
        joined = {place for pair in self._demands.joins for place in pair}
        links = [link for link in plan.links if Place(link.table, link.columns[0]) in joined]
        links = [link for link in links if link.parent in grouped_tables] or ([] if own_keys else links)
        plan.group_columns = own_keys + [position for link in links for position in link.columns]

    def _must_cover(self, link: Link, plan: TablePlan) -> bool:
        """Return whether a parent row without related rows would be unfair, given that the real data has none."""
        if not link.covers_parent or (self._demands.seeks_unmatched and plan.is_read):
            return False
        # Two tables that describe the same things can be joined or not, and read in place of one another.
        is_one_to_one = link.columns in plan.unique
        if is_one_to_one and len(plan.profile.rows) >= _MIN_ROWS_OF_SPLIT_ENTITY:
            return True
        # A list of the kinds in use is as right when it is read from the table that defines them.
        if link.parent not in self._read and Place(link.table, link.columns[0]) in self._demands.repeating:
            return True
        # A count "for each" parent is as right with the parents that have none as without them.
        sources = {self._find_source(place).table for place in self._demands.grouped}
        return plan.is_read and link.parent in sources


def _count_whole_digits(value: Cell) -> int:
    return len(str(value).partition(".")[0])
