"""Places where a query keeps only its first rows: a LIMIT, or a subquery used as one value.

More ORDER BY keys only settle what the query left open, so two ways of adding them must give one answer.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from sqlglot import exp

from goldline.gold.answers import same_multiset
from goldline.gold.editing import text
from goldline.gold.findings import Verdict
from goldline.gold.ordering import break_ties
from goldline.gold.probing import Gold, Proof, Variant, check
from goldline.gold.scopes import aggregates_of, selects_of, terms_of

_TURNS = 8
"""How many of the tied rows get their turn at the cut, besides the first and the last."""


@dataclass(frozen=True)
class Cut:
    check: str
    query: exp.Expr | None
    """The query whose order decides. None for the outer one, if it was not parsed."""
    offset: str = ""
    further_out: bool = False
    """The cut is made by a query that reads this one."""


@check("tie-at-limit", Verdict.UNDETERMINED)
def tie_at_limit(gold: Gold) -> Iterator[Proof]:
    return _examine(gold, "tie-at-limit", "LIMIT cuts through rows that tie, and the choice changes the answer")


@check("limit-without-order", Verdict.UNDETERMINED)
def limit_without_order(gold: Gold) -> Iterator[Proof]:
    return _examine(gold, "limit-without-order", "LIMIT keeps some rows of a larger result that has no order")


@check("scalar-subquery", Verdict.UNDETERMINED)
def scalar_subquery(gold: Gold) -> Iterator[Proof]:
    return _examine(gold, "scalar-subquery", "A subquery that is used as one value returns several")


def _examine(gold: Gold, name: str, detail: str) -> Iterator[Proof]:
    for cut in cuts_of(gold):
        if cut.check == name:
            inner = None if cut.query is gold.tree else cut.query
            where = f": {text(inner)}" if inner else "."
            for proof in gold.disagreement(detail + where, _variants(gold, cut), in_order=inner is not None):
                yield _with_candidates(gold, cut, proof)


def cuts_of(gold: Gold) -> Iterator[Cut]:
    if gold.tree is None and gold.limited:
        yield Cut("limit-without-order" if gold.answer.ties is None else "tie-at-limit", None)
    for query in gold.all(exp.Select, exp.Union, exp.Intersect, exp.Except):
        limit, offset = query.args.get("limit"), query.args.get("offset")
        scalar = _is_one_value(query) and not (limit and limit.expression.name == "1")
        if (scalar or limit) and not _has_one_row(query):
            sorter = _sorter(gold, query)
            name = "tie-at-limit" if sorter.args.get("order") else "limit-without-order"
            if sorter.args.get("order") or _reads_stored_rows(gold, query):
                skipped = text(offset.expression) if offset else ""
                yield Cut("scalar-subquery" if scalar else name, sorter, skipped, sorter is not query)


def is_settled(gold: Gold, cut: Cut) -> bool:
    """Whether sorting both ways has tried all that matters at this cut."""
    if cut.query is None or cut.offset or cut.further_out:
        return False
    if cut.query is gold.tree:
        return True
    alone = _alone(gold, cut.query)
    width = len(gold.scopes.outputs(cut.query))
    if alone is None or not width or not gold.faithful:
        return False
    up, down = (gold.run(break_ties(alone, gold.tie_keys(width, way))) for way in (False, True))
    kept = 1 if cut.check == "scalar-subquery" else None
    return bool(up and down and same_multiset(up.rows[:kept], down.rows[:kept]))


def _variants(gold: Gold, cut: Cut) -> Iterator[Variant]:
    outer = cut.query is None or cut.query is gold.tree
    if not outer and is_settled(gold, cut):
        return
    width = len(gold.answer.columns if outer or not cut.query else gold.scopes.outputs(cut.query))

    def sorted_by(title: str, keys: list[str]) -> Variant:
        if outer or cut.query is None:
            return Variant(title, break_ties(gold.written, keys))
        return Variant(title, gold.draft().sort_further(cut.query, keys).sql)

    if not width or not (outer or gold.faithful):
        return
    yield sorted_by("Where the order is open, the smallest row first", gold.tie_keys(width, False))
    yield sorted_by("Where the order is open, the largest row first", gold.tie_keys(width, True))
    if cut.query is None or is_settled(gold, cut):
        return
    title, outputs = "Where the order is open, another row at the cut", gold.scopes.outputs(cut.query)
    terms = terms_of(cut.query, "order")
    meant = [gold.scopes.meant(next(selects_of(cut.query)), term.this) for term in terms]
    values, keys = [text(value) for _, value in outputs], list(map(text, meant))
    if compound := isinstance(cut.query, exp.SetOperation):
        # A set operation can be sorted only by its own columns, so it is read through a common table.
        names = [f"c{number}" for number in range(1, width + 1)]
        own = {name.lower(): column for (name, _), column in zip(outputs, names, strict=False)}
        own |= dict(zip(map(str.lower, values), names, strict=False))
        values, keys = names, [own.get(key.lower(), key) for key in keys]
    order = [text(term).replace(text(term.this), key, 1) for term, key in zip(terms, keys, strict=True)]
    for turn, descending in product(range(1 if outer else _TURNS), (False, True)):
        turned = [_rotation(cut, keys, order, values, turn, descending), *gold.tie_keys(width, False)]
        yield (
            Variant(title, _wrapped(gold, cut.query, values, order + turned)) if compound else sorted_by(title, turned)
        )


def _rotation(cut: Cut, keys: list[str], order: list[str], values: list[str], turn: int, descending: bool) -> str:
    """A key that turns each run of tied rows, so that its nth smallest or largest row lands on the cut.

    Sorting both ways isn't enough: behind an OFFSET both can give the middle row, and in a subquery the
    middle row can be the one that changes the answer.
    """
    tied = f"PARTITION BY {', '.join(keys)}" if keys else ""
    size = f"count(*) OVER ({tied})"
    within = ", ".join(value + " DESC" * descending for value in values)
    place = f"row_number() OVER ({tied} ORDER BY {within}) - 1 + {turn} * ({size} - 1)"
    if cut.offset:
        ranked = f"ORDER BY {', '.join(order)}" if order else ""
        place += f" + max(0, ({cut.offset}) + 1 - rank() OVER ({ranked}))"
    return f"({place}) % {size}"


def _wrapped(gold: Gold, compound: exp.Expr, names: list[str], order: list[str]) -> str:
    whole = compound.copy()
    _, *ends = (whole.args.pop(clause, None) for clause in ("order", "limit", "offset"))
    sql = f"WITH cut({', '.join(names)}) AS ({text(whole)}) SELECT * FROM cut ORDER BY {', '.join(order)}"
    sql = " ".join([sql, *(text(end) for end in ends if end)])
    return sql if compound is gold.tree else gold.draft().replace(compound, sql).sql


def _with_candidates(gold: Gold, cut: Cut, proof: Proof) -> Proof:
    """Add the rows around the cut, with the keys on which they tie."""
    select = cut.query
    if not isinstance(select, exp.Select) or not (terms := terms_of(select, "order")):
        return proof
    draft = gold.draft()
    for term in terms:
        draft[select].append("expressions", exp.Var(this=text(gold.scopes.meant(select, term.this))))
    limit = select.args.get("limit")
    count = limit.expression.to_py() if limit and limit.expression.is_int else 1
    draft[select].set("limit", exp.Limit(expression=exp.Literal.number(count + 4)))
    # These rows only illustrate, so a probe that can't give them is no gap in the checks.
    before = gold.failed, gold.over_budget
    rows = gold.run(text(draft[select]))
    gold.failed, gold.over_budget = before
    if rows is None:
        return proof
    return replace(proof, shows=(rows.shown("The rows at the cut, with their keys", max(count - 5, 0)), *proof.shows))


def _alone(gold: Gold, query: exp.Expr) -> str | None:
    """A subquery as SQL of its own. None if it reads a row of the query around it, or a common table."""
    selects = list(query.find_all(exp.Select))
    inside = [source for select in selects for source in gold.scopes.sources(select)]
    if any(source.query and isinstance(source.node, exp.Table) for source in inside):
        return None
    bounds = map(gold.scopes.bind, query.find_all(exp.Column))
    return None if any(bound and bound.source not in inside for bound in bounds) else text(query)


def _sorter(gold: Gold, query: exp.Expr) -> exp.Expr:
    """The query, or the sorted subquery that it only reads through: SQLite keeps that order."""
    if isinstance(query, exp.Select) and not any(map(query.args.get, ("order", "group", "joins"))):
        for source in gold.scopes.sources(query):
            if source.query and (inner := _sorter(gold, source.query)).args.get("order"):
                return inner
    return query


def _reads_stored_rows(gold: Gold, query: exp.Expr) -> bool:
    """Rows that a query makes up itself, as a recursive one does, come in the order of their making."""
    common = {node.alias.lower(): node for node in gold.all(exp.CTE)}
    waiting = [query]
    while waiting:
        for table in waiting.pop().find_all(exp.Table):
            if gold.catalog.table(table.name):
                return True
            waiting += filter(None, [common.pop(table.name.lower(), None)])
    return False


def _has_one_row(query: exp.Expr) -> bool:
    return isinstance(query, exp.Select) and not query.args.get("group") and bool(aggregates_of(query))


def _is_one_value(query: exp.Expr) -> bool:
    around = query
    while isinstance(around.parent, exp.Subquery):
        around = around.parent
    if around is query or around.parent is None:
        return False
    if around.arg_key == "query":
        return around is not query.parent  # SQLite reads IN ((SELECT ...)) as a list of one value.
    if isinstance(around.parent, exp.Join):
        return around.arg_key == "on"
    return not isinstance(around.parent, exp.From | exp.CTE | exp.SetOperation | exp.Exists | exp.Table)
