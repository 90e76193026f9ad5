"""Suggest pairs of near duplicates, with MinHash and locality-sensitive hashing. `verify.py` then checks them.

Each row's sketch is cut into bands, and rows that agree in a whole band share a bucket. Two rows of a bucket are a
candidate pair unless their sketches show that they are clearly less similar than the threshold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import contiguous, offsets_from_lengths
from goldline.engine import marks
from goldline.engine.duckdb import TemporaryDatabase, temporary_database
from goldline.engine.shards import numbered_file, write_table
from goldline.engine.shuffle import Outbox, Partition, Shuffle, ShuffleStep, concat_received, hash_table
from goldline.engine.work import CachedFile, Outputs
from goldline.matching import sketches
from goldline.tasks.dedup.keys import FIRST_BAND, RANK_ROWS, can_match, read_candidates, read_match_columns

MAX_COMPARISONS_IN_BUCKET = 32
"""Pages of one template can fill a bucket, so a row is compared with only this many of its bucket's top rows."""
_ROUNDS = 16
_MAX_ROWS_IN_ONE_ROUND = 10_000
"""With more rows than this, a partition's buckets are handled in `_ROUNDS` rounds, to fit in DuckDB's memory."""

FIND_CANDIDATE_PAIRS = """
    INSERT INTO candidates
    WITH members AS (
        SELECT sketch_number, bucket, row_number() OVER (PARTITION BY bucket ORDER BY rank) AS rank_in_bucket
        FROM buckets JOIN ranks USING (row_index)
        WHERE (bucket >> 32) % $rounds = $round
    )
    SELECT later.sketch_number, earlier.sketch_number
    FROM members later JOIN (FROM members WHERE rank_in_bucket <= $max_comparisons) earlier USING (bucket)
    WHERE earlier.rank_in_bucket < later.rank_in_bucket
"""


def hash_bands(rows: pa.Table, threshold: float) -> Iterator[pa.Table]:
    """Yield a `hash_table` for each band of the rows' sketches."""
    rows = rows.select(["sketch", "row_index"]).filter(pc.and_(pc.is_valid(rows["sketch"]), can_match(rows)))
    if len(rows):
        bands = sketches.hash_bands(sketches.as_matrix(contiguous(rows["sketch"])), sketches.band_width(threshold))
        for key, hashes in enumerate(bands, FIRST_BAND):
            yield hash_table(key, hashes, rows["row_index"].to_numpy())


def find_candidate_pairs(shuffle: Shuffle, repeated_and_dropped: Sequence[Outputs], threshold: float) -> list[Outputs]:
    """Send each pair of a `later` and an `earlier` row, by rank, to the later row's partition."""
    members = shuffle.run(_SendBucketMembers(), repeated_and_dropped)
    return shuffle.run(_CompareSketches(threshold), members)


class _SendBucketMembers(ShuffleStep):
    """Send each row that shares a bucket, with its sketch, once to every partition that has one of its buckets."""

    name = "candidate-sketches"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        members = read_candidates(received, FIRST_BAND, FIRST_BAND + sketches.BINS - 1)
        row_indices, buckets = members["row_index"].to_numpy(), members["hash"].to_numpy()
        distinct_indices = np.unique(row_indices)
        rows = partition.read_rows(distinct_indices, lambda shard: read_match_columns(shard, "sketch")).combine_chunks()
        destinations = partition.partitions_for_hashes(buckets)
        for destination in np.unique(destinations):
            goes_there = destinations == destination
            sent_indices, bucket_counts = np.unique(row_indices[goes_there], return_counts=True)
            bucket_lists = pa.LargeListArray.from_arrays(offsets_from_lengths(bucket_counts), buckets[goes_there])
            sent = rows.take(np.searchsorted(distinct_indices, sent_indices))
            write_table(marks.with_columns(sent, buckets=bucket_lists), folder / numbered_file(destination))


@dataclass(frozen=True)
class _CompareSketches(ShuffleStep):
    """Compare the sketches within each bucket, and send on the pairs that may be similar enough."""

    threshold: float
    name = "compare-sketches"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        members = concat_received(received)
        row_indices = members["row_index"].to_numpy()
        lowest_estimate = sketches.lowest_plausible_estimate(self.threshold)
        with temporary_database(folder) as database, Outbox(folder) as outbox:
            sketch_path = database.folder / "sketches"
            with sketch_path.open("wb") as file:
                file.writelines(sketches.as_matrix(chunk).data for chunk in members["sketch"].chunks)
            for candidates in _candidate_pairs(members, database):
                plausible = candidates.filter(_estimate_similarity(candidates, sketch_path) >= lowest_estimate)
                pairs = {side: row_indices[plausible[side].to_numpy()] for side in ("later", "earlier")}
                is_containment = np.zeros(len(plausible), bool)
                table = pa.table(pairs | {"is_containment": is_containment})
                outbox.send(table, partition.partitions_for_rows(pairs["later"]))


def _candidate_pairs(members: pa.Table, database: TemporaryDatabase) -> Iterator[pa.Table]:
    """Yield batches of the pairs that share a bucket, as the `later` and `earlier` positions in `members`."""
    database.insert("rows", members.drop_columns(["sketch", "buckets"]))
    sketch_numbers = pc.list_parent_indices(contiguous(members["buckets"]))
    buckets = {
        "sketch_number": sketch_numbers,
        "row_index": members["row_index"].to_numpy()[sketch_numbers.to_numpy()],
        "bucket": pc.list_flatten(members["buckets"]),
    }
    database.insert("buckets", pa.table(buckets))
    database.execute(RANK_ROWS)
    database.execute("CREATE TABLE candidates (later BIGINT, earlier BIGINT)")
    rounds = _ROUNDS if len(members) > _MAX_ROWS_IN_ONE_ROUND else 1
    for number in range(rounds):
        database.execute(FIND_CANDIDATE_PAIRS, max_comparisons=MAX_COMPARISONS_IN_BUCKET, rounds=rounds, round=number)
    return database.stream("SELECT DISTINCT * FROM candidates ORDER BY ALL")


def _estimate_similarity(pairs: pa.Table, sketch_path: Path) -> np.ndarray:
    # The file is mapped again for each batch, so that the pages that were read don't accumulate in memory.
    matrix = np.memmap(sketch_path, "<u2", "r").reshape(-1, sketches.BINS)
    return sketches.similarity(matrix[pairs["later"].to_numpy()], matrix[pairs["earlier"].to_numpy()])
