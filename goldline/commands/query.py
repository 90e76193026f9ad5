"""Asking a published dataset questions, in DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from goldline.errors import InputError
from goldline.store.dataset import Dataset
from goldline.store.views import VIEWS, connect_to_dataset

LINES_OF_A_ROW = """
    SELECT * FROM ledger
    WHERE $name IN (row_id, source || ':' || row_id, source || '@' || position)
    ORDER BY source || ':' || row_id != $name
"""
RECORD = "SELECT * FROM rows WHERE source = $source AND position = $position"
FINDINGS = "SELECT * FROM findings WHERE source = $source AND position = $position"


@dataclass(frozen=True)
class RowLineage:
    """What became of one row."""

    ledger: pa.Table
    row: pa.Table
    findings: pa.Table


@contextmanager
def querying(dataset: Dataset, sql: str) -> Iterator[pa.RecordBatchReader]:
    with connect_to_dataset(dataset) as connection:
        try:
            statements = connection.extract_statements(sql)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise InputError(f"Give one query that reads {', '.join(VIEWS)}. A dataset can't be changed.")
            yield connection.sql(sql).to_arrow_reader(10_000)
        except (duckdb.Error, pa.ArrowException) as error:
            raise InputError(f"{error}\nThe views are {', '.join(VIEWS)}; `DESCRIBE rows` lists the columns.") from None


def find_row_lineage(dataset: Dataset, name: str) -> RowLineage:
    """`name` is a row's id, `SOURCE:ID` or `SOURCE@POSITION`."""
    with connect_to_dataset(dataset) as connection:
        lines = connection.sql(LINES_OF_A_ROW, params={"name": name}).to_arrow_table()
        names = [f"{line['source']}:{line['row_id']}" for line in lines.to_pylist()]
        if not names:
            raise InputError(
                f'{dataset.address}: no row has the id "{name}". Give an id from the ledger, or a place such '
                f"as {dataset.manifest.sources[0].name}@0."
            )
        if len(names) > 1 and names[0] != name:
            raise InputError(f'"{name}" is in several sources. Give SOURCE:ID: {" or ".join(names[:5])}.')
        place = {key: lines[key][0].as_py() for key in ("source", "position")}
        row, findings = (connection.sql(sql, params=place).to_arrow_table() for sql in (RECORD, FINDINGS))
        return RowLineage(lines.slice(0, 1), row, findings)
