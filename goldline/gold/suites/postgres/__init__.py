"""Test suites on PostgreSQL, where nothing may be written: generated rows shadow the real tables inside each query.

- `schema` reads the types, constraints and views that the shadows must reproduce.
- `shadowing` redefines a query's tables as common table expressions of typed values.
- `grouping` repairs a GROUP BY that relied on a primary key, which a shadow doesn't have.
- `sandbox` runs predictions. `executor` runs the generator's queries, many to a round trip, through `pipeline`.

None of these needs sqlglot.
"""
