"""Query the report's two searchable lists: the findings and the dropped rows.

Each entry has a *cause*: the check for a finding, and the reason for a dropped row. A long list is sampled by taking
one entry of each cause in turn, so that rare causes are still shown.
"""

import json
from dataclasses import dataclass
from typing import Any

import duckdb

MAX_ENTRIES = 3000
MAX_FINDINGS = 20_000
"""More findings are listed than other entries, because a reviewer can decide only on those that are in the page."""
MAX_VALUE_CHARACTERS = 4000
MAX_EXCERPT_CHARACTERS = 500
"""How much of a document's `text` is shown."""
_ROW_COLUMNS = {
    **{name: name for name in ("question", "evidence", "database", "gold_sql", "fate")},
    "verdict": "row_verdict",
}
"""The columns of `rows` that go with an entry if the dataset has them, and the key of each in the entry."""
_NEVER_TRUNCATED = ("proof", "suggestion", "gold_sql", "source", "row_id")
"""These are SQL for the reader to run or to edit, and the names by which a correction refers to a row."""

# {row_columns} is filled in from the constants above, because SQL has no parameters for column names.
SAMPLE_FINDINGS = """
    WITH sampled AS (
        SELECT *
        FROM findings
        ORDER BY row_number() OVER (PARTITION BY "check" ORDER BY hash(source, position)), "check"
        LIMIT $max_entries
    )
    SELECT sampled.*, {row_columns}
    FROM sampled
    LEFT JOIN rows USING (source, position)
    ORDER BY source, position, sampled.verdict DESC, "check"
"""
COUNT_FINDINGS = """
    SELECT "check", count(*) AS total
    FROM findings
    GROUP BY "check"
    ORDER BY total DESC, "check"
"""

# Joining only the dropped rows saves reading the text of all the others.
SAMPLE_DROPPED_ROWS = """
    WITH sampled AS (
        SELECT *
        FROM ledger
        WHERE reason IS NOT NULL
        ORDER BY row_number() OVER (PARTITION BY reason ORDER BY hash(source, position)), reason
        LIMIT $max_entries
    )
    SELECT sampled.*, {row_columns}
    FROM sampled
    LEFT JOIN (SELECT * FROM rows WHERE fate = 'dropped') AS rows USING (source, position)
    ORDER BY source, position, reason
"""
COUNT_DROPPED_ROWS = """
    SELECT reason, count(*) AS total
    FROM ledger
    WHERE reason IS NOT NULL
    GROUP BY reason
    ORDER BY total DESC, reason
"""


@dataclass(frozen=True)
class Listing:
    """The content of one searchable list."""

    entries: list[dict[str, Any]]
    """The entries that are embedded in the page as JSON, which may be a sample."""
    counts: dict[str, int]
    """The number of entries with each cause, including those that are not in the sample."""

    @property
    def total(self) -> int:
        return sum(self.counts.values())


def list_findings(connection: duckdb.DuckDBPyConnection) -> Listing:
    """List the findings, from a connection that has the views `findings` and `rows`."""
    return _query_listing(connection, SAMPLE_FINDINGS, COUNT_FINDINGS, MAX_FINDINGS)


def list_dropped_rows(connection: duckdb.DuckDBPyConnection) -> Listing:
    """List the dropped rows, from a connection that has the views `ledger` and `rows`."""
    return _query_listing(connection, SAMPLE_DROPPED_ROWS, COUNT_DROPPED_ROWS, MAX_ENTRIES)


def _query_listing(
    connection: duckdb.DuckDBPyConnection, sample_query: str, count_query: str, max_entries: int
) -> Listing:
    available_columns = connection.table("rows").columns
    row_columns = [f"rows.{name} AS {key}" for name, key in _ROW_COLUMNS.items() if name in available_columns]
    if "other_golds" in available_columns:
        row_columns.append("json_extract_string(try_cast(rows.other_golds AS JSON), '$[*].sql') AS other_golds")
    if "text" in available_columns:
        row_columns.append(f"left(rows.text::VARCHAR, {MAX_EXCERPT_CHARACTERS}) AS text")
    query = sample_query.format(row_columns=", ".join(row_columns))
    sample = connection.sql(query, params={"max_entries": max_entries})
    entries = [
        {column: _prepare_value(column, value) for column, value in row.items() if value is not None}
        for row in sample.to_arrow_table().to_pylist()
    ]
    return Listing(entries, dict(connection.sql(count_query).fetchall()))


def _prepare_value(column: str, value: object) -> object:
    """Parse the JSON of a proof's results, and truncate long text."""
    if column == "shows":
        return json.loads(str(value))
    if isinstance(value, str) and len(value) > MAX_VALUE_CHARACTERS and column not in _NEVER_TRUNCATED:
        return f"{value[:MAX_VALUE_CHARACTERS]}… ({len(value):,} characters in total)"
    return value
