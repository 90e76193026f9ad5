"""Steps over all rows, by partition, so that no process holds all the keys.

Partition n owns a run of shards, and the keys whose hash leaves the remainder n. In each step it reads what the
others sent it, and sends rows on: by hash, to meet their like, or by `doc`, a row's number among all rows, back home.
The result does not depend on the number of partitions.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Hashes, Indices, batch_ranges, contiguous, mix_hashes, offsets_from_lengths
from goldline.engine import marks
from goldline.engine.cache import CachedFile, Each, Outputs, WorkUnit
from goldline.engine.shards import Shard, read_table, write_table
from goldline.locations.bucket import map_in_threads

PARTITION_ROWS, MOST_PARTITIONS = 500_000, 256
"""Each sends a file to each, so their number is bounded, and beyond that they grow."""
_BATCH_ROWS = 100_000


def partitions(shards: Sequence[Shard], least: int = 1) -> int:
    rows = sum(shard.count for shard in shards)
    return min(max(-(-rows // PARTITION_ROWS), least), MOST_PARTITIONS, len(shards))


@dataclass(frozen=True)
class Partition:
    shards: Sequence[Shard]
    first_shard: int
    first_doc: int
    starts: tuple[int, ...]
    """Every partition's first `doc`."""

    def batches(self, read: Callable[[Shard], pa.Table]) -> Iterator[pa.Table]:
        """What `read` gives for its shards, with `doc`."""
        offsets = offsets_from_lengths(np.array([shard.count for shard in self.shards]))
        for start, stop in batch_ranges(offsets, _BATCH_ROWS):
            docs = pa.arange(self.first_doc + int(offsets[start]), self.first_doc + int(offsets[stop]))
            yield marks.with_columns(pa.concat_tables(map(read, self.shards[start:stop])), doc=docs)

    def rows(self, docs: Indices, read: Callable[[Shard], pa.Table]) -> pa.Table:
        """Of these sorted docs."""
        tables = [
            read(shard).take(docs[low:high] - start)
            for shard, start, low, high in self._among(docs)
            if low < high or shard is self.shards[0]
        ]
        return marks.with_columns(pa.concat_tables(tables), doc=pa.array(docs))

    def write_patches(self, changed: pa.Table, folder: Path) -> None:
        """A patch for each shard that has changed rows. They are sorted by `doc`."""
        docs = changed["doc"].to_numpy()
        for number, (_, start, low, high) in enumerate(self._among(docs), self.first_shard):
            if low < high:
                patch = marks.with_columns(changed[low:high].drop_columns("doc"), row=pa.array(docs[low:high] - start))
                write_table(patch, folder / f"{number}.arrow")

    def send_by_hash(self, rows: pa.Table, folder: Path) -> None:
        _send(rows, lambda batch: self.owners(batch["hash"].to_numpy()), folder)

    def send_home(self, rows: pa.Table, folder: Path) -> None:
        rows = rows.sort_by([(name, "ascending") for name in ("doc", "key") if name in rows.column_names])
        _send(rows, lambda batch: np.searchsorted(self.starts, batch["doc"].to_numpy(), "right") - 1, folder)

    def owners(self, hashes: Hashes) -> Indices:
        return (hashes % np.uint64(len(self.starts))).astype(np.int64)

    def _among(self, docs: Indices) -> Iterator[tuple[Shard, int, int, int]]:
        """Each shard, its first doc, and where its own stand among these."""
        starts = self.first_doc + offsets_from_lengths(np.array([shard.count for shard in self.shards]))
        for shard, start, (low, high) in zip(
            self.shards, starts, pairwise(np.searchsorted(docs, starts)), strict=False
        ):
            yield shard, int(start), int(low), int(high)


def _send(rows: pa.Table, owners_of: Callable[[pa.RecordBatch], Indices], folder: Path) -> None:
    """A batch at a time, since sorting all rows at once takes twice the memory."""
    theirs = defaultdict[int, list[pa.RecordBatch]](list)
    for batch in rows.to_batches():
        counts = np.bincount(owners := owners_of(batch))
        if np.count_nonzero(counts) > 1:
            batch = batch.take(np.argsort(owners.astype(np.uint16), kind="stable"))
        for number, (start, stop) in enumerate(pairwise(offsets_from_lengths(counts))):
            if start < stop:
                theirs[number].append(batch[start:stop])
    for number, parts in theirs.items():
        write_table(pa.Table.from_batches(parts), folder / f"{number}.arrow")


Step = Callable[[Partition, Sequence[CachedFile], Path], object]
"""Takes the files that were sent to the partition, and a folder to write to."""


@dataclass(frozen=True)
class Shuffle:
    partitions: Sequence[Partition]
    each: Each

    @classmethod
    def over(cls, shards: Sequence[Shard], count: int, each: Each) -> Shuffle:
        offsets = offsets_from_lengths(np.array([shard.count for shard in shards]))
        even = np.searchsorted(offsets, offsets[-1] * np.arange(count) // count).clip(max=len(shards) - 1)
        bounds = [*np.unique(even).tolist(), len(shards)]
        starts = tuple(offsets[bounds[:-1]].tolist())
        return cls([Partition(shards[a:b], a, int(offsets[a]), starts) for a, b in pairwise(bounds)], each)

    def step(
        self, name: str, step: Step, sent: Sequence[Outputs] | None = None, inputs: object = None
    ) -> list[Outputs]:
        """`sent` is what earlier steps gave. A partition to which they sent nothing has nothing to do."""
        works = []
        for number, partition in enumerate(self.partitions):
            files = [one[f"{number}.arrow"] for one in sent or () if f"{number}.arrow" in one]
            if files or sent is None:
                own = [partition.starts, partition.first_shard, [one.digest for one in partition.shards]]
                label = f"{name.replace('-', ' ')} {number + 1} of {len(self.partitions)}"
                works.append(
                    WorkUnit(
                        name, label, [own, [file.digest for file in files], inputs], partial(step, partition, files)
                    )
                )
        return self.each(works)

    def repeated(self, hashed: Sequence[Outputs]) -> list[Outputs]:
        """Of the rows that `keyed` made, those whose hash is not alone go home. The others are done with."""
        return self.step("repeated-keys", _repeated, hashed)


def tables(files: Iterable[CachedFile]) -> list[pa.Table]:
    return [read_table(path) for path in map_in_threads(lambda file: file.path, files)]


def keyed(key: int, hashes: Hashes, docs: Indices) -> pa.Table:
    """`key` tells one kind of key from another."""
    return pa.table(
        {"key": np.full(len(docs), key, np.uint8), "hash": mix_hashes(hashes + np.uint64(key)), "doc": docs}
    )


def keyed_digests(key: int, digests: pa.Array | pa.ChunkedArray, docs: pa.ChunkedArray) -> pa.Table:
    """Of digests of 16 bytes. A row with none has no key."""
    there = contiguous(digests).is_valid()
    fixed = contiguous(digests).filter(there).cast(pa.binary(16))
    hashes = np.frombuffer(fixed.buffers()[1] or b"", "<u8")[2 * fixed.offset :][: 2 * len(fixed) : 2]
    return keyed(key, hashes, docs.filter(there).to_numpy())


def _repeated(partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
    rows = pa.concat_tables(tables(received))
    ordered = np.sort(rows["hash"].to_numpy())
    twice = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    partition.send_home(rows.filter(pc.is_in(rows["hash"], pa.array(twice))), folder)
