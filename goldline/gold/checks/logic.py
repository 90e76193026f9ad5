"""Conditions and orders that NULL or precedence turns into something else."""

from collections.abc import Iterator

from sqlglot import exp

from goldline.gold.editing import all_of, text
from goldline.gold.findings import Verdict
from goldline.gold.probing import Gold, Proof, check
from goldline.gold.scopes import aggregates_of, selects_of, terms_of


@check("null-first", Verdict.SUSPECT)
def null_first(gold: Gold) -> Iterator[Proof]:
    for query in gold.all(exp.Select, exp.Union, exp.Intersect, exp.Except, exp.Window):
        ranks = query.args.get("limit") or isinstance(query, exp.Window)
        for term in terms_of(query, "order")[:1] if ranks else ():
            if not term.args.get("desc") and "nulls" not in gold.words and not isinstance(term.this, exp.Count):
                draft = gold.draft().replace(term, f"{text(term)} NULLS LAST")
                yield from gold.repair(f"A NULL in {text(term.this)} sorts first, and so wins as the smallest.", draft)


@check("not-in-null", Verdict.SUSPECT)
def not_in_null(gold: Gold) -> Iterator[Proof]:
    for node in gold.all(exp.In):
        values = [text(value) for value in node.expressions if not isinstance(value, exp.Null)]
        if len(values) < len(node.expressions) and _is_negated(node):
            draft = gold.draft().replace(node, f"{text(node.this)} IN ({', '.join(values)})")
            yield from gold.repair("The list holds a NULL, so NOT IN is true for no row.", draft)
        if (query := node.args.get("query")) and _is_negated(node):
            draft = gold.draft()
            for select in selects_of(query):
                clause = "having" if aggregates_of(select) else "where"
                for _, value in gold.scopes.outputs(select):
                    draft.require(select, f"{text(value)} IS NOT NULL", clause)
            yield from gold.repair(f"{text(query)} returns a NULL, so NOT IN is true for no row.", draft)


def _is_negated(node: exp.Expr) -> bool:
    around = node.parent
    while isinstance(around, exp.Paren):
        around = around.parent
    return isinstance(around, exp.Not) or bool(node.args.get("negate"))


@check("and-or-precedence", Verdict.SUSPECT)
def and_or_precedence(gold: Gold) -> Iterator[Proof]:
    """An OR between two tests of one column, beside an AND that only one of them is bound to."""
    for node in gold.all(exp.Or):
        if not isinstance(node.parent, exp.Or):
            first, *middle, last = (_chain(branch, exp.And) for branch in _chain(node, exp.Or))
            before, after = first[:-1], last[1:]
            choices = [first[-1], *(test for branch in middle for test in branch), last[0]]
            subjects = {frozenset(map(gold.scopes.bind, test.find_all(exp.Column))) - {None} for test in choices}
            if bool(before) != bool(after) and len(choices) == len(middle) + 2 and len(subjects) == 1:
                either = f"({' OR '.join(map(text, choices))})"
                detail = f"AND binds before OR, so {all_of([*before, *after])} holds for only one side of {either}."
                yield from gold.repair(detail, gold.draft().replace(node, all_of([*before, either, *after])))


def _chain(node: exp.Expr, connector: type[exp.Expr]) -> list[exp.Expr]:
    """The operands of a run of one connector that no parentheses break."""
    if not isinstance(node, connector):
        return [node]
    return [*_chain(node.this, connector), *_chain(node.expression, connector)]
