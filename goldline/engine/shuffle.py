"""A shuffle compares all rows with each other, without any process holding all of their keys.

The shards are divided among partitions, and a shuffle runs a series of steps on every partition. In each step a
partition reads the files that were sent to it, and sends rows on in one of two ways:

- by hash, so that rows with equal keys meet in the same partition;
- back to the partition that holds the row's shard, which is found from `row_index`, the row's number among all rows.

A step can send several sorts of table, each under a *topic*. The result does not depend on the number of partitions.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Hashes, Indices, batch_ranges, contiguous, mix_hashes, offsets_from_lengths
from goldline.engine import marks
from goldline.engine.executor import Executor
from goldline.engine.shards import Shard, numbered_file, read_table, write_table
from goldline.engine.work import CachedFile, Outputs, WorkUnit
from goldline.locations.bucket import map_in_threads

PARTITION_ROWS = 500_000
PARTITION_BYTES = 1 << 30
"""A partition has at most about this many rows, and this much text, since a long document has many fingerprints."""
MAX_PARTITIONS = 256
"""Every partition sends a file to every other, so their number is bounded. Beyond it, the partitions grow."""
_BATCH_ROWS = 100_000


@dataclass(frozen=True)
class Partition:
    """Some consecutive shards. Partition n also receives the keys whose hash leaves the remainder n."""

    shards: Sequence[Shard]
    first_shard: int
    first_row_index: int
    all_first_row_indices: tuple[int, ...]
    """The `first_row_index` of every partition."""

    def read_in_batches(self, read: Callable[[Shard], pa.Table], batch_rows: int = _BATCH_ROWS) -> Iterator[pa.Table]:
        """Yield what `read` returns for one or a few shards at a time, with a `row_index` column."""
        offsets = _row_offsets(self.shards)
        for start, stop in batch_ranges(offsets, batch_rows):
            indices = pa.arange(self.first_row_index + int(offsets[start]), self.first_row_index + int(offsets[stop]))
            yield marks.with_columns(pa.concat_tables(map(read, self.shards[start:stop])), row_index=indices)

    def read_rows(self, row_indices: Indices, read: Callable[[Shard], pa.Table]) -> pa.Table:
        """Return what `read` returns for only these rows, whose indices are sorted, with a `row_index` column."""
        tables = list(self.read_rows_by_shard(row_indices, read))
        # With no rows wanted, a shard is still read, so that the empty result has its columns.
        rows = pa.concat_tables(tables or [read(self.shards[0])[:0]])
        return marks.with_columns(rows, row_index=pa.array(row_indices))

    def read_rows_by_shard(self, row_indices: Indices, read: Callable[[Shard], pa.Table]) -> Iterator[pa.Table]:
        """Yield what `read_rows` returns, in one table for each shard that has some of the rows."""
        for shard, shard_start, wanted in self._slices_by_shard(row_indices):
            if wanted.start < wanted.stop:
                rows = read(shard).take(row_indices[wanted] - shard_start)
                yield marks.with_columns(rows, row_index=pa.array(row_indices[wanted]))

    def write_patches(self, changed_rows: pa.Table, folder: Path) -> None:
        """Write a patch for each shard that has some of these rows, which are sorted by `row_index`."""
        row_indices = changed_rows["row_index"].to_numpy()
        for number, (_, shard_start, wanted) in enumerate(self._slices_by_shard(row_indices), self.first_shard):
            if wanted.start < wanted.stop:
                patch = changed_rows[wanted].drop_columns("row_index")
                patch = marks.with_columns(patch, row=pa.array(row_indices[wanted] - shard_start))
                write_table(patch, folder / numbered_file(number))

    def send_by_hash(self, rows: pa.Table, folder: Path) -> None:
        """Send each row to the partition that receives its `hash`."""
        with Outbox(folder) as outbox:
            # Batches are sorted one at a time, because sorting all rows at once takes twice the memory.
            for batch in rows.to_batches():
                outbox.send(pa.table(batch), self.partitions_for_hashes(batch["hash"].to_numpy()))

    def send_back(self, rows: pa.Table, folder: Path) -> None:
        """Send each row to the partition that holds its shard."""
        rows = rows.sort_by([(name, "ascending") for name in ("row_index", "key") if name in rows.column_names])
        with Outbox(folder) as outbox:
            outbox.send(rows, self.partitions_for_rows(rows["row_index"].to_numpy()))

    def partitions_for_hashes(self, hashes: Hashes) -> Indices:
        return (hashes % np.uint64(len(self.all_first_row_indices))).astype(np.int64)

    def partitions_for_rows(self, row_indices: Indices) -> Indices:
        return np.searchsorted(self.all_first_row_indices, row_indices, "right") - 1

    def _slices_by_shard(self, row_indices: Indices) -> Iterator[tuple[Shard, int, slice]]:
        """Yield each shard, its first row's index, and the slice of the sorted `row_indices` that it holds."""
        starts = self.first_row_index + _row_offsets(self.shards)
        bounds = pairwise(np.searchsorted(row_indices, starts))
        for shard, start, (low, high) in zip(self.shards, starts, bounds, strict=False):
            yield shard, int(start), slice(int(low), int(high))


@dataclass(frozen=True)
class ShuffleStep(ABC):
    """One step of a shuffle. The dataclass fields of a subclass are its settings, and are part of its cache key."""

    name: ClassVar[str]

    def cache_settings(self) -> object:
        """Return the step's settings as a JSON value."""
        return vars(self)

    @abstractmethod
    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        """Read the files that were sent to the partition, and write what it sends on into `folder`."""


@dataclass(frozen=True)
class _PartitionUnit(WorkUnit):
    """One step of a shuffle on one partition."""

    step: ShuffleStep
    partition: Partition
    number: int
    received: Sequence[CachedFile]

    @property
    def name(self) -> str:
        return self.step.name

    @property
    def label(self) -> str:
        return f"{self.name.replace('-', ' ')} {self.number + 1} of {len(self.partition.all_first_row_indices)}"

    def cache_key(self) -> object:
        partition = self.partition
        layout = [partition.all_first_row_indices, partition.first_shard, [shard.digest for shard in partition.shards]]
        return [layout, [file.digest for file in self.received], self.step.cache_settings()]

    def run(self, folder: Path) -> None:
        self.step.run(self.partition, self.received, folder)


class Shuffle:
    """Divides shards among partitions, and runs steps on them."""

    def __init__(self, shards: Sequence[Shard], executor: Executor) -> None:
        # On a cluster even a small dataset gets two partitions, so that it runs the same code as a large one.
        self.partitions = _make_partitions(shards, min_count=2 if executor.is_cluster else 1)
        # With one partition nothing can run in parallel, so sending each step to a worker would only add delay.
        self.executor = executor if len(self.partitions) > 1 else Executor(executor.cache)
        self._parallel_executor = executor

    def run(self, step: ShuffleStep, sent: Sequence[Outputs] | None = None) -> list[Outputs]:
        """Run a step, and return the files that it sends on.

        `sent` is what earlier steps returned. A partition to which they sent nothing is skipped.
        """
        return self.executor.run(self._make_units(step, sent))

    def run_together(self, steps: Sequence[ShuffleStep], sent: Sequence[Outputs]) -> list[Outputs]:
        """Run steps that each do a share of one job. They run in parallel even if there is only one partition."""
        executor = self._parallel_executor if len(steps) > 1 else self.executor
        return executor.run([unit for step in steps for unit in self._make_units(step, sent)])

    def broadcast(self, file: CachedFile) -> list[Outputs]:
        """Send one file to every partition."""
        return [dict.fromkeys(map(numbered_file, range(len(self.partitions))), file)]

    def _make_units(self, step: ShuffleStep, sent: Sequence[Outputs] | None) -> list[WorkUnit]:
        units: list[WorkUnit] = []
        for number, partition in enumerate(self.partitions):
            name = numbered_file(number)
            received = [outputs[name] for outputs in sent or () if name in outputs]
            if received or sent is None:
                units.append(_PartitionUnit(step, partition, number, received))
        return units


class Outbox(ExitStack):
    """Writes what a step sends, one table at a time, into a file for each partition that gets some of the rows."""

    def __init__(self, folder: Path, topic: str = "") -> None:
        """A step gets the files of a `topic` only if they are picked out with `with_topic`."""
        super().__init__()
        self._folder = folder
        self._prefix = f"{topic}-" if topic else ""
        self._writers: dict[int, pa.ipc.RecordBatchFileWriter] = {}

    def send(self, rows: pa.Table, destinations: Indices) -> None:
        """Send each row to the partition with that number."""
        order = np.argsort(destinations.astype(np.uint16), kind="stable")
        rows = rows.combine_chunks()
        for number, (start, stop) in enumerate(pairwise(offsets_from_lengths(np.bincount(destinations)))):
            if start == stop:
                continue
            if number not in self._writers:
                file = self.enter_context(pa.OSFile(str(self._folder / (self._prefix + numbered_file(number))), "wb"))
                self._writers[number] = self.enter_context(pa.ipc.new_file(file, rows.schema))
            # Taking the rows copies them, so that no neighbour's bytes are written as padding.
            self._writers[number].write_table(rows.take(order[start:stop]))


def with_topic(topic: str, sent: Sequence[Outputs]) -> list[Outputs]:
    """Return the files that a step sent under a topic, in the form that `Shuffle.run` takes."""
    prefix = f"{topic}-"
    return [
        {name.removeprefix(prefix): file for name, file in outputs.items() if name.startswith(prefix)}
        for outputs in sent
    ]


class FindRepeatedHashes(ShuffleStep):
    """Receives tables from `hash_table`, and sends back only the entries whose hash occurs more than once.

    Most rows match nothing, so after this step the shuffle moves very few of them.
    """

    name = "repeated-keys"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        entries = concat_received(received)
        hashes = np.sort(entries["hash"].to_numpy())
        repeated = np.unique(hashes[1:][hashes[1:] == hashes[:-1]])
        partition.send_back(entries.filter(pc.is_in(entries["hash"], pa.array(repeated))), folder)


def read_received(files: Iterable[CachedFile]) -> list[pa.Table]:
    """Read the files that were sent to a partition, downloading them in parallel if they are in a bucket."""
    return [read_table(path) for path in map_in_threads(lambda file: file.path, files)]


def concat_received(files: Iterable[CachedFile]) -> pa.Table:
    """Read the files that were sent to a partition as one table. They must have the same columns."""
    return pa.concat_tables(read_received(files))


def concat_having(column: str, tables: Iterable[pa.Table]) -> pa.Table:
    """Join those of the received tables that have this column, for a step that receives several sorts of table."""
    return pa.concat_tables(table for table in tables if column in table.column_names)


def hash_table(key: int, hashes: Hashes, row_indices: Indices) -> pa.Table:
    """Return a table of `key`, `hash` and `row_index`. `key` numbers the sort of key, so several can share a step."""
    keys = np.full(len(row_indices), key, np.uint8)
    return pa.table({"key": keys, "hash": mix_hashes(hashes + np.uint64(key)), "row_index": row_indices})


def digest_table(key: int, digests: pa.Array | pa.ChunkedArray, row_indices: pa.ChunkedArray) -> pa.Table:
    """Return a `hash_table` of the first half of each 16-byte digest. Rows whose digest is null are left out."""
    has_digest = contiguous(digests).is_valid()
    present = contiguous(digests).filter(has_digest).cast(pa.binary(16))
    halves = np.frombuffer(present.buffers()[1] or b"", "<u8")[2 * present.offset :]
    return hash_table(key, halves[: 2 * len(present) : 2], row_indices.filter(has_digest).to_numpy())


def _row_offsets(shards: Sequence[Shard]) -> Indices:
    return offsets_from_lengths(np.array([shard.row_count for shard in shards]))


def _make_partitions(shards: Sequence[Shard], min_count: int) -> list[Partition]:
    """Divide the shards into partitions of about equal size."""
    offsets = _row_offsets(shards)
    # Each shard's load is the share of a full partition that it takes up.
    loads = np.cumsum([0, *(max(shard.row_count / PARTITION_ROWS, shard.size / PARTITION_BYTES) for shard in shards)])
    count = min(max(math.ceil(round(loads[-1], 6)), min_count), MAX_PARTITIONS, len(shards))
    first_shards = np.searchsorted(loads, loads[-1] * np.arange(count) / count).clip(max=len(shards) - 1)
    bounds = [*np.unique(first_shards).tolist(), len(shards)]
    first_rows = tuple(offsets[bounds[:-1]].tolist())
    return [Partition(shards[start:stop], start, int(offsets[start]), first_rows) for start, stop in pairwise(bounds)]
