"""Work on a query's syntax tree, with sqlglot.

- `editing` parses a query and writes modified copies of it.
- `clauses` picks parts out of a tree, such as the joins, conditions and aggregates of a SELECT.
- `names` works out which table and column each name refers to.
- `types` tells what the declared types say about an expression.
- `sort_keys` reasons about ORDER BY and its ties.
- `difficulty` computes Spider's difficulty label.

In a sqlglot node, `this` is the first operand, `expression` is the second, and `args` holds the clauses by name.
"""
