"""A published dataset as DuckDB views."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow.dataset as files

from goldline.schemas.manifest import FATES
from goldline.store.dataset import Dataset

VIEWS = ("ledger", "rows", "findings")


@contextmanager
def connect_to_dataset(dataset: Dataset) -> Iterator[duckdb.DuckDBPyConnection]:
    """The three views, and no way to any other file. `rows` has the dropped ones too, and `fate`."""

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
