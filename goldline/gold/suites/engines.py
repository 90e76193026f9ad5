"""Choose the classes of a sandbox's engine. PostgreSQL's are imported only when needed, because they need psycopg."""

from collections.abc import Sequence

from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.sandbox import Sandbox
from goldline.gold.suites.interface import Schema, SuiteSandbox, Workbench
from goldline.gold.suites.sqlite.sandbox import MemorySandbox
from goldline.gold.suites.sqlite.schema import SqliteSchema, read_sqlite_schema
from goldline.gold.suites.sqlite.workbench import SqliteWorkbench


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


def open_workbench(sandbox: Sandbox, schema: Schema, tables: Sequence[str]) -> Workbench:
    """Open a workbench for candidates that have rows in these tables."""
    if isinstance(schema, SqliteSchema):
        return SqliteWorkbench(schema, tables)
    from goldline.gold.suites.postgres.workbench import PostgresWorkbench

    return PostgresWorkbench(sandbox, schema)
