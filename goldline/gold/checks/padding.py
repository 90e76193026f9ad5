"""The check for keys that are compared as stored, though one side has spaces around them, as in ' APG' and 'APG'."""

from collections.abc import Iterator

from sqlglot import exp

from goldline.gold.checks.gold_query import GoldQuery, Proof, TitledQuery
from goldline.gold.checks.registry import check
from goldline.gold.parsing.clauses import iter_selects
from goldline.gold.parsing.editing import to_sql
from goldline.gold.parsing.names import StoredColumn
from goldline.gold.parsing.types import can_hold_text
from goldline.schemas.findings import Verdict


@check("padded-key", Verdict.SUSPECT)
def check_padded_key(gold: GoldQuery) -> Iterator[Proof]:
    """Repair all comparisons at once by trimming their padded columns, because one alone may change nothing."""
    padded: dict[int, exp.Expr] = {}
    evidence: dict[str, TitledQuery] = {}
    for nodes in _find_compared_keys(gold):
        columns = [column for node in nodes if (column := gold.resolver.trace_to_table(node))]
        names = [column.display_name for column in columns]
        if len(columns) < len(nodes) or len(set(names)) < 2:
            continue
        # A number column converts the text that it is compared with, and that ignores spaces.
        if any(column.column.affinity == "number" or not can_hold_text(column.column) for column in columns):
            continue
        for node, column, name in zip(nodes, columns, names, strict=True):
            listing = _list_padded_values(gold, column)
            if (values := gold.probe_data(listing)) and values.rows:
                padded[id(node)] = node
                evidence[name] = TitledQuery(f"Padded values of {name}", listing)
    if padded:
        repair = gold.edit()
        for node in padded.values():
            repair.replace(node, f"trim({to_sql(node)})")
        detail = f"Values of {' and '.join(evidence)} have spaces around them, so they miss the keys that they name."
        yield from gold.prove_repair(detail, repair, *evidence.values(), causes=padded.values())


def _find_compared_keys(gold: GoldQuery) -> Iterator[list[exp.Expr]]:
    """Yield each group of expressions that an equality, or an IN with a subquery, compares with one another."""
    for node in gold.find_all(exp.EQ, exp.NEQ):
        yield [node.this, node.expression]
    for membership in gold.find_all(exp.In):
        if subquery := membership.args.get("query"):
            yield [membership.this, *(select.expressions[0].unalias() for select in iter_selects(subquery))]


def _list_padded_values(gold: GoldQuery, column: StoredColumn) -> str:
    table, name = gold.phrases.name_table(column.table), gold.phrases.quote(column.column.name)
    is_padded = f"{gold.phrases.is_text(name)} AND {name} != trim({name})"
    return f"SELECT DISTINCT {name} FROM {table} WHERE {is_padded} LIMIT 3"
