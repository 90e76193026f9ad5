"""The recipe's `checks`: the user's own rules for a record's columns. A row that breaks one is dropped as `invalid`.

| module | job |
|---|---|
| `apply` | Finds the columns that the checks name, and applies the checks to one shard. Start here. |
| `values` | Reads a column's text as numbers, booleans or dates. |
| `columns` | Turns `checks.columns` into a pandera schema. |
| `user_schema` | Runs the pandera schema that `checks.schema` names. |
| `unique` | Compares the values of all shards, for `unique`. |

`columns` and `user_schema` import pandera, which is slow to import, so they are imported only where they are needed.
"""
