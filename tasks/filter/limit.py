"""Apply a source's `limit`: keep the rows whose content has the lowest hashes, and drop the others.

The choice doesn't depend on the records' order or ids, and a new record displaces at most one other. It is made
before rows are compared, so no row is dropped as a duplicate of one that the limit then leaves out. As with any other
filter, a held-out row that is dropped still keeps its copies out of train.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Hashes, TextBuffer
from goldline.engine import marks
from goldline.engine.shards import PART_FILE, Shard, ShardUnit, add_parts, write_part
from goldline.schemas.reasons import LIMIT
from goldline.tasks.context import BuildContext


def apply_limits(shards: Sequence[Shard], context: BuildContext) -> list[Shard]:
    """Mark the rows beyond each limit as dropped."""
    limited = list(shards)
    for number, source in enumerate(context.plan.recipe.sources):
        if source.sample_size is None:
            continue
        indices = [index for index, shard in enumerate(shards) if shard.source_number == number]
        own_shards = [shards[index] for index in indices]
        cutoff = _find_cutoff(own_shards, source.sample_size)
        if cutoff is not None:
            results = context.executor.run([LimitShard(shard, source.sample_size, cutoff) for shard in own_shards])
            for index, shard in zip(indices, add_parts(own_shards, results), strict=True):
                limited[index] = shard
    return limited


@dataclass(frozen=True)
class LimitShard(ShardUnit):
    """Drop the rows of one shard whose rank is `cutoff` or higher."""

    limit: int
    cutoff: int
    name = "limit"

    def cache_key(self) -> object:
        return [self.shard.digest, self.limit, self.cutoff]

    def run(self, folder: Path) -> None:
        rows = self.shard.read(["content", *marks.MARKS])
        is_beyond = pa.array(_compute_ranks(rows) >= np.uint64(self.cutoff))
        details = pc.if_else(is_beyond, f"It is not in the sample of {self.limit:,} rows from its source.", None)
        write_part(marks.drop(rows, "filter", LIMIT, details).select(marks.MARKS), folder / PART_FILE)


def _find_cutoff(shards: Sequence[Shard], limit: int) -> int | None:
    """Return the lowest rank that is beyond the limit, or None if every kept row is within it.

    Rows with the same content share a rank and count once, because all but one of them will be dropped as duplicates.
    """
    lowest = np.empty(0, np.uint64)
    for shard in shards:
        rows = shard.read(["content", "reason"])
        lowest = np.concatenate([lowest, _compute_ranks(rows.filter(marks.is_kept(rows)))])
        if len(lowest) > 4 * limit:  # Sorting only now and then keeps both the time and the memory low.
            lowest = np.unique(lowest)[: limit + 1]
    lowest = np.unique(lowest)
    return int(lowest[limit]) if len(lowest) > limit else None


def _compute_ranks(rows: pa.Table) -> Hashes:
    """Return the last 64 bits of each row's content hash. The first bits choose the tokenizer's sample."""
    hashes = bytes.fromhex(TextBuffer.of(rows["content"]).data.tobytes().decode())
    return np.frombuffer(hashes, ">u8")[1::2].astype(np.uint64)
