"""Running a proof as its reader would: in plain sqlite3."""

import sqlite3
from contextlib import closing

from goldline.gold.examine import examine
from goldline.gold.probing import Site
from goldline.gold.sandbox import Limits, Sandbox


def findings_of(database, sql, **limits):
    with Sandbox(database, Limits(**limits)) as sandbox:
        return {finding.check: finding for finding in examine(sql, Site(sandbox)).findings}


def answers_of(database, proof):
    answers, statement = [], ""
    with closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as connection:
        connection.text_factory = bytes
        for line in proof.splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):
                cursor, statement = connection.execute(statement), ""
                if cursor.description:
                    answers.append(cursor.fetchall())
    return answers


def bag(rows):
    """The rows without their order, and floats without their last digits."""
    return sorted(
        repr([float(f"{cell:.9g}") if isinstance(cell, int | float) else cell for cell in row]) for row in rows
    )
