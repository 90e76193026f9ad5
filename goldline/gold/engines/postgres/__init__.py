"""The engine for PostgreSQL. It treats the server as one that other people depend on.

- `address` reads a server's address, and the file that stands for a database in a dataset. It needs no psycopg.
- `connection` connects, and tells the server's failures from a query's faults. `session` manages its transactions.
- `discovery` lists a server's databases.
- `sandbox` runs a query once `guard` has found no side effect in it. `values` converts its result.
- `catalog` reads the tables, `objects` caches what a sandbox knows about them, and `references` finds them in a query.
- `snapshots` keeps all the workers of a build on the same data, which `fingerprint` identifies.
"""
