"""Query a published dataset with DuckDB. This serves `goldline query` and `goldline why`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from goldline.errors import InputError
from goldline.gold.suites.suite import Suite
from goldline.loaders.prompts import SUITE_COLUMN, has_suites
from goldline.store.dataset import Dataset
from goldline.store.views import VIEWS, connect_to_dataset

_BATCH_ROWS = 10_000

# An exact match of SOURCE:ID sorts first, because a row's plain id may itself contain a colon.
FIND_LEDGER_ENTRIES = """
    SELECT *
    FROM ledger
    WHERE $name IN (row_id, source || ':' || row_id, source || '@' || position)
    ORDER BY source || ':' || row_id != $name
"""
SELECT_ROW = "SELECT * FROM rows WHERE source = $source AND position = $position"
SELECT_FINDINGS = "SELECT * FROM findings WHERE source = $source AND position = $position"


@dataclass(frozen=True)
class RowLineage:
    """What happened to one row during a build. Each dict maps a view's columns to their values."""

    ledger_entry: dict[str, Any]
    row: dict[str, Any]
    findings: list[dict[str, Any]]
    suite: Suite | None = None
    """The row's test suite, which `row` leaves out."""


@contextmanager
def run_query(dataset: Dataset, sql: str) -> Iterator[pa.RecordBatchReader]:
    """Run one SELECT statement on a dataset's views, and yield a reader of its result.

    The query runs as it is read, so errors that occur while reading become `InputError` too.
    """
    views = ", ".join(VIEWS)
    with connect_to_dataset(dataset) as connection:
        try:
            statements = connection.extract_statements(sql)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise InputError(f"A dataset is read-only. Give a single SELECT query on the views {views}.")
            yield connection.sql(sql).to_arrow_reader(_BATCH_ROWS)
        except (duckdb.Error, pa.ArrowException) as error:
            raise InputError(f"{error}\nThe views are {views}. `DESCRIBE rows` lists a view's columns.") from None


def find_row_lineage(dataset: Dataset, name: str) -> RowLineage:
    """Look up a row by its id, by `SOURCE:ID` or by `SOURCE@POSITION`."""
    with connect_to_dataset(dataset) as connection:
        entries = _fetch(connection, FIND_LEDGER_ENTRIES, {"name": name})
        if not entries:
            raise InputError(
                f'{dataset.address}: no row has the id "{name}". Give an id from the ledger, or a source and a '
                f"position, such as {dataset.manifest.sources[0].name}@0."
            )
        full_names = [f"{entry['source']}:{entry['row_id']}" for entry in entries]
        if len(entries) > 1 and full_names[0] != name:
            raise InputError(f'Several sources have a row "{name}". Give SOURCE:ID: {" or ".join(full_names[:5])}.')
        key = {"source": entries[0]["source"], "position": entries[0]["position"]}
        row = _fetch(connection, SELECT_ROW, key)[0]
        suite_json = row.pop(SUITE_COLUMN) if has_suites(dataset) else None
        suite = Suite.from_json(suite_json) if suite_json else None
        return RowLineage(entries[0], row, _fetch(connection, SELECT_FINDINGS, key), suite)


def _fetch(connection: duckdb.DuckDBPyConnection, sql: str, parameters: dict[str, object]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = connection.sql(sql, params=parameters).to_arrow_table().to_pylist()
    return rows
