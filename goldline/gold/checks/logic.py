"""Checks for conditions and sort orders whose meaning is changed by a NULL or by operator precedence."""

from collections.abc import Iterator

from sqlglot import exp

from goldline.gold.checks.gold_query import GoldQuery, Proof
from goldline.gold.checks.registry import check
from goldline.gold.parsing.clauses import (
    get_aggregates,
    get_distinct_on,
    get_order_terms,
    get_parent_outside_parens,
    iter_selects,
)
from goldline.gold.parsing.editing import join_with_and, to_sql
from goldline.gold.parsing.names import ResolvedColumn
from goldline.schemas.findings import Verdict


@check("null-first", Verdict.SUSPECT)
def check_null_first(gold: GoldQuery) -> Iterator[Proof]:
    """Find a sort that NULL wins, before a LIMIT or a DISTINCT ON or in a window. The repair adds NULLS LAST.

    That is an ascending sort on SQLite, and a descending one on PostgreSQL.
    """
    if "nulls" in gold.words:
        return  # The author has already thought about where NULLs sort.
    for query in gold.find_all(exp.Select, exp.Union, exp.Intersect, exp.Except, exp.Window):
        terms, distinct_on = get_order_terms(query), get_distinct_on(query)
        deciding_terms = terms[:1] if query.args.get("limit") or isinstance(query, exp.Window) else []
        deciding_terms += terms[len(distinct_on) :][:1] if distinct_on else []
        for term in deciding_terms:
            is_descending = bool(term.args.get("desc"))
            if is_descending == gold.phrases.null_is_largest and _may_be_null(gold, query, term):
                extreme = "largest" if is_descending else "smallest"
                detail = f"A NULL in {to_sql(term.this)} sorts first, and so wins as the {extreme}."
                repair = gold.edit().replace(term, f"{to_sql(term)} NULLS LAST")
                yield from gold.prove_repair(detail, repair, causes=[term.this])


def _may_be_null(gold: GoldQuery, query: exp.Expr, term: exp.Expr) -> bool:
    return not isinstance(gold.resolver.resolve_alias(query, term.this), exp.Count)


@check("not-in-null", Verdict.SUSPECT)
def check_not_in_null(gold: GoldQuery) -> Iterator[Proof]:
    """Find a NOT IN that is never true because its values include NULL. The repair leaves the NULLs out."""
    for node in gold.find_all(exp.In, exp.All):
        if not _is_negated(node):
            continue
        non_null_values = [to_sql(value) for value in node.expressions if not isinstance(value, exp.Null)]
        if len(non_null_values) < len(node.expressions):
            test = f"{to_sql(node.this)} IN ({', '.join(non_null_values)})" if non_null_values else "1 = 0"
            repair = gold.edit().replace(node, test)
            yield from gold.prove_repair("The list holds a NULL, so NOT IN is true for no row.", repair)
        subquery = node.this if isinstance(node, exp.All) else node.args.get("query")
        if isinstance(subquery, exp.Query):
            repair, values = gold.edit(), []
            for select in iter_selects(subquery):
                for value in gold.resolver.get_output_values(select):
                    values.append(value)
                    condition = f"{to_sql(value)} IS NOT NULL"
                    repair.add_condition(select, condition, "having" if get_aggregates(select) else "where")
            detail = f"{to_sql(subquery)} returns a NULL, so NOT IN is true for no row."
            yield from gold.prove_repair(detail, repair, causes=values)


def _is_negated(node: exp.Expr) -> bool:
    """Return whether a node is the IN of a NOT IN, or the ALL of `<> ALL`, which means the same."""
    if isinstance(node, exp.All):
        return isinstance(node.parent, exp.NEQ)
    return isinstance(get_parent_outside_parens(node), exp.Not) or bool(node.args.get("negate"))


@check("and-or-precedence", Verdict.SUSPECT)
def check_and_or_precedence(gold: GoldQuery) -> Iterator[Proof]:
    """Find a condition such as `age > 25 AND town = 'Elm' OR town = 'Oak'`. The repair puts the OR in parentheses.

    It applies only if all the alternatives test the same columns, and the AND is at just one end of them.
    """
    for node in gold.find_all(exp.Or):
        if isinstance(node.parent, exp.Or):
            continue
        first, *middle, last = (_flatten(branch, exp.And) for branch in _flatten(node, exp.Or))
        leading_tests, trailing_tests = first[:-1], last[1:]
        if bool(leading_tests) == bool(trailing_tests) or any(len(branch) > 1 for branch in middle):
            continue
        alternatives = [first[-1], *(branch[0] for branch in middle), last[0]]
        if len({_get_tested_columns(gold, test) for test in alternatives}) > 1:
            continue
        parenthesized = f"({' OR '.join(map(to_sql, alternatives))})"
        other_tests = join_with_and([*leading_tests, *trailing_tests])
        detail = f"AND binds before OR, so {other_tests} holds for only one side of {parenthesized}."
        repair = gold.edit().replace(node, join_with_and([*leading_tests, parenthesized, *trailing_tests]))
        yield from gold.prove_repair(detail, repair)


def _get_tested_columns(gold: GoldQuery, test: exp.Expr) -> frozenset[ResolvedColumn]:
    return frozenset(column for column in map(gold.resolver.resolve_column, test.find_all(exp.Column)) if column)


def _flatten(node: exp.Expr, operator: type[exp.Expr]) -> list[exp.Expr]:
    """Return the operands of a chain such as `a OR b OR c`. An operand in parentheses stays whole."""
    if not isinstance(node, operator):
        return [node]
    return [*_flatten(node.this, operator), *_flatten(node.expression, operator)]
