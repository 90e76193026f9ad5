"""Read descriptions from a database itself: PostgreSQL's COMMENT ON, and the comments in SQLite's CREATE TABLE."""

import re
from collections import defaultdict
from itertools import pairwise

from goldline.gold.prompting.descriptions import TABLE_ITSELF, Descriptions
from goldline.gold.sandbox import Sandbox
from goldline.gold.sql_text import tokenize_sql

_COMMENT = re.compile(r"--+([^\n]*)|/\*+(.*?)\*/", re.DOTALL)
_CONSTRAINT_WORDS = ("constraint", "primary", "foreign", "unique", "check")


def read_comments(sandbox: Sandbox) -> Descriptions:
    """Return the comments on the database's tables and columns."""
    descriptions = Descriptions()
    for table in sandbox.catalog.tables:
        descriptions.add(table.name, TABLE_ITSELF, table.comment)
        for column in table.columns:
            descriptions.add(table.name, column.name, column.comment)
        if sandbox.dialect == "sqlite" and not table.is_view:
            for name, text in find_ddl_comments(sandbox.schema[table.name.lower()].sql).items():
                if name == TABLE_ITSELF:
                    descriptions.add(table.name, TABLE_ITSELF, text)
                elif described := table.find_column(name):
                    descriptions.add(table.name, described.name, text)
    return descriptions


def find_ddl_comments(statement: str) -> dict[str, str]:
    """Return the comments of a CREATE TABLE statement, by the name of their column or by `TABLE_ITSELF`.

    A comment at the end of a line is about what that line defines. One on a line of its own, or between a comma and a
    name on one line, is about the next column.
    """
    comments: defaultdict[str | None, list[str]] = defaultdict(list)
    # The owner is None within a constraint, whose comments describe no column.
    owner: str | None = TABLE_ITSELF
    for previous, token in pairwise(tokenize_sql(statement)):
        previous_owner = owner
        if (previous.text, previous.depth) in (("(", 0), (",", 1)):
            owner = None if token.lower in _CONSTRAINT_WORDS else token.unquoted
        elif previous.depth == 0:
            previous_owner = owner = TABLE_ITSELF
        gap = statement[previous.stop : token.start]
        for comment in _COMMENT.finditer(gap):
            ends_line = "\n" not in gap[: comment.start()] and "\n" in gap[comment.start() :]
            comments[previous_owner if ends_line else owner].append((comment[1] or comment[2] or "").strip())
    return {name: " ".join(texts) for name, texts in comments.items() if name is not None}
