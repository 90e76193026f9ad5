"""Find near duplicates with MinHash and locality-sensitive hashing.

Each row's sketch is cut into bands, and rows that agree in a whole band share a bucket. Rows in one bucket are
compared, and the lower-ranked row of a similar pair is dropped. Rows are ranked by their split's protection and then
by their content hash. Within a split, a row is dropped only in favour of a row that is kept, so a chain of small
changes never drops a row that resembles none of the kept ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Flags, contiguous, offsets_from_lengths
from goldline.engine import marks
from goldline.engine.duckdb import TemporaryDatabase, temporary_database
from goldline.engine.shards import numbered_file, read_table, write_table
from goldline.engine.shuffle import Partition, Shuffle, ShuffleStep, hash_table, read_received
from goldline.engine.work import CachedFile, Outputs, WorkUnit
from goldline.matching import sketches
from goldline.schemas.manifest import SPLITS
from goldline.tasks.dedup.keys import FIRST_BAND, read_candidates, read_match_columns

MAX_COMPARISONS_IN_BUCKET = 32
"""Pages of one template can fill a bucket, so a row is compared with only this many of its bucket's top rows."""
_ROUNDS = 16
_MAX_ROWS_IN_ONE_ROUND = 10_000
"""With more rows than this, a partition's buckets are handled in `_ROUNDS` rounds, to fit in DuckDB's memory."""
_PAIRS_FILE = "pairs.arrow"
_ROWS_FILE = "rows.arrow"

RANK_ROWS = """
    CREATE TABLE ranks AS
    SELECT row_index, row_number() OVER (ORDER BY protection DESC, reason IS NOT NULL, content, tiebreak, name) AS rank
    FROM rows
"""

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

PAIRS_IN_RANK_ORDER = """
    SELECT later, earlier, similarity, later_row.protection < earlier_row.protection AS is_leak
    FROM (SELECT DISTINCT * FROM similar_pairs)
    JOIN rows later_row ON later_row.row_index = later
    JOIN ranks later_rank ON later_rank.row_index = later
    JOIN rows earlier_row ON earlier_row.row_index = earlier
    JOIN ranks earlier_rank ON earlier_rank.row_index = earlier
    WHERE later_row.reason IS NULL
        -- Versions of one document are meant to be similar, so within a split they are all kept.
        AND (is_leak OR NOT coalesce(
            later_row."group" = earlier_row."group" AND later_row.version != earlier_row.version, false
        ))
    ORDER BY later_rank.rank, earlier_rank.rank
"""

DESCRIBE_DROPS = """
    SELECT
        later AS row_index,
        $key::UTINYINT AS key,
        if(dropped.protection < matched.protection, 'leak', 'near-duplicate') AS reason,
        format('Nearly the same (about {:.2f}) as {}', similarity, matched.name)
            || if(dropped.protection < matched.protection, ', in ' || $splits[matched.protection], '')
            || coalesce(' (itself dropped: ' || matched.reason || ')', '') AS detail
    FROM deciding_pairs
    JOIN rows dropped ON dropped.row_index = later
    JOIN rows matched ON matched.row_index = earlier
"""


def hash_bands(rows: pa.Table, threshold: float) -> Iterator[pa.Table]:
    """Yield a `hash_table` for each band of the rows' sketches. Train rows that are already dropped are left out."""
    matters = pc.or_kleene(marks.is_kept(rows), pc.not_equal(rows["split"], "train"))
    is_comparable = pc.and_(pc.is_valid(rows["sketch"]), pc.is_valid(rows["split"]))
    rows = rows.select(["sketch", "row_index"]).filter(pc.and_(is_comparable, matters))
    if len(rows):
        bands = sketches.hash_bands(sketches.as_matrix(contiguous(rows["sketch"])), sketches.band_width(threshold))
        for key, hashes in enumerate(bands, FIRST_BAND):
            yield hash_table(key, hashes, rows["row_index"].to_numpy())


def find_near_duplicates(shuffle: Shuffle, repeated_and_dropped: Sequence[Outputs], threshold: float) -> list[Outputs]:
    """Return the rows to drop as near duplicates, or as leaks if the similar row is in a more protected split."""
    members = shuffle.run(_SendBucketMembers(), repeated_and_dropped)
    similar = [outputs for outputs in shuffle.run(_CompareSketches(threshold), members) if outputs]
    return shuffle.executor.run([_ChooseDrops(shuffle.partitions[0], similar)]) if similar else []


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
    """Compare the rows within each bucket, and write the similar pairs and their rows, if there are any."""

    threshold: float
    name = "compare-sketches"

    def run(self, partition: Partition, received: Sequence[CachedFile], folder: Path) -> None:
        members = pa.concat_tables(read_received(received))
        row_indices = members["row_index"].to_numpy()
        similar = []
        with temporary_database(folder) as database:
            sketch_path = database.folder / "sketches"
            with sketch_path.open("wb") as file:
                file.writelines(sketches.as_matrix(chunk).data for chunk in members["sketch"].chunks)
            for candidates in _candidate_pairs(members, database):
                similarity = _estimate_similarity(candidates, sketch_path)
                pairs = {side: row_indices[candidates[side].to_numpy()] for side in ("later", "earlier")}
                similar.append(pa.table(pairs | {"similarity": similarity}).filter(similarity >= self.threshold))
        if sum(map(len, similar)):
            all_pairs = pa.concat_tables(similar).sort_by([("later", "ascending"), ("earlier", "ascending")])
            write_table(all_pairs, folder / _PAIRS_FILE)
            paired = np.concatenate([all_pairs["later"].to_numpy(), all_pairs["earlier"].to_numpy()])
            rows = members.drop_columns(["sketch", "buckets"])
            write_table(rows.filter(np.isin(row_indices, paired)), folder / _ROWS_FILE)


@dataclass(frozen=True)
class _ChooseDrops(WorkUnit):
    """Decide which row of each similar pair is dropped. One process does this, and it sees only those pairs."""

    any_partition: Partition
    """Every partition knows where to send a row back to."""
    similar: Sequence[Outputs]
    name = "near-matches"
    label = "near matches"

    def cache_key(self) -> object:
        digests = [file.digest for outputs in self.similar for file in outputs.values()]
        return [self.any_partition.all_first_row_indices, digests]

    def run(self, folder: Path) -> None:
        with temporary_database(folder) as database:
            for outputs in self.similar:
                database.insert("similar_pairs", read_table(outputs[_PAIRS_FILE].path))
                database.insert("received_rows", read_table(outputs[_ROWS_FILE].path))
            database.execute("CREATE TABLE rows AS SELECT DISTINCT * FROM received_rows")
            database.execute("CREATE TABLE deciding_pairs AS FROM similar_pairs LIMIT 0")
            database.execute(RANK_ROWS)
            is_dropped = np.zeros(database.execute("SELECT max(row_index) + 1 FROM rows").fetchall()[0][0], bool)
            for pairs in database.stream(PAIRS_IN_RANK_ORDER):
                database.insert("deciding_pairs", _drop_in_order(pairs, is_dropped))
            self.any_partition.send_back(database.query(DESCRIBE_DROPS, splits=SPLITS, key=FIRST_BAND), folder)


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
    return database.stream("SELECT DISTINCT * FROM candidates")


def _estimate_similarity(pairs: pa.Table, sketch_path: Path) -> np.ndarray:
    # The file is mapped again for each batch, so that the pages that were read don't accumulate in memory.
    matrix = np.memmap(sketch_path, "<u2", "r").reshape(-1, sketches.BINS)
    return sketches.similarity(matrix[pairs["later"].to_numpy()], matrix[pairs["earlier"].to_numpy()])


def _drop_in_order(pairs: pa.Table, is_dropped: Flags) -> pa.Table:
    """Go through pairs in rank order and update `is_dropped`. Return the pairs that caused a drop."""
    columns = (pairs[name].to_pylist() for name in ("later", "earlier", "is_leak"))
    deciding = []
    for number, (later, earlier, is_leak) in enumerate(zip(*columns, strict=True)):
        if not is_dropped[later] and (is_leak or not is_dropped[earlier]):
            is_dropped[later] = True
            deciding.append(number)
    return pairs.drop_columns("is_leak").take(pa.array(deciding, pa.int64()))
