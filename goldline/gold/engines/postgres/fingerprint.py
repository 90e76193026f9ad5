"""Identify a database's content, so that a refresh notices a change and cached verdicts expire."""

import hashlib
import time

from goldline.gold.engines.postgres.connection import Connection
from goldline.gold.sandbox import STEPS_PER_SECOND, QueryError, Sandbox
from goldline.gold.sql_text import quote_name

MAX_BYTES_TO_READ = 1 << 30
MAX_SECONDS_TO_READ = 60
"""A database that is larger or slower than these is not read. It counts as changed whenever the server was written."""

_ENVIRONMENT = """
    SELECT current_setting('server_version_num')::int / 10000, current_setting('TimeZone'),
        current_setting('DateStyle'), current_schemas(false)::text, datcollate, datctype,
        (SELECT md5(string_agg(pg_get_functiondef(oid), '' ORDER BY oid)) FROM pg_proc
         WHERE oid >= 16384 AND prokind = 'f')
    FROM pg_database WHERE datname = current_database()
"""
_READABLE_BYTES = """
    SELECT coalesce(sum(pg_table_size(oid)), 0) FROM pg_class
    WHERE oid >= 16384 AND relkind IN ('r', 'm') AND relpersistence <> 't'
        AND has_any_column_privilege(coalesce(pg_partition_root(oid), oid), 'SELECT')
"""


def fingerprint_data(sandbox: Sandbox, connection: Connection, data_version: str, views_to_read: set[str]) -> str:
    """Hash the schema, the settings that can change an answer, and the rows. The server hashes the rows itself.

    `views_to_read` are the views whose rows come from tables that the role can't read.
    """
    parts: list[object] = [connection.fetch(_ENVIRONMENT), sandbox.catalog.tables, list(sandbox.schema.values())]
    is_small = connection.fetch(_READABLE_BYTES)[0][0] <= MAX_BYTES_TO_READ
    hashes = _hash_rows(sandbox, views_to_read) if is_small else None
    parts.append(data_version if hashes is None else hashes)
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _hash_rows(sandbox: Sandbox, views_to_read: set[str]) -> list[object] | None:
    """Return a hash of each table's rows that doesn't depend on their order, or None if they take too long to read."""
    deadline = time.monotonic() + MAX_SECONDS_TO_READ
    hashes: list[object] = []
    for table in sandbox.catalog.tables:
        if table.is_view and table.name not in views_to_read:
            continue
        row = ", ".join(f"t.{quote_name(column.name)}" for column in table.columns)
        sql = f'SELECT count(*), sum(hashtextextended(ROW({row})::text COLLATE "C", 0)) FROM {table.quoted} AS t'
        try:
            hashes.append(sandbox.run(sql, max_steps=int((deadline - time.monotonic()) * STEPS_PER_SECOND)).rows)
        except QueryError as error:
            if error.check == "timeout":
                return None
            hashes.append(error.detail)
        if time.monotonic() > deadline:
            return None
    return hashes
