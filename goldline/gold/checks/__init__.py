"""The checks that the audit runs on each gold query.

A check is a function that takes a `GoldQuery` and yields a `Proof` if it finds its fault. It doesn't judge a query
by its syntax alone, but runs probes: modified copies of the query, or small queries about the data.

- An undetermined check writes variants of the query that are equally valid, and shows that their answers differ.
- A suspect check writes a repaired query, and shows that the repair changes the answer.

`gold_query` has the tools for both, and `registry` has the `@check` decorator. `phrasebook` has the SQL that differs
between engines, and `reordering` shuffles tables. Importing a module below registers its checks.
`stored_answer` is not registered, because it checks a record and not a query.
"""

from goldline.gold.checks import (
    bare_columns,
    fanout,
    groups,
    joins,
    limits,
    literals,
    logic,
    numbers,
    padding,
    row_order,
    trivial_answers,
    ungrouped,
    volatile,
)

__all__ = [
    "bare_columns",
    "fanout",
    "groups",
    "joins",
    "limits",
    "literals",
    "logic",
    "numbers",
    "padding",
    "row_order",
    "trivial_answers",
    "ungrouped",
    "volatile",
]
