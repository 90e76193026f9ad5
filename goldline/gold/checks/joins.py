"""Checks for joins that pair the wrong rows, because the join condition is missing or uses the wrong columns."""

from collections.abc import Iterator
from itertools import combinations
from typing import TypeAlias

from sqlglot import exp

from goldline.gold.checks.gold_query import GoldQuery, Proof
from goldline.gold.checks.registry import check
from goldline.gold.parsing.clauses import get_conditions, get_joins, get_using_columns
from goldline.gold.parsing.editing import join_with_and, to_sql
from goldline.gold.parsing.names import FromItem, ResolvedColumn
from goldline.schemas.findings import Verdict

ColumnPair: TypeAlias = frozenset[ResolvedColumn]
"""Two columns of different FROM items that a join sets equal."""

JoinKey: TypeAlias = list[ColumnPair]
"""The pairs of columns on which two tables should be joined. A composite key has several."""


@check("join-without-condition", Verdict.SUSPECT)
def check_join_without_condition(gold: GoldQuery) -> Iterator[Proof]:
    """Find two related tables that no chain of conditions connects. The repair joins them on their key."""
    for select in gold.selects:
        joins = get_joins(select)
        if not joins or any(join.method or get_using_columns(join) for join in joins):
            continue
        connected = _find_connected_items(gold, select)
        for left, right in combinations(connected, 2):
            if right in connected[left]:
                continue
            if keys := _find_foreign_keys(left, right) or _guess_keys_by_name(left, right):
                detail = f"Nothing joins {left.display_name} to {right.display_name}, so each row meets every row."
                yield from gold.prove_repair(detail, gold.edit().add_condition(select, _write_condition(keys[0])))


@check("join-off-key", Verdict.SUSPECT)
def check_join_off_key(gold: GoldQuery) -> Iterator[Proof]:
    """Find a join that ignores the foreign key between its two tables. The repair joins on that key."""
    for select in gold.selects:
        equalities = find_join_equalities(gold, select)
        for pair, condition in equalities.items():
            left, right = sorted(pair, key=lambda column: column.sql)
            if left.item.table == right.item.table:
                continue
            keys = _find_foreign_keys(left.item, right.item)
            uses_a_key = any(key_pair in equalities for key in keys for key_pair in key)
            if not keys or uses_a_key:
                continue
            if _get_parent_tables(left) & _get_parent_tables(right):
                continue  # Two columns that refer to the same third table also make a valid join.
            key_condition = _write_condition(keys[0])
            repair = gold.edit().replace(condition, key_condition)
            if isinstance(condition.parent, exp.Join) and condition.arg_key == "using":
                # The new condition has replaced the column in USING, and belongs in ON.
                join = repair.get_copy(condition.parent)
                join.set("on", join.args.pop("using")[0])
            detail = f"The join is on {to_sql(condition)}, but the declared key is {key_condition}."
            yield from gold.prove_repair(detail, repair)


def find_join_equalities(gold: GoldQuery, select: exp.Select) -> dict[ColumnPair, exp.Expr]:
    """Map each pair of columns that a SELECT joins on to the `=` condition, or the name in USING, that joins them."""
    joins = get_joins(select)
    if not joins:
        return {}
    equalities: dict[ColumnPair, exp.Expr] = {}
    for condition in get_conditions(select):
        if isinstance(condition, exp.EQ):
            left = gold.resolver.resolve_column(condition.this)
            right = gold.resolver.resolve_column(condition.expression)
            if left and right and left.item is not right.item:
                equalities[frozenset((left, right))] = condition

    items = gold.resolver.get_from_items(select)
    for join, item in zip(joins, items[1:], strict=False):
        using_columns = get_using_columns(join)
        if len(using_columns) != 1:
            continue
        name = using_columns[0].name.lower()
        first_with_name = next((other for other in items if other.has_column(name)), None)
        if first_with_name and first_with_name is not item and item.has_column(name):
            pair = frozenset((ResolvedColumn(first_with_name, name), ResolvedColumn(item, name)))
            equalities[pair] = using_columns[0]
    return equalities


def _find_connected_items(gold: GoldQuery, select: exp.Select) -> dict[FromItem, set[FromItem]]:
    """Map each FROM item to all the items that the SELECT's conditions connect it to, directly or indirectly."""
    connected = {item: {item} for item in gold.resolver.get_from_items(select)}
    for condition in get_conditions(select):
        merged = {other for item in gold.resolver.get_items_used(condition, select) for other in connected[item]}
        connected.update(dict.fromkeys(merged, merged))
    return connected


def _find_foreign_keys(left: FromItem, right: FromItem) -> list[JoinKey]:
    """Return the valid foreign keys that are declared between two tables, in either direction."""
    keys = []
    for child, parent in ((left, right), (right, left)):
        if not child.table or not parent.table:
            continue
        for key in child.table.foreign_keys:
            if key.parent_table != parent.table.name or len(key.columns) != len(key.parent_columns):
                continue
            if all(map(parent.table.find_column, key.parent_columns)):
                keys.append(_make_join_key(child, key.columns, parent, key.parent_columns))
    return keys


def _guess_keys_by_name(left: FromItem, right: FromItem) -> list[JoinKey]:
    """Return undeclared keys: one table's primary key, if the other table has columns with the same names."""
    keys = []
    for child, parent in ((left, right), (right, left)):
        if not child.table or not parent.table:
            continue
        names = parent.table.primary_key
        if names and names != child.table.primary_key and all(map(child.table.find_column, names)):
            keys.append(_make_join_key(child, names, parent, names))
    return keys


def _make_join_key(
    child: FromItem, child_columns: tuple[str, ...], parent: FromItem, parent_columns: tuple[str, ...]
) -> JoinKey:
    return [
        frozenset((ResolvedColumn(child, child_column.lower()), ResolvedColumn(parent, parent_column.lower())))
        for child_column, parent_column in zip(child_columns, parent_columns, strict=True)
    ]


def _get_parent_tables(column: ResolvedColumn) -> set[str]:
    """Return the tables that a column refers to through foreign keys."""
    keys = column.item.table.foreign_keys if column.item.table else ()
    return {key.parent_table for key in keys if column.name in map(str.lower, key.columns)}


def _write_condition(key: JoinKey) -> str:
    return join_with_and(" = ".join(sorted(column.sql for column in pair)) for pair in key)
