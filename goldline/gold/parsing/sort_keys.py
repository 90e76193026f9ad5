"""Reason about a query's ORDER BY: which keys would settle its ties, and whether its answer shows that it has none."""

from itertools import pairwise
from math import isclose

from sqlglot import exp

from goldline.gold.answers import Answer
from goldline.gold.parsing.clauses import get_distinct_on
from goldline.gold.parsing.editing import to_sql
from goldline.gold.parsing.names import NameResolver
from goldline.gold.parsing.types import may_be_unsortable


def adapt_keys_to_postgres(
    keys: list[str], query: exp.Expr | None, resolver: NameResolver, may_have_unsortable: bool
) -> list[str]:
    """Turn the numbers of a query's output columns into keys that PostgreSQL accepts at the end of its ORDER BY."""
    if not isinstance(query, exp.Select) or (query.args.get("distinct") and not get_distinct_on(query)):
        return keys
    values = resolver.get_output_values(query) if may_have_unsortable else []
    if len(values) == len(keys):
        keys = [
            f"CAST({to_sql(value)} AS text)" if may_be_unsortable(value, resolver) else key
            for key, value in zip(keys, values, strict=True)
        ]
    # PostgreSQL sorts by no other key until it has sorted by all those of DISTINCT ON.
    return [*map(to_sql, get_distinct_on(query)), *keys]


def shows_distinct_keys(answer: Answer, query: exp.Expr | None, resolver: NameResolver) -> bool:
    """Return whether a column of a query's answer is a sort key, and a different number in each row."""
    if not isinstance(query, exp.Select):
        return False
    outputs = [resolver.resolve_column(value) or value for value in resolver.get_output_values(query)]
    if len(outputs) != len(answer.columns):
        return False
    for key in resolver.get_sort_keys(query):
        if (value := resolver.resolve_column(key) or key) in outputs:
            position = outputs.index(value)
            numbers = sorted(cell for row in answer.rows if isinstance(cell := row[position], int | float))
            if len(numbers) == len(answer.rows) and not any(isclose(*pair) for pair in pairwise(numbers)):
                return True
    return False
