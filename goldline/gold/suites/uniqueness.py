"""Decide in which columns the generated rows of a table must differ.

Declared keys always hold. A column that is merely unique in the real data stays so, unless the gold would be pointless
if it did: a query that counts the singers of each country expects countries to repeat, even if five real rows don't.
"""

from collections.abc import Collection

from goldline.gold.suites.conditions import Count, Demands
from goldline.gold.suites.keys import KeyGraph, Place
from goldline.gold.suites.tables import TableProfile

_MIN_ROWS_TO_OUTWEIGH_GOLD = 20
_MIN_ROWS_TO_SHOW_UNIQUENESS = 4
"""Nearly every column of a smaller table is unique by chance."""


def list_unique_sets(
    table: TableProfile, graph: KeyGraph, demands: Demands, read: Collection[str], is_relaxed: bool
) -> list[tuple[int, ...]]:
    """Return the sets of columns in which no two rows may agree, for a gold that reads the tables `read`.

    With `is_relaxed`, the gold's tested columns and foreign keys may repeat in any small table.
    """
    counts = demands.counts + demands.implied_groups
    places = [place for count in counts for place in _find_group_makers(count, graph)]
    places += [place for place in demands.repeating if _may_repeat(place, graph, read)]
    places += [copied for place in places for copied in _find_copied_columns(place, graph)]
    has_read_children = any(link.table in read for link in graph.get_links_to(table.name))
    if len(table.rows) < _MIN_ROWS_TO_OUTWEIGH_GOLD and not has_read_children:
        # If each side of an INTERSECT found one row, then either side alone would give any answer that isn't empty.
        places += demands.intersected
    if len(table.rows) < (_MIN_ROWS_TO_OUTWEIGH_GOLD if is_relaxed else _MIN_ROWS_TO_SHOW_UNIQUENESS):
        places += [test.place for test in demands.comparisons if not _is_label(test.place, graph)]
        places += [Place(table.name, p) for link in graph.get_links_from(table.name) for p in link.columns]
    repeating = {place.position for place in places if place.table == table.name}

    observed = [columns for columns in _select(table, demands.shown_together) if repeating.isdisjoint(columns)]
    for columns in _select(table, demands.tested_together):
        texts = [p for p in columns if not table.columns[p].domain.is_quantity]
        labels = tuple(p for p in texts if table.columns[p].is_unique or table.columns[p].is_name)
        if len(labels) > 1:
            # The gold needs a first and a last name to find a person, so neither does that alone.
            repeating.update(labels)
            observed.append(labels)
    observed += [link.parent_columns for link in graph.get_links_to(table.name)]
    links = graph.get_links_from(table.name)
    linked = tuple(sorted({position for link in links for position in link.columns}))
    if len(links) > 1 and len(table.get_values(linked)) > 1:
        observed.append(linked)
    if table.rows:  # An empty table shows nothing, and may have only the columns by which the gold groups.
        observed.append(tuple(range(len(table.columns))))

    unique = list(table.declared_keys)
    unique += [(p,) for p, column in enumerate(table.columns) if column.is_unique and p not in repeating]
    for columns in observed:
        if not any(set(known) <= set(columns) for known in unique) and table.is_unique(columns):
            unique.append(columns)
    return list(dict.fromkeys(unique))


def _select(table: TableProfile, sets: list[tuple[Place, ...]]) -> list[tuple[int, ...]]:
    """Return those sets of columns that belong to a table, as positions."""
    return [tuple(place.position for place in places) for places in sets if places[0].table == table.name]


def _find_group_makers(count: Count, graph: KeyGraph) -> list[Place]:
    """Return the columns that must repeat if the groups that a SELECT aggregates are to have several rows."""
    if not count.has_aggregates:
        return []
    if len(count.tables) == 1:
        return list(count.group_keys)
    sources = map(graph.find_source, count.group_keys)
    entities = [table for table, position in sources if graph.tables[table].columns[position].is_unique]
    links = [link for table in entities for link in graph.get_links_to(table) if link.table in count.tables]
    return [Place(link.table, position) for link in links for position in link.columns]


def _find_copied_columns(place: Place, graph: KeyGraph) -> list[Place]:
    """Return the columns of parent rows that a column copies. It can repeat only if they do."""
    links = [link for link in graph.get_links_from(place.table) if place.position in link.columns[1:]]
    return [Place(link.parent, link.parent_columns[link.columns.index(place.position)]) for link in links]


def _may_repeat(place: Place, graph: KeyGraph, read: Collection[str]) -> bool:
    """Return whether to believe a gold that removes a column's repeats, although the real values have none.

    Doing that to names is a habit, and doing it after a join is about the repeats that the join makes.
    """
    if _is_label(place, graph) or len(graph.tables[place.table].rows) >= _MIN_ROWS_TO_OUTWEIGH_GOLD:
        return False
    children = [link for link in graph.get_links_to(place.table) if link.table in read]
    return all(graph.tables[link.table].is_unique(link.columns) for link in children)


def _is_label(place: Place, graph: KeyGraph) -> bool:
    """Return whether a column's name says that people identify a row by it."""
    table = graph.tables[place.table]
    return table.columns[place.position].is_name or table.is_named_after(place.position)
