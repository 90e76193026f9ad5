"""A temporary DuckDB database for one step of a shuffle. It spills to disk beyond a fixed amount of memory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from goldline.cores import available_cores

MEMORY_LIMIT = "400MB"
MAX_THREADS = 4
"""Each thread needs its own share of `MEMORY_LIMIT`."""
_BATCH_ROWS = 1 << 15


@dataclass(frozen=True)
class TemporaryDatabase:
    """A DuckDB connection, and a folder for temporary files that is deleted with it."""

    connection: duckdb.DuckDBPyConnection
    folder: Path

    def execute(self, sql: str, **parameters: object) -> duckdb.DuckDBPyConnection:
        return self.connection.execute(sql, parameters)

    def query(self, sql: str, **parameters: object) -> pa.Table:
        """Return a query's whole result."""
        return self.connection.sql(sql, params=parameters or None).to_arrow_table()

    def stream(self, sql: str, batch_rows: int = _BATCH_ROWS, **parameters: object) -> Iterator[pa.Table]:
        """Yield a query's result in batches. Other statements may be run in between."""
        with self.connection.cursor() as cursor:
            for batch in cursor.sql(sql, params=parameters or None).to_arrow_reader(batch_rows):
                yield pa.table(batch)

    def insert(self, table_name: str, rows: pa.Table) -> None:
        """Append rows to a table, creating it if it doesn't exist."""
        self.connection.register("incoming", rows)
        self.execute(f"CREATE TABLE IF NOT EXISTS {table_name} AS FROM incoming LIMIT 0")
        self.execute(f"INSERT INTO {table_name} FROM incoming")
        self.connection.unregister("incoming")


@contextmanager
def temporary_database(parent_folder: Path) -> Iterator[TemporaryDatabase]:
    """Open an empty database whose spill files are in a subfolder of `parent_folder`."""
    with tempfile.TemporaryDirectory(dir=parent_folder) as folder:
        threads = str(min(available_cores(), MAX_THREADS))
        limits = {"memory_limit": MEMORY_LIMIT, "threads": threads, "temp_directory": folder}
        with duckdb.connect(config={**limits, "preserve_insertion_order": False}) as connection:
            try:
                yield TemporaryDatabase(connection, Path(folder))
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # This is how DuckDB reports Ctrl-C.
                    raise KeyboardInterrupt from None
                raise
