"""Columns that are neither grouped nor aggregated. SQLite takes them from a row of its own choice."""

from collections.abc import Iterator
from itertools import permutations

from sqlglot import exp

from goldline.gold.checks.joins import equalities
from goldline.gold.editing import all_of, text
from goldline.gold.findings import Verdict
from goldline.gold.probing import Gold, Proof, Variant, check
from goldline.gold.scopes import Bound, Source, aggregates_of, conditions_of, is_aggregate, joins_plainly, terms_of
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
    parts = [*keys, *filter(None, [select.args.get("having")])]
    return _bare(gold, select, parts) if parts else []


def is_settled(gold: Gold, select: exp.Select) -> bool:
    """Whether trying the smallest and the largest value of each bare column has tried all that matters."""
    unknown = any(not source.columns or {"", "*"} & {*source.columns} for source in gold.scopes.sources(select))
    if unselected(gold, select) or (unknown and (select.args.get("group") or aggregates_of(select))):
        return False
    if not selected(gold, select):
        return True
    values = [value for _, value in gold.scopes.outputs(select) if _bare(gold, select, [value])]
    shown_as_they_are = select is gold.tree and not select.args.get("distinct") and all(map(gold.scopes.bind, values))
    return shown_as_they_are and (joins_plainly(select) or not _lone_extreme(gold, select))


def disagreements(gold: Gold, select: exp.Select, columns: list[Bound]) -> Iterator[Proof]:
    for column in columns:
        name = column.sql
        if extreme := _lone_extreme(gold, select):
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
    others = [group for group in groups if not gold.scopes.bind(group)]

    def is_closed(node: exp.Expr) -> bool:
        folds = is_aggregate(node.this if isinstance(node, exp.Filter) else node)
        return (folds and node.find_ancestor(exp.Select) is select) or node in others

    found: list[Bound | None] = []
    for part in parts:
        nodes = [part] if isinstance(part, Bound) else (n for n in part.dfs(is_closed) if n not in others)
        found += map(gold.scopes.bind, nodes)
    sources = gold.scopes.sources(select)
    bare = [one for one in dict.fromkeys(found) if one and one not in grouped and one.source in sources]
    return [one for one in bare if not _one_row_a_group(gold, select, one.source, grouped)]


def _one_row_a_group(gold: Gold, select: exp.Select, source: Source, grouped: set[Bound | None]) -> bool:
    """Whether the groups are by a column that tells the source's rows apart. This only saves probes."""
    if not source.table or gold.collated or not joins_plainly(select):
        return False
    keys = [one for one in grouped if one and one.source is source]
    for pair in equalities(gold, select):
        for ours, theirs in permutations(pair):
            if ours.source is source and theirs in grouped and _same_type(gold, ours, theirs):
                keys.append(ours)
    table = name_sql(source.table.name)
    probes = (
        f"SELECT count(*) = count(DISTINCT {name}) FROM {table}" for name in sorted(name_sql(k.name) for k in keys)
    )
    return any((unique := gold.fact(probe)) and unique.rows == ((1,),) for probe in probes)


def _same_type(gold: Gold, one: Bound, other: Bound) -> bool:
    """Between types, = converts, and one value can equal both '1' and '01'."""
    kinds = {origin and origin[1].affinity for origin in map(gold.scopes.origin, (one, other))}
    return len(kinds) == 1 and None not in kinds


def _lone_extreme(gold: Gold, select: exp.Select) -> exp.Expr | None:
    def meaning(call: exp.Expr) -> tuple[object, ...]:
        """The same however its columns are spelled."""
        nodes = (node for node in call.dfs(lambda node: isinstance(node, exp.Column)) if type(node) is not exp.Paren)
        return tuple(
            gold.scopes.bind(node) or (node.key, node.name.lower() if node.is_leaf() else "") for node in nodes
        )

    extremes = {meaning(call): call for call in aggregates_of(select) if isinstance(call, exp.Min | exp.Max)}
    return next(iter(extremes.values())) if len(extremes) == 1 else None


def _choosing_the_row(gold: Gold, select: exp.Select, column: Bound) -> Iterator[Variant]:
    """An added min or max, in a condition that always holds, makes SQLite take that row of each group."""
    for function, word in (("min", "first"), ("max", "last")):
        draft = gold.draft().require(select, f"{function}(quote({column.sql})) IS NOT 0", "having")
        yield Variant(f"From each group, the row whose {column.sql} comes {word}", draft.sql)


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
        yield Variant(f"With rows read by {word} {column.sql}", draft.sql)
