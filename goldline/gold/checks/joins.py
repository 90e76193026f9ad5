"""Joins that pair the wrong rows."""

from collections.abc import Iterator
from itertools import combinations

from sqlglot import exp

from goldline.gold.editing import all_of, text
from goldline.gold.findings import Verdict
from goldline.gold.probing import Gold, Proof, check
from goldline.gold.scopes import (
    Bound,
    Source,
    conditions_of,
    joins_of,
)

Pair = frozenset[Bound]


@check("join-without-condition", Verdict.SUSPECT)
def join_without_condition(gold: Gold) -> Iterator[Proof]:
    for select in gold.selects:
        if any(join.method or join.args.get("using") for join in joins_of(select)):
            continue
        islands = {source: {source} for source in gold.scopes.sources(select)}
        for condition in conditions_of(select) if len(islands) > 1 else ():
            joined = {other for one in gold.scopes.used(condition, select) for other in islands[one.source]}
            islands |= dict.fromkeys(joined, joined)
        for one, other in combinations(islands, 2):
            if other not in islands[one] and (keys := _keys(one, other) or _namesakes(one, other)):
                detail = f"Nothing joins {named(one)} to {named(other)}, so each row meets every row."
                yield from gold.repair(detail, gold.draft().require(select, _equal(keys[0])))


@check("join-off-key", Verdict.SUSPECT)
def join_off_key(gold: Gold) -> Iterator[Proof]:
    for select in gold.selects:
        equal = equalities(gold, select)
        for pair, condition in equal.items():
            one, other = sorted(pair, key=lambda bound: bound.sql)
            keys = _keys(one.source, other.source) if one.source.table != other.source.table else []
            if keys and not any(part in equal for key in keys for part in key) and not _share_a_parent(one, other):
                detail = f"The join is on {text(condition)}, but the declared key is {_equal(keys[0])}."
                draft = gold.draft().replace(condition, _equal(keys[0]))
                if isinstance(join := condition.parent, exp.Join) and condition.arg_key == "using":
                    draft[join].set("on", draft[join].args.pop("using")[0])
                yield from gold.repair(detail, draft)


def equalities(gold: Gold, select: exp.Select) -> dict[Pair, exp.Expr]:
    """The conditions that set a column of one source equal to a column of another."""
    found: dict[Pair, exp.Expr] = {}
    for condition in conditions_of(select) if joins_of(select) else ():
        if isinstance(condition, exp.EQ):
            one, other = gold.scopes.bind(condition.this), gold.scopes.bind(condition.expression)
            if one and other and one.source is not other.source:
                found[frozenset((one, other))] = condition
    sources = gold.scopes.sources(select)
    for join, source in zip(joins_of(select), sources[1:], strict=False):
        for name in using if len(using := join.args.get("using") or ()) == 1 else ():
            shared = name.name.lower()
            for earlier in [one for one in sources if shared in map(str.lower, one.columns)][:1]:
                if earlier is not source and shared in map(str.lower, source.columns):
                    found[frozenset((Bound(earlier, shared), Bound(source, shared)))] = name
    return found


def _keys(one: Source, other: Source) -> list[list[Pair]]:
    """The foreign keys between two sources, each as its pairs of columns."""
    return [
        [
            frozenset((Bound(child, column.lower()), Bound(parent, target.lower())))
            for column, target in zip(key.columns, key.references, strict=True)
        ]
        for child, parent in ((one, other), (other, one))
        if child.table and parent.table
        for key in child.table.foreign_keys
        if key.table == parent.table.name
        and len(key.columns) == len(key.references)
        and all(map(parent.table.column, key.references))
    ]


def _namesakes(one: Source, other: Source) -> list[list[Pair]]:
    """Where no key is declared: one table's primary key, under the same name in the other."""
    return [
        [frozenset((Bound(child, name.lower()), Bound(parent, name.lower()))) for name in key]
        for child, parent in ((one, other), (other, one))
        if child.table and parent.table and (key := parent.table.primary_key)
        if key != child.table.primary_key and all(map(child.table.column, key))
    ]


def _share_a_parent(one: Bound, other: Bound) -> bool:
    """Whether both columns refer to the same third table, which makes theirs a join on a key too."""
    parents = [
        {key.table for key in table.foreign_keys if bound.name in map(str.lower, key.columns)}
        for bound in (one, other)
        if (table := bound.source.table)
    ]
    return bool(parents[0] & parents[1])


def _equal(key: list[Pair]) -> str:
    return all_of(" = ".join(sorted(bound.sql for bound in pair)) for pair in key)


def named(source: Source) -> str:
    return source.table.name if source.table else source.alias
