"""What the real rows of one table show: its formats, unique columns, and columns that determine others."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

from goldline.gold.answers import Cell, Row
from goldline.gold.catalog import Column, Table
from goldline.gold.sandbox import QueryError, Sandbox
from goldline.gold.sql_text import quote_name
from goldline.gold.suites.interface import StoredTable
from goldline.gold.suites.values import Domain, Format, infer_domain

_ROWS_FROM_EACH_END = 1000
_MAX_CELLS_FROM_EACH_END = 30_000
_MAX_LOOKUP_STEPS = 20_000_000
_MAX_DEPENDENCY_COLUMNS = 40
_MAX_P_VALUE = 0.002
"""A dependency is kept only if unrelated columns would show it with less than this probability."""
_NAME = re.compile(r"name|title", re.IGNORECASE)


@dataclass(frozen=True)
class ColumnProfile:
    """What the real data shows about one stored column."""

    name: str
    domain: Domain
    has_nulls: bool
    is_unique: bool
    """Whether no value repeats. Names that repeat only rarely count too, because people treat them as unique."""

    @property
    def is_name(self) -> bool:
        """Whether the column's own name says that it holds names or titles."""
        return self.domain.format is Format.TEXT and bool(_NAME.search(self.name))


class Dependency(NamedTuple):
    """A functional dependency: rows that agree in the column at `source` also agree in the one at `target`."""

    source: int
    target: int
    mapping: dict[Cell, Cell]


@dataclass(frozen=True)
class TableProfile:
    """What the real data shows about one table. Columns are referred to by their positions in `columns`."""

    declared: Table
    outputs: str
    """The select list that reads a real row."""
    columns: tuple[ColumnProfile, ...]
    """The stored columns, without generated ones."""
    rows: tuple[Row, ...] = field(repr=False)
    """The real rows, or about 2,000 of a large table."""
    is_complete: bool
    """Whether `rows` is the whole table."""
    declared_keys: tuple[tuple[int, ...], ...]
    """The primary key and each UNIQUE constraint."""
    dependencies: tuple[Dependency, ...]

    @cached_property
    def name(self) -> str:
        return self.declared.name

    def find_position(self, name: str) -> int | None:
        """Return the position of the stored column with this name, or else of one whose name differs only in case."""
        return self._positions.get(name, self._positions.get(name.lower()))

    def get_values(self, positions: Sequence[int]) -> list[Row]:
        """Return these columns of each real row in which none of them is NULL."""
        cells = zip(*(self._cells_by_column[position] for position in positions), strict=True)
        return [values for values in cells if None not in values]

    def is_unique(self, positions: Sequence[int]) -> bool:
        """Return whether no two real rows agree in all these columns."""
        values = self.get_values(positions)
        return len(set(values)) == len(values)

    def is_named_after(self, position: int) -> bool:
        """Return whether a column has its table's name, as `orchestra` in `orchestras` does."""
        return simplify_name(self.columns[position].name) in self.stems

    def has_value(self, position: int, value: Cell) -> bool:
        """Return whether a real row has this value in a column."""
        return value in self._values_by_column[position]

    def find_rows(self, sandbox: Sandbox, condition: str, count: int, alias: str = "") -> list[Row]:
        """Return up to `count` real rows that meet a condition. A search that fails or takes too long finds none."""
        source = f"{self.declared.quoted} AS {quote_name(alias or self.declared.bare_name)}"
        return _read_rows(sandbox, f"SELECT {self.outputs} FROM {source} WHERE {condition} LIMIT {count}")

    @cached_property
    def stems(self) -> list[str]:
        return list_stems(self.declared)

    @cached_property
    def _values_by_column(self) -> list[frozenset[Cell]]:
        return list(map(frozenset, self._cells_by_column))

    @cached_property
    def _positions(self) -> dict[str, int]:
        exact = {column.name: position for position, column in enumerate(self.columns)}
        return {name.lower(): position for name, position in exact.items()} | exact

    @cached_property
    def _cells_by_column(self) -> list[Row]:
        return _transpose(self.rows, len(self.columns))


def simplify_name(name: str) -> str:
    """Return a name in lowercase, without spaces, underscores or other punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def list_stems(table: Table) -> list[str]:
    """Return a table's simplified name, and its possible singular forms."""
    name = simplify_name(table.bare_name)
    return list(dict.fromkeys([name, name.removesuffix("s"), name.removesuffix("es"), re.sub("ies$", "y", name)]))


def profile_table(sandbox: Sandbox, stored: StoredTable) -> TableProfile:
    """Profile a table from a bounded number of its rows."""
    names = [column.name for column in stored.columns]
    count = min(_ROWS_FROM_EACH_END, _MAX_CELLS_FROM_EACH_END // len(names))
    select = f"SELECT {stored.outputs} FROM {stored.table.quoted}"
    # On PostgreSQL steps are time, and a busy server must not make a table look empty.
    max_steps = _MAX_LOOKUP_STEPS if sandbox.dialect == "sqlite" else None
    rows = _read_rows(sandbox, f"{select} LIMIT {2 * count + 1}", max_steps)
    is_complete = len(rows) <= 2 * count
    # PostgreSQL can't read a table from its end without sorting it.
    if not is_complete and sandbox.dialect == "sqlite":
        rows = rows[:count] + _read_rows(sandbox, f"{select} LIMIT {count}", reverse_scans=True)

    keys = [key for key in stored.keys if set(key) <= set(names)]
    cells_by_column = _transpose(rows, len(names))
    columns = tuple(
        _profile_column(column, cells, is_key=(column.name,) in keys)
        for column, cells in zip(stored.columns, cells_by_column, strict=True)
    )
    declared_keys = tuple(tuple(map(names.index, key)) for key in keys)
    dependencies = _find_dependencies(columns, cells_by_column)
    return TableProfile(stored.table, stored.outputs, columns, tuple(rows), is_complete, declared_keys, dependencies)


def _read_rows(
    sandbox: Sandbox, sql: str, max_steps: int | None = _MAX_LOOKUP_STEPS, reverse_scans: bool = False
) -> list[Row]:
    """Return a query's rows with any bytes that aren't UTF-8 replaced, or none if it fails or takes too long."""
    try:
        rows = sandbox.run(sql, max_steps=max_steps, reverse_scans=reverse_scans).rows
    except QueryError:
        return []
    return [
        tuple(cell.encode(errors="replace").decode() if type(cell) is str else cell for cell in row) for row in rows
    ]


def _transpose(rows: Sequence[Row], width: int) -> list[Row]:
    return list(zip(*rows, strict=True)) or [()] * width


def _profile_column(column: Column, cells: Sequence[Cell], is_key: bool) -> ColumnProfile:
    domain = infer_domain(column, cells)
    values = [cell for cell in cells if cell is not None]
    is_name = domain.format is Format.TEXT and bool(_NAME.search(column.name))
    if len(values) < 2:
        is_unique = is_name
    else:
        distinct_share = len(set(values)) / len(values)
        is_label = domain.format is Format.TEXT and len(values) >= 20
        is_unique = distinct_share >= (0.8 if is_name else 0.95 if is_label else 1)
    return ColumnProfile(column.name, domain, has_nulls=len(values) < len(cells), is_unique=is_key or is_unique)


def _find_dependencies(columns: Sequence[ColumnProfile], cells_by_column: Sequence[Row]) -> tuple[Dependency, ...]:
    """Find the columns that determine others. A small table shows many by chance, and those are left out."""
    counts = {
        position: Counter(cells)
        for position, cells in enumerate(cells_by_column)
        if not columns[position].is_unique and len(set(cells)) > 1
    }
    dependencies = []
    for source, target in permutations(list(counts)[:_MAX_DEPENDENCY_COLUMNS], 2):
        if len(counts[source]) < len(counts[target]):
            continue
        pairs = set(zip(cells_by_column[source], cells_by_column[target], strict=True))
        if len(pairs) > len(counts[source]):
            continue
        row_count = len(cells_by_column[source])
        agreement = sum(count * (count - 1) for count in counts[target].values()) / (row_count * (row_count - 1))
        repeats = row_count - len(counts[source])
        if agreement and repeats * math.log(agreement) < math.log(_MAX_P_VALUE):
            mapping = dict(zip(cells_by_column[source], cells_by_column[target], strict=True))
            dependencies.append(Dependency(source, target, mapping))
    # A source with more values comes first, so that a chain such as city, country, continent is settled in one pass.
    return tuple(sorted(dependencies, key=lambda dependency: -len(dependency.mapping)))
