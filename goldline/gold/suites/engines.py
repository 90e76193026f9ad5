"""Choose the classes of a sandbox's engine. PostgreSQL's are imported only when needed, because they need psycopg."""

from collections.abc import Sequence

from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.sandbox import Sandbox
from goldline.gold.suites.interface import CandidateExecutor, Schema, SuiteSandbox
from goldline.gold.suites.sqlite.executor import SqliteExecutor
from goldline.gold.suites.sqlite.sandbox import MemorySandbox
from goldline.gold.suites.sqlite.schema import SqliteSchema, read_sqlite_schema


def read_schema(sandbox: Sandbox) -> Schema:
    """Read the definitions of the sandbox's database."""
    if isinstance(sandbox, SqliteSandbox):
        return read_sqlite_schema(sandbox)
    from goldline.gold.suites.postgres.schema import read_postgres_schema

    return read_postgres_schema(sandbox)


def open_suite_sandbox(sandbox: Sandbox) -> SuiteSandbox:
    """Open a sandbox for generated rows, with the schema, the limits and the clock of the real database's."""
    if isinstance(sandbox, SqliteSandbox):
        return MemorySandbox(sandbox)
    from goldline.gold.suites.postgres.sandbox import ShadowSandbox

    return ShadowSandbox(sandbox)


def open_executor(sandbox: Sandbox, schema: Schema, tables: Sequence[str]) -> CandidateExecutor:
    """Open an executor for candidates that have rows in these tables."""
    if isinstance(schema, SqliteSchema):
        return SqliteExecutor(schema, tables)
    from goldline.gold.suites.postgres.executor import PostgresExecutor

    return PostgresExecutor(sandbox, schema)
