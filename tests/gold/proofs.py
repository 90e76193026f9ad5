"""Audit one query, and run its proof as a user would: in plain sqlite3, without the sandbox."""

import sqlite3
from contextlib import closing

from goldline.gold.checks.gold_query import OpenDatabase
from goldline.gold.engines.sqlite import SqliteSandbox
from goldline.gold.examine import examine
from goldline.gold.sandbox import Limits


def audit_query(database, sql, **limits):
    """Return the query's findings, by the name of their check."""
    with SqliteSandbox(database, Limits(**limits)) as sandbox:
        return {finding.check: finding for finding in examine(sql, OpenDatabase(sandbox)).findings}


def run_script(database, script):
    """Return the rows of each query in the script. Text comes back as bytes."""
    results = []
    statement = ""
    with closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as connection:
        connection.text_factory = bytes
        for line in script.splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):
                cursor = connection.execute(statement)
                statement = ""
                if cursor.description:
                    results.append(cursor.fetchall())
    return results


def as_multiset(rows):
    """Return a form of the rows that ignores their order and the last digits of floats."""
    return sorted(
        repr([float(f"{cell:.9g}") if isinstance(cell, int | float) else cell for cell in row]) for row in rows
    )
