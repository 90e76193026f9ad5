"""Check the candidate pairs of `near.py` and `containment.py` against the rows' whole text.

A pair is checked in the partition of its later row, so the text of both rows is sent there.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Indices, contiguous, offsets_from_lengths
from goldline.engine import marks
from goldline.engine.duckdb import TemporaryDatabase, temporary_database
from goldline.engine.shards import write_table
from goldline.engine.shuffle import (
    Outbox,
    Partition,
    Shuffle,
    ShuffleStep,
    concat_having,
    concat_received,
    read_received,
)
from goldline.engine.work import CachedFile, Outputs
from goldline.tasks.dedup.keys import RANK_ROWS, TextStep
from goldline.tasks.dedup.pair_block import ENOUGH_MATCHES, PairBlock
from goldline.tasks.plan import Plan

MATCHES_FILE = "matches.arrow"
ROWS_FILE = "rows.arrow"

_TEXT_COLUMNS = ["text", "boilerplate", "is_widely_copied"]
_MIN_PARALLEL_UNITS = 4
"""With fewer partitions than this, the pairs of each are divided into shares that are checked in parallel."""
_MIN_BYTES_FOR_PARALLEL = 1 << 26
_BLOCK_BYTES = 1 << 23
"""How much text is compared at a time."""
_BLOCK_PAIRS = 1 << 18
_NO_BOILERPLATE = pa.schema(
    {"row_index": pa.int64(), "boilerplate": pa.uint64(), "is_widely_copied": pa.bool_()}
).empty_table()

WANTED_TEXTS = """
    SELECT later AS row_index FROM pairs UNION SELECT earlier FROM pairs ORDER BY ALL
"""

PAIRS_TO_CHECK = """
    WITH numbered AS (
        SELECT
            later_row.number AS later,
            earlier_row.number AS earlier,
            earlier_row.rank AS earlier_rank,
            is_containment,
            later_row.protection < earlier_row.protection AS is_leak
        FROM pairs
        JOIN ranked_rows later_row ON later_row.row_index = pairs.later
        JOIN ranked_rows earlier_row ON earlier_row.row_index = pairs.earlier
        WHERE later_row.reason IS NULL
            AND (later_row.protection < earlier_row.protection OR NOT coalesce(
                -- Versions of one document are meant to be similar, so within a split they are all kept.
                later_row."group" = earlier_row."group" AND later_row.version != earlier_row.version
                -- So are rows with the same text that are not duplicates, such as two questions about one state.
                OR later_row.leak_key = earlier_row.leak_key,
                false
            ))
    )
    -- Rows with the same top candidate tend to need the same texts, so they are checked together.
    SELECT DISTINCT top_rank, later, earlier_rank, is_containment, earlier, is_leak
    FROM numbered JOIN (SELECT later, min(earlier_rank) AS top_rank FROM numbered GROUP BY ALL) USING (later)
    WHERE top_rank % $share_count = $share
    ORDER BY ALL
"""

FIRST_MATCHES = """
    SELECT later_row.row_index AS later, earlier_row.row_index AS earlier, match_type, measure
    FROM matches
    JOIN ranked_rows later_row ON later_row.number = matches.later
    JOIN ranked_rows earlier_row ON earlier_row.number = matches.earlier
    QUALIFY row_number() OVER (PARTITION BY matches.later ORDER BY earlier_row.rank, match_type) <= $enough
    ORDER BY ALL
"""


def verify_pairs(
    shuffle: Shuffle, pairs: Sequence[Outputs], boilerplate: Sequence[Outputs], plan: Plan
) -> list[Outputs]:
    """Return a `MATCHES_FILE` and a `ROWS_FILE` from each unit that found a match."""
    requests = shuffle.run(_RequestTexts(), pairs)
    if not requests:
        return []
    texts = shuffle.run(_SendTexts(plan), [*requests, *boilerplate])
    size = sum(shard.size for partition in shuffle.partitions for shard in partition.shards)
    share_count = math.ceil(_MIN_PARALLEL_UNITS / len(shuffle.partitions)) if size >= _MIN_BYTES_FOR_PARALLEL else 1
    steps = [_CompareTexts(plan.kind.similarity, share, share_count) for share in range(share_count)]
    return [outputs for outputs in shuffle.run_together(steps, [*pairs, *texts]) if outputs]


class _RequestTexts(ShuffleStep):
    """Ask for the text of each row of this partition's pairs."""

    name = "request-texts"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        with temporary_database(folder) as database:
            database.insert("pairs", concat_received(received))
            wanted = database.query(WANTED_TEXTS)
        reply_to = np.full(len(wanted), partition.all_first_row_indices.index(partition.first_row_index))
        partition.send_back(marks.with_columns(wanted, reply_to=pa.array(reply_to)), folder)


class _SendTexts(TextStep):
    """Send each requested text to the partitions that asked for it, with its boilerplate if it is held out."""

    name = "candidate-texts"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        tables = read_received(received)
        if not any("reply_to" in table.column_names for table in tables):
            return
        requests = concat_having("reply_to", tables).sort_by([("row_index", "ascending"), ("reply_to", "ascending")])
        row_indices, reply_to = requests["row_index"].to_numpy(), requests["reply_to"].to_numpy()
        boilerplate = [table for table in tables if "boilerplate" in table.column_names]
        with Outbox(folder) as outbox:
            start = 0
            for rows in partition.read_rows_by_shard(row_indices, self.read_texts):
                rows = _add_boilerplate(rows, boilerplate[0] if boilerplate else _NO_BOILERPLATE)
                outbox.send(rows, reply_to[start : start + len(rows)])
                start += len(rows)


def _add_boilerplate(rows: pa.Table, boilerplate: pa.Table) -> pa.Table:
    """Add each row's list of `boilerplate` fingerprints, from a table of single fingerprints, sorted by row."""
    owners, row_indices = boilerplate["row_index"].to_numpy(), rows["row_index"].to_numpy()
    starts, stops = np.searchsorted(owners, row_indices), np.searchsorted(owners, row_indices, "right")
    offsets = offsets_from_lengths(stops - starts)
    entries = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
    lists = pa.LargeListArray.from_arrays(offsets, contiguous(boilerplate["boilerplate"].take(entries)))
    is_widely_copied = boilerplate["is_widely_copied"].take(pa.array(starts, mask=starts == stops)).fill_null(False)
    return marks.with_columns(rows, boilerplate=lists, is_widely_copied=is_widely_copied)


@dataclass(frozen=True)
class _CompareTexts(ShuffleStep):
    """Check one share of a partition's pairs, and write those that match, with their rows."""

    threshold: float | None
    share: int
    share_count: int
    name = "compare-texts"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        tables = read_received(received)
        text_files = [file for file, table in zip(received, tables, strict=True) if "text" in table.column_names]
        rows = concat_having("text", tables)
        sizes = pc.binary_length(rows["text"]).to_numpy()
        rows = rows.drop_columns(_TEXT_COLUMNS)
        match_counts = np.zeros(len(rows), np.int64)
        with temporary_database(folder) as database:
            database.insert("pairs", concat_having("later", tables))
            del tables
            for pairs in self._read_pairs(rows, database):
                for block, numbers in _cut_into_blocks(pairs, sizes, match_counts):
                    texts = _read_texts(numbers, text_files)
                    database.insert("matches", PairBlock(block, texts, match_counts).find_matches(self.threshold))
            if not match_counts.any():
                return
            matches = database.query(FIRST_MATCHES, enough=ENOUGH_MATCHES)
        write_table(matches, folder / MATCHES_FILE)
        matched = np.concatenate([matches["later"].to_numpy(), matches["earlier"].to_numpy()])
        write_table(rows.filter(np.isin(rows["row_index"].to_numpy(), matched)), folder / ROWS_FILE)

    def _read_pairs(self, rows: pa.Table, database: TemporaryDatabase) -> Iterator[pa.Table]:
        """Yield batches of this share's pairs, as positions in `rows`."""
        database.insert("rows", marks.with_columns(rows, number=pa.arange(0, len(rows))))
        database.execute(RANK_ROWS)
        database.execute("CREATE TABLE ranked_rows AS FROM rows JOIN ranks USING (row_index)")
        return database.stream(PAIRS_TO_CHECK, _BLOCK_PAIRS, share=self.share, share_count=self.share_count)


def _cut_into_blocks(pairs: pa.Table, sizes: Indices, match_counts: Indices) -> Iterator[tuple[pa.Table, Indices]]:
    """Yield runs of pairs whose texts have about `_BLOCK_BYTES` in all, each with the sorted numbers of its rows.

    The pairs of a row that has enough matches by then are left out.
    """
    while len(pairs := pairs.filter(match_counts[pairs["later"].to_numpy()] < ENOUGH_MATCHES)):
        numbers = np.stack([pairs["later"].to_numpy(), pairs["earlier"].to_numpy()], axis=1)
        first_uses = np.sort(np.unique(numbers, return_index=True)[1])
        too_many = first_uses[np.cumsum(sizes[numbers.flat[first_uses]]) > _BLOCK_BYTES]
        count = max(int(too_many[0]) // 2, 1) if len(too_many) else len(pairs)
        yield pairs[:count], np.unique(numbers[:count])
        pairs = pairs[count:]


def _read_texts(numbers: Indices, files: Sequence[CachedFile]) -> pa.Table:
    """Return the rows that have these sorted positions in the files, with the position as `number`."""
    # The files are mapped again each time, so that the pages that were read don't accumulate in memory.
    # Taking from one batch at a time avoids joining all the batches first.
    batches = concat_received(files).select(_TEXT_COLUMNS).to_batches()
    starts = offsets_from_lengths(np.array([len(batch) for batch in batches]))
    numbers_by_batch = np.split(numbers, np.searchsorted(numbers, starts[1:-1]))
    taken = [
        batch.take(wanted - start) for batch, wanted, start in zip(batches, numbers_by_batch, starts, strict=False)
    ]
    return marks.with_columns(pa.Table.from_batches(taken), number=pa.array(numbers))
