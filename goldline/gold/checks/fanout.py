"""Joins that repeat the rows which a query lists or measures. Each repair takes such a row once."""

from collections.abc import Iterator

from sqlglot import exp

from goldline.gold.checks.joins import named
from goldline.gold.editing import all_of, text
from goldline.gold.findings import Verdict
from goldline.gold.probing import Gold, Proof, check
from goldline.gold.scopes import (
    Source,
    aggregates_of,
    conditions_of,
    joins_of,
    joins_plainly,
    result_parts,
    terms_of,
)


@check("join-fanout", Verdict.SUSPECT)
def join_fanout(gold: Gold) -> Iterator[Proof]:
    for select in filter(joins_of, gold.selects):
        yield from _joined_only_to_choose(gold, select)
        yield from _measured_on_both_sides(gold, select)


def _joined_only_to_choose(gold: Gold, select: exp.Select) -> Iterator[Proof]:
    if not (harm := _harm_of_repeats(gold, select)):
        return
    sources = gold.scopes.sources(select)
    parts = [*result_parts(select), *terms_of(select, "group"), *(value for _, value in gold.scopes.outputs(select))]
    needed = {bound.source for part in parts for bound in gold.scopes.used(part, select)}
    shown = [source for source in sources if source in needed]
    if not 0 < len(shown) < len(sources) or not all(source.table for source in shown):
        return
    # With two shown, each row of a list may stand for a link between them, such as one loan.
    if len(shown) > 1 and not (aggregates_of(select) and joins_plainly(select)):
        return
    if any(join.side and (join.side != "LEFT" or shown != sources[:1]) for join in joins_of(select)):
        return
    among = [one for one in conditions_of(select) if {b.source for b in gold.scopes.used(one, select)} <= needed]
    where = all_of([*(among if len(shown) > 1 else ()), _is_among(select, shown)])
    draft = gold.draft().read_from(select, ", ".join(text(source.node) for source in shown), where)
    yield from gold.repair(f"The join repeats rows of {' and '.join(map(named, shown))}, {harm}.", draft)


def _harm_of_repeats(gold: Gold, select: exp.Select) -> str | None:
    calls, groups = aggregates_of(select), terms_of(select, "group")
    if not calls and not groups:
        lists = select is gold.tree and not select.args.get("distinct")
        return "so the answer lists some of them twice" if lists else None
    # count(*), or a count per entity, is most often meant to count the joined rows.
    if any(isinstance(call, exp.Count) and (groups or not call.find(exp.Column)) for call in calls):
        return None
    inflated = [call for call in calls if isinstance(call, exp.Count | exp.Sum | exp.Avg) and _takes_repeats(call)]
    return f"so {text(inflated[0])} takes some of them more than once" if inflated else None


def _measured_on_both_sides(gold: Gold, select: exp.Select) -> Iterator[Proof]:
    """As in the sum of the orders' totals beside that of their items' prices."""
    sources = gold.scopes.sources(select)
    read = [(call, {bound.source for bound in gold.scopes.used(call, select)}) for call in aggregates_of(select)]
    measures = [(call, next(iter(owners))) for call, owners in read if len(owners) == 1]
    if len({owner for _, owner in measures}) < 2 or not all(source.table for source in sources):
        return
    groups = [text(gold.scopes.meant(select, term)) for term in terms_of(select, "group")]
    for call, owner in measures:
        if isinstance(call, exp.Sum | exp.Avg) and _takes_repeats(call):
            once = _is_among(select, sources, f" GROUP BY {', '.join([_row_id(owner), *groups])}")
            detail = f"The join repeats rows of {named(owner)}, so {text(call)} takes some of them more than once."
            yield from gold.repair(detail, gold.draft().replace(call, f"{text(call)} FILTER (WHERE {once})"))


def _takes_repeats(call: exp.Expr) -> bool:
    return not call.find(exp.Distinct)


def _is_among(select: exp.Select, sources: list[Source], grouping: str = "") -> str:
    """A condition: these sources' rows occur together in the select's own join."""
    clauses = [select.args["from_"], *joins_of(select), select.args.get("where")]
    ids = [_row_id(source) for source in sources]
    # An outer join gives NULL ids, which IN would never match.
    if grouping and any(join.side for join in joins_of(select)):
        ids = [f"quote({one})" for one in ids]
    rows = f"SELECT {', '.join(ids)} {' '.join(text(clause) for clause in clauses if clause)}{grouping}"
    return f"{ids[0]} IN ({rows})" if len(ids) == 1 else f"({', '.join(ids)}) IN ({rows})"


def _row_id(source: Source) -> str:
    key = source.table.primary_key if source.table else ()
    return source.sql(key[0] if len(key) == 1 else "rowid")
