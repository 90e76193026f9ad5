"""DuckDB for the steps over all rows. It holds keys only, and spills them to disk beyond a fixed amount of memory."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from goldline.arrays import batches, offsets_of
from goldline.cores import cores
from goldline.tasks.shards import Shard, spans, write_table

MEMORY = "400MB"
MOST_THREADS = 4
"""Each needs its own part of that memory."""
_LOADED_ROWS = 100_000

PATCH = 'SELECT doc - $start AS "row", * EXCLUDE (doc) FROM sorted WHERE doc >= $start AND doc < $stop ORDER BY doc'


class Scratch:
    """Rows are known by `doc`, their number among all rows."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, folder: Path, shards: Sequence[Shard]) -> None:
        self.connection, self.folder, self.shards = connection, folder, shards

    def run(self, sql: str, **parameters: object) -> duckdb.DuckDBPyConnection:
        return self.connection.execute(sql, parameters)

    def add(self, name: str, rows: pa.Table) -> None:
        self.connection.register("incoming", rows)
        self.run(f"CREATE TABLE IF NOT EXISTS {name} AS FROM incoming LIMIT 0")
        self.run(f"INSERT INTO {name} FROM incoming")
        self.connection.unregister("incoming")

    def load(self, name: str, read: Callable[[Shard], pa.Table]) -> None:
        """A table of what `read` gives for each shard."""
        offsets = offsets_of(np.array([shard.count for shard in self.shards]))
        for start, stop in batches(offsets, _LOADED_ROWS):
            rows = pa.concat_tables(map(read, self.shards[start:stop]))
            self.add(name, rows.append_column("doc", pa.arange(int(offsets[start]), int(offsets[stop]))))

    def write_patches(self, name: str, folder: Path) -> None:
        """Store a table of changed rows as a patch for each shard that has any."""
        if self.run(f"CREATE TABLE sorted AS FROM {name} ORDER BY doc").fetchall() == [(0,)]:
            return
        for number, (start, stop) in enumerate(spans(self.shards)):
            if len(patch := self.connection.sql(PATCH, params={"start": start, "stop": stop}).to_arrow_table()):
                write_table(patch, folder / f"{number}.arrow")


@contextmanager
def scratch(shards: Sequence[Shard], beside: Path) -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(dir=beside) as folder:
        limits = {"memory_limit": MEMORY, "threads": str(min(cores(), MOST_THREADS)), "temp_directory": folder}
        with duckdb.connect(config={**limits, "preserve_insertion_order": False}) as connection:
            try:
                yield Scratch(connection, Path(folder), shards)
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # DuckDB's word for Ctrl-C.
                    raise KeyboardInterrupt from None
                raise
