"""Combine a database's profile with a gold's requirements into the rules by which each table's rows are drawn."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from random import Random

from goldline.gold.answers import Cell, Row
from goldline.gold.sandbox import Sandbox
from goldline.gold.suites.boundaries import MIN_ROWS_OF_BINARY_COLUMN, Boundary, BoundaryFinder
from goldline.gold.suites.guards import InclusionDependency
from goldline.gold.suites.keys import ColumnRef, KeyGraph, Link
from goldline.gold.suites.profile import MAX_TABLES, Profile
from goldline.gold.suites.requirements import Comparison, Grouping, Requirements
from goldline.gold.suites.tables import TableProfile
from goldline.gold.suites.uniqueness import list_unique_sets
from goldline.gold.suites.values import Format

_MAX_INVENTED_GROUPS = 10
_MIN_ROWS_OF_SPLIT_ENTITY = 20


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

    def is_one_to_one(self, link: Link) -> bool:
        """Return whether no two rows may refer to the same parent through a link."""
        return any(set(positions) <= set(link.columns) for positions in self.unique)

    def allows_values(self, row: Sequence[Cell]) -> bool:
        """Return whether a row keeps the rules that don't depend on other rows."""
        for column in self.columns:
            value = row[column.position]
            if (value is None and not column.allows_null) or column.boundary.is_lookalike(value):
                return False
        return not any(row[left] == row[right] for left, right in self.different)


@dataclass
class Plan:
    """The rules for the generated databases of one gold query."""

    core: list[TablePlan]
    """The gold's tables and all their parents. Parents come first."""
    others: list[TablePlan]
    """The tables that only a prediction may read. Parents come first."""
    covering: list[Link]
    """The links through which every parent row must be referred to."""
    requirements: Requirements

    @property
    def misspelled(self) -> str | None:
        """A text in the gold that the real data has only with other capitals or padding."""
        texts = (column.boundary.misspelled for table in self.core for column in table.columns)
        return next(filter(None, texts), None)

    def list_references(self) -> tuple[InclusionDependency, ...]:
        """Return the rules between tables, with columns named so that they can be used without a profile."""
        plans = self.core + self.others
        names = {plan.profile.name: [column.name for column in plan.profile.columns] for plan in plans}
        references = []
        for link in (link for plan in plans for link in plan.links + plan.late_links):
            child = link.table, [names[link.table][position] for position in link.columns]
            parent = link.parent, [names[link.parent][position] for position in link.parent_columns]
            references.append(InclusionDependency(*child, *parent))
            if link in self.covering:
                references.append(InclusionDependency(*parent, *child))
        return tuple(references)


class Planner:
    """Plans the databases for a gold that reads the tables `read` and has these requirements."""

    def __init__(
        self, sandbox: Sandbox, profile: Profile, read: Sequence[str], requirements: Requirements, random: Random
    ) -> None:
        self._sandbox = sandbox
        self._tables = profile.tables
        self._read = read
        self._requirements = requirements
        self._random = random
        self._graph = KeyGraph(profile.tables, profile.links)
        for left, right in requirements.joins:
            self._graph.add_join(sandbox, left, right)
        self._boundaries = self._find_boundaries()

    def make_plan(self, is_relaxed: bool = False) -> Plan:
        """Return a plan. A relaxed one trusts the gold over what a small table shows to be unique."""
        graph = self._graph
        core = graph.list_with_parents(self._read, [])
        names = list(core)
        # The list grows during the loop, so that nearer tables come first.
        for name in names:
            if len(names) < MAX_TABLES:
                names += graph.list_with_parents([link.table for link in graph.get_links_to(name)], names)
        for name in self._tables:
            if len(names) < MAX_TABLES:
                names += graph.list_with_parents([name], names)
        plans = [self._plan_table(name, names[:index], is_relaxed) for index, name in enumerate(names)]
        for grouping in self._requirements.groupings:
            self._mark_counted_table(grouping, plans)
        covering = [link for plan in plans for link in plan.links if self._must_cover(link, plan)]
        return Plan(plans[: len(core)], plans[len(core) :], covering, self._requirements)

    def _find_boundaries(self) -> dict[ColumnRef, Boundary]:
        """Return the boundary of each tested column. A test of a foreign key is a test of the key that it refers to."""
        finders: dict[ColumnRef, BoundaryFinder] = {}

        def get_finder(ref: ColumnRef) -> BoundaryFinder:
            if ref not in finders:
                finders[ref] = BoundaryFinder(self._sandbox, self._tables[ref.table], ref.position, self._random)
            return finders[ref]

        for comparison in dict.fromkeys(self._requirements.comparisons):
            get_finder(self._graph.find_source(comparison.ref)).add_comparison(comparison)
        for left, right in self._requirements.inequalities:
            # Two columns are equal now and then only if both are drawn near one value.
            domain = self._tables[left.table].columns[left.position].domain
            value = self._random.choice(domain.values)
            for ref in (left, right) if domain.is_quantity else ():
                get_finder(self._graph.find_source(ref)).add_comparison(Comparison(ref, "=", value, is_direct=True))
        for row_filter in self._requirements.filters:
            for ref in row_filter.refs:
                get_finder(ref).add_filter(row_filter)
        return {ref: finder.finish() for ref, finder in finders.items()}

    def _plan_table(self, name: str, earlier: Collection[str], is_relaxed: bool) -> TablePlan:
        table = self._tables[name]
        plan = TablePlan(table, is_read=name in self._read)
        referred_to = [link.parent_columns for link in self._graph.get_links_to(name)]
        plan.never_null = sorted(
            {position for positions in [*referred_to, *table.declared_keys] for position in positions}
        )
        links = sorted(self._graph.get_links_from(name), key=lambda link: -len(link.columns))
        plan.links = [link for link in links if link.parent in earlier]
        linked = {position for link in plan.links for position in link.columns}
        # Changing a column after other rows have copied it would break their links.
        fixed = linked.union(*referred_to)
        plan.late_links = [link for link in links if link.parent not in earlier and fixed.isdisjoint(link.columns)]
        plan.unique = list_unique_sets(table, self._graph, self._requirements, self._read, is_relaxed)
        plan.different = _find_different_links(table, plan.links)
        linked.update(position for link in plan.late_links for position in link.columns)
        for ref in dict.fromkeys([*self._boundaries, *self._requirements.used]):
            if ref.table == name and ref.position not in linked:
                plan.columns.append(self._plan_column(plan, ref))
        return plan

    def _plan_column(self, plan: TablePlan, ref: ColumnRef) -> ColumnPlan:
        table, position = plan.profile, ref.position
        column = table.columns[position]
        boundary = self._boundaries.get(ref) or Boundary()
        values = [value for value in column.domain.values if not boundary.is_lookalike(value)]
        is_key = position in plan.never_null
        if column.domain.format is Format.NUMERAL and not is_key:
            # Text and numbers sort alike only among numerals of one length, and a right query may use either order.
            lengths = Counter(map(_count_whole_digits, boundary.failing + boundary.passing or values))
            length = lengths.most_common(1)[0][0]
            for options in (values, boundary.passing, boundary.failing):
                options[:] = [v for v in options if _count_whole_digits(v) == length or v in boundary.literals]
            if boundary.passing and not boundary.failing:
                # Below 100 there is no numeral of that length, but 10 is smaller both as text and as a number.
                boundary.failing = [shorter for value in boundary.passing[:1] if (shorter := str(value)[: length - 1])]
            values = values or boundary.passing + boundary.failing
        if self._lacks_values(table, ref, values, boundary):
            # An invention mixes real values, so it is often one of them again.
            tries = dict.fromkeys(column.domain.invent(self._random, 9) for _ in range(20))
            known = {*values, *boundary.texts}
            inventions = [value for value in tries if value not in known and not boundary.is_lookalike(value)][:3]
            values += inventions
            boundary.failing += inventions if boundary.texts else []
        if ref in self._requirements.repeating and not boundary.passing and 2 < len(values) <= self._requirements.limit:
            # A LIMIT shows only if there are more groups, or distinct values, than it keeps.
            count = min(self._requirements.limit, _MAX_INVENTED_GROUPS)
            values += [column.domain.invent(self._random, 9) for _ in range(count)]
        is_label = not column.domain.is_quantity or (position,) in table.declared_keys or is_key
        rows = [*table.rows, *boundary.real_rows] if boundary.passing else []
        return ColumnPlan(
            position,
            values or list(column.domain.values),
            boundary,
            identifies_row=(position,) in plan.unique and is_label,
            allows_null=self._allows_null(plan, ref),
            is_averaged=ref in self._requirements.averaged,
            rows_by_value={row[position]: row for row in rows},
        )

    def _lacks_values(self, table: TableProfile, ref: ColumnRef, values: Sequence[Cell], boundary: Boundary) -> bool:
        """Return whether a column needs invented values, because nothing else would show that a query reads it."""
        if len({*values, *boundary.texts}) < 2:
            return True
        # A gold that asks for cats or dogs expects other pets, even if the real data has none.
        may_have_others = ref in self._requirements.alternatives or len(table.rows) < MIN_ROWS_OF_BINARY_COLUMN
        return may_have_others and set(values) <= set(boundary.texts)

    def _allows_null(self, plan: TablePlan, ref: ColumnRef) -> bool:
        """Return whether a column that the gold reads may be NULL. Right queries differ on NULLs that it ignores."""
        has_nulls = plan.profile.columns[ref.position].has_nulls
        return has_nulls and ref in self._requirements.null_tested and ref.position not in plan.never_null

    def _mark_counted_table(self, grouping: Grouping, plans: Sequence[TablePlan]) -> None:
        """Find the table whose rows a SELECT counts, which is the last child among its tables."""
        candidates = [plan for plan in plans if plan.profile.name in grouping.tables]
        if not candidates:
            return
        plan = candidates[-1]
        own_keys = [key.position for key in grouping.group_keys if key.table == plan.profile.name]
        grouped_tables = {key.table for key in grouping.group_keys}
        joined = {ref for pair in self._requirements.joins for ref in pair}
        links = [link for link in plan.links if ColumnRef(link.table, link.columns[0]) in joined]
        links = [link for link in links if link.parent in grouped_tables] or ([] if own_keys else links)
        plan.group_columns = own_keys + [position for link in links for position in link.columns]

    def _must_cover(self, link: Link, plan: TablePlan) -> bool:
        """Return whether a parent row without related rows would be unfair, given that the real data has none."""
        if not link.covers_parent or (self._requirements.seeks_unmatched and plan.is_read):
            return False
        # Two tables that describe the same things can be joined or not, and read in place of one another.
        if plan.is_one_to_one(link) and len(plan.profile.rows) >= _MIN_ROWS_OF_SPLIT_ENTITY:
            return True
        # A list of the kinds in use is as right when it is read from the table that defines them.
        if link.parent not in self._read and ColumnRef(link.table, link.columns[0]) in self._requirements.repeating:
            return True
        # A count "for each" parent is as right with the parents that have none as without them.
        sources = {self._graph.find_source(ref).table for ref in self._requirements.grouped}
        return plan.is_read and link.parent in sources


def _find_different_links(table: TableProfile, links: Sequence[Link]) -> list[tuple[int, int]]:
    """Return the columns of each pair of links that alone refer to a parent, and never to the same real row."""
    columns_by_parent = defaultdict(list)
    for link in links:
        columns_by_parent[link.parent, link.parent_columns].append(link.columns)
    pairs = [(found[0][0], found[1][0]) for found in columns_by_parent.values() if list(map(len, found)) == [1, 1]]
    return [pair for pair in pairs if pair[0] != pair[1] and all(a != b for a, b in table.get_values(pair))]


def _count_whole_digits(value: Cell) -> int:
    return len(str(value).partition(".")[0])
