"""Decide in which columns the generated rows of a table must differ.

Declared keys always hold. A column that is merely unique in the real data stays so, unless the gold would be pointless
if it did: a query that counts the singers of each country expects countries to repeat, even if five real rows don't.
"""

from collections.abc import Collection

from goldline.gold.suites.keys import ColumnRef, KeyGraph
from goldline.gold.suites.requirements import Grouping, Requirements
from goldline.gold.suites.tables import TableProfile

_MIN_ROWS_TO_OUTWEIGH_GOLD = 20
_MIN_ROWS_TO_SHOW_UNIQUENESS = 4
"""Nearly every column of a smaller table is unique by chance."""


def list_unique_sets(
    table: TableProfile, graph: KeyGraph, requirements: Requirements, read: Collection[str], is_relaxed: bool
) -> list[tuple[int, ...]]:
    """Return the sets of columns in which no two rows may agree, for a gold that reads the tables `read`.

    With `is_relaxed`, the gold's tested columns and foreign keys may repeat in any small table.
    """
    groupings = requirements.groupings + requirements.implied_groups
    refs = [ref for grouping in groupings for ref in _find_repeating_columns(grouping, graph)]
    refs += [ref for ref in requirements.repeating if _may_repeat(ref, graph, read)]
    refs += [copied for ref in refs for copied in _find_copied_columns(ref, graph)]
    has_read_children = any(link.table in read for link in graph.get_links_to(table.name))
    if len(table.rows) < _MIN_ROWS_TO_OUTWEIGH_GOLD and not has_read_children:
        # If each side of an INTERSECT found one row, then either side alone would give any answer that isn't empty.
        refs += requirements.intersected
    if len(table.rows) < (_MIN_ROWS_TO_OUTWEIGH_GOLD if is_relaxed else _MIN_ROWS_TO_SHOW_UNIQUENESS):
        refs += [test.ref for test in requirements.comparisons if not _is_label(test.ref, graph)]
        refs += [ColumnRef(table.name, p) for link in graph.get_links_from(table.name) for p in link.columns]
    repeating = {ref.position for ref in refs if ref.table == table.name}

    shown_together = _select_for_table(table, requirements.shown_together)
    observed = [columns for columns in shown_together if repeating.isdisjoint(columns)]
    for columns in _select_for_table(table, requirements.tested_together):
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


def _select_for_table(table: TableProfile, sets: list[tuple[ColumnRef, ...]]) -> list[tuple[int, ...]]:
    """Return those sets of columns that belong to a table, as positions."""
    return [tuple(ref.position for ref in refs) for refs in sets if refs[0].table == table.name]


def _find_repeating_columns(grouping: Grouping, graph: KeyGraph) -> list[ColumnRef]:
    """Return the columns that must repeat if the groups that a SELECT aggregates are to have several rows."""
    if not grouping.has_aggregates:
        return []
    if len(grouping.tables) == 1:
        return list(grouping.group_keys)
    sources = map(graph.find_source, grouping.group_keys)
    entities = [table for table, position in sources if graph.tables[table].columns[position].is_unique]
    links = [link for table in entities for link in graph.get_links_to(table) if link.table in grouping.tables]
    return [ColumnRef(link.table, position) for link in links for position in link.columns]


def _find_copied_columns(ref: ColumnRef, graph: KeyGraph) -> list[ColumnRef]:
    """Return the columns of parent rows that a column copies. It can repeat only if they do."""
    links = [link for link in graph.get_links_from(ref.table) if ref.position in link.columns[1:]]
    return [ColumnRef(link.parent, link.parent_columns[link.columns.index(ref.position)]) for link in links]


def _may_repeat(ref: ColumnRef, graph: KeyGraph, read: Collection[str]) -> bool:
    """Return whether to believe a gold that removes a column's repeats, although the real values have none.

    Doing that to names is a habit, and doing it after a join is about the repeats that the join makes.
    """
    if _is_label(ref, graph) or len(graph.tables[ref.table].rows) >= _MIN_ROWS_TO_OUTWEIGH_GOLD:
        return False
    children = [link for link in graph.get_links_to(ref.table) if link.table in read]
    return all(graph.tables[link.table].is_unique(link.columns) for link in children)


def _is_label(ref: ColumnRef, graph: KeyGraph) -> bool:
    """Return whether a column's name says that people identify a row by it."""
    table = graph.tables[ref.table]
    return table.columns[ref.position].is_name or table.is_named_after(ref.position)
