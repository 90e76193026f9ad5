"""Joins that pair the wrong rows, or repeat the right ones."""

from collections.abc import Iterator
from itertools import combinations

from sqlglot import exp

from goldline.gold.editing import all_of, text
from goldline.gold.findings import Verdict
from goldline.gold.probing import Gold, Proof, check
from goldline.gold.scopes import (
    Bound,
    Source,
    aggregates_of,
    conditions_of,
    joins_of,
    joins_plainly,
    result_parts,
    terms_of,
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
                detail = f"Nothing joins {_named(one)} to {_named(other)}, so each row meets every row."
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
                yield from gold.repair(detail, gold.draft().replace(condition, _equal(keys[0])))


@check("join-fanout", Verdict.SUSPECT)
def join_fanout(gold: Gold) -> Iterator[Proof]:
    """A table that is joined only to choose rows, and repeats them too. The repair counts each once."""
    for select in gold.selects:
        sources = gold.scopes.sources(select)
        if len(sources) < 2 or not joins_plainly(select) or not (harm := _harm_of_repeats(gold, select)):
            continue
        parts = [*result_parts(select), *terms_of(select, "group"), *(v for _, v in gold.scopes.outputs(select))]
        needed = {bound.source for part in parts for bound in gold.scopes.used(part, select)}
        shown = [source for source in sources if source in needed]
        if not 0 < len(shown) < len(sources) or not all(source.table for source in shown):
            continue
        if len(shown) > 1 and not aggregates_of(select):
            continue  # Each row may stand for a link between the two, such as one loan.
        conditions = conditions_of(select)
        ids = ", ".join(map(_row_id, shown))
        chosen = f"SELECT {ids} FROM {_listed(sources)} WHERE {all_of(conditions) or 1}"
        among = [one for one in conditions if {b.source for b in gold.scopes.used(one, select)} <= needed]
        where = all_of([*among, f"{ids if len(shown) == 1 else f'({ids})'} IN ({chosen})"])
        detail = f"The join repeats rows of {' and '.join(map(_named, shown))}, {harm}."
        yield from gold.repair(detail, gold.draft().read_from(select, _listed(shown), where))


def _harm_of_repeats(gold: Gold, select: exp.Select) -> str | None:
    calls = aggregates_of(select)
    groups = [gold.scopes.meant(select, term) for term in terms_of(select, "group")]
    if not calls and not groups:
        lists = select is gold.tree and not select.args.get("distinct")
        return "so the answer lists some of them twice" if lists else None
    # count(*), or a count per entity, is most often meant to count the joined rows.
    if any(isinstance(call, exp.Count) and (groups or not call.find(exp.Column)) for call in calls):
        return None
    inflated = [
        call for call in calls if isinstance(call, exp.Count | exp.Sum | exp.Avg) and not call.find(exp.Distinct)
    ]
    return f"so {text(inflated[0])} takes some of them more than once" if inflated else None


def equalities(gold: Gold, select: exp.Select) -> dict[Pair, exp.Expr]:
    """The conditions that set a column of one source equal to a column of another."""
    found: dict[Pair, exp.Expr] = {}
    for condition in conditions_of(select) if joins_of(select) else ():
        if isinstance(condition, exp.EQ):
            one, other = gold.scopes.bind(condition.this), gold.scopes.bind(condition.expression)
            if one and other and one.source is not other.source:
                found[frozenset((one, other))] = condition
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


def _row_id(source: Source) -> str:
    key = source.table.primary_key if source.table else ()
    return source.sql(key[0]) if len(key) == 1 else source.sql("rowid")


def _listed(sources: list[Source]) -> str:
    return ", ".join(text(source.node) for source in sources)


def _named(source: Source) -> str:
    return source.table.name if source.table else source.alias
