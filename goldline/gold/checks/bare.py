"""Columns that are neither grouped nor aggregated. SQLite takes them from a row of its own choice."""

from collections.abc import Iterator

from sqlglot import exp

from goldline.gold.editing import all_of, text
from goldline.gold.findings import Verdict
from goldline.gold.probing import Gold, Proof, Variant, check
from goldline.gold.scopes import (
    Bound,
    aggregates_of,
    conditions_of,
    is_aggregate,
    joins_plainly,
    terms_of,
)
from goldline.gold.spelling import name_sql


@check("bare-column", Verdict.UNDETERMINED)
def bare_column(gold: Gold) -> Iterator[Proof]:
    for select in gold.selects:
        yield from disagreements(gold, select, selected(gold, select))


def selected(gold: Gold, select: exp.Select) -> list[Bound]:
    return _bare(gold, select, [value for _, value in gold.scopes.outputs(select)])


def unselected(gold: Gold, select: exp.Select) -> list[Bound]:
    """Those in HAVING and ORDER BY."""
    keys = [gold.scopes.meant(select, term.this) for term in terms_of(select, "order")]
    return _bare(gold, select, [*keys, *filter(None, [select.args.get("having")])])


def is_settled(gold: Gold, select: exp.Select) -> bool:
    """Whether trying the smallest and the largest value of each bare column has tried all that matters."""
    if unselected(gold, select):
        return False
    values = [value for _, value in gold.scopes.outputs(select) if _bare(gold, select, [value])]
    shown_as_they_are = select is gold.tree and not select.args.get("distinct") and all(map(gold.scopes.bind, values))
    return not values or (shown_as_they_are and (joins_plainly(select) or not _lone_extreme(select)))


def disagreements(gold: Gold, select: exp.Select, columns: list[Bound]) -> Iterator[Proof]:
    for column in columns:
        name = column.sql
        if extreme := _lone_extreme(select):
            detail = f"Rows tie for {text(extreme)}, and differ in {name}, which is not grouped or aggregated."
            variants = _reading_in_order(gold, select, column)
        else:
            detail = f"{name} is neither grouped nor aggregated, and has several values in one group."
            variants = _choosing_the_row(gold, select, column)
        yield from (proof for proof in gold.disagreement(detail, variants) if gold.faithful)


def _bare(gold: Gold, select: exp.Select, parts: list[exp.Expr | Bound]) -> list[Bound]:
    groups = [gold.scopes.meant(select, term) for term in terms_of(select, "group")]
    if not groups and not aggregates_of(select):
        return []
    grouped = set(map(gold.scopes.bind, groups))

    def is_closed(node: exp.Expr) -> bool:
        folds = is_aggregate(node.this if isinstance(node, exp.Filter) else node)
        return (folds and node.find_ancestor(exp.Select) is select) or node in groups

    found: list[Bound | None] = []
    for part in parts:
        nodes = [part] if isinstance(part, Bound) else (n for n in part.dfs(is_closed) if n not in groups)
        found += map(gold.scopes.bind, nodes)
    sources = gold.scopes.sources(select)
    return [one for one in dict.fromkeys(found) if one and one not in grouped and one.source in sources]


def _lone_extreme(select: exp.Select) -> exp.Expr | None:
    extremes = {text(call).lower(): call for call in aggregates_of(select) if isinstance(call, exp.Min | exp.Max)}
    return next(iter(extremes.values())) if len(extremes) == 1 else None


def _choosing_the_row(gold: Gold, select: exp.Select, column: Bound) -> Iterator[Variant]:
    """An added min or max, in a condition that always holds, makes SQLite take that row of each group."""
    for function, word in (("min", "first"), ("max", "last")):
        draft = gold.draft().require(select, f"{function}(quote({column.sql})) IS NOT 0", "having")
        yield Variant(f"From each group, the row whose {column.sql} comes {word}", draft.sql())


def _reading_in_order(gold: Gold, select: exp.Select, column: Bound) -> Iterator[Variant]:
    """Of rows that tie for a min or max, SQLite keeps the first that it meets."""
    source = column.source
    others = [text(other.node) for other in gold.scopes.sources(select) if other is not source]
    for way, word in (("", "ascending"), (" DESC", "descending")):
        rows = f"(SELECT * FROM {text(source.node)} ORDER BY {column.sql} COLLATE BINARY{way} LIMIT -1)"
        rows += f" AS {name_sql(source.alias)}" if source.alias else ""
        draft = gold.draft()
        if others and joins_plainly(select) and not select.is_star:
            # CROSS JOIN keeps the sorted rows in the outer loop.
            draft.read_from(select, " CROSS JOIN ".join([rows, *others]), all_of(conditions_of(select)))
        else:
            draft.replace(source.node, rows)
        yield Variant(f"With rows read by {word} {column.sql}", draft.sql())
