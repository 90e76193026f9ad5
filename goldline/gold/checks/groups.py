"""Groups that are missing, or that hold more than one entity."""

import re
from collections.abc import Iterator

from sqlglot import exp

from goldline.gold.checks.joins import equalities
from goldline.gold.editing import all_of, text
from goldline.gold.findings import Verdict
from goldline.gold.probing import Gold, Proof, check
from goldline.gold.scopes import (
    Bound,
    Source,
    aggregates_of,
    conditions_of,
    conjuncts,
    joins_of,
    joins_plainly,
    terms_of,
)
from goldline.gold.spelling import name_sql

_NAME = re.compile("name|title", re.IGNORECASE)


@check("missing-zero-groups", Verdict.SUSPECT)
def missing_zero_groups(gold: Gold) -> Iterator[Proof]:
    for select in gold.selects:
        if not (joins_of(select) and joins_plainly(select) and _seeks_few(gold, select)):
            continue
        groups = _groups(gold, select)
        shown = [one for _, value in gold.scopes.outputs(select) if (one := gold.scopes.bind(value))]
        if not groups or not shown:
            continue
        owner, equal = shown[0].source, equalities(gold, select)
        # A group by the other table's copy of the key would gather all those with none under NULL.
        own = {theirs: ours for pair in equal for ours in pair for theirs in pair - {ours} if ours.source is owner}
        if not all(one.source is owner or one in own for one in groups) or not (outer := _outer(gold, select, owner)):
            continue
        sources, where, counted = outer
        draft = gold.draft().read_from(select, sources, where)
        for term, group in zip(terms_of(select, "group"), groups, strict=True):
            draft.replace(term, own.get(group, group).sql)
        for call in aggregates_of(select):
            if isinstance(call, exp.Count) and all(one.source is owner for one in gold.scopes.used(call, select)):
                draft.replace(call, f"count({counted.sql})")
        name = owner.table.name if owner.table else owner.alias
        yield from gold.repair(f"The inner join leaves out the rows of {name} that have a count of 0.", draft)


def _seeks_few(gold: Gold, select: exp.Select) -> bool:
    def is_count(node: exp.Expr) -> bool:
        return isinstance(node if node.is_int else gold.scopes.meant(select, node), exp.Count)

    for test in conjuncts(select.args.get("having")):
        if isinstance(test, exp.LT | exp.LTE) and is_count(test.this):
            return True
        if isinstance(test, exp.GT | exp.GTE) and is_count(test.expression):
            return True
    first = terms_of(select, "order")[:1] if select.args.get("limit") else []
    return any(not t.args.get("desc") and isinstance(gold.scopes.meant(select, t.this), exp.Count) for t in first)


def _outer(gold: Gold, select: exp.Select, owner: Source) -> tuple[str, str, Bound] | None:
    """FROM and WHERE with every other table left-joined to the owner, and a column that is NULL for none."""
    waiting = [(one, gold.scopes.used(one, select)) for one in conditions_of(select)]
    joined, clause, counted = {owner}, text(owner.node), None
    where = [one for one, used in waiting if all(bound.source is owner for bound in used)]
    while others := [source for source in gold.scopes.sources(select) if source not in joined]:
        for source in others:
            on = [(one, used) for one, used in waiting if {bound.source for bound in used} - joined == {source}]
            links = [b for _, used in on if len({b.source for b in used}) > 1 for b in used if b.source is source]
            if links:
                break
        else:
            return None
        joined.add(source)
        clause += f" LEFT JOIN {text(source.node)} ON {all_of(one for one, _ in on)}"
        counted = links[0]
    return (clause, all_of(where), counted) if counted else None


@check("group-by-name", Verdict.SUSPECT)
def group_by_name(gold: Gold) -> Iterator[Proof]:
    """Grouping by the name of an entity that is measured. Where it is only counted, namesakes are the point."""
    for select in gold.selects:
        groups = _groups(gold, select)
        if not groups or not all(one.source is groups[0].source and _NAME.search(one.name) for one in groups):
            continue
        source = groups[0].source
        if not source.table or len(source.table.primary_key) != 1:
            continue
        key = Bound(source, source.table.primary_key[0].lower())
        using = {name.name.lower() for join in joins_of(select) for name in join.args.get("using") or ()}
        pointed_to = key.name in using or any(key in pair for pair in equalities(gold, select))
        if key in groups or not (pointed_to or any(isinstance(call, exp.Sum) for call in aggregates_of(select))):
            continue
        table, names = name_sql(source.table.name), ", ".join(name_sql(one.name) for one in groups)
        # Where most rows share their name with others, it names a category, and grouping by it is meant.
        distinct = f"SELECT count(*) FROM (SELECT DISTINCT {names} FROM {table})"
        mostly_unique = gold.fact(f"SELECT 2 * ({distinct}) >= count(*) FROM {table}")
        if not mostly_unique or mostly_unique.rows != ((1,),):
            continue
        draft = gold.draft()
        draft[select].args["group"].append("expressions", exp.Var(this=key.sql))
        shared = f"SELECT {names}, count(*) FROM {table} GROUP BY {names} HAVING count(*) > 1 LIMIT 10"
        detail = f"Different rows of {table} have the same {names}, and are counted as one."
        yield from gold.repair(detail, draft, ("Names that several rows share", shared))


def _groups(gold: Gold, select: exp.Select) -> list[Bound]:
    """The grouping columns; none if any term is more than a column."""
    bounds = [gold.scopes.bind(gold.scopes.meant(select, term)) for term in terms_of(select, "group")]
    return [bound for bound in bounds if bound] if all(bounds) else []
