"""A published dataset as DuckDB views, for SQL queries."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow.dataset as arrow_dataset

from goldline.schemas.manifest import FATES
from goldline.store.dataset import Dataset

VIEWS = ("ledger", "rows", "findings")

_CREATE_ROWS_VIEW = """
    CREATE TEMP VIEW rows AS
    SELECT *, 'train' AS fate FROM train_rows
    UNION ALL
    SELECT *, 'validation' AS fate FROM validation_rows
    UNION ALL
    SELECT *, 'test' AS fate FROM test_rows
    UNION ALL
    SELECT *, 'dropped' AS fate FROM dropped_rows
"""


@contextmanager
def connect_to_dataset(dataset: Dataset) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a DuckDB connection that has the views `ledger`, `rows` and `findings`, and can't read any other file.

    `rows` includes the dropped rows. Its `fate` column holds each row's split, or `dropped`.
    """
    with duckdb.connect(config={"enable_external_access": False}) as connection:
        connection.register("ledger", scan_files(dataset, "ledger"))
        connection.register("findings", scan_files(dataset, "findings"))
        for fate in FATES:
            connection.register(f"{fate}_rows", scan_files(dataset, "rows", fate))
        connection.execute(_CREATE_ROWS_VIEW)
        yield connection


def scan_files(dataset: Dataset, role: str, label: str | None = None) -> arrow_dataset.Dataset:
    """Verify the Parquet files that have this role and label, and return them as one table that is read on demand."""
    return arrow_dataset.dataset([str(path) for path in dataset.paths(role, label)], format="parquet")
