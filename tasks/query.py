"""Asking a published dataset questions, in DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from goldline.errors import InputError
from goldline.schemas.manifest import FATES
from goldline.store.dataset import Dataset

VIEWS = ("ledger", "rows", "findings")

LINES_OF_A_ROW = """
    SELECT * FROM ledger
    WHERE $name IN (row_id, source || ':' || row_id, source || '@' || position)
    ORDER BY source || ':' || row_id != $name
"""
RECORD = "SELECT * FROM rows WHERE source = $source AND position = $position"
FINDINGS = "SELECT * FROM findings WHERE source = $source AND position = $position"


@dataclass(frozen=True)
class Story:
    """What became of one row."""

    ledger: pa.Table
    row: pa.Table
    findings: pa.Table


@contextmanager
def connected(dataset: Dataset) -> Iterator[duckdb.DuckDBPyConnection]:
    """The three views, and no way to any other file. `rows` has the dropped ones too, and `fate`."""
    import pyarrow.dataset as files

    def scan(role: str, label: str | None = None) -> files.Dataset:
        return files.dataset([str(path) for path in dataset.paths(role, label)], format="parquet")

    with duckdb.connect(config={"enable_external_access": False}) as connection:
        connection.register("ledger", scan("ledger"))
        connection.register("findings", scan("findings"))
        for fate in FATES:
            connection.register(f"{fate}_rows", scan("rows", fate))
        each = (f"SELECT *, '{fate}' AS fate FROM {fate}_rows" for fate in FATES)
        connection.execute(f"CREATE TEMP VIEW rows AS {' UNION ALL '.join(each)}")
        yield connection


@contextmanager
def querying(dataset: Dataset, sql: str) -> Iterator[pa.RecordBatchReader]:
    with connected(dataset) as connection:
        try:
            statements = connection.extract_statements(sql)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise InputError(f"Give one query that reads {', '.join(VIEWS)}. A dataset can't be changed.")
            yield connection.sql(sql).to_arrow_reader(10_000)
        except (duckdb.Error, pa.ArrowException) as error:
            raise InputError(
                f"{error}\nThe views are {', '.join(VIEWS)}; `DESCRIBE rows` lists the columns."
            ) from None


def story_of(dataset: Dataset, name: str) -> Story:
    """`name` is a row's id, `SOURCE:ID` or `SOURCE@POSITION`."""
    with connected(dataset) as connection:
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
        return Story(lines.slice(0, 1), row, findings)
