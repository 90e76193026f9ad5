"""The shards that stages hand to each other: some records' columns, in files that are never changed."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import booleans, contiguous
from goldline.engine.cache import CachedFile, Outputs, WorkUnit
from goldline.schemas.manifest import fingerprint

PART, SUMMARY = "part.arrow", "summary.json"


@dataclass(frozen=True)
class Shard:
    """Consecutive records of one source. Its files don't say where in the source they stand."""

    source: str
    first: int
    count: int
    size: int
    """The bytes of its records."""
    weight: float
    """As a share of a full shard."""
    lines_before: int
    """What to add to a line's number in a detail."""
    named: tuple[str, ...]
    """The attachments that its rows name."""
    tokenized: bool
    """Some of its rows hold ready token ids."""
    parts: tuple[CachedFile, ...]
    """Each stage adds a file of new or changed columns."""
    patches: tuple[CachedFile, ...] = ()
    """A step over all rows adds a file of the few that it changed, by `row`. These go over all parts."""

    @property
    def label(self) -> str:
        return f"{self.source} {self.first}-{self.first + self.count - 1}"

    @property
    def digest(self) -> str:
        return fingerprint([file.digest for file in (*self.parts, *self.patches)])

    def read(self, names: Iterable[str] | None = None) -> pa.Table:
        """The files are mapped into memory, so a column that isn't used costs nothing. `position` comes if named."""
        columns: dict[str, pa.Array | pa.ChunkedArray] = {}
        names = None if names is None else list(names)
        files = self.parts if names is None else [part.having(names) for part in self.parts]
        for table in (read_table(file.path) for file in files if file):
            columns |= dict(zip(table.column_names, table.columns, strict=True))
        wanted = sorted(columns) if names is None else list(dict.fromkeys(names))
        columns["position"] = pa.arange(self.first, self.first + self.count)
        for patch in (read_table(patch.path) for patch in self.patches):
            changed = np.zeros(self.count, bool)
            changed[patch["row"].to_numpy()] = True
            for name in set(patch.column_names) & set(wanted):
                columns[name] = pc.replace_with_mask(
                    contiguous(columns[name]), booleans(changed), contiguous(patch[name])
                )
        return pa.table({name: columns[name] for name in wanted})

    def plus(self, part: CachedFile) -> "Shard":
        return replace(self, parts=(*self.parts, part))

    def work(self, name: str, inputs: object, make: Callable[[Path], object]) -> WorkUnit:
        return WorkUnit(name, self.label, [self.digest, inputs], make, self.weight, parts=True)


def read_table(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def write_table(table: pa.Table, path: Path) -> None:
    """Each column is copied, since a slice would be written with some of its neighbours' bytes as padding."""
    columns = [pa.concat_arrays(column.chunks) if column.chunks else column for column in table.columns]
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(pa.table(columns, schema=table.schema))


def read_all(shards: Sequence[Shard], names: Sequence[str]) -> pa.Table:
    return pa.concat_tables(shard.read(names) for shard in shards)


def write_changes(before: pa.Table, after: pa.Table, path: Path) -> None:
    if len(before) != len(after):
        raise RuntimeError(f"A stage turned {len(before)} rows into {len(after)}. It may only mark them.")
    changed = [name for name in after.column_names if name not in before.column_names or after[name] != before[name]]
    write_table(after.select(changed), path)


def write_summary(folder: Path, summary: object) -> None:
    (folder / SUMMARY).write_text(json.dumps(summary))


def summary_of(files: Outputs) -> Any:
    return json.loads(files[SUMMARY].path.read_bytes())


def spans(shards: Sequence[Shard]) -> Iterator[tuple[int, int]]:
    """Where each shard starts and stops among all rows."""
    start = 0
    for shard in shards:
        yield start, (start := start + shard.count)


def patched(shards: Sequence[Shard], results: Iterable[Outputs]) -> list[Shard]:
    """With the patches that a step over all rows wrote."""
    files = {name: file for one in results for name, file in one.items()}
    found = [files.get(f"{number}.arrow") for number in range(len(shards))]
    return [replace(s, patches=(*s.patches, one)) if one else s for s, one in zip(shards, found, strict=True)]
