"""DuckDB for one partition's keys. It spills them to disk beyond a fixed amount of memory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from goldline.cores import available_cores

MEMORY_LIMIT = "400MB"
MOST_THREADS = 4
"""Each needs its own part of that memory."""
_BATCH_ROWS = 1 << 15


@dataclass(frozen=True)
class Scratch:
    connection: duckdb.DuckDBPyConnection
    folder: Path

    def run(self, sql: str, **parameters: object) -> duckdb.DuckDBPyConnection:
        return self.connection.execute(sql, parameters)

    def table(self, sql: str, **parameters: object) -> pa.Table:
        return self.connection.sql(sql, params=parameters or None).to_arrow_table()

    def stream(self, sql: str) -> Iterator[pa.Table]:
        with self.connection.cursor() as cursor:
            yield from (pa.table(batch) for batch in cursor.sql(sql).to_arrow_reader(_BATCH_ROWS))

    def add(self, name: str, rows: pa.Table) -> None:
        self.connection.register("incoming", rows)
        self.run(f"CREATE TABLE IF NOT EXISTS {name} AS FROM incoming LIMIT 0")
        self.run(f"INSERT INTO {name} FROM incoming")
        self.connection.unregister("incoming")


@contextmanager
def scratch(beside: Path) -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(dir=beside) as folder:
        limits = {
            "memory_limit": MEMORY_LIMIT,
            "threads": str(min(available_cores(), MOST_THREADS)),
            "temp_directory": folder,
        }
        with duckdb.connect(config={**limits, "preserve_insertion_order": False}) as connection:
            try:
                yield Scratch(connection, Path(folder))
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # DuckDB's word for Ctrl-C.
                    raise KeyboardInterrupt from None
                raise
