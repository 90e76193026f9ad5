"""The engines that run SQL. Each implements `goldline.gold.sandbox.Sandbox`.

- `database` says where a database is, and opens a sandbox on it.
- `sqlite` and `sqlite_catalog` are the engine for SQLite files, which needs only the standard library.
- `scripts` builds a SQLite database in memory from the statements that a record carries.
- `postgres/` is the engine for PostgreSQL servers. It imports psycopg only when it connects.
- `statements` refuses text that is not a single query, for both.
"""

from goldline.gold.sql_text import DialectName

DIALECT_TITLES: dict[DialectName, str] = {"sqlite": "SQLite", "postgres": "PostgreSQL"}
MAX_SERVER_WORKERS = 4
"""No more processes than this work on a server, however many cores the machine has."""
