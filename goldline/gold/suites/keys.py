"""Find the foreign keys of a database, whether it declares them or only its data shows them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from goldline.gold.answers import Row, to_literal
from goldline.gold.catalog import Table
from goldline.gold.sandbox import Sandbox
from goldline.gold.sql_text import quote_name
from goldline.gold.suites.tables import TableProfile, list_stems, simplify_name
from goldline.gold.suites.values import Format

_MIN_SHARE_FOUND = 0.9
_MIN_SHARE_JOINED = 0.3
_VALUES_LOOKED_UP = 20
_GENERIC_NAMES = {"id", "code", "name", "key", "no", "number", "title"}
_KEY_SUFFIX = re.compile(r"(id|code|key|no|num|number|name)$")


class ColumnRef(NamedTuple):
    """A stored column, as its table's name and its position in the table's profile."""

    table: str
    position: int


@dataclass(frozen=True)
class Link:
    """A foreign key: the values in `columns` of `table` come from `parent_columns` of one row of `parent`."""

    table: str
    columns: tuple[int, ...]
    parent: str
    parent_columns: tuple[int, ...]
    covers_parent: bool = False
    """Whether every real row of the parent is referred to."""


class KeyGraph:
    """The tables of a database, and the links between them."""

    def __init__(self, tables: Mapping[str, TableProfile], links: Iterable[Link]) -> None:
        self.tables = tables
        self._links = list(links)

    def get_links_from(self, table: str) -> list[Link]:
        return [link for link in self._links if link.table == table]

    def get_links_to(self, table: str) -> list[Link]:
        return [link for link in self._links if link.parent == table]

    def find_source(self, ref: ColumnRef) -> ColumnRef:
        """Follow links from a column to the one that its values come from."""
        visited = set()
        while ref not in visited:
            visited.add(ref)
            for link in self.get_links_from(ref.table):
                if ref.position in link.columns:
                    ref = ColumnRef(link.parent, link.parent_columns[link.columns.index(ref.position)])
                    break
        return ref

    def list_with_parents(self, names: Iterable[str], known: Collection[str]) -> list[str]:
        """Return the tables among `names` and their ancestors that aren't `known`, with parents first."""
        ordered: list[str] = []
        visited = set(known)

        def visit(name: str) -> None:
            if name not in visited:
                visited.add(name)
                for link in self.get_links_from(name):
                    visit(link.parent)
                ordered.append(name)

        for name in names:
            visit(name)
        return ordered

    def add_join(self, sandbox: Sandbox, left: ColumnRef, right: ColumnRef) -> None:
        """Treat a gold's join as an undeclared key, if no key connects its columns and the real data supports it."""
        if self.find_source(left) == self.find_source(right):
            return
        options = []
        for child, key in ((left, self.find_source(right)), (right, self.find_source(left))):
            table, parent = self.tables[child.table], self.tables[key.table]
            if self.find_source(child) == child:
                share = _measure_share_found(sandbox, table, child.position, parent, key.position)
                rank = parent.columns[key.position].is_unique, share, (key.position,) in parent.declared_keys
                options += [(rank, child, key)] if share >= _MIN_SHARE_JOINED else []
        if options:
            _, child, key = max(options)
            table, parent = self.tables[child.table], self.tables[key.table]
            self._links.append(_make_link(sandbox, table, [child.position], parent, [key.position]))


class LinkFinder:
    """Finds the links among some tables of one database. It looks at the data for each possible link only once."""

    def __init__(self) -> None:
        self._is_supported: dict[Link, bool] = {}
        self._measured: dict[Link, Link] = {}
        self._copies: dict[Link, list[tuple[int, int]]] = {}

    def find_links(self, sandbox: Sandbox, tables: Mapping[str, TableProfile]) -> list[Link]:
        """Return the declared foreign keys, and then those that names and values suggest."""
        keys = list(_list_declared_keys(tables))
        keys += self._infer_keys(sandbox, tables, keys)
        for key in keys:
            if key not in self._measured:
                table, parent = tables[key.table], tables[key.parent]
                link = self._measured[key] = _make_link(sandbox, table, key.columns, parent, key.parent_columns)
                self._copies[link] = list(_find_copied_columns(link, table, parent))
        links = [self._measured[key] for key in keys]
        graph = KeyGraph(tables, links)
        return [_add_copied_columns(link, self._copies[link], graph) for link in links]

    def _infer_keys(self, sandbox: Sandbox, tables: Mapping[str, TableProfile], declared: Sequence[Link]) -> list[Link]:
        linked = {(link.table, position) for link in declared for position in link.columns}
        keys_by_name = _index_keys(tables)
        inferred = []
        for table in tables.values():
            for position, column in enumerate(table.columns):
                for parent, key in keys_by_name.get(simplify_name(column.name), ()):
                    if parent is table or (table.name, position) in linked or (parent.name, key) in linked:
                        continue
                    if (position,) in table.declared_keys and (
                        _is_own_key(table, position) or (key,) not in parent.declared_keys
                    ):
                        continue
                    link = Link(table.name, (position,), parent.name, (key,))
                    if link not in self._is_supported:
                        share = _measure_share_found(sandbox, table, position, parent, key)
                        self._is_supported[link] = share >= _MIN_SHARE_FOUND
                    if self._is_supported[link]:
                        inferred.append(link)
                        linked.add((table.name, position))
        return inferred


def _index_keys(tables: Mapping[str, TableProfile]) -> dict[str, list[tuple[TableProfile, int]]]:
    """Map each name that a foreign key could have to the unique columns that it could refer to."""
    keys = [
        (table, position)
        for table in tables.values()
        for position, column in enumerate(table.columns)
        if column.is_unique
    ]
    # Declared keys are tried first, and before them the keys that their own table is named after.
    keys.sort(key=lambda key: ((key[1],) not in key[0].declared_keys, not _is_own_key(*key)))
    keys_by_name: dict[str, list[tuple[TableProfile, int]]] = {}
    for parent, key in keys:
        for name in _list_referring_names(parent, key):
            keys_by_name.setdefault(name, []).append((parent, key))
    return keys_by_name


def guess_parents(tables: Sequence[Table]) -> dict[str, list[str]]:
    """Map each table to those that its columns are named after, as `singer_id` is after `singers`. No row is read."""
    tables_by_name = defaultdict(list)
    for table in tables:
        own_key = {simplify_name(name) for name in table.primary_key if len(table.primary_key) == 1} - _GENERIC_NAMES
        for name in {*list_stems(table), *own_key}:
            tables_by_name[name].append(table.name)
    parents = {}
    for table in tables:
        names = [simplify_name(column.name) for column in table.columns]
        found = (
            other for name in names for stem in (name, _KEY_SUFFIX.sub("", name)) for other in tables_by_name[stem]
        )
        parents[table.name] = [other for other in dict.fromkeys(found) if other != table.name]
    return parents


def _make_link(
    sandbox: Sandbox, table: TableProfile, columns: Sequence[int], parent: TableProfile, parent_columns: Sequence[int]
) -> Link:
    """Return a link, after checking whether the real rows of `table` refer to every row of `parent`."""
    if table.is_complete and parent.is_complete:
        referred_to = set(map(_to_key, table.get_values(columns)))
        covers = referred_to.issuperset(map(_to_key, parent.get_values(parent_columns)))
    else:
        # A search that takes too long finds no row, and to assume that there is none is the fair side.
        name, key = quote_name(table.columns[columns[0]].name), quote_name(parent.columns[parent_columns[0]].name)
        values = f"SELECT {name} FROM {table.declared.quoted} WHERE {name} IS NOT NULL"
        covers = not parent.find_rows(sandbox, f"{key} NOT IN ({values})", 1)
    return Link(table.name, tuple(columns), parent.name, tuple(parent_columns), covers and bool(parent.rows))


def _measure_share_found(sandbox: Sandbox, table: TableProfile, position: int, parent: TableProfile, key: int) -> float:
    """Return the share of a column's values that occur in a column of `parent`. It is 1 if there are no values."""
    values = list(dict.fromkeys(table.get_values([position])))
    if not values or not parent.rows:
        return float(not values)
    if parent.is_complete:
        parent_values = parent.get_values([key])
    else:
        values = values[:_VALUES_LOOKED_UP]
        literals = ", ".join(to_literal(value, sandbox.dialect) for (value,) in values)
        condition = f"{quote_name(parent.columns[key].name)} IN ({literals})"
        parent_values = [(row[key],) for row in parent.find_rows(sandbox, condition, 50 * _VALUES_LOOKED_UP)]
    known = set(map(_to_key, parent_values))
    return sum(_to_key(value) in known for value in values) / len(values)


def _to_key(values: Row) -> tuple[str, ...]:
    """Return values as text, because a key may be a number in one table and text in another."""
    return tuple(str(value).removesuffix(".0") for value in values)


def _list_declared_keys(tables: Mapping[str, TableProfile]) -> Iterator[Link]:
    """Yield the declared foreign keys, except those that name a table or a column that isn't stored."""
    for table in tables.values():
        for key in dict.fromkeys(table.declared.foreign_keys):
            if parent := tables.get(key.parent_table):
                columns = [position for position in map(table.find_position, key.columns) if position is not None]
                targets = [
                    position for position in map(parent.find_position, key.parent_columns) if position is not None
                ]
                if len(columns) == len(targets) == len(key.columns) and (table is not parent or columns != targets):
                    yield Link(table.name, tuple(columns), parent.name, tuple(targets))


def _is_own_key(table: TableProfile, position: int) -> bool:
    """Return whether a column is named as its own table's key is, such as `id` or `singer_id` in `singers`."""
    return _KEY_SUFFIX.sub("", simplify_name(table.columns[position].name)) in ["", *table.stems]


def _list_referring_names(parent: TableProfile, key: int) -> list[str]:
    """Return the names that a column which refers to this key could have, such as `singerid` for `singers.id`."""
    column = parent.columns[key]
    name = simplify_name(column.name)
    if not ((key,) in parent.declared_keys or _KEY_SUFFIX.search(name) or column.domain.format is Format.TEXT):
        return []
    stems = parent.stems
    return [*([] if name in _GENERIC_NAMES else [name]), *(stem + name for stem in stems), *stems]


def _find_copied_columns(link: Link, table: TableProfile, parent: TableProfile) -> Iterator[tuple[int, int]]:
    """Yield the positions in both tables of each column that repeats a value of the parent row."""
    parent_rows = {_to_key(tuple(row[key] for key in link.parent_columns)): row for row in parent.rows}
    pairs = [(row, parent_rows.get(_to_key(tuple(row[key] for key in link.columns)))) for row in table.rows[:200]]
    matched = [(row, parent_row) for row, parent_row in pairs if parent_row]
    for position, column in enumerate(table.columns):
        source = parent.find_position(column.name)
        if source is None or table is parent or position in link.columns or (position,) in table.declared_keys:
            continue
        is_copy = all(row[position] == parent_row[source] for row, parent_row in matched)
        if is_copy and len({row[position] for row, _ in matched}) > 2:
            yield position, source


def _add_copied_columns(link: Link, copies: Iterable[tuple[int, int]], graph: KeyGraph) -> Link:
    """Extend a link with the columns that its table copies from the parent, unless another link sets them."""
    columns, parent_columns = list(link.columns), list(link.parent_columns)
    for position, source in copies:
        ref = ColumnRef(link.table, position)
        if graph.find_source(ref) in (ref, graph.find_source(ColumnRef(link.parent, source))):
            columns.append(position)
            parent_columns.append(source)
    return Link(link.table, tuple(columns), link.parent, tuple(parent_columns), link.covers_parent)
