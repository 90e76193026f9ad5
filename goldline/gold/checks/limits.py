"""Checks for cutoffs: places where a query keeps only its first rows, because of a LIMIT or a scalar subquery.

Extra ORDER BY keys only decide what the query left open. So if two sets of extra keys give different answers,
the answer is undetermined.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, product, zip_longest

from sqlglot import exp

from goldline.gold.answers import Answer, have_same_rows, is_same_multiset
from goldline.gold.checks.gold_query import GoldQuery, Proof, TitledQuery
from goldline.gold.checks.registry import check
from goldline.gold.checks.reordering import reorder_all_tables
from goldline.gold.parsing.clauses import (
    always_returns_one_row,
    get_distinct_on,
    get_order_terms,
    get_row_limit,
    iter_selects,
)
from goldline.gold.parsing.editing import to_sql, verbatim
from goldline.gold.ties import break_ties, mark_ties_at_limit
from goldline.schemas.findings import Verdict

_MAX_ROTATIONS = 8
"""In a subquery, this many tied rows from each end of the order are tried at the cutoff."""


@dataclass(frozen=True)
class Cutoff:
    """A place where a query keeps only its first rows."""

    check: str
    """The name of the check that reports this cutoff."""
    query: exp.Expr | None
    """The query whose order decides which rows are kept. None means the outer query, which could not be parsed."""
    offset: str = ""
    """The SQL of the OFFSET, if there is one."""
    is_in_enclosing_query: bool = False
    """Whether the rows are cut off by a query that reads `query`, and not by `query` itself."""


@check("tie-at-limit", Verdict.UNDETERMINED)
def check_tie_at_limit(gold: GoldQuery) -> Iterator[Proof]:
    return _check_cutoffs(gold, "tie-at-limit", "LIMIT cuts through rows that tie, and the choice changes the answer")


@check("limit-without-order", Verdict.UNDETERMINED)
def check_limit_without_order(gold: GoldQuery) -> Iterator[Proof]:
    return _check_cutoffs(gold, "limit-without-order", "LIMIT keeps some rows of a larger result that has no order")


@check("scalar-subquery", Verdict.UNDETERMINED)
def check_scalar_subquery(gold: GoldQuery) -> Iterator[Proof]:
    return _check_cutoffs(gold, "scalar-subquery", "A subquery that is used as one value returns several")


def _check_cutoffs(gold: GoldQuery, check_name: str, problem: str) -> Iterator[Proof]:
    """Yield a proof for each of a check's cutoffs at which the choice of rows changes the answer."""
    for cutoff in find_cutoffs(gold):
        if cutoff.check != check_name:
            continue
        subquery = _get_subquery(gold, cutoff)
        detail = f"{problem}: {to_sql(subquery)}" if subquery else f"{problem}."
        variants = _vary_tie_order(gold, cutoff)
        for proof in gold.prove_disagreement(detail, variants, compare_order=subquery is not None):
            yield _add_rows_at_cutoff(gold, cutoff, proof)


def mark_other_choices(gold: GoldQuery) -> Answer:
    """Return the answer of a gold that has a `tie-at-limit` finding, with `with_ties` or `has_inner_tie` set."""
    for cutoff in find_cutoffs(gold):
        is_inner_tie = cutoff.check == "tie-at-limit" and _get_subquery(gold, cutoff)
        if is_inner_tie and any(gold.prove_disagreement("", _vary_tie_order(gold, cutoff))):
            return replace(gold.answer, has_inner_tie=True)
    marked = mark_ties_at_limit(gold.answer, gold.original_sql, gold.probe, gold.list_tie_keys(), gold.dialect)
    # `order-dependent` is not checked once a tie is found, so the tie may not be all that the gold leaves open.
    if gold.dialect == "postgres":
        reversed_tables = islice(reorder_all_tables(gold), 1, 2)
        backwards = next((gold.probe(variant.sql) for variant in reversed_tables), None)
    else:
        backwards = None if gold.has_inner_order else gold.probe(gold.original_sql, reverse_scans=True)
    return marked if backwards is None or have_same_rows(marked, backwards) else gold.answer


def find_cutoffs(gold: GoldQuery) -> Iterator[Cutoff]:
    """Yield every cutoff in the gold query that could have several rows to choose from."""
    if gold.tree is None and gold.has_outer_limit:
        yield Cutoff("limit-without-order" if gold.answer.ties is None else "tie-at-limit", None)
    for query in gold.find_all(exp.Select, exp.Union, exp.Intersect, exp.Except):
        limit, offset = get_row_limit(query), query.args.get("offset")
        is_scalar = gold.dialect == "sqlite" and _is_scalar_subquery(query)
        has_implicit_limit = is_scalar and not (limit and limit.name == "1")
        if not (has_implicit_limit or limit or offset) or always_returns_one_row(query):
            continue
        sorting_query = _find_sorting_query(gold, query)
        is_sorted = bool(sorting_query.args.get("order"))
        if not is_sorted and not _reads_stored_table(gold, query):
            continue
        if has_implicit_limit:
            check_name = "scalar-subquery"
        elif is_sorted:
            check_name = "tie-at-limit"
        else:
            check_name = "limit-without-order"
        offset_sql = to_sql(offset.expression) if offset else ""
        yield Cutoff(check_name, sorting_query, offset_sql, is_in_enclosing_query=sorting_query is not query)


def is_fully_checked(gold: GoldQuery, cutoff: Cutoff) -> bool:
    """Return whether breaking ties in ascending and descending order covers every choice that matters here.

    That holds for an outer LIMIT without OFFSET, and for a subquery that keeps the same rows in both orders.
    """
    if cutoff.query is None or cutoff.offset or cutoff.is_in_enclosing_query:
        return False
    if cutoff.query is gold.tree:
        return True
    sql = _write_standalone_subquery(gold, cutoff.query)
    column_count = len(gold.resolver.get_outputs(cutoff.query))
    if sql is None or not column_count or not gold.tree_is_faithful:
        return False
    ascending = gold.probe(break_ties(sql, gold.make_tie_breakers(cutoff.query), gold.dialect))
    descending = gold.probe(break_ties(sql, gold.make_tie_breakers(cutoff.query, descending=True), gold.dialect))
    if not ascending or not descending:
        return False
    rows_used = 1 if cutoff.check == "scalar-subquery" else None
    return is_same_multiset(ascending.rows[:rows_used], descending.rows[:rows_used])


def _get_subquery(gold: GoldQuery, cutoff: Cutoff) -> exp.Expr | None:
    """Return the cutoff's query, or None if that is the outer query."""
    return None if cutoff.query is gold.tree else cutoff.query


def _vary_tie_order(gold: GoldQuery, cutoff: Cutoff) -> Iterator[TitledQuery]:
    """Yield variants of the gold query that break the ties at a cutoff in different ways."""
    subquery = _get_subquery(gold, cutoff)
    if subquery is None:
        column_count = len(gold.answer.columns)
    else:
        if is_fully_checked(gold, cutoff):
            return
        column_count = len(gold.resolver.get_outputs(subquery))
        if not column_count or not gold.tree_is_faithful:
            return
    for extreme, descending in (("smallest", False), ("largest", True)):
        sql = _add_order_terms(gold, cutoff, gold.make_tie_breakers(subquery, descending))
        yield TitledQuery(f"Where the order is open, the {extreme} row first", sql)
    if cutoff.query is not None and not get_distinct_on(cutoff.query) and not is_fully_checked(gold, cutoff):
        for sql in _rotate_tied_rows(gold, cutoff, cutoff.query, column_count):
            yield TitledQuery("Where the order is open, another row at the cut", sql)


def _add_order_terms(gold: GoldQuery, cutoff: Cutoff, terms: list[str]) -> str:
    """Return the gold query with terms appended to the ORDER BY that decides a cutoff."""
    subquery = _get_subquery(gold, cutoff)
    if subquery is None:
        return break_ties(gold.original_sql, terms, gold.dialect)
    return gold.edit().add_order_terms(subquery, terms).sql


def _rotate_tied_rows(gold: GoldQuery, cutoff: Cutoff, query: exp.Expr, column_count: int) -> Iterator[str]:
    """Yield variants of the gold query that each put a different one of the tied rows at the cutoff.

    Ascending and descending order aren't always enough. After an OFFSET, both can give the middle row. In a
    subquery, the middle row can be the only one that changes the final answer.
    """
    outputs = gold.resolver.get_outputs(query)
    terms = get_order_terms(query)
    columns = [to_sql(output.value) for output in outputs]
    sort_keys = [to_sql(gold.resolver.resolve_alias(next(iter_selects(query)), term.this)) for term in terms]
    # A set operation, and in PostgreSQL a SELECT DISTINCT, can be sorted only by its own columns. So it is wrapped in
    # a CTE with numbered columns.
    needs_cte = isinstance(query, exp.SetOperation) or (gold.dialect == "postgres" and query.args.get("distinct"))
    if needs_cte:
        cte_columns = [f"column_{number}" for number in range(1, column_count + 1)]
        renamed = {output.name.lower(): name for output, name in zip(outputs, cte_columns, strict=False)}
        renamed.update(zip(map(str.lower, columns), cte_columns, strict=False))
        sort_keys = [renamed.get(key.lower(), key) for key in sort_keys]
        columns = cte_columns
    elif gold.dialect == "postgres":
        columns = [
            column if key.isdigit() else key for column, key in zip(columns, gold.list_tie_keys(query), strict=True)
        ]
    order_terms = [to_sql(term).replace(to_sql(term.this), key, 1) for term, key in zip(terms, sort_keys, strict=True)]

    rotations = 1 if query is gold.tree else _MAX_ROTATIONS
    for rotation, direction in product(range(rotations), ("", " DESC")):
        tie_order = [column + direction for column in columns]
        rotation_key = _write_rotation_key(gold, sort_keys, order_terms, tie_order, cutoff.offset, rotation)
        extra_terms = [rotation_key, *gold.make_tie_breakers(_get_subquery(gold, cutoff))]
        if needs_cte:
            yield _sort_through_cte(gold, query, columns, order_terms + extra_terms)
        else:
            yield _add_order_terms(gold, cutoff, extra_terms)


def _write_rotation_key(
    gold: GoldQuery, sort_keys: list[str], order_terms: list[str], tie_order: list[str], offset: str, rotation: int
) -> str:
    """Write a sort key that rotates each group of tied rows until its row number `rotation` is the first one kept.

    Rows tie if their `sort_keys` are equal, and are numbered from 0 by `tie_order`. `order_terms` are the sort keys
    with their directions.
    """
    partition = f"PARTITION BY {', '.join(sort_keys)}" if sort_keys else ""
    group_size = f"count(*) OVER ({partition})"
    position = f"row_number() OVER ({partition} ORDER BY {', '.join(tie_order)}) - 1 + {rotation} * ({group_size} - 1)"
    if offset:
        # Rotate further by the number of this group's rows that the OFFSET skips.
        order_by = f"ORDER BY {', '.join(order_terms)}" if order_terms else ""
        position += f" + {gold.phrases.greatest}(0, ({offset}) + 1 - rank() OVER ({order_by}))"
    return f"({position}) % {group_size}"


def _sort_through_cte(gold: GoldQuery, query: exp.Expr, columns: list[str], order_terms: list[str]) -> str:
    """Return the gold query with a query moved into a CTE, and sorted and limited outside that CTE."""
    body = query.copy()
    body.args.pop("order", None)
    limit, offset = body.args.pop("limit", None), body.args.pop("offset", None)
    # An enclosing query reads the columns by their original names.
    names = [output.name for output in gold.resolver.get_outputs(query)]
    outputs = ", ".join(
        f"{column} AS {gold.phrases.quote(name)}" if name else column
        for column, name in zip_longest(columns, names[: len(columns)])
    )
    sql = f"WITH cut({', '.join(columns)}) AS ({to_sql(body, gold.dialect)}) SELECT {outputs} FROM cut"
    sql += f" ORDER BY {', '.join(order_terms)}"
    for clause in (limit, offset):
        if clause:
            sql += f" {to_sql(clause, gold.dialect)}"
    return sql if query is gold.tree else gold.edit().replace(query, sql).sql


def _add_rows_at_cutoff(gold: GoldQuery, cutoff: Cutoff, proof: Proof) -> Proof:
    """Add a preview of the rows on both sides of the cutoff to a proof, with the sort keys on which they tie."""
    select = cutoff.query
    if not isinstance(select, exp.Select) or not get_order_terms(select):
        return proof
    listing = gold.edit().get_copy(select)
    for key in gold.resolver.get_sort_keys(select):
        listing.append("expressions", verbatim(to_sql(key)))
    limit = get_row_limit(select)
    rows_kept = int(limit.name) if isinstance(limit, exp.Literal) and limit.is_int else 1
    listing.set("limit", exp.Limit(expression=exp.Literal.number(rows_kept + 4)))

    # These rows are only an illustration, so a failure of this probe must not count as an unfinished check.
    failed, over_budget = gold.probes_failed, gold.probes_over_budget
    answer = gold.probe(to_sql(listing))
    gold.probes_failed, gold.probes_over_budget = failed, over_budget
    if answer is None:
        return proof
    preview = answer.preview("The rows at the cut, with their keys", start=max(rows_kept - 5, 0))
    return replace(proof, previews=(preview, *proof.previews))


def _write_standalone_subquery(gold: GoldQuery, query: exp.Expr) -> str | None:
    """Return a subquery as SQL that runs alone, or None if it is correlated or reads a CTE."""
    items = [item for select in query.find_all(exp.Select) for item in gold.resolver.get_from_items(select)]
    if any(item.query and isinstance(item.node, exp.Table) for item in items):
        return None
    columns = map(gold.resolver.resolve_column, query.find_all(exp.Column))
    if any(column and column.item not in items for column in columns):
        return None
    return to_sql(query)


def _find_sorting_query(gold: GoldQuery, query: exp.Expr) -> exp.Expr:
    """Return the query whose ORDER BY decides this query's order, or else the query itself.

    A SELECT that doesn't sort, group or join keeps the order of the subquery that it reads.
    """
    if isinstance(query, exp.Select) and not any(map(query.args.get, ("order", "group", "joins"))):
        for item in gold.resolver.get_from_items(query):
            if item.query:
                inner = _find_sorting_query(gold, item.query)
                if inner.args.get("order"):
                    return inner
    return query


def _reads_stored_table(gold: GoldQuery, query: exp.Expr) -> bool:
    """Return whether a query reads a table, even through a CTE. Purely generated rows come in a fixed order."""
    unvisited_ctes = {cte.alias.lower(): cte for cte in gold.find_all(exp.CTE)}
    pending = [query]
    while pending:
        for table in pending.pop().find_all(exp.Table):
            if gold.catalog.find_table(table.name, table.db):
                return True
            if cte := unvisited_ctes.pop(table.name.lower(), None):
                pending.append(cte)
    return False


def _is_scalar_subquery(query: exp.Expr) -> bool:
    """Return whether a query is used as a single value, in which case SQLite silently takes its first row."""
    parenthesized = query
    while isinstance(parenthesized.parent, exp.Subquery):
        parenthesized = parenthesized.parent
    if parenthesized is query or parenthesized.parent is None:
        return False
    if parenthesized.arg_key == "query":
        # With its double parentheses, SQLite reads IN ((SELECT ...)) as a list of one value.
        return parenthesized is not query.parent
    if isinstance(parenthesized.parent, exp.Join):
        return parenthesized.arg_key == "on"
    return not isinstance(parenthesized.parent, exp.From | exp.CTE | exp.SetOperation | exp.Exists | exp.Table)
