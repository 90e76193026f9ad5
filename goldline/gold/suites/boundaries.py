"""Choose values on both sides of each of a gold's conditions, in the format of the column that it tests."""

import re
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

from goldline.gold.answers import Cell, Row, to_literal
from goldline.gold.clock import SANDBOX_TIME
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import quote_name
from goldline.gold.suites.requirements import Comparison, RowFilter
from goldline.gold.suites.tables import TableProfile
from goldline.gold.suites.values import Domain, Format, is_date, shift_text, to_number

_REAL_ROWS_PER_CONDITION = 4
_MAX_CATEGORIES = 8
_MAX_DAYS_AGO = 2**15
_DAYS_INSIDE_A_PERIOD = (16, 35, 70)
"""A period such as the last three months is often grouped by week or month, so it also gets dates this far inside."""
MIN_ROWS_OF_BINARY_COLUMN = 12
"""A smaller table may have only two values in a column by chance."""


@dataclass
class Boundary:
    """The values that decide a gold's conditions on one column."""

    passing: list[Cell] = field(default_factory=list)
    """Values that meet a condition. The closest ones are listed several times, to be drawn more often."""
    failing: list[Cell] = field(default_factory=list)
    """Values that narrowly miss one."""
    texts: list[str] = field(default_factory=list)
    """The texts that the column is required to equal, or to differ from."""
    literals: list[Cell] = field(default_factory=list)
    """The values that the column is compared with, as it would store them."""
    real_rows: list[Row] = field(default_factory=list)
    """Real rows that have some of these values."""
    misspelled: str | None = None
    """A text that the real data has only with other capitals or padding."""
    latest: str | None = None
    """The time after which no date may fall."""
    is_category: bool = False
    """Whether the column has only a few values, each of which is then common, even "female" beside "male"."""

    def is_lookalike(self, value: Cell) -> bool:
        """Return whether only some right spellings of a test, such as `=` and LIKE, would tell a value from a text.

        That also holds for a date in the future, which only a test with an upper bound leaves out.
        """
        if self.latest and _is_after(value, self.latest):
            return True
        if not self.texts or not isinstance(value, str) or value in self.texts:
            return False
        lower, texts = value.lower().strip(), [text.lower().strip() for text in self.texts]
        return lower in texts or (not self.is_category and any(len(text) > 3 and text in lower for text in texts))


class BoundaryFinder:
    """Fills in the boundary of one column, from the gold's comparisons and the real data."""

    def __init__(self, sandbox: Sandbox, table: TableProfile, position: int, random: Random) -> None:
        column = table.columns[position]
        self.boundary = Boundary(is_category=not column.is_unique and len(column.domain.values) <= _MAX_CATEGORIES)
        self._sandbox = sandbox
        self._table = table
        self._position = position
        self._domain = column.domain
        self._name = quote_name(column.name)
        self._random = random
        self._now = (sandbox.now or SANDBOX_TIME).utc
        self._names_future = False
        declared = table.declared.find_column(column.name)
        self._time_type = declared.type if declared and declared.category == "D" else None
        """The column's type, if it is one of PostgreSQL's for dates and times."""

    def add_comparison(self, comparison: Comparison) -> None:
        operator, literal = comparison.operator, comparison.literal
        self.boundary.literals += [literal, self._domain.convert(literal)]
        self._names_future |= _is_after(literal, self._now) and not comparison.is_computed
        if operator == "like":
            self._add_like_pattern(str(literal))
        elif operator == "ilike":
            self._add_ilike_pattern(str(literal))
        elif (
            self._domain.format is Format.DATE
            and is_date(literal)
            and (self._time_type or comparison.is_computed or not comparison.is_direct)
        ):
            self._add_time(operator, str(literal), comparison.is_direct)
        elif not comparison.is_direct:
            self._add_indirect_comparison(literal)
        elif operator in ("=", "!="):
            self._add_equality(literal, is_wanted=operator == "=")
        else:
            self._add_range(operator, literal)

    def add_filter(self, row_filter: RowFilter) -> None:
        """Add real values on both sides of a condition that is too complex to solve."""
        boundary = self.boundary
        boundary.passing += self._find_real_values(row_filter.sql, row_filter.alias)
        boundary.failing += self._find_real_values(f"NOT ({row_filter.sql})", row_filter.alias)
        reads_clock = self._now[:10] in row_filter.sql
        is_solved = any(map(is_date, boundary.literals))
        if reads_clock and not is_solved and self._domain.format is Format.DATE and len(row_filter.refs) == 1:
            self._add_period_start(row_filter)

    def finish(self) -> Boundary:
        """Return the boundary, with the real rows that hold its values if the column identifies a row."""
        boundary = self.boundary
        boundary.passing = [value for value in boundary.passing if value is not None]
        boundary.failing = [value for value in boundary.failing if value is not None]
        if self._domain.format is Format.DATE and not self._names_future:
            self._keep_dates_in_the_past()
        values = dict.fromkeys(boundary.passing + boundary.failing)
        if values and self._table.columns[self._position].is_unique and not self._table.is_complete:
            condition = f"{self._name} IN ({', '.join(map(self._write, values))})"
            boundary.real_rows += self._table.find_rows(self._sandbox, condition, len(values))
        return boundary

    def _write(self, value: Cell) -> str:
        return to_literal(value, self._sandbox.dialect)

    def _keep_dates_in_the_past(self) -> None:
        """Rule out dates after now, if the real data has none and the gold doesn't ask for them.

        "In the last 30 days" is then as right with an end at today as without one.
        """
        boundary, now = self.boundary, self._now
        passing = [value for value in boundary.passing if not _is_after(value, now)]
        if passing and not any(_is_after(value, now) for value in self._domain.values):
            boundary.latest, boundary.passing = now, passing
            boundary.failing = [value for value in boundary.failing if not _is_after(value, now)]

    def _find_real_values(self, condition: str, alias: str = "") -> list[Cell]:
        rows = self._table.find_rows(self._sandbox, condition, _REAL_ROWS_PER_CONDITION, alias)
        self.boundary.real_rows += rows
        return [row[self._position] for row in rows]

    def _add_equality(self, literal: Cell, is_wanted: bool) -> None:
        domain, boundary = self._domain, self.boundary
        value = domain.convert(literal)
        if value is None or not domain.is_quantity:
            # The column may hold a marker, such as 'n/a', which is not in its usual format.
            found = self._find_real_values(f"{self._name} = {self._write(literal)}")
            if not found and isinstance(literal, str):
                loose = f"lower(trim({self._name})) = lower(trim({self._write(literal)}))"
                if self._table.find_rows(self._sandbox, loose, 1):
                    boundary.misspelled = literal
            value = found[0] if found else value
            boundary.texts += [value] if isinstance(value, str) else []
            neighbours = self._choose_other_values(value)
        elif len(domain.values) == 2 and value in domain.values and len(self._table.rows) >= MIN_ROWS_OF_BINARY_COLUMN:
            # The numbers are codes for two alternatives, so there is no third.
            neighbours = [other for other in domain.values if other != value]
        else:
            neighbours = [domain.shift(value, -1), domain.shift(value, 1)]
        if is_wanted:
            boundary.passing += [value] * 3
            boundary.failing += neighbours
        else:
            boundary.passing += [*neighbours, *neighbours, value]
            boundary.failing += [value] * 2

    def _choose_other_values(self, value: Cell) -> list[Cell]:
        """Return values that sort before and after this one. Only a column with many values gets invented ones."""
        boundary = self.boundary
        others = [other for other in self._domain.values if other != value and not boundary.is_lookalike(other)]
        chosen: list[Cell] = []
        for direction in (-1, 1):
            side = [other for other in others if (str(other) > str(value)) == (direction > 0)]
            if not side and not boundary.is_category and self._domain.format is Format.TEXT:
                side = [shift_text(value, direction)] if isinstance(value, str) else []
            chosen += self._random.sample(side, min(len(side), 2))
        return chosen

    def _add_range(self, operator: str, literal: Cell) -> None:
        domain, boundary = self._domain, self.boundary
        value = domain.convert(literal)
        inside: list[Cell] = []
        outside: list[Cell] = []
        if domain.is_quantity:
            direction = 1 if operator.startswith(">") else -1
            for steps in _list_distances(domain):
                inside.append(domain.shift(literal, direction * steps))
                outside.append(domain.shift(literal, -direction * steps))
            inside += [domain.shift(literal, direction * steps) for steps in (2, 3, 7)]
        if not any(inside):
            self._add_indirect_comparison(literal)
            outside += self._find_real_values(f"NOT {self._name} {operator} {self._write(literal)}")
            value = value if domain.fits(value) else None
        inside += self._find_real_values(f"{self._name} {operator} {self._write(literal)}")[:2]
        (inside if operator.endswith("=") else outside).extend([value] * 2)
        boundary.passing += inside
        boundary.failing += outside

    def _add_time(self, operator: str, literal: str, is_direct: bool) -> None:
        """Add a time itself, another time of that day, and days on both sides of it."""
        domain, boundary = self._domain, self.boundary
        same_day = domain.shift(literal[:10], 0)
        # Dates that are stored as text must all have one format.
        exact = literal if self._time_type else domain.convert(literal) or domain.convert(f"{literal} 00:00:00")
        if operator in ("=", "!="):
            self._add_equality(same_day, is_wanted=operator == "=")
            boundary.passing += [exact] * 3 if is_direct and exact != same_day else []
            # The value may stand for a whole month.
            boundary.failing += [domain.shift(same_day, days) for days in (-20, 20, 40)]
            return
        self._add_range(operator, literal)
        direction = 1 if operator.startswith(">") else -1
        boundary.passing += [domain.shift(same_day, direction * days) for days in _DAYS_INSIDE_A_PERIOD]
        # These are on either side, depending on the operator and the time of day.
        boundary.failing += [same_day, exact]

    def _add_period_start(self, row_filter: RowFilter) -> None:
        """Find how far back a condition such as `CURRENT_DATE - placed <= 30` reaches, and add both sides."""

        def make_date(days_ago: int) -> Cell:
            return self._domain.shift(self._now[:10], -days_ago)

        def is_met(days_ago: int) -> bool:
            value = self._write(make_date(days_ago))
            value = f"CAST({value} AS {self._time_type})" if self._time_type else value
            row = f"(SELECT {value} AS {self._name}) AS {quote_name(row_filter.alias)}"
            return bool(self._sandbox.run(f"SELECT 1 FROM {row} WHERE {row_filter.sql}").rows)

        with suppress(QueryError):
            is_met_lately = is_met(1)
            edge = bisect_left(range(_MAX_DAYS_AGO), True, lo=1, key=lambda days: is_met(days) != is_met_lately)
            if edge < _MAX_DAYS_AGO:
                later, earlier = [make_date(edge - 1)] * 3, [make_date(edge)] * 3
                self.boundary.passing += later if is_met_lately else earlier
                self.boundary.failing += earlier if is_met_lately else later

    def _add_ilike_pattern(self, pattern: str) -> None:
        """Add values for a pattern that ignores case, in the spelling of the real data."""
        piece = pattern.strip("%")
        found = [str(value) for value in self._find_real_values(f"{self._name} ILIKE {self._write(pattern)}")]
        if found and all(value.lower() == piece.lower() for value in found):
            # The pattern is only a forgiving way to look up one value, and `=` is as right.
            self._add_equality(found[0], is_wanted=True)
            return
        spellings = (re.search(re.escape(piece), value, re.IGNORECASE) for value in found)
        spelling = next((match[0] for match in spellings if match), piece)
        self._add_like_pattern(pattern.replace(piece, spelling) if piece else pattern)

    def _add_like_pattern(self, pattern: str) -> None:
        """Add values that have a LIKE pattern's text in different places, of which only some match it."""
        piece = re.sub("[%*]", "", pattern).replace("_", "a")
        if piece == pattern:
            # LIKE ignores case, so the real data decides how the value is spelled.
            found = self._find_real_values(f"{self._name} LIKE {self._write(pattern)}")
            self._add_equality(found[0] if found else pattern, is_wanted=True)
        elif piece and self._domain.format is not Format.NUMBER:
            wildcards = {"%": ".*", "*": ".*", "_": "."}
            matcher = re.compile("".join(wildcards.get(char) or re.escape(char) for char in pattern), re.DOTALL)
            for value in self._domain.embed(piece, self._random):
                (self.boundary.passing if matcher.fullmatch(value) else self.boundary.failing).append(value)

    def _add_indirect_comparison(self, literal: Cell) -> None:
        """Add values around a literal that is compared with a part or a function of the column, such as its year."""
        domain, number = self._domain, to_number(literal)
        if domain.format is Format.NUMBER or (domain.format is Format.NUMERAL and not isinstance(literal, str)):
            if number is not None and min(map(float, map(str, domain.values))) / 2 <= number:
                self.boundary.passing += [domain.shift(number, steps) for steps in (-1, 0, 1)]
        elif domain.format is Format.TEXT:
            self.boundary.passing += [literal] if isinstance(literal, str) else []
        else:
            pieces = [str(literal)]
            if isinstance(number, int):
                pieces += [str(number + steps).zfill(len(pieces[0])) for steps in (-1, 1)]
            for piece in pieces:
                self.boundary.passing += domain.embed(piece, self._random)[:2]


def _is_after(value: Cell, time: str) -> bool:
    return is_date(value) and str(value).replace("T", " ")[: len(time)] > time


def _list_distances(domain: Domain) -> list[float]:
    """Return the distances from a literal at which a wrong operator, or a literal that is off by one, shows."""
    return [1, 1] if domain.format is Format.DATE or not domain.decimals else [10**-domain.decimals, 1]
